"""A mixture of contracting residual branches, `h[t+1] = Σ_J p_J g_J(h, u)`."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from worldmodel.common.errors import InputError
from worldmodel.common.settings import NonNegative, Positive, Settings
from worldmodel.cores.base import Core, CoreSettings, Size, Step
from worldmodel.cores.layers import Affine, Map, random_weights, without_bias
from worldmodel.cores.rotations import RotationCore

Constraint = Literal["construction", "penalty", "none"]

type BranchCount = Annotated[int, Field(ge=1, le=64)]

INPUT_GAIN = 0.5
"""The bound on each entry of the input term, and of a branch's offset."""

_PENALTY_SAMPLES = 16
_GROWTH_PATIENCE = 100
_SURPRISE_WEIGHT = 20.0
"""The overflow bucket wins where more than one step in about this many is badly predicted."""


@dataclass(frozen=True)
class Router(Settings, CoreSettings):
    """Top-K routing over residual MLP branches, each with a Jacobian of norm at most `s`."""

    branches: BranchCount = 4
    """The number of branches at the start of training."""
    max_branches: BranchCount = 8
    """Growth stops here. Anything up to `branches` switches it off."""
    top_k: BranchCount = 2
    hidden: Size = 16
    """The hidden width of a branch."""
    s: Positive = 0.97
    """The bound on each branch's Jacobian. Only a value below 1 contracts."""
    constraint: Constraint = "construction"
    """How `s` is held. "penalty" gives no guarantee, and "none" is the `moe` baseline."""
    penalty: NonNegative = 100.0
    """The weight of the Jacobian penalty, under `constraint="penalty"`."""
    distortion: NonNegative = 0.0
    """The weight of the penalty on `‖Dg(h+δ) − Dg(h)‖ / ‖Dg(h)‖ > L‖δ‖^α`."""
    distortion_constant: NonNegative = 0.05
    """`L` in the distortion penalty."""
    distortion_exponent: Positive = 1.0
    """`α` in the distortion penalty."""
    overflow_share: NonNegative = 0.01
    """A branch is added when the overflow bucket keeps winning more than this share of steps."""

    @property
    def name(self) -> str:
        return "moe" if self.constraint == "none" else "router"

    def build(
        self, input_size: int, members: int = 1, generator: torch.Generator | None = None
    ) -> RouterCore:
        return RouterCore(self, input_size, members, generator)

    def build_layer(self, input_size: int, members: int, generator: torch.Generator | None) -> Core:
        if self.constraint != "construction" or self.width % 2:
            raise InputError(
                "With feedback=False the router's branches are damped rotations. "
                "Use an even width and constraint='construction'."
            )
        return RotationCore(self, self.branches, self.s, input_size, members, generator)


class Branches(NamedTuple):
    """The weights as the step uses them. With `h` as a row, branch J is

    `g_J = s·(ρ_J h Q + (1 − ρ_J) tanh(h W1_J + u U_J) W2_J) + offset_J + INPUT_GAIN·tanh(u V)`.
    """

    q: Tensor  # (E, width, width)
    w1: Tensor  # (E, J, width, hidden)
    w2: Tensor  # (E, J, hidden, width)
    rho: Tensor  # (E, J, 1)
    offset: Tensor  # (E, J, width)


class RouterCore(Core):
    """The state is `(E, B, width)`.

    Weights exist for every branch up to the cap, and only the first `active` take part. Growth
    therefore changes no shape, and leaves any optimiser's state for the other branches as it is.
    """

    active: Tensor
    direction: Tensor
    overflow_streak: Tensor

    def __init__(
        self, settings: Router, input_size: int, members: int, generator: torch.Generator | None
    ) -> None:
        super().__init__(settings, members)
        self.settings = settings
        self.capacity = slots = max(settings.branches, settings.max_branches)
        width, hidden = settings.width, settings.hidden

        def weights(*shape: int, gain: float) -> nn.Parameter:
            return random_weights(members, *shape, gain=gain, generator=generator)

        self.register_buffer("active", torch.tensor(settings.branches))
        self.rotation = weights(width, width, gain=0.15)
        if settings.constraint != "construction":
            self.rotation = nn.Parameter(_orthogonal(self.rotation.detach()).contiguous())
        self.w1 = weights(slots, width, hidden, gain=0.6)
        self.w2 = weights(slots, hidden, width, gain=0.4)
        self.u = weights(slots, input_size + 1, hidden, gain=1)
        self.v = Affine(members, input_size, width, generator)
        self.offset = weights(slots, width, gain=0.01)
        self.leak = nn.Parameter((torch.arange(slots) % 4.0).repeat(members, 1, 1))
        self.gate = weights(width + input_size + 1, slots, gain=0.3)
        with torch.no_grad():  # so a member restored to before a growth ignores the new branch
            self.gate[:, -1, settings.branches :] = -30
        self.overflow = weights(width + input_size + 1, 1, gain=0)
        self.register_buffer("direction", torch.ones(members, 1, slots, 1, width), persistent=False)
        self.register_buffer("overflow_streak", torch.tensor(0), persistent=False)

    def branches(self) -> Branches:
        """The active branches, under the constraint."""
        count = int(self.active)
        q: Tensor = self.rotation
        w1, w2 = self.w1[:, :count], self.w2[:, :count]
        if self.settings.constraint == "construction":
            q, w1, w2 = _orthogonal(q), _non_expanding(w1), _non_expanding(w2)
        rho = self.leak[..., :count].mT.sigmoid()
        return Branches(q, w1, w2, rho, INPUT_GAIN * self.offset[:, :count].tanh())

    def route(self, inputs: Tensor, state: Tensor) -> Tensor:
        """The branches' mixing weights `(E, B, J)`: at most K are positive, and they sum to 1."""
        return self._top_k(self.logits(inputs, state)[..., :-1])

    def logits(self, inputs: Tensor, state: Tensor) -> Tensor:
        """`(E, B, J + 1)`: the active branches' logits, then the overflow bucket's."""
        seen = torch.cat([state, F.pad(inputs, (0, 1), value=1.0)], -1)
        branches = seen @ self.gate[..., : int(self.active)]
        # The bucket's odds are relative to the best branch, and teach nothing else.
        bucket = branches.detach().amax(-1, keepdim=True) + seen.detach() @ self.overflow - 2
        return torch.cat([branches, bucket], -1)

    def bind(self, routing: Tensor | None = None) -> tuple[Map, Step]:
        """As `Core.bind`. A `routing` `(E, B, J)` on the simplex forces the mixing weights."""
        q, w1, w2, rho, offset = self.branches()
        count, width, s = w1.shape[1], self.width, self.settings.s
        gate_state, gate_input = self.gate[..., :count].tensor_split([width], dim=1)
        # Doubled, to compute tanh(x) as 2σ(2x) − 1, which is much faster.
        squashed = 2 * torch.cat([_side_by_side(self.u[:, :count]), self.v.weight], -1)
        matrix, bias = without_bias(torch.cat([gate_input, squashed], -1))
        from_state = torch.cat([gate_state, F.pad(2 * _side_by_side(w1), (0, width))], -1)
        nonlinear = (s * (1 - rho).unsqueeze(-1) * w2).flatten(1, 2)
        turn, minus_one = s * q, q.new_full((), -1)

        def step(drive: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
            logits, rest = torch.baddbmm(drive, state, from_state).tensor_split([count], -1)
            hidden, pushed = torch.add(minus_one, rest.sigmoid(), alpha=2).tensor_split(
                [-width], -1
            )
            p = self._top_k(logits) if routing is None else routing
            weighted = (hidden.unflatten(-1, (count, -1)) * p.unsqueeze(-1)).flatten(2)
            bent = torch.baddbmm(pushed, weighted, nonlinear, beta=INPUT_GAIN)
            state = torch.addcmul(torch.baddbmm(bent, p, offset), p.bmm(rho), state.bmm(turn))
            return state, state

        return lambda inputs: torch.baddbmm(bias, inputs, matrix), step

    def jacobians(self, inputs: Tensor, state: Tensor) -> Tensor:
        """Each branch's `∂g_J/∂h` at `(E, B, ·)` points: `(E, B, J, width in, width out)`."""
        q, w1, w2, rho, _ = self.branches()
        driven = F.pad(inputs, (0, 1), value=1.0).unsqueeze(1) @ self.u[:, : w1.shape[1]]
        slope = 1 - (state.unsqueeze(1) @ w1 + driven).tanh().square().transpose(1, 2)
        bent = (w1.unsqueeze(1) * slope.unsqueeze(-2)) @ w2.unsqueeze(1)
        return self.settings.s * torch.lerp(bent, q[:, None, None], rho[:, None, :, :, None])

    def regulariser(
        self, inputs: Tensor, states: Tensor, surprising: Tensor, generator: torch.Generator | None
    ) -> Tensor:
        """Keeps every branch in use, teaches the overflow bucket, and adds the penalties."""
        inputs, states, settings = inputs.detach(), states.detach(), self.settings
        logits = self.logits(inputs, states)
        branches, bucket = logits[..., :-1], logits[..., -1]
        # Only starved branches are pushed, so a rare mode can keep a branch to itself.
        use = self._top_k(branches.detach()).mean(1) * branches.shape[-1]
        loss = -(F.relu(1 - 4 * use) * (branches.softmax(-1).mean(1) + 1e-6).log()).sum()

        odds = bucket - branches.detach().amax(-1)
        loss = loss + F.binary_cross_entropy_with_logits(
            odds, surprising.to(odds.dtype), pos_weight=odds.new_tensor(_SURPRISE_WEIGHT)
        )
        chosen = (odds > 0).float().mean() > settings.overflow_share
        self.overflow_streak.add_(2 * chosen - 1).clamp_(min=0)

        if settings.constraint == "penalty" or settings.distortion:
            picked = torch.randint(inputs.shape[1], (_PENALTY_SAMPLES,), generator=generator)
            return loss + self._penalties(inputs[:, picked], states[:, picked], generator)
        return loss

    @torch.no_grad()
    def prolong(self, steps: int) -> None:
        self.leak.add_(math.log(steps))

    def adapt(self) -> None:
        if self.overflow_streak >= _GROWTH_PATIENCE:
            self.grow()

    @torch.no_grad()
    def grow(self) -> bool:
        """Add a branch that takes over the overflow bucket's steps. False at the cap."""
        self.overflow_streak.zero_()
        new = int(self.active)
        if new == self.capacity:
            return False
        self.gate[..., new] = self.gate[..., :new].mean(-1) + self.overflow[..., 0]
        self.gate[:, -1, new] -= 2
        self.overflow.zero_()
        self.active += 1
        return True

    def _top_k(self, logits: Tensor) -> Tensor:
        """Weights in proportion to each branch's lead over the first one left out.

        A branch therefore enters and leaves the top K at weight zero, and for K above 1 the step
        is continuous.
        """
        p, k = logits.softmax(-1), self.settings.top_k
        if k >= p.shape[-1]:
            return p
        best, index = p.topk(k + 1)
        kept, left_out = best.split([k, 1], -1)
        lead = kept - left_out + 1e-6
        chosen = torch.zeros_like(p).scatter(-1, index[..., :k], lead / lead.sum(-1, keepdim=True))
        # A single branch always has weight 1, so the gate learns by the straight-through estimator.
        return chosen + (p - p.detach()) if k == 1 and self.training else chosen

    def _penalties(
        self, inputs: Tensor, states: Tensor, generator: torch.Generator | None
    ) -> Tensor:
        settings = self.settings
        jacobians = self.jacobians(inputs, states)
        loss = jacobians.new_zeros(())
        if settings.constraint == "penalty":
            excess = F.relu(self._largest_singular_value(jacobians) - settings.s)
            loss = loss + settings.penalty * excess.square().mean((1, 2)).sum()
        if settings.distortion:
            nudge = 0.1 * torch.randn(states.shape, generator=generator).to(states)
            change = (self.jacobians(inputs, states + nudge) - jacobians).flatten(-2).norm(dim=-1)
            relative = change / (jacobians.flatten(-2).norm(dim=-1) + 1e-6)
            reach = nudge.norm(dim=-1, keepdim=True) ** settings.distortion_exponent
            excess = F.relu(relative - settings.distortion_constant * reach)
            loss = loss + settings.distortion * excess.mean((1, 2)).sum()
        return loss

    def _largest_singular_value(self, jacobians: Tensor) -> Tensor:
        """Two power iterations, which go on from the last update's direction: `(E, B, J)`."""
        count = jacobians.shape[2]
        with torch.no_grad():
            direction = self.direction[:, :, :count]
            for _ in range(2):
                direction = F.normalize(direction @ jacobians @ jacobians.mT, dim=-1)
            self.direction[:, :, :count] = direction[:, :1]
        return (direction @ jacobians).flatten(-2).norm(dim=-1)


def _orthogonal(free: Tensor) -> Tensor:
    """The Cayley transform. `tanh` keeps the solve well conditioned whatever the weights."""
    skew = free.tanh() - free.tanh().mT
    identity = torch.eye(free.shape[-1], dtype=free.dtype, device=free.device)
    return torch.linalg.solve(identity + skew, identity - skew)


def _non_expanding(weights: Tensor) -> Tensor:
    """Scale each matrix down, where needed, to a spectral norm of 1."""
    return weights / torch.linalg.matrix_norm(weights, 2, keepdim=True).clamp(min=1)


def _side_by_side(weights: Tensor) -> Tensor:
    """`(E, J, inputs, hidden)` to `(E, inputs, J·hidden)`."""
    return weights.transpose(1, 2).flatten(2)
