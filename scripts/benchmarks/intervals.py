"""The coverage and the interval score of the 90% intervals, beside a linear model's.

The linear model's intervals are the quantiles of its own errors at each horizon.
"""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import tyro
from figures import Results, short, write_table

import worldmodel as wm
from worldmodel.validation.baseline import best_linear
from worldmodel.validation.windows import ForecastWindows, index
from worldmodel_envs import ENV_IDS

_HORIZONS = np.array([1, 10, 50, 100])
_RECORDS = {"cascaded_tanks": False, "silverbox": True, "wiener_hammerstein": True}
"""Whether a row's input already acts on that row's output."""


def _windows(rollouts: wm.Rollouts, known: int, count: int) -> ForecastWindows:
    """From anywhere in an episode that leaves room for the longest horizon."""
    dataset, steps, length = index(rollouts), np.arange(rollouts.steps), known + _HORIZONS[-1]
    room = dataset.ends[dataset.rollouts.episode_of(steps)] - steps
    first = np.random.default_rng(0).permutation(steps[room >= length])[:count]
    ahead = first[:, None] + np.arange(known, length)
    return ForecastWindows(*dataset.raw(first, length), known, ahead, ahead >= 0)


def score(train: wm.Rollouts, test: wm.Rollouts, known: int, seed: int) -> dict[str, list]:
    """For each method, the coverage `(horizons, columns)` and the score `(horizons,)` in σ."""
    model = wm.fit(train, effort="quick", seed=seed)
    scales, windows = model.preprocessor.scales, _windows(test, known, 400)
    ours = model.intervals(windows.context[0], windows.actions, seed=0)
    linear, own = best_linear(train, scales, known), _windows(train, known, 2000)
    errors = own.future - scales.denormalise(linear.predict(own))
    tails = np.quantile(errors, [0.05, 0.95], axis=0)[:, None]
    theirs = scales.denormalise(linear.predict(windows)) + tails
    found = {}
    for name, (low, high) in ("model", ours), ("linear", theirs):
        miss = np.maximum(low - windows.future, windows.future - high).clip(0)[:, _HORIZONS - 1]
        scores = ((high - low)[:, _HORIZONS - 1] + 20 * miss) / scales.spread
        found[f"{name} coverage"] = (miss == 0).mean(0).round(3).tolist()
        found[f"{name} score"] = list(map(short, scores.mean((0, 2))))
    return found


def environment(name: str, seed: int) -> dict[str, list]:
    train, test = wm.collect(name, 4000, seed=seed), wm.collect(name, 40_000, seed=1000 + seed)
    return score(train, test, 16, seed)


def record(folder: Path, seed: int) -> dict[str, list]:
    train, test = (
        wm.Rollouts.from_csv(file, ["y"], ["u"], same_row_inputs=_RECORDS[folder.name])
        for file in (folder / "train.csv", folder / "test.csv")
    )
    return score(train, test, 49, seed)


def main(folder: Path, /, seeds: tuple[int, ...] = (10, 11, 12)) -> None:
    """Measure, and rewrite the table in docs/results.md.

    Args:
        folder: Holds a folder for each measured record, with train.csv and test.csv.
        seeds: For the environments' data and for the fits.
    """
    warnings.simplefilter("ignore")
    results, rows = Results("intervals"), []
    systems: list[Any] = [(name.split("/")[1], environment, name) for name in ENV_IDS]
    for name, measure, source in [*systems, *((name, record, folder / name) for name in _RECORDS)]:
        runs = [results.get(f"{name}/{seed}", measure, source, seed) for seed in seeds]
        found = {key: np.array([run[key] for run in runs]) for key in runs[0]}
        held = 100 * found["model coverage"]
        cells = [f"{h.min():.0f} to {h.max():.0f}" for h in held.swapaxes(0, 1)]
        counts = (
            f"{((c >= 0.85) & (c <= 0.95)).sum()} of {c.size}"
            for c in (found["model coverage"], found["linear coverage"])
        )
        scores = (float(found[f"{method} score"].mean()) for method in ("model", "linear"))
        rows.append([name, *cells, *counts, *scores])
    head = ["System", *(f"Step {h}, %" for h in _HORIZONS), "In 85 to 95%", "Linear: the same"]
    write_table("intervals", [*head, "Score, σ", "Linear: score"], rows)


if __name__ == "__main__":
    tyro.cli(main)
