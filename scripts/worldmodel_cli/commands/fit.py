"""`worldmodel fit`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import tyro

from worldmodel_cli import settings_file
from worldmodel_cli.errors import UsageError
from worldmodel_cli.flags import Data, File, Folder
from worldmodel_cli.inputs import open_rollouts, summary
from worldmodel_cli.learning import Network
from worldmodel_cli.tables import Table


@dataclass(frozen=True)
class Fit:
    """Fit a world model to rollouts or tables.

    For example: worldmodel fit log.csv --out model --observations level --actions valve --time t
    """

    data: Data
    """Saved rollouts, run folders, Minari ids, tables (CSV, TSV, Parquet) or folders of tables."""
    out: Annotated[str, tyro.conf.arg(metavar="DIR")]
    """A new or empty folder for the model."""
    effort: Literal["quick", "normal", "thorough"] = "normal"
    """More effort takes longer, and predicts further ahead."""
    seed: int = 0
    """The same seed gives the same model."""
    tensorboard: Folder = None
    """A folder for TensorBoard events, outside the model's."""
    config: File = None
    """A TOML file of settings, under the names of these flags. Flags override it."""
    table: Table = field(default_factory=Table)
    model: Network = field(default_factory=Network)

    def run(self) -> None:
        import worldmodel as wm
        from worldmodel import storage

        core, events = self.model.checked_core(), self.tensorboard
        storage.require_free(self.out)
        if events is not None:
            if Path(events).resolve().is_relative_to(Path(self.out).resolve()):
                raise UsageError("--tensorboard lies in --out; give it a folder of its own")
            if not Path(events).is_dir():
                storage.require_free(events)
        rollouts = open_rollouts(self.data, self.table)
        model = wm.fit(
            rollouts, core, self.effort, self.seed, log_dir=events, **self.model.fit_kwargs
        )
        model.save(self.out)
        settings_file.record(self, Path(self.out))
        print(f"Fitted a {core.name} model to {summary(rollouts)}, and saved it in {self.out}.")
