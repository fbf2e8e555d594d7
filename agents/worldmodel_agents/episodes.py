"""Small views of rollouts."""

from typing import Any

import numpy as np

from worldmodel import Rollouts


def episode_returns(rollouts: Rollouts) -> np.ndarray:
    return np.add.reduceat(np.asarray(rollouts.flat_rewards, np.float64), rollouts.starts)


def first_observations(rollouts: Rollouts) -> np.ndarray:
    """`(episodes, D)`, flat."""
    return rollouts.flat_observations[rollouts.starts + np.arange(len(rollouts))]


def opening(rollouts: Rollouts, episode: int, observations: int, actions: int) -> tuple[Any, Any]:
    """An episode's first few observations and actions, as a batch of one for a model's methods."""
    start, length = rollouts.starts[episode], rollouts.lengths[episode]
    seen = rollouts.flat_observations[None, start + episode :][:, : min(observations, length + 1)]
    taken = rollouts.flat_actions[None, start:][:, : min(actions, length)]
    return (
        rollouts.observation_codec.decode(seen, clip=False),
        rollouts.action_codec.decode(taken, clip=False),
    )
