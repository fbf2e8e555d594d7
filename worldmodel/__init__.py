"""Learned simulators that measure how far they can be trusted."""

from worldmodel.common.errors import InputError
from worldmodel.common.notices import DataWarning
from worldmodel.cores import GRU, Core, CoreSettings, NoCore, Router, Simplex
from worldmodel.data.collecting import collect
from worldmodel.data.rollouts import Rollouts
from worldmodel.export.step import export_onnx
from worldmodel.fitting.effort import FitSettings
from worldmodel.fitting.fit import fit
from worldmodel.imagine.envs import ImaginedEnv, ImaginedVectorEnv
from worldmodel.imagine.settings import Imagination
from worldmodel.model.model import WorldModel, load
from worldmodel.model.network import Architecture, State
from worldmodel.model.responses import StepResponse
from worldmodel.model.rollout import Trajectory
from worldmodel.model.support import BlindSpot
from worldmodel.validation.stability import stability

__all__ = [
    "GRU",
    "Architecture",
    "BlindSpot",
    "Core",
    "CoreSettings",
    "DataWarning",
    "FitSettings",
    "Imagination",
    "ImaginedEnv",
    "ImaginedVectorEnv",
    "InputError",
    "NoCore",
    "Rollouts",
    "Router",
    "Simplex",
    "State",
    "StepResponse",
    "Trajectory",
    "WorldModel",
    "collect",
    "export_onnx",
    "fit",
    "load",
    "stability",
]
