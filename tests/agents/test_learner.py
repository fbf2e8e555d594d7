"""The parts that stand between the simulator and SB3."""

import numpy as np
import pytest
import torch
from stable_baselines3.common.vec_env import DummyVecEnv

import worldmodel as wm
import worldmodel_agents as wa
from agent_tasks import BRIEF, Homing, fitted
from worldmodel.fitting import Memory, OnlineFit
from worldmodel_agents.noise import is_noisy
from worldmodel_agents.policy.model_error import LONGEST, model_error
from worldmodel_agents.scaling import RewardScale, ScaledRewards


@pytest.mark.parametrize("push", [0.4, 0.7, 1.0])
def test_centring_lowers_the_value_of_every_episode_alike(push):
    gamma = 0.9
    centre, _, spread = scale = RewardScale.of(np.array([-1, 0, 1.9]), np.arange(3) == 2, gamma)

    def value(envs):
        envs.seed(0)
        envs.reset()
        total, weight, done = 0.0, 1.0, False
        while not done:
            _, (reward,), (done,), _ = envs.step(np.float32([[push]]))
            total, weight = total + weight * reward, weight * gamma
        return total

    envs = DummyVecEnv([lambda: Homing(goal=2.5, length=None)])
    scaled = ScaledRewards(envs, scale)
    assert value(scaled) == pytest.approx((value(envs) - centre / (1 - gamma)) / spread)


def test_refits_go_on_from_each_other_and_leave_the_earlier_model_alone():
    data, unseen = (wm.collect("Pendulum-v1", 600, seed=seed) for seed in (0, 1))
    fit, rng = OnlineFit(wm.Simplex(), {"updates": 40}, "cpu"), np.random.default_rng(0)
    first = fit.update(data[:2], 0, Memory(), rng)
    before = model_error(first, unseen)
    for _ in range(4):
        last = fit.update(data, 0, Memory(), rng)
    after = model_error(last, unseen)
    assert model_error(first, unseen) == before
    assert after.dynamics_error < before.dynamics_error / 3
    assert after.reward_error < before.reward_error / 3


def test_the_actors_log_density_is_sb3s():
    agent = wa.LookaheadSAC("MlpPolicy", Homing(), seed=0)
    seen = torch.linspace(-2, 2, 50)[:, None]
    actions, ours = agent._act(seen)
    mean, log_spread, _ = agent.actor.get_action_dist_params(seen)
    theirs = agent.actor.action_dist.proba_distribution(mean, log_spread).log_prob(actions)
    torch.testing.assert_close(ours[:, 0], theirs, atol=0.02, rtol=0)


def test_the_models_gradient_alone_learns():
    envs = wa.ImaginedVecEnv(fitted(Homing()), 30, horizon=10, sample=False)

    def score(lookahead):
        agent = wa.LookaheadSAC(
            "MlpPolicy",
            envs,
            lookahead,
            learning_rate=0.01,
            learning_starts=0,
            ent_coef=0.01,
            seed=0,
        )
        agent.critic.optimizer.step = lambda: None
        return wa.evaluate(agent.learn(2400), Homing).mean

    assert score(0) < -5 and score(4) > -2  # doing nothing gives -10
    with pytest.raises(wm.InputError, match="ImaginedVecEnv"):
        wa.LookaheadSAC("MlpPolicy", Homing()).learn(200)


def test_the_critics_imagined_targets_are_the_weighted_mean_of_all_n_step_returns():
    envs = wa.ImaginedVecEnv(fitted(Homing(goal=2.5)), 6)
    envs.reset()
    agent, alpha, steps, decay = wa.LookaheadSAC("MlpPolicy", envs, gamma=0.8, seed=0), 0.3, 4, 0.9
    imagined, fits = agent._imagine(steps), []
    agent._fit_critics = lambda *arguments: fits.append(arguments)
    agent._learn_imagined(imagined, alpha)

    weights, bonuses = imagined.weights, -alpha * imagined.log_densities
    expected, earned = 0, 0
    for n in range(1, steps + 1):
        earned = earned + weights[:, n - 1] * imagined.rewards[:, n - 1]
        earned = earned + weights[:, n] * bonuses[:, n]
        value = agent._target_values(imagined.seen[n], imagined.actions[n])[:, 0]
        share = decay ** (n - 1) * (1 if n == steps else 1 - decay)
        expected = expected + share * (earned + weights[:, n] * value)
    torch.testing.assert_close(fits[0][2][:6, 0], expected)


def test_staying_alive_does_not_pull_the_agent_from_the_rewards_peak():
    class Ledge(Homing):
        def reset(self, **given):
            super().reset(**given)
            self.x *= 0.05
            return self.see(self.x), {}

        def step(self, action):
            seen, _, _, truncated, _ = super().step(action)
            return seen, 2 - 0.2 * abs(self.x - 2), abs(self.x) > 2.8, truncated, {}

    run = wa.train(Ledge(length=30), 400, rounds=4, imagined_steps=6000, eval_episodes=2)
    assert run.evaluation.rollouts[0].observations[-1, 0] == pytest.approx(2, abs=0.25)


def test_the_horizon_follows_the_models_accuracy():
    model = fitted(Homing(length=200, push=lambda action: 0.1 * action[0]), updates=30)
    same, other = (
        wm.collect(Homing(length=200, push=lambda action, g=gain: g * action[0]), 400, seed=1)
        for gain in (0.1, -1)
    )
    assert model_error(model, same).trusted_horizon == LONGEST
    assert model_error(model, other).trusted_horizon < 3


@pytest.mark.parametrize(("goal", "gamma"), [(None, 0.99), (0.0, 0.995)])
def test_the_discount_looks_further_where_episodes_terminate(goal, gamma):
    run = wa.train(Homing(length=1000, goal=goal), 200, eval_episodes=0, eval_max_steps=5, **BRIEF)
    assert run.policy.gamma == gamma


def test_only_a_noisy_system_is_sampled():
    rng = np.random.default_rng(0)
    noisy = Homing(push=lambda action: action[0] + rng.normal(0, 0.3))
    assert is_noisy(fitted(noisy)) and not is_noisy(fitted(Homing()))


class Parking(Homing):
    """Leaving on the right ends an episode at a loss. On the left one may end, and then pays."""

    def step(self, action):
        seen, reward, _, truncated, _ = super().step(action)
        crashed, parked = self.x > 2, self.x < -2 and self.np_random.random() < 0.03
        return seen, reward + 100 * (int(parked) - crashed), crashed or parked, truncated, {}


@pytest.fixture(scope="module")
def parking():
    data, rng = wm.collect(Parking(length=30), 3000, seed=0), np.random.default_rng(0)
    return OnlineFit(wm.Simplex(), {"updates": 300}, "cpu").update(data, 0, Memory(), rng)


def test_a_rare_ending_keeps_its_chance_and_its_reward_however_long_the_history(parking):
    for steps in (0, 12):
        state = parking.observe(np.full((1, steps + 1, 1), -2.6), np.zeros((1, steps, 1)))
        step = parking.rollout(state, np.zeros((1, 1, 1)))
        chance = step.terminations.item()
        assert 0.01 < chance < 0.08
        assert step.rewards.item() == pytest.approx(-2.6 + 100 * chance, abs=40 * chance)


def test_an_unlikely_termination_comes_in_time_if_it_is_drawn(parking):
    def ended(sample):
        envs = wm.ImaginedVectorEnv(parking, 200, sample=sample, horizon=50)
        envs.reset(seed=0, options={"start": np.float32([-2.6])})
        steps = [envs.step(np.zeros((200, 1), np.float32)) for _ in range(10)]
        return np.any([step[2] for step in steps], 0), steps[0][0]

    (drawn, seen), (thresholded, mean) = ended("terminations"), ended(False)
    assert 0.1 < drawn.mean() < 0.6 and not thresholded.any()
    assert set(seen.ravel()) == set(mean.ravel())
