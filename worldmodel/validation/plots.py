"""The stability report's charts."""

from typing import TYPE_CHECKING

import numpy as np

from worldmodel.analysis.claims import BADGES
from worldmodel.analysis.sensitivity import ROUNDING_FLOOR
from worldmodel.reports import COLOURS, GREY, INK, Chart
from worldmodel.validation.accuracy import LEVEL, Accuracy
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
_MODES_SHOWN = 12


def accuracy(measured: Accuracy, tolerance: float, reward_deviation: float | None) -> list[Chart]:
    steps = np.arange(len(measured.model)) + 1
    marker = "o" if len(steps) <= 10 else ""

    def line(axes: Axes, values: np.ndarray, label: str, colour: str = COLOURS[0]) -> None:
        axes.plot(steps, values, marker=marker, color=colour, label=label)
        if marker:
            axes.set_xticks(steps)

    def errors(axes: Axes) -> None:
        line(axes, _loggable(measured.persistence), "persistence", GREY)
        line(axes, _loggable(measured.linear), "linear model", COLOURS[1])
        line(axes, _loggable(measured.model), "model")
        if measured.model[-1] > 1.2 * measured.sample_mean[-1] > tolerance:
            line(axes, _loggable(measured.sample_mean), "sample mean", COLOURS[2])
        _level(axes, tolerance, "")

    def coverage(axes: Axes) -> None:
        line(axes, measured.pooled(measured.coverage), "coverage")
        _level(axes, LEVEL, "nominal")
        axes.set_ylim(-0.03, 1.03)

    def valid(axes: Axes) -> None:
        line(axes, measured.still_valid, "still valid")
        _level(axes, 0.5, "half")
        axes.set_ylim(-0.03, 1.03)

    def reward(axes: Axes) -> None:
        line(axes, np.asarray(measured.reward), "model")
        _level(axes, reward_deviation or 0, "guessing the mean")
        axes.set_ylim(bottom=0)

    rows = [
        (
            "Prediction error",
            errors,
            "RMSE, σ",
            "The dashed line is the tolerance. Persistence repeats the last observation.",
        ),
        (
            "Coverage of the 90% intervals",
            coverage,
            "share inside",
            "Averaged from h/2 to h steps ahead.",
        ),
        ("Valid predictions", valid, "share", "Those that have not yet left the tolerance."),
    ]
    if measured.reward is not None:
        rows += [("Reward error", reward, "RMSE", "Along the model's own predicted trajectory.")]
    return [
        Chart(title, draw, "steps ahead", unit, caption, _ESTIMATED, not marker, draw is errors)
        for title, draw, unit, caption in rows
    ]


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


def _level(axes: Axes, value: float, label: str) -> None:
    axes.axhline(value, color=INK, linestyle="--", linewidth=0.9, label=label)


def _loggable(values: np.ndarray, floor: float = ROUNDING_FLOOR) -> np.ndarray:
    """Within what a log axis can show. Infinite values become gaps."""
    return np.where(np.isfinite(values), np.clip(values, floor, 1e30), np.nan)
