"""Refits a linear model to its free-run error, by Levenberg-Marquardt.

Noise in the readings biases a one-step regression towards a leak and a drift. Both are invisible in
one step, and decide a prediction of a thousand.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from worldmodel.fitting.dataset import Dataset
from worldmodel.fitting.linear import Rows
from worldmodel.model.preprocessor import stack_lags
from worldmodel.model.scales import Scales

MAX_WEIGHTS = 512
"""The cost grows with the square of their number."""

_RUNS, _ITERATIONS = 96, 8


class Runs(NamedTuple):
    """B free runs of H steps, which are scored after K of them."""

    history: np.ndarray  # (B, history size)
    actions: np.ndarray  # (B, H, A)
    scored: np.ndarray  # (K,)
    truth: np.ndarray  # (B, K, D)
    counts: np.ndarray  # (E, B, K, D): whether each member may learn from each value
    step_size: np.ndarray  # (D,)


def draw_runs(
    dataset: Dataset, scales: Scales, rows: Rows, lags: int, steps: int, rng: np.random.Generator
) -> Runs:
    """Runs from random `rows`, scored at horizons that are evenly spaced in the logarithm."""
    first = rng.choice(rows.steps, _RUNS)
    scored = np.unique(np.geomspace(1, steps, 16).astype(int)) - 1
    observations, actions = dataset.raw(first, steps, lags)
    history = stack_lags(scales, lags, observations[:, : lags + 1], actions[:, :lags])[0]
    at, valid = (part[:, scored] for part in dataset.following(first, steps))
    counts = dataset.trains_on(at) & valid
    return Runs(
        history[:, 0],
        scales.normalise_actions(actions[:, lags:]),
        scored,
        scales.normalise(observations[:, lags + 1 + scored]),
        counts[..., None] & dataset.measured(at) & scales.moves,
        scales.change / scales.spread,
    )


@np.errstate(over="ignore", invalid="ignore")
def refine(weights: np.ndarray, rows: Rows, runs: Runs, member: int) -> np.ndarray:
    """Weights `(F + 1, D)` that make the steps of `rows` and the `runs` most likely together.

    Each column has its own variance at each horizon.
    """
    counts, seen = runs.counts[member], np.c_[rows.features, np.ones(len(rows.steps))]
    gram, totals = seen.T @ seen, counts.sum(0)

    def judge(weights: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        path, features = _run(weights, runs.history, runs.actions, runs.step_size)
        near = rows.change - seen @ weights
        far = np.where(counts, runs.truth - path[:, runs.scored], 0)
        nats = len(near) * np.log(_variance(near, len(near))).sum()
        return nats + (totals * np.log(_variance(far, totals))).sum(), near, far, features

    best, damping = judge(weights), 1e-9
    for _ in range(_ITERATIONS if np.isfinite(best[0]) else 0):
        nats, near, far, features = best
        precision, trust = 1 / _variance(near, len(near)), counts / np.sqrt(_variance(far, totals))
        slopes = (_slopes(weights, features, runs) * trust[..., None]).reshape(-1, weights.size)
        curvature = np.kron(gram, np.diag(precision)) + slopes.T @ slopes
        gradient = (seen.T @ near * precision).ravel() + slopes.T @ (far * trust).ravel()
        while damping < 1e3 and not best[0] < nats:
            step = np.linalg.solve(curvature + damping * len(near) * np.eye(weights.size), gradient)
            trial = weights + step.reshape(weights.shape)
            if (result := judge(trial))[0] < nats:
                weights, best = trial, result
            else:
                damping *= 100
        if not best[0] < nats - 2:
            break
        damping /= 10
    return weights


def _variance(errors: np.ndarray, counts: np.ndarray | int) -> np.ndarray:
    return np.square(errors).sum(0) / np.maximum(counts, 1) + 1e-12


def _run(
    weights: np.ndarray, history: np.ndarray, actions: np.ndarray, step_size: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The observations `(B, H, D)` of free runs, and the features `(H, B, F + 1)` of each step."""
    (batch, steps, inputs), size, width = actions.shape, len(step_size), history.shape[1]
    features = np.zeros((steps + 1, batch, width + inputs + 1))
    features[0, :, :width], features[..., -1] = history, 1
    features[:-1, :, width:-1] = actions.swapaxes(0, 1)
    block = size + inputs + 1
    for now, after in pairwise(features):
        change = now @ weights
        after[:, :size] = now[:, :size] + change * step_size
        if width > size:
            after[:, size : size + block - 1] = np.hstack([change, now[:, width:-1]])
            after[:, size + block : width] = now[:, size : width - block]
    return features[1:, :, :size].swapaxes(0, 1), features[:-1]


def _slopes(weights: np.ndarray, features: np.ndarray, runs: Runs) -> np.ndarray:
    """`(B, K, D, weights)`: each weight's feature, convolved with the impulse response."""
    (steps, batch, _), size, width = features.shape, weights.shape[1], runs.history.shape[1]
    kicked = np.c_[np.diag(runs.step_size), np.eye(size, width - size)]
    idle, unbiased = np.zeros((size, *runs.actions.shape[1:])), np.r_[weights[:-1], [[0] * size]]
    response = _run(unbiased, kicked, idle, runs.step_size)[1][..., :size]  # (H, D in, D out)
    delay = runs.scored[:, None] - np.arange(steps)
    kernel = response[delay] * (delay >= 0)[..., None, None]
    slopes = np.einsum("ktio,tbf->bkofi", kernel, features, optimize=True)
    return slopes.reshape(batch, len(runs.scored), size, -1)
