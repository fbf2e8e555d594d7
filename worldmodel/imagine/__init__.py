"""A world model as environments."""

from worldmodel.imagine.batches import batch_axes
from worldmodel.imagine.rewards import RewardFunction, require_reward_function, users_rewards
from worldmodel.imagine.simulator import Simulator
from worldmodel.imagine.tracking import Belief, Tracker

__all__ = [
    "Belief",
    "RewardFunction",
    "Simulator",
    "Tracker",
    "batch_axes",
    "require_reward_function",
    "users_rewards",
]
