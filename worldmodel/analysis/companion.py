"""The companion matrices of a simplex core, in float64.

Apart from `coefficients`, each function takes `alpha` `(..., memory)`, newest lag first.
"""

import numpy as np
import torch

from worldmodel.analysis.samples import Points, in_float64
from worldmodel.common.errors import InputError
from worldmodel.cores import SimplexCore


def coefficients(core: SimplexCore, points: Points | None = None) -> np.ndarray:
    """`alpha` `(E, channels, memory)`. Adaptive coefficients are averaged over `points`."""
    core = in_float64(core)
    drive = states = torch.empty(0)
    if points is not None:
        inputs, states = points.precise()
        drive = core.bind()[0](inputs)
    elif core.settings.adaptive:
        raise InputError("Adaptive coefficients change with the step. Give points to take them at.")
    return core.bind_coefficients()(drive, states).mean(1).mT.numpy()


def matrices(alpha: np.ndarray) -> np.ndarray:
    """`C` `(..., memory, memory)`: `alpha` is its first row, and the other rows shift."""
    matrix = np.tile(np.eye(alpha.shape[-1], k=-1), (*alpha.shape[:-1], 1, 1))
    matrix[..., 0, :] = alpha
    return matrix


def spectrum(alpha: np.ndarray) -> np.ndarray:
    """The eigenvalues `(..., memory)`, the largest in modulus first."""
    values = np.linalg.eigvals(matrices(alpha)).astype(complex)
    return np.take_along_axis(values, np.argsort(-np.abs(values), axis=-1), -1)


@np.errstate(divide="ignore")
def half_lives(eigenvalues: np.ndarray) -> np.ndarray:
    """The steps in which each mode halves. Infinite for one that doesn't decay."""
    modulus = np.abs(eigenvalues)
    return np.where(modulus < 1 - 1e-12, -np.log(2) / np.log(modulus), np.inf)


@np.errstate(over="ignore", invalid="ignore")
def power_norms(alpha: np.ndarray, steps: int = 10_000) -> np.ndarray:
    """The largest `‖C^k‖∞` among the matrices, for each k from 0 to `steps`.

    The rows of `C^k` are the first rows of the last `memory` powers, so only those are formed.
    """
    memory = alpha.shape[-1]
    lags = np.ascontiguousarray(alpha.reshape(-1, memory).T)
    row, sums = np.zeros_like(lags), np.ones(steps + memory)
    row[0] = 1
    for k in range(memory, steps + memory):
        row, before = row[0] * lags, row
        row[:-1] += before[1:]
        sums[k] = np.abs(row).sum(0).max()
    sums[np.isnan(sums)] = np.inf
    return np.lib.stride_tricks.sliding_window_view(sums, memory).max(-1)


@np.errstate(over="ignore", invalid="ignore")
def amplification(alpha: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """The largest `‖C^k‖₂` among the matrices, for each k of the increasing `powers`."""
    matrix, norms = matrices(alpha), np.full(len(powers), np.inf)
    power = np.eye(alpha.shape[-1])
    for index, gap in enumerate(np.diff(powers, prepend=0)):
        power = power @ np.linalg.matrix_power(matrix, gap)
        if not np.isfinite(power).all():
            break
        norms[index] = np.linalg.matrix_norm(power, ord=2).max()
    return norms
