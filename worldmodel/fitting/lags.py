"""Chooses how many past steps a model reads."""

import numpy as np

from worldmodel.fitting.dataset import Dataset
from worldmodel.fitting.linear import sample_rows
from worldmodel.model.preprocessor import history_size
from worldmodel.model.scales import Scales

_CANDIDATES = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_MAX_AUTOMATIC_FEATURES = 256
_RANDOM_FEATURES = 256
_PRICE = 8
"""A feature costs a network about this many times what it costs a regression."""


def choose_lags(dataset: Dataset, scales: Scales, rng: np.random.Generator) -> int:
    """The fewest lags that predict the next step about as well as any number does.

    Each candidate is scored by a regression on its lags and on random nonlinear features of the
    latest steps, which keep curvature from being mistaken for memory.
    """
    size, actions = len(scales.centre), len(scales.action_centre)
    candidates = [
        lags
        for lags in _CANDIDATES
        if lags <= dataset.usual_length() // 2
        and history_size(size, actions, lags) <= min(_MAX_AUTOMATIC_FEATURES, dataset.steps // 8)
    ]
    if len(candidates) < 2 or not scales.moves.any():
        return 0
    rows = sample_rows(dataset, scales, candidates[-1], rng)
    history, action = np.split(rows.features, [rows.features.shape[1] - actions], axis=1)
    change = rows.change[:, scales.moves]

    def curved(lags: int) -> np.ndarray:
        seen = np.c_[history[:, : history_size(size, actions, lags)], action]
        count = min(_RANDOM_FEATURES, len(seen) // 4)
        directions = rng.normal(size=(seen.shape[1], count)) / np.sqrt(seen.shape[1])
        mixed = seen @ (directions * rng.uniform(0.3, 1.5, count))
        mixed += rng.normal(size=count)
        return np.tanh(mixed, out=mixed)

    ones = np.ones(len(action))
    widths = np.array([history_size(size, actions, lags) for lags in candidates])

    def errors(extra: np.ndarray, widths: np.ndarray) -> np.ndarray:
        features = np.c_[ones, action, extra, history[:, : widths[-1]]]
        return _nested_errors(features, change, features.shape[1] - widths[-1] + widths)

    linear = errors(action[:, :0], widths)
    markov = errors(curved(0), widths[:1])[0]
    lagged = np.minimum(linear, np.r_[markov, errors(curved(1), widths[1:])])
    if markov <= min(linear.min(), 0.05):  # the observation is the state
        return 0
    plain, priced = (
        candidates[int(np.argmax(scores <= 1.01 * scores.min()))]
        for scores in (lagged, lagged * np.exp(_PRICE * (widths - size) / len(change)))
    )
    # On a curved system, spare lags only stand in for curvature, unless they have noise to average.
    is_curved, is_noisy = lagged.min() < 0.9 * linear.min(), lagged.min() > 0.1
    return priced if is_curved and not (priced and is_noisy) else plain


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
