"""Settings as JSON, and back again without running stored code."""

import importlib
import math
import os
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

_TRUSTED = ("torch.nn.", "torch.optim.", "stable_baselines3.", "sb3_contrib.", "worldmodel_agents.")


def describe(value: Any) -> Any:
    """`value` as JSON, with `{"class": name}` for a class and `{"object": name}` for the rest."""
    if isinstance(value, np.generic | np.ndarray):
        return describe(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, type):
        return {"class": f"{value.__module__}.{value.__qualname__}"}
    if is_dataclass(value):
        return {field.name: describe(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else {"number": str(value)}
    if value is None or isinstance(value, str | int):
        return value
    return {"object": getattr(value, "__qualname__", repr(value))}


def restore(value: Any) -> Any:
    """The inverse of `describe`. Raises LookupError for objects, and for the user's own classes."""
    match value:
        case {"class": str(name)} if len(value) == 1:
            module, _, attribute = name.rpartition(".")
            if name.startswith(_TRUSTED):
                found = getattr(importlib.import_module(module), attribute)
                if isinstance(found, type) and f"{found.__module__}.".startswith(_TRUSTED):
                    return found
            raise LookupError(name)
        case {"object": str(name)} if len(value) == 1:
            raise LookupError(name)
        case {"number": str(text)} if len(value) == 1:
            return float(text)
        case dict():
            return {key: restore(item) for key, item in value.items()}
        case list():
            return [restore(item) for item in value]
    return value
