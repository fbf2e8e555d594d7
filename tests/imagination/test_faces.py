"""The Gymnasium faces of the simulator."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

import worldmodel as wm
from agent_tasks import ACTIONS, OBSERVATIONS, Homing, fitted, with_actions


@pytest.fixture(scope="module")
def model():
    return fitted(Homing())


@pytest.mark.parametrize("settings", [{}, {"latent": True, "penalty": 1.0, "start": "both"}])
def test_gymnasiums_checker(model, settings):
    check_env(wm.ImaginedEnv(model, **settings), skip_render_check=True)


@pytest.mark.parametrize(
    "env",
    [Homing(*pair) for pair in OBSERVATIONS.values()] + [*map(with_actions, ACTIONS.values())],
    ids=[*OBSERVATIONS, *ACTIONS],
)
def test_observations_are_members_of_every_kind_of_space(env):
    model = fitted(env, updates=1, steps=60)
    single, vector = wm.ImaginedEnv(model), wm.ImaginedVectorEnv(model, 5)
    assert (single.observation_space, single.action_space) == (
        env.observation_space,
        env.action_space,
    )
    for face in (single, vector):
        face.action_space.seed(0)
        assert face.reset(seed=0)[0] in face.observation_space
        for _ in range(12):
            assert face.step(face.action_space.sample())[0] in face.observation_space


def test_the_mean_follows_the_real_system(model):
    envs = wm.ImaginedVectorEnv(model, 50, sample=False, start="reset")
    before, _ = envs.reset(seed=0)
    actions = np.linspace(-1, 1, 50)[:, None]
    after, rewards, *_ = envs.step(actions)
    np.testing.assert_allclose(after, before + 0.5 * actions, atol=0.1)
    np.testing.assert_allclose(rewards, -np.abs(after[:, 0]), atol=0.35)


def test_the_two_faces_agree(model):
    single, vector = wm.ImaginedEnv(model), wm.ImaginedVectorEnv(model, 1)
    assert single.reset(seed=2)[0] == vector.reset(seed=2)[0][0]
    for action in np.linspace(-1, 1, 10)[:, None]:
        for one, batch in zip(single.step(action)[:4], vector.step(action[None]), strict=False):
            assert one == batch[0]


def test_a_seed_repeats_and_another_differs(model):
    def episode(seed):
        envs = wm.ImaginedVectorEnv(model, 4, horizon=3)
        return [envs.reset(seed=seed), *(envs.step(np.ones((4, 1))) for _ in range(6))]

    assert data_equivalence(episode(1), episode(1), exact=True)
    assert not data_equivalence(episode(1), episode(2))


def test_the_step_after_an_end_only_resets(model):
    envs = gym.wrappers.vector.RecordEpisodeStatistics(
        wm.ImaginedVectorEnv(model, 4, horizon=2, start="reset")
    )
    envs.reset(seed=0)
    steps = [envs.step(np.ones((4, 1))) for _ in range(5)]
    assert [step[3].all() for step in steps] == [False, True, False, False, True]
    assert not steps[2][1].any() and np.isin(steps[2][0], model.starts.first).all()
    assert steps[4][4]["episode"]["l"].tolist() == [2] * 4


def test_a_reset_mask_leaves_the_others_alone(model):
    envs = wm.ImaginedVectorEnv(model, 4)
    before, _ = envs.reset(seed=0)
    mask = np.array([True, False, True, False])
    after, _ = envs.reset(options={"reset_mask": mask})
    np.testing.assert_array_equal((after != before)[:, 0], mask)


def test_mistakes(model):
    for settings, words in [
        ({"horizon": 0}, "horizon"),
        ({"start": "middle"}, "anywhere"),
        ({"penalty": -1}, "penalty"),
        ({"range_penalty": np.nan}, "range_penalty"),
        ({"max_disagreement": 0}, "max_disagreement"),
        ({"reward": 1}, "reward must be callable"),
    ]:
        with pytest.raises(wm.InputError, match=words):
            wm.ImaginedEnv(model, **settings)
    envs = wm.ImaginedVectorEnv(model, 2)
    with pytest.raises(wm.InputError, match="reset"):
        envs.step(np.zeros((2, 1)))
    envs.reset()
    for actions, words in [(np.zeros((3, 1)), "Give 2"), (np.full((2, 1), np.nan), "NaN")]:
        with pytest.raises(wm.InputError, match=words):
            envs.step(actions)


def test_a_pickled_copy_goes_on_as_the_original_does(model):
    env = wm.ImaginedEnv(model, horizon=100)
    env.reset(seed=0)
    for _ in range(4):
        env.step([0.3])
    twin = pickle.loads(pickle.dumps(env))
    np.testing.assert_equal(*([each.step([-0.2]) for _ in range(5)] for each in (env, twin)))


def test_a_worker_process_simulates_as_this_one_does(model):
    env = wm.ImaginedEnv(model)
    workers = gym.vector.AsyncVectorEnv([lambda: env])
    try:
        assert workers.reset(seed=1)[0][0] == env.reset(seed=1)[0]
        for _ in range(5):
            assert workers.step(np.full((1, 1), 0.4))[0][0] == env.step([0.4])[0]
    finally:
        workers.close()


def test_an_episode_starts_from_a_given_observation_or_history(model):
    env, history, actions = wm.ImaginedEnv(model, sample=False), [[0.5], [0.75]], [[0.5]]
    assert env.reset(options={"start": [0.5]})[0] == pytest.approx([0.5])
    steps = []
    for options in (
        {"start": history, "actions": actions},
        {"start": model.observe([history], [actions])},
    ):
        assert env.reset(seed=0, options=options)[0] == pytest.approx([0.75])
        steps.append(env.step([-1.0])[0])
    assert steps[0] == steps[1] == pytest.approx([0.25], abs=0.1)
    envs = wm.ImaginedVectorEnv(model, 3)
    np.testing.assert_allclose(envs.reset(options={"start": [0.5]})[0], 0.5, atol=1e-6)
    for face in (env, envs):
        with pytest.raises(wm.InputError, match=r"'start'.*not 'begin'"):
            face.reset(options={"begin": [0.5]})


def test_environments_have_their_own_spaces_and_take_a_list_of_seeds(model):
    assert wm.ImaginedEnv(model).action_space is not wm.ImaginedEnv(model).action_space
    envs = wm.ImaginedVectorEnv(model, 3)
    first, again, other = (envs.reset(seed=seeds)[0] for seeds in ([1, 2, 3], [1, 2, 3], [1, 2, 4]))
    assert (first == again).all() and (first != other).any()
