"""Small controlled systems with known answers, registered with Gymnasium on import."""

import gymnasium

from worldmodel_envs.fitzhugh_nagumo import FitzHughNagumoEnv, FitzHughNagumoVectorEnv
from worldmodel_envs.sir import SIREnv, SIRVectorEnv
from worldmodel_envs.switching import (
    Switching1DEnv,
    Switching1DVectorEnv,
    Switching2DEnv,
    Switching2DVectorEnv,
)
from worldmodel_envs.system import EPISODE_STEPS

__all__ = [
    "ENV_IDS",
    "FitzHughNagumoEnv",
    "FitzHughNagumoVectorEnv",
    "SIREnv",
    "SIRVectorEnv",
    "Switching1DEnv",
    "Switching1DVectorEnv",
    "Switching2DEnv",
    "Switching2DVectorEnv",
]

_NAMES = {
    f"worldmodel/{name}-v0": name
    for name in ("FitzHughNagumo", "SIR", "Switching1D", "Switching2D")
}
ENV_IDS = tuple(_NAMES)

for _id, _name in _NAMES.items():
    gymnasium.register(
        _id,
        entry_point=f"worldmodel_envs:{_name}Env",
        vector_entry_point=f"worldmodel_envs:{_name}VectorEnv",
        max_episode_steps=EPISODE_STEPS,
    )
