"""Small views of rollouts."""

from typing import Any

import numpy as np

from worldmodel import Rollouts


def episode_returns(rollouts: Rollouts) -> np.ndarray:
    return np.add.reduceat(np.asarray(rollouts.flat_rewards, np.float64), rollouts.starts)


def opening(rollouts: Rollouts, episode: int, observations: int, actions: int) -> dict[str, Any]:
    """An episode's first few observations and inputs, as a batch of one for a model's methods."""
    start, length = rollouts.starts[episode], rollouts.lengths[episode]
    seen = rollouts.flat_observations[None, start + episode :][:, : min(observations, length + 1)]
    inputs = rollouts.flat_inputs[None, start:][:, : min(actions, length)]
    taken, measured = np.split(inputs, [rollouts.action_codec.size], -1)
    return {
        "observations": rollouts.observation_codec.decode(seen, clip=False),
        "actions": rollouts.action_codec.decode(taken, clip=False),
        "disturbances": rollouts.disturbance_codec.decode(measured, False)
        if measured.size
        else None,
    }
