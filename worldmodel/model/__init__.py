"""The fitted model: its network, its scales and its files."""

from worldmodel.model.counts import Counts
from worldmodel.model.goals import Goals, goal_columns
from worldmodel.model.latents import latent, latent_space
from worldmodel.model.network import State
from worldmodel.model.rollout import Trajectory
from worldmodel.model.vision import Encoder

__all__ = [
    "Counts",
    "Encoder",
    "Goals",
    "State",
    "Trajectory",
    "goal_columns",
    "latent",
    "latent_space",
]
