"""Fast learned simulators with a provably bounded recurrent core."""

from worldmodel.analysis.stability import stability
from worldmodel.cores import GRU, Core, CoreSettings, Router, Simplex
from worldmodel.data.collecting import collect
from worldmodel.data.notices import DataWarning
from worldmodel.data.rollouts import Rollouts
from worldmodel.errors import InputError
from worldmodel.export.step import export_onnx
from worldmodel.fitting.effort import FitSettings
from worldmodel.fitting.fit import fit
from worldmodel.imagination.envs import ImaginedEnv, ImaginedVectorEnv
from worldmodel.imagination.settings import Imagination
from worldmodel.model.files import load
from worldmodel.model.model import WorldModel
from worldmodel.model.network import Architecture

__all__ = [
    "GRU",
    "Architecture",
    "Core",
    "CoreSettings",
    "DataWarning",
    "FitSettings",
    "Imagination",
    "ImaginedEnv",
    "ImaginedVectorEnv",
    "InputError",
    "Rollouts",
    "Router",
    "Simplex",
    "WorldModel",
    "collect",
    "export_onnx",
    "fit",
    "load",
    "stability",
]
