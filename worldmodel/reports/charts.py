"""Draws a chart as an SVG image, without pyplot."""

import base64
import io
import warnings

from worldmodel.reports.blocks import Chart

COLOURS = ("#2563eb", "#ea7317", "#16935b", "#c2357f", "#7c5cd6", "#0e9bb0", "#b59a00", "#8a5a44")
"""The cycle of line colours. The first stands for the model."""
INK = "#1c2433"
"""The colour of real data."""
GREY = "#98a1b0"
"""The colour of references and baselines."""

_STYLE = {
    "axes.edgecolor": "#c9ced8",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.labelcolor": "#4b5568",
    "axes.prop_cycle": f"cycler('color', {[colour[1:] for colour in COLOURS]})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "grid.color": "#edeff3",
    "lines.linewidth": 1.6,
    "svg.fonttype": "none",
    "svg.hashsalt": "worldmodel",
    "text.color": INK,
    "text.parse_math": False,
    "xtick.color": "#6b7486",
    "ytick.color": "#6b7486",
}
_HEIGHT, _WIDTH = 3.1, 4.9


def image_address(chart: Chart) -> str:
    """The chart as a `data:` address. The caller's matplotlib settings play no part."""
    from matplotlib import style, ticker
    from matplotlib.figure import Figure

    with style.context(["default", _STYLE]), warnings.catch_warnings():
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        width = _WIDTH * (2.07 if chart.wide else 1)
        figure = Figure(figsize=(width, _HEIGHT))
        # Fixed margins, since a layout engine would draw everything twice.
        axes = figure.add_axes((0.72 / width, 0.15, 1 - 0.9 / width, 0.74))
        axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
        axes.locator_params(nbins=6)
        for axis, log, name in ((axes.xaxis, chart.log_x, "x"), (axes.yaxis, chart.log_y, "y")):
            if log:
                axes.set(**{f"{name}scale": "log"})
                axis.set_major_locator(ticker.LogLocator(numticks=7))
                axis.set_major_formatter(ticker.StrMethodFormatter("{x:,.5g}"))
                axis.set_minor_locator(ticker.NullLocator())
        chart.draw(axes)
        for axis in (axes.xaxis, axes.yaxis):
            low, high = axis.get_view_interval()
            if axis.get_scale() == "log" and high < 50 * low:  # too few decades to read by
                axis.set_minor_locator(ticker.LogLocator(subs=(2, 5)))
                axis.set_minor_formatter(axis.get_major_formatter())
        if labels := axes.get_legend_handles_labels()[1]:
            axes.legend(
                loc="lower left",
                bbox_to_anchor=(0, 1),
                ncols=min(len(labels), 8),
                frameon=False,
                borderaxespad=0.2,
                handlelength=1.4,
                handletextpad=0.5,
                columnspacing=1,
            )
        image = io.BytesIO()
        figure.savefig(image, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
