"""A sweep of the router's s: its sensitivity and its accuracy on voltage-only FitzHugh-Nagumo."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import tyro

import worldmodel as wm
from lab import scores
from lab.fits import CORE_WIDTH, Options, Recipe, attempted, fitted
from lab.output import panels, print_table, save_results, with_range
from lab.rates import growth_slopes
from lab.states import largest_jacobian, pair_growth
from lab.systems import VOLTAGE_ONLY, held_out
from worldmodel.cores.router import Constraint
from worldmodel.reports.charts import GREY

RECIPE = Recipe(updates=400, horizon=16)
BOUNDS = 0.1, 0.3, 0.6, 0.9, 0.97, 1.1, 1.3, 1.6
CONSTRAINTS: tuple[Constraint, ...] = "construction", "penalty"
CONTEXT = 32


def router(constraint: Constraint, s: float) -> wm.Router:
    return wm.Router(CORE_WIDTH, branches=4, max_branches=4, s=s, constraint=constraint)


def measure(options: Options) -> Iterator[dict[str, Any]]:
    for constraint, s, seed in product(CONSTRAINTS, BOUNDS, options.seeds):
        model = attempted(VOLTAGE_ONLY, router(constraint, s), RECIPE, seed, options)
        episodes = held_out(VOLTAGE_ONLY, seed)
        row: dict[str, Any] = {"core": constraint, "s": s, "seed": seed}
        row |= scores.errors(model, episodes, CONTEXT)
        if model is None:
            yield row
            continue
        row["jacobian"] = largest_jacobian(model, episodes)
        for routing in ("forced", "free"):
            growth = pair_growth(model, episodes, routing == "forced")
            row[f"{routing}_slope"] = np.median(growth_slopes(growth))
            row[f"{routing}_peak"] = growth[:, 1:].max()
        yield row
    for seed in options.seeds:
        gru = fitted(VOLTAGE_ONLY, wm.GRU(CORE_WIDTH), RECIPE, seed, options)
        episodes = held_out(VOLTAGE_ONLY, seed)
        yield {"core": "gru", "seed": seed} | scores.errors(gru, episodes, CONTEXT)
        yield {"core": "persistence", "seed": seed} | scores.persistence(episodes, CONTEXT)


def tabulate(routers: pd.DataFrame, others: pd.DataFrame) -> None:
    header = ["Constraint", "s", "Largest Jacobian", "Slope, forced", "Slope, free"]
    rows = [
        [
            constraint,
            f"{s:g}",
            *own[["jacobian", "forced_slope", "free_slope"]].median(),
            own.free_peak.max(),
            with_range(own.error_50),
        ]
        for (constraint, s), own in routers.groupby(["core", "s"])
    ]
    rows += [[core, *[""] * 5, with_range(own.error_50)] for core, own in others.groupby("core")]
    print_table([*header, "Peak δₙ/δ₀, free", "50-step RMSE"], rows)


def plot(routers: pd.DataFrame, gru: pd.DataFrame, options: Options) -> None:
    with panels("contraction_sweep", options, 3) as (forced, free, accuracy):
        for constraint, own in routers.groupby("core"):
            forced.scatter(own.jacobian, own.forced_slope, s=14, label=constraint)
            free.scatter(own.jacobian, own.free_slope, s=14)
            accuracy.scatter(own.s, own.error_50, s=14)
            accuracy.plot(own.groupby("s").error_50.median(), lw=1)
        for axes, routing in ((forced, "Forced"), (free, "Free")):
            axes.axhline(0, color="black", lw=0.7)
            axes.axvline(1, color="black", lw=0.7)
            axes.set(title=f"{routing} routing", xlabel="Measured largest Jacobian")
        forced.set(ylabel="Slope of log δₙ (nats a step)")
        forced.legend(loc="lower right", handletextpad=0)
        accuracy.axhline(gru.error_50.median(), color=GREY, label="gru")
        accuracy.set(title="Accuracy", xlabel="s", ylabel="RMSE over 50 steps (σ)", yscale="log")
        accuracy.legend()


def main(options: Options) -> None:
    results = save_results("contraction_sweep", list(measure(options)), options)
    routers = results[results.s.notna()]
    tabulate(routers, results[results.s.isna()])
    plot(routers, results[results.core == "gru"], options)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
