"""Spaces, rollouts, and the ways to get them: environments, arrays, tables and Minari."""

from worldmodel.data.rollouts import Rollouts
from worldmodel.data.spaces import Codec, action_codec

__all__ = ["Codec", "Rollouts", "action_codec"]
