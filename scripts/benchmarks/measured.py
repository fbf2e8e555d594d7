"""Free-run error on three public records of real systems."""

import time
from pathlib import Path
from statistics import median

import numpy as np
import torch
import tyro
from figures import Results, short, write_table

import worldmodel as wm
from worldmodel.fitting.dataset import Record
from worldmodel.fitting.measure import measure_scales
from worldmodel.validation.baseline import best_linear
from worldmodel.validation.windows import Windows

CONTEXT = 50
# By folder and test file: the title, the unit in volts, and the target.
TESTS: dict[str, dict[str, tuple[str, float, float]]] = {
    "cascaded_tanks": {"test": ("Cascaded tanks, V", 1, 0.22)},
    "silverbox": {
        "test": ("Silverbox, multisine, mV", 1e-3, 0.23),
        "test_arrow_full": ("Silverbox, full arrow, mV", 1e-3, 0.75),
    },
    "wiener_hammerstein": {"test": ("Wiener-Hammerstein, mV", 1e-3, 0.30)},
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
        scales = measure_scales(Record(training, 1, 0))
        linear = best_linear(training, scales, CONTEXT - 1)
    else:
        model = wm.fit(training, method, "thorough", seed)
    result = {"seconds": short(time.process_time() - began)}
    for name, (_, unit, _) in TESTS[folder.name].items():
        y, u = (part[None] for part in read(folder, name)[0][:2])
        if method == "linear":
            steps = np.arange(CONTEXT - 1, u.shape[1])[None]
            whole = Windows(y, u, CONTEXT - 1, steps, np.ones_like(steps, bool))
            predicted = scales.denormalise(linear.predict(whole))
        else:
            predicted = model.simulate(y[:, :CONTEXT], u)
        result[name] = short(np.sqrt(np.square(predicted - y[:, CONTEXT:]).mean()) / unit)
    return result


def main(folder: Path, /, seeds: int = 3) -> None:
    """Measure what docs/results/measured.json lacks, and rewrite the table.

    Args:
        folder: Holds a folder for each system, with train.csv and the test files: columns u and y.
        seeds: For each core.
    """
    torch.set_num_threads(1)
    results, counts = Results("measured"), {"simplex": seeds, "gru": seeds, "linear": 1}
    runs: dict[tuple[str, str], list[dict[str, float]]] = {}
    for seed in range(seeds):
        for system in TESTS:
            for method in (method for method, count in counts.items() if seed < count):
                run = results.get(
                    f"{system}/{method}/{seed}", measure, folder / system, method, seed
                )
                runs.setdefault((system, method), []).append(run)
    rows = [
        [
            title,
            target,
            *(median(run[name] for run in runs[system, method]) for method in counts),
            max(run["seconds"] for run in runs[system, "simplex"]),
        ]
        for system, tests in TESTS.items()
        for name, (title, _, target) in tests.items()
    ]
    write_table("measured", ["", "Target", "Simplex", "Our GRU core", "Linear", "Seconds"], rows)


if __name__ == "__main__":
    tyro.cli(main)
