import json
import pickle
import random
import shutil
import signal
from importlib.metadata import version

import cloudpickle
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import worldmodel as wm
import worldmodel_agents as wa
from run_tasks import TINY, Plant, train, unplug


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    """Drawing it takes longer than these runs do."""
    monkeypatch.setattr("worldmodel_agents.runs.run.write_report", lambda run, path: path.touch())


def outcome(run):
    networks = run.policy.policy, run.model.network
    return [[v.numpy() for v in n.state_dict().values()] for n in networks], list(run.rollouts)


def stop(env, out, **options):
    with pytest.raises(OSError, match="unplugged") as caught:
        train(env, out, **options)
    return caught.value


@pytest.fixture(scope="module")
def whole():
    return train(Plant(), None)


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stopped")
    stop(Plant(38), folder)
    return folder


@pytest.fixture
def folder(stopped, tmp_path):
    return shutil.copytree(stopped, tmp_path / "moved")


def test_a_run_that_is_stopped_again_and_again_ends_the_same(whole, tmp_path):
    # In the first round, at a round's end, while an episode is repeated, and at an episode's end.
    for at, steps in [(1, 0), (14, 13), (7, 16), (3, 16), (11, 20), (12, 31)]:
        error = stop(Plant(at), tmp_path, resume=True)
        assert wm.Rollouts.load(tmp_path / "rollouts").steps == error.rollouts.steps == steps
        assert f"The {steps} real steps are saved" in error.__notes__[-1]
    env = Plant()
    run = train(env, tmp_path, resume=True)
    np.testing.assert_equal(outcome(run), outcome(whole))
    assert len(env.actions) == 48 - 31 + 1
    assert [each["repeated_steps"] for each in run.metrics["resumes"]] == [3, 2, 6, 0, 1]
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("round/imagined_return")] == [16, 32, 48]


@pytest.mark.parametrize("at", [16, 17, 20])
def test_a_young_policys_long_episode_is_left_also_in_a_resumed_run(at, tmp_path, monkeypatch):
    monkeypatch.setattr("worldmodel_agents.policy.loop._SHORT_EPISODE", 5)
    stop(TimeLimit(Plant(at), 10), tmp_path, explore=0)
    resumed = train(TimeLimit(Plant(), 10), tmp_path, resume=True, explore=0)
    assert resumed.rollouts.lengths.tolist() == [10, 6] * 3
    whole = train(TimeLimit(Plant(), 10), None, explore=0)
    np.testing.assert_equal(outcome(resumed), outcome(whole))
    assert train(Plant(), None, explore=0).rollouts.lengths.tolist() == [10, 10, 10, 10, 8]
    late = train(TimeLimit(Plant(), 10), None, explore=0, real_steps=128, rounds=8)
    assert late.rollouts.lengths.tolist() == [10, 6] * 6 + [10, 10, 10, 2]


def test_episodes_that_can_terminate_stay_whole(monkeypatch):
    class Falling(Plant):
        def step(self, action):
            observation, reward, _, ended, info = super().step(action)
            return observation, reward, ended, False, info

    monkeypatch.setattr("worldmodel_agents.policy.loop._SHORT_EPISODE", 5)
    run = train(TimeLimit(Falling(), 20), None, explore=0)
    assert run.rollouts.lengths.tolist() == [10, 10, 10, 10, 8]


@pytest.mark.parametrize(
    "options",
    [
        {"algo": "td3", "memory": True},
        {"algo": "ppo", "algo_kwargs": {"n_steps": 4, "batch_size": 32, "use_sde": True}},
        {"collect_with": "planner", "core": "gru"},
    ],
)
def test_other_agents_end_the_same(options, tmp_path):
    stop(Plant(38), tmp_path, **options)
    resumed = train(Plant(), tmp_path, resume=True, **options)
    np.testing.assert_equal(outcome(resumed), outcome(train(Plant(), None, **options)))


def test_an_environment_that_draws_from_the_global_generators_repeats_too(tmp_path):
    def noise():
        return random.random() + np.random.rand() + torch.rand(()).item()  # noqa: NPY002

    stop(Plant(38, noise=noise), tmp_path)
    resumed = train(Plant(noise=noise), tmp_path, resume=True)
    np.testing.assert_equal(outcome(resumed), outcome(train(Plant(noise=noise), None)))


@pytest.mark.parametrize("start", [None, 0.5])
def test_a_real_plant_goes_on_in_a_new_episode_and_wastes_no_step(start, tmp_path):
    noise = np.random.default_rng(0).random
    first, second = Plant(38, noise=noise, start=start), Plant(noise=noise, start=start)
    stop(first, tmp_path)
    with pytest.warns(wm.DataWarning, match="did not repeat"):
        run = train(second, tmp_path, resume=True)
    assert run.rollouts.flat_actions[:, 0].tolist() == first.actions + second.actions
    assert run.rollouts.lengths.tolist() == [10, 10, 10, 7, 10, 1]
    assert second.actions[1] != first.actions[31]  # no old action follows a new observation
    assert run.metrics["resumes"] == [{"real_steps": 37, "repeated_steps": 0, "diverged": True}]
    assert run.metrics["training_episodes"]["real_steps"] == [10, 20, 30, 47]


def test_a_finished_run_is_returned_or_extended(whole, folder, tmp_path, monkeypatch):
    for module, name in [(pickle, "loads"), (cloudpickle, "loads"), (torch, "load")]:
        monkeypatch.delattr(module, name)
    finished, env = train(Plant(), folder, resume=True, seed=None), Plant()
    again = train(env, folder, resume=True)
    np.testing.assert_equal(outcome(again), outcome(whole))
    assert not env.actions and again.metrics == finished.metrics

    twin = shutil.copytree(folder, tmp_path / "twin")
    longer = train(env, folder, resume=True, real_steps=60)
    assert len(env.actions) == 12
    assert [each["real_steps"] for each in longer.metrics["rounds"]] == [16, 32, 48, 60]
    np.testing.assert_equal(list(longer.rollouts[:5]), list(whole.rollouts))
    np.testing.assert_equal(outcome(wa.load_run(folder)), outcome(longer))
    earlier = wa.load_run(folder / "earlier" / "48")
    assert earlier.metrics == finished.metrics
    np.testing.assert_equal(*(run.predict([0.3], deterministic=True) for run in (earlier, whole)))

    stop(Plant(6), twin, resume=True, real_steps=60)
    np.testing.assert_equal(outcome(wa.load_run(twin))[0], outcome(whole)[0])
    resumed = train(Plant(), twin, resume=True, real_steps=60)
    np.testing.assert_equal(outcome(resumed), outcome(longer))


class Wider(Plant):
    action_space = spaces.Box(-2, 2, (1,), np.float32)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"resume": False}, "in use by an earlier run.*resume=True"),
        ({"out": None}, "needs `out`"),
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"real_steps": 47}, "real_steps was 48 and is now 47"),
        ({"real_steps": 90, "algo": "td3"}, "settings: algo was 'LookaheadSAC' and is now 'TD3';"),
        ({"core": wm.Simplex(width=8)}, "core_settings.width"),
        ({"fit_kwargs": TINY["fit_kwargs"] | {"batch": 9}}, "fit_kwargs.batch was not set"),
        ({"env": Wider()}, "env was 'Plant' and is now 'Wider', action_space differs"),
        ({"env": Plant, "env_kwargs": {"start": 1}}, "env_kwargs.start"),
        ({"env": TimeLimit(Plant(), 5)}, "max_episode_steps"),
    ],
)
def test_changed_settings_are_refused_by_name(change, words, folder):
    def content():
        return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}

    before, started = content(), []
    with pytest.raises(wm.InputError, match=words):
        train(**{"env": Plant(1), "out": folder, "resume": True} | change, on_start=started.append)
    assert content() == before and not started


def test_a_folder_of_other_files_is_never_resumed(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(wm.InputError, match="in use"):
        train(Plant(1), tmp_path, resume=True)
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


def test_damage_is_named(folder):
    file = folder / "checkpoint" / "round-2" / "checkpoint.safetensors"
    whole = file.read_bytes()
    file.write_bytes(whole[:-9])
    with pytest.raises(wm.InputError, match="round-2 is damaged"):
        train(Plant(1), folder, resume=True)
    file.write_bytes(whole)
    shutil.rmtree(folder / "rollouts")
    with pytest.raises(wm.InputError, match=r"32 real steps.*hold 0"):
        train(Plant(1), folder, resume=True)


def test_an_unfinished_run_records_its_versions_and_warns_of_others(folder, monkeypatch):
    record = json.loads((folder / "record" / "run.json").read_text())
    assert record["versions"]["torch"] == version("torch") and not record["finished"]
    monkeypatch.setattr(
        "worldmodel_agents.runs.run_folder.versions", lambda: record["versions"] | {"torch": "9"}
    )
    with pytest.warns(wm.DataWarning, match="another version of torch"):
        stop(Plant(1), folder, resume=True)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.parametrize("fails", [False, True])
def test_a_diverged_policy_is_never_saved(fails, whole, folder):
    def spoil(agent, record):
        next(agent.algorithm.policy.parameters()).data[0] = np.nan
        if fails:
            unplug()

    with pytest.raises(wm.InputError, match=r"SAC diverged.*learning_rate") as caught:
        train(Plant(), folder, resume=True, on_round=spoil)
    assert "resume=True" not in caught.value.__notes__[-1]
    assert not (folder / "weights").exists() and not (folder / "policy.zip").exists()
    np.testing.assert_equal(outcome(train(Plant(), folder, resume=True)), outcome(whole))
