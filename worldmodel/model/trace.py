"""What a step of the network hands to the heads."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor


class Trace(NamedTuple):
    """What the network worked out at N steps. Each entry is `(E, N, ·)`."""

    features: Tensor
    """The history and the action."""
    latent: Tensor
    """The core's output, and the encoder's."""
    mean: Tensor
    """The expected change in the observation."""

    def rows(self, index: Tensor | slice) -> "Trace":
        """A range of rows, rows `(M,)`, or each member's own rows `(E, M)`."""
        if isinstance(index, slice):
            return Trace(*(part[:, index] for part in self))
        members = torch.arange(len(self.mean), device=index.device).unsqueeze(1)
        return Trace(*(part[members, index] for part in self))

    @staticmethod
    def joined(traces: Iterable["Trace"]) -> "Trace":
        return Trace(*(torch.cat(parts, 1) for parts in zip(*traces, strict=True)))
