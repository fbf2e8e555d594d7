"""An agent's training in imagination."""

import inspect
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from worldmodel.data.rollouts import Rollouts
from worldmodel.imagination.rewards import RewardFunction
from worldmodel.imagination.simulator import Imagination
from worldmodel.model.model import WorldModel
from worldmodel_agents.adapter import adapt
from worldmodel_agents.agent import Agent
from worldmodel_agents.evaluation import Settled, imagine
from worldmodel_agents.plan import Learning
from worldmodel_agents.replay import add_real
from worldmodel_agents.scaling import ScaledRewards, reward_scale, standardise
from worldmodel_agents.selection import KeepBest
from worldmodel_agents.vec_env import ImaginedVecEnv

_TRIAL_EPISODES = 64
_TRIAL_STEPS = 300


def practise(
    agent: Agent,
    model: WorldModel,
    imagination: Imagination,
    learning: Learning,
    steps: int,
    rng: np.random.Generator,
    real: Rollouts | None = None,
    trial_length: int | None = None,
) -> None:
    """Train for `steps` imagined steps, from the weights so far, with some `real` steps mixed in.

    With `trial_length`, end with the weights that did best over imagined episodes that long.
    """
    algorithm = agent.algorithm
    if agent.memory is None:  # a latent state is on the right scale already
        standardise(algorithm.policy, model)
    scale = reward_scale(model, imagination.reward, agent.gamma, rng)
    seen = replace(imagination, latent=agent.memory is not None)
    imagined = ImaginedVecEnv(model, algorithm.n_envs, **vars(seen))
    imagined.seed(int(rng.integers(2**31)))
    algorithm.action_space.seed(int(rng.integers(2**31)))
    algorithm.set_env(ScaledRewards(adapt(imagined), scale))
    if isinstance(algorithm, OffPolicyAlgorithm) and algorithm.replay_buffer is not None:
        algorithm.replay_buffer.reset()  # its steps came from an earlier, worse model
        if real is not None and imagination.reward is None:
            count = round(learning.real_share * steps)
            add_real(algorithm, agent.adapter, agent.memory, real, scale, count, rng)

    callbacks = [
        each if isinstance(each, BaseCallback) else ConvertCallback(each)
        for each in learning.callbacks
    ]
    if trial_length is not None:
        trial = replace(imagination, horizon=min(trial_length, _TRIAL_STEPS), max_disagreement=None)
        callbacks.append(KeepBest(_trial(agent, model, trial, rng), steps))
    unmasked = {"use_masking": False}  # a model knows nothing of forbidden actions
    known = inspect.signature(algorithm.learn).parameters
    extra = {name: value for name, value in unmasked.items() if name in known}
    algorithm.learn(steps, callbacks, log_interval=None, **extra)  # type: ignore[arg-type]


def _trial(
    agent: Agent, model: WorldModel, imagination: Imagination, rng: np.random.Generator
) -> Callable[[], float]:
    """Scores the policy, on the same starts and the same noise each time."""
    starts = model.starts
    # A short run has seen few resets, so half of the episodes start elsewhere in the data.
    pools = starts.first, starts.observations[:, :-1][starts.usable]
    first = np.concatenate([rng.choice(pool, _TRIAL_EPISODES) for pool in pools])
    actor, seed = Settled(agent, deterministic=True), int(rng.integers(2**31))
    return lambda: imagine(actor, model, imagination, first, 2 * _TRIAL_EPISODES, seed).mean


def default_penalty(
    model: WorldModel, reward: RewardFunction | None, share: float, rng: np.random.Generator
) -> float:
    """The penalty at which a unit of disagreement costs `share` of what a step's reward can matter."""
    return share * reward_scale(model, reward, 1.0, rng).step if model.network.members > 1 else 0.0
