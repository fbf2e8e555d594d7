import gymnasium as gym
import numpy as np
import pytest

import worldmodel as wm
import worldmodel_agents as wa
from agent_tasks import BRIEF, Homing
from heater import following, run


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    task = wa.Tracking(model, ["heat"], {"valve": (0.1, 0.9)}, {"valve": 0.05})
    wa.train_offline(task, effort="quick", out=(out := tmp_path_factory.mktemp("tracking")))
    return out


def test_a_tracking_policy_follows_the_setpoint_under_a_load(folder):
    heat, _, valve = run(following(wa.load_run(folder).controller(), 46), 200, load=2)
    assert np.abs(heat[100:] - 46).mean() < 0.3
    assert np.abs(np.diff(valve, prepend=0.5)).max() <= 0.05


def test_its_export_acts_the_same(folder, tmp_path):
    runtime, trained = pytest.importorskip("onnxruntime"), wa.load_run(folder)
    wa.export_onnx(trained, tmp_path / "policy.onnx")
    session = runtime.InferenceSession(tmp_path / "policy.onnx")
    state = np.zeros((1, session.get_inputs()[-1].shape[1]))

    def law(t, reading, last):
        rows = {"observation": reading, "setpoint": [46], "disturbances": [1], "last_action": last}
        given = {name: np.float64([row]) for name, row in rows.items()} | {"state": state}
        action, state[:] = session.run(None, given)
        return action

    ours = run(following(trained.controller(), 46, lambda t: 1.0), 40)
    np.testing.assert_allclose(run(law, 40), ours, atol=1e-3)


def test_a_tracking_task_refuses_what_it_settles(model):
    with pytest.raises(wm.InputError, match="the task settles it"):
        wa.train_offline(wa.Tracking(model, ["heat"]), horizon=5)


def test_disturbances_reach_imagination_the_planner_and_the_report(model, tmp_path):
    env = wm.ImaginedEnv(model, disturbances=[[4.0]], sample=False)
    env.reset(seed=0)
    for _ in range(60):
        heat, *_, info = env.step([0.5])
    assert heat[0] == pytest.approx(36, abs=0.5) and info["disturbances"] == [4]

    planner = wa.Planner(
        model, lambda _, __, after: -abs(after[:, 0] - 40), samples=256, iterations=4
    )
    cold, warm = (planner.predict([40.0], disturbances=[d])[1].plans.mean() for d in (4.0, -4.0))
    assert cold > warm


class Oven(gym.Env):
    """The hotter, the better it pays. Full power would take it to 100."""

    observation_space, action_space = gym.spaces.Box(0, 200, (1,)), gym.spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.heat, self.age = 50.0, 0
        return np.float32([self.heat]), {}

    def step(self, action):
        self.heat, self.age = self.heat + (100 * action[0] - self.heat) / 10, self.age + 1
        return np.float32([self.heat]), float(self.heat), False, self.age == 100, {}


def test_training_keeps_the_limits_while_it_explores(tmp_path):
    limits = {"observation": (None, 65), "action": (0.1, 0.9)}
    trained = wa.train(
        Oven,
        600,
        eval_episodes=1,
        out=tmp_path,
        effort="quick",
        limits=limits,
        rates={"action": 0.05},
    )
    judged = wa.evaluate(wa.load_run(tmp_path), Oven, 1).rollouts
    for episode in trained.rollouts + judged:
        assert np.abs(np.diff(episode.actions, axis=0)).max() <= 0.05
        assert 0.1 <= episode.actions.min() <= episode.actions.max() <= 0.9
    assert 58 < trained.rollouts.flat_observations.max() < 65
    assert 58 < judged.flat_observations[-1, 0] < 66


@pytest.mark.parametrize("memory", [False, True])
def test_an_exported_policy_keeps_its_rate(tmp_path, memory):
    runtime = pytest.importorskip("onnxruntime")
    trained = wa.train(Homing, 40, eval_episodes=0, rates={"action": 0.01}, memory=memory, **BRIEF)
    wa.export_onnx(trained, tmp_path / "policy.onnx")
    session = runtime.InferenceSession(tmp_path / "policy.onnx")
    given = {each.name: np.zeros((2, each.shape[1]), np.float32) for each in session.get_inputs()}
    action = session.run(None, given | {"last_action": np.float32([[np.nan], [-1]])})[0]
    free = trained.predict(np.float32([0]), deterministic=True)[0]
    np.testing.assert_allclose(action[:, 0], [free[0], -0.99], atol=1e-4)
