"""What a run does to an off-policy algorithm's replay buffer."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from worldmodel import Rollouts
from worldmodel.imagine import Belief, Tracker
from worldmodel_agents.sb3.adapter import Adapter
from worldmodel_agents.scaling import RewardScale

_CONTEXT = 16


def rescale_replay(algorithm: BaseAlgorithm, old: RewardScale, new: RewardScale) -> None:
    """Put the stored rewards on a new scale."""
    if (buffer := getattr(algorithm, "replay_buffer", None)) is not None:
        terminated = buffer.dones * (1 - buffer.timeouts)
        buffer.rewards[:] = new(old.undo(buffer.rewards, terminated), terminated)


def add_real(
    algorithm: OffPolicyAlgorithm,
    adapter: Adapter,
    memory: Tracker | None,
    rollouts: Rollouts,
    scale: RewardScale,
    count: int,
    rng: np.random.Generator,
) -> None:
    """Put about `count` random real steps into the buffer, as SB3 itself would store them."""
    buffer, lanes = algorithm.replay_buffer, algorithm.n_envs
    steps = rng.integers(rollouts.steps, size=count // lanes * lanes)
    if not steps.size:
        return
    episodes = rollouts.episode_of(steps)
    assert buffer is not None and rollouts.flat_rewards is not None
    terminated = rollouts.terminal[steps]
    rewards = scale(rollouts.flat_rewards[steps], terminated)
    actions = adapter.chosen(rollouts.flat_actions[steps])
    if isinstance(adapter.action_space, spaces.Box):
        actions = algorithm.policy.scale_action(actions.reshape(-1, *adapter.action_space.shape))
    if memory is None:
        ends = [rollouts.flat_observations[steps + episodes + offset] for offset in (0, 1)]
    else:
        ends = _latents(memory, rollouts, steps, episodes)
    for own in np.arange(len(steps)).reshape(-1, lanes):
        before, after = (adapter.observation(adapter.observations.decode(e[own])) for e in ends)
        # Each is cut as by a time limit, so that n-step returns never run on into the next row.
        infos: Any = [{"TimeLimit.truncated": not ended} for ended in terminated[own]]
        done = np.ones(lanes) if buffer.handle_timeout_termination else terminated[own]
        buffer.add(before, after, actions[own], rewards[own], done, infos)


@torch.no_grad()
def _latents(
    memory: Tracker, rollouts: Rollouts, steps: np.ndarray, episodes: np.ndarray
) -> list[np.ndarray]:
    """The latent states before and after each step, warmed on the steps ahead of it."""
    first, belief, latents = rollouts.starts[episodes], None, []
    for offset in range(-_CONTEXT, 2):
        now = np.maximum(steps + offset, first)
        state = memory.update(belief, rollouts.flat_observations[now + episodes], now == first)
        belief = Belief(state, rollouts.flat_inputs[np.minimum(now, steps)])
        if offset >= 0:
            latents.append(memory.latent(state))
    return latents
