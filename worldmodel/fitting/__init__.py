"""Training a network on rollouts."""

from worldmodel.fitting.effort import resolve
from worldmodel.fitting.soap import Soap

__all__ = ["Soap", "resolve"]
