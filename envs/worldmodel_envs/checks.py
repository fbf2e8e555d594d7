"""Checks on what users pass in. Each failure is a one-line `ValueError`."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray


def check_number(name: str, value: Any, low: float, high: float, whole: bool = False) -> None:
    """Refuse anything but a number from `low` to `high`."""
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (is_number and low <= value <= high):
        kind = "a whole number" if whole else "a number"
        raise ValueError(f"{name} must be {kind} from {low:,} to {high:,}, not {value!r}")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Refuse anything but one of `choices`."""
    if value not in tuple(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def finite_array(name: str, values: Any, *shapes: tuple[int, ...]) -> NDArray[np.float64]:
    """Copy `values` to a finite float64 array, which has one of `shapes` if any is given."""
    try:
        array = np.array(values, dtype=np.float64)
    except TypeError, ValueError:
        raise ValueError(f"{name} must be a regular array of numbers") from None
    if shapes and array.shape not in shapes:
        wanted = " or ".join(map(str, dict.fromkeys(shapes)))
        raise ValueError(f"{name} must have shape {wanted}, not {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, but holds NaN or infinity")
    return array
