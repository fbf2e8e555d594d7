import json

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import batch_space, iterate
from hypothesis import given
from hypothesis import strategies as st

from worldmodel.common.errors import InputError
from worldmodel.data.spaces import NO_ACTIONS, Codec, action_codec

SIMPLE = [
    spaces.Box(-1, 1, (2, 3)),
    spaces.Box(-np.inf, np.inf, (2,), np.float64),
    spaces.Box(-np.inf, np.inf, (1,), np.float16),
    spaces.Box(0, 1, (), np.float32),
    spaces.Box(0, 255, (4,), np.uint8),
    spaces.Box(-(2**30), 2**30, (2,), np.int32),
    spaces.Box(0, 1, (2,), np.bool_),
    spaces.Discrete(3, start=-1),
    spaces.Discrete(1),
    spaces.MultiDiscrete([[2, 3], [4, 1]], start=[[0, -1], [5, 2]]),
    spaces.MultiBinary((2, 2)),
]
SPACES = st.recursive(
    st.sampled_from(SIMPLE),
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)
        | st.lists(parts, min_size=1, max_size=3).map(
            lambda found: spaces.Dict(list(zip("zab", found, strict=False)))
        )
    ),
    max_leaves=5,
)


@pytest.mark.parametrize("space", SIMPLE, ids=str)
def test_one_member_round_trips(space):
    space.seed(0)
    member, codec = space.sample(), Codec(space)
    decoded = codec.decode(codec.encode(member, 0))
    assert decoded in space
    np.testing.assert_array_equal(decoded, member, strict=True)


@given(SPACES, st.integers(0, 99))
def test_layout_is_gymnasiums(space, seed):
    batched, codec = batch_space(space, 4), Codec(space)
    batched.seed(seed)
    values = batched.sample()
    flat = codec.encode(values, 1)
    np.testing.assert_array_equal(
        flat, [spaces.flatten(space, v) for v in iterate(batched, values)]
    )
    np.testing.assert_array_equal(codec.low, spaces.flatten_space(space).low)
    np.testing.assert_array_equal(codec.high, spaces.flatten_space(space).high)
    assert data_equivalence(codec.decode(flat), values, exact=True)
    assert len(set(codec.names)) == codec.size


@given(SPACES, st.integers(0, 99), st.sampled_from([1, 1e3, 1e300]))
def test_any_row_decodes_to_a_member(space, seed, scale):
    codec = Codec(space)
    assert codec.decode(scale * np.random.default_rng(seed).normal(size=codec.size)) in space


@given(SPACES)
def test_json_round_trip(space):
    codec = Codec(space)
    read = Codec.from_json(json.loads(json.dumps(codec.to_json(), allow_nan=False)))
    assert (read.space, read.names, read.dtype) == (space, codec.names, codec.dtype)


def test_column_kinds_and_names():
    space = spaces.Dict(
        a=spaces.Box(0, 5, (1,), np.int16), b=spaces.Discrete(2, start=4), c=spaces.Box(0, 1, (2,))
    )
    codec = Codec(space)
    assert codec.names == ["a", "b=4", "b=5", "c_0", "c_1"]
    assert codec.integer.tolist() == [True, False, False, False, False]
    assert (codec.one_hot, codec.dtype) == ([(1, 3)], np.float32)
    assert Codec(spaces.Discrete(2), ["gear"]).names == ["gear=0", "gear=1"]


def test_the_widest_integers_do_not_wrap():
    codec = Codec(spaces.Box(-np.inf, np.inf, (2,), np.int64))
    assert np.sign(codec.decode(np.array([1e30, -1e30]))).tolist() == [1, -1]


def test_results_are_fresh_and_unclipped():
    codec, values = Codec(spaces.Box(0, 1, (1,), np.float64)), np.array([[2.0], [0.5]])
    flat = codec.encode(values, 1)
    assert flat.tolist() == [[2.0], [0.5]]
    assert not np.shares_memory(flat, values)
    assert not np.shares_memory(codec.decode(flat, clip=False), flat)


def test_a_trailing_axis_of_one_is_optional():
    for space in (spaces.Discrete(2), spaces.Box(0, 1, (1,))):
        codec = Codec(space)
        np.testing.assert_array_equal(codec.encode([[0, 1]], 2), codec.encode([[[0], [1]]], 2))
    assert Codec(NO_ACTIONS).encode(np.zeros((2, 5, 0)), 2).shape == (2, 5, 0)


@pytest.mark.parametrize(
    ("space", "values", "message"),
    [
        (spaces.Box(0, 1, (2,)), [[0, 0], [0, np.nan]], r"'observation_1' is NaN at index \[1\]"),
        (spaces.Box(0, 1, (2,)), [[0, 1e60]], "finite float32"),
        (spaces.Box(0, 1, (2,)), [[0, 0, 0]], r"shape \(1, 3\); its space needs \(n, 2\)"),
        (spaces.Discrete(3, start=-1), [2], "from -1 to 1"),
        (spaces.Discrete(3), [0.5], "whole number"),
        (spaces.MultiBinary(1), [2], "from 0 to 1"),
        (spaces.Dict(a=spaces.Discrete(2)), {"b": [0]}, "'a' is missing"),
        (spaces.Tuple([spaces.Discrete(2)] * 2), ([0], [0, 1]), "differ in length"),
    ],
)
def test_bad_values(space, values, message):
    with pytest.raises(InputError, match=message):
        Codec(space).encode(values, 1)


@pytest.mark.parametrize(
    ("make", "space", "message"),
    [
        (Codec, spaces.Dict(eye=spaces.Box(0, 255, (32, 32, 3))), r"\['eye'\] is an image"),
        (Codec, spaces.Box(0, 1, (64, 64)), "image"),
        (Codec, spaces.Text(5), "Text"),
        (Codec, spaces.Discrete(10**12), "columns"),
        (
            action_codec,
            spaces.Box(np.float32([0, 0]), np.float32([1, np.inf])),
            "'action_1' is unb",
        ),
        (action_codec, spaces.Dict(a=spaces.Discrete(2)), "Dict actions"),
    ],
)
def test_unsupported_spaces(make, space, message):
    with pytest.raises(InputError, match=message):
        make(space)


@pytest.mark.parametrize(
    "space",
    [
        {"type": "Box", "shape": [10**12], "dtype": "float32", "low": [0], "high": [1]},
        {"type": "MultiBinary", "n": 10**12},
        {"type": "Unknown"},
    ],
)
def test_absurd_stored_spaces(space):
    with pytest.raises(InputError, match="stored space is invalid"):
        Codec.from_json({"space": space, "role": "observation", "names": [], "elements": []})
