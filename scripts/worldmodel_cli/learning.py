"""The flags that say how a model and a policy learn."""

from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

from worldmodel_cli.flags import Count, Device, Number, Pairs, Switch, Words, shown
from worldmodel_cli.tables import read_limits

if TYPE_CHECKING:
    from worldmodel import CoreSettings


CoreName = Literal["simplex", "router", "gru", "companion", "moe", "none"]


@dataclass(frozen=True)
class Training:
    """The rounds, and the real steps in them."""

    real_steps: int = 1000
    """The budget of real steps. Evaluation comes on top."""
    env_kwargs: Pairs = field(default_factory=dict)
    """The environment's arguments, such as g=9.81."""
    effort: Annotated[Literal["quick", "normal"] | None, shown()] = None
    """Normal saves real steps. Quick saves time, and suits budgets of 10,000 steps or more."""
    rounds: Count = None
    """How often to collect, fit and train. By default it follows the budget."""
    collect_with: Annotated[Literal["policy", "planner"] | None, shown()] = None
    """What takes the real steps once there is something to aim for."""
    limits: Words = None
    """NAME=LOW:HIGH, for actions and outputs, such as action=0:1 observation_0=:80."""
    rates: Pairs = field(default_factory=dict)
    """The most that an action may change in one step, such as action=0.1."""
    curiosity: Switch = None
    """Exploring seeks the ensemble's disagreement. Otherwise it is random."""
    explore: Count = None
    """How many of the first real steps explore, up to half of the budget."""
    eval_episodes: int = 20
    """Deterministic real episodes at the end. 0 runs none."""
    eval_seed: int = 1000
    """The first evaluation episode's reset seed."""
    eval_max_steps: Count = None
    """Evaluation episodes are cut here. By default at the time limit, or else at 1,000."""


@dataclass(frozen=True)
class Fitting:
    """The world model."""

    fit_kwargs: Pairs = field(default_factory=dict)
    """Finer settings of the fit, such as updates=3000 horizon=64 members=5."""
    device: Device = "cpu"
    """Where the model computes, such as cuda or cuda:1."""


@dataclass(frozen=True)
class Network(Fitting):
    """The world model."""

    core: CoreName = "simplex"
    """The recurrent core. Simplex and router come with a guarantee."""
    core_kwargs: Pairs = field(default_factory=dict)
    """The core's own settings, such as memory=16 (simplex) or s=0.9 (router)."""

    def checked_core(self) -> CoreSettings:
        """The core's settings. A bad setting of either kind is refused, ahead of any work."""
        from worldmodel.common import require_choice
        from worldmodel.cores import core_settings
        from worldmodel.fitting import resolve

        resolve("normal", 1, self.fit_kwargs)
        core = core_settings(self.core)
        for name in self.core_kwargs:
            require_choice(f"A setting of {self.core}", name, (f.name for f in fields(core)))
        return replace(core, **self.core_kwargs)


@dataclass(frozen=True)
class Policy:
    """The policy, which trains in imagination."""

    algo: Annotated[str | None, shown("NAME")] = None
    """Such as sac, td3, ppo, dqn or tqc. By default LookaheadSAC if continuous, or else PPO."""
    algo_kwargs: Pairs = field(default_factory=dict)
    """Arguments of the Stable-Baselines3 class, such as gamma=0.99."""
    imagined_steps: Count = None
    """The policy's steps in each round. The default suits the algorithm."""
    num_envs: Count = None
    """Imagined environments. The default suits the algorithm."""
    horizon: Count = None
    """The longest imagined episode. By default it follows the model's measured accuracy."""
    penalty: Number = None
    """The reward lost for each unit of the ensemble's disagreement. By default only offline."""
    range_penalty: Number = None
    """The reward lost for each standard deviation beyond the data's range. 0 turns it off."""
    max_disagreement: Number = None
    """Imagined episodes are cut where the ensemble disagrees by more than this."""
    real_share: Number = None
    """Real transitions in an off-policy algorithm's buffer, for each imagined one."""
    memory: Switch = None
    """The policy acts on the model's latent state. By default only if the data need it."""


def keywords(*groups: Any) -> dict[str, Any]:
    """The groups' settings for `train` and its like, apart from those left at their defaults."""
    return {
        name: read_limits(value) if name == "limits" else value
        for group in groups
        for name, value in vars(group).items()
        if name not in ("core", "core_kwargs") and value != getattr(type(group)(), name)
    }
