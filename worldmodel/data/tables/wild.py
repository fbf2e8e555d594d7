"""Finds readings that no system made, such as a logger's -9999.

A reading is wild only if it passes every test that a real spike or a rare mode would fail: it lies
far outside the rest, it is one of very few such numbers, the column goes on after it as if nothing
had happened, and it helps to predict nothing.
"""

from collections.abc import Collection, Mapping

import numpy as np

from worldmodel.data.episodes import runs
from worldmodel.data.missing import interpolate

_CODES = 3  # distinct wild numbers in a column
_FAR = 5  # times the range of the other readings
_FAR_FROM_LEVELS = 200  # a column with few levels may well have another, far off
_LEVELS = 10
_FEWEST_READINGS = 20
_LAGS, _ROWS = 8, 4000


def suspects(column: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    """The rows of a column in order of time that look wild by themselves. NaN is passed over."""
    rows = np.flatnonzero(~np.isnan(column))
    values = column[rows]
    if len(values) < _FEWEST_READINGS:
        return rows[:0]
    levels, far = np.unique(values), np.zeros(len(values), bool)
    for below, above in np.ndindex(_CODES + 1, _CODES + 1):
        rest = levels[below : len(levels) - above]
        if not 0 < below + above <= _CODES or len(rest) < 2 or above >= len(levels):
            continue
        gap = (rest[-1] - rest[0]) * (_FAR if len(rest) >= _LEVELS else _FAR_FROM_LEVELS)
        if (not below or levels[below - 1] < rest[0] - gap) and (
            not above or levels[-above] > rest[-1] + gap
        ):
            outside = (values < rest[0]) | (values > rest[-1])
            far |= outside & (outside.mean() <= 0.25)
    if np.isfinite(limits).all():
        far &= (values < limits[0]) | (values > limits[1])
    if not far.any():
        return rows[:0]
    starts, lengths = runs(far)
    inner = (starts > 0) & (starts + lengths < len(values))
    across = values[(starts + lengths)[inner]] - values[starts[inner] - 1]
    usual = np.abs(np.diff(np.where(far, np.nan, values)))
    resets = np.abs(across) > 2 * (lengths[inner] + 1) * np.nanmax(usual, initial=0)
    return rows[:0] if resets.sum() > len(resets) / 2 else rows[far]


def unexplained(
    columns: Mapping[str, np.ndarray], found: Mapping[str, np.ndarray], outputs: Collection[str]
) -> list[str]:
    """Of the columns with `found` suspects, those that a linear model predicts better without."""
    events = np.concatenate(list(found.values()))
    rows = np.arange(len(columns[next(iter(found))]))
    near = events[:: len(events) // 100 + 1, None] + np.arange(_LAGS + 1)
    rows = np.union1d(rows[:: len(rows) // _ROWS + 1], near[near < len(rows)])
    # A short or wide table has room for fewer lags.
    lags = int(np.clip(len(rows) // (4 * len(columns)), 1, _LAGS))
    windows = np.maximum(rows[:, None] - np.arange(lags + 1), 0)

    def lagged(name: str, whole: bool) -> np.ndarray:
        values = columns[name].copy()
        if not whole:
            values[found[name]] = np.nan
        interpolate(values, False)
        return np.nan_to_num(values[windows])

    raw = {name: lagged(name, True) for name in columns}
    cleaned = raw | {name: lagged(name, False) for name in found}

    def error(kept: Collection[str]) -> float:
        own = {name: (raw if name in kept else cleaned)[name] for name in columns}
        targets = np.stack([own[name][:, 0] for name in outputs], 1)
        features = np.hstack([values[:, 1:] for values in own.values()])
        targets, features = targets - targets.mean(0), features - features.mean(0)
        features /= features.std(0) + 1e-300
        residual = targets - features @ np.linalg.lstsq(features, targets)[0]
        scale = np.array([cleaned[name][:, 0].std() for name in outputs])
        return float(np.log(residual.std(0) + 1e-9 * scale + 1e-300).sum())

    # An input must lower the error by more than chance does. An output need only be predicted.
    errors = {
        kept: error(kept) + (-0.05 if set(kept) & set(outputs) else 0.1 * bool(kept))
        for kept in ((), *zip(found), tuple(found))
    }
    kept = min(errors, key=errors.__getitem__)
    return [name for name in found if name not in kept]
