"""`worldmodel envs`."""

import inspect
from dataclasses import asdict, dataclass
from typing import Annotated, Any

import tyro

from worldmodel_cli.errors import UsageError
from worldmodel_cli.flags import shown


@dataclass(frozen=True)
class Envs:
    """List the environments that come with worldmodel.

    For example: worldmodel envs worldmodel/SIR-v0
    """

    env: Annotated[tyro.conf.Positional[str | None], shown("ENV")] = None
    """One of the listed ids, to describe in full."""

    def run(self) -> None:
        import gymnasium as gym

        from worldmodel_envs import ENV_IDS

        if self.env not in (None, *ENV_IDS):
            raise UsageError(f"{self.env!r} is not listed; give one of {', '.join(ENV_IDS)}")
        if self.env is not None:
            print(inspect.getdoc(gym.make(self.env).unwrapped))
            return
        for name in ENV_IDS:
            env: Any = gym.make(name).unwrapped
            options = " ".join(f"{key}={value}" for key, value in asdict(env.system).items())
            print(name, env.__doc__.splitlines()[0], f"--env-kwargs {options}\n", sep="\n  ")
        print("Any other Gymnasium id works too, and module:Id names your own.")
