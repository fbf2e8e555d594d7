"""A sweep's CSV tables and TensorBoard runs."""

import csv
import io
import math
import shutil
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from worldmodel.reports import inert, write_text
from worldmodel_agents.sweeps.page import imagined_returns, training_returns
from worldmodel_agents.sweeps.summary import Sweep

_FINAL = ("real_return", "imagined_return", "real_steps", "seconds")


def write_tables(sweep: Sweep) -> None:
    """`summary.csv` has a row for each variant and environment, and `trials.csv` for each trial."""
    summary = [
        {"env": group.env, **group.results[0].trial.choices}
        | {"seeds": len(group.results), "finished": len(group.metrics)}
        | {
            f"{name}_{part}": value
            for name in ("real_return", "imagined_return")
            for part, value in group.estimate(name)._asdict().items()
        }
        for group in sweep.summary
    ]
    trials = [
        {"env": result.trial.env, **result.trial.choices, "seed": result.trial.seed}
        | {name: result.metrics.get(name) for name in _FINAL if name not in result.trial.choices}
        | {"error": result.error, "folder": f"runs/{result.trial.name}"}
        for result in sweep.results
    ]
    _write_csv(sweep.folder / "summary.csv", summary)
    _write_csv(sweep.folder / "trials.csv", trials)


def write_tensorboard(sweep: Sweep) -> None:
    """One run for each finished trial, with the same tags in all and its choices as HParams."""
    folder = sweep.folder / "tensorboard"
    shutil.rmtree(folder, ignore_errors=True)
    for result in sweep.results:
        if result.error:
            continue
        trial, metrics = result.trial, result.metrics
        final = {f"final/{name}": metrics[name] for name in _FINAL if metrics[name] is not None}
        with SummaryWriter(str(folder / trial.path(trial.variant))) as writer:
            # `add_hparams` would put these in a run of their own, apart from the curves.
            for entry in hparams({"env": trial.env, **trial.choices, "seed": trial.seed}, final):
                writer._get_file_writer().add_summary(entry)
            for tag, value in final.items():
                writer.add_scalar(tag, float(value), metrics["real_steps"])
            for name, series in (("episode", training_returns), ("imagined", imagined_returns)):
                for step, value in zip(*series(metrics), strict=True):
                    if value is not None:
                        writer.add_scalar(f"return/{name}", float(value), step)


def _write_csv(path: Path, rows: list[dict[str, Any]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([rows[0], *(map(_cell, row.values()) for row in rows)])
    write_text(path, text.getvalue(), overwrite=True)


def _cell(value: Any) -> Any:
    return None if isinstance(value, float) and math.isnan(value) else inert(value)
