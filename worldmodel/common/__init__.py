"""What every layer uses: errors, checks, storage, devices and randomness."""

from worldmodel.common import storage
from worldmodel.common.devices import require_device, threads_for
from worldmodel.common.generators import Generators
from worldmodel.common.notices import warn
from worldmodel.common.progress import progress_bar
from worldmodel.common.randomness import numpy_generator, settled_seed, torch_generator
from worldmodel.common.settings import (
    Count,
    NonNegative,
    Positive,
    Settings,
    require_choice,
    require_count,
    require_ensemble,
    require_number,
)
from worldmodel.common.stopping import stoppable
from worldmodel.common.storage import PathLike

__all__ = [
    "Count",
    "Generators",
    "NonNegative",
    "PathLike",
    "Positive",
    "Settings",
    "numpy_generator",
    "progress_bar",
    "require_choice",
    "require_count",
    "require_device",
    "require_ensemble",
    "require_number",
    "settled_seed",
    "stoppable",
    "storage",
    "threads_for",
    "torch_generator",
    "warn",
]
