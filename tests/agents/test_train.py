import json
import pickle
import random
import shutil
from importlib.metadata import version

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import stats
from stable_baselines3 import SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import worldmodel as wm
import worldmodel_agents as wa
from agent_tasks import BRIEF, Homing, shifted
from worldmodel_agents.schedule import round_ends

PROBES = np.float32([[-2], [-0.5], [1], [2]])


def actions(policy):
    return policy.predict(PROBES, deterministic=True)[0]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    made, folder = [], tmp_path_factory.mktemp("run")

    def factory(length):
        made.append(Homing(length=length))
        return made[-1]

    settings = {"rounds": 2, "imagined_steps": 6000, "fit_kwargs": {"updates": 240}}
    return wa.train(factory, 205, out=folder, env_kwargs={"length": 10}, **settings), made, folder


def test_it_learns_and_imagination_predicts_the_return(trained):
    run = trained[0]
    assert type(run.policy) is wa.LookaheadSAC
    assert run.evaluation.mean > -2  # the best is about -0.8, and doing nothing gives -10
    assert run.imagined.mean == pytest.approx(run.evaluation.mean, abs=0.7)
    assert set(run.imagined.lengths) == {10}


def test_a_quick_run_learns():
    run = wa.train(Homing, 400, effort="quick", rounds=1, fit_kwargs={"updates": 100})
    assert run.evaluation.mean > -2
    assert run.metrics["settings"]["effort"] == "quick"
    assert run.metrics["rounds"][0]["imagined_steps"] < 25_000


def test_the_budget_is_kept_and_evaluation_has_its_own_instance(trained):
    run, (training, testing), _ = trained
    assert len(training.actions) == run.rollouts.steps == 205
    assert testing.seeds == list(range(1000, 1020)) and len(testing.actions) == 200
    assert training.closed and testing.closed


def test_the_folder(trained):
    run, _, folder = trained
    metrics = json.loads((folder / "metrics.json").read_text())
    assert metrics == run.metrics
    assert metrics["gap"] == run.imagined.mean - run.evaluation.mean
    assert metrics["real_return"] == run.evaluation.mean
    assert metrics["versions"]["torch"] == version("torch")
    assert metrics["settings"]["env_kwarg_names"] == ["length"]
    assert len(metrics["training_episodes"]["returns"]) == 20  # the 21st is unfinished
    events = EventAccumulator(str(folder / "tensorboard")).Reload().Scalars("round/imagined_return")
    assert [event.step for event in events] == [each["real_steps"] for each in metrics["rounds"]]
    np.testing.assert_array_equal(actions(SAC.load(folder / "policy.zip")), actions(run))


def test_load_run_never_unpickles(trained, monkeypatch):
    run, _, folder = trained
    for module, name in [(pickle, "loads"), (cloudpickle, "loads"), (torch, "load")]:
        monkeypatch.delattr(module, name)
    loaded = wa.load_run(folder)
    np.testing.assert_array_equal(actions(loaded), actions(run))
    again = wa.evaluate(loaded, Homing, env_kwargs=run.env_kwargs)
    assert again.mean == run.evaluation.mean == loaded.evaluation.mean


def test_load_run_names_what_is_wrong(trained, tmp_path):
    with pytest.raises(wm.InputError, match="no trained policy"):
        wa.load_run(tmp_path)
    folder = shutil.copytree(trained[2], tmp_path / "copy")
    (folder / "metrics.json").write_text("{")
    with pytest.raises(wm.InputError, match=r"metrics\.json is damaged"):
        wa.load_run(folder)


class Mine(TD3):
    def __init__(self, **arguments):
        super().__init__(**arguments)


def test_a_class_with_the_users_arguments(tmp_path):
    own = {"tau": 0.3, "policy_kwargs": {"net_arch": [7], "activation_fn": torch.nn.Tanh}}
    run = wa.train(Homing, 30, algo=Mine, algo_kwargs=own, eval_episodes=0, out=tmp_path, **BRIEF)
    assert type(run.policy) is Mine and run.policy.tau == 0.3
    assert run.policy.action_noise is not None and run.policy.actor.mu[0].out_features == 7
    with pytest.raises(wm.InputError, match=r"Mine.*same algo"):
        wa.load_run(tmp_path)
    np.testing.assert_array_equal(actions(wa.load_run(tmp_path, algo=Mine)), actions(run))


def test_evaluation_informs_nothing_and_a_seed_repeats():
    quick = BRIEF | {"rounds": 2, "algo_kwargs": {"learning_starts": 0}}
    env = Homing()
    bare = wa.train(env, 40, seed=1, eval_episodes=0, **quick)
    assert len(env.actions) == 40 and bare.evaluation is None and not env.closed
    np.testing.assert_array_equal(actions(wa.train(Homing, 40, seed=1, **quick)), actions(bare))
    assert (actions(wa.train(Homing, 40, seed=2, eval_episodes=0, **quick)) != actions(bare)).all()


def test_global_state_is_left_as_found(tmp_path):
    def snapshot():
        numpy_state = np.random.get_state()  # noqa: NPY002
        return (
            random.getstate(),
            (numpy_state[1].tolist(), numpy_state[2]),
            torch.get_rng_state().tolist(),
            torch.get_num_threads(),
            torch.distributions.Distribution._validate_args,
        )

    torch.set_num_threads(2)
    try:
        before = snapshot()
        wa.train(Homing, 30, eval_episodes=1, out=tmp_path, **BRIEF)
        wa.evaluate(wa.load_run(tmp_path), Homing, 1, deterministic=False)
        assert snapshot() == before
    finally:
        torch.set_num_threads(1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"real_steps": 0}, "real_steps"),
        ({"seed": -1}, "seed"),
        ({"effort": "thorough"}, "'quick' or 'normal'"),
        ({"algo": "sacc"}, "'sac'"),
        ({"algo": "dqn"}, "DQN can't choose Box actions. Use LookaheadSAC"),
        ({"core": "lstm"}, "simplex"),
        ({"eval_episodes": -1}, "eval_episodes"),
        ({"eval_max_steps": 0}, "eval_max_steps"),
        ({"rounds": 0}, "rounds"),
        ({"real_share": 2}, "real_share"),
        ({"real_share": 0.5, "algo": "ppo"}, "no replay buffer"),
        ({"polish": False}, "polish"),
        ({"memory": "yes"}, "memory"),
        ({"collect_with": "luck"}, "planner"),
        ({"callback": 3}, "callback"),
        ({"device": "abacus"}, "device"),
        ({"horizn": 3}, "horizon"),
        ({"algo_kwargs": {"gama": 0.9}}, "gama"),
        ({"algo_kwargs": {"policy_kwargs": {"width": 3}}}, "width"),
        ({"fit_kwargs": {"updates": 0}}, "updates"),
        ({"env_kwargs": {"length": 3}}, "cannot pass length"),
        ({"out": __file__}, "in use"),
    ],
)
def test_mistakes_are_refused_before_any_step(arguments, words, tmp_path):
    env = Homing()
    with pytest.raises(wm.InputError, match=words) as caught:
        wa.train(env, **{"real_steps": 50, "out": tmp_path / "run"} | arguments)
    assert "\n" not in str(caught.value)
    assert not env.seeds and not list(tmp_path.iterdir())


def test_unsupported_environments_are_refused():
    with pytest.raises(wm.InputError, match="unbounded"):
        wa.train(Homing(action_space=spaces.Box(-np.inf, np.inf, (1,))))
    with pytest.raises(wm.InputError, match="VectorEnv"):
        wa.train(gym.make_vec("CartPole-v1", 2))


def test_evaluate_gives_students_interval_and_refuses_other_spaces(trained):
    result = trained[0].evaluation
    expected = stats.ttest_1samp(result.returns, 0).confidence_interval()
    assert result.interval == pytest.approx(tuple(expected))
    assert wa.evaluate(trained[0], Homing, 1).interval is None
    with pytest.raises(wm.InputError, match="action_space"):
        wa.evaluate(trained[0], shifted)


def test_a_gif_shows_the_first_episode(tmp_path):
    class Idle:
        def predict(self, observation, **_):
            return np.zeros(1), None

    path = tmp_path / "films" / "cell.gif"
    wa.evaluate(Idle(), "worldmodel/FitzHughNagumo-v0", 2, max_steps=7, gif=path)
    with Image.open(path) as film:
        assert (film.format, film.n_frames) == ("GIF", 7)
    with pytest.raises(wm.InputError, match="in use"):
        wa.evaluate(Idle(), "worldmodel/FitzHughNagumo-v0", gif=path)
    with pytest.raises(wm.InputError, match="rgb_array"):
        wa.evaluate(Idle(), Homing, gif=tmp_path / "other.gif")


@given(st.integers(2, 10**6), st.none() | st.integers(1, 50), st.sampled_from(["quick", "normal"]))
def test_rounds_rise_to_exactly_the_budget(real_steps, rounds, effort):
    ends = round_ends(real_steps, effort, rounds)
    sizes = np.diff([0, *ends])
    assert ends[-1] == real_steps and sizes.min() > 0
    assert len(ends) <= rounds if rounds else effort == "quick" or sizes.max() <= 250


def test_the_environments_arguments_are_never_written(tmp_path):
    def factory(password):
        return Homing()

    secret = {"password": "hunter2"}
    run = wa.train(factory, 30, eval_episodes=1, out=tmp_path, env_kwargs=secret, **BRIEF)
    assert run.env_kwargs == secret and (tmp_path / "report.html").exists()
    assert not [f for f in tmp_path.rglob("*") if f.is_file() and b"hunter2" in f.read_bytes()]


def test_the_report_and_an_open_tensorboard_show_who_is_at_fault(tmp_path):
    board, shown = EventAccumulator(str(tmp_path / "tensorboard")), []

    def look(agent, record):
        if (tmp_path / "tensorboard").exists():
            shown.append([event.step for event in board.Reload().Scalars("round/horizon")])

    settings = BRIEF | {"rounds": 4, "explore": 0}
    wa.train(Homing, 80, eval_episodes=1, out=tmp_path, on_round=look, **settings)
    assert shown == [[20], [20, 40], [20, 40, 60]]
    wanted = {"round/dynamics_error", "round/reward_error", "round/termination_error"}
    wanted |= {"round/real_return", "round/imagined_return", "train/critic_loss", "train/entropy"}
    assert wanted <= set(board.Reload().Tags()["scalars"])
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "Error in the reward" in page and "SB3: entropy" in page


def test_piped_output_gets_a_line_now_and_then(monkeypatch, capsys):
    monkeypatch.setattr("worldmodel_agents.runs.progress._LINE_SECONDS", 0)
    wa.train(Homing, 40, eval_episodes=0, **BRIEF | {"rounds": 2})
    assert capsys.readouterr().err.splitlines()[-1].startswith("40 of 40 real steps: real return")
    wa.train(Homing, 40, eval_episodes=0, progress=False, **BRIEF)
    assert not capsys.readouterr().err


def test_a_policy_trained_under_vec_normalize_gets_normalised_observations():
    far = Homing(spaces.Box(90, 110, (1,), np.float32), lambda x: np.float32([100 + x]))
    envs = VecNormalize(DummyVecEnv([lambda: far]))
    policy = SAC("MlpPolicy", envs, learning_starts=100, seed=0).learn(50)
    episode = wa.evaluate(policy, far, 1).rollouts[0]
    expected = policy.predict(envs.normalize_obs(episode.observations[:-1]), deterministic=True)[0]
    np.testing.assert_allclose(episode.actions, expected, atol=1e-5)
