"""The choice of lags and of memory, and that the core then learns what to keep."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from scipy import signal

import worldmodel as wm
from worldmodel.fitting import choose_memory


def plant(numerator, denominator, noise=0.0, hold=1, steps=3000):
    rng = np.random.default_rng(0)
    inputs = np.repeat(rng.uniform(-1, 1, steps // hold + 1), hold)[: steps + 1]
    true = signal.lfilter(numerator, denominator, inputs)
    seen = true + noise * true.std() * rng.normal(size=len(true))
    return wm.Rollouts.from_arrays([seen[:, None]], [inputs[:-1, None]])


def cued(delay, seed=0, episodes=200):
    """The first observation says which action is paid at the last step. Two columns are noise."""
    rng = np.random.default_rng(seed)
    x, u = rng.normal(size=(episodes, delay + 2, 4)), rng.choice([-1.0, 1.0], (episodes, delay + 1))
    x[..., :2], rewards, ends = 0, np.zeros_like(u), np.zeros(u.shape, bool)
    x[:, 0, 0], x[:, delay, 1] = rng.choice([-1, 1], episodes), 1
    rewards[:, -1], ends[:, -1] = u[:, -1] == x[:, 0, 0], True
    return wm.Rollouts.from_arrays(x, u[..., None], rewards, ends)


@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_an_exact_linear_plant_gets_one_lag_less_than_its_order(order):
    memory = choose_memory(plant([0, 1], np.poly([0.8, -0.7, 0.5, -0.6][:order])))
    assert (memory.lags, memory.horizon) == (order - 1, 0)


@pytest.mark.parametrize("dead_time", [6, 45])
@pytest.mark.parametrize("hold", [1, 10])
def test_a_dead_time_is_covered(dead_time, hold):
    memory = choose_memory(plant([0] * (dead_time + 1) + [1], [1, -0.9], 0.01, hold))
    assert dead_time <= memory.lags <= dead_time + 32
    assert dead_time <= memory.steps <= 2 * dead_time


@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1"])
def test_a_fully_observed_task_needs_none(env):
    assert choose_memory(wm.collect(env, 1000, seed=0)) == (0, 0, 0)


@pytest.mark.parametrize("steps", [300, 1000])
def test_a_robots_kinematics_are_not_taken_for_memory(steps):
    pytest.importorskip("mujoco")
    assert choose_memory(wm.collect("Reacher-v5", steps, seed=1)).steps == 0


def test_lags_that_only_mimic_curvature_are_dropped():
    pytest.importorskip("mujoco")
    assert choose_memory(wm.collect("Reacher-v5", 8000, seed=0)) == (0, 0, 0)


def test_a_hidden_velocity_needs_a_step_or_two():
    angle = gym.spaces.Box(-1, 1, (2,))
    env = gym.wrappers.TransformObservation(gym.make("Pendulum-v1"), lambda seen: seen[:2], angle)
    memory = choose_memory(wm.collect(env, 1000, seed=0))
    assert 1 <= memory.steps <= memory.lags <= 4


def test_noise_on_a_slow_plant_asks_for_lags_and_a_long_horizon():
    memory = choose_memory(plant([0, 1], np.poly([0.995, 0.9]), noise=0.1, hold=100))
    assert memory.lags >= 8 and memory.horizon >= 64


@pytest.mark.parametrize("delay", [3, 20, 50])
def test_a_cue_that_only_the_reward_shows_is_found(delay):
    assert choose_memory(cued(delay))[:2] == (0, delay)


def test_the_core_learns_to_keep_a_cue():
    model, test = wm.fit(cued(20), effort="quick", members=1, horizon=1), cued(20, seed=1)
    x, u = (np.stack([episode[part] for episode in test]) for part in (0, 1))
    state = model.observe(x[:, :-1], u[:, :-1])
    paid, other = (model.rollout(state, torch.tensor(sign * x[:, :1, :1])) for sign in (1, -1))
    assert model.preprocessor.lags == 0
    assert (paid.rewards > other.rewards + 0.3).float().mean() >= 0.95
