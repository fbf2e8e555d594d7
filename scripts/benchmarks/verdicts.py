"""How often the stability verdict is wrong, on pairs of a model and a situation.

The verdict sees 1,500 steps of each situation. The truth comes from 400 further forecasts of 10
steps on the real plant, beside the error that its noise alone would cause.
"""

import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import tyro
from figures import Results, write_table
from plants import PLANTS, Plant

import worldmodel as wm

_CONTEXT, _AHEAD = 20, 10


def pairs(plant: Plant, rng: np.random.Generator) -> Iterator[tuple[Any, ...]]:
    """A name, a model, the situation that the verdict sees, and that in which the model is used."""

    def fitted(source: Plant, copies: int, **settings: Any) -> wm.WorldModel:
        return wm.fit(source.run(copies, 150, rng).rollouts(), effort="quick", **settings)

    changes: dict[str, dict[str, Any]] = {
        "same": {},
        "same again": {},
        "calm inputs": {"drive": "calm"},
        "slow inputs": {"drive": "slow"},
        "half the noise, inputs together": {"noise": plant.noise / 2, "drive": "together"},
        "0.2% more loss": {"loss": 1.002},
        "7% more loss": {"loss": 1.07},
        "30% more loss": {"loss": 1.3},
        "a weaker actuator": {"gain": 0.7},
        "a reversed actuator": {"gain": -1},
        "one sensor is off": {"sensor": 1.5},
        "more noise": {"noise": 3 * plant.noise + 0.003},
        "opposite rewards": {"reward": -1},
    }
    if np.isfinite(plant.limit):
        changes["an earlier end"] = {"limit": 0.6 * plant.limit}
    model = fitted(plant, 20)
    for name, change in changes.items():
        yield name, model, *[replace(plant, **change)] * 2
    for name, model in (
        ("150 steps", fitted(plant, 1)),
        ("brief fit", fitted(plant, 10, updates=30)),
    ):
        yield name, model, plant, plant
        yield f"{name}, slow inputs", model, *[replace(plant, drive="slow")] * 2
    for drive in ["constant", "feedback", "calm"] + ["together"] * (plant.inputs > 1):
        blind = replace(plant, drive=drive, noise=plant.noise or 0.002)
        model = fitted(blind, 10, updates=100)
        yield (
            f"{drive} data",
            model,
            blind,
            replace(blind, drive="free") if drive != "calm" else blind,
        )
        yield f"{drive} data, free inputs", model, *[replace(blind, drive="free")] * 2


def truth(model: wm.WorldModel, plant: Plant, rng: np.random.Generator) -> str:
    """Whether the model is "good" or "bad" on the real plant, or "unclear" if it lies between."""
    start, stop = _CONTEXT, _CONTEXT + _AHEAD
    run = plant.run(400, stop, rng)
    states, seen, taken, rewards, going = (part[run.going[:, start]] for part in run)
    given, real = (seen[:, : start + 1], taken), seen[:, start + 1 :]
    if model.on_box(seen[:, start]).any():  # it refuses to predict from so far outside its data
        return "bad"
    x, again = states[:, start], []
    for action in taken[:, start:].swapaxes(0, 1):
        again.append(plant.measure(x := plant.advance(x, action, rng)))

    def mean(values: np.ndarray) -> np.ndarray:
        return values.mean(0, where=going[:, start:-1, None])

    spread = model.preprocessor.scales.spread
    error = np.sqrt(mean(np.square(model.simulate(*given) - real))) / spread
    floor = np.sqrt(mean(np.square(np.stack(again, 1) - real)) / 2) / spread
    low, high = model.intervals(*given, samples=39, seed=0)
    held = np.where(error > 0.03, mean((low <= real) & (real <= high)), 1).min()
    imagined = model.rollout(model.observe(given[0], taken[:, :start]), taken[:, start:])
    gap = imagined.rewards[:, 0].numpy() - rewards[:, start]
    reward = np.sqrt(np.square(gap).mean()) / max(
        rewards.std(), model.preprocessor.scales.reward[1]
    )
    expected = imagined.terminations.numpy()[going[:, start:-1]].sum()
    ends = abs(np.log((expected + 5) / ((~going[:, -1]).sum() + 5)))
    if (error > np.maximum(0.3, 1.5 * floor)).any() or held < 0.6 or reward > 0.5 or ends > 0.7:
        return "bad"
    near = (error <= np.maximum(0.3, 1.2 * floor)).all()
    return "good" if near and held >= 0.8 and reward <= 0.3 and ends <= 0.3 else "unclear"


def measure(plant: Plant, seed: int) -> dict[str, tuple[str, str]]:
    """The truth and the verdict of each pair."""
    rng, found = np.random.default_rng(seed), {}
    for name, model, shown, used in pairs(plant, rng):
        verdict = wm.stability(model, shown.run(10, 150, rng).rollouts(), "quick").verdict
        found[name] = truth(model, used, rng), verdict.level
    return found


def main(half: Literal["report", "development"] = "report") -> None:
    """Judge one half of the plants. The report half rewrites the table in docs/results.md."""
    warnings.simplefilter("ignore")
    results, counts = Results(f"verdicts_{half}"), Counter[tuple[str, ...]]()
    for seed, (name, plant) in enumerate(PLANTS[half].items()):
        counts.update(map(tuple, results.get(name, measure, plant, seed).values()))
    levels = "pass", "caution", "fail"
    rows = [[kind, *(counts[kind, x] for x in levels)] for kind in ("good", "unclear", "bad")]
    print(*rows, sep="\n")
    if half == "report":
        write_table("verdicts", ["Truth", "Pass", "Caution", "Fail"], rows)


if __name__ == "__main__":
    tyro.cli(main)
