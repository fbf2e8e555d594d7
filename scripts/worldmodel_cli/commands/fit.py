"""`worldmodel fit`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import tyro

from worldmodel_cli import settings_file
from worldmodel_cli.errors import UsageError
from worldmodel_cli.flags import Data, File, Flag, Folder
from worldmodel_cli.inputs import open_rollouts, summary
from worldmodel_cli.learning import Network
from worldmodel_cli.tables import TableFlags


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
    resume: Flag = False
    """Go on with a fit that was stopped. Its state lies beside the model, in DIR.checkpoint."""
    config: File = None
    """A TOML file of settings, under the names of these flags. Flags override it."""
    table: TableFlags = field(default_factory=TableFlags)
    model: Network = field(default_factory=Network)

    def run(self) -> None:
        from worldmodel.common import storage

        out = Path(self.out).resolve()
        if out == Path.cwd():
            raise UsageError("--out is the current folder; give the model a folder of its own")
        checkpoint = out.with_name(f"{out.name}.checkpoint")
        saved, file = self.resume and storage.holds(out, "model"), out / settings_file.NAME
        if saved and file.is_file():
            earlier = settings_file.read(file, Fit) | {"device": self.model.device}
            storage.require_same(self.out, earlier, settings_file.recorded(self))
            print(f"The fit in {self.out} has finished already.")
            return
        if not (saved and checkpoint.is_dir()):  # or else it was killed just after saving
            self._fit(checkpoint)
        settings_file.record(self, out)
        storage.remove(checkpoint)

    def _fit(self, checkpoint: Path) -> None:
        import worldmodel as wm
        from worldmodel.common import storage
        from worldmodel.common.devices import require_device

        core, device = self.model.checked_core(), require_device(self.model.device)
        storage.require_free(self.out)
        if (events := self.tensorboard) is not None:
            if Path(events).resolve().is_relative_to(Path(self.out).resolve()):
                raise UsageError("--tensorboard lies in --out; give it a folder of its own")
            if not Path(events).is_dir():
                storage.require_free(events)
        rollouts = open_rollouts(self.data, self.table)
        try:
            wm.fit(
                rollouts,
                core,
                self.effort,
                self.seed,
                device=device,
                checkpoint=checkpoint,
                resume=self.resume,
                log_dir=events,
                **self.model.fit_kwargs,
            ).save(self.out)
        except KeyboardInterrupt as stop:
            stop.add_note("To go on, run the same command with --resume.")
            raise
        print(f"Fitted a {core.name} model to {summary(rollouts)}, and saved it in {self.out}.")
