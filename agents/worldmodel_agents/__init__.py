"""Stable-Baselines3 agents that learn inside a world model."""

from worldmodel_agents.adapter import adapt
from worldmodel_agents.evaluation import Evaluation, evaluate, evaluate_imagined
from worldmodel_agents.offline import train_offline
from worldmodel_agents.plan import Learning
from worldmodel_agents.run import Run, load_run
from worldmodel_agents.training import train
from worldmodel_agents.vec_env import ImaginedVecEnv

__all__ = [
    "Evaluation",
    "ImaginedVecEnv",
    "Learning",
    "Run",
    "adapt",
    "evaluate",
    "evaluate_imagined",
    "load_run",
    "train",
    "train_offline",
]
