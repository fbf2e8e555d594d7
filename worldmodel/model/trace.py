"""What a step of the network hands to the heads."""

from collections.abc import Iterable, Sequence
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

    def rows(self, index: Tensor | slice) -> Trace:
        return Trace(*(part[:, index] for part in self))

    def own_rows(self, index: Tensor) -> Trace:
        return Trace(*own_rows(self, index))

    @staticmethod
    def joined(traces: Iterable[Trace]) -> Trace:
        return Trace(*(torch.cat(parts, 1) for parts in zip(*traces, strict=True)))


def own_rows(parts: Sequence[Tensor], index: Tensor) -> list[Tensor]:
    """Each member's own rows `(E, M)` of `(E, N, ...)` tensors. `(M,)` or `(1, M)` is shared."""
    members = torch.arange(len(parts[0]), device=index.device).unsqueeze(1)
    return [part[members, index] for part in parts]
