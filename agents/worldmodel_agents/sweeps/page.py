"""A sweep's page: tables, intervals and learning curves for each environment."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from worldmodel.reports import COLOURS, GREY, Banner, Block, Chart, Section, Table, Text, write_page
from worldmodel_agents.sweeps.statistics import curve
from worldmodel_agents.sweeps.summary import HEADER, Group, Sweep, interval_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Series = Callable[[dict[str, Any]], tuple[list[float], list[float]]]

_METHOD = (
    "Figures are interquartile means over the seeds that finished, with 95% percentile bootstrap "
    "intervals. All are estimated. With fewer than about ten seeds, such intervals are too narrow."
)


def training_returns(metrics: dict[str, Any]) -> tuple[list[float], list[float]]:
    episodes = metrics["training_episodes"]
    return episodes["real_steps"], episodes["returns"]


def imagined_returns(metrics: dict[str, Any]) -> tuple[list[float], list[float]]:
    rounds = [each for each in metrics["rounds"] if each.get("imagined_return") is not None]
    return [each["real_steps"] for each in rounds], [each["imagined_return"] for each in rounds]


def write_sweep_page(sweep: Sweep) -> None:
    count, failed = len(sweep.results), sweep.failed
    blocks: list[Block] = [Text(_METHOD, muted=True)]
    if failed:
        points = ["They are left out of every figure. Run the sweep again to retry them."]
        blocks.insert(0, Banner(f"{len(failed):,} of {count:,} trials failed", points, "bad"))
    if len(sweep.by_env) > 1 and len(overall := sweep.overall()) > 1:
        note = (
            "A score is a real return, with 0 at its environment's worst trial and 1 at its best."
        )
        rows = [(name, score.iqm, interval_text(score)) for name, score in overall.items()]
        table = Table(("Variant", "Score", "95% interval"), rows)
        blocks.append(Section("All environments", [Text(note, muted=True), table]))
    blocks += [Section(env, _environment(groups)) for env, groups in sweep.by_env.items()]
    if failed:
        errors = [(r.trial.env, r.trial.variant, str(r.trial.seed), r.error) for r in failed]
        table = Table(("Environment", "Variant", "Seed", "Error"), errors)
        blocks.append(Section("Failed trials", [table]))
    write_page(sweep.page, "Sweep", blocks, f"{count:,} trial{'s' * (count > 1)}", overwrite=True)


def _environment(groups: list[Group]) -> list[Block]:
    rows = [[number, *group.cells()] for number, group in enumerate(groups, 1)]
    blocks: list[Block] = [Table(("#", *HEADER), rows)]
    returns = [group.estimate().iqm for group in groups]
    # There are only so many colours, so curves are drawn for the best variants.
    shown = sorted(np.argsort(np.negative(returns), kind="stable")[: len(COLOURS)].tolist())
    colours = dict(zip(shown, COLOURS, strict=False))
    if not np.isnan(returns).all():
        caption = "The final policies. Each dot is a seed, and numbers refer to the table."
        draw = partial(_draw_returns, groups, colours)
        blocks.append(Chart("Real return", draw, "variant", "return", caption, wide=True))
    limit = f" The best {len(shown)} variants are shown." * (len(shown) < len(groups))
    for title, series, caption in (
        ("Training episodes", training_returns, "Real episodes, which include exploration."),
        ("Imagined return", imagined_returns, "The policy so far, in the model so far."),
    ):
        if any(series(metrics)[0] for group in groups for metrics in group.metrics):
            draw = partial(_draw_curves, groups, colours, series)
            blocks.append(Chart(title, draw, "real steps", "return", caption + limit))
    return blocks


def _draw_returns(groups: list[Group], colours: dict[int, str], axes: Axes) -> None:
    for index, group in enumerate(groups):
        values, (iqm, low, high) = group.values("real_return"), group.estimate()
        colour, place = colours.get(index, GREY), index + 1
        dots = place + np.linspace(0.06, 0.2, len(values))
        axes.plot(dots, values, "o", color=colour, markersize=4, alpha=0.45, markeredgewidth=0)
        axes.plot([place, place], [low, high], color=colour)
        axes.plot(place, iqm, "D", color=colour)
    axes.set_xlim(0.5, len(groups) + 0.5)
    axes.set_xticks(range(1, len(groups) + 1, 1 + len(groups) // 30))


def _draw_curves(groups: list[Group], colours: dict[int, str], series: Series, axes: Axes) -> None:
    # Longer names would not fit the legend's one line.
    named = sum(len(groups[index].variant) + 7 for index in colours) <= 56
    for index, colour in colours.items():
        if seeds := [seed for seed in map(series, groups[index].metrics) if seed[0]]:
            steps, (iqm, low, high) = curve(seeds)
            label = groups[index].variant if named else str(index + 1)
            axes.plot(steps, iqm, "o-", color=colour, markersize=2.5, label=label)
            axes.fill_between(steps, low, high, color=colour, alpha=0.15, lw=0)
    axes.set_xlim(left=0)
