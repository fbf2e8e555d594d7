"""A world model as environments."""

from worldmodel.imagine.batches import batch_axes
from worldmodel.imagine.constraints import Constraints, Limits, Rates
from worldmodel.imagine.disturbances import Disturbances
from worldmodel.imagine.gradients import clip_gradients
from worldmodel.imagine.particles import start_states
from worldmodel.imagine.predictor import Predictor
from worldmodel.imagine.rewards import RewardFunction, require_reward_function, users_rewards
from worldmodel.imagine.simulator import Simulator, Transition
from worldmodel.imagine.tracking import Belief, Tracker

__all__ = [
    "Belief",
    "Constraints",
    "Disturbances",
    "Limits",
    "Predictor",
    "Rates",
    "RewardFunction",
    "Simulator",
    "Tracker",
    "Transition",
    "batch_axes",
    "clip_gradients",
    "require_reward_function",
    "start_states",
    "users_rewards",
]
