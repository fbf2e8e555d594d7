from dataclasses import replace

import numpy as np
import pytest

import worldmodel as wm
import worldmodel_agents as wa
from agent_tasks import Homing

BRIEF = {"imagined_steps": 64, "fit_kwargs": {"updates": 20, "horizon": 2, "lags": 0}}
LEARN = {"imagined_steps": 8000, "fit_kwargs": {"updates": 100, "horizon": 2, "lags": 0}}


@pytest.fixture(scope="module")
def log():
    return wm.collect(Homing(), 600, seed=0)


@pytest.fixture(scope="module")
def model(log):
    return wm.fit(replace(log, flat_rewards=None), **LEARN["fit_kwargs"])


def test_logged_rewards_give_a_good_policy(log, tmp_path):
    run = wa.train_offline(log, out=tmp_path, **LEARN)
    assert run.metrics["settings"]["penalty"] > 0 and run.metrics["real_steps"] == 0
    assert wa.evaluate(wa.load_run(tmp_path), Homing).mean > -2.5


def test_a_reward_function_sets_a_new_goal(model):
    def near_one(observations, actions, next_observations):
        return -np.abs(next_observations[:, 0] - 1)

    run = wa.train_offline(model, near_one, imagined_steps=8000)
    ends = [episode.observations[-1, 0] for episode in wa.evaluate(run, Homing, 5).rollouts]
    assert ends == pytest.approx([1] * 5, abs=0.3)


def test_the_default_penalty_follows_the_rewards_scale(model):
    def penalty(scale):
        run = wa.train_offline(model, lambda x, *_: scale * x[:, 0], imagined_steps=64)
        return run.metrics["settings"]["penalty"]

    assert penalty(1000) == pytest.approx(1000 * penalty(1), rel=1e-3)


def test_the_penalty_keeps_the_policy_near_the_data():
    rng = np.random.default_rng(0)
    timid = wm.collect(
        Homing(push=lambda action: np.sin(8 * action[0])),
        600,
        lambda _: rng.uniform(-0.3, 0.3, 1),
        seed=0,
    )
    model = wm.fit(timid, **LEARN["fit_kwargs"])

    def largest_push(penalty):
        run = wa.train_offline(model, lambda x, a, y: a[:, 0], penalty, imagined_steps=8000)
        return run.predict(np.float32([[-1], [0], [1]]), deterministic=True)[0].max()

    assert largest_push(None) < 0.6 < 0.8 < largest_push(0)


def test_mistakes(log, model):
    unlabelled = replace(log, flat_rewards=None)
    idle = wm.Rollouts.from_arrays([np.zeros((9, 1))], None, [np.zeros(8)])
    for data, arguments, words in [
        (unlabelled, {}, "no rewards"),
        (model, {"fit_kwargs": None}, "no rewards"),
        ("log.csv", {}, "Rollouts or a WorldModel"),
        (idle, {}, "no actions"),
        (log, {"reward": 3}, "must be a function"),
        (log, {"reward": lambda *_: 1.0}, "a finite number for each"),
        (log, {"explore": 5}, "explore would have no effect"),
        (log, {"curiosity": False}, "curiosity would have no effect"),
        (log, {"on_round": print}, "on_round would have no effect"),
        (model, {"reward": print}, "fit_kwargs would have no effect"),
        (log, {"penalty": -1}, "penalty"),
        (log, {"fit_kwargs": {"members": 1}}, "ensemble"),
        (log, {"out": __file__}, "in use"),
    ]:
        with pytest.raises(wm.InputError, match=words):
            wa.train_offline(data, **BRIEF | arguments)
