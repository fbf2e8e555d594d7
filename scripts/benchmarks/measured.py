"""Free-run error on three public records of real systems."""

import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
import tyro
from figures import Results, short, write_table

import worldmodel as wm
from worldmodel.fitting.dataset import Dataset
from worldmodel.fitting.measure import measure_scales
from worldmodel.validation.baseline import best_linear
from worldmodel.validation.windows import ForecastWindows

CONTEXT = 50
# By folder and test file: the title, and the unit in volts.
TESTS: dict[str, dict[str, tuple[str, float]]] = {
    "cascaded_tanks": {"test": ("Cascaded tanks, V", 1)},
    "silverbox": {
        "test": ("Silverbox, multisine, mV", 1e-3),
        "test_arrow_full": ("Silverbox, full arrow, mV", 1e-3),
    },
    "wiener_hammerstein": {"test": ("Wiener-Hammerstein, mV", 1e-3)},
}
METHODS: dict[str, dict[str, Any]] = {
    "Thorough": {"effort": "thorough"},
    "No feedback": {"feedback": False},
    "linear": {},
}
SAME_ROW = ("silverbox", "wiener_hammerstein")
"""In these records, a row's input already acts on that row's output."""


def read(folder: Path, name: str) -> wm.Rollouts:
    file = folder / f"{name}.csv"
    return wm.Rollouts.from_csv(file, ["y"], ["u"], same_row_inputs=folder.name in SAME_ROW)


def measure(folder: Path, method: str, seed: int) -> dict[str, float]:
    """The RMSE on each test record, from all of its input and its first outputs."""
    training, began = read(folder, "train"), time.process_time()
    if method == "linear":
        scales = measure_scales(Dataset(training, 1, 0))
        linear = best_linear(training, scales, CONTEXT - 1)
    else:
        model = wm.fit(training, seed=seed, **METHODS[method])
    result = {"seconds": short(time.process_time() - began)}
    for name, (_, unit) in TESTS[folder.name].items():
        y, u = (part[None] for part in read(folder, name)[0][:2])
        if method == "linear":
            steps = np.arange(CONTEXT - 1, u.shape[1])[None]
            whole = ForecastWindows(y, u, CONTEXT - 1, steps, np.ones_like(steps, bool))
            predicted = scales.denormalise(linear.predict(whole))
        else:
            predicted = model.simulate(y[:, :CONTEXT], u)
        result[name] = short(np.sqrt(np.square(predicted - y[:, CONTEXT:]).mean()) / unit)
    return result


def main(folder: Path, /, seeds: int = 3, circuit_seeds: int = 3) -> None:
    """Measure what docs/results/measured.json lacks, and rewrite the table.

    Args:
        folder: Holds a folder for each system, with train.csv and the test files: columns u and y.
        seeds: For each kind of fit on the tanks.
        circuit_seeds: The same on the two circuits, whose records are long.
    """
    torch.set_num_threads(1)
    results, rows = Results("measured"), []
    for system, tests in TESTS.items():
        count = circuit_seeds if system in SAME_ROW else seeds
        runs = [
            [
                results.get(f"{system}/{method}/{seed}", measure, folder / system, method, seed)
                for seed in range(count if settings else 1)
            ]
            for method, settings in METHODS.items()
        ]
        for name, (title, _) in tests.items():
            errors = [median(run[name] for run in method) for method in runs]
            seconds = (f"{max(run['seconds'] for run in method):.0f}" for method in runs[:2])
            rows.append([title, *errors, " and ".join(seconds)])
    head = ["", '`effort="thorough"`', "`feedback=False`", "Linear", "CPU seconds of the fits"]
    write_table("measured", head, rows)


if __name__ == "__main__":
    tyro.cli(main)
