from collections import deque

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import SAC

import worldmodel as wm
import worldmodel_agents as wa
from agent_tasks import BRIEF, Homing
from worldmodel_agents.policy.diagnosis import is_aimless


class Sliding(Homing):
    """The action is a force, and the speed is hidden."""

    def __init__(self):
        super().__init__(push=self.accelerate, length=25)

    def reset(self, *, seed=None, options=None):
        self.speed = 0.0
        return super().reset(seed=seed)

    def accelerate(self, action):
        self.speed = 0.95 * self.speed + 0.2 * float(action[0])
        return self.speed


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    settings = {"rounds": 1, "imagined_steps": 8000, "fit_kwargs": {"updates": 100}}
    return wa.train(Sliding, 400, eval_episodes=5, out=folder, real_share=0.1, **settings), folder


@pytest.mark.parametrize("seed", range(2))
def test_a_run_takes_memory_only_where_the_data_needs_it(seed):
    def angle_only():
        env, space = gym.make("Pendulum-v1"), gym.spaces.Box(-1, 1, (2,))
        return gym.wrappers.TransformObservation(env, lambda x: x[:2], space)

    def dead_time():
        pipe = deque([0.0] * 6, 7)
        return Homing(push=lambda action: pipe.append(action[0]) or 0.2 * pipe[0], length=150)

    def takes_memory(env):
        brief = BRIEF | {"fit_kwargs": {"updates": 1}, "eval_episodes": 0, "eval_max_steps": 2}
        run = wa.train(env, 300, seed, **brief)
        assert (run.model.preprocessor.lags > 0) == (run.agent.memory is not None)
        return run.agent.memory is not None

    assert takes_memory(angle_only) and takes_memory(dead_time)
    assert not any(map(takes_memory, ("Pendulum-v1", "CartPole-v1", "Acrobot-v1")))


def test_the_data_says_when_there_is_nothing_to_aim_for():
    tasks = "MountainCarContinuous-v0", "Acrobot-v1", "Pendulum-v1", "CartPole-v1"
    assert [is_aimless(wm.collect(env, 100, seed=0)) for env in tasks] == [True, True, False, False]


def test_a_policy_with_memory_brakes_in_time(trained):
    run = trained[0]
    assert run.metrics["settings"]["memory"] is True
    assert max(np.abs(episode.observations[-8:]).max() for episode in run.evaluation.rollouts) < 0.3


def test_the_saved_wrapper_serves_sb3s_own_file(trained):
    run, folder = trained
    loaded = wa.load_run(folder)
    assert wa.evaluate(loaded, Sliding, 5).mean == run.evaluation.mean
    stock = wa.evaluate(SAC.load(folder / "policy.zip"), loaded.wrap(Sliding), 5)
    assert stock.mean == pytest.approx(run.evaluation.mean, rel=1e-4)


def test_the_wrapper_gives_the_latent_state_that_imagination_gives(trained):
    model, settings = trained[0].model, {"start": "reset", "sample": False}
    wrapped = wa.WithMemory(wm.ImaginedEnv(model, **settings), model)
    direct = wm.ImaginedEnv(model, latent=True, **settings)
    np.testing.assert_allclose(wrapped.reset(seed=0)[0], direct.reset(seed=0)[0], atol=1e-4)
    for action in np.float32([[1], [-1], [0.3], [-3]]):
        np.testing.assert_allclose(wrapped.step(action)[0], direct.step(action)[0], atol=2e-3)


def test_an_episode_start_clears_only_its_own_row(trained):
    run, now = trained[0], np.float32([[0.2], [0.2]])
    _, state = run.predict(now - 0.3, deterministic=True)
    actions, _ = run.predict(now, state, np.array([True, False]), deterministic=True)
    fresh, _ = run.predict(now[0], deterministic=True)
    assert actions[0] == pytest.approx(fresh, abs=1e-5) and actions[1] != pytest.approx(fresh)
