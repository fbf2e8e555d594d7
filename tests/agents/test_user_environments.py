"""`train` on the spaces and the habits that users' environments have."""

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import SAC
from stable_baselines3.common.env_checker import check_env

import worldmodel as wm
import worldmodel_agents as wa
from agent_tasks import ACTIONS, BRIEF, OBSERVATIONS, Failing, Homing, point, shifted, with_actions

LEARN = {"rounds": 1, "fit_kwargs": {"updates": 80, "lags": 0}, "eval_episodes": 10}


TASKS = {f"{name} observations": Homing(*pair) for name, pair in OBSERVATIONS.items()} | {
    f"{name} actions": with_actions(space) for name, space in ACTIONS.items()
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", TASKS)
def test_every_space_trains_and_gets_its_own_actions(name):
    env = TASKS[name]  # which asserts that each action is in its space
    adapted = wa.adapt(env)
    adapted.action_space.seed(0)
    check_env(adapted)
    small = {"n_steps": 4, "batch_size": 32} if "multi" in name else {"learning_starts": 64}
    run = wa.train(env, 40, eval_episodes=1, algo_kwargs=small, num_envs=8, **BRIEF)
    observation, _ = env.reset(seed=0)
    action, _ = run.predict(observation, deterministic=True)
    assert env.action_space.contains(action)
    batch, _ = run.predict(wm.ImaginedVectorEnv(run.model, 3).reset()[0])
    assert len(batch) == 3 and all(env.action_space.contains(each) for each in batch)


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_actions_that_start_at_minus_one(algo):
    run = wa.train(shifted, 300, algo=algo, imagined_steps=12_000, **LEARN)
    assert [run.predict(point(x), deterministic=True)[0] for x in (-1.5, 1.5)] == [1, -1]
    assert wa.evaluate(run.policy, shifted, 10).mean == run.evaluation.mean


def test_wild_scales_also_after_sb3s_load(tmp_path):
    def see(x):
        return {"tiny": np.array([1e-6 * x]), "others": np.array([7.0, 1e3 * np.cos(x) + 5e4])}

    space = spaces.Dict(
        tiny=spaces.Box(-np.inf, np.inf, (1,), np.float64),
        others=spaces.Box(-np.inf, np.inf, (2,), np.float64),
    )
    run = wa.train(Homing(space, see), 300, out=tmp_path, imagined_steps=8000, **LEARN)
    assert run.evaluation.mean > -3  # doing nothing gives about -10
    stock = SAC.load(tmp_path / "policy.zip")
    for x in (-1.5, 1.5):
        action, _ = stock.predict(see(x), deterministic=True)
        assert action == run.predict(see(x), deterministic=True)[0]
        assert action[0] * x < -0.5


def test_a_column_that_float32_blurs_is_named():
    env = Homing(spaces.Box(0, np.inf, (1,), np.float64), lambda x: np.array([1e9 + x]))
    with pytest.warns(UserWarning, match="too coarse for 'observation'"):
        wa.train(env, 40, eval_episodes=0, **BRIEF)


def test_episodes_of_one_step():
    run = wa.train(Homing(length=1), 300, imagined_steps=6000, **LEARN)
    assert run.policy.gamma == 0
    assert run.imagined.lengths.max() == 1
    assert run.predict(point(1.5), deterministic=True)[0] < -0.5
    assert run.predict(point(-1.5), deterministic=True)[0] > 0.5


def test_a_reward_only_at_the_goal():
    run = wa.train(Homing(goal=2.5, length=20), 600, imagined_steps=8000, **LEARN)
    assert run.evaluation.mean == 1
    assert run.imagined.mean == pytest.approx(1, abs=0.3)


def test_an_environment_that_never_ends():
    env = Homing(length=None)
    run = wa.train(env, 60, eval_episodes=2, eval_max_steps=25, **BRIEF | {"rounds": 3})
    assert run.rollouts.lengths.tolist() == [60]
    assert run.evaluation.capped == 2 and len(env.actions) == 60 + 2 * 25
    assert set(run.imagined.lengths) == {25}


def crash():
    raise OSError("the rig is unplugged")


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("failure", "kind", "words"),
    [
        (lambda: (point(np.nan), 0.0, False, False, {}), wm.InputError, "step 46.*NaN"),
        (lambda: (point(0), np.inf, False, False, {}), wm.InputError, "step 46.*reward is inf"),
        (crash, OSError, "unplugged"),
        (interrupt, KeyboardInterrupt, "45 real steps are saved"),
    ],
)
def test_a_failure_keeps_and_saves_the_steps(failure, kind, words, tmp_path):
    with pytest.raises(kind, match=words) as caught:
        wa.train(Failing(46, failure), 60, out=tmp_path, **BRIEF | {"rounds": 2})
    assert caught.value.rollouts.steps == wm.Rollouts.load(tmp_path / "rollouts").steps == 45


def test_a_failure_in_evaluation_keeps_the_policy(tmp_path):
    with pytest.raises(OSError, match="unplugged"):
        wa.train(Failing(45, crash), 40, out=tmp_path, **BRIEF)
    run = wa.load_run(tmp_path)
    assert run.rollouts.steps == 40 and run.evaluation is None
    assert len(wa.evaluate(run, Homing(), 2).returns) == 2


def test_curiosity_goes_further_than_random_actions():
    def reach(seed, curiosity):
        env = Homing(push=lambda action: 0.02 * action[0], length=None, goal=9)
        settings = BRIEF | {"rounds": 3, "fit_kwargs": {"updates": 30}, "curiosity": curiosity}
        run = wa.train(env, 300, seed, eval_episodes=0, eval_max_steps=2, **settings)
        assert [each["imagined_steps"] for each in run.metrics["rounds"]] == [0, 0, 192]
        return np.ptp(run.rollouts.flat_observations)

    curious, random = (sum(reach(seed, each) for seed in range(3)) for each in (True, False))
    assert curious > 1.5 * random
