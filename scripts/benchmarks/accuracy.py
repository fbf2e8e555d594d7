"""Prediction error of default fits on generated systems, beside a conventional GRU."""

import math
import time
from collections.abc import Callable
from functools import cache, partial
from statistics import geometric_mean, median
from typing import Any

import gymnasium as gym
import numpy as np
import torch
import tyro
from conventional import ConventionalGRU
from figures import Results, short, write_table
from numpy.lib.stride_tricks import sliding_window_view

import worldmodel as wm
from worldmodel_envs import ENV_IDS

CELL, EPIDEMIC, *SWITCHING = ENV_IDS
STEPS, CONTEXT, HORIZON = 10_000, 32, 50
CORES = ("simplex", "router", "gru", "none")


class DelayedPlant(gym.Env):
    """A stiffening spring, whose position is observed and whose input arrives 12 steps late."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.position, self.speed = self.np_random.uniform(-1, 1, 1), np.zeros(1)
        self.queue = [0.0] * 12
        return self.position, {}

    def step(self, action: Any) -> Any:
        self.queue.append(float(action[0]))
        force = self.queue.pop(0) - self.position - self.position**3
        self.speed = 0.85 * self.speed + 0.3 * force
        self.position = self.position + 0.3 * self.speed
        return self.position, 0.0, False, False, {}


SYSTEMS: dict[str, Callable[[], gym.Env]] = {
    "FitzHugh-Nagumo": partial(gym.make, CELL),
    "FitzHugh-Nagumo, voltage only": partial(gym.make, CELL, voltage_only=True),
    "SIR": partial(gym.make, EPIDEMIC),
    "SIR, reported 7 days late": partial(gym.make, EPIDEMIC, delay=7),
    "Plant with a 12-step delay": lambda: gym.wrappers.TimeLimit(DelayedPlant(), 200),
}


@cache
def data(system: str, seed: int) -> tuple[wm.Rollouts, wm.Rollouts]:
    """Steps to fit on, and others to test on."""
    make = SYSTEMS[system]
    return wm.collect(make, STEPS, seed=seed), wm.collect(make, STEPS // 2, seed=1000 + seed)


def error(model: Any, test: wm.Rollouts, horizon: int = HORIZON) -> float:
    """The RMSE over `horizon` free steps, in standard deviations of each column."""

    def windows(name: str, length: int) -> np.ndarray:
        cut = (sliding_window_view(getattr(e, name), length, 0)[::25].swapaxes(1, 2) for e in test)
        return np.concatenate(list(cut))

    real = windows("observations", CONTEXT + horizon)
    predicted = model.simulate(real[:, :CONTEXT], windows("actions", CONTEXT + horizon - 1))
    errors = (predicted - real[:, CONTEXT:]) / test.flat_observations.std(0)
    return short(np.sqrt(np.square(errors).mean()))


def timed_fit(rollouts: wm.Rollouts, *arguments: Any, **settings: Any) -> tuple[Any, float]:
    began = time.process_time()
    return wm.fit(rollouts, *arguments, **settings), short(time.process_time() - began)


def ours(system: str, core: str, seed: int) -> dict[str, float]:
    training, test = data(system, seed)
    model, seconds = timed_fit(training, core, seed=seed)
    return {"error": error(model, test), "seconds": seconds}


def conventional(system: str, seconds: float, seed: int) -> dict[str, Any]:
    training, test = data(system, seed)
    torch.manual_seed(seed)
    baseline = ConventionalGRU(training)
    baseline.fit(seconds)
    reached = error(baseline, test)
    return {"error": reached, "seconds": seconds, "matched": matched(system, seed, reached)}


def matched(system: str, seed: int, reached: float) -> float | None:
    """The seconds of our first quick fit, doubling the updates, whose error is as low."""
    training, test = data(system, seed)
    for updates in (25, 50, 100, 200, 400, 800, 1600, 3200):
        model, spent = timed_fit(training, effort="quick", seed=seed, updates=updates)
        if error(model, test) <= reached:
            return spent
    return None


def likelihood(env_id: str, core: str, seed: int) -> dict[str, float]:
    """The gap to the exact filter, in nats a step."""
    training, test = wm.collect(env_id, 20_000, seed=seed), wm.collect(env_id, 40_000, seed=1000)
    model, seconds = timed_fit(training, core, seed=seed)
    episodes = np.stack([e.observations for e in test]), np.stack([e.actions for e in test])
    exact: Any = gym.make(env_id).unwrapped
    gap = (exact.log_likelihood(*episodes) - model.log_likelihood(*episodes)).ravel()
    return {"gap": short(gap.mean()), "seconds": seconds}


def main(seeds: int = 3) -> None:
    """Measure what docs/results/accuracy.json lacks, and rewrite the tables."""
    torch.set_num_threads(1)
    results = Results("accuracy")
    for seed in range(seeds):
        for system in SYSTEMS:
            fits = [results.get(f"{system}/{c}/{seed}", ours, system, c, seed) for c in CORES]
            longest = max(fit["seconds"] for fit in fits)
            results.get(f"{system}/conventional/{seed}", conventional, system, longest, seed)
        for env_id in SWITCHING:
            for core in CORES:
                results.get(f"{env_id}/{core}/{seed}", likelihood, env_id, core, seed)

    def usual(system: str, method: str, figure: str) -> float:
        runs = (results.values[f"{system}/{method}/{seed}"] for seed in range(seeds))
        return median(run[figure] or np.inf for run in runs)

    methods = *CORES, "conventional"
    rows: list[list[Any]] = [[s, *(usual(s, m, "error") for m in methods)] for s in SYSTEMS]
    rows.append(["**Geometric mean**", *map(geometric_mean, list(zip(*rows, strict=True))[1:])])
    rows.append(["Seconds, most", *(max(usual(s, m, "seconds") for s in SYSTEMS) for m in methods)])
    write_table(
        "accuracy", ["", "Simplex", "Router", "Our GRU core", "No core", "Conventional GRU"], rows
    )

    times = [[usual(s, "conventional", key) for key in ("seconds", "matched")] for s in SYSTEMS]
    rows = [[s, a, b, a / b] for s, (a, b) in zip(SYSTEMS, times, strict=True)]
    mean = math.prod(row[3] for row in rows) ** (1 / len(rows))
    head = ["", "Conventional GRU, s", "`fit`, s", "Times faster"]
    write_table("matching", head, [*rows, ["**Geometric mean**", "", "", mean]])

    rows = [[e.split("/")[1], *(usual(e, core, "gap") for core in CORES)] for e in SWITCHING]
    write_table("likelihood", ["", "Simplex", "Router", "Our GRU core", "No core"], rows)


if __name__ == "__main__":
    tyro.cli(main)
