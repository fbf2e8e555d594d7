"""The function that every worker runs, and its result."""

import io
import json
import tempfile
import traceback
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym

from worldmodel import InputError
from worldmodel.reports import json_text, write_text
from worldmodel_agents.sweeps.grid import Trial
from worldmodel_agents.training import train


@dataclass(frozen=True)
class Result:
    """How a trial ended: with its run's metrics, or with an error."""

    trial: Trial
    metrics: dict[str, Any]
    """Empty if the trial failed."""
    error: str | None = None
    """One line."""
    traceback: str | None = None

    @classmethod
    def failure(cls, trial: Trial, error: BaseException) -> Result:
        line = " ".join(f"{type(error).__name__}: {error}".split())
        # Behind a refusal lies Gymnasium's own error, which lists the environment's arguments.
        lines = traceback.format_exception(error, chain=not isinstance(error, InputError))
        return cls(trial, {}, line, "".join(lines))

    def save(self, folder: Path) -> None:
        record = {"metrics": self.metrics, "error": self.error, "traceback": self.traceback}
        write_text(_file(folder, self.trial), json_text(record), overwrite=True)

    @classmethod
    def finished(cls, trial: Trial, folder: Path) -> Result | None:
        """The saved result, unless it is missing, cut or a failure."""
        try:
            metrics = json.loads(_file(folder, trial).read_bytes())["metrics"]
        except OSError, ValueError, LookupError, TypeError:
            return None
        return cls(trial, metrics) if metrics else None


def _file(folder: Path, trial: Trial) -> Path:
    return folder / "results" / f"{trial.name}.json"


def run_trial(trial: Trial, folder: Path) -> Result:
    """Train in `folder`, going on from whatever an earlier attempt left there."""
    try:
        if trial.spec is not None:
            gym.registry.setdefault(trial.spec.id, trial.spec)
        run = train(
            trial.env, seed=trial.seed, out=folder, resume=True, progress=False, **trial.settings
        )
    except Exception as error:
        return Result.failure(trial, error)
    return Result(trial, json.loads(json_text(run.metrics)))


def run_elsewhere(trial: Trial, archive: bytes) -> tuple[Result, bytes]:
    """`run_trial` with no shared disk: the trial's folder arrives and leaves as an archive."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "run"
        unpack(archive, folder)
        return run_trial(trial, folder), pack(folder)


def pack(folder: Path) -> bytes:
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for path in folder.rglob("*"):
            archive.write(path, path.relative_to(folder))
    return stream.getvalue()


def unpack(archive: bytes, folder: Path) -> None:
    folder.mkdir(parents=True)
    zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
