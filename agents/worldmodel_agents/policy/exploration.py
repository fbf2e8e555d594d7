"""What takes the real steps of a run."""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from worldmodel import WorldModel
from worldmodel.imagine import Belief
from worldmodel.model import Counts
from worldmodel_agents.control.planner import Planner
from worldmodel_agents.sb3.agent import Agent
from worldmodel_agents.sb3.value_iteration import action_values

_BONUS, _RESOLVE = 5.0, 5

_NOISE, _PERSISTENCE = 0.15, 0.7
"""As a share of the action's range, and as the correlation from one step to the next."""


def curious(model: WorldModel, seed: int) -> Planner:
    """Seeks the ensemble's disagreement, and nothing else."""
    scales = replace(model.preprocessor.scales, reward=np.zeros(0))
    unpaid = replace(model, preprocessor=replace(model.preprocessor, scales=scales), goals=None)
    return Planner(unpaid, horizon=40, interval=10, curiosity=1.0, seed=seed)


class Noisy:
    """The agent's random actions. Continuous ones also drift, to show the model their effect."""

    def __init__(self, agent: Agent, seed: int) -> None:
        self._agent, self._rng = agent, np.random.default_rng(seed)
        self._drift = np.zeros(agent.adapter.actions.size)

    def predict(self, observation: Any, state: Any, episode_start: np.ndarray) -> tuple[Any, Any]:
        action, state = self._agent.predict(observation, state, episode_start)
        codec = self._agent.adapter.actions
        if isinstance(codec.space, spaces.Box):
            fresh = self._rng.normal(size=codec.size) * np.sqrt(1 - _PERSISTENCE**2)
            self._drift = _PERSISTENCE * self._drift + fresh
            action = codec.decode(
                np.ravel(action) + _NOISE * (codec.high - codec.low) * self._drift
            )
            if state is not None and isinstance(state[0], Belief):
                state[0].actions[:] = codec.encode(action, 0)
        return action, state


class Optimist:
    """Explores a model that counts: each step earns a bonus that falls as it is repeated."""

    def __init__(self, model: WorldModel, counts: Counts, gamma: float, seed: int) -> None:
        self._codecs, self._counts = (model.observation_codec, model.action_codec), counts
        self._gamma, self._rng, self._age = min(gamma, 0.98), np.random.default_rng(seed), 0
        self._tried = np.zeros([codec.size for codec in self._codecs])
        self._tried.flat[counts.pairs.astype(int)] = counts.times.sum(1)
        self._unit = float(np.abs(counts.rewards[counts.times > 0]).mean()) or 1.0

    def predict(self, observation: Any, state: Any, episode_start: np.ndarray) -> tuple[Any, Any]:
        counts, here = self._counts, self._codecs[0].encode(observation, 0).argmax()
        if self._age % _RESOLVE == 0:
            bonus = _BONUS * self._unit / (1 + self._tried)
            ways = (counts.times > 0).sum(1, keepdims=True).max()
            rewards = counts.rewards + (ways > 1) * bonus.flat[counts.pairs.astype(int)][:, None]
            best = max(counts.rewards.max(), 0) + self._unit
            untried = np.where(self._tried, -best, best) / (1 - self._gamma)
            self._values = action_values(counts, rewards, untried, self._gamma)
        self._age += 1
        tried, values = self._tried[here], self._values[here]
        choices = tried == 0 if not tried.all() else values >= values.max() - 1e-9
        action = self._rng.choice(np.flatnonzero(choices))
        tried[action] += 1
        return self._codecs[1].decode(np.arange(len(tried)) == action), None
