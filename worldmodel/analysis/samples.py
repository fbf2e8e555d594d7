"""Points at which to measure a core, and a copy precise enough to measure."""

import copy
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from worldmodel.model.network import Dynamics

if TYPE_CHECKING:
    from worldmodel.model.model import WorldModel

ModuleT = TypeVar("ModuleT", bound=nn.Module)


class Points(NamedTuple):
    """What a core read at N steps."""

    inputs: Tensor  # (E, N, input size)
    states: Tensor  # (E, N, ...)

    def sample(self, count: int) -> "Points":
        """At most `count` of the points, in a scrambled order that is the same each time."""
        rows = np.random.default_rng(0).permutation(self.inputs.shape[1])[:count]
        return Points(self.inputs[:, rows], self.states[:, rows])


def in_float64(module: ModuleT) -> ModuleT:
    """A float64 copy that records no gradients."""
    return copy.deepcopy(module).double().requires_grad_(False)


@torch.no_grad()
def core_points(
    model: "WorldModel", observations: np.ndarray, actions: np.ndarray, real: np.ndarray
) -> Points:
    """The core along `(B, T + 1, D)` flat data, at the steps marked in `real` `(B, T)`, by row."""
    sequences = model.frame.sequences(observations, actions)
    _, inputs, states = Dynamics(model.network).observe(sequences)
    inputs = inputs.unflatten(1, (-1, len(real))).transpose(1, 2)
    return Points(inputs[:, real].double(), torch.stack(states[:-1], 2)[:, real].double())
