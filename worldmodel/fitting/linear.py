"""Least squares: chooses how many lags to read, and fits the linear model that training starts
from."""

from typing import NamedTuple

import numpy as np

from worldmodel.errors import InputError
from worldmodel.fitting.experts import Experts, fit_experts
from worldmodel.fitting.record import Record
from worldmodel.model.frame import history_size, stack_lags
from worldmodel.model.scales import Scales


_CANDIDATES = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_MAX_AUTOMATIC_FEATURES = 256
_MAX_BACKCAST_ENTRIES = 10**8
_MAX_ROWS, _RUN = 20_000, 25
_RANDOM_FEATURES = 256
_LEAST_RESIDUAL = 0.01


class LinearModel(NamedTuple):
    """See `Network` for the first three, `Frame` for the next, and `DensityHead` for the last."""

    weights: np.ndarray
    whitening: np.ndarray
    residual: np.ndarray
    backcast: np.ndarray
    experts: Experts


def choose_lags(record: Record, scales: Scales, rng: np.random.Generator) -> int:
    """The fewest lags that predict the next step about as well as any number does.

    Each candidate is scored by a regression on its lags and on random nonlinear features of the
    latest steps, which keep curvature from being mistaken for memory.
    """
    size, actions = len(scales.centre), len(scales.action_centre)
    candidates = [
        lags
        for lags in _CANDIDATES
        if lags <= record.usual_length() // 2
        and history_size(size, actions, lags) <= min(_MAX_AUTOMATIC_FEATURES, record.steps // 8)
    ]
    if len(candidates) < 2 or not scales.moves.any():
        return 0
    history, action, change = _rows(record, scales, candidates[-1], rng)
    change = change[:, scales.moves]

    def curved(lags: int) -> np.ndarray:
        seen = np.c_[history[:, : history_size(size, actions, lags)], action]
        count = min(_RANDOM_FEATURES, len(seen) // 4)
        directions = rng.normal(size=(seen.shape[1], count)) / np.sqrt(seen.shape[1])
        return np.tanh(seen @ (directions * rng.uniform(0.3, 1.5, count)) + rng.normal(size=count))

    ones = np.ones(len(action))
    widths = np.array([history_size(size, actions, lags) for lags in candidates])

    def errors(extra: np.ndarray, widths: np.ndarray) -> np.ndarray:
        lead = np.c_[ones, action, extra]
        return _nested_errors(np.c_[lead, history[:, : widths[-1]]], change, lead.shape[1] + widths)

    linear = errors(action[:, :0], widths)
    markov = errors(curved(0), widths[:1])[0]
    lagged = np.minimum(linear, np.r_[markov, errors(curved(1), widths[1:])])
    if markov <= min(linear.min(), 0.05):  # the observation is the state
        return 0
    return candidates[int(np.argmax(lagged <= 1.01 * lagged.min()))]


def fit_linear(record: Record, scales: Scales, lags: int, experts: int, rng: np.random.Generator) -> LinearModel:
    """The least-squares model of the change, and the statistics of its features."""
    size, actions = len(scales.centre), len(scales.action_centre)
    if lags >= record.rollouts.lengths.max():
        raise InputError(f"No episode is longer than lags={lags}. Use fewer lags.")
    if lags * history_size(size, actions, lags) ** 2 > _MAX_BACKCAST_ENTRIES:
        raise InputError(f"lags={lags} is too many for {size + actions} columns. Use fewer lags.")
    history, action, change = _rows(record, scales, lags, rng)
    features = np.c_[history, action]
    mean = features.mean(0)
    centred = features - mean
    covariance = centred.T @ centred / len(features)

    slopes = _ridge(centred, change - change.mean(0))
    weights = np.r_[slopes, [change.mean(0) - mean @ slopes]]
    errors = change - change.mean(0) - centred @ slopes

    flags = [history_size(size, actions, block + 1) - 1 for block in range(lags)]
    floored = covariance + np.eye(len(mean))  # full whitening would amplify noise
    whitening = np.linalg.inv(np.linalg.cholesky(floored)).T
    whitening[covariance.diagonal() < 1e-12] = 0
    whitening[flags, flags] = 1

    width = history.shape[1]
    backcast = np.zeros((lags, width + 1, width))
    for count, fill in enumerate(backcast):
        known = history_size(size, actions, count)
        ridged = covariance[:known, :known] + 1e-9 * np.eye(known)
        fill[:known] = np.c_[
            np.eye(known), np.linalg.solve(ridged, covariance[:known, known:width])
        ]
        fill[-1, known:] = mean[known:width] - mean[:known] @ fill[:known, known:]
        fill[-1, flags[count:]] = 1

    # Experts read the present alone, unless they do far better with the linear model's use of lags.
    present = np.eye(len(weights))[:, np.r_[:size, width : width + actions + 1]]
    mixture = _experts(features, change, present, experts)
    if lags:
        lagged = _experts(features, change, np.c_[present, weights], experts)
        mixture = lagged if lagged.log_scale < mixture.log_scale - 0.25 else mixture
    residual = np.maximum(errors.std(0), _LEAST_RESIDUAL)
    return LinearModel(weights, whitening, residual, backcast, mixture)


def _experts(features: np.ndarray, change: np.ndarray, summary: np.ndarray, count: int) -> Experts:
    """Experts that read an affine `summary` of the features, as models of the features."""
    mixture = fit_experts(features @ summary[:-1] + summary[-1], change, count, _LEAST_RESIDUAL)
    return mixture._replace(weights=summary @ mixture.weights)


def _rows(
    record: Record, scales: Scales, lags: int, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """The history, action and change at a sample of the steps that have `lags` steps before them."""
    usable = np.maximum(record.rollouts.lengths - lags, 0)
    ends = np.cumsum(usable)
    runs = -(-ends[-1] // _RUN)
    first = _RUN * rng.choice(runs, min(runs, _MAX_ROWS // _RUN), replace=False)
    picked = (first[:, None] + np.arange(_RUN)).ravel()
    picked = picked[picked < ends[-1]]
    episode = np.searchsorted(ends, picked, side="right")
    steps = record.ends[episode] - (ends[episode] - picked)
    return tuple(array[:, 0] for array in stack_lags(scales, lags, *record.raw(steps, 1, lags)))


def _nested_errors(features: np.ndarray, targets: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """The generalised cross-validation error of a regression on each leading part of `features`.

    Each is the geometric mean of the targets' root mean square errors.
    """
    rows = len(features)
    gram = features.T @ features + 1e-11 * rows * np.eye(features.shape[1])
    explained = np.linalg.solve(np.linalg.cholesky(gram), features.T @ targets) ** 2
    left = np.square(targets).sum(0) - np.cumsum(explained, 0)[widths - 1]
    free = np.maximum(1 - np.cumsum(features.any(0))[widths - 1] / rows, 1e-3)
    return np.exp(np.log(np.maximum(left / rows, 1e-9)).mean(1) / 2) / free


def _ridge(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Slopes for centred data, with each target's ridge chosen by generalised cross-validation."""
    rows = len(features)
    left, values, right = np.linalg.svd(features, full_matrices=False)
    projected = left.T @ targets
    unexplained = np.square(targets - left @ projected).sum(0)
    # The smallest ridge drops directions that float32 could not resolve.
    ridges = rows * np.logspace(-12, 1, 27)[:, None]
    kept = values**2 / (values**2 + ridges)
    errors = unexplained + np.square(1 - kept) @ np.square(projected)
    best = np.argmin(errors / np.maximum(rows - 1 - kept.sum(1, keepdims=True), 1e-3) ** 2, axis=0)
    # Nor may a direction with almost no variance buy a slight gain with huge slopes, which make a
    # closed loop explode. Exact data have no error, so this leaves them alone.
    ridge = np.maximum(ridges[best], 1e-3 * errors.min(0)[:, None])
    return right.T @ (projected * (values / (values**2 + ridge)).T)
