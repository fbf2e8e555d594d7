"""A run's page: the returns, imagined beside real trajectories, stability and the settings."""

import re
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from worldmodel import InputError, Rollouts, WorldModel
from worldmodel.reports import (
    COLOURS,
    GREY,
    INK,
    Block,
    Chart,
    Section,
    Table,
    Text,
    Tile,
    Tiles,
    format_value,
    write_page,
)
from worldmodel_agents.episodes import opening
from worldmodel_agents.evaluation import Evaluation
from worldmodel_agents.runs.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS, _STEPS, _STRETCH = 4, 150, 25
_MOST_POINTS = 1000
_MODEL_FIGURES = {
    "dynamics_error": ("Error in the next observation", "share of a typical step"),
    "reward_error": ("Error in the reward", "RMSE"),
    "termination_error": ("Error in the chance of termination", "RMSE"),
    "trusted_horizon": ("Accurate steps, which set imagination's reach", "steps"),
}
_LOSS = re.compile("loss|entropy|ent_coef")


def write_report(run: Result, path: Path) -> None:
    metrics, model = run.metrics, run.model
    blocks: list[Block] = [_headline(run), Section("Return", _returns(run))]
    if "rounds" in metrics:
        blocks.append(Section("Learning", _learning(metrics["rounds"])))
    if (data := run.held_out or run.rollouts) and data.frames is None:
        with suppress(InputError):  # the stability section then says why
            blocks.append(
                Section(
                    "Imagined and real trajectories",
                    [Text(_source(run), muted=True), *_trajectories(model, data)],
                )
            )
    found = run.stability
    verdict = [Text(f"Not measured: {found}.")] if isinstance(found, str) else found.blocks()
    blocks.append(Section("Stability", verdict))
    rows = _rows(metrics["settings"]) + _rows(metrics.get("versions", {}))
    blocks.append(Section("Settings", [Table([], rows)]))
    subtitle = (
        f"{type(run.agent.algorithm).__name__}, trained inside a {model.core.name} world model"
    )
    write_page(path, metrics["settings"].get("env") or "Policy from imagination", blocks, subtitle)


def _headline(run: Result) -> Tiles:
    real, imagined, steps = run.evaluation, run.imagined, run.metrics.get("real_steps")
    note = "no evaluation episodes were run"
    if real:
        note = f"{len(real.returns)} episodes" + f", {real.capped} cut short" * bool(real.capped)
        if real.interval:
            note += "; 95% interval {} to {}".format(*map(format_value, real.interval))
    origin = "the same first states" if real else "the data's first states"
    return Tiles(
        [
            Tile("Real return", real and real.mean, note),
            Tile("Imagined return", imagined and imagined.mean, f"from {origin}"),
            Tile("Real steps", steps, "evaluation comes on top" if steps else "trained offline"),
            Tile("Seconds", run.metrics.get("seconds"), "without this page"),
        ]
    )


def _source(run: Result) -> str:
    if run.held_out is None:
        return "Measured on the training data, since none was held out. New data will fare worse."
    if run.evaluation is None:
        return "Measured on the end of the data, which the model was not fitted on."
    return "Measured on the evaluation episodes, which the model was not fitted on."


def _returns(run: Result) -> list[Block]:
    charts: list[Block] = []
    if "rounds" in run.metrics:
        caption = (
            "Training episodes explore, and stand at the step where they ended. The "
            "imagined return is from the first states seen by then, so a few can make it uneven."
        )
        draw = partial(_draw_curve, run)
        charts.append(Chart("Return against real steps", draw, "real steps", "return", caption))
    if run.imagined:
        caption = "The final policy. Where the curves agree, the model predicts its return."
        draw = partial(_draw_spread, run.evaluation, run.imagined)
        charts.append(Chart("Returns of episodes", draw, "return", "share below", caption))
    return charts


def _draw_curve(run: Result, axes: Axes) -> None:
    rounds, episodes = run.metrics["rounds"], run.metrics["training_episodes"]
    if episodes["returns"]:
        shown = slice(None, None, 1 + len(episodes["returns"]) // _MOST_POINTS)
        points = episodes["real_steps"][shown], episodes["returns"][shown]
        axes.plot(*points, "o", color=GREY, markersize=4, label="training episodes")
    steps, imagined = _series(rounds, "imagined_return")
    axes.plot(steps, imagined, "o-", color=COLOURS[0], markersize=4, label="imagined")
    if real := run.evaluation:
        axes.plot(steps[-1], real.mean, "D", color=INK, label="real evaluation")
        if real.interval:
            axes.vlines(steps[-1], *real.interval, color=INK)
    axes.set_xlim(left=0)


def _learning(rounds: list[dict[str, Any]]) -> list[Block]:
    """The model's errors, and then the algorithm's own figures, against real steps."""

    def draw(name: str, axes: Axes) -> None:
        axes.plot(*_series(rounds, name), ".-", color=COLOURS[0])
        axes.set_xlim(left=0)

    logged = sorted({name for each in rounds for name in each if name.startswith("train/")})
    titles = _MODEL_FIGURES | {
        name: (f"SB3: {name[6:]}", "") for name in logged if _LOSS.search(name)
    }
    summary = (
        "Each round tests the model on the new real steps, before it is fitted to them. If these "
        "errors are small and the imagined return is poor too, the fault lies with the policy's "
        "training. If the imagined return is far above the real one, it lies with the model."
    )
    return [Text(summary)] + [
        Chart(title, partial(draw, name), "real steps", unit)
        for name, (title, unit) in titles.items()
        if any(_series(rounds, name)[1])
    ]


def _series(rounds: list[dict[str, Any]], name: str) -> tuple[list[int], list[float]]:
    """The real steps and the values of the rounds that measured a figure."""
    measured = [each for each in rounds if name in each]
    return [each["real_steps"] for each in measured], [each[name] for each in measured]


def _draw_spread(real: Evaluation | None, imagined: Evaluation, axes: Axes) -> None:
    for result, colour, label in ((real, INK, "real"), (imagined, COLOURS[0], "imagined")):
        if result:
            axes.ecdf(result.returns, color=colour, label=label)


def _trajectories(model: WorldModel, data: Rollouts) -> list[Block]:
    """The longest episode's opening, beside predictions that restart from it now and then."""
    codec, episode = model.observation_codec, int(data.lengths.argmax())
    length = min(int(data.lengths[episode]), _STEPS)
    real = codec.pack(opening(data, episode, length + 1, 0)["observations"], 2)[0]
    stretches = []
    for start in range(0, length, _STRETCH):
        given = opening(data, episode, start + 1, min(start + _STRETCH, length))
        with warnings.catch_warnings(action="ignore"):  # the stability section says the same
            lines = model.simulate(**given), *model.intervals(**given, seed=0)
        predicted = [np.r_[real[[start]], codec.pack(line, 2)[0]] for line in lines]
        stretches.append((start + np.arange(len(predicted[0])), *predicted))

    def draw(column: int, axes: Axes) -> None:
        axes.plot(real[:, column], color=INK, label="real")
        for steps, mean, low, high in stretches:
            label = "imagined, with its 90% interval" if steps[0] == 0 else None
            axes.plot(steps, mean[:, column], "--", color=COLOURS[0], label=label)
            axes.fill_between(
                steps, low[:, column], high[:, column], color=COLOURS[0], alpha=0.2, lw=0
            )

    columns = sorted(np.argsort(np.ptp(real, axis=0) == 0, kind="stable")[:_COLUMNS])
    summary = (
        f"The model is given the real actions, and sees the real state every {_STRETCH} steps. "
        "Where the policy holds an unstable state, such a replay must drift away."
    )
    if len(columns) < len(codec.elements):
        summary += f" {len(columns)} of {len(codec.elements)} columns are shown."
    return [Text(summary), *(Chart(codec.elements[c], partial(draw, c), "step") for c in columns)]


def _rows(settings: dict[str, Any]) -> list[tuple[str, str]]:
    return [
        (name, _words(value))
        for name, value in settings.items()
        if value not in (None, {}, []) and name != "env_kwargs"
    ]


def _words(value: Any, nested: bool = False) -> str:
    if not isinstance(value, dict):
        return f"{value:.6g}" if isinstance(value, float) else str(value)
    if list(value) in (["class"], ["object"], ["number"]):
        return str(*value.values())
    listed = ", ".join(f"{name}={_words(item, True)}" for name, item in value.items())
    return f"({listed})" if nested else listed
