"""--resume. That a killed process goes on exactly is tested with the library."""

import shutil
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import worldmodel as wm
import worldmodel_agents as wa
from worldmodel.fitting.checkpoint import Checkpoint


def test_train_goes_on_from_its_folder_alone(cli, own_env):
    flags = "plant:make --real-steps 30 --rounds 2 --seed 3 --core gru --eval-episodes 0 {quick}"
    cli.ok(f"train {flags} --out whole")
    plant = sys.modules["plant"]
    make, plant.make = plant.make, lambda: make(24, "KeyboardInterrupt")
    stopped = cli(f"train {flags}")
    assert stopped.status == 130 and "train plant:make --out runs/make-1 --resume" in stopped.err
    assert "resume=True" not in stopped.err
    plant.make = make
    assert "would import 'plant:make'" in cli.refused("train --out runs/make-1 --resume")
    cli.ok("train plant:make --out runs/make-1 --resume")
    for part in ("model", "weights"):
        assert cli.files(f"runs/make-1/{part}") == cli.files(f"whole/{part}")


def test_a_larger_budget_extends_a_run_and_other_changes_are_refused(cli, shared):
    shutil.copytree(shared.path("run"), "run")
    file = Path("run/settings.toml")
    file.write_text("retired_setting = false\n" + file.read_text())
    assert "--resume" in cli.refused("train Pendulum-v1 --out run")
    assert "seed" in cli.refused("train --out run --resume --seed 1")
    assert "from 40 real steps" in cli.ok("train --out run --resume --real-steps 40")
    assert wa.load_run("run").rollouts.steps == 40
    assert tomllib.loads(Path("run/settings.toml").read_text())["real_steps"] == 40


def test_fit_goes_on_to_the_same_model(cli, shared, monkeypatch):
    save, line = Checkpoint.save, "fit {data} {quick_fit} --out model"

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", save_and_stop)
        stopped = cli(line)
    assert stopped.status == 130 and "--resume" in stopped.err
    assert "--resume" in cli.refused(line)
    assert "seed" in cli.refused(f"{line} --resume --seed 1")
    cli.ok(f"{line} --resume")
    assert cli.files("model") == cli.files(shared.path("model"))
    assert not Path("model.checkpoint").exists()

    assert "finished already" in cli.ok(f"{line} --resume")
    assert "effort" in cli.refused(f"{line} --resume --effort quick")


def test_a_finished_fit_knows_when_its_data_has_changed(cli, shared):
    rows = shared.path("log").read_text().splitlines(keepends=True)
    line = "fit log.csv --observations level --actions valve {quick_fit} --out model --resume"
    Path("log.csv").write_text("".join(rows[:100]))
    cli.ok(line)
    Path("log.csv").write_text("".join(rows))
    assert "the data differs" in cli.refused(line)


def test_resume_leaves_a_model_that_was_saved_from_python_alone(cli, shared):
    wm.load(shared.path("model")).save("model")
    Path("model.checkpoint").mkdir()
    Path("model.checkpoint/notes.txt").write_text("mine")
    assert "in use" in cli.refused("fit {data} --out model --core gru --resume")


def test_a_fit_removes_only_its_own_state(cli, monkeypatch):
    save = Checkpoint.save

    def save_beside_notes(*arguments):
        save(*arguments)
        Path("model.checkpoint/notes.txt").write_text("mine")

    monkeypatch.setattr(Checkpoint, "save", save_beside_notes)
    cli.ok("fit {data} {quick_fit} --out model")
    assert [path.name for path in Path("model.checkpoint").iterdir()] == ["notes.txt"]


def test_a_warm_start_takes_the_models_core_and_table_flags(cli, shared):
    cli.ok("fit {log} --observations level --actions valve --core gru {quick_fit} --out old")
    before = cli.files("old")
    assert "a gru model" in cli.ok("fit {log} --warm-start old --fit-kwargs updates=3 --out new")
    assert wm.load("new").observation_codec.names == ["level"] and cli.files("old") == before
    assert "warm_start has core" in cli.refused("fit {log} --warm-start old --core moe --out other")


def test_collect_fills_its_folder_up(cli):
    cli.ok("collect {pendulum} --steps 20 --out data")
    cli.ok("collect {pendulum} --steps 30 --out data --resume")
    assert wm.Rollouts.load("data").steps == 30


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGTERM")
def test_sigterm_keeps_the_steps_and_says_how_to_go_on(cli):
    Path("stopper.py").write_text(f"""\
import signal
from gymnasium.envs.classic_control import PendulumEnv

class Plant(PendulumEnv):
    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 8:
            signal.raise_signal({signal.SIGTERM.value})
        return super().step(action)
""")
    program = Path(sys.executable).with_name("worldmodel")
    words = [program, "collect", "stopper:Plant", "--steps", "50", "--out", "data"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 130 and done.stderr.count("\n") == 1 and "--resume" in done.stderr
    assert wm.Rollouts.load("data").steps == 7
