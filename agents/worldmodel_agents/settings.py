"""The settings of a run, and what follows from them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from pydantic import Field
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from worldmodel import CoreSettings, InputError, WorldModel
from worldmodel.common import (
    Count,
    NonNegative,
    Positive,
    Settings,
    require_device,
    require_ensemble,
)
from worldmodel.cores import core_settings
from worldmodel.data import Codec
from worldmodel.fitting import resolve
from worldmodel.imagine import Constraints, Limits, Rates, RewardFunction, Tracker
from worldmodel.model import Encoder, goal_columns, latent_space
from worldmodel_agents.description import describe
from worldmodel_agents.noise import sampling
from worldmodel_agents.sb3 import algorithms
from worldmodel_agents.sb3.adapter import Adapter
from worldmodel_agents.sb3.agent import Agent
from worldmodel_agents.sb3.value_iteration import ValueIteration
from worldmodel_agents.sb3.vec_env import ImaginedVecEnv
from worldmodel_agents.schedule import Effort

_LIMIT_PRICE = 20
"""In standard deviations of the reward, for each one of an output past its limit."""
_FORESIGHT = 100
"""The discount looks this many steps ahead, or over a whole episode if that is shorter."""
_WARY_FORESIGHT = 200
"""Where episodes can terminate it looks further, or a lunge that ends in a fall would pay more than
walking. Much further, and a policy that fears a fall learns to stand still."""
_FEW_STARTS = 3000
"""Among fewer logged states, too few lie on the way that a good policy takes from a reset."""


@dataclass(frozen=True)
class Learning(Settings):
    """How the model and the policy learn. `train` and `train_offline` take these as keywords."""

    algo: str | type | None = None
    """A name or an SB3 class. None takes `LookaheadSAC`, `ValueIteration` or PPO, by the spaces."""
    algo_kwargs: dict[str, Any] = field(default_factory=dict)
    """Arguments of the SB3 class, on top of the defaults."""
    core: str | CoreSettings = "simplex"
    fit_kwargs: dict[str, Any] = field(default_factory=dict)
    """Fields of `FitSettings` or `Architecture`, on top of the defaults."""
    encoder: Encoder | None = None
    """Your own for pictures, as in `fit`."""
    effort: Effort = "normal"
    """The normal one spends computer time to save real steps, and "quick" does the reverse."""
    imagined_steps: Count | None = None
    """The policy's steps in a round. None takes the algorithm's default."""
    num_envs: Annotated[int, Field(ge=1, le=4096)] | None = None
    """Imagined environments. None takes the algorithm's default."""
    horizon: Count | None = None
    """The longest imagined episode. None follows the model's accuracy on steps it has not seen."""
    penalty: NonNegative | None = None
    """The reward lost for each unit of the ensemble's disagreement. None: only offline."""
    range_penalty: NonNegative | None = None
    """The same for each standard deviation beyond the data's range. None: by the task."""
    max_disagreement: Positive | None = None
    """Imagined episodes are truncated where the ensemble disagrees by more than this."""
    real_share: Annotated[float, Field(ge=0, le=1)] = 0.0
    """Real transitions in an off-policy algorithm's buffer, for each imagined one."""
    memory: bool | None = None
    """Whether the policy acts on the model's latent state. None asks the data."""
    collect_with: Literal["policy", "planner"] = "policy"
    """What takes the real steps once there is something to aim for."""
    curiosity: bool = True
    """Whether exploring seeks the ensemble's disagreement, or is random."""
    explore: Annotated[int, Field(ge=0)] = 150
    """The first real steps, up to half of them, explore even if there is something to aim for."""
    limits: Limits | None = None
    """`(low, high)` by column name. Actions stay inside theirs, and outputs are steered clear."""
    rates: Rates | None = None
    """The most that each named action may change in one step."""
    device: str | torch.device = "cpu"
    callback: Any = None
    """An SB3 callback, or a list of them, for each round's `learn`."""
    on_round: Callable[[Agent, dict[str, Any]], None] | None = None
    """Called after each round, with the agent so far and the round's figures."""

    def __post_init__(self) -> None:
        super().__post_init__()
        core_settings(self.core)
        require_device(self.device)
        members = resolve("normal", 1, self.fit_kwargs)[1].members
        if self.penalty or self.max_disagreement:
            require_ensemble(members)
        if not all(isinstance(each, BaseCallback) or callable(each) for each in self.callbacks):
            raise InputError("callback must be an SB3 callback, a function or a list of them.")

    @property
    def callbacks(self) -> list[Any]:
        given = [] if self.callback is None else self.callback
        return list(given) if isinstance(given, list | tuple) else [given]

    def discount(self, episode_length: int, terminates: bool = False) -> float:
        foresight = min(episode_length, _WARY_FORESIGHT if terminates else _FORESIGHT)
        return self.algo_kwargs.get("gamma", 1 - 1 / foresight)

    def imagined(
        self,
        agent: Agent,
        model: WorldModel,
        horizon: int,
        rewards: Any,
        reward: RewardFunction | None = None,
    ) -> ImaginedVecEnv:
        """The model as the agent is to see it. Some typical `rewards` set the limits' price."""
        return ImaginedVecEnv(
            model,
            agent.algorithm.n_envs,
            horizon=horizon,
            start="anywhere" if model.starts.usable.sum() > _FEW_STARTS else "both",
            sample=algorithms.recipe(type(agent.algorithm)).draws or sampling(model),
            latent=agent.memory is not None,
            reward=reward,
            penalty=self.penalty or 0,
            range_penalty=self.range_penalty or 0,
            max_disagreement=self.max_disagreement,
            limits=self.limits,
            rates=self.rates,
            limit_penalty=_LIMIT_PRICE * float(np.std(rewards) or 1),
        )

    def remembers(self, model: WorldModel, needed: bool) -> bool:
        """Whether the policy reads the latent state, given whether the data has `needed` memory."""
        if model.plain is not model and self.memory is False:
            raise InputError("A policy on pictures reads the latent state. Leave out memory.")
        usual = model.plain is not model or (needed and model.goals is None)
        return usual if self.memory is None else self.memory

    def kind(self, world: Any, memory: bool) -> type[BaseAlgorithm]:
        """The algorithm. A model that counts is solved, unless imagined steps are set up."""
        adapter, others = _adapter(world, memory), self.algo_kwargs.keys() - {"gamma"}
        own: Any = (
            self.algo,
            self.imagined_steps,
            self.num_envs,
            self.horizon,
            self.max_disagreement,
        )
        own += (self.penalty, self.range_penalty, self.real_share, self.callback, self.limits)
        both = adapter.observation_space, adapter.action_space
        table = getattr(world, "counts", None) and all(isinstance(each, Discrete) for each in both)
        if table and not (any(own) or others):
            return ValueIteration
        return algorithms.choose(self.algo, adapter)

    def agent(
        self, world: Any, gamma: float, memory: bool = False, work: float = 0, relative: bool = True
    ) -> Agent:
        """An untrained agent for the spaces of `world`, which for memory must be a model."""
        adapter = _adapter(world, memory)
        kind = self.kind(world, memory)
        if self.real_share and not issubclass(kind, OffPolicyAlgorithm):
            raise InputError(f"{kind.__name__} has no replay buffer. Leave out real_share.")
        num_envs = self.num_envs or algorithms.recipe(kind).num_envs
        relative &= goal_columns(adapter.observation_space) is not None
        algorithm = algorithms.build(
            kind, adapter, num_envs, gamma, self.device, work, self.algo_kwargs, relative
        )
        codecs = (
            getattr(world, f"{role}_codec", None)
            or Codec(getattr(world, f"{role}_space"), role=role)
            for role in ("observation", "action")
        )
        constraints = Constraints(next(codecs), next(codecs), self.limits, self.rates)
        return Agent(algorithm, adapter, gamma, constraints, Tracker(world) if memory else None)

    def steps(self, agent: Agent, work: float) -> int:
        """The imagined steps of a round that does this much work, unless they are given."""
        return self.imagined_steps or math.ceil(
            work * algorithms.recipe(type(agent.algorithm)).steps
        )

    def describe(self, agent: Agent) -> dict[str, Any]:
        """These settings as JSON, with what the defaults came to."""
        algorithm, core = agent.algorithm, core_settings(self.core)
        return describe(replace(self, callback=None, on_round=None, encoder=None)) | describe(
            {
                "algo": type(algorithm),
                "core": core.name,
                "core_settings": core,
                "num_envs": algorithm.n_envs,
                "gamma": agent.gamma,
                "reward_scale": agent.scale,
                "memory": agent.memory is not None,
                "relative_goals": True,
            }
        )


def _adapter(world: Any, memory: bool) -> Adapter:
    seen = latent_space(world.network) if memory else world.observation_space
    if Codec(seen).pixels:  # there is no model yet, whose latent state the policy will read
        seen = Box(-1, 1, (1,))
    return Adapter(seen, world.action_space)


def learning_from(settings: dict[str, Any]) -> Learning:
    """`Learning` from a user's keywords, where None stands for the default."""
    return Learning.of({name: value for name, value in settings.items() if value is not None})
