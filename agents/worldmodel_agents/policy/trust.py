"""How far a model can be trusted, which keeps a policy from exploiting its errors."""

import numpy as np
import torch

from worldmodel.data.rollouts import Rollouts
from worldmodel.model.model import WorldModel
from worldmodel.model.network import Dynamics, time_major
from worldmodel.validation.windows import index

SHORTEST, LONGEST = 16, 64
_WINDOWS, _CONTEXT = 64, 4
_NOISE = 0.05
"""A scatter below this share of a typical step is taken for the model's error."""
_TOLERANCE = 0.5
"""The error, in standard deviations of the data, at which a prediction has gone astray."""


@torch.no_grad()
def is_noisy(model: WorldModel) -> bool:
    """Whether the data's steps scatter about the model's mean as much as its samples do.

    If they don't, the samples' scatter is the density's own error, and the mean is more faithful.
    """
    starts, dynamics = model.starts, Dynamics(model.network)
    sequences = model.preprocessor.sequences(starts.observations, starts.actions)
    trace, usable = dynamics.observe(sequences)[0], starts.usable.T.ravel()
    drawn = model.propagation(dynamics, torch.Generator().manual_seed(0), None)(trace)
    real, imagined = (
        float((change - trace.mean)[:, usable].norm(dim=-1).median())
        for change in (time_major(sequences.change), drawn)
    )
    return real > max(_NOISE, 0.5 * imagined) or bool(model.preprocessor.scales.discrete.any())


@torch.no_grad()
def trusted_horizon(model: WorldModel, rollouts: Rollouts, first_step: int = 0) -> int:
    """How long the model, given the actions, follows most real steps from `first_step` on."""
    dataset = index(rollouts)
    steps = np.unique(np.linspace(first_step, rollouts.steps - 1, _WINDOWS).astype(int))
    first = steps - np.minimum(dataset.age(steps), _CONTEXT)
    observations, actions = dataset.raw(first, _CONTEXT + LONGEST)

    scales, dynamics = model.preprocessor.scales, model.dynamics()
    state = model.warm(dynamics, observations[:, : _CONTEXT + 1], actions[:, :_CONTEXT])
    future = model.preprocessor.floats(scales.normalise_actions(actions[:, _CONTEXT:])).unbind(1)
    histories = [after.history[0] for after, _, _ in model.run(dynamics, state, future, None)]
    predicted = torch.stack(histories, 1)[..., : model.network.size].cpu().numpy()
    errors = predicted - scales.normalise(observations[:, _CONTEXT + 1 :])
    close = np.square(errors).sum(-1) <= _TOLERANCE**2 * scales.moves.sum()
    real = _CONTEXT + np.arange(LONGEST) < (dataset.ends[dataset.episode(first)] - first)[:, None]
    trusted = 2 * (close & real).sum(0) > real.sum(0)
    return max(int(trusted.cumprod().sum()), SHORTEST)
