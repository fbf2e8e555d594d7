"""Whether two states of a trained router, under the same routing, approach each other as sⁿ."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import tyro

from contraction_sweep import BOUNDS, CONSTRAINTS, RECIPE, router
from lab.fits import Options, fitted
from lab.output import panels, print_table, save_results
from lab.rates import before_rounding, growth_slopes
from lab.states import PAIR_STEPS, pair_growth
from lab.systems import VOLTAGE_ONLY, held_out
from worldmodel.analysis.sensitivity import ROUNDING_FLOOR
from worldmodel.reports.charts import COLOURS

CONTRACTING = tuple(s for s in BOUNDS if s < 1)
SLACK = {"construction": 0.0, "penalty": 0.2}
"""The share of log s by which a slope may miss it."""
STEPS = np.arange(PAIR_STEPS + 1)


def measure(options: Options) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    """Each model's figures, and its pairs' δₙ/δ₀."""
    for constraint, s, seed in product(CONSTRAINTS, CONTRACTING, options.seeds):
        model = fitted(VOLTAGE_ONLY, router(constraint, s), RECIPE, seed, options)
        episodes = held_out(VOLTAGE_ONLY, seed)
        forced, free = (before_rounding(pair_growth(model, episodes, f)) for f in (True, False))
        slopes = growth_slopes(forced)
        row = {
            "constraint": constraint,
            "s": s,
            "seed": seed,
            "forced_ratio": np.nanmax((forced / s**STEPS)[:, 1:]),
            "free_ratio": np.nanmax((free / s**STEPS)[:, 1:]),
            "median_slope": np.median(slopes),
            "worst_slope": slopes.max(),
            "fewest_steps": int(np.isfinite(forced).sum(1).min()) - 1,
        }
        yield row, forced


def tabulate(results: pd.DataFrame) -> None:
    header = ["Constraint", "s", "Worst δₙ/(δ₀ sⁿ)", "log s", "Worst slope", "Slope passes"]
    limit = (1 - results.constraint.map(SLACK)) * np.log(results.s)
    results = results.assign(passes=results.worst_slope <= limit, limit=np.log(results.s))
    rows = (
        [
            constraint,
            f"{s:g}",
            *own[["forced_ratio", "limit", "worst_slope"]].max(),
            f"{own.passes.sum()} of {len(own)}",
            own.free_ratio.max(),
        ]
        for (constraint, s), own in results.groupby(["constraint", "s"])
    )
    print_table([*header, "Worst ratio, free routing"], rows)


def plot(measured: list[tuple[dict[str, Any], np.ndarray]], options: Options) -> None:
    last = max(np.isfinite(growth).sum(1).max() for _, growth in measured)
    with panels("contraction_envelope", options, 2, sharey=True) as row:
        for axes, constraint in zip(row, CONSTRAINTS, strict=True):
            for s, colour in zip(CONTRACTING, COLOURS, strict=False):
                own = [g for r, g in measured if (r["constraint"], r["s"]) == (constraint, s)]
                axes.plot(np.fmax.reduce(np.concatenate(own)), color=colour, label=f"s = {s:g}")
                axes.plot(s**STEPS, color=colour, ls="--", lw=0.8)
            axes.set(title=f"By {constraint}", xlabel="n", yscale="log", xlim=(0, last))
        row[0].set(ylabel="Worst δₙ/δ₀ (solid) and sⁿ (dashed)", ylim=(ROUNDING_FLOOR, 3))
        row[1].legend(loc="center left", bbox_to_anchor=(1, 0.5))


def main(options: Options) -> None:
    measured = list(measure(options))
    tabulate(save_results("contraction_envelope", [row for row, _ in measured], options))
    plot(measured, options)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
