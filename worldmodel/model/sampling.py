"""Random steps from the predicted density."""

import numpy as np
import torch
from torch import Tensor

from worldmodel.model.network import Dynamics
from worldmodel.model.preprocessor import Preprocessor
from worldmodel.model.trace import Trace


class Sampler:
    """Draws changes in the observation, which leave its discrete columns discrete."""

    def __init__(
        self, dynamics: Dynamics, preprocessor: Preprocessor, one_hot: list[tuple[int, int]]
    ) -> None:
        scales, self._device = preprocessor.scales, preprocessor.device
        self._density, self._one_hot = dynamics.density, one_hot
        self._size = len(scales.centre)
        self._discrete = preprocessor.floats(scales.discrete) > 0 if scales.discrete.any() else None
        # Whole numbers are counted from near their centre, since float32 can't hold large ones.
        origin = np.rint(scales.centre)
        for start, stop in one_hot:
            origin[start:stop] = 0
        self._centre, self._spread, self._change = map(
            preprocessor.floats, (scales.centre - origin, scales.spread, scales.change)
        )
        self._per_change = preprocessor.floats(scales.normalise_change(np.ones(self._size)))

    def draw(self, trace: Trace, generator: torch.Generator) -> Tensor:
        """A random change `(E, N, D)` for each member."""
        change = self._density.sample(trace, generator)
        if self._discrete is None:
            return change
        before = torch.addcmul(self._centre, trace.features[..., : self._size], self._spread)
        after = torch.addcmul(before, change, self._change)
        parts, done = [], 0
        for start, stop in self._one_hot:
            chosen = after[..., start:stop].argmax(-1, keepdim=True)
            ranks = torch.arange(stop - start, device=self._device)
            parts += [after[..., done:start], chosen.eq(ranks)]
            done = stop
        snapped = torch.cat([*parts, after[..., done:]], -1).round()
        return torch.where(self._discrete, (snapped - before) * self._per_change, change)
