"""Layers whose weights hold a whole ensemble, so that one matrix product serves every member."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

Map = Callable[[Tensor], Tensor]


def random_weights(*shape: int, gain: float, generator: torch.Generator | None) -> nn.Parameter:
    """A batch of `(..., inputs, outputs)` matrices that scale unit inputs by about `gain`."""
    return nn.Parameter(torch.randn(shape, generator=generator) * gain / max(shape[-2], 1) ** 0.5)


def time_constants(count: int, steps: int) -> Tensor:
    """Biases that hold `count` gates shut for about `steps` (chrono initialisation)."""
    return torch.linspace(steps / 2, 4 * steps, count).log()


def without_bias(weight: Tensor) -> tuple[Tensor, Tensor]:
    """The matrix and the bias of an `Affine` layer's weight."""
    matrix, bias = weight.split([weight.shape[1] - 1, 1], 1)
    return matrix, bias


def narrow_layer(matrix: Tensor, bias: Tensor) -> Map:
    """`x @ matrix + bias`, transposed to `(E, outputs, N)`: much faster for few outputs."""
    matrix, bias = matrix.mT.contiguous(), bias.mT
    return lambda x: torch.baddbmm(bias, matrix, x.mT)


class Affine(nn.Module):
    """`x @ W + b` for each member: `(E, N, inputs)` to `(E, N, outputs)`.

    The bias is the weight's last row, so that the optimiser preconditions both together.
    """

    def __init__(
        self,
        members: int,
        inputs: int,
        outputs: int,
        generator: torch.Generator | None,
        gain: float = 1.0,
    ) -> None:
        super().__init__()
        self.weight = random_weights(members, inputs + 1, outputs, gain=gain, generator=generator)

    def bind(self, mixing: Tensor | None = None) -> Map:
        """The layer as a function of `x`, or of `x @ mixing`, ready for use in a time loop."""
        matrix, bias = without_bias(self.weight)
        if mixing is not None:
            matrix = mixing @ matrix
        return lambda x: torch.baddbmm(bias, x, matrix)

    def forward(self, x: Tensor) -> Tensor:
        return self.bind()(x)
