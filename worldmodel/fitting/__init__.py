"""Training a network on rollouts."""

from worldmodel.fitting.checkpoint import fingerprint
from worldmodel.fitting.effort import resolve
from worldmodel.fitting.soap import Soap

__all__ = ["Soap", "fingerprint", "resolve"]
