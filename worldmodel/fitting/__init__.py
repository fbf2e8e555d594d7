"""Training a network on rollouts."""

from worldmodel.fitting.checkpoint import fingerprint
from worldmodel.fitting.effort import resolve
from worldmodel.fitting.memory import Memory, choose_memory
from worldmodel.fitting.online import OnlineFit
from worldmodel.fitting.pictures import encoded
from worldmodel.fitting.soap import Soap

__all__ = ["Memory", "OnlineFit", "Soap", "choose_memory", "encoded", "fingerprint", "resolve"]
