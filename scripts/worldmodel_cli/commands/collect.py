"""`worldmodel collect`."""

import secrets
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import tyro

from worldmodel_cli.errors import UsageError
from worldmodel_cli.flags import Count, Env, Flag, Folder, Pairs
from worldmodel_cli.inputs import env_kwargs_for, summary

if TYPE_CHECKING:
    from worldmodel_agents import Run


@dataclass(frozen=True)
class Collect:
    """Take real steps in an environment, and save them.

    For example: worldmodel collect worldmodel/SIR-v0 --steps 10000 --out data
    """

    env: Env
    """A Gymnasium id, or module:Id for your own in the current folder."""
    steps: int
    """The number of real steps."""
    out: Annotated[str, tyro.conf.arg(metavar="DIR")]
    """A new or empty folder for the rollouts."""
    seed: Count = None
    """By default a new one, so that two collections differ."""
    env_kwargs: Pairs = field(default_factory=dict)
    """The environment's arguments, such as noise=0.1."""
    policy: Folder = None
    """A run's folder, whose policy then acts. By default the actions are random."""
    deterministic: Flag = False
    """The policy takes its best action, and does not sample."""
    resume: Flag = False
    """Fill --out up to --steps, after the steps that it holds."""

    def run(self) -> None:
        import worldmodel as wm

        if self.deterministic and self.policy is None:
            raise UsageError("--deterministic needs a policy; give one with --policy")
        env: Any = self.env
        policy, kwargs = None, self.env_kwargs
        if self.policy is not None:
            from worldmodel_agents import load_run
            from worldmodel_agents.evaluation import Settled

            run = load_run(self.policy)
            env, policy = partial(_made_for, run, env), Settled(run, self.deterministic)
            kwargs = env_kwargs_for(run, self.policy, self.env, kwargs)
        seed = secrets.randbelow(2**31) if self.seed is None else self.seed
        data = wm.collect(env, self.steps, policy, seed, kwargs, out=self.out, resume=self.resume)
        print(f"Saved {summary(data)} in {self.out}, with seed {seed}.")


def _made_for(run: Run, name: str, /, **kwargs: Any) -> Any:
    """The environment, if it has the spaces that the policy was trained for."""
    from worldmodel import InputError
    from worldmodel_agents.evaluation import actor_for
    from worldmodel_agents.sb3.adapter import make_single

    env = make_single(name, kwargs)
    try:
        actor_for(run, env, True)
    except InputError:
        env.close()
        raise
    return env
