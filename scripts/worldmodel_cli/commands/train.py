"""`worldmodel train`."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from worldmodel_cli import settings_file
from worldmodel_cli.errors import UsageError
from worldmodel_cli.flags import Env, File, Flag, Folder
from worldmodel_cli.learning import Network, Policy, Training, keywords
from worldmodel_cli.outputs import chosen_or_new, print_returns, print_verdict


@dataclass(frozen=True)
class Train:
    """Learn a world model and a policy from a few real steps.

    Each round collects real steps, fits the model and trains the policy in imagination. The
    policy is then evaluated on the real environment.

    For example: worldmodel train Pendulum-v1 --real-steps 1000
    """

    env: Env
    """A Gymnasium id, or module:Id for your own in the current folder."""
    out: Folder = None
    """A new or empty folder for the results. By default a new one under runs/."""
    seed: int = 0
    """The same seed gives the same run."""
    resume: Flag = False
    """Go on with the run in --out, under its own settings. A larger --real-steps extends it."""
    config: File = None
    """A TOML file of settings, under the names of these flags. Flags override it."""
    training: Training = field(default_factory=Training)
    model: Network = field(default_factory=Network)
    policy: Policy = field(default_factory=Policy)

    def run(self) -> None:
        if self.resume and self.out is None:
            raise UsageError("--resume needs the run's folder; give it with --out")
        import worldmodel_agents as wa

        with chosen_or_new(self.out, self.env) as out, _saying_how_to_go_on(self.env, out):
            run = wa.train(
                self.env,
                seed=self.seed,
                out=out,
                resume=self.resume,
                on_start=partial(settings_file.record, self),
                core=self.model.checked_core(),
                **keywords(self.training, self.model, self.policy),
            )
        steps, seconds = run.metrics["real_steps"], run.metrics["seconds"]
        print(f"Trained {type(run.policy).__name__} from {steps:,} real steps in {seconds:.0f} s.")
        if reward := run.metrics["settings"].get("reward"):
            print(f"Imagined rewards came from {reward}.")
        print_returns(run.evaluation, run.imagined)
        print_verdict(run)
        print(f"Saved in {out}. Open {out / 'report.html'} to see it at work.")


@contextmanager
def _saying_how_to_go_on(env: str, out: Path) -> Iterator[None]:
    """The library says to repeat the call, but the command may have named no folder."""
    try:
        yield
    except BaseException as error:
        again = f"run: {shlex.join(['worldmodel', 'train', env, '--out', str(out), '--resume'])}"
        notes = getattr(error, "__notes__", [])
        notes[:] = [note.replace("repeat with resume=True.", again) for note in notes]
        raise
