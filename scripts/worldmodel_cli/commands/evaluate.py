"""`worldmodel evaluate`."""

import os
from dataclasses import dataclass, field
from typing import Annotated

import tyro

from worldmodel_cli.errors import UsageError
from worldmodel_cli.flags import Count, File, Pairs, shown
from worldmodel_cli.inputs import env_kwargs_for, names_code
from worldmodel_cli.outputs import print_returns, require_new_file


@dataclass(frozen=True)
class Evaluate:
    """Measure a trained policy's return, real and imagined.

    For example: worldmodel evaluate runs/Pendulum-v1-1 --episodes 50
    """

    folder: Annotated[tyro.conf.Positional[str], shown("DIR")]
    """The folder that train or train-offline wrote."""
    episodes: int = 20
    """Deterministic real episodes."""
    seed: int = 1000
    """The first episode's reset seed. Each later one takes the next number."""
    env: Annotated[str | None, shown("ENV")] = None
    """A Gymnasium id or module:Id. By default the run's own, if that is a registered id."""
    env_kwargs: Pairs = field(default_factory=dict)
    """The environment's arguments, on top of the run's own."""
    max_steps: Count = None
    """Episodes are cut here. By default as in the run's own evaluation."""
    gif: File = None
    """A new .gif file for a film of the first episode."""

    def run(self) -> None:
        import worldmodel_agents as wa

        if self.gif is not None:
            require_new_file(self.gif, ".gif")
            os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # or else pygame looks for a screen
        run = wa.load_run(self.folder)
        env, settings = self.env or run.env, run.metrics["settings"]
        if env is None:
            raise UsageError(f"{self.folder} names no environment; give one with --env")
        if self.env is None and names_code(env):
            raise UsageError(
                f"{self.folder} would import {env!r}; if you trust that code, give it with --env"
            )
        max_steps = settings.get("eval_max_steps") if self.max_steps is None else self.max_steps
        real = wa.evaluate(
            run,
            env,
            self.episodes,
            self.seed,
            max_steps=max_steps,
            gif=self.gif,
            env_kwargs=env_kwargs_for(run, self.folder, env, self.env_kwargs),
        )
        imagined = None
        if run.model.has_rewards:
            imagined = wa.evaluate_imagined(
                run, run.model, seed=settings["seed"], max_steps=max_steps, like=real.rollouts
            )
        print_returns(real, imagined)
        if self.gif is not None:
            print(f"Wrote the first episode to {self.gif}.")
