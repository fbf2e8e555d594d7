"""The model's rewards and terminations, on real steps."""

from dataclasses import dataclass

import numpy as np
import torch

from worldmodel.fitting.dataset import Dataset
from worldmodel.model.model import WorldModel
from worldmodel.model.network import time_major


@dataclass(frozen=True)
class Outcomes:
    """Each step is judged from its real past, and from where it really led."""

    reward_error: float | None
    """The RMSE, in the reward's own units. None unless both model and data have rewards."""
    reward_deviation: float | None
    """That of these data, which is the error of guessing their mean."""
    reward_scale: float
    """That of the training data."""
    endings: int
    """How many of the steps ended their episode."""
    expected_endings: float
    """The sum of the model's chances, over the same steps."""
    ending_error: float
    """The sum of the squared errors of those chances. Never expecting one would give `endings`."""


def measure_outcomes(
    model: WorldModel, dataset: Dataset, first: np.ndarray, length: int
) -> Outcomes:
    """Along `length` steps from each `first` one."""
    scales, dynamics, rewards = (
        model.preprocessor.scales,
        model.dynamics(),
        dataset.rollouts.flat_rewards,
    )
    windows = dataset.windows(model.preprocessor, first, length, dataset.age(first))
    parts = []
    for piece, trace, _ in dynamics.observe_in_pieces(windows.sequences):
        outcome = dynamics.outcome(trace, time_major(piece.change))
        both = outcome.expected_reward(model.terminates), outcome.logit.sigmoid() * model.terminates
        parts.append(torch.stack(both).mean(1))
    paid, chance = torch.cat(parts, 1).view(2, length, -1).mT.numpy()[:, windows.valid]
    steps, error, deviation = windows.steps[windows.valid], None, None
    if rewards is not None and model.has_rewards:
        error = float(np.sqrt(np.square(scales.denormalise_rewards(paid) - rewards[steps]).mean()))
        deviation = float(rewards[steps].std(dtype=np.float64))
    ended = dataset.terminal[steps]
    return Outcomes(
        reward_error=error,
        reward_deviation=deviation,
        reward_scale=float(scales.reward[1]) if scales.rewards_vary else 0.0,
        endings=int(ended.sum()),
        expected_endings=float(chance.sum()),
        ending_error=float(np.square(chance - ended).sum()),
    )
