"""An experiment's result file, tables and plot."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pandas as pd
from matplotlib import style, ticker
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from lab.fits import Options
from worldmodel.reports.charts import COLOURS

_STYLE = {
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.prop_cycle": f"cycler('color', {[colour[1:] for colour in COLOURS]})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "grid.color": "#edeff3",
    "legend.framealpha": 1,
}


def save_results(name: str, rows: list[dict[str, Any]], options: Options) -> pd.DataFrame:
    """Write one line for each row, under the names of the columns. Gives the rows as a frame."""
    frame = pd.DataFrame(rows)
    lines = ",\n".join(json.dumps([_plain(x) for x in row]) for row in frame.to_numpy(object))
    head = json.dumps({"effort": options.effort, "columns": list(frame)})[:-1]
    path = options.out / "results" / f"{name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'{head}, "rows": [\n{lines}\n]}}\n')
    return frame


def _plain(value: Any) -> Any:
    """Four significant digits. JSON has no NaN or infinity."""
    if not isinstance(value, float):
        return value
    if math.isfinite(value):
        return float(f"{value:.4g}")
    return None if math.isnan(value) else json.dumps(value)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """As Markdown."""
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(number(x) if isinstance(x, float) else str(x) for x in row), "|")
    print()


def number(value: float) -> str:
    """Three significant digits."""
    if not math.isfinite(value):
        return "" if math.isnan(value) else "∞"
    return f"{value:#.3g}".rstrip(".").replace("-", "−") if value else "0"


def with_range(values: pd.Series, digits: int | None = None) -> str:
    """The median, then the least and the greatest. `digits` fixes the decimal places."""
    if not values.count():
        return ""
    low, middle, high = (
        number(x) if digits is None else f"{x:z.{digits}f}".replace("-", "−")
        for x in (values.min(), values.median(), values.max())
    )
    return low if low == high else f"{middle} ({low} to {high})"


@contextmanager
def panels(
    name: str, options: Options, columns: int, height: float = 3.2, **sharing: Any
) -> Iterator[Any]:
    """A row of axes to draw on, which is then saved."""
    with style.context(["default", _STYLE]):
        figure = Figure(figsize=(9.6, height), layout="constrained")
        yield figure.subplots(1, columns, **sharing)
        for axes in figure.axes:
            _label_short_log_scale(axes.xaxis)
            _label_short_log_scale(axes.yaxis)
        path = options.out / "images" / f"{name}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=100, metadata={"Software": None})


def _label_short_log_scale(axis: Axis) -> None:
    """Matplotlib's own labels overlap on a log scale of few decades."""
    low, high = axis.get_view_interval()
    if axis.get_scale() == "log" and high < 1000 * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_locator(ticker.NullLocator())
