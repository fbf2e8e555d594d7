"""`worldmodel fit`."""

import warnings
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import tyro

from worldmodel_cli import settings_file
from worldmodel_cli.errors import UsageError
from worldmodel_cli.flags import Data, File, Flag, Folder, Pairs, shown
from worldmodel_cli.inputs import open_model, open_rollouts, summary
from worldmodel_cli.learning import CoreName, Fitting, Network
from worldmodel_cli.tables import TableFlags

if TYPE_CHECKING:
    from worldmodel import CoreSettings, WorldModel

_FINGERPRINT = "data.sha256"
"""The file in the model's folder by which --resume knows the data again."""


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
    core: Annotated[CoreName | None, shown()] = None
    """The recurrent core. By default that of --warm-start, or else simplex."""
    core_kwargs: Pairs = field(default_factory=dict)
    """The core's own settings, such as memory=16 (simplex) or s=0.9 (router)."""
    warm_start: Annotated[str | None, shown("MODEL")] = None
    """An earlier model to update, which is left unchanged. Tables are read as its data was."""
    tensorboard: Folder = None
    """A folder for TensorBoard events, outside the model's."""
    resume: Flag = False
    """Go on with a fit that was stopped. Its state lies beside the model, in DIR.checkpoint."""
    config: File = None
    """A TOML file of settings, under the names of these flags. Flags override it."""
    table: TableFlags = field(default_factory=TableFlags)
    model: Fitting = field(default_factory=Fitting)

    def run(self) -> None:
        import worldmodel as wm
        from worldmodel.common import require_device, storage
        from worldmodel.fitting import fingerprint

        out = Path(self.out).resolve()
        if out == Path.cwd():
            raise UsageError("--out is the current folder; give the model a folder of its own")
        earlier = None if self.warm_start is None else open_model(self.warm_start)
        core, device = self._core(earlier), require_device(self.model.device)
        finished = self.resume and (out / _FINGERPRINT).is_file()
        if not finished:
            self._require_free()
        if earlier is None:
            rollouts = open_rollouts(self.data, self.table)
        else:
            rollouts = self.table.rollouts_for(earlier, self.data)
        data = fingerprint(rollouts)
        if finished:
            old = settings_file.read(out / settings_file.NAME, Fit) | {"device": self.model.device}
            old["the data"] = (out / _FINGERPRINT).read_text()
            storage.require_same(self.out, old, settings_file.recorded(self) | {"the data": data})
            print(f"The fit in {self.out} has finished already.")
            return
        checkpoint = out.with_name(f"{out.name}.checkpoint")
        try:
            model = wm.fit(
                rollouts,
                core,
                self.effort,
                self.seed,
                warm_start=earlier,
                device=device,
                checkpoint=checkpoint,
                resume=self.resume,
                log_dir=self.tensorboard,
                **self.model.fit_kwargs,
            )
            with storage.atomic(out) as draft:
                model.save(draft)
                settings_file.record(self, draft)
                (draft / _FINGERPRINT).write_text(data)
        except KeyboardInterrupt as stop:
            stop.add_note("To go on, run the same command with --resume.")
            raise
        for name in ("state", ".lock"):
            storage.remove(checkpoint / name)
        with suppress(OSError):
            checkpoint.rmdir()  # it stays if the user has put files in it
        name = model.core.name
        print(f"Fitted a {name} model to {summary(rollouts)}, and saved it in {self.out}.")
        for spot in model.blind_spots:
            warnings.warn(spot.text, wm.DataWarning, stacklevel=1)

    def _core(self, earlier: WorldModel | None) -> CoreSettings | str | None:
        """Without --core-kwargs, `fit` fills in the settings. Bad ones are refused here."""
        name: Any = self.core or (earlier.core.name if earlier else "simplex")
        network = Network(self.model.fit_kwargs, core=name, core_kwargs=self.core_kwargs)
        core = network.checked_core()
        if earlier and name == earlier.core.name:
            return replace(earlier.core, **self.core_kwargs)
        return core if self.core_kwargs else self.core

    def _require_free(self) -> None:
        from worldmodel.common import storage

        storage.require_free(self.out)
        if (events := self.tensorboard) is not None:
            if Path(events).resolve().is_relative_to(Path(self.out).resolve()):
                raise UsageError("--tensorboard lies in --out; give it a folder of its own")
            if not Path(events).is_dir():
                storage.require_free(events)
