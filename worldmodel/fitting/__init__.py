"""Training a network on rollouts."""

from worldmodel.fitting.checkpoint import fingerprint
from worldmodel.fitting.effort import resolve
from worldmodel.fitting.memory import Memory, choose_memory
from worldmodel.fitting.soap import Soap

__all__ = ["Memory", "Soap", "choose_memory", "fingerprint", "resolve"]
