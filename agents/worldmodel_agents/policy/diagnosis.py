"""What the data says about a task: whether it needs memory, and shows what to aim for."""

import numpy as np
from scipy.spatial.distance import cdist

from worldmodel import Rollouts

_ROWS = 400
_LAGS = 8
_UNEXPLAINED = 0.3
_MEMORY_GAIN = 0.5


def needs_memory(rollouts: Rollouts) -> int:
    """Whether the observation leaves much of the next step open, which the past then settles."""
    steps, episodes = _sample(rollouts)
    observations, actions = rollouts.flat_observations, rollouts.flat_actions

    def change(at: np.ndarray) -> np.ndarray:
        return observations[at + episodes + 1].astype(np.float64) - observations[at + episodes]

    age = steps - rollouts.starts[episodes]
    known = age > 0
    if known.sum() < 20:
        return False
    past = [
        np.c_[change(steps - np.minimum(lag, age)), actions[steps - np.minimum(lag, age)]]
        * (age >= lag)[:, None]
        for lag in range(1, _LAGS + 1)
    ]
    present, changes = np.c_[observations[steps + episodes], actions[steps]], change(steps)
    alone = _unexplained(present[known], changes[known])
    if not alone.size or alone.mean() < _UNEXPLAINED:
        return False
    helped = [
        _unexplained(np.hstack([present, *past[:n]])[known], changes[known]) for n in (1, _LAGS)
    ]
    return 3 * bool(np.min(helped, 0).mean() < _MEMORY_GAIN * alone.mean())


def is_aimless(rollouts: Rollouts) -> bool:
    """Whether no state has yet proved better than another, as before a sparse reward is found."""
    rewards = np.asarray(rollouts.flat_rewards, np.float64)
    if rollouts.terminated.any():
        return not rewards.any()
    steps = np.union1d(_sample(rollouts)[0], [rewards.argmin(), rewards.argmax()])
    return bool((_unexplained(rollouts.flat_actions[steps], rewards[steps, None]) < 0.02).all())


def _sample(rollouts: Rollouts) -> tuple[np.ndarray, np.ndarray]:
    """Steps that are spread evenly over the data, and the episode of each."""
    steps = np.unique(np.linspace(0, rollouts.steps - 1, _ROWS).astype(int))
    return steps, np.searchsorted(rollouts.starts, steps, side="right") - 1


def _unexplained(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each target that varies, the least leave-one-out error of a few kernel regressions.

    It is a share of the target's standard deviation.
    """
    x, y = _standardised(features), _standardised(targets)
    size = max(x.shape[1], 1)
    errors = [np.ones(y.shape[1])]
    for reach in (1, 8) if y.size else ():
        kernel = 1 + x @ x.T / size + np.exp(-cdist(x, x, "sqeuclidean") / (reach * size))
        values, vectors = np.linalg.eigh(kernel)
        for ridge in (1e-6, 1e-4, 1e-2, 1):
            inverse = vectors / (values + ridge)
            residuals = inverse @ (vectors.T @ y) / (inverse * vectors).sum(1, keepdims=True)
            errors.append(np.sqrt(np.square(residuals).mean(0)))
    return np.min(errors, 0)


def _standardised(columns: np.ndarray) -> np.ndarray:
    varying = columns[:, np.ptp(columns, axis=0) > 0].astype(np.float64)
    return (varying - varying.mean(0)) / varying.std(0)
