"""Distances between two sets of states, and between two power spectra."""

import numpy as np

_DIRECTIONS = 64
_QUANTILES = 200


def distribution_distance(first: np.ndarray, second: np.ndarray) -> float:
    """The sliced Wasserstein distance of two `(N, D)` samples, or NaN if one is empty.

    It is the root mean square, over random directions, of the mean gap between quantiles. Moving
    every column by `d` gives about `d`.
    """
    if not len(first) or not len(second):
        return np.nan
    directions = np.random.default_rng(0).normal(size=(first.shape[1], _DIRECTIONS))
    directions /= np.linalg.norm(directions, axis=0)
    levels = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    ours, theirs = (
        np.sort(directions.T @ sample.T)[:, (levels * len(sample)).astype(int)]
        for sample in (first, second)
    )
    return float(np.sqrt(np.square(np.abs(ours - theirs).mean(1)).mean()))


def periodograms(segments: np.ndarray) -> np.ndarray:
    """The power `(N, L // 2, D)` of `(N, L, D)` segments at 1/L, 2/L, ... cycles a step.

    Each segment is centred and tapered. Its power sums to about its variance.
    """
    length = segments.shape[1]
    taper = np.hanning(length + 1)[:-1, None]
    waves = np.fft.rfft((segments - segments.mean(1, keepdims=True)) * taper, axis=1)[:, 1:]
    return 2 * np.abs(waves) ** 2 / (length * np.square(taper).sum())


def spectrum_distance(first: np.ndarray, second: np.ndarray) -> float:
    """The Hellinger distance of two `(F, D)` spectra, averaged over the columns.

    It is 0 for equal spectra, and 1 if they share no frequency or one has no power.
    """
    gap = np.square(np.sqrt(first) - np.sqrt(second)).sum(0)
    return float(np.sqrt(gap / ((first + second).sum(0) + 1e-12)).mean())
