"""Long-horizon prediction on the switching systems: GRU, moe and the router."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import tyro

import worldmodel as wm
from lab import scores
from lab.fits import CORE_WIDTH, Options, Recipe, fitted
from lab.output import panels, print_table, save_results, with_range
from lab.systems import SWITCHING, Episodes, System, held_out

RECIPE = Recipe(updates=600, horizon=8, components=4)
ROUTER = wm.Router(CORE_WIDTH, branches=4, max_branches=4, top_k=2)
CORES = wm.GRU(CORE_WIDTH), replace(ROUTER, constraint="none"), ROUTER
CONTEXT, SAMPLES = 21, 24
BANDS = (1, 3), (4, 10), (11, 50), (51, 180)
"""Ranges of steps ahead, whose scores are pooled."""
KEYS = [f"crps_{first}_{last}" for first, last in BANDS]
TRUTH = "true system"


def true_samples(system: System, episodes: Episodes, seed: int) -> np.ndarray:
    """`(SAMPLES, B, H, D)` futures from the real laws, which are also told the hidden mode."""
    laws, rng = system.make(1).unwrapped.system, np.random.default_rng(seed)
    start = np.c_[episodes.observations[:, CONTEXT - 1], episodes.modes[:, CONTEXT - 2]]
    state, future = np.stack([start] * SAMPLES), []
    for action in episodes.actions[:, CONTEXT - 1 :].swapaxes(0, 1):
        state = laws.step(state, action, rng)
        future.append(laws.observe(state))
    return np.stack(future, 2)


def model_samples(model: wm.WorldModel, episodes: Episodes, seed: int) -> np.ndarray:
    given = episodes.observations[:, :CONTEXT], episodes.actions
    context, actions = (np.concatenate([values] * SAMPLES) for values in given)
    future = model.simulate(context, actions, sample=True, seed=seed)
    return future.reshape(SAMPLES, -1, *future.shape[1:])


def score(samples: np.ndarray, episodes: Episodes) -> dict[str, float]:
    truth, unit = episodes.observations[:, CONTEXT:], scores.spread(episodes)
    by_step = (scores.crps(samples, truth) / unit).mean((0, 2))
    return {key: by_step[a - 1 : b].mean() for key, (a, b) in zip(KEYS, BANDS, strict=True)}


def measure(options: Options) -> Iterator[dict[str, Any]]:
    for system, seed in product(SWITCHING, options.seeds):
        row, episodes = {"system": system.name, "seed": seed}, held_out(system, seed)
        last = np.stack([episodes.observations[:, CONTEXT - 1 : CONTEXT]] * 2)
        yield row | {"core": "persistence"} | score(last, episodes)
        yield row | {"core": TRUTH} | score(true_samples(system, episodes, seed), episodes)
        for core in CORES:
            model = fitted(system, core, RECIPE, seed, options)
            gap = scores.likelihood_gaps(model, system, seed).gap
            samples = model_samples(model, episodes, seed)
            yield row | {"core": core.name} | score(samples, episodes) | {"gap": gap}


def tabulate(results: pd.DataFrame) -> None:
    print_table(
        ["System", "Core", *(f"Steps {a} to {b}" for a, b in BANDS), "One-step gap (nats)"],
        (
            [*names, *own[KEYS].median(), with_range(own.gap, 3)]
            for names, own in results.groupby(["system", "core"], sort=False)
        ),
    )


def plot(results: pd.DataFrame, options: Options) -> None:
    by_core = results.set_index(["system", "core", "seed"]).sort_index()[KEYS]
    with panels("switching_forecasts", options, 2, sharey=True) as row:
        for axes, system in zip(row, SWITCHING, strict=True):
            for shift, core in zip((-0.15, 0, 0.15), CORES, strict=True):
                ratios = by_core.loc[system.name, core.name] / by_core.loc[system.name, TRUTH]
                places = np.broadcast_to(np.arange(len(BANDS)) + shift, ratios.shape)
                axes.scatter(places, ratios, s=18, label=core.name)
            axes.axhline(1, color="black", lw=0.7)
            axes.set_xticks(range(len(BANDS)), [f"{a} to {b}" for a, b in BANDS])
            axes.set(title=f"Switching {system.name}", xlabel="Steps ahead")
        row[0].set(ylabel="CRPS ÷ the true system's")
        row[0].legend()


def main(options: Options) -> None:
    results = save_results("switching_forecasts", list(measure(options)), options)
    tabulate(results)
    plot(results, options)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
