"""The router without feedback: branches that are linear in the state, and a gate on the input.

Each pair of channels is one complex number, and `h[t+1] = (Σ_J p_J(u) λ_J) h[t] + γ (u B + b)`
with `|λ_J| < s`. So a sequence is a prefix sum, which needs no loop over time.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from worldmodel.cores.base import Core, CoreSettings, Step
from worldmodel.cores.layers import Affine, Map, without_bias


class RotationCore(Core):
    """The state is `(E, B, width)`: each mode's real part, then its imaginary part."""

    start_limit = 8.0

    def __init__(
        self,
        settings: CoreSettings,
        branches: int,
        s: float,
        input_size: int,
        members: int,
        generator: torch.Generator | None,
    ) -> None:
        super().__init__(settings, members)
        self.s, modes = s, self.width // 2
        # Time constants from about 2 to 100 steps, and periods from 3 to 600.
        slow, turn = torch.rand(2, members, 1, modes, generator=generator)
        apart = 0.1 * torch.randn(members, 2, branches, modes, generator=generator)
        start = torch.stack([4.5 * slow**2, math.log(2) - 5.3 * turn**2], 1)
        self.pole = nn.Parameter((start + apart).flatten(2))
        """The logits of the moduli, then the logs of the angles."""
        self.input = Affine(members, input_size, self.width, generator)
        self.gate = Affine(members, input_size, branches, generator) if branches > 1 else None

    def poles(self) -> tuple[Tensor, Tensor]:
        """The modulus and the angle of each `λ`: `(E, J, modes)`."""
        damping, angle = self.pole.view(self.members, 2, -1, self.width // 2).unbind(1)
        return self.s * damping.sigmoid(), angle.clamp(max=math.log(math.pi)).exp()

    def weights(self) -> tuple[Tensor, Tensor, Tensor]:
        """The poles as pairs `(E, J, width)`, `γ B` and `γ b`.

        `γ` keeps both slow and resonant modes near the input's size.
        """
        radius, angle = self.poles()
        real, mean = radius * angle.cos(), radius.mean(1, keepdim=True)
        leak = (1 - mean).square() + 1e-12
        gamma = (leak * (leak + 2 * (mean - real.mean(1, keepdim=True)))) ** 0.25
        matrix, bias = without_bias(self.input.weight * _pairs(gamma, gamma))
        return _pairs(real, radius * angle.sin()), matrix, bias

    def bind(self) -> tuple[Map, Step]:
        poles, matrix, bias = self.weights()
        real, imaginary = poles[..., ::2], poles[..., 1::2]
        same, across = _pairs(real, real), _pairs(-imaginary, imaginary)
        partner = torch.arange(self.width, device=bias.device) ^ 1
        if self.gate is None:
            turn = same[:, 0].diag_embed() + across[:, 0].diag_embed()[:, partner]

            def rotate(drive: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
                state = torch.baddbmm(drive, state, turn)
                return state, state

            return lambda inputs: torch.baddbmm(bias, inputs, matrix), rotate
        gate, factors = self.gate.bind(), torch.cat([same, across], -1)

        def drive(inputs: Tensor) -> Tensor:
            pushed = torch.baddbmm(bias, inputs, matrix)
            return torch.cat([pushed, gate(inputs).softmax(-1) @ factors], -1)

        def step(drive: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
            pushed, same, across = drive.split(self.width, -1)
            state = pushed.addcmul(same, state).addcmul(across, state.index_select(-1, partner))
            return state, state

        return drive, step

    def sequence(self, inputs: Tensor, state: Tensor) -> Tensor:
        (members, batch), (poles, matrix, bias) = state.shape[:2], self.weights()
        pushed = torch.baddbmm(bias, inputs, matrix).view(members, -1, batch, self.width)
        if self.gate is None:
            poles = poles.unsqueeze(1).expand(-1, -1, batch, -1)
        else:
            poles = (self.gate(inputs).mT.softmax(1).mT @ poles).view_as(pushed)
        states = _Recurrence.apply(*map(_complex, (poles, pushed, state)))
        return torch.view_as_real(states).view(members, -1, self.width)


class _Recurrence(torch.autograd.Function):
    """`h[t] = a[t] h[t-1] + b[t]` along the second axis, where `a` may have one step for all.

    Its gradient is the same recurrence, backwards.
    """

    @staticmethod
    def forward(context: Any, a: Tensor, b: Tensor, first: Tensor) -> Tensor:
        states = b.clone()
        states[:, 0].addcmul_(a[:, 0], first)
        _scan(a, states, backwards=False)
        context.save_for_backward(a, first, states)
        return states

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        a, first, states = context.saved_tensors
        back, a = gradient.clone(memory_format=torch.contiguous_format), a.conj_physical()
        _scan(a.roll(-1, 1), back, backwards=True)
        by_a = torch.cat([first.unsqueeze(1), states[:, :-1]], 1).conj_physical_().mul_(back)
        return by_a.sum_to_size(a.shape), back, back[:, 0] * a[:, 0]


def _scan(a: Tensor, b: Tensor, backwards: bool) -> None:
    """Turn `b` into `h`, in place, by halving the sequence (Brent and Kung's prefix sum)."""
    steps, odd = b.shape[1], b.shape[1] % 2
    if steps == 1:
        return
    # Each `kept` step takes in its `partner`. The `rest` follow from the kept ones `near` them.
    kept, partner = slice(1, None, 2), slice(0, steps - odd, 2)
    rest, near = slice(2, None, 2), slice((steps - 1) // 2)
    if backwards:
        kept, partner = slice(odd, None, 2), slice(odd + 1, None, 2)
        rest, near = slice(1 - odd, -1, 2), slice(1 - odd, None)
    a_kept, a_partner, a_rest = (
        a[:, own] if a.shape[1] > 1 else a for own in (kept, partner, rest)
    )
    halved = b[:, kept].addcmul_(a_kept, b[:, partner])
    _scan(a_kept * a_partner, halved, backwards)
    b[:, rest].addcmul_(a_rest, halved[:, near])


def _pairs(first: Tensor, second: Tensor) -> Tensor:
    return torch.stack([first, second], -1).flatten(-2)


def _complex(pairs: Tensor) -> Tensor:
    return torch.view_as_complex(pairs.contiguous().unflatten(-1, (-1, 2)))
