"""What the data says about a task: whether it shows what to aim for."""

import numpy as np
from scipy.spatial.distance import cdist

from worldmodel import Rollouts

_ROWS = 400


def is_aimless(rollouts: Rollouts) -> bool:
    """Whether no state has yet proved better than another, as before a sparse reward is found."""
    rewards = np.asarray(rollouts.flat_rewards, np.float64)
    if rollouts.terminated.any():
        return not rewards.any()
    steps = np.union1d(
        np.linspace(0, len(rewards) - 1, _ROWS).astype(int), [rewards.argmin(), rewards.argmax()]
    )
    return bool((_unexplained(rollouts.flat_actions[steps], rewards[steps, None]) < 0.02).all())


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
