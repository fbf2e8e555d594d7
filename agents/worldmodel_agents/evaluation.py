"""A policy's return, on the real environment and in imagination."""

import math
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
from scipy.special import stdtrit
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

from worldmodel import Imagination, InputError, Rollouts, WorldModel
from worldmodel.common import PathLike, numpy_generator, require_count
from worldmodel.data.collecting import Collector, EnvLike
from worldmodel.fitting import encoded
from worldmodel.imagine import RewardFunction, Simulator, Tracker
from worldmodel_agents.control.tracking import Tracking
from worldmodel_agents.control.tracking_env import TrackingSimulator
from worldmodel_agents.episodes import episode_returns
from worldmodel_agents.film import Film
from worldmodel_agents.noise import sampling
from worldmodel_agents.sb3.adapter import Adapted, Adapter, opened
from worldmodel_agents.sb3.agent import Agent
from worldmodel_agents.sb3.isolation import isolated

MAX_EPISODES = 100_000
STEP_CAP = 1000
"""Where episodes are cut if the environment states no time limit."""


@dataclass(frozen=True)
class Evaluation:
    """The returns of some episodes."""

    returns: np.ndarray
    lengths: np.ndarray
    capped: int = 0
    """How many real episodes were cut at the step cap before they ended."""
    rollouts: Rollouts | None = None
    """The real episodes."""

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's 95% confidence interval for the mean. One episode gives none."""
        count = len(self.returns)
        if count < 2:
            return None
        half = float(stdtrit(count - 1, 0.975) * self.returns.std(ddof=1) / math.sqrt(count))
        return self.mean - half, self.mean + half

    def gap(self, real: Evaluation) -> float:
        """By how much this imagined return exceeds the real one."""
        return self.mean - real.mean

    def to_json(self) -> dict[str, Any]:
        return {
            "mean": self.mean,
            "interval": self.interval and list(self.interval),
            "returns": self.returns.tolist(),
            "lengths": self.lengths.tolist(),
            "capped": self.capped,
        }

    def __str__(self) -> str:
        spread = "95% interval {:.4g} to {:.4g}, ".format(*self.interval) if self.interval else ""
        cut = f", {self.capped} cut at {self.lengths.max()} steps" if self.capped else ""
        count = len(self.returns)
        return f"{self.mean:.4g} ({spread}{count} episode{'s' * (count > 1)}{cut})"


def evaluate(
    policy: Any,
    env: EnvLike,
    episodes: int = 20,
    seed: int = 1000,
    *,
    max_steps: int | None = None,
    deterministic: bool = True,
    env_kwargs: dict[str, Any] | None = None,
    gif: PathLike | None = None,
) -> Evaluation:
    """Run a policy on the real environment.

    Args:
        policy: A `Run`, an SB3 algorithm, or anything else with SB3's `predict`.
        env: An id, an `Env` or a function that makes one.
        episodes: How many to run.
        seed: The first episode's reset seed. Each later one takes the next number.
        max_steps: Episodes are cut here. None takes the environment's time limit, or else 1,000.
        deterministic: Passed to `predict`.
        env_kwargs: For making the environment.
        gif: A new file for a film of the first episode. The environment must render `rgb_array`.
    """
    _check(policy, episodes, max_steps)
    require_count("seed", seed, 0)
    env_kwargs = env_kwargs or {}
    if gif is not None and not isinstance(env, gym.Env) and not callable(env):
        env_kwargs = env_kwargs | {"render_mode": "rgb_array"}
    with isolated(int(seed)), opened(env, env_kwargs) as made:
        film = None if gif is None else Film(made, gif)
        real = _Episodes(film or made, int(seed), max_steps or time_limit(made) or STEP_CAP)
        collector, actor = Collector(real), actor_for(policy, made, deterministic)
        while real.ended < episodes:
            collector.run(1, actor)
        if film is not None:
            film.save()
    rollouts = collector.rollouts()
    return Evaluation(episode_returns(rollouts), rollouts.lengths, real.capped, rollouts)


def evaluate_imagined(
    policy: Any,
    model: WorldModel | Tracking,
    episodes: int = 500,
    seed: int = 0,
    *,
    max_steps: int | None = None,
    deterministic: bool = True,
    reward: RewardFunction | None = None,
    like: Rollouts | None = None,
) -> Evaluation:
    """`evaluate` in imagination, from the states where the data's episodes began.

    To compare with real episodes, give them as `like`, whose first states are then the starts.
    `max_steps` defaults to where those were cut, or else to the data's episode length. No penalty
    is applied.
    """
    _check(policy, episodes, max_steps)
    actor = actor_for(policy, model, deterministic)
    if isinstance(model, Tracking):
        return _imagine(actor, TrackingSimulator(model, episodes), seed)
    first = (
        model.starts.first
        if like is None
        else encoded(like, model.observation_codec).first_observations
    )
    if max_steps is None and like is not None:
        longest = int(like.lengths.max())
        max_steps = max(longest, model.episode_length) if like.terminated.all() else longest
    imagination = Imagination(max_steps, "reset", sampling(model), reward)
    model = replace(model, starts=replace(model.starts, first=first))
    agent = getattr(policy, "agent", policy)
    if (
        isinstance(agent, Agent)
        and agent.memory
        and agent.memory.model.plain is not agent.memory.model
    ):
        model = model.plain  # so that no picture is drawn, only to be encoded again
        actor = Settled(replace(agent, memory=Tracker(agent.memory.model.plain)), deterministic)
    return _imagine(actor, Simulator(model, episodes, imagination), seed)


def _imagine(actor: Any, simulator: Any, seed: int) -> Evaluation:
    """One episode in each of a simulator's environments."""
    episodes = simulator.num_envs
    simulator.seed(numpy_generator(seed))
    simulator.reset()
    returns, lengths, running = np.zeros(episodes), np.zeros(episodes, int), np.ones(episodes, bool)
    state = None
    with isolated(int(seed)):
        while running.any():
            observations = simulator.codec.decode(simulator.observations)
            actions, state = actor.predict(observations, state, lengths == 0)
            _, rewards, terminated, truncated = simulator.step(actions)
            returns += np.where(running, rewards, 0)
            lengths += running
            running &= ~(terminated | truncated)
    return Evaluation(returns, lengths)


def time_limit(env: gym.Env) -> int | None:
    """The limit that the environment states, if any."""
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            return env._max_episode_steps
        env = env.env
    return None


def _check(policy: Any, episodes: int, max_steps: int | None) -> None:
    if not hasattr(policy, "predict"):
        raise InputError(f"Can't evaluate a {type(policy).__name__}. Give a Run or an SB3 policy.")
    require_count("episodes", episodes, 1, MAX_EPISODES)
    if max_steps is not None:
        require_count("max_steps", max_steps, 1)


def actor_for(policy: Any, world: Any, deterministic: bool) -> Settled:
    """The policy, ready to act in the spaces of `world`. A bare SB3 algorithm gets the adapter."""
    expected: Any = world
    actor = policy
    if isinstance(policy, BaseAlgorithm | BasePolicy):
        expected = Adapter(world.observation_space, world.action_space)
        actor = Adapted(policy, expected)
    for name in ("observation_space", "action_space"):
        ours, theirs = getattr(policy, name, None), getattr(expected, name)
        boxes = isinstance(ours, gym.spaces.Box) and isinstance(theirs, gym.spaces.Box)
        # A table's bounds are not the environment's, so a Box need only have the same shape.
        if ours is not None and (ours.shape != theirs.shape if boxes else ours != theirs):
            found = " ".join(f"{ours}, where {theirs} is needed".split())
            raise InputError(
                f"The policy's {name} is {found}. Give a policy trained for this task."
            )
    return Settled(actor, deterministic)


@dataclass(frozen=True)
class Settled:
    """A policy whose `deterministic` is settled."""

    policy: Any
    deterministic: bool

    def predict(self, observation: Any, state: Any, episode_start: np.ndarray) -> tuple[Any, Any]:
        return self.policy.predict(
            observation, state=state, episode_start=episode_start, deterministic=self.deterministic
        )


class _Episodes(gym.Wrapper):
    """Gives each episode the next seed, cuts it at `cap` steps, and counts those that ended."""

    def __init__(self, env: gym.Env, seed: int, cap: int) -> None:
        super().__init__(env)
        self.first_seed, self.cap = seed, cap
        self.ended = self.capped = self.elapsed = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.elapsed = 0
        return self.env.reset(seed=self.first_seed + self.ended)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.elapsed += 1
        cut = self.elapsed >= self.cap and not (terminated or truncated)
        self.capped += cut
        self.ended += bool(terminated or truncated or cut)
        return observation, reward, terminated, truncated or cut, info
