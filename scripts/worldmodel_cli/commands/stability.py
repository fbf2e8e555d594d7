"""`worldmodel stability`."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from worldmodel_cli.flags import Count, Data, Model, Number, shown
from worldmodel_cli.inputs import open_model
from worldmodel_cli.outputs import chosen_or_new, require_new_file
from worldmodel_cli.tables import TableFlags


@dataclass(frozen=True)
class Stability:
    """Measure how far a model can be trusted, and give a verdict.

    Writes a page and the same figures as JSON. Tables are read as the model's own data was,
    unless a table flag says otherwise.

    For example: worldmodel stability model held-out.csv --out stability.html
    """

    model: Model
    """A model's folder, or a run's."""
    data: Data
    """Real data that the model was not fitted on: tables, saved rollouts or Minari ids."""
    out: Annotated[str | None, shown("PATH")] = None
    """A new .html file, with a .json beside it, or a folder. By default one under runs/."""
    effort: Literal["quick", "normal"] = "normal"
    """Quick shortens the free runs and the predictions."""
    seed: int = 0
    """The same seed gives the same report."""
    steps: Count = None
    """The length of each free run. The effort sets this and the next three."""
    runs: Count = None
    """The number of free runs."""
    horizon: Count = None
    """How far ahead predictions are scored, if the data reach."""
    windows: Count = None
    """The number of predictions."""
    tolerance: Number = None
    """The error, in standard deviations, up to which a prediction counts as valid."""
    table: TableFlags = field(default_factory=TableFlags)

    def run(self) -> None:
        import worldmodel as wm

        names = "steps", "runs", "horizon", "windows", "tolerance"
        settings = {name: value for name in names if (value := getattr(self, name)) is not None}
        with chosen_or_new(self.out, "stability") as out:
            base = out if out.suffix.lower() in (".html", ".json") else out / "stability"
            page, figures = base.with_suffix(".html"), base.with_suffix(".json")
            require_new_file(page, ".html")
            require_new_file(figures, ".json")
            model = open_model(self.model)
            data = self.table.rollouts_for(model, self.data)
            report = wm.stability(model, data, self.effort, self.seed, **settings)
            print(report)
            report.to_json(figures)
            report.to_html(page)
        print(f"Wrote {page} and {figures}.")
