"""The throughput of a sweep with two local workers, against one. Run it on a quiet machine.

Both sweeps run the same trials, and their wall times include starting the workers and reporting.
"""

import re
import tempfile
import time
from pathlib import Path

import joblib
import tyro

import worldmodel_agents as wa

PAGE = Path(__file__).parents[2] / "docs" / "sweeps.md"


def seconds(workers: int, trials: int, real_steps: int) -> float:
    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        done = wa.sweep("Pendulum-v1", out, seeds=trials, workers=workers, real_steps=real_steps)
        elapsed = time.perf_counter() - started
    if done.failed:
        raise SystemExit(str(done))
    return elapsed


def main(trials: int = 4, real_steps: int = 200) -> None:
    """Time both sweeps, and rewrite the table in docs/sweeps.md.

    Args:
        trials: How many seeds each sweep runs.
        real_steps: Each trial's budget on Pendulum-v1.
    """
    if joblib.cpu_count() < 2:
        raise SystemExit("This benchmark needs two CPUs.")
    one, two = (seconds(workers, trials, real_steps) for workers in (1, 2))
    table = (
        "| Trials | Real steps in each | One worker | Two workers | Throughput | Target |\n"
        "|---|---|---|---|---|---|\n"
        f"| {trials} | {real_steps:,} | {one:.1f} s | {two:.1f} s | {one / two:.2f}× | 1.7× |"
    )
    print(table)
    PAGE.write_text(re.sub(r"\| Trials \|.*(\n\|.*)*", table, PAGE.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    tyro.cli(main)
