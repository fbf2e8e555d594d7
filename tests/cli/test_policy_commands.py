"""train, train-offline, evaluate, and collect with a policy."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import worldmodel as wm
import worldmodel_agents as wa


def test_train_writes_its_folder(shared):
    folder = shared.path("run")
    names = {"model", "policy.zip", "metrics.json", "report.html", "rollouts", "tensorboard"}
    assert names <= {path.name for path in folder.iterdir()}
    run = wa.load_run(folder)
    assert run.rollouts.steps == 30 and run.evaluation.lengths.tolist() == [10] * 3


def test_train_takes_a_new_folder_and_the_users_settings(cli, own_env):
    Path("runs/make-1").mkdir(parents=True)
    out = cli.ok(
        "train plant:make --real-steps 20 --rounds 1 --eval-episodes 0 --core gru --algo td3 "
        "--algo-kwargs gamma=0.5 {quick}"
    )
    run = wa.load_run("runs/make-2")
    assert "Trained TD3 from 20 real steps" in out and "not measured" in out
    assert "Model's verdict: none, since no real steps were held out" in out
    assert (run.model.core.name, run.policy.gamma) == ("gru", 0.5)


def test_evaluate_repeats_the_runs_own_evaluation(cli, shared):
    before, run = cli.files(shared.path("run")), wa.load_run(shared.path("run"))
    out = cli.ok("evaluate {run} --episodes 3")
    assert f"Real return:     {run.evaluation}\n" in out and "95% interval" in out
    assert f"Gap:             {run.imagined.mean - run.evaluation.mean:+.4g} " in out
    assert str(run.evaluation) not in cli.ok("evaluate {run} --episodes 3 --env-kwargs g=20")
    assert cli.files(shared.path("run")) == before


def test_evaluate_imports_only_what_the_user_names(cli, own_env):
    cli.ok("train plant:make --real-steps 20 --rounds 1 --eval-episodes 0 --out run {quick}")
    del sys.modules["plant"]
    assert "give it with --env" in cli.refused("evaluate run")
    assert "plant" not in sys.modules
    assert "2 episodes" in cli.ok("evaluate run --episodes 2 --env plant:make")


def test_evaluate_never_falls_back_on_an_environments_defaults(cli, shared):
    shutil.copytree(shared.path("run"), "run")
    Path("run/settings.toml").unlink()
    assert "g, max_episode_steps; give" in cli.refused("evaluate run --episodes 3")
    real = str(wa.load_run("run").evaluation)
    assert real in cli.ok("evaluate run --episodes 3 --env {pendulum}")


def test_evaluate_films_an_episode(cli, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")
    cli.ok("evaluate {run} --episodes 2 --gif film.gif")
    with Image.open("film.gif") as film:
        assert 5 <= film.n_frames <= 11


def test_export_gives_the_policy_or_the_model(cli, shared):
    onnxruntime = pytest.importorskip("onnxruntime")
    cli.ok("export {run} --out policy.onnx")
    session, seen = onnxruntime.InferenceSession("policy.onnx"), np.float32([[0.6, 0.8, -1]])
    expected = wa.load_run(shared.path("run")).predict(seen, deterministic=True)[0]
    found = session.run(None, {session.get_inputs()[0].name: seen})[0]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    cli.ok("export {run} --part model --out step.onnx")
    inputs = onnxruntime.InferenceSession("step.onnx").get_inputs()
    assert "action" in {each.name for each in inputs}


def test_collect_follows_a_policy_in_its_own_environment(cli, shared):
    cli.ok("collect Pendulum-v1 --steps 20 --out data --policy {run} --deterministic")
    data, run = wm.Rollouts.load("data"), wa.load_run(shared.path("run"))
    assert data.lengths.tolist() == [10, 10]
    chosen = run.predict(data[0].observations[:-1], deterministic=True)[0]
    np.testing.assert_allclose(data[0].actions, chosen, atol=1e-5)


def test_train_offline_from_logged_rewards(cli):
    assert "Real return:     not measured" in cli.ok("train-offline {data} --out run {quick}")
    assert "give one with --env" in cli.refused("evaluate run")
    assert "2 episodes" in cli.ok("evaluate run --episodes 2 --env {pendulum}")


def test_train_offline_from_a_model_and_a_reward_function(cli, own_env):
    cli.ok("train-offline {tank} --reward-function plant:reward --penalty 0.5 --imagined-steps 128")
    metrics = json.loads(Path("runs/offline-1/metrics.json").read_text())
    assert metrics["settings"]["penalty"] == 0.5 and metrics["imagined_return"] < 0
