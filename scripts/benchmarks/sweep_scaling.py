"""The throughput of a sweep with two local workers, against one. Run it on a quiet machine.

Both sweeps run the same trials, and their wall times include starting the workers and reporting.
"""

import tempfile
import time
from typing import Any

import joblib
import tyro

import worldmodel_agents as wa

TRIAL: dict[str, Any] = {
    "real_steps": 400,
    "rounds": 2,
    "imagined_steps": 16_000,
    "fit_kwargs": {"updates": 150},
}


def seconds(workers: int, trials: int) -> float:
    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        done = wa.sweep("Pendulum-v1", out, seeds=trials, workers=workers, **TRIAL)
        elapsed = time.perf_counter() - started
    if done.failed:
        raise SystemExit(str(done))
    return elapsed


def main(trials: int = 8) -> None:
    """Time both sweeps, and print their seconds.

    Args:
        trials: How many seeds each sweep runs.
    """
    if joblib.cpu_count() < 2:
        raise SystemExit("This benchmark needs two CPUs.")
    # Two go first, so that whatever the first sweep must load counts against them.
    two, one = (seconds(workers, trials) for workers in (2, 1))
    print(f"{trials} trials: {one:.1f} s with one worker, {two:.1f} s with two, {one / two:.2f}×")


if __name__ == "__main__":
    tyro.cli(main)
