"""Stable-Baselines3 agents that learn inside a world model."""

from worldmodel_agents.control.comparison import compare
from worldmodel_agents.control.controller import Controller
from worldmodel_agents.control.planner import Planner
from worldmodel_agents.control.tracking import Tracking
from worldmodel_agents.control.tracking_env import TrackingVecEnv
from worldmodel_agents.evaluation import Evaluation, evaluate, evaluate_imagined
from worldmodel_agents.export import export_onnx
from worldmodel_agents.offline import train_offline
from worldmodel_agents.runs.run import Run, load_run
from worldmodel_agents.sb3.adapter import adapt
from worldmodel_agents.sb3.lookahead import LookaheadSAC
from worldmodel_agents.sb3.memory import WithMemory
from worldmodel_agents.sb3.value_iteration import ValueIteration
from worldmodel_agents.sb3.vec_env import ImaginedVecEnv
from worldmodel_agents.settings import Learning
from worldmodel_agents.sweeps.running import sweep
from worldmodel_agents.sweeps.summary import Sweep
from worldmodel_agents.training import train

__all__ = [
    "Controller",
    "Evaluation",
    "ImaginedVecEnv",
    "Learning",
    "LookaheadSAC",
    "Planner",
    "Run",
    "Sweep",
    "Tracking",
    "TrackingVecEnv",
    "ValueIteration",
    "WithMemory",
    "adapt",
    "compare",
    "evaluate",
    "evaluate_imagined",
    "export_onnx",
    "load_run",
    "sweep",
    "train",
    "train_offline",
]
