"""The read-outs that never feed back into the mean prediction: density, reward and termination."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from worldmodel.cores.layers import Affine

_MAX_LOG_SCALE = 2.5


class Trace(NamedTuple):
    """What the network worked out at N steps. Each entry is `(E, N, ·)`."""

    features: Tensor
    """The history and the action."""
    latent: Tensor
    """The core's output, and the encoder's."""
    mean: Tensor
    """The expected change in the observation."""


class Mixture(NamedTuple):
    """Diagonal Gaussians over the normalised change in the observation."""

    logits: Tensor  # (E, K, N): a softmax is far faster along a long axis than across a short one
    means: Tensor  # (E, N, K, D)
    log_scales: Tensor  # (E, N, K, D)

    def log_density(self, change: Tensor, moves: Tensor) -> Tensor:
        """`(E, N)`, over the columns that `moves` `(D,)` marks with 1."""
        z = (change.unsqueeze(-2) - self.means) * torch.exp(-self.log_scales)
        joint = (
            self.logits.log_softmax(1).mT - torch.addcmul(self.log_scales, z, z, value=0.5) @ moves
        )
        # The floor spares the processor subnormal numbers, which are very slow.
        joint = joint.clamp(min=joint.detach().amax(-1, keepdim=True) - 30)
        return joint.logsumexp(-1) - moves.sum() * math.log(2 * math.pi) / 2

    def sample(self, generator: torch.Generator) -> Tensor:
        """`(E, N, D)`."""
        members, rows, count, size = self.means.shape
        draw = torch.rand(members, 1, rows, generator=generator).to(self.means.device)
        picked = (self.logits.softmax(1).cumsum(1) < draw).sum(1).clamp(max=count - 1)
        index = picked.view(members, rows, 1, 1).expand(-1, -1, 1, size)
        mean, log_scale = self.means.gather(2, index), self.log_scales.gather(2, index)
        noise = torch.randn(mean.shape, generator=generator).to(mean.device)
        return mean.addcmul(log_scale.exp(), noise).squeeze(2)


class DensityHead(nn.Module):
    """A mixture whose first component sits on the mean prediction.

    That one takes all the weight on a deterministic system, so samples are as precise as the
    mean. The others are free to follow separate modes.
    """

    experts: Tensor
    """`(features + 1, K, D)`: the linear models that the means correct. The first is unused."""
    unit: Tensor
    """`(K, D)`: each component's first scale, and the unit of that correction."""
    prior: Tensor
    """`(K,)`: each component's first log-weight."""
    widening: Tensor
    """`(E, 1, 1)`: added to every log-scale, to match the errors on held-out steps."""
    min_log_scale: Tensor

    def __init__(
        self,
        members: int,
        sizes: tuple[int, int, int],
        width: int,
        components: int,
        generator: torch.Generator | None,
    ) -> None:
        super().__init__()
        features, latent, size = sizes
        self.hidden = Affine(members, latent, width, generator)
        self.splits = [components, components * size, components * size]
        self.out = Affine(members, width + features, sum(self.splits), generator, gain=0.1)
        self.register_buffer("experts", torch.zeros(features + 1, components, size))
        self.register_buffer("unit", torch.ones(components, size))
        self.register_buffer("prior", torch.zeros(components))
        self.register_buffer("widening", torch.zeros(members, 1, 1))
        self.register_buffer("min_log_scale", torch.zeros(size), persistent=False)

    def bind(self, whitening: Tensor) -> Callable[[Trace], Mixture]:
        """The head as a function, with every constant folded into one output layer."""
        hidden_layer, shape = self.hidden.bind(), self.unit.shape
        width = self.hidden.weight.shape[-1]
        low = self.min_log_scale.repeat(shape[0])
        span = _MAX_LOG_SCALE - low
        first_scale = ((self.unit.flatten().log() - low) / span).logit(eps=0.02)
        free = (torch.arange(shape[0], device=low.device) > 0).unsqueeze(1)

        from_hidden, from_features, bias = self.out.weight.tensor_split([width, -1], 1)
        weight = torch.cat([from_hidden, whitening @ from_features, bias], 1)
        gains = torch.cat([torch.ones_like(self.prior), (self.unit * free).flatten(), 4 / span])
        fixed = F.pad((self.experts * free).flatten(1), (shape[0], len(low), width, 0))
        fixed[-1] += torch.cat([self.prior, torch.zeros_like(low), first_scale])
        matrix, bias = torch.addcmul(fixed, weight, gains).tensor_split([-1], 1)

        base = low + self.widening

        def density(trace: Trace) -> Mixture:
            hidden = torch.cat([F.silu(hidden_layer(trace.latent)), trace.features], -1)
            logits, means, raw = torch.baddbmm(bias, hidden, matrix).split(self.splits, -1)
            means = torch.cat([trace.mean.detach(), means[..., shape[1] :]], -1)
            log_scales = torch.addcmul(base, raw.contiguous().sigmoid(), span)
            each = (*logits.shape, shape[1])
            return Mixture(logits.mT, means.view(each), log_scales.view(each))

        return density


class Outcome(NamedTuple):
    """What N steps bring. Each entry is `(E, N)`, and the rewards are normalised."""

    reward: Tensor
    """If the episode goes on."""
    logit: Tensor
    """The log-odds of a termination."""
    final_reward: Tensor
    """If the step terminates. Kept apart, so that a goal's bonus is never paid short of it."""

    @property
    def expected_reward(self) -> Tensor:
        return self.reward.lerp(self.final_reward, self.logit.sigmoid())


class OutcomeHead(nn.Module):
    """The reward and the chance of termination, given where the step led."""

    usual_bonus: Tensor
    """By how much a terminating step's reward exceeds the one before it, on average."""

    def __init__(
        self, members: int, inputs: int, width: int, generator: torch.Generator | None
    ) -> None:
        super().__init__()
        self.first = Affine(members, inputs, width, generator, gain=1.5)
        self.second = Affine(members, width, width, generator, gain=1.5)
        self.out = Affine(members, width, 3, generator, gain=0.01)
        self.register_buffer("usual_bonus", torch.zeros(()))

    def bind(self, mixing: Tensor) -> Callable[[Tensor], Outcome]:
        """The head as a function of inputs that are first multiplied by the matrix `mixing`."""
        first, second = self.first.bind(mixing), self.second.bind()
        weight = self.out.weight * self.usual_bonus.new_tensor([1, 4, 1])
        matrix, bias = weight.tensor_split([-1], 1)
        bias = bias + torch.cat([bias.new_tensor([0, -4]), self.usual_bonus.view(1)])

        def outcome(inputs: Tensor) -> Outcome:
            hidden = F.silu(second(F.silu(first(inputs))))
            reward, logit, bonus = torch.baddbmm(bias, hidden, matrix).unbind(-1)
            return Outcome(reward, logit, reward.detach() + bonus)

        return outcome
