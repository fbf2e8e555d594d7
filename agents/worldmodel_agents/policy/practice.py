"""An agent's training in imagination."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from worldmodel.data.rollouts import Rollouts
from worldmodel.imagine.rewards import RewardFunction
from worldmodel.imagine.settings import Imagination
from worldmodel.model.model import WorldModel
from worldmodel_agents.evaluation import Settled, imagine
from worldmodel_agents.policy.polish import can_polish, polish
from worldmodel_agents.policy.replay import add_real
from worldmodel_agents.policy.schedule import SCHEDULES
from worldmodel_agents.policy.selection import Best
from worldmodel_agents.policy.trust import is_noisy
from worldmodel_agents.sb3.adapter import adapt
from worldmodel_agents.sb3.agent import Agent
from worldmodel_agents.sb3.vec_env import ImaginedVecEnv
from worldmodel_agents.scaling import ScaledRewards, reward_scale, standardise
from worldmodel_agents.settings import Learning

_TRIAL_EPISODES = 32
_TRIAL_STEPS = 200
_STEPS_PER_POLISH = 400
_LEAST_ON_POLICY = 64
"""An on-policy algorithm learns values from whole episodes, so it needs them this long."""


class Caution(NamedTuple):
    """The default penalties, in units of what one step's reward can matter."""

    disagreement: float = 0.0
    range: float = 2.0


def practise(
    agent: Agent,
    model: WorldModel,
    imagination: Imagination,
    learning: Learning,
    effort: float,
    length: int,
    rng: np.random.Generator,
    real: Rollouts | None,
    final: bool = True,
) -> None:
    """Train for episodes of `length` steps, from the weights so far, with some `real` steps.

    `effort` is in usual rounds. SB3 can undo a polish, and a `final` policy must not be a passing
    slump, so there the weights that do best in imagination are kept, even the first ones.
    """
    policy, steps = agent.algorithm.policy, learning.steps(agent, effort)
    polishes = learning.polish and can_polish(agent, model, imagination)
    trial = replace(imagination, horizon=min(length, _TRIAL_STEPS), max_disagreement=None)
    # A separate critic keeps what it has learned either way.
    best = Best(getattr(policy, "actor", policy), _trial(agent, model, trial, rng))
    if agent.algorithm.num_timesteps and (polishes or final):
        best.check()
    if agent.memory is None:  # a latent state is on the right scale already
        standardise(policy, model)
    schedule = SCHEDULES[learning.effort]
    own = (
        round(schedule.before_polish * steps) if polishes and not learning.imagined_steps else steps
    )
    _learn(agent, model, imagination, learning, own, rng, real)
    best.check()
    if polishes and (updates := steps // _STEPS_PER_POLISH):
        best.restore()
        longest = min(length, learning.horizon or length)
        polish(agent, model, imagination, longest, updates, schedule.balancing, rng)
        best.check()
    best.restore()


def _learn(
    agent: Agent,
    model: WorldModel,
    imagination: Imagination,
    learning: Learning,
    steps: int,
    rng: np.random.Generator,
    real: Rollouts | None,
) -> None:
    """SB3's own training."""
    algorithm = agent.algorithm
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
    pools = starts.first, starts.seen
    first = np.concatenate([rng.choice(pool, _TRIAL_EPISODES) for pool in pools])
    actor, seed = Settled(agent, deterministic=True), int(rng.integers(2**31))
    return lambda: imagine(actor, model, imagination, first, 2 * _TRIAL_EPISODES, seed).mean


def imagination_for(
    agent: Agent,
    model: WorldModel,
    learning: Learning,
    horizon: int,
    length: int,
    caution: Caution,
    rng: np.random.Generator,
    reward: RewardFunction | None = None,
) -> Imagination:
    """The user's settings where there are any, and otherwise what suits this model and reward."""
    if not isinstance(agent.algorithm, OffPolicyAlgorithm):
        horizon = max(horizon, _LEAST_ON_POLICY)
    unit = reward_scale(model, reward, 1.0, rng).step
    return Imagination(
        horizon=learning.horizon or min(horizon, length),
        start="both",
        sample=is_noisy(model),
        reward=reward,
        penalty=_given(learning.penalty, unit * caution.disagreement),
        range_penalty=_given(learning.range_penalty, unit * caution.range),
        max_disagreement=learning.max_disagreement,
    )


def _given(setting: float | None, default: float) -> float:
    return default if setting is None else setting
