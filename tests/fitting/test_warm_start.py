"""An update keeps what the earlier model knew, or says what it can't keep."""

import numpy as np
import pytest

import worldmodel as wm
from worldmodel.fitting.warm_start import with_replay

BRIEF = {"updates": 80, "horizon": 2}


def record(seed, reach, heater=0.0):
    """A saturating plant whose input stays within `reach`. Its reward is the squared state."""
    rng = np.random.default_rng(seed)
    u, x = rng.uniform(-1, 1, (10, 80, 2)) * [reach, heater], np.zeros((10, 81, 1))
    for t in range(80):
        x[:, t + 1] = 0.7 * x[:, t] + np.tanh(2 * u[:, t, :1]) + u[:, t, 1:]
    return wm.Rollouts.from_arrays(x, u, x[:, 1:, 0] ** 2)


def errors(model, data):
    """The mean errors in the observation and in the reward."""
    x, u, rewards = (np.stack([episode[part] for episode in data]) for part in range(3))
    future = model.rollout(model.observe(x[:, :1]), u)
    gaps = future.observations.numpy() - x[:, 1:], future.rewards.numpy() - rewards
    return np.array([np.abs(gap).mean() for gap in gaps])


@pytest.fixture(scope="module")
def old():
    return wm.fit(record(0, 1), "gru", members=1, lags=1, updates=200, horizon=2)


def test_narrow_data_leaves_the_rest_of_the_range_as_it_was(old):
    new, wide = wm.fit(record(1, 0.05), warm_start=old, **BRIEF), record(2, 1)
    assert (new.core, new.architecture) == (old.core, old.architecture)
    assert (errors(new, wide) < 1.5 * errors(old, wide)).all()
    assert errors(old, wide)[0] < 0.05


def test_wider_data_is_learned_and_the_old_range_is_kept(old):
    new = wm.fit(record(1, 4), warm_start=old, **BRIEF)
    assert errors(new, record(2, 4))[0] < errors(old, record(2, 4))[0] / 3
    assert errors(new, record(2, 1))[0] < 0.1


def test_an_input_that_begins_to_move_is_learned_beside_the_old_samples(old):
    with pytest.warns(wm.DataWarning, match=r"action\S*1.* learned anew"):
        new = wm.fit(record(1, 0.05, heater=1), warm_start=old, updates=200, horizon=2)
    assert errors(new, record(2, 1))[0] < 0.1 and errors(new, record(2, 0.05, 1))[0] < 0.1


def test_old_steps_that_the_new_data_holds_are_not_added_twice(old):
    assert with_replay(record(0, 1)[:7] + record(1, 1), old).steps == 1600


@pytest.mark.parametrize("change", [{"lags": 3}, {"members": 2}, {"core": "router"}])
def test_another_architecture_is_refused_by_name(old, change):
    with pytest.raises(wm.InputError, match=f"warm_start has {next(iter(change))}="):
        wm.fit(record(1, 1), warm_start=old, **change)


def test_other_columns_are_refused_by_name(old):
    other = wm.Rollouts.from_arrays(np.zeros((1, 9, 2)), np.zeros((1, 8, 2)), np.zeros((1, 8)))
    with pytest.raises(wm.InputError, match="observation columns"):
        wm.fit(other, warm_start=old)
