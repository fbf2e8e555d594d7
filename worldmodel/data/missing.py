"""Missing readings: short gaps are interpolated and marked, and outages split a record."""

import numpy as np

from worldmodel.data.episodes import ranges, runs
from worldmodel.data.spaces import Codec

LONGEST_GAP = 16  # rows
_SPACINGS = 3  # a column that is read seldom may lack this many times its usual spacing


def bridged(absent: np.ndarray, linked: np.ndarray) -> np.ndarray:
    """Which of a column's `(N,)` absent rows lie in a short gap between two readings.

    `linked` `(N-1,)` says whether each row leads to the next.
    """
    result = np.zeros_like(absent)
    if absent.all() or not absent.any():
        return result
    starts, lengths = runs(absent)
    spacing = np.median(np.diff(np.flatnonzero(~absent))) if (~absent).sum() > 2 else 1
    breaks = np.cumsum(np.r_[0, True, ~linked, True])  # [i + 1] is the record of row i
    short = lengths <= max(LONGEST_GAP, _SPACINGS * spacing)
    short &= breaks[starts] == breaks[starts + lengths + 1]
    result[ranges(starts[short], lengths[short])] = True
    return result


def interpolate(values: np.ndarray, whole: bool) -> None:
    """Fill a column's NaN in place, by straight lines or, if it is `whole`, by its last value."""
    absent = np.isnan(values)
    if absent.any() and not absent.all():
        gaps, known = np.flatnonzero(absent), np.flatnonzero(~absent)
        before = known[np.maximum(np.searchsorted(known, gaps) - 1, 0)]
        values[gaps] = values[before] if whole else np.interp(gaps, known, values[known])


def flat_mask(absent: np.ndarray, codec: Codec) -> np.ndarray | None:
    """`Rollouts.flat_missing` for a mask of packed observations."""
    return np.repeat(absent, codec.widths, 1) if absent.any() else None
