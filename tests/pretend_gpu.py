"""A stand-in for a GPU, which computes on the CPU but enforces CUDA's rules about placement."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

GPU, CPU = torch.device("cuda:0"), torch.device("cpu")
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "backward"}


def on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "pretends", False)


class Generator(torch.Generator):
    def __new__(cls, device=CPU):
        generator = super().__new__(cls)
        generator.pretends = PretendGPU.names_gpu(device)
        return generator

    def __init__(self, device=CPU):
        pass


class PretendGPU(TorchFunctionMode):
    """Marks tensors that were sent to "cuda", and all that are computed from them."""

    def __enter__(self):
        torch.Generator = Generator
        return super().__enter__()

    def __exit__(self, *error):
        torch.Generator = Generator.__base__
        return super().__exit__(*error)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name == "_parse_to":
            return function(*args, **kwargs)
        if function == Tensor.device.__get__:
            return GPU if on_gpu(args[0]) else CPU
        leaves = args[:1] if name == "__deepcopy__" else tree_leaves((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        target = self.target(name, leaves, tensors)
        if name in ("numpy", "__array__") and target and not kwargs.get("force"):
            raise TypeError("A tensor on the GPU can't be converted to NumPy.")
        if target and name not in MAY_MIX | {"to"}:
            self.require_together(name, args, leaves, tensors)
        if any(map(self.names_gpu, leaves)):
            args, kwargs = tree_map(lambda x: CPU if self.names_gpu(x) else x, (args, kwargs))
        result = function(*args, **kwargs)
        if name in ("to", "cpu") and on_gpu(args[0]) != target:
            result = result.clone()
        if name != "copy_":
            for leaf in tree_leaves(result):
                if isinstance(leaf, Tensor):
                    leaf.untyped_storage().pretends = target
        return result

    @staticmethod
    def names_gpu(value):
        return isinstance(value, str | torch.device) and str(value).startswith("cuda")

    def target(self, name, leaves, tensors):
        """Whether the result lies on the GPU."""
        named = [x for x in leaves if isinstance(x, str | torch.device)]
        if name == "cpu" or "cpu" in map(str, named):
            return False
        return any(map(self.names_gpu, named)) or any(map(on_gpu, tensors))

    @staticmethod
    def require_together(name, args, leaves, tensors):
        if any(isinstance(leaf, Generator) and not leaf.pretends for leaf in leaves):
            raise RuntimeError(f"{name} got a CPU generator for a tensor on the GPU.")
        if name in ("__getitem__", "__setitem__"):  # indices may be on the CPU
            tensors = [x for x in (args[0], *args[2:]) if isinstance(x, Tensor)]
        if any(tensor.ndim and not on_gpu(tensor) for tensor in tensors):
            raise RuntimeError(f"{name} got tensors on two devices.")
