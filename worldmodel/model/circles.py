"""Keeps a predicted angle's cosine and sine on their circle.

The data never leaves the circle, so a model can't know what happens off it, and its small errors
in the radius may feed on themselves.
"""

import numpy as np
import torch
from torch import Tensor

from worldmodel.model.network import Dynamics, Network
from worldmodel.model.scales import Scales
from worldmodel.model.starts import Starts

_ROWS = 512
_TOLERANCE = 1e-5


def find_circles(scales: Scales, starts: Starts) -> np.ndarray:
    """`(pairs, 2)`: the moving columns whose squares sum to 1 throughout the data."""
    rows = starts.seen
    rows = rows[:: 1 + len(rows) // _ROWS].astype(np.float64)
    columns = np.flatnonzero(scales.moves & ~scales.discrete & (np.abs(rows) <= 1).all(0))
    halves = np.square(rows[:, columns]) - 0.5
    products = halves.T @ halves / len(rows)
    errors = products.diagonal() + products.diagonal()[:, None] + 2 * products
    found = np.triu(errors < _TOLERANCE**2, 1)
    # An angle takes many values, unlike two switches of which one is always on.
    found &= (np.diff(np.sort(halves, 0), axis=0) > 10 * _TOLERANCE).sum(0) > 2
    unique = (found | found.T).sum(0) == 1
    return columns[np.argwhere(found & unique & unique[:, None])]


class OnCircles(Dynamics):
    """Dynamics whose every step ends with each pair of columns scaled back to length 1."""

    def __init__(self, network: Network, scales: Scales, pairs: np.ndarray) -> None:
        super().__init__(network)
        floats = network.moves.new_tensor
        partners = np.zeros((len(scales.centre),) * 2)
        partners[pairs[:, :, None], pairs[:, None]] = 1
        paired = np.asarray(partners.any(0))
        self._partners, self._unpaired = floats(partners), floats(np.where(paired, 1e-12, 1))
        self._centre, self._spread, self._change = (
            floats(values * paired) for values in (scales.centre, scales.spread, scales.change)
        )
        self._per_change = floats(scales.normalise_change(paired))

    def advance(self, history: Tensor, action: Tensor, change: Tensor) -> Tensor:
        if not self.network.feedback:  # nothing feeds on the radius, and the bounds must hold
            return super().advance(history, action, change)
        x = history[..., : self.network.size]
        free = torch.addcmul(self._centre, x, self._spread).addcmul(change, self._change)
        shrink = (free.square() @ self._partners + self._unpaired).rsqrt() - 1
        return super().advance(history, action, change.addcmul(free * shrink, self._per_change))
