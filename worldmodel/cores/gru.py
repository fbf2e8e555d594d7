"""The gated recurrent unit, as a core."""

from dataclasses import dataclass

import torch
from torch import Tensor

from worldmodel.cores.base import Core, CoreSettings, Step
from worldmodel.cores.layers import Affine, Map, time_constants


@dataclass(frozen=True)
class GRU(CoreSettings):
    """A gated recurrent unit, with the equations of `torch.nn.GRUCell`."""

    def build(
        self, input_size: int, members: int = 1, generator: torch.Generator | None = None
    ) -> GRUCore:
        return GRUCore(self, input_size, members, generator)


class GRUCore(Core):
    """`torch.nn.GRUCell` in batched weights."""

    def __init__(
        self, settings: GRU, input_size: int, members: int, generator: torch.Generator | None
    ) -> None:
        super().__init__(settings, members)
        self.input = Affine(members, input_size, 3 * self.width, generator)
        self.recurrent = Affine(members, self.width, 3 * self.width, generator, gain=0.5)

    @torch.no_grad()
    def prolong(self, steps: int) -> None:
        slow = self.width // 2
        self.input.weight[:, -1, self.width : self.width + slow] += time_constants(slow, steps)

    def bind(self) -> tuple[Map, Step]:
        recurrent, sizes = self.recurrent.bind(), [2 * self.width, self.width]

        def step(drive: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
            input_gates, input_new = drive.split(sizes, -1)
            state_gates, state_new = recurrent(state).split(sizes, -1)
            reset, keep = torch.sigmoid(input_gates + state_gates).chunk(2, -1)
            state = torch.lerp(torch.addcmul(input_new, reset, state_new).tanh(), state, keep)
            return state, state

        return self.input.bind(), step
