"""From what the members predict to the change that happens."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from worldmodel.model.network import Dynamics
from worldmodel.model.preprocessor import Preprocessor
from worldmodel.model.trace import Trace


class Sampler:
    """Draws changes in the observation, which leave its discrete columns discrete."""

    def __init__(
        self,
        dynamics: Dynamics,
        preprocessor: Preprocessor,
        one_hot: list[tuple[int, int]],
        generator: torch.Generator,
    ) -> None:
        self._generator = generator
        scales, self._device = preprocessor.scales, preprocessor.device
        self._dynamics, self._one_hot = dynamics, one_hot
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

    def __call__(self, trace: Trace) -> Tensor:
        """A random change `(E, N, D)` for each member."""
        change = self._dynamics.sample(trace, self._generator)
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


@dataclass(frozen=True)
class Propagation:
    """Chooses the change `(E, N, D)` that is fed back. By default each member takes its mean."""

    sampler: Sampler | None = None
    """Draws the change."""
    followed: Tensor | None = None
    """`(N,)`: the member whose change all members take, in each row."""
    average: bool = False
    """Whether all members take the average of their changes."""

    def __call__(self, trace: Trace) -> Tensor:
        change = trace.mean if self.sampler is None else self.sampler(trace)
        if self.average:
            return change.mean(0).expand_as(change)
        if self.followed is None:
            return change
        return change.take_along_dim(self.followed[None, :, None], 0).expand_as(change)
