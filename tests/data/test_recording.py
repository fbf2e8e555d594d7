import random
import shutil

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode

from worldmodel.common import storage
from worldmodel.common.errors import InputError
from worldmodel.data.collecting.collector import collect
from worldmodel.data.rollouts import Rollouts


def left_by_a_kill(env, calls, folder, steps=90, **options):
    """All that is collected, and a copy of the folder from the policy's call number `calls`."""
    count = iter(range(1, 10**6))

    def policy(observation):
        if next(count) == calls:
            shutil.copytree(folder / "live", folder / "killed")
        return random.randrange(2)

    return collect(env, steps, policy, seed=0, out=folder / "live", **options), folder / "killed"


@pytest.mark.parametrize("env", ["CartPole-v1", "Blackjack-v1", "FrozenLake-v1"])
def test_the_folder_holds_every_step_at_once(env, tmp_path):
    rollouts, killed = left_by_a_kill(env, 51, tmp_path)
    kept = Rollouts.load(killed)
    assert kept.steps == 50
    np.testing.assert_equal(list(kept[:-1]), list(rollouts[: len(kept) - 1]))
    np.testing.assert_equal(list(Rollouts.load(tmp_path / "live")), list(rollouts))
    assert {file.suffix for file in (tmp_path / "live").iterdir()} == {".json", ".safetensors"}


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vectors_lanes_stay_apart_and_are_topped_up(mode, tmp_path):
    env = gym.make_vec("CartPole-v1", 4, "sync", {"autoreset_mode": mode})
    _, killed = left_by_a_kill(env, 150, tmp_path, 201)
    kept = Rollouts.load(killed)
    assert 130 < kept.steps <= 148 and Rollouts.load(tmp_path / "live").steps == 201
    collect(env, 201, seed=0, out=killed, resume=True)
    full = Rollouts.load(killed)
    np.testing.assert_equal(list(full[: len(kept)]), list(kept))
    assert full.steps == 201
    for episode in full:
        x, speed = episode.observations[:, :2].T
        np.testing.assert_allclose(np.diff(x), 0.02 * speed[:-1], atol=1e-6)


def test_a_step_costs_the_same_however_much_is_stored(tmp_path, monkeypatch):
    writes, write = [], storage.write
    monkeypatch.setattr(storage, "write", lambda *given: writes.append(write(*given)))
    assert len(collect("CartPole-v1", 2000, out=tmp_path / "data")) > 50
    assert len(writes) == 2


def test_a_log_cut_anywhere_gives_its_whole_steps_and_damage_is_refused(tmp_path):
    _, killed = left_by_a_kill("CartPole-v1", 4, tmp_path)
    (log,) = killed.glob("*.log")
    data, whole = log.read_bytes(), Rollouts.load(killed).flat_observations
    for size in range(0, len(data), 7):
        for padding in (b"", bytes(300)):
            log.write_bytes(data[:size] + padding)
            kept = Rollouts.load(killed)
            assert kept.steps == max(size // (len(data) // 4) - 1, 0)
            np.testing.assert_equal(kept.flat_observations, whole[: kept.steps + len(kept)])
    for place in (1, 30):
        log.write_bytes(data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :])
        with pytest.raises(InputError, match="damaged at byte 0"):
            Rollouts.load(killed)


def test_a_log_that_was_folded_in_is_not_read_twice(tmp_path):
    rollouts, killed = left_by_a_kill("CartPole-v1", 51, tmp_path)
    shutil.copy(next(killed.glob("*.log")), tmp_path / "live")
    np.testing.assert_equal(list(Rollouts.load(tmp_path / "live")), list(rollouts))


def test_resuming_adds_other_episodes_and_survives_a_second_kill(tmp_path):
    first = collect("CartPole-v1", 40, seed=0, out=tmp_path / "live", resume=True)
    more, killed = left_by_a_kill("CartPole-v1", 31, tmp_path, resume=True)
    assert (Rollouts.load(killed).steps, more.steps) == (70, 90)
    np.testing.assert_equal(list(more[: len(first)]), list(first))
    assert len({episode.observations[0].tobytes() for episode in more}) == len(more)
    assert collect("CartPole-v1", 60, out=tmp_path / "live", resume=True).steps == 90


def test_steps_of_another_environment_are_never_mixed_in(tmp_path):
    out = tmp_path / "data"
    collect("Pendulum-v1", 5, env_kwargs={"g": 3.25}, out=out)
    assert "3.25" not in (out / "rollouts.json").read_text()
    for env, resume, words in [
        ("Pendulum-v1", False, "in use.*resume=True"),
        (gym.make("Pendulum-v1", g=4), True, "env_kwargs.g"),
        ("CartPole-v1", True, "env was 'Pendulum-v1'"),
    ]:
        with pytest.raises(InputError, match=words):
            collect(env, 9, out=out, resume=resume)
    assert collect(gym.make("Pendulum-v1", g=3.25), 9, out=out, resume=True).steps == 9


def test_a_mistake_leaves_no_folder(tmp_path):
    for arguments in ({"steps": 0}, {"steps": 5, "policy": "random"}):
        with pytest.raises(InputError):
            collect("CartPole-v1", **arguments, out=tmp_path / "data")
    assert not list(tmp_path.iterdir())


def test_a_seed_repeats_a_policy_that_draws_from_the_global_generators():
    def draws():
        return random.random() + np.random.rand() + torch.rand(()).item()  # noqa: NPY002

    def states():
        return random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()  # noqa: NPY002

    def actions(seed):
        return collect("Pendulum-v1", 5, lambda _: draws() - 1.5, seed).flat_actions

    first, _, before = actions(0), draws(), states()
    assert (actions(0) == first).all() and (actions(1) != first).all()
    assert (actions(None) != actions(None)).all()
    np.testing.assert_equal(states(), before)
