"""Commands run in this process, each test in a folder of its own."""

import hashlib
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from worldmodel_cli import execute

QUICK_FIT = "--fit-kwargs updates=3 lags=0"
QUICK_POLICY = f"{QUICK_FIT} --imagined-steps 128 --no-memory"
SHORT_PENDULUM = "Pendulum-v1 --env-kwargs g=5 max_episode_steps=10"


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


class Shell:
    """Runs command lines. `{name}` stands for one of the shared paths, or for quick settings."""

    def __init__(self, capsys, names):
        self.capsys, self.names = capsys, names

    def __call__(self, line):
        words = shlex.split(line.format_map(self.names))
        self.capsys.readouterr()
        try:
            status = execute(words)
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *self.capsys.readouterr())

    def ok(self, line):
        outcome = self(line)
        assert outcome.status == 0, outcome.err
        return outcome.out

    def refused(self, line):
        """The one line with which the command fails. It must leave every file as it was."""
        before, outcome, after = self.files(), self(line), self.files()
        assert outcome.status in (1, 2) and outcome.out == ""
        assert outcome.err.startswith("error: ") and outcome.err.count("\n") == 1, outcome.err
        assert ".py, line " not in outcome.err, "this was a crash, not a refusal"
        assert after == before
        return outcome.err

    @staticmethod
    def files(folder="."):
        return {
            path.relative_to(folder): path.is_file() and hashlib.sha256(path.read_bytes()).digest()
            for path in Path(folder).rglob("*")
            if "__pycache__" not in path.parts
        }


class Shared(dict):
    """Data, models and runs, each made by a command when it is first named."""

    def __init__(self, folder):
        super().__init__(quick_fit=QUICK_FIT, quick=QUICK_POLICY, pendulum=SHORT_PENDULUM)
        self.folder = folder

    def __missing__(self, name):
        path = self.folder / name
        if name == "log":
            tank_log().to_csv(path := path.with_suffix(".csv"), index=False)
        else:
            line = {
                "data": "collect {pendulum} --steps 60 --seed 0",
                "model": "fit {data} {quick_fit}",
                "tank": "fit {log} --observations level --actions valve --time t {quick_fit}",
                "run": "train {pendulum} --real-steps 30 --rounds 1 --eval-episodes 3 {quick}",
            }[name]
            assert execute([*shlex.split(line.format_map(self)), "--out", str(path)]) == 0
        self[name] = shlex.quote(str(path))
        return self[name]

    def path(self, name):
        return Path(shlex.split(self[name])[0])


def tank_log(rows=200):
    """A linear plant far from zero, so that a prediction in the wrong units or row shows."""
    valve, level = np.random.default_rng(0).uniform(0, 100, rows), [1000.0]
    for opening in valve[:-1]:
        level.append(0.8 * level[-1] + 4 * opening)
    return pd.DataFrame({"t": 5 * np.arange(rows), "level": level, "valve": valve})


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    return Shared(tmp_path_factory.mktemp("shared"))


@pytest.fixture
def cli(shared, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.delenv("WORLDMODEL_TRACEBACK", raising=False)
    return Shell(capsys, shared)


@pytest.fixture
def own_env(cli):
    """`plant:make` in the current folder. Its step number `at` raises `failure`."""
    Path("plant.py").write_text("""\
import builtins

from agent_tasks import Failing

made = []


def make(at=0, failure="ZeroDivisionError"):
    def fail():
        raise getattr(builtins, failure)("the pump stalled")

    made.append(Failing(at, fail))
    return made[-1]


def reward(observations, actions, following):
    return -abs(following[:, 0] - 1000)
""")
    yield
    sys.modules.pop("plant", None)
