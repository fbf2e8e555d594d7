"""The fitted model: its network, its scales and its files."""

from worldmodel.model.latents import latent, latent_space
from worldmodel.model.network import State
from worldmodel.model.rollout import Trajectory

__all__ = ["State", "Trajectory", "latent", "latent_space"]
