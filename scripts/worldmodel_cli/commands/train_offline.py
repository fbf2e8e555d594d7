"""`worldmodel train-offline`."""

import pkgutil
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from worldmodel_cli import settings_file
from worldmodel_cli.errors import UsageError
from worldmodel_cli.flags import Data, File, Folder, shown
from worldmodel_cli.inputs import open_rollouts
from worldmodel_cli.learning import Network, Policy, keywords
from worldmodel_cli.outputs import chosen_or_new, print_returns, print_verdict
from worldmodel_cli.tables import TableFlags


@dataclass(frozen=True)
class TrainOffline:
    """Train a policy from data alone, with no real environment.

    For example: worldmodel train-offline log.csv --observations level --actions valve --reward r
    """

    data: Data
    """Saved rollouts, run folders, Minari ids or tables; or one fitted model."""
    out: Folder = None
    """A new or empty folder for the results. By default a new one under runs/."""
    reward_function: Annotated[str | None, shown("MODULE:NAME")] = None
    """Replaces logged rewards. It gets batches of observations, actions and next observations."""
    seed: int = 0
    """The same seed gives the same run."""
    config: File = None
    """A TOML file of settings, under the names of these flags. Flags override it."""
    table: TableFlags = field(default_factory=TableFlags)
    model: Network = field(default_factory=Network)
    policy: Policy = field(default_factory=Policy)

    def run(self) -> None:
        import worldmodel as wm
        import worldmodel_agents as wa
        from worldmodel.common import storage

        core, settings = self.model.checked_core(), keywords(self.model, self.policy)
        reward = None if self.reward_function is None else _function(self.reward_function)
        with chosen_or_new(self.out, "offline") as out:
            storage.require_free(out)
            fitted = len(self.data) == 1 and storage.holds(self.data[0], "model")
            if fitted and (self.table, self.model) != (
                TableFlags(),
                Network(device=self.model.device),
            ):
                raise UsageError(
                    f"{self.data[0]} is fitted already; leave out the table and model flags, "
                    "or give its data"
                )
            data = wm.load(self.data[0]) if fitted else open_rollouts(self.data, self.table)
            chosen = None if fitted else core
            run = wa.train_offline(data, reward, seed=self.seed, core=chosen, out=out, **settings)
        settings_file.record(self, out)
        penalty = run.metrics["settings"]["penalty"]
        print(f"Trained {type(run.policy).__name__} offline, with a penalty of {penalty:.3g}.")
        print_returns(None, run.imagined)
        print_verdict(run)
        print(f"Saved in {out}. Open {out / 'report.html'} to see it at work.")


def _function(name: str) -> Any:
    from worldmodel import InputError

    sys.path.insert(0, str(Path.cwd()))
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"cannot import {name}: {error}; write module:function, and run from its folder"
        ) from error
