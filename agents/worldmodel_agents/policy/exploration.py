"""What takes the real steps of a run."""

from typing import Any

import numpy as np
from gymnasium import spaces

from worldmodel import WorldModel
from worldmodel.imagine import Belief
from worldmodel_agents.control.planner import Planner
from worldmodel_agents.sb3.agent import Agent

_NOISE, _PERSISTENCE = 0.1, 0.7
"""As a share of the action's range, and as the correlation from one step to the next."""


def curious(model: WorldModel, seed: int) -> Planner:
    """Seeks the ensemble's disagreement, and nothing else."""
    return Planner(
        model,
        lambda _, actions, __: np.zeros(len(actions)),
        horizon=40,
        interval=10,
        curiosity=1.0,
        seed=seed,
    )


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
            if self._agent.memory is not None:
                state = Belief(state[0].state, codec.encode(action, 0)[None]), state[1]
        return action, state
