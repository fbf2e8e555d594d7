"""Recurrent cores: plain `nn.Module`s behind one small interface."""

from worldmodel.common.settings import require_choice
from worldmodel.cores.base import Core, CoreSettings
from worldmodel.cores.gru import GRU, GRUCore
from worldmodel.cores.layers import Affine
from worldmodel.cores.none import EmptyCore, NoCore
from worldmodel.cores.router import Router, RouterCore
from worldmodel.cores.simplex import Simplex, SimplexCore

__all__ = [
    "GRU",
    "NAMED_CORES",
    "Affine",
    "Core",
    "CoreSettings",
    "EmptyCore",
    "GRUCore",
    "NoCore",
    "Router",
    "RouterCore",
    "Simplex",
    "SimplexCore",
    "core_settings",
]

NAMED_CORES = {
    core.name: core
    for core in (
        Simplex(),
        Router(),
        GRU(),
        Simplex(constrained=False),
        Router(constraint="none"),
        NoCore(),
    )
}


def core_settings(core: str | CoreSettings) -> CoreSettings:
    """The settings that a core's name stands for."""
    if isinstance(core, CoreSettings):
        return core
    require_choice("core", core, NAMED_CORES)
    return NAMED_CORES[core]
