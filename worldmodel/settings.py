"""Checks that settings classes share."""

import math
from collections.abc import Iterable
from numbers import Integral, Real

from worldmodel.errors import InputError


def require_count(name: str, value: object, low: int, high: float = math.inf) -> None:
    """Refuse anything but a whole number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        limits = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
        raise InputError(f"{name} must be a whole number {limits}, not {value!r}.")


def require_number(name: str, value: object, *, positive: bool = False) -> None:
    """Refuse anything but a finite number that is not negative."""
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf or (positive and value == 0):
        kind = "a positive number" if positive else "zero or a positive number"
        raise InputError(f"{name} must be {kind}, not {value!r}.")


def require_choice(name: str, value: object, choices: Iterable[str]) -> None:
    """Refuse anything but one of `choices`."""
    choices = list(choices)
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def require_ensemble(members: int) -> None:
    """Refuse to measure the disagreement of a single member."""
    if members < 2:
        raise InputError("Disagreement needs an ensemble. Fit with members=2 or more.")
