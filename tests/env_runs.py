"""Running the project's own environments, for the tests in tests/envs."""

from typing import NamedTuple

import gymnasium
import numpy as np

from worldmodel_envs import ENV_IDS

FITZHUGH_NAGUMO, SIR, SWITCHING_1D, SWITCHING_2D = ENV_IDS


class Run(NamedTuple):
    observations: np.ndarray  # (copies, steps + 1, obs)
    actions: np.ndarray  # (copies, steps, act)
    rewards: np.ndarray  # (copies, steps)
    modes: np.ndarray  # (copies, steps), zero where the environment has none


def run(env_id, steps, policy=0.0, copies=1, start=None, **options):
    """`policy` is a constant action, "random", "held", or a function of the observations."""
    envs = gymnasium.make_vec(env_id, copies, max_episode_steps=steps, **options)
    envs.action_space.seed(1)
    observations = [envs.reset(seed=0, options=None if start is None else {"start": start})[0]]
    actions, rewards, modes = [], [], []
    for step in range(steps):
        if callable(policy):
            action = policy(observations[-1])
        elif not isinstance(policy, str):
            action = np.full(envs.action_space.shape, policy)
        elif policy == "random" or step % 10 == 0:
            action = envs.action_space.sample()
        observation, reward, _, _, info = envs.step(action)
        observations.append(observation)
        actions.append(action)
        rewards.append(reward)
        modes.append(info.get("mode", np.zeros(copies, int)))
    return Run(*(np.stack(part, axis=1) for part in (observations, actions, rewards, modes)))
