"""A core that remembers nothing, which shows what the others add."""

from dataclasses import dataclass

import torch

from worldmodel.cores.base import Core, CoreSettings, Step
from worldmodel.cores.layers import Map


@dataclass(frozen=True)
class NoCore(CoreSettings):
    """The `none` baseline. Its state and its output are always zero."""

    width: int = 1

    @property
    def name(self) -> str:
        return "none"

    def build(
        self, input_size: int, members: int = 1, generator: torch.Generator | None = None
    ) -> EmptyCore:
        return EmptyCore(self, members)


class EmptyCore(Core):
    """It has no weights."""

    start_limit = 0.0

    def bind(self) -> tuple[Map, Step]:
        return lambda inputs: inputs, lambda drive, state: (state, state)
