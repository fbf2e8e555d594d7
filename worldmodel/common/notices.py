"""Warnings about what was done with the user's data."""

import inspect
import warnings


class DataWarning(UserWarning):
    """Part of the data was split, reordered or left out, or looks wrong."""


def warn(message: str) -> None:
    """Warn at the caller's own line."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("worldmodel."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, DataWarning, stacklevel=level)
