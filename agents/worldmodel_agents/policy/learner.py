"""An agent's training in imagination."""

import inspect
import warnings

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.utils import LinearSchedule

from worldmodel import Rollouts
from worldmodel_agents.policy.model_error import LONGEST, SHORTEST
from worldmodel_agents.policy.replay import add_real
from worldmodel_agents.sb3.adapter import adapt
from worldmodel_agents.sb3.agent import Agent
from worldmodel_agents.sb3.vec_env import ImaginedVecEnv
from worldmodel_agents.scaling import ScaledRewards
from worldmodel_agents.settings import Learning

_FEEDBACK = 4
"""Accuracy is measured under replayed actions. A policy corrects errors, so it can go further."""
_COOLING = 0.3
"""The learning rate falls over this last share of a run."""
_LEAST_ON_POLICY = 64
"""An on-policy algorithm learns values from whole episodes, so it needs them this long."""


def reach(agent: Agent, trusted_horizon: int, episode_length: int) -> int:
    """The length of imagined episodes in a model that is accurate for `trusted_horizon` steps."""
    least = SHORTEST if isinstance(agent.algorithm, OffPolicyAlgorithm) else _LEAST_ON_POLICY
    return min(max(min(_FEEDBACK * trusted_horizon, LONGEST), least), episode_length)


def learn(
    agent: Agent,
    imagined: ImaginedVecEnv,
    learning: Learning,
    steps: int,
    remaining: tuple[float, float],
    real: Rollouts | None,
    rng: np.random.Generator,
) -> dict[str, float]:
    """Train on for `steps` imagined steps, and give the figures that SB3 logged.

    `remaining` is the share of the whole run's training that is left, before and after these
    steps. It sets the learning rate.
    """
    algorithm, scale = agent.algorithm, agent.scale
    assert scale is not None
    imagined.seed(int(rng.integers(2**31)))
    algorithm.action_space.seed(int(rng.integers(2**31)))
    algorithm.set_env(ScaledRewards(adapt(imagined), scale))
    if isinstance(buffer := getattr(algorithm, "replay_buffer", None), HerReplayBuffer):
        # It samples whole episodes only, and the last environment's were left unfinished.
        buffer.env, ended = algorithm.env, algorithm.n_envs * (imagined.simulator.horizon + 1)
        algorithm.learning_starts = max(algorithm.learning_starts, ended)  # type: ignore[attr-defined]
        with warnings.catch_warnings(action="ignore"):
            buffer.truncate_last_trajectory()
    if isinstance(algorithm, OffPolicyAlgorithm) and real is not None:
        count = round(learning.real_share * steps)
        add_real(algorithm, agent.adapter, agent.memory, real, scale, count, rng)

    callbacks = [
        each if isinstance(each, BaseCallback) else ConvertCallback(each)
        for each in learning.callbacks
    ]
    wanted = {"use_masking": False, "reset_num_timesteps": False}  # a model forbids no actions
    known = inspect.signature(algorithm.learn).parameters
    extra = {name: value for name, value in wanted.items() if name in known}
    schedule = algorithm.lr_schedule
    first, last = (schedule(min(share / _COOLING, 1)) for share in remaining)
    try:  # SB3's progress counts from the algorithm's very first step
        origin = first + (first - last) * algorithm.num_timesteps / steps
        algorithm.lr_schedule = LinearSchedule(origin, last, 1.0)
        algorithm.learn(steps, callbacks, log_interval=None, **extra)  # type: ignore[arg-type]
    finally:
        algorithm.lr_schedule = schedule
    logged = {k: float(v) for k, v in algorithm.logger.name_to_value.items() if k[:6] == "train/"}
    algorithm.logger.dump(algorithm.num_timesteps)
    return logged
