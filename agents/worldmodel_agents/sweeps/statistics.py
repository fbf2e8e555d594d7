"""Interquartile means over seeds, with percentile bootstrap intervals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_RESAMPLES = 2000
_CURVE_POINTS = 40


class Estimate(NamedTuple):
    """An interquartile mean and its 95% interval, which is NaN for a single seed."""

    iqm: Any
    low: Any
    high: Any


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """The mean along the last axis, without the lowest and highest quarters, rounded down."""
    cut = values.shape[-1] // 4
    return np.sort(values)[..., cut : values.shape[-1] - cut].mean(-1)


def estimate(*strata: np.ndarray) -> Estimate:
    """Of the pooled `(..., seeds)` arrays. Seeds are resampled within each array."""
    rng = np.random.default_rng(0)
    middle = interquartile_mean(np.concatenate(strata, -1))
    counts = [stratum.shape[-1] for stratum in strata]
    if min(counts) < 2:
        return Estimate(middle, middle * np.nan, middle * np.nan)
    drawn = [
        stratum[..., rng.integers(count, size=(_RESAMPLES, count))]
        for stratum, count in zip(strata, counts, strict=True)
    ]
    means = interquartile_mean(np.concatenate(drawn, -1))
    return Estimate(middle, *np.quantile(means, [0.025, 0.975], axis=-1))


def curve(seeds: Sequence[tuple[Any, Any]]) -> tuple[np.ndarray, Estimate]:
    """Steps and the estimate at each, from every seed's rising steps and its values at them.

    The curve begins once every seed has a value. A seed's value at a point is the mean of those
    since the point before, or else its latest, so no point looks ahead.
    """
    every = np.unique(np.concatenate([steps for steps, _ in seeds]))
    points = every[every >= max(steps[0] for steps, _ in seeds)]
    if len(points) > _CURVE_POINTS:
        points = np.linspace(points[0], points[-1], _CURVE_POINTS)
    columns = []
    for steps, values in seeds:
        stops = np.searchsorted(steps, points, side="right")
        starts = np.minimum(np.r_[0, stops[:-1]], stops - 1)
        sums = np.r_[0, np.cumsum(np.array(values, float))]
        columns.append((sums[stops] - sums[starts]) / (stops - starts))
    return points, estimate(np.stack(columns, -1))
