"""A model's error on real steps that it has not seen, which sets how far imagination reaches."""

from typing import NamedTuple

import numpy as np
import torch

from worldmodel import Rollouts, WorldModel

SHORTEST, LONGEST = 6, 32
_WINDOWS, _CONTEXT = 250, 4
_TOLERANCE = 0.2
"""The error, in standard deviations of the data, at which a prediction has gone astray."""


class ModelError(NamedTuple):
    """Root mean square errors of one step, and how many steps stay accurate."""

    dynamics_error: float
    """In units of a typical step's change."""
    reward_error: float
    """In the reward's own units."""
    termination_error: float
    """Of the chance of a termination."""
    trusted_horizon: int
    """For how long most predictions, given the real actions, stay within the tolerance."""


@torch.no_grad()
def model_error(model: WorldModel, rollouts: Rollouts, first_step: int = 0) -> ModelError:
    """The error on the steps from `first_step` on."""
    steps = np.unique(np.linspace(first_step, rollouts.steps - 1, _WINDOWS).astype(int))
    episodes = rollouts.episode_of(steps)
    begins, ends = (edge[episodes, None] for edge in (rollouts.starts, rollouts.lengths.cumsum()))
    context = min(model.preprocessor.lags + _CONTEXT, int(np.median(steps - begins[:, 0])))
    rows = steps[:, None] + np.arange(-context, LONGEST + 1)
    seen = torch.from_numpy(rollouts.flat_observations[rows.clip(begins, ends) + episodes[:, None]])
    inputs = torch.from_numpy(rollouts.flat_inputs[rows[:, :-1].clip(begins, ends - 1)])
    actions, measured = inputs.tensor_split([model.action_codec.size], -1)

    state = model.observe(seen[:, : context + 1], actions[:, :context], measured[:, :context])
    future = model.rollout(state, actions[:, context:], disturbances=measured[:, context:])
    scales = model.preprocessor.scales
    errors = (future.observations.cpu() - seen[:, context + 1 :]).numpy()
    close = np.square(errors / scales.spread).sum(-1) <= _TOLERANCE**2 * scales.moves.sum()
    real = rows[:, context:-1] < ends
    trusted = 2 * (close & real).sum(0) > real.sum(0)

    def size(errors: np.ndarray) -> float:
        return float(np.sqrt(np.square(errors).mean())) if errors.size else 0.0

    paid = 0 if rollouts.flat_rewards is None else rollouts.flat_rewards[steps]
    return ModelError(
        size(scales.normalise_change(errors[:, 0])[:, scales.moves]),
        size(future.rewards[:, 0].numpy(force=True) - paid),
        size(future.terminations[:, 0].numpy(force=True) - rollouts.terminal[steps]),
        int(trusted.cumprod().sum()),
    )
