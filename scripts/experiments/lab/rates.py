"""Slopes and amplitudes, measured from simulated trajectories."""

import numpy as np

from worldmodel.analysis import companion
from worldmodel.analysis.sensitivity import ROUNDING_FLOOR


def before_rounding(growth: np.ndarray) -> np.ndarray:
    """`δₙ/δ₀` `(B, T + 1)`, with NaN from the step at which a pair first meets rounding error."""
    return np.where(np.logical_and.accumulate(growth > ROUNDING_FLOOR, 1), growth, np.nan)


def growth_slopes(growth: np.ndarray) -> np.ndarray:
    """Each pair's least-squares slope of `log δₙ` on n, up to rounding error: `(B,)`."""
    logs = (np.log(row[np.isfinite(row)]) for row in before_rounding(growth))
    return np.array([np.polyfit(np.arange(len(row)), row, 1)[0] for row in logs])


def mode_differences(alpha: np.ndarray, buffers: np.ndarray) -> np.ndarray:
    """`log|λ − 1|` and the logs of the first and second differences' relative amplitudes: `(3, M)`.

    `alpha` is `(channels, memory)` and `buffers` `(B, T, memory, channels)`. A left eigenvector
    picks each mode out of the buffers, and an amplitude is a root mean square. Each channel's
    mode at 1 is left out, since the logarithm is undefined there.
    """
    values, vectors = np.linalg.eig(companion.matrices(alpha).mT)
    modes = buffers.transpose(3, 0, 1, 2) @ vectors[:, None]
    steps, distance = buffers.shape[1] - 2, np.abs(values - 1)
    own, first, second = (
        np.sqrt(np.square(np.abs(np.diff(modes, order, axis=2)[:, :, :steps])).mean((1, 2)))
        for order in range(3)
    )
    others = np.arange(alpha.shape[1]) != distance.argmin(1, keepdims=True)
    return np.log(np.stack([distance, first / own, second / own])[:, others])


def difference_slopes(differences: np.ndarray) -> np.ndarray:
    """The two least-squares slopes of `mode_differences`."""
    return np.polyfit(differences[0], differences[1:].T, 1)[0]
