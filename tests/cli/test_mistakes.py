"""A mistake gets one line and a non-zero exit, and changes no file."""

from pathlib import Path

import pytest

import worldmodel as wm

MISTAKES = {
    "trian": "unknown command 'trian'",
    "train": "ENV is required",
    "train Pendulum-v1 --real-step 5": "did you mean --real-steps?",
    "train Pendulum-v1 --seed 1.5": "--seed must be a valid integer, not 1.5",
    "train Pendulum-v1 --seed": "a flag lacks its value",
    "train Pendulum-v1 --seed 1 --seed=2": "--seed is given 2 times",
    "train Pendulum-v1 --core lstm": "'lstm'",
    "train Pendulum-v1 --env-kwargs g": "write KEY=VALUE",
    "train Pendlum-v1": "did you mean Pendulum-v1",
    "train nowhere:Tank-v0": "cannot import 'nowhere'",
    "train Pendulum-v1 --env-kwargs gravity=1": "'gravity'",
    "train Pendulum-v1 --real-steps -5": "not -5",
    "train Pendulum-v1 --algo dqn": "DQN can't",
    "train Pendulum-v1 --algo-kwargs gama=1": "'gama'",
    "train Pendulum-v1 --core-kwargs memory=0": "memory must be",
    "train Pendulum-v1 --core router --core-kwargs memory=4": "not 'memory'",
    "train Pendulum-v1 --fit-kwargs epochs=4": "not 'epochs'",
    "train Pendulum-v1 --out taken": "taken is in use",
    "train Pendulum-v1 --out taken/kept.csv/run": "not a writable folder",
    "train Pendulum-v1 --out ''": "--out is empty",
    "collect Pendulum-v1 --steps 5": "--out is required",
    "collect Pendulum-v1 --steps 0 --out new": "steps is 0",
    "collect Pendulum-v1 --steps 5 --out taken": "taken is in use",
    "collect Pendulum-v1 --steps 5 --out new --deterministic": "--policy",
    "collect CartPole-v1 --steps 5 --out new --policy {run}": "trained for this task",
    "fit --out new": "DATA is required",
    "fit absent.csv --out new": "absent.csv does not exist",
    "fit {data} --out taken": "taken is in use",
    "fit {data} --out new --tensorboard new/events": "--tensorboard lies in --out",
    "fit {log} --out new": "--observations",
    "fit {log} --out new --observations height": "no column 'height' among 't', 'level', 'valve'",
    "fit {log} --out new --observations level --time-step x": "--time-step must be a valid number",
    "simulate {tank} {log} --context 5 --out taken/kept.csv": "is in use",
    "simulate {tank} {log} --context 5 --out new.xlsx": "ends in .csv or .tsv",
    "simulate {tank} {log} --context 500 --out new.csv": "smaller context",
    "simulate {tank} {log} --context 5 --out new.csv --level 90": "between 0 and 1",
    "simulate {tank} {log} --context 5 --out new.csv --actions valve t": "one column for each",
    "simulate {data} {log} --context 5 --out new.csv": "folder of the saved model",
    "stability {tank} {data}": "space is",
    "stability {model} {data} --out taken/kept.html": "kept.json is in use",
    "stability {model} {data} --runs 0": "runs must be",
    "evaluate {model}": "no trained policy",
    "evaluate {run} --env CartPole-v1": "trained for this task",
    "evaluate {run} --episodes 0": "episodes must be",
    "train-offline {tank}": "--reward-function",
    "train-offline {tank} --reward-function nowhere:reward": "cannot import nowhere:reward",
    "train Pendulum-v1 --resume": "give it with --out",
    "train --resume --out taken": "ENV is required",
    "train Pendulum-v1 --resume --out taken": "taken",
    "train Pendulum-v1 --device cuda:99": "device 'cuda:99' can't be used",
    "train Pendulum-v1 --real-share 2": "real_share must be",
    "fit {data} --out new --device gpu": "device 'gpu' can't be used",
    "fit {data} --out taken --resume": "taken is in use",
    "fit {data} --out .": "the current folder",
    "simulate {tank} {log} --context 5 --out new.csv --device cuda:99": "can't be used",
    "train-offline {model} --core router": "fitted already",
    "evaluate {run} --gif taken/kept.csv": "ends in .gif",
    "export {run} --out taken/kept.csv": "ends in .onnx",
    "export {model} --out new.onnx --part policy": "no trained policy",
    "sweep Pendlum-v1 --out new": "did you mean Pendulum-v1",
    "simulate {tank} {data} --context 5 --out new.csv": "space is",
    "sweep --out new": "ENV is required",
    "sweep Pendulum-v1 --out taken": "taken is in use",
    "sweep Pendulum-v1 --out new --grid stepz=1,2": "'stepz'",
    "sweep Pendulum-v1 --out new --grid core.memory=4,0": "memory must be",
    "sweep Pendulum-v1 --out new --seeds 1 x": "'x'",
    "envs Pendulum-v1": "not listed",
}


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake_is_named(cli, line):
    Path("taken").mkdir()
    for name in ("kept.csv", "kept.json"):
        Path("taken", name).write_text("mine")
    assert MISTAKES[line] in cli.refused(line)


def test_a_malformed_command_line_has_its_own_status(cli):
    assert (cli("train").status, cli("train Pendlum-v1").status) == (2, 1)


def test_an_unsupported_space(cli, tmp_path):
    Path("camera.py").write_text(
        "from gymnasium.spaces import Box\nfrom agent_tasks import Homing\n"
        "def make(): return Homing(Box(0, 1, (64, 64, 3)))"
    )
    assert "image" in cli.refused("train camera:make").lower()


@pytest.mark.parametrize("command", ["collect --steps 50", "train --real-steps 50"])
@pytest.mark.parametrize(("failure", "status"), [("OSError", 1), ("KeyboardInterrupt", 130)])
def test_real_steps_survive_a_stop(cli, own_env, command, failure, status):
    outcome = cli(f"{command} plant:make --out kept --env-kwargs at=14 failure={failure}")
    assert outcome.status == status and "13 real steps are saved in kept" in outcome.err
    assert ".rollouts" not in outcome.err
    folder = "kept" if command.startswith("collect") else "kept/rollouts"
    assert wm.Rollouts.load(folder).lengths.tolist() == [10, 3]


def test_a_crash_in_the_users_code_shows_only_their_frames(cli, own_env):
    text = cli("collect plant:make --steps 5 --out kept --env-kwargs at=1").err
    assert 'plant.py", line 10, in fail' in text and "collecting.py" not in text
    assert text.splitlines()[-1].startswith("error: ZeroDivisionError: the pump stalled")


def test_a_full_traceback_on_request(cli, monkeypatch):
    monkeypatch.setenv("WORLDMODEL_TRACEBACK", "1")
    with pytest.raises(wm.InputError):
        cli("train Pendlum-v1")
