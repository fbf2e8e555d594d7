"""Error against horizon, for the model, its intervals, its rewards and the baselines."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from worldmodel.model.model import WorldModel
from worldmodel.model.trace import Trace
from worldmodel.validation.windows import ForecastWindows

LEVEL = 0.9
_SAMPLES = 19
"""A 20th draw falls within the range of 19 others with probability `LEVEL`."""


@dataclass(frozen=True)
class Accuracy:
    """Each array has one entry for each step ahead. Errors are RMSE, in standard deviations."""

    windows: np.ndarray
    """How many windows reach this far."""
    model: np.ndarray
    persistence: np.ndarray
    linear: np.ndarray
    sample_mean: np.ndarray
    """The error of the mean of random trajectories, which is the better guess under noise."""
    spread: np.ndarray
    """The standard deviation of those trajectories: the error that the model itself expects."""
    coverage: np.ndarray
    """The share of real values inside the 90% intervals."""
    still_valid: np.ndarray
    """The share of predictions that have not yet left the tolerance."""
    reward: np.ndarray | None
    """The reward's RMSE, in its own units."""

    def pooled(self, values: np.ndarray) -> np.ndarray:
        """For each horizon h, the mean of `values` from h/2 to h, which steadies thin data."""
        spans = (slice((h + 1) // 2, h + 1) for h in range(len(values)))
        return np.array([values[s] @ self.windows[s] / self.windows[s].sum() for s in spans])


def measure_accuracy(
    model: WorldModel,
    windows: ForecastWindows,
    linear: np.ndarray,
    rewards: np.ndarray | None,
    columns: np.ndarray,
    tolerance: float,
    generator: torch.Generator,
) -> Accuracy:
    """Score the `columns` `(D,)` of each window. `linear` is the baseline's normalised future."""
    scales, dynamics = model.preprocessor.scales, model.dynamics()
    truth = scales.normalise(windows.future)[..., columns]
    start = model.warm(dynamics, *windows.context)
    plan = scales.normalise_actions(windows.actions[:, windows.known :]).astype(np.float32)

    def run(copies: int) -> Iterator[tuple[np.ndarray, Trace, Tensor]]:
        state = start.repeated(copies)
        actions = (a.repeat_interleave(copies, 0) for a in torch.from_numpy(plan).unbind(1))
        source = generator if copies > 1 else None
        for after, trace, change in model.run(dynamics, state, actions, source):
            x = after.history.numpy()[0, :, : len(columns)][:, columns]
            yield x.reshape(len(plan), copies, -1), trace, change

    def rms(squares: np.ndarray) -> np.ndarray:
        return np.sqrt(windows.by_horizon(np.where(np.isnan(squares), np.inf, squares)))

    squares, rewarded, mean_squares, variance, covered = np.zeros((5, *windows.valid.shape))
    for h, (x, trace, change) in enumerate(run(1)):
        squares[:, h] = np.square(x[:, 0] - truth[:, h]).mean(-1)
        if rewards is not None:
            paid = dynamics.outcome(trace, change).expected_reward(model.terminates)
            rewarded[:, h] = paid.mean(0).numpy()
    tie = np.where(scales.discrete, 1e-2, 1e-6)[columns]
    for h, (x, _, _) in enumerate(run(_SAMPLES)):
        errors = x - truth[:, h, None]
        mean_squares[:, h] = np.square(errors.mean(1)).mean(-1)
        variance[:, h] = errors.var(1, ddof=1).mean(-1)
        covered[:, h] = _inside(errors, tie).mean(-1)

    last = scales.normalise(windows.context[0][:, -1:])[..., columns]
    reward = None
    if rewards is not None:
        reward = rms(np.square(scales.denormalise_rewards(rewarded) - rewards[windows.steps]))
    return Accuracy(
        windows=windows.valid.sum(0),
        model=rms(squares),
        persistence=rms(np.square(last - truth).mean(-1)),
        linear=rms(np.square(linear[..., columns] - truth).mean(-1)),
        sample_mean=rms(mean_squares),
        spread=rms(variance),
        coverage=windows.by_horizon(covered),
        still_valid=survival(squares <= tolerance**2, windows.valid),
        reward=reward,
    )


def survival(good: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """The Kaplan-Meier share `(H,)` of `(B, H)` rows that have been good at every step so far.

    A row that ends while still good is not a failure: it only stops counting.
    """
    so_far = np.logical_and.accumulate(good, 1)
    at_risk = np.c_[np.ones(len(good), bool), so_far[:, :-1]] & valid
    return np.cumprod((so_far & valid).sum(0) / np.maximum(at_risk.sum(0), 1))


def _inside(errors: np.ndarray, tie: np.ndarray) -> np.ndarray:
    """Whether zero lies within the range of `(B, samples, D)` errors.

    Ties count as if broken at random, so a calibrated discrete column also scores `LEVEL`.
    """
    ends = (~(errors < -tie).any(1)).astype(float) + ~(errors > tie).any(1)
    return np.maximum(1 - ends / ((np.abs(errors) <= tie).sum(1) + 1), 0)
