"""Rewards, terminations and the defences against a model's errors."""

import numpy as np
import pytest

import worldmodel as wm
from agent_tasks import Homing, fitted


@pytest.fixture(scope="module")
def timid():
    """A model of a curved system that has seen only small actions."""
    rng = np.random.default_rng(0)
    env = Homing(push=lambda action: np.sin(8 * action[0]))
    return wm.fit(wm.collect(env, 300, lambda _: rng.uniform(-0.2, 0.2, 1), 0), updates=120, lags=0)


def first_step(model, action, **settings):
    envs = wm.ImaginedVectorEnv(model, 30, sample=False, **settings)
    before, _ = envs.reset(seed=0)
    return before, *envs.step(np.full((30, 1), action))


def nothing(observations, actions, next_observations):
    return np.zeros(len(actions))


def test_a_reward_only_at_the_goal_is_paid_there_and_nowhere_else():
    envs = wm.ImaginedVectorEnv(fitted(Homing(goal=2.5, length=20), 200, 800), 500)
    envs.reset(seed=0)
    after, rewards, terminated, _, _ = envs.step(np.ones((500, 1)))
    assert terminated.sum() > 5 and np.mean(terminated == (after[:, 0] > 2.5)) > 0.97
    np.testing.assert_allclose(rewards, terminated, atol=0.1)


def test_a_reward_function_gets_the_step_in_the_datas_units(timid):
    before, after, rewards, *_ = first_step(timid, 0.1, reward=lambda x, a, y: (y - x + a)[:, 0])
    np.testing.assert_allclose(rewards, (after - before)[:, 0] + 0.1, atol=1e-6)


def test_the_penalty_is_the_models_disagreement(timid):
    before, after, rewards, *_ = first_step(timid, 1.0, reward=nothing, penalty=2.0, start="reset")
    expected = timid.disagreement(np.stack([before, after], 1), np.ones((30, 1, 1)))[:, 0]
    np.testing.assert_allclose(rewards, -2 * expected, rtol=1e-3)


def test_disagreement_truncates_steps_that_leave_the_data(timid):
    known = -first_step(timid, 0.1, reward=nothing, penalty=1.0)[2]
    *_, terminated, truncated, _ = first_step(timid, 1.0, max_disagreement=2 * known.max())
    assert truncated.mean() > 0.8 and not terminated.any()
    assert not first_step(timid, 0.1, max_disagreement=2 * known.max())[4].any()


def test_the_range_penalty_starts_at_the_datas_edge():
    data = wm.collect(Homing(length=2), 100, seed=0)
    model = wm.fit(data, updates=1, lags=0)
    _, after, rewards, *_ = first_step(model, 1.0, reward=nothing, range_penalty=3.0)
    edge = max(episode.observations[:-1].max() for episode in data)
    beyond = (after[:, 0] - edge).clip(min=0) / data.flat_observations.std()
    assert beyond.any() and not beyond.all()
    np.testing.assert_allclose(rewards, -3 * beyond, atol=1e-3)


def test_angles_stay_on_their_circle():
    model = fitted("Pendulum-v1", updates=1)
    envs = wm.ImaginedVectorEnv(model, 8)
    envs.reset(seed=0)
    for _ in range(50):
        observations = envs.step(np.ones((8, 1)))[0]
        np.testing.assert_allclose(np.hypot(*observations.T[:2]), 1, atol=1e-4)
