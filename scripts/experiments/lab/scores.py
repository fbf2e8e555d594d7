"""How well a model predicts held-out episodes."""

import warnings
from typing import NamedTuple

import numpy as np

import worldmodel as wm
from lab.systems import Episodes, System, held_out

HORIZON = 50
_STRIDE = 10
_COVERED_NATS = 1.0


def windows(episodes: Episodes, context: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Contexts, their actions, and the `HORIZON` observations that follow."""
    length = context + HORIZON
    rows = np.arange(0, episodes.observations.shape[1] - length + 1, _STRIDE)[:, None]
    rows = rows + np.arange(length)
    observations = np.concatenate(episodes.observations[:, rows])
    actions = np.concatenate(episodes.actions[:, rows[:, :-1]])
    return observations[:, :context], actions, observations[:, context:]


def spread(episodes: Episodes) -> np.ndarray:
    """Each column's standard deviation, which is the unit of every error."""
    return episodes.observations.std((0, 1))


def rmse(predicted: np.ndarray, truth: np.ndarray, unit: np.ndarray) -> dict[str, float]:
    """Of `(B, H, D)` predictions: at the first step, and over all H. An overflow is infinite."""
    squares = np.square((predicted - truth) / unit).mean((0, 2))
    squares[np.isnan(squares)] = np.inf
    return {"error_1": np.sqrt(squares[0]), "error_50": np.sqrt(squares.mean())}


def errors(model: wm.WorldModel | None, episodes: Episodes, context: int) -> dict[str, float]:
    """The `rmse` of a model that reads `context` real observations, and then its own.

    None stands for a fit that overflowed.
    """
    if model is None:
        return {"error_1": np.inf, "error_50": np.inf}
    seen, actions, truth = windows(episodes, context)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The prediction diverged")  # its error shows that
        return rmse(model.simulate(seen, actions), truth, spread(episodes))


def persistence(episodes: Episodes, context: int) -> dict[str, float]:
    """The `rmse` of repeating the last real observation."""
    seen, _, truth = windows(episodes, context)
    return rmse(seen[:, -1:], truth, spread(episodes))


def crps(samples: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The continuous ranked probability score of `(S, ...)` samples, without bias for any S ≥ 2.

    It is `E|X − y| − E|X − X'| / 2`, which the true distribution makes least on average.
    """
    count = len(samples)
    weights = (2 * np.arange(count) - count + 1) / (count * (count - 1))
    return np.abs(samples - truth).mean(0) - np.tensordot(weights, np.sort(samples, 0), 1)


class Gaps(NamedTuple):
    """How far a model's one-step log-density lies below the exact filter's, in nats a step."""

    gap: float
    rare_gap: float
    """Over the steps that the rare mode made."""
    rare_covered: float
    """The share of those steps with a gap under one nat."""


def likelihood_gaps(model: wm.WorldModel, system: System, seed: int) -> Gaps:
    observations, actions, modes = held_out(system, seed)
    truth = system.make(1).unwrapped
    gaps = truth.log_likelihood(observations, actions) - model.log_likelihood(observations, actions)
    rare = gaps[modes == truth.system.modes - 1]
    return Gaps(gaps.mean(), rare.mean(), (rare < _COVERED_NATS).mean())
