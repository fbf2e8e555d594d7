import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import DQN, SAC, HerReplayBuffer

import worldmodel as wm
import worldmodel_agents as wa
from agent_tasks import LINE, Homing, point


class Reaching(Homing):
    def __init__(self, ends=False):
        keys = "observation", "achieved_goal", "desired_goal"
        super().__init__(spaces.Dict(dict.fromkeys(keys, LINE)), self.seen, length=15)
        self.ends = ends

    def seen(self, x):
        if not self.time:
            self.wanted = self.np_random.uniform(-2, 2)
        return {
            "observation": point(x),
            "achieved_goal": point(x),
            "desired_goal": point(self.wanted),
        }

    def compute_reward(self, achieved, desired, info):
        return -(np.abs(achieved - desired)[..., 0] > 0.15).astype(float)

    def step(self, action):
        seen, _, _, cut, info = super().step(action)
        reward = float(self.compute_reward(seen["achieved_goal"], seen["desired_goal"], info))
        return seen, reward, self.ends and not reward, cut, info


def test_a_sparse_goal_is_reached():
    run = wa.train(Reaching, 150, eval_episodes=20, effort="quick")
    assert sum(episode.rewards[-1] == 0 for episode in run.held_out) >= 17
    assert "compute_reward" in run.metrics["settings"]["reward"]


@pytest.mark.parametrize("ends", [False, True])
def test_imagination_draws_new_goals_and_pays_by_the_environments_rule(ends):
    real = Reaching(ends)
    data = wm.collect(real, 200, seed=0)
    env = wm.ImaginedVectorEnv(wm.fit(data, updates=5), 300)
    goals = env.reset(seed=0)[0]["desired_goal"]
    seen, rewards, ended, *_ = env.step(np.zeros((300, 1)))
    assert len(np.unique(goals)) > 2 * len(data)
    np.testing.assert_array_equal(seen["desired_goal"], goals)
    np.testing.assert_array_equal(rewards, real.compute_reward(seen["achieved_goal"], goals, {}))
    assert (rewards == 0).any() and np.array_equal(ended, (rewards == 0) & ends)


def test_a_reward_that_a_wrapper_changed_is_learned_instead():
    doubled = gym.wrappers.TransformReward(Reaching(), lambda reward: 2 * reward)
    assert wm.fit(wm.collect(doubled, 60, seed=0), updates=1).goals is None


def test_hindsight_replay_works_in_imagination(tmp_path):
    her = {"replay_buffer_class": HerReplayBuffer}
    settings = {"rounds": 2, "imagined_steps": 1500, "explore": 0, "fit_kwargs": {"updates": 5}}
    run = wa.train(
        Reaching, 60, 0, "sac", eval_episodes=0, out=tmp_path, algo_kwargs=her, **settings
    )
    assert run.policy._n_updates > 0

    model = wm.load(tmp_path / "model")
    with pytest.raises(wm.InputError, match="compute_reward="):
        SAC("MultiInputPolicy", wa.ImaginedVecEnv(model, 4), buffer_size=999, **her).learn(120)
    env = wa.ImaginedVecEnv(model, 4, compute_reward=Reaching().compute_reward)
    batch = SAC("MultiInputPolicy", env, buffer_size=999, **her).learn(120).replay_buffer.sample(99)
    after = (batch.next_observations[key].numpy() for key in ("achieved_goal", "desired_goal"))
    np.testing.assert_array_equal(batch.rewards[:, 0], Reaching().compute_reward(*after, {}))


def test_imagined_moves_on_a_grid_are_those_that_were_counted(tmp_path):
    data = wm.collect("FrozenLake-v1", 3000, seed=0)
    wm.fit(data, updates=5).save(tmp_path / "model")
    truth, env = (
        gym.make("FrozenLake-v1").unwrapped.P,
        wm.ImaginedVectorEnv(wm.load(tmp_path / "model"), 4000),
    )
    before, actions = env.reset(seed=0)[0], np.arange(4000) % 4
    steps = zip(before, actions, *env.step(actions)[:3], strict=True)
    possible = [
        any(way[1] == to and abs(way[2] - paid) < 1e-5 and way[3] == end for way in truth[s][a])
        for s, a, to, paid, end in steps
    ]
    assert np.mean(possible) > 0.99

    env.reset(options={"start": 0})
    real = np.concatenate(
        [e.observations[1:][(e.observations[:-1] == 0) & (e.actions == 1)] for e in data]
    )
    imagined = env.step(np.ones(4000, int))[0]
    np.testing.assert_allclose(
        np.bincount(imagined) / 4000, np.bincount(real) / len(real), atol=0.03
    )


def test_the_best_path_is_found_and_opens_in_sb3(tmp_path):
    cliff = {"max_episode_steps": 100}
    run = wa.train(
        "CliffWalking-v1", 1500, eval_episodes=1, out=tmp_path, env_kwargs=cliff, effort="quick"
    )
    assert run.evaluation.mean == -13
    states = np.arange(48)
    for other in DQN.load(tmp_path / "policy.zip"), wa.load_run(tmp_path):
        found, ours = (each.predict(states, deterministic=True)[0] for each in (other, run))
        np.testing.assert_array_equal(found, ours)
