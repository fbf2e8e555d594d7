"""The stability report's charts."""

from typing import TYPE_CHECKING

import numpy as np

from worldmodel.analysis.claims import BADGES
from worldmodel.analysis.sensitivity import ROUNDING_FLOOR
from worldmodel.model.responses import StepResponse
from worldmodel.reports import COLOURS, GREY, INK, Chart
from worldmodel.validation.accuracy import LEVEL, Accuracy, Example
from worldmodel.validation.free_runs import FreeRuns
from worldmodel.validation.modes import ModeUse

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GROWTH_NAMES = {
    "core": "core alone",
    "forced_routing": "forced routing",
    "free_routing": "free routing",
    "closed_loop": "closed loop",
}

_ESTIMATED = BADGES["estimated"]
_MODES_SHOWN, _COLUMNS_SHOWN = 12, 4


def example(shown: Example, names: list[str]) -> list[Chart]:
    ahead = np.arange(len(shown.predicted)) + 1
    steps = np.arange(-len(shown.real), 0) + len(ahead) + 1

    def chart(d: int) -> Chart:
        def draw(axes: Axes) -> None:
            axes.plot(steps, shown.real[:, d], color=INK, linewidth=1.1, label="real")
            _banded(axes, ahead, shown.predicted[:, d], shown.lower[:, d], shown.upper[:, d])

        caption = "The prediction with the median error, after its context."
        return Chart(f"A typical prediction: {names[d]}", draw, "steps ahead", names[d], caption)

    return [chart(d) for d in range(min(len(names), 2))]


def accuracy(measured: Accuracy, names: list[str], tolerance: float) -> list[Chart]:
    steps = np.arange(len(measured.model)) + 1
    marker = "o" if len(steps) <= 10 else ""

    def lines(axes: Axes, values: np.ndarray, labels: list[str]) -> None:
        for column, label in zip(values.T, labels[:_COLUMNS_SHOWN], strict=False):
            # A legend drops labels that begin with an underscore, and has room for one line.
            axes.plot(steps, column, marker=marker, label=" " + shorten(label, len(labels)))
        if marker:
            axes.set_xticks(steps)

    def shorten(label: str, count: int) -> str:
        room = 48 // min(count, _COLUMNS_SHOWN)
        return label if len(label) <= room else "…" + label[1 - room :]

    def rivals(axes: Axes) -> None:
        curves = np.stack([measured.model, measured.linear, measured.persistence], 1)
        axes.set_prop_cycle(color=[*COLOURS[:2], GREY])
        lines(axes, _loggable(curves), ["model", "linear model", "persistence"])
        _level(axes, tolerance)

    def columns(axes: Axes) -> None:
        lines(axes, _loggable(measured.errors["model"]), names)
        _level(axes, tolerance)

    def coverage(axes: Axes) -> None:
        lines(axes, measured.held, names)
        _level(axes, LEVEL)
        axes.set_ylim(-0.03, 1.03)

    def reward(axes: Axes) -> None:
        lines(axes, np.asarray(measured.reward)[:, None], ["model"])
        axes.set_ylim(bottom=0)

    rows = [
        ("Error of the worst column", rivals, "RMSE, σ", "The dashed line is the tolerance."),
        ("Coverage of the 90% intervals", coverage, "share inside", "From h/2 to h steps ahead."),
    ]
    if len(names) > 1:
        rows += [("Error by column", columns, "RMSE, σ", "For the worst columns.")]
    if measured.reward is not None:
        rows += [("Reward error", reward, "RMSE", "Along the model's own predicted trajectory.")]
    return [
        Chart(title, draw, "steps ahead", unit, caption, _ESTIMATED, not marker, "σ" in unit)
        for title, draw, unit, caption in rows
    ]


def response(steps: StepResponse, i: int, d: int) -> Chart:
    def draw(axes: Axes) -> None:
        curves = (np.r_[0, x[i, :, d]] for x in (steps.change, steps.lower, steps.upper))
        _banded(axes, np.r_[0, steps.times], *curves)

    title = f"{steps.inputs[i]} {steps.sizes[i]:+.3g} → {steps.outputs[d]}"
    return Chart(title, draw, "time", f"change in {steps.outputs[d]}", badge=_ESTIMATED)


def free_runs(runs: FreeRuns, names: list[str]) -> list[Chart]:
    names = names if len(names) > 1 else [names[0], f"next {names[0]}"]

    def portrait(first: int) -> Chart:
        def draw(axes: Axes) -> None:
            for states, label, colour in (
                (runs.real_states, "real", INK),
                (runs.model_states, "free runs", COLOURS[0]),
            ):
                points = states[:, first : first + 2].T
                axes.plot(*points, ".", markersize=3.5, alpha=0.45, color=colour, label=label)

        caption = "States at random times. The two clouds should have the same shape."
        return Chart("Phase portrait", draw, names[first], names[first + 1], caption, _ESTIMATED)

    def power(axes: Axes) -> None:
        axes.plot(runs.frequencies, _loggable(runs.real_power, 1e-14), color=INK, label="real")
        axes.plot(runs.frequencies, _loggable(runs.model_power, 1e-14), label="free runs")

    width = runs.real_states.shape[1]
    charts = [portrait(first) for first in sorted({0, width - 2})]
    if np.isfinite(runs.spectrum_distance):
        labels = "cycles a step", "power", "The mean over the columns."
        charts += [Chart("Power spectrum", power, *labels, _ESTIMATED, log_x=True, log_y=True)]
    return charts


def growth(curves: dict[str, dict[str, np.ndarray]], s: float | None) -> list[Chart]:
    def chart(title: str, kinds: list[str], caption: str, envelope: float | None) -> Chart:
        def draw(axes: Axes) -> None:
            for kind, colour in zip(kinds, COLOURS, strict=False):
                median, worst = (_loggable(curves[kind][key]) for key in ("median", "worst"))
                shown = np.where(median > ROUNDING_FLOOR, median, np.nan)
                axes.plot(shown, color=colour, label=GROWTH_NAMES[kind])
                axes.fill_between(range(len(worst)), median, worst, color=colour, alpha=0.15, lw=0)
            if envelope is not None:
                bound = _loggable(envelope ** np.arange(len(curves["forced_routing"]["worst"])))
                axes.plot(bound, "--", color=INK, linewidth=1, label="sⁿ (exact bound)")

        caption += " The line is the median, and the band reaches the worst pair."
        return Chart(title, draw, "steps n", "δₙ/δ₀", caption, _ESTIMATED, log_y=True)

    inner = [kind for kind in curves if kind != "closed_loop"]
    outer = "Two nearby observations, each fed back. Growth is right if the real system has it."
    return [
        chart("In the core", inner, "Two nearby core states under the same real inputs.", s),
        chart("In closed loop", ["closed_loop"], outer, None),
    ]


def modes(use: ModeUse) -> Chart:
    shown = np.sort(np.argsort(-use.steps)[:_MODES_SHOWN])

    def draw(axes: Axes) -> None:
        labels = [f"mode {use.modes[i]}\n{use.steps[i]:,} steps" for i in shown]
        usage = use.usage[0, shown]
        for branch, (share, top) in enumerate(zip(usage.T, usage.cumsum(1).T, strict=True)):
            axes.bar(labels, share, 0.6, top - share, label=f"branch {branch + 1}")
        axes.grid(visible=False)

    caption = "The first member's routing, just after a step in each true mode."
    return Chart("Branch use by mode", draw, "", "mean weight", caption, _ESTIMATED, wide=True)


def _banded(axes: Axes, x: np.ndarray, *curves: np.ndarray) -> None:
    middle, lower, upper = curves
    axes.plot(x, middle, color=COLOURS[0], label="predicted")
    axes.fill_between(x, lower, upper, color=COLOURS[0], alpha=0.2, lw=0, label="90% interval")


def _level(axes: Axes, value: float) -> None:
    axes.axhline(value, color=INK, linestyle="--", linewidth=0.9)


def _loggable(values: np.ndarray, floor: float = ROUNDING_FLOOR) -> np.ndarray:
    """Within what a log axis can show. Infinite values become gaps."""
    return np.where(np.isfinite(values), np.clip(values, floor, 1e30), np.nan)
