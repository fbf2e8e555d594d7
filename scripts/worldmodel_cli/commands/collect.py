"""`worldmodel collect`."""

import secrets
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

import tyro

from worldmodel_cli.errors import UsageError
from worldmodel_cli.flags import Count, Env, Flag, Folder, Pairs
from worldmodel_cli.inputs import env_kwargs_for, summary

if TYPE_CHECKING:
    from worldmodel.data.collecting import Collector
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

    def run(self) -> None:
        from worldmodel import storage
        from worldmodel.data.collecting import Collector

        if self.deterministic and self.policy is None:
            raise UsageError("--deterministic needs a policy; give one with --policy")
        storage.require_free(self.out)
        run, kwargs = None, self.env_kwargs
        if self.policy is not None:
            from worldmodel_agents import load_run

            run = load_run(self.policy)
            kwargs = env_kwargs_for(run, self.env, kwargs)
        seed = secrets.randbelow(2**31) if self.seed is None else self.seed
        with closing(Collector(self.env, seed, kwargs)) as collector:
            try:
                if run is None:
                    collector.run(self.steps)
                else:
                    self._follow(run, collector, seed)
            except BaseException as error:
                if collector.steps:
                    collector.rollouts().save(self.out)
                    error.add_note(f"The {collector.steps} real steps are saved in {self.out}.")
                raise
            rollouts = collector.rollouts()
            rollouts.save(self.out)  # before closing, which is the environment's last way to fail
        print(f"Saved {summary(rollouts)} in {self.out}, with seed {seed}.")

    def _follow(self, run: "Run", collector: "Collector", seed: int) -> None:
        from worldmodel import InputError
        from worldmodel_agents.evaluation import Settled
        from worldmodel_agents.isolation import isolated

        for ours, theirs in (
            (run.model.observation_codec, collector.observation_codec),
            (run.model.action_codec, collector.action_codec),
        ):
            if (ours.size, ours.one_hot) != (theirs.size, theirs.one_hot):
                raise InputError(
                    f"the policy's {ours.role} space is {ours.space}, but the environment's is "
                    f"{theirs.space}; give the environment that it was trained for"
                )
        with isolated(seed):
            collector.run(self.steps, Settled(run, self.deterministic))
