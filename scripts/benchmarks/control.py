"""Controllers that are made from one closed-loop log, beside a PI and two other kinds of MPC.

The other controllers are tuned on the true plant, in a situation of their own. Ours have defaults.
"""

import time
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean, median
from typing import Any

import numpy as np
import torch
import tyro
from control_peers import all_knowing, arx
from figures import Results, short, write_table
from process_plants import PLANTS, Law, Situation

import worldmodel as wm
import worldmodel_agents as wa

LOGGED, TESTED = 6000, 800
WEIGHTS = 0.3, 3, 30
METHODS = "PI", "ARX MPC", "All-knowing MPC", "`Controller`", "Policy"


def law_of(controller: Any, situation: Situation) -> Law:
    return lambda t, reading, truth: controller.step(
        reading, situation.setpoints[t], situation.inputs[t, :-1], truth[1][-1]
    )


def timed(situation: Situation, law: Law) -> dict[str, float]:
    began = time.process_time()
    found = situation.score(law) | {"ms": 1000 * (time.process_time() - began) / situation.steps}
    return {name: short(value) for name, value in found.items()}


def tuned(make: Callable[..., Law], trial: Situation, travel: float) -> float:
    """The cost of moves with the least error, among those with at most twice the PI's `travel`."""
    scores = {w: trial.score(make(trial, lambda t: trial.setpoints[[t]], w)) for w in WEIGHTS}
    return min(scores, key=lambda w: (max(scores[w]["travel"], 2 * travel), scores[w]["error"]))


def limited(
    model: wm.WorldModel, situation: Situation, rates: dict[str, float]
) -> dict[str, float]:
    """The share of steps past a ceiling that the setpoints cross, and the offset under a load."""
    plant, track = situation.plant, model.observation_codec.names
    ceiling = float(
        np.quantile(situation.setpoints[:, 0], 0.6).clip(situation.start[0] + plant.swing / 4)
    )
    capped = wa.Controller(model, track, {track[0]: (None, ceiling)}, rates)
    past = (situation.run(law_of(capped, situation))[0][:, 0] > ceiling).mean()

    calm = Situation(plant, 500, 0)
    calm.setpoints[:], calm.inputs[:] = calm.setpoints[0], calm.inputs[0]
    calm.inputs[20:, -1] += plant.disturbances[-1][1]
    outputs, _ = calm.run(law_of(wa.Controller(model, track, rates=rates), calm))
    offset = np.abs((outputs - calm.setpoints)[250:].mean(0)).max() / plant.noise
    return {"past": short(100 * past), "offset": short(offset)}


def measure(name: str, seed: int) -> dict[str, Any]:
    plant = PLANTS[name]
    log, test = Situation(plant, LOGGED, seed).log(), Situation(plant, TESTED, 1000 + seed)
    gains, trial = Situation(plant, 1500, 500).tuned_pi(), Situation(plant, 300, 500)
    found: dict[str, Any] = {"PI": timed(test, test.pi(*gains))}
    travel = trial.score(trial.pi(*gains))["travel"]
    peers: Any = partial(arx, log=log), all_knowing
    for label, make in zip(METHODS[1:3], peers, strict=True):
        weight = tuned(make, trial, travel)
        found[label] = timed(test, make(test, lambda t: test.setpoints[[t]], weight))

    model = wm.fit(log, seed=seed)
    track, rates = (
        model.observation_codec.names,
        dict.fromkeys(model.action_codec.names, plant.rate),
    )
    found["`Controller`"] = timed(test, law_of(wa.Controller(model, track, rates=rates), test))
    run = wa.train_offline(wa.Tracking(model, track, rates=rates), seed=seed)
    found["Policy"] = timed(test, law_of(run.controller(), test))
    return found | limited(model, test, rates)


def main(seeds: int = 3) -> None:
    """Measure what docs/results/control.json lacks, and rewrite the tables."""
    torch.set_num_threads(1)
    results = Results("control")
    runs = {
        name: [results.get(f"{name}/{seed}", measure, name, seed) for seed in range(seeds)]
        for name in PLANTS
    }

    def ratio(name: str, method: str, figure: str, base: str = "PI") -> float:
        return median(run[method][figure] / run[base][figure] for run in runs[name])

    rows = []
    for method in METHODS[1:]:
        errors, travels = ([ratio(n, method, f) for n in PLANTS] for f in ("error", "travel"))
        slowest = [median(run[method]["ms"] for run in runs[name]) for name in PLANTS]
        rows.append([method, *errors, *map(geometric_mean, (errors, travels, slowest))])
    write_table("control", ["", *PLANTS, "Geometric mean", "Travel", "ms a step"], rows)
    rows = [
        [
            name,
            ratio(name, "`Controller`", "error", "All-knowing MPC"),
            ratio(name, "`Controller`", "ms", "All-knowing MPC"),
            *(max(run[figure] for run in own) for figure in ("offset", "past")),
            round(sum(run[method]["broken"] for run in own for method in METHODS[3:])),
        ]
        for name, own in runs.items()
    ]
    head = ["", "Error over the all-knowing MPC's", "Time over its", "Offset over the noise"]
    write_table("control limits", [*head, "Steps past a ceiling, %", "Action limits broken"], rows)


if __name__ == "__main__":
    tyro.cli(main)
