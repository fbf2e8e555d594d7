"""Cores in layers, which turn inputs into predicted observations and read nothing else."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from worldmodel.cores.base import Core, CoreSettings, Step
from worldmodel.cores.layers import Affine, Map, random_weights

INPUT_LIMIT = 3.0
"""Inputs saturate at this many times their largest distance from the mean in the data."""

type _Run = Callable[[int, Tensor, Tensor], Tensor]


class Units(NamedTuple):
    """What the data's units are to a stack's normalised ones."""

    centre: np.ndarray  # (D,)
    spread: np.ndarray  # (D,)
    moves: np.ndarray  # (D,): the columns that it predicts
    input_spread: np.ndarray  # (A,)


class Layer(nn.Module):
    """A core, the `C` that adds its output to the stream, and the gated units' `A` and `B`."""

    def __init__(
        self,
        settings: CoreSettings,
        inputs: int,
        hidden: int,
        members: int,
        generator: torch.Generator | None,
    ) -> None:
        super().__init__()
        self.core = settings.build_layer(inputs, members, generator)
        self.state_shape = self.core.initial(torch.zeros(members, 1, inputs)).shape[2:]
        self.mixing = random_weights(
            members, self.core.width, hidden, gain=0.7, generator=generator
        )
        self.gate = Affine(members, hidden, hidden, generator, gain=1.5)
        self.value = Affine(members, hidden, hidden, generator, gain=1.5)


class Stack(Core):
    """With the saturated input `u`, a stream `r_0 = u W + b`, and nothing for `g_0`, layer `l` is

        h_l = core_l([u, g_{l-1}]),   r_l = r_{l-1} + h_l C_l,
        g_l = 2 σ(r_l A_l) tanh(r_l B_l / 2)

    and the prediction is linear in `[r_L, g_L]`. Each `g` is bounded and has bounded slopes, so
    the cores' own bounds carry through to it.

    The state `(E, B, ·)` holds every layer's, flat. The output is the prediction, then `g_L`.
    """

    input_limit: Tensor
    start_limits: Tensor
    units: Units

    def __init__(
        self,
        settings: CoreSettings,
        layers: int,
        sizes: tuple[int, int, int],
        members: int,
        generator: torch.Generator | None,
    ) -> None:
        super().__init__(settings, members)
        inputs, hidden, outputs = sizes
        self.name, self.width = settings.name, outputs + hidden
        self.stream = Affine(members, inputs, hidden, generator, gain=0.5)
        read = [inputs] + [inputs + hidden] * (layers - 1)
        built = [Layer(settings, size, hidden, members, generator) for size in read]
        self.layers: list[Layer] = nn.ModuleList(built)  # type: ignore[assignment]
        self.readout = Affine(members, 2 * hidden, outputs, generator, gain=0.01)
        self._sizes = [math.prod(layer.state_shape) for layer in built]
        limits = np.repeat([layer.core.start_limit for layer in built], self._sizes)
        self.register_buffer("start_limits", torch.tensor(limits).float(), persistent=False)
        self.register_buffer("input_limit", torch.full((inputs,), 10.0))

    def initial(self, inputs: Tensor) -> Tensor:
        return inputs.new_zeros(*inputs.shape[:2], sum(self._sizes))

    def confine(self, free: Tensor) -> Tensor:
        """Any numbers `(E, B, state size)`, as a state from which the cores' bounds hold."""
        return free.clamp(-self.start_limits, self.start_limits)

    def bind(self) -> tuple[Map, Step]:
        cores, through = [layer.core.bind() for layer in self.layers], self._bind()

        def step(inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
            states = []

            def run(layer: int, given: Tensor, before: Tensor) -> Tensor:
                drive, recur = cores[layer]
                output, after = recur(drive(given), before)
                states.append(after.flatten(2))
                return output

            return through(run, inputs, state), torch.cat(states, -1)

        return self._saturate, step

    def sequence(self, inputs: Tensor, state: Tensor) -> Tensor:
        def run(layer: int, given: Tensor, before: Tensor) -> Tensor:
            return self.layers[layer].core.sequence(given, before)

        return self._bind()(run, self._saturate(inputs), state)

    def split(self, state: Tensor) -> list[Tensor]:
        """Each layer's own state."""
        parts = zip(state.split(self._sizes, -1), self.layers, strict=True)
        return [part.unflatten(-1, layer.state_shape) for part, layer in parts]

    def _saturate(self, inputs: Tensor) -> Tensor:
        return inputs.clamp(-self.input_limit, self.input_limit)

    def _bind(self) -> Callable[[_Run, Tensor, Tensor], Tensor]:
        """The layers' equations, around a function that runs each core."""
        begin, readout = self.stream.bind(), self.readout.bind()
        layers = [(x.mixing, x.gate.bind(), x.value.bind()) for x in self.layers]
        minus_two = self.input_limit.new_full((), -2)

        def through(run: _Run, inputs: Tensor, state: Tensor) -> Tensor:
            stream = units = begin(inputs)
            for number, before in enumerate(self.split(state)):
                mixing, gate, value = layers[number]
                given = torch.cat([inputs, units], -1) if number else inputs
                stream = torch.baddbmm(stream, run(number, given, before), mixing)
                # 2 tanh(x / 2) = 4 σ(x) − 2, which is much faster.
                units = gate(stream).sigmoid_() * minus_two.add(value(stream).sigmoid_(), alpha=4)
            return torch.cat([readout(torch.cat([stream, units], -1)), units], -1)

        return through
