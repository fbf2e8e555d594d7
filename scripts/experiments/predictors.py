"""One-step and 50-step predictors on FitzHugh-Nagumo and SIR: GRU, companion and simplex."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import pandas as pd
import tyro

import worldmodel as wm
from lab import scores
from lab.fits import CORE_WIDTH, Options, Recipe, attempted
from lab.output import panels, print_table, save_results
from lab.systems import FITZHUGH_NAGUMO, SIR, System, held_out
from worldmodel.cores.simplex import InputForm
from worldmodel.reports.charts import COLOURS, GREY

UPDATES = 350
MEMORIES: dict[InputForm, tuple[int, ...]] = {
    "autonomous": (8, 16, 32),
    "convex": (8, 16, 32),
    "linear": (16,),
    "clipped": (16,),
    "normalised": (16,),
}
SYSTEMS = FITZHUGH_NAGUMO, SIR
COLUMNS = (1, 1), (1, scores.HORIZON), (scores.HORIZON, scores.HORIZON)
"""For each column of a table, the steps that its models train on and are scored on."""


def cores(driven: bool) -> Iterator[wm.CoreSettings]:
    """The autonomous recurrence can't read actions, so it gets systems that are left alone."""
    yield wm.GRU(CORE_WIDTH)
    for form, memories in MEMORIES.items():
        if driven == (form != "autonomous"):
            for memory, constrained in product(memories, (False, True)):
                yield wm.Simplex(CORE_WIDTH, memory, input=form, constrained=constrained)


def models(
    options: Options, core: wm.CoreSettings, driven: bool
) -> Iterator[tuple[System, int, int, wm.WorldModel | None]]:
    """A core's fits, each after its system, training horizon and seed."""
    for usual, horizon, seed in product(SYSTEMS, (1, scores.HORIZON), options.seeds):
        system, recipe = replace(usual, driven=driven), Recipe(UPDATES, horizon)
        yield system, horizon, seed, attempted(system, core, recipe, seed, options)


def measure(options: Options, driven: bool) -> Iterator[dict[str, Any]]:
    context = 16 if driven else 1  # the autonomous recurrence reads only its first observation
    for core in cores(driven):
        label = core.name
        if isinstance(core, wm.Simplex):
            label += f", {core.input}, {core.memory}"
        for system, horizon, seed, model in models(options, core, driven):
            row = {"driven": driven, "system": system.name, "horizon": horizon, "seed": seed}
            episodes = held_out(system, seed)
            if isinstance(core, wm.GRU):
                yield row | {"core": "persistence"} | scores.persistence(episodes, context)
            yield row | {"core": label} | scores.errors(model, episodes, context)


def tabulate(results: pd.DataFrame) -> None:
    header = [f"{system.name}, {h} → {steps}" for system in SYSTEMS for h, steps in COLUMNS]
    for _, stage in results.groupby("driven"):
        medians = stage.groupby(["core", "system", "horizon"]).median()
        cells = [(system.name, *column) for system in SYSTEMS for column in COLUMNS]
        rows = (
            [core, *(medians[f"error_{steps}"][core, name, h] for name, h, steps in cells)]
            for core in stage.core.unique()
        )
        print_table(["Core, input, memory", *header], rows)


def plot(results: pd.DataFrame, options: Options) -> None:
    stage = results.driven.map({True: "driven: ", False: "left alone: "})
    results = results.assign(label=stage + results.core)
    places = {label: place for place, label in enumerate(results.label.unique())}
    with panels("predictors", options, 2, height=5.6, sharey=True) as row:
        for axes, system in zip(row, SYSTEMS, strict=True):
            for horizon, colour, shift in ((1, GREY, -0.15), (scores.HORIZON, COLOURS[0], 0.15)):
                own = results[(results.system == system.name) & (results.horizon == horizon)]
                place, label = own.label.map(places) + shift, f"{horizon}-step predictor"
                axes.scatter(own.error_50, place, s=14, color=colour, label=label)
            axes.set(xscale="log", title=system.name, xlabel="RMSE over 50 steps (σ), each seed")
        row[0].set_yticks(list(places.values()), list(places))
        row[0].invert_yaxis()
        handles = row[0].get_legend_handles_labels()
        row[0].figure.legend(*handles, loc="outside upper right", ncols=2)


def main(options: Options) -> None:
    rows = [row for driven in (False, True) for row in measure(options, driven)]
    results = save_results("predictors", rows, options)
    tabulate(results)
    plot(results, options)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
