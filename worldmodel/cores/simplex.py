"""The companion recurrence `h[t+1] = Σ_j α_j h[t-j] + r[t]`, with `α` on the simplex."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from worldmodel.common.settings import Positive, Settings
from worldmodel.cores.base import Core, CoreSettings, Size, Step
from worldmodel.cores.layers import Affine, Map, random_weights, time_constants

InputForm = Literal["convex", "clipped", "normalised", "linear", "autonomous"]

_ADAPTER_WIDTH = 16


@dataclass(frozen=True)
class Simplex(Settings, CoreSettings):
    """A companion recurrence over the last `memory` states."""

    memory: Size = 8
    per_channel: bool = True
    """Whether each channel has its own coefficients."""
    adaptive: bool = False
    """Whether a small network shifts the coefficients at each step."""
    input: InputForm = "convex"
    """The form of the input term `r`."""
    limit: Positive = 0.5
    """The size to which the clipped and normalised forms hold `r`."""
    constrained: bool = True
    """False frees the coefficients, which gives the `companion` baseline and no guarantee."""

    @property
    def name(self) -> str:
        return "simplex" if self.constrained else "companion"

    def build(
        self, input_size: int, members: int = 1, generator: torch.Generator | None = None
    ) -> SimplexCore:
        return SimplexCore(self, input_size, members, generator)


class SimplexCore(Core):
    """The state is a buffer `(E, B, memory, width)`, newest first."""

    def __init__(
        self, settings: Simplex, input_size: int, members: int, generator: torch.Generator | None
    ) -> None:
        super().__init__(settings, members)
        self.settings = settings
        width, form = settings.width, settings.input
        logits = _spread_logits(settings.memory, width if settings.per_channel else 1)
        start = logits if settings.constrained else logits.softmax(0)
        self.lag_weights = nn.Parameter(start.repeat(members, 1, 1))

        self._term_size = 2 * width if form == "convex" else width
        drive_size = self._term_size + _ADAPTER_WIDTH * settings.adaptive
        self.input = Affine(
            members, input_size, drive_size, generator, 0.1 if form == "linear" else 1
        )
        if form in ("convex", "clipped", "normalised"):
            self.feedback = random_weights(
                members, width, self._term_size, gain=0.5, generator=generator
            )
        if form == "convex":
            with torch.no_grad():  # the candidate's columns hold 2g
                for weights in (self.input.weight, self.feedback):
                    weights[..., width : 2 * width] *= 2
        if form in ("clipped", "normalised"):
            self.residual = Affine(members, width, width, generator, gain=0.1)
        if form == "autonomous":  # each lag starts apart: a buffer of equal ones would never move
            self.start = Affine(members, input_size, settings.memory * width, generator)
        if settings.adaptive:
            self.adapter_in = random_weights(
                members, width, _ADAPTER_WIDTH, gain=1, generator=generator
            )
            self.adapter_out = Affine(members, _ADAPTER_WIDTH, settings.memory, generator, 0.01)

    def initial(self, inputs: Tensor) -> Tensor:
        if self.settings.input == "autonomous":  # the only way in for a recurrence with no input
            return self.start(inputs).tanh().unflatten(-1, (-1, self.width))
        return inputs.new_zeros(*inputs.shape[:2], self.settings.memory, self.width)

    @torch.no_grad()
    def prolong(self, steps: int) -> None:
        if self.settings.input == "convex":  # the additive forms forget nothing
            self.input.weight[:, -1, : self.width // 2] -= time_constants(self.width // 2, steps)

    def bind_coefficients(self) -> Callable[[Tensor, Tensor], Tensor]:
        """`(drive, buffer)` to `α`: `(E, B or 1, memory, width or 1)`. Fixed ones read neither."""
        weights = self.lag_weights.unsqueeze(1)

        def constrain(weights: Tensor) -> Tensor:
            return weights.softmax(2) if self.settings.constrained else weights

        if not self.settings.adaptive:
            fixed = constrain(weights)
            return lambda drive, buffer: fixed
        adapter_out = self.adapter_out.bind()

        def adapted(drive: Tensor, buffer: Tensor) -> Tensor:
            hidden = torch.baddbmm(drive[..., self._term_size :], buffer[:, :, 0], self.adapter_in)
            return constrain(weights + adapter_out(hidden.tanh()).unsqueeze(-1))

        return adapted

    def bind(self) -> tuple[Map, Step]:
        coefficients, add_input = self.bind_coefficients(), self._bind_input_term()
        project, adaptive = self.input.bind(), self.settings.adaptive

        def step(drive: Tensor, buffer: Tensor) -> tuple[Tensor, Tensor]:
            mixed = (coefficients(drive, buffer) * buffer).sum(2)
            newest = add_input(drive[..., : self._term_size] if adaptive else drive, mixed)
            return newest, torch.cat([newest.unsqueeze(2), buffer[:, :, :-1]], 2)

        if self.settings.input == "linear":  # `B u` is bounded only if `u` is
            return lambda inputs: project(inputs.tanh()), step
        return project, step

    def _bind_input_term(self) -> Callable[[Tensor, Tensor], Tensor]:
        """`(drive, mixed history)` to `mixed history + r`."""
        form, limit = self.settings.input, self.settings.limit
        if form == "autonomous":
            return lambda drive, mixed: mixed
        if form == "linear":
            return torch.add
        feedback, minus_one = self.feedback, self.feedback.new_full((), -1)

        def convex(drive: Tensor, mixed: Tensor) -> Tensor:
            # One sigmoid serves both halves, since tanh(g) = 2σ(2g) − 1. It is also much faster.
            gate, candidate = torch.baddbmm(drive, mixed, feedback).sigmoid().chunk(2, -1)
            return torch.lerp(mixed, torch.add(minus_one, candidate, alpha=2), gate)

        if form == "convex":
            return convex
        residual = self.residual.bind()

        def bounded(drive: Tensor, mixed: Tensor) -> Tensor:
            branch = residual(torch.baddbmm(drive, mixed, feedback).tanh())
            if form == "clipped":
                return mixed + branch.clamp(-limit, limit)
            return mixed + limit * F.normalize(branch, dim=-1, eps=limit)

        return bounded


def _spread_logits(memory: int, channels: int) -> Tensor:
    """Logits `(memory, channels)`: half the channels favour the newest lag, the rest spread out."""
    favourite = torch.linspace(-(memory - 1), memory - 1, channels).clamp(min=0)
    return -(torch.arange(memory).unsqueeze(1) - favourite).abs().clamp(max=2) * 2
