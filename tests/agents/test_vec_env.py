import numpy as np
import pytest
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecCheckNan, VecMonitor, VecNormalize

import worldmodel as wm
import worldmodel_agents as wa
from agent_tasks import Homing, fitted, shifted


@pytest.fixture(scope="module")
def model():
    return fitted(Homing())


@pytest.fixture(scope="module")
def shifted_model():
    return fitted(shifted())


def test_sb3s_checker_accepts_the_single_face(model):
    check_env(wm.ImaginedEnv(model))


def test_one_environment_agrees_with_the_single_face(model):
    ours, single = wa.ImaginedVecEnv(model, 1, horizon=4), wm.ImaginedEnv(model, horizon=4)
    ours.seed(3)
    assert ours.reset()[0] == single.reset(seed=3)[0]
    for action in np.linspace(-1, 1, 10, dtype=np.float32)[:, None]:
        observations, rewards, dones, infos = ours.step(action[None])
        observation, reward, _, truncated, _ = single.step(action)
        assert (rewards[0], dones[0]) == (np.float32(reward), truncated)
        if truncated:
            assert infos[0]["terminal_observation"] == observation
            observation, _ = single.reset()
        assert observations[0] == observation


def test_many_environments_agree_with_the_vector_face(model):
    ours, vector = wa.ImaginedVecEnv(model, 7), wm.ImaginedVectorEnv(model, 7)
    ours.seed(5)
    np.testing.assert_array_equal(ours.reset(), vector.reset(seed=5)[0])
    for actions in np.random.default_rng(0).uniform(-1, 1, (9, 7, 1)):
        (observations, rewards, *_), theirs = ours.step(actions), vector.step(actions)
        np.testing.assert_array_equal(observations, theirs[0])
        np.testing.assert_allclose(rewards, theirs[1], rtol=1e-6)


def test_only_the_horizon_is_marked_as_a_time_limit():
    envs = wa.ImaginedVecEnv(fitted(Homing(goal=1.0), updates=150), 64, horizon=2)
    envs.seed(0)
    envs.reset()
    envs.step(np.ones((64, 1)))
    _, _, dones, infos = envs.step(np.ones((64, 1)))
    ends = np.array([info["terminal_observation"][0] for info in np.array(infos)[dones]])
    cut = np.array([info["TimeLimit.truncated"] for info in infos])
    assert not cut[~dones].any()
    assert cut[dones][ends < 0.7].all() and (ends < 0.7).any()
    assert not cut[dones][ends > 1.3].any() and (ends > 1.3).any()


def test_a_seed_is_used_once_and_arrays_are_fresh(model):
    envs = wa.ImaginedVecEnv(model, 8)
    envs.seed(1)
    first = envs.reset()
    kept = first.copy()
    assert not np.array_equal(envs.reset(), kept)
    envs.step(np.ones((8, 1)))
    np.testing.assert_array_equal(first, kept)
    envs.seed(1)
    np.testing.assert_array_equal(envs.reset(), kept)


def test_attributes_and_sb3s_wrappers(model):
    envs = wa.ImaginedVecEnv(model, 4)
    assert not envs.has_attr("action_masks")
    envs.set_attr("label", "x")
    assert envs.get_attr("label", [0, 2]) == ["x", "x"]
    wrapped = VecNormalize(VecMonitor(VecCheckNan(envs, raise_exception=True)))
    _, lengths = evaluate_policy(PPO("MlpPolicy", wrapped), wrapped, 4, return_episode_rewards=True)
    assert lengths == [10] * 4


@pytest.mark.parametrize("algo", [PPO, A2C, SAC, TD3, DQN])
def test_stock_algorithms_train(algo, model, shifted_model):
    envs = wa.ImaginedVecEnv(shifted_model if algo is DQN else model, 16)
    agent = algo("MlpPolicy", wa.adapt(envs) if algo is DQN else envs, seed=0)
    if algo is PPO:
        agent = PPO("MlpPolicy", envs, n_steps=8, seed=0)
    before = agent.policy.parameters_to_vector()
    after = agent.learn(256).policy.parameters_to_vector()
    assert np.isfinite(after).all() and (after != before).any()


def test_zero_based_actions_are_refused_with_the_remedy(shifted_model):
    envs = wa.ImaginedVecEnv(shifted_model, 32)
    assert envs.action_space == shifted().action_space
    with pytest.raises(wm.InputError, match=r"adapt\(env\)"):
        PPO("MlpPolicy", envs, n_steps=2, seed=0).learn(64)
    with pytest.warns(UserWarning, match=r"adapt\(env\)"):
        envs.step(np.zeros(32, int))


@pytest.mark.filterwarnings("error:SB3 numbers")
def test_a_policy_from_adapted_imagination_works_on_the_adapted_real_environment(shifted_model):
    envs = wa.adapt(wa.ImaginedVecEnv(shifted_model, 64))
    agent = PPO("MlpPolicy", envs, 5e-3, 8, 256, 4, gamma=0.8, seed=0).learn(8000)
    real = shifted()
    mean, _ = evaluate_policy(agent, wa.adapt(real), 10, warn=False)
    assert mean > -5 and {-1, 1} <= set(real.actions)
