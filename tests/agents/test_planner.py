import numpy as np
import pytest

import worldmodel as wm
import worldmodel_agents as wa
from agent_tasks import ACTIONS, BRIEF, Homing, fitted, shifted, with_actions

SMALL = {"horizon": 4, "samples": 32}


@pytest.fixture(scope="module")
def model():
    return fitted(Homing())


def ends(planner, env):
    return [episode.observations[-1, 0] for episode in wa.evaluate(planner, env, 4).rollouts]


def test_it_follows_the_learned_reward_or_a_new_goal(model):
    assert ends(wa.Planner(model, **SMALL), Homing) == pytest.approx([0] * 4, abs=0.3)
    planner = wa.Planner(model, lambda x, a, y: -np.abs(y[:, 0] - 1), interval=2, **SMALL)
    assert ends(planner, Homing) == pytest.approx([1] * 4, abs=0.2)


def test_discrete_actions_in_a_batch():
    planner = wa.Planner(fitted(shifted()), **SMALL)
    assert planner.predict(np.float32([[-2], [2], [1.5]]))[0].tolist() == [1, -1, -1]


def test_nothing_is_earned_after_a_termination():
    planner = wa.Planner(fitted(Homing(goal=1.0), 120), lambda x, a, y: 3 + y[:, 0], horizon=8)
    assert planner.predict(np.float32([-1]))[0] > 0
    assert planner.predict(np.float32([0.9]))[0] < 0.3


@pytest.mark.parametrize("space", ACTIONS.values(), ids=ACTIONS)
def test_actions_are_members_of_every_kind_of_space(space):
    env = with_actions(space)  # which asserts that they are
    wm.collect(env, 3, wa.Planner(fitted(env, 1, 40), **SMALL))
    assert len(env.actions) == 43


def test_curiosity_leaves_the_data_and_a_penalty_keeps_to_it():
    rng, env = np.random.default_rng(0), Homing(push=lambda action: np.sin(8 * action[0]))
    model = wm.fit(
        wm.collect(env, 300, lambda _: rng.uniform(-0.2, 0.2, 1), 0), updates=120, lags=0
    )

    def size(**settings):
        planner = wa.Planner(model, lambda x, a, y: 0 * a, horizon=1, **settings)
        return np.abs(planner.predict(np.zeros((5, 1), np.float32))[0])

    assert size(penalty=1).max() < 0.3 and size(curiosity=1).min() > 0.7


def test_it_can_collect_for_train():
    settings = BRIEF | {"rounds": 2, "fit_kwargs": {"updates": 60}, "explore": 0}
    run = wa.train(Homing, 120, eval_episodes=0, collect_with="planner", **settings)
    explored, planned = (record["real_reward_per_step"] for record in run.metrics["rounds"])
    assert planned > explored / 2


def test_mistakes(model):
    silent = wm.fit(wm.Rollouts.from_arrays([np.eye(9, 1)], [np.eye(8, 1)]), updates=1, members=1)
    for given, settings, words in [
        ("model", {}, "WorldModel"),
        (model, {"horizon": 0}, "horizon"),
        (model, {"interval": 99}, "interval"),
        (model, {"reward": 1}, "function"),
        (silent, {}, "no rewards"),
        (silent, {"reward": print, "curiosity": 1}, "ensemble"),
    ]:
        with pytest.raises(wm.InputError, match=words):
            wa.Planner(given, **settings)


def test_a_run_guides_a_search_that_is_too_short_and_small_alone():
    def env():
        return Homing(length=30, push=lambda action: 0.3 * action[0])

    run = wa.train(env, 300, rounds=2, imagined_steps=8000, eval_episodes=0)
    starts = np.float32([[0], [1], [2]])
    values = run.agent.values(starts)
    # From 2 it takes 13 steps to get home, at a cost of 12.3, or 10.9 with the discount.
    assert values[0] - values[2] == pytest.approx(10.9, abs=3) and values[0] > values[1] > values[2]
    tiny = {"horizon": 1, "samples": 4, "iterations": 1}
    alone, guided = (wa.Planner(run.model, guide=guide, **tiny) for guide in (None, run))
    assert wa.evaluate(guided, env, 5).mean > wa.evaluate(alone, env, 5).mean + 0.5
