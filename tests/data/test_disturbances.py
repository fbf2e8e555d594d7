import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from worldmodel import InputError, Rollouts, collect
from worldmodel.data import open_data, open_replays


def counting():
    """Each step's disturbance is minus its observation."""
    series = [np.arange(6.0), np.arange(10.0, 14)]
    return Rollouts.from_arrays(
        series,
        [2 * values[:-1] for values in series],
        disturbances=[-values[:-1] for values in series],
        disturbance_names=["inlet"],
    )


def test_disturbances_stay_with_their_steps(tmp_path):
    first, rest = counting().split(0.3)
    (rest[::-1] + first).save(tmp_path / "saved")
    rollouts = Rollouts.load(tmp_path / "saved")
    assert rollouts.lengths.tolist() == [3, 3, 2]
    assert rollouts.disturbance_codec.names == ["inlet"]
    np.testing.assert_equal(rollouts.flat_inputs[:, 0], -2 * rollouts.flat_inputs[:, 1])
    for episode in rollouts:
        np.testing.assert_equal(episode.disturbances, -episode.observations[:-1])


def test_refusals():
    with pytest.raises(InputError, match="3 observations and 3 disturbances"):
        Rollouts.from_arrays([0.0, 1, 2], [0, 1], disturbances=[0, 1, 2])
    with pytest.raises(InputError, match="with disturbances and without"):
        counting() + Rollouts.from_arrays([0.0, 1], [0])
    with pytest.raises(InputError, match="no 'wind'"):
        collect("Pendulum-v1", 5, disturbances=["wind"])


@pytest.mark.parametrize(("same_row", "expected"), [(False, [7, 8]), (True, [8, 9])])
def test_a_table_times_them_as_actions(tmp_path, same_row, expected):
    (file := tmp_path / "log.csv").write_text("y,u,d\n1,4,7\n2,5,8\n3,6,9\n")
    rollouts = Rollouts.from_csv(file, "y", "u", disturbances="d", same_row_inputs=same_row)
    assert rollouts[0].disturbances[:, 0].tolist() == expected
    rollouts.save(tmp_path / "saved")
    codecs = rollouts.observation_codec, rollouts.action_codec, rollouts.disturbance_codec
    for source in (file, tmp_path / "saved"):
        (replay,) = open_replays(source, 1, *codecs, **rollouts.table)
        assert replay.disturbances[:, 0].tolist() == expected


def test_keys_of_a_dict_observation(tmp_path):
    def make():
        env = gym.make("Pendulum-v1", max_episode_steps=4)
        return gym.wrappers.TimeAwareObservation(env, flatten=False)

    whole = collect(make, 6, seed=0, out=tmp_path / "saved")
    arrays = [[getattr(e, name) for e in whole] for name in ("observations", "actions")]
    for rollouts in (
        collect(make, 6, seed=0, disturbances=["time"]),
        open_data(tmp_path / "saved", disturbances=["time"]),
        Rollouts.from_arrays(*arrays, None, None, whole.observation_space, disturbances=["time"]),
    ):
        assert rollouts.observation_space == spaces.Dict(obs=whole.observation_space["obs"])
        assert rollouts.flat_disturbances[:, 0].tolist() == [0, 1, 2, 3, 0, 1]
        np.testing.assert_equal(rollouts[1].observations["obs"], whole[1].observations["obs"])


def test_columns_of_a_box():
    rows = np.arange(9.0).reshape(3, 3)
    whole = Rollouts.from_arrays([rows], None, observation_names=["a", "b", "c"])
    rollouts = whole.with_disturbances("b")
    assert rollouts.observation_codec.names == ["a", "c"]
    assert rollouts[0].disturbances.tolist() == [[1], [4]]
    with pytest.raises(InputError, match="leave at least one"):
        whole.with_disturbances("a", "b", "c")
