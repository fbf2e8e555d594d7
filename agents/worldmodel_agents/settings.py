"""The settings of a run, and what follows from them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, get_args

from stable_baselines3.common.callbacks import BaseCallback

from worldmodel.common.devices import require_device
from worldmodel.common.errors import InputError
from worldmodel.common.settings import (
    require_choice,
    require_count,
    require_ensemble,
    require_number,
)
from worldmodel.cores import CoreSettings, core_settings
from worldmodel.fitting.effort import resolve
from worldmodel.imagine.settings import Imagination
from worldmodel.imagine.tracking import Tracker
from worldmodel.model import latent_space
from worldmodel_agents.description import describe
from worldmodel_agents.policy.schedule import Effort
from worldmodel_agents.sb3 import algorithms
from worldmodel_agents.sb3.adapter import Adapter
from worldmodel_agents.sb3.agent import Agent

_FORESIGHT = 50
"""The discount looks this many steps ahead, or over a whole episode if that is shorter."""

Collecting = Literal["policy", "planner"]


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
    effort: Effort = "normal"
    """The normal one spends computer time to save real steps, and "quick" does the reverse."""
    imagined_steps: int | None = None
    """The policy's steps in a round. None takes the algorithm's default."""
    num_envs: int | None = None
    """Imagined environments. None takes the algorithm's default."""
    horizon: int | None = None
    """The longest imagined episode. None follows the model's accuracy on steps it has not seen."""
    penalty: float | None = None
    """The reward lost for each unit of the ensemble's disagreement. None: only offline."""
    range_penalty: float | None = None
    """The same for each standard deviation beyond the data's range. None suits the rewards."""
    max_disagreement: float | None = None
    """Imagined episodes are truncated where the ensemble disagrees by more than this."""
    real_share: float = 0.0
    """Real transitions in an off-policy algorithm's buffer, for each imagined one."""
    memory: bool | None = None
    """Whether the policy acts on the model's latent state. None asks the data."""
    collect_with: Collecting = "policy"
    """What takes the real steps once there is something to aim for."""
    curiosity: bool = True
    """Whether exploring seeks the ensemble's disagreement, or is random."""
    explore: int = 150
    """The first real steps, up to half of them, explore even if there is something to aim for."""
    polish: bool = True
    """Whether the model's gradient refines the policy after SB3, where there is such a gradient."""
    warm_start: bool = True
    """Whether each round's model and policy go on from the last round's."""
    device: str = "cpu"
    callback: Any = None
    """An SB3 callback, or a list of them, for each round's `learn`."""
    on_round: Callable[[Agent, dict[str, Any]], None] | None = None
    """Called after each round, with the agent so far and the round's figures."""

    def __post_init__(self) -> None:
        for name in ("algo_kwargs", "fit_kwargs"):
            if not isinstance(getattr(self, name), Mapping):
                raise InputError(f"{name} must be a dict, not {getattr(self, name)!r}.")
        core_settings(self.core)
        require_device(self.device)
        if self.imagined_steps is not None:
            require_count("imagined_steps", self.imagined_steps, 1)
        if self.num_envs is not None:
            require_count("num_envs", self.num_envs, 1, 4096)
        require_count("explore", self.explore, 0)
        require_number("real_share", self.real_share)
        if self.real_share > 1:
            raise InputError(f"real_share must be from 0 to 1, not {self.real_share!r}.")
        for name in ("memory", "curiosity", "polish", "warm_start"):
            if not isinstance(getattr(self, name), bool | None):
                raise InputError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        require_choice("effort", self.effort, get_args(Effort))
        require_choice("collect_with", self.collect_with, get_args(Collecting))
        members = resolve("normal", 1, self.fit_kwargs)[1].members
        defences = Imagination(
            self.horizon,
            penalty=self.penalty or 0,
            range_penalty=self.range_penalty or 0,
            max_disagreement=self.max_disagreement,
        )
        if defences.wary:
            require_ensemble(members)
        if not all(isinstance(each, BaseCallback) or callable(each) for each in self.callbacks):
            raise InputError("callback must be an SB3 callback, a function or a list of them.")
        if not (self.on_round is None or callable(self.on_round)):
            raise InputError("on_round must be a function of an agent and a round's figures.")

    @property
    def callbacks(self) -> list[Any]:
        given = [] if self.callback is None else self.callback
        return list(given) if isinstance(given, list | tuple) else [given]

    def discount(self, episode_length: int, terminates: bool) -> float:
        """Where episodes can end, what matters most may lie twice as far ahead."""
        usual = 1 - 1 / min(episode_length, _FORESIGHT * (1 + terminates))
        return self.algo_kwargs.get("gamma", usual)

    def agent(self, world: Any, gamma: float, memory: bool = False) -> Agent:
        """An untrained agent for the spaces of `world`, which for memory must be a model."""
        seen = latent_space(world.network) if memory else world.observation_space
        adapter = Adapter(seen, world.action_space)
        kind = algorithms.choose(self.algo, adapter)
        num_envs = self.num_envs or algorithms.recipe(kind).num_envs
        algorithm = algorithms.build(kind, adapter, num_envs, gamma, self.device, self.algo_kwargs)
        return Agent(algorithm, adapter, gamma, Tracker(world) if memory else None)

    def steps(self, agent: Agent, effort: float) -> int:
        """Imagined steps for a round of `effort` times the usual length, unless they are given."""
        return self.imagined_steps or round(effort * algorithms.recipe(type(agent.algorithm)).steps)

    def describe(self, agent: Agent) -> dict[str, Any]:
        """These settings as JSON, with what the defaults came to."""
        algorithm, core = agent.algorithm, core_settings(self.core)
        return describe(replace(self, callback=None, on_round=None)) | describe(
            {
                "algo": type(algorithm),
                "core": core.name,
                "core_settings": core,
                "num_envs": algorithm.n_envs,
                "gamma": agent.gamma,
                "memory": agent.memory is not None,
            }
        )


def learning_from(settings: dict[str, Any]) -> Learning:
    """`Learning` from a user's keywords, where None stands for the default."""
    for name in settings:
        require_choice("A further setting", name, [field.name for field in fields(Learning)])
    return Learning(**{name: value for name, value in settings.items() if value is not None})
