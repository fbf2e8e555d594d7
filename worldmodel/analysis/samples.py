"""Points at which to measure a core, and a copy precise enough to measure."""

import copy
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn


class Points(NamedTuple):
    """What a core read at N steps."""

    inputs: Tensor  # (E, N, input size)
    states: Tensor  # (E, N, ...)

    def precise(self) -> Points:
        """A copy that suits a core `in_float64`."""
        return Points(*(part.detach().cpu().double() for part in self))

    def sample(self, count: int) -> Points:
        """At most `count` of the points, in a scrambled order that is the same each time."""
        rows = np.random.default_rng(0).permutation(self.inputs.shape[1])[:count]
        return Points(self.inputs[:, rows], self.states[:, rows])


def in_float64[M: nn.Module](module: M) -> M:
    """A float64 copy that records no gradients. It is on the CPU, as not every device has them."""
    return copy.deepcopy(module).cpu().double().eval().requires_grad_(False)
