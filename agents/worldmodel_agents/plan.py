"""The settings of a run, and what follows from them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from worldmodel.cores import CoreSettings, core_settings
from worldmodel.errors import InputError
from worldmodel.fitting.effort import resolve
from worldmodel.settings import require_choice, require_count
from worldmodel_agents import algorithms
from worldmodel_agents.adapter import Adapter
from worldmodel_agents.agent import Agent
from worldmodel_agents.description import describe

MAX_ROUNDS = 1000
_FIRST_ROUND = 100
_GROWTH = 1.7
_USUAL_ROUNDS = 8
_FORESIGHT = 50
"""The discount looks this many steps ahead, or over a whole episode if that is shorter."""


@dataclass(frozen=True)
class Learning:
    """How the model and the policy learn. `train` and `train_offline` take these as keywords."""

    algo: algorithms.Algo = None
    """A name or an SB3 class. None takes SAC for Box actions, and PPO for the others."""
    algo_kwargs: dict[str, Any] = field(default_factory=dict)
    """Arguments of the SB3 class, on top of the defaults."""
    core: str | CoreSettings = "simplex"
    fit_kwargs: dict[str, Any] = field(default_factory=dict)
    """Fields of `FitSettings` or `Architecture`, on top of the defaults."""
    imagined_steps: int | None = None
    """The policy's steps in a round. None takes the algorithm's default."""
    num_envs: int | None = None
    """Imagined environments. None takes the algorithm's default."""
    horizon: int = 32
    """Imagined episodes branch from real states, and last at most this long."""

    def __post_init__(self) -> None:
        for name in ("algo_kwargs", "fit_kwargs"):
            if not isinstance(getattr(self, name), Mapping):
                raise InputError(f"{name} must be a dict, not {getattr(self, name)!r}.")
        core_settings(self.core)
        resolve("normal", 1, self.fit_kwargs)
        if self.imagined_steps is not None:
            require_count("imagined_steps", self.imagined_steps, 1)
        if self.num_envs is not None:
            require_count("num_envs", self.num_envs, 1, 4096)
        require_count("horizon", self.horizon, 1)

    def agent(self, adapter: Adapter, episode_length: int) -> Agent:
        """An untrained agent."""
        kind, gamma = algorithms.choose(self.algo, adapter), 1 - 1 / min(episode_length, _FORESIGHT)
        num_envs = self.num_envs or algorithms.recipe(kind).num_envs
        return Agent(algorithms.build(kind, adapter, num_envs, gamma, self.algo_kwargs), adapter)

    def steps(self, agent: Agent, effort: float) -> int:
        """Imagined steps for a round of `effort` times the usual length, unless they are given."""
        return self.imagined_steps or round(effort * algorithms.recipe(type(agent.algorithm)).steps)

    def describe(self, agent: Agent) -> dict[str, Any]:
        """These settings as JSON, with what the defaults came to."""
        algorithm, core = agent.algorithm, core_settings(self.core)
        return describe(self) | describe(
            {
                "algo": type(algorithm),
                "core": core.name,
                "core_settings": core,
                "num_envs": algorithm.n_envs,
                "gamma": agent.gamma,
            }
        )


def learning_from(settings: dict[str, Any]) -> Learning:
    """`Learning` from a user's keywords, where None stands for the default."""
    for name in settings:
        require_choice("A further setting", name, [field.name for field in fields(Learning)])
    return Learning(**{name: value for name, value in settings.items() if value is not None})


def round_ends(real_steps: int, rounds: int | None) -> list[int]:
    """The real steps taken by the end of each round.

    They grow geometrically, since each new policy teaches the model most while data is scarce.
    """
    first = max(min(_FIRST_ROUND, real_steps / 2), real_steps / _GROWTH ** (_USUAL_ROUNDS - 1))
    if rounds is None:
        rounds = 1 + round(math.log(real_steps / first, _GROWTH))
    require_count("rounds", rounds, 1, MAX_ROUNDS)
    ends = np.geomspace(real_steps, first, rounds).round().clip(1, real_steps)
    return np.unique(ends).astype(int).tolist()
