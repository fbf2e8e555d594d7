"""The parts that stand between the simulator and SB3."""

import numpy as np
import pytest
import torch
from stable_baselines3.common.vec_env import DummyVecEnv

import worldmodel as wm
from agent_tasks import Homing, fitted
from worldmodel_agents.policy.selection import Best
from worldmodel_agents.policy.trust import LONGEST, SHORTEST, is_noisy, trusted_horizon
from worldmodel_agents.scaling import RewardScale, ScaledRewards, termination_charge


@pytest.mark.parametrize("push", [0.4, 0.7, 1.0])
def test_centring_lowers_the_value_of_every_episode_alike(push):
    gamma, centre, spread = 0.9, 0.3, 2.0

    def value(envs):
        envs.seed(0)
        envs.reset()
        total, weight, done = 0.0, 1.0, False
        while not done:
            _, (reward,), (done,), _ = envs.step(np.float32([[push]]))
            total, weight = total + weight * reward, weight * gamma
        return total

    envs = DummyVecEnv([lambda: Homing(goal=2.5, length=None)])
    scaled = ScaledRewards(envs, RewardScale(centre, termination_charge(centre, gamma), spread))
    assert value(scaled) == pytest.approx((value(envs) - centre / (1 - gamma)) / spread)


def test_the_best_scoring_weights_are_kept():
    policy = torch.nn.Linear(1, 1)
    best = Best(policy, lambda: -abs(policy.bias.item() - 3))
    for bias in (1, 3, 4):
        policy.bias.data.fill_(bias)
        best.check()
    best.restore()
    assert policy.bias.item() == 3


def test_the_horizon_follows_the_models_accuracy():
    model = fitted(Homing(length=200, push=lambda action: 0.1 * action[0]), updates=30)
    same, other = (
        wm.collect(Homing(length=200, push=lambda action, g=gain: g * action[0]), 400, seed=1)
        for gain in (0.1, -1)
    )
    assert (trusted_horizon(model, same), trusted_horizon(model, other)) == (LONGEST, SHORTEST)


def test_only_a_noisy_system_is_sampled():
    rng = np.random.default_rng(0)
    noisy = Homing(push=lambda action: action[0] + rng.normal(0, 0.3))
    assert is_noisy(fitted(noisy)) and not is_noisy(fitted(Homing()))
