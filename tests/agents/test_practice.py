"""The parts that stand between the simulator and SB3."""

import numpy as np
import pytest
from stable_baselines3 import A2C
from stable_baselines3.common.vec_env import DummyVecEnv

from agent_tasks import Homing
from worldmodel_agents.scaling import ScaledRewards, termination_charge
from worldmodel_agents.selection import KeepBest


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
    scaled = ScaledRewards(envs, centre, termination_charge(centre, gamma), spread)
    assert value(scaled) == pytest.approx((value(envs) - centre / (1 - gamma)) / spread)


def test_the_best_scoring_weights_are_kept():
    agent, seen = A2C("MlpPolicy", Homing(), seed=0), []

    def score():
        seen.append(agent.policy.parameters_to_vector())
        return -abs(len(seen) - 3)

    agent.learn(80, KeepBest(score, 80))
    assert len(seen) > 3 and (seen[2] != seen[-1]).any()
    np.testing.assert_array_equal(agent.policy.parameters_to_vector(), seen[2])
