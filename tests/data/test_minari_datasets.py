import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from worldmodel.common.errors import InputError
from worldmodel.common.notices import DataWarning
from worldmodel.data.collecting.collector import collect
from worldmodel.data.rollouts import Rollouts
from worldmodel.data.sources import open_data

minari = pytest.importorskip("minari")


@pytest.fixture(autouse=True)
def datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


@pytest.mark.filterwarnings("ignore:.*None")
def test_a_data_set_written_by_minari(tmp_path):
    env, buffers = gym.make("CartPole-v1", max_episode_steps=15), []
    for seed, actions in enumerate(([0] * 15, [0, 1] * 8)):
        observations, steps = [env.reset(seed=seed)[0]], []
        while not steps or not any(steps[-1][2:]):
            observation, *outcome, _ = env.step(actions[len(steps)])
            observations.append(observation)
            steps.append((actions[len(steps)], *outcome))
        columns = zip(
            ("actions", "rewards", "terminations", "truncations"),
            np.array(steps, object).T.tolist(),
            strict=True,
        )
        buffers.append(
            minari.data_collector.EpisodeBuffer(observations=observations, **dict(columns))
        )
    dataset = minari.create_dataset_from_buffers("lab/pole-v0", buffers, env=env)
    expected = [(b.observations, b.actions, b.rewards, b.terminations) for b in buffers]
    folder = tmp_path / "lab" / "pole-v0"
    for rollouts in (
        Rollouts.from_minari(dataset),
        open_data("lab/pole-v0"),
        open_data(folder),
        open_data(folder / "data"),
    ):
        np.testing.assert_equal([tuple(episode) for episode in rollouts], expected)
        assert rollouts.terminated.tolist() == [True, False]
        assert rollouts.observation_space == env.observation_space


def test_minari_reads_what_we_write():
    rollouts = collect("CartPole-v1", 45, seed=0)
    rollouts.to_minari("pole-v0")
    episodes = list(minari.load_dataset("pole-v0").iterate_episodes())
    for theirs, ours in zip(episodes, rollouts, strict=True):
        np.testing.assert_equal(
            (theirs.observations, theirs.actions, theirs.rewards, theirs.terminations), tuple(ours)
        )
        assert np.flatnonzero(theirs.terminations ^ theirs.truncations).tolist() == [
            len(theirs) - 1
        ]
    with pytest.raises(InputError, match="exists"):
        rollouts.to_minari("pole-v0")
    assert Rollouts.from_minari("pole-v0").steps == 45


@pytest.mark.parametrize(
    "actions",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([2, 3], start=[1, -1]),
        spaces.MultiBinary(2),
    ],
)
def test_nested_spaces_round_trip(actions):
    space = spaces.Dict(a=spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (2,))]), b=actions)
    batches = batch_space(space, 4), batch_space(actions, 3)
    for batch in batches:
        batch.seed(0)
    rollouts = Rollouts.from_arrays(
        *([batch.sample()] for batch in batches), [[1, 2, 3]], None, space, actions
    )
    rollouts.to_minari("nested-v0")
    read = Rollouts.from_minari("nested-v0")
    assert (read.observation_space, read.action_space) == (space, actions)
    np.testing.assert_equal(list(read), list(rollouts))


def test_refusals(tmp_path):
    rollouts = collect("CartPole-v1", 5, seed=0)
    with pytest.raises(InputError, match="not a Minari id"):
        rollouts.to_minari("pole")
    with pytest.raises(InputError, match="actions and rewards"):
        Rollouts.from_arrays([0, 1], [0]).to_minari("bare-v0")
    with pytest.raises(InputError, match="no local Minari data set"):
        Rollouts.from_minari("pole-v0")
    rollouts.to_minari("pole-v0")
    file = tmp_path / "pole-v0" / "data" / "metadata.json"
    file.write_text(
        json.dumps({k: v for k, v in json.loads(file.read_text()).items() if k != "action_space"})
    )
    with pytest.raises(InputError, match="does not store its spaces"):
        Rollouts.from_minari("pole-v0")


def test_a_failed_write_does_not_block_the_next(monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    rollouts = collect("CartPole-v1", 5, seed=0)
    with monkeypatch.context() as patch:
        patch.setattr("minari.dataset._storages.hdf5_storage.HDF5Storage.update_episodes", full)
        with pytest.raises(OSError, match="No space"):
            rollouts.to_minari("pole-v0")
    assert rollouts.to_minari("pole-v0").total_steps == 5


@pytest.mark.parametrize("key", ["arm/angle", "/angle"])
def test_a_slash_in_a_key_round_trips(key):
    space = spaces.Dict({key: spaces.Box(0, 9, (2,)), "arm": spaces.Discrete(3)})
    observations = {key: np.arange(6).reshape(3, 2), "arm": [0, 2, 1]}
    rollouts = Rollouts.from_arrays(observations, [0.0, 1.0], [1, 2], None, space)
    with pytest.raises(InputError, match="arrow"):
        rollouts.to_minari("arm-v0", data_format="hdf5")
    rollouts.to_minari("arm-v0")
    np.testing.assert_equal(list(Rollouts.from_minari("arm-v0")), list(rollouts))


@pytest.mark.filterwarnings("ignore:.*None")
def test_no_step_crosses_a_truncation():
    buffer = minari.data_collector.EpisodeBuffer(
        observations=np.array([0, 1, 2, 50, 51, 52, 53], np.float32)[:, None],
        actions=[0] * 6,
        rewards=[0.0] * 6,
        terminations=[False] * 5 + [True],
        truncations=[False, False, True, False, False, False],
    )
    dataset = minari.create_dataset_from_buffers(
        "cut-v0", [buffer], observation_space=spaces.Box(0, 99), action_space=spaces.Discrete(2)
    )
    with pytest.warns(DataWarning, match="1 truncations"):
        rollouts = Rollouts.from_minari(dataset)
    assert [e.observations[:, 0].tolist() for e in rollouts] == [[0, 1, 2], [51, 52, 53]]
    written = rollouts.to_minari("cut-v1").iterate_episodes()
    assert [e.truncations.tolist() for e in written] == [[False, True], [False, False]]
