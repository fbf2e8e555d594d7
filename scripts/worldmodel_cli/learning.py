"""The flags that say how a model and a policy learn."""

from dataclasses import asdict, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

from worldmodel_cli.flags import Count, Pairs, shown

if TYPE_CHECKING:
    from worldmodel import CoreSettings


@dataclass(frozen=True)
class Network:
    """The world model."""

    core: Literal["simplex", "router", "gru", "companion", "moe"] = "simplex"
    """The recurrent core. Simplex and router come with a guarantee."""
    core_kwargs: Pairs = field(default_factory=dict)
    """The core's own settings, such as memory=16 (simplex) or s=0.9 (router)."""
    fit_kwargs: Pairs = field(default_factory=dict)
    """Finer settings of the fit, such as updates=3000 horizon=64 members=5."""

    def checked_core(self) -> "CoreSettings":
        """The core's settings. A bad setting of either kind is refused, ahead of any work."""
        from worldmodel.cores import core_settings
        from worldmodel.fitting.effort import resolve
        from worldmodel.settings import require_choice

        resolve("normal", 1, self.fit_kwargs)
        core = core_settings(self.core)
        for name in self.core_kwargs:
            require_choice(f"A setting of {self.core}", name, (f.name for f in fields(core)))
        return replace(core, **self.core_kwargs)


@dataclass(frozen=True)
class Policy:
    """The policy, which trains in imagination."""

    algo: Annotated[str | None, shown("{sac,td3,ddpg,ppo,a2c,dqn}")] = None
    """By default SAC for continuous actions, and PPO for the others."""
    algo_kwargs: Pairs = field(default_factory=dict)
    """Arguments of the Stable-Baselines3 class, such as gamma=0.99."""
    imagined_steps: Count = None
    """The policy's steps in each round. The default suits the algorithm."""
    num_envs: Count = None
    """Imagined environments. The default suits the algorithm."""
    horizon: Count = None
    """The longest imagined episode that branches from a real state."""


def learning_settings(network: Network, policy: Policy) -> dict[str, Any]:
    """Keywords for `train` and `train_offline`."""
    return asdict(policy) | {"core": network.checked_core(), "fit_kwargs": network.fit_kwargs}
