"""Nested containers of numbers, arrays and tensors, as JSON beside named arrays."""

from typing import Any

import numpy as np
import torch


def split(tree: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The JSON of `tree`. Its arrays and tensors are added to `arrays`."""
    if isinstance(tree, torch.Tensor | np.ndarray | np.generic):
        name, is_tensor = str(len(arrays)), isinstance(tree, torch.Tensor)
        arrays[name] = tree.numpy(force=True) if is_tensor else np.asarray(tree)  # type: ignore[union-attr]
        return {"tensor" if is_tensor else "array": name}
    if isinstance(tree, dict):
        return {"dict": [[key, split(value, arrays)] for key, value in tree.items()]}
    if isinstance(tree, tuple):
        return {"tuple": [split(value, arrays) for value in tree]}
    if isinstance(tree, list):
        return [split(value, arrays) for value in tree]
    if tree is None or isinstance(tree, str | int | float):
        return tree
    raise TypeError(f"a checkpoint cannot hold a {type(tree).__name__}")


def join(data: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The inverse of `split`."""
    match data:
        case {"tensor": name}:
            return torch.tensor(arrays[name])
        case {"array": name}:
            return arrays[name][()]
        case {"dict": items}:
            return {key: join(value, arrays) for key, value in items}
        case {"tuple": values}:
            return tuple(join(value, arrays) for value in values)
        case list():
            return [join(value, arrays) for value in data]
    return data
