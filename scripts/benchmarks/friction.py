"""Free-run error on a positioning stage with Coulomb friction, beside a fitted physical model."""

import time
from statistics import median

import numpy as np
import torch
import tyro
from figures import Results, short, write_table
from scipy.signal import butter, filtfilt

import worldmodel as wm

STEPS, CONTEXT, PERIOD, RESOLUTION = 25_000, 50, 1e-3, 5e-8


def advance(weights: np.ndarray, speed: float, force: float) -> float:
    """The next speed, for a mass, viscous friction, Coulomb friction and an offset."""
    mass, viscous, coulomb, offset = weights
    return speed + PERIOD * (force - viscous * speed - coulomb * np.sign(speed) - offset) / mass


def record(weights: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Encoder readings and forces, under a PD loop that follows trapezoids of speed."""
    speeds = np.repeat(rng.uniform(0.03, 0.12, 32) * (-1) ** np.arange(32), 800)
    wanted = PERIOD * np.convolve(speeds, np.ones(150) / 150).cumsum()
    readings, forces, position, speed = [0.0, 0.0], [], 0.0, 0.0
    for target in wanted[:STEPS]:
        rate = (readings[-1] - readings[-2]) / PERIOD
        forces.append(weights[0] * (2500 * (target - readings[-1]) - 70 * rate))
        speed = advance(weights, speed, forces[-1])
        position += PERIOD * speed
        readings.append(RESOLUTION * round(position / RESOLUTION))
    return np.array(readings[1:]), np.array(forces) + rng.normal(0, 0.5, STEPS)


def physical(train: tuple[np.ndarray, ...], test: tuple[np.ndarray, ...]) -> np.ndarray:
    """Least squares on the inverse dynamics, and then a free run."""
    speed = np.diff(filtfilt(*butter(4, 0.2), train[0])) / PERIOD
    terms = np.c_[np.diff(speed) / PERIOD, speed[:-1], np.sign(speed[:-1]), np.ones(STEPS - 1)]
    weights = np.linalg.lstsq(terms[100:-100], train[1][101:-100])[0]
    speeds = [(test[0][CONTEXT - 1] - test[0][CONTEXT - 2]) / PERIOD]
    for force in test[1][CONTEXT - 1 :]:
        speeds.append(advance(weights, speeds[-1], force))
    return test[0][CONTEXT - 1] + PERIOD * np.cumsum(speeds[1:])


def measure(method: str, seed: int) -> dict[str, float]:
    rng, began = np.random.default_rng(seed), time.process_time()
    weights = np.array([95, 200, 20, -3]) * rng.uniform(0.7, 1.3, 4)
    train, (y, u) = record(weights, rng), record(weights, rng)
    if method == "`fit`":
        data = wm.Rollouts.from_arrays(train[0][:, None], train[1][:, None])
        model = wm.fit(data, seed=seed)
        predicted = model.simulate(y[None, :CONTEXT, None], u[None, :, None]).ravel()
    else:
        predicted = physical(train, (y, u))
    error = 1000 * np.sqrt(np.square(predicted - y[CONTEXT:]).mean())
    return {"mm": short(error), "seconds": short(time.process_time() - began)}


def main(seeds: int = 3) -> None:
    """Measure what docs/results/friction.json lacks, and rewrite the table."""
    torch.set_num_threads(1)
    results, rows = Results("friction"), []
    for method in ("Physical model", "`fit`"):
        runs = [results.get(f"{method}/{seed}", measure, method, seed) for seed in range(seeds)]
        rows.append([method, *(median(run[key] for run in runs) for key in ("mm", "seconds"))])
    write_table("friction", ["", "RMSE, mm", "CPU seconds"], rows)


if __name__ == "__main__":
    tyro.cli(main)
