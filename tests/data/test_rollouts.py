from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from worldmodel.common import storage
from worldmodel.common.errors import InputError
from worldmodel.data.rollouts import Rollouts

LENGTHS = st.lists(st.integers(1, 30), min_size=2, max_size=6)


def counting(lengths):
    """Episode i observes 100 i + t. Its actions and rewards repeat the observation."""
    series = [100.0 * i + np.arange(n + 1) for i, n in enumerate(lengths)]
    taken = [values[:-1] for values in series]
    return Rollouts.from_arrays(series, taken, taken, [np.arange(n) == n - 1 for n in lengths])


@given(LENGTHS, st.floats(0.01, 0.99))
def test_split_keeps_every_step_and_termination_once(lengths, fraction):
    whole = counting(lengths)
    first, rest = whole.split(fraction)
    assert min(first.steps, rest.steps) >= 1
    assert abs(first.steps - fraction * whole.steps) <= 1 + whole.steps / 8
    joined = first + rest
    np.testing.assert_array_equal(joined.flat_rewards, whole.flat_rewards)
    for episode in joined:
        np.testing.assert_array_equal(episode.observations[:-1], episode.actions)
        np.testing.assert_array_equal(episode.observations[1:], episode.actions + 1)
    flags = [np.concatenate([episode.terminations for episode in r]) for r in (joined, whole)]
    np.testing.assert_array_equal(*flags)


def test_split_cuts_one_record_but_prefers_an_episodes_end():
    assert [part.lengths.tolist() for part in counting([50]).split(0.8)] == [[40], [10]]
    assert [part.lengths.tolist() for part in counting([41, 9]).split(0.8)] == [[41], [9]]


def test_indexing():
    rollouts = counting([2, 3, 1])
    assert rollouts[-1].observations.tolist() == [[200], [201]]
    assert rollouts[[2, 0]].flat_observations[:, 0].tolist() == [200, 201, 0, 1, 2]
    assert (rollouts[1:].lengths.tolist(), len(rollouts[[]])) == ([3, 1], 0)
    with pytest.raises(IndexError):
        rollouts[3]


def test_joining_widens_ranges_and_refuses_other_systems():
    a, b = (Rollouts.from_arrays([0.0, 1, 2], actions) for actions in ([0, 1], [-3, 0]))
    assert (a + b).action_space == spaces.Box(-3, 1, (1,), np.float64)
    with pytest.raises(InputError, match="action spaces"):
        a + Rollouts.from_arrays([0.0, 1], None)
    with pytest.raises(InputError, match="same names"):
        a + Rollouts.from_arrays([0.0, 1], [0], observation_names=["level"])
    with pytest.raises(InputError, match="rewards"):
        a + counting([2])


@pytest.mark.parametrize(
    ("observations", "actions", "lengths", "size"),
    [
        ([np.zeros((4, 2)), np.zeros((3, 2))], [np.zeros((3, 1)), np.zeros(2)], [3, 2], 2),
        (np.zeros((2, 5, 3)), np.zeros((2, 4)), [4, 4], 3),
        (np.zeros((5, 3)), np.zeros((4, 2)), [4], 3),
        (np.zeros((2, 5)), np.zeros((2, 4)), [4, 4], 1),
        (np.zeros((5, 3)), None, [4], 3),
        (np.zeros(5), np.zeros(4), [4], 1),
        ([1, 2, 3], None, [2], 1),
    ],
)
def test_array_layouts(observations, actions, lengths, size):
    rollouts = Rollouts.from_arrays(observations, actions)
    assert (rollouts.lengths.tolist(), rollouts.observation_codec.size) == (lengths, size)
    assert rollouts.flat_rewards is None


def test_inferred_spaces_keep_precision():
    rollouts = Rollouts.from_arrays(np.array([1, 1 + 1e-12, 1e9]), np.array([2, 5]))
    assert rollouts[0].observations[1, 0] == 1 + 1e-12
    assert rollouts.observation_space == spaces.Box(-np.inf, np.inf, (1,), np.float64)
    assert rollouts.action_space == spaces.Box(2, 5, (1,), np.float64)
    assert Rollouts.from_arrays(np.zeros(3, np.float32), None).flat_observations.dtype == np.float32


def test_given_spaces():
    rollouts = Rollouts.from_arrays(
        [{"gear": [0, 1, 1], "speed": [0.0, 0.5, 1.5]}],
        [[-1, 1]],
        observation_space=spaces.Dict(gear=spaces.Discrete(2), speed=spaces.Box(0, 1, (1,))),
        action_space=spaces.Discrete(3, start=-1),
    )
    assert rollouts.flat_actions.tolist() == [[1, 0, 0], [0, 0, 1]]
    assert rollouts[0].observations["speed"].tolist() == [[0], [0.5], [1.5]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([np.zeros(4)], [np.zeros(4)]), "episode 0 has 4 observations and 4 actions"),
        ((np.zeros((50, 2)), np.zeros((50, 1))), "50 observations and 50 actions"),
        (([np.zeros(3)] * 2, [np.zeros(2)]), "2 episodes of observations and 1 of actions"),
        (([np.zeros(2), [0, np.nan]], None), r"episode 1: .* NaN at index \[1\]"),
        (([0.0, 1], [0], [np.inf]), "'reward' is inf"),
        (([0.0, 1, 2, 3], None, None, [0, 1, 0]), "terminates at step 1"),
        (([np.zeros((2, 2)), np.zeros((2, 3))], None), "episode 1: .* shape"),
        (([[1.0]], None), "no step"),
        (([], None), "no observations"),
        ((["a", "b"], None), "not arrays of numbers"),
        ((np.zeros((2, 9)), None), "ambiguous"),
        (([np.zeros((2, 1024))], [[0]]), "1,025 columns"),
    ],
)
def test_bad_arrays(arguments, message):
    with pytest.raises(InputError, match=message):
        Rollouts.from_arrays(*arguments)


def test_save_and_load(tmp_path):
    for i, saved in enumerate([counting([3, 1]), Rollouts.from_arrays([1.0, 2.0], None)]):
        saved.save(tmp_path / str(i))
        loaded = Rollouts.load(tmp_path / str(i))
        assert loaded.action_space == saved.action_space
        np.testing.assert_equal(list(loaded), list(saved))


def test_arrays_that_contradict_each_other_are_refused(tmp_path):
    counting([3]).save(tmp_path / "a")
    header, arrays = storage.read(tmp_path / "a", "rollouts")
    storage.write(tmp_path / "b", "rollouts", header, arrays | {"lengths": np.array([10**15])})
    with pytest.raises(InputError, match="do not fit together"):
        Rollouts.load(tmp_path / "b")


def test_format_version_1_still_opens():
    rollouts = Rollouts.load(Path(__file__).parent / "fixtures" / "rollouts-v1")
    assert rollouts.action_space == spaces.Discrete(3, start=-1)
    assert rollouts.observation_codec.names == ["level"]
    assert [[part.tolist() for part in episode] for episode in rollouts] == [
        [[[0.5], [1.5], [2.5]], [-1, 1], [0.25, 1.0], [False, True]],
        [[[7.0], [8.0]], [0], [-2.0], [False]],
    ]
