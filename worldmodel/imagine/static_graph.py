"""Repeats a small step without the Python around its arithmetic, as a CUDA graph does on a GPU.

`torch.compile` gets no further on such a step, and needs a C++ compiler and 10 to 20 seconds.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

_WITH_OUT: dict[str, Callable[..., Any]] = {
    name: getattr(torch, name)
    for name in (
        *("amax", "logaddexp"),
        *("add", "addcmul", "argmax", "baddbmm", "bmm", "cat", "clamp", "cumsum", "div", "eq"),
        *("exp", "gather", "gt", "index_select", "lerp", "lt", "matmul", "mean", "mul", "rand"),
        *("randn", "nan_to_num", "round", "rsqrt", "scatter", "sigmoid", "softmax", "sqrt"),
        *("square", "stack", "sub", "sum", "take_along_dim", "tanh", "topk", "where"),
    )
} | {"silu": lambda x, inplace, out: F.silu(out.copy_(x), inplace=True)}
_VIEWS = {
    *("__get__", "__getitem__", "chunk", "detach", "expand", "expand_as", "flatten", "split"),
    *("split_with_sizes", "squeeze", "tensor_split", "to", "unbind", "unflatten", "unsqueeze"),
    "view",
}
_CONSTANTS = {"__len__", "arange", "new_zeros", "zeros_like"}


class StaticGraph:
    """Stands in for a `step` that reads the same tensors each time, and writes only by `copy_`.

    The first call settles whatever is lazy, and the second is recorded. Later calls redo each
    recorded operation into its old result, so views cost nothing, nothing is allocated, and each
    call overwrites what the last one gave. A step with any operation not listed above is simply
    called, since its course might depend on its data.
    """

    def __init__(self, step: Callable[[], Tensor]) -> None:
        self._step, self._calls = step, 0
        self.operations: list[Callable[[], Any]] = []

    def __call__(self) -> Tensor:
        for operation in self.operations:
            operation()
        if self.operations:
            return self._result
        self._calls += 1
        if self._calls != 2:
            return self._step()
        with _Recorder() as recorder:
            self._result: Tensor = self._step()
        self.operations = recorder.operations if recorder.complete else []
        return self._result


class _Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.operations: list[Callable[[], Any]] = []
        self.complete = True

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.__name__, kwargs or {}
        result = func(*args, **kwargs)
        if name in _WITH_OUT and "out" not in kwargs and not kwargs.get("inplace"):
            self.operations.append(partial(_WITH_OUT[name], *args, **kwargs, out=result))
            try:
                if name not in ("rand", "randn"):
                    self.operations[-1]()
            except (
                AttributeError,
                RuntimeError,
                TypeError,
            ):  # this form takes no `out`
                self.complete = False
        elif name == "copy_":
            self.operations.append(partial(func, *args, **kwargs))
        elif name in _VIEWS:  # unless it had to copy
            self.complete &= not isinstance(result, Tensor) or _memory(result) == _memory(args[0])
        else:
            self.complete &= name in _CONSTANTS
        return result


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
