"""CPU time and peak memory of reading and fitting a large table: python read_table.py [ROWS]."""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import worldmodel as wm

OBSERVATIONS, ACTIONS, BLOCK = list("abcdefg"), ["u", "v"], 50_000


def write(path: Path, rows: int) -> None:
    """A time column and nine of noise with six decimals, in blocks so as not to set the peak."""
    random = np.random.default_rng(0)
    schema = pa.schema([(name, pa.float64()) for name in ("t", *OBSERVATIONS, *ACTIONS)])
    with pyarrow.csv.CSVWriter(path, schema) as writer:
        for start in range(0, rows, BLOCK):
            times = np.arange(start, min(start + BLOCK, rows)) / 100
            writer.write(
                pa.table([times, *random.normal(size=(9, len(times))).round(6)], schema=schema)
            )


def report(done: str, began: float) -> None:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{done} in {time.process_time() - began:.1f} s of CPU; peak so far {peak:.2f} GB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "log.csv"
        write(file, int(sys.argv[1]) if len(sys.argv) > 1 else 10_000_000)
        began = time.process_time()
        rollouts = wm.Rollouts.from_csv(file, OBSERVATIONS, ACTIONS, time="t")
        report(f"Read {rollouts.steps:,} steps from {file.stat().st_size / 1e9:.2f} GB", began)
        began = time.process_time()
        wm.fit(rollouts)
        report("Fitted", began)
