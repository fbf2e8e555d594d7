"""The edge between the data's units and the normalised values inside the network."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

type Array = Any
"""A NumPy array or, for scales that were `converted`, a tensor."""


@dataclass(frozen=True)
class Scales:
    """Per-column statistics of the data, in its own units and in float64."""

    centre: np.ndarray
    spread: np.ndarray
    change: np.ndarray
    """The typical size of one step's change. Zero for a column that never moves in an episode."""
    low: np.ndarray
    high: np.ndarray
    """The output box: a generous margin around the data, cut to the declared space."""
    discrete: np.ndarray
    """Which columns hold whole numbers or one-hot categories."""
    action_centre: np.ndarray
    action_spread: np.ndarray
    reward: np.ndarray
    """The rewards' centre, spread, least and greatest imagined value. Empty without rewards."""
    limits: np.ndarray
    """`(2, D)`: episodes end below the first row and above the second. Mostly infinite."""

    @property
    def moves(self) -> np.ndarray:
        """Which observation columns the network predicts. The others are carried along."""
        return self.change > 0

    @property
    def rewards_vary(self) -> bool:
        return len(self.reward) > 0 and self.reward[2] < self.reward[3]

    def converted(self, convert: Callable[[np.ndarray], Any]) -> Scales:
        """With each array converted, so that the methods below work on tensors too."""
        return Scales(**{name: convert(array) for name, array in vars(self).items()})

    def normalise(self, observations: Array) -> Array:
        return (observations - self.centre) / self.spread

    def denormalise(self, x: Array) -> Array:
        return x * self.spread + self.centre

    def normalise_change(self, change: Array) -> Array:
        return change * self.moves / (self.change + ~self.moves)

    def normalise_actions(self, actions: Array) -> Array:
        return (actions - self.action_centre) / self.action_spread

    def normalise_rewards(self, rewards: Array) -> Array:
        return (rewards - self.reward[0]) / self.reward[1]

    def denormalise_rewards(self, rewards: Array) -> Array:
        centre, spread, low, high = self.reward
        return (rewards * spread + centre).clip(low, high)
