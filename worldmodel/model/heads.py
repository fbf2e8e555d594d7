"""The read-outs that never feed back into the mean prediction: density, reward and termination."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from worldmodel.cores.layers import Affine, narrow_layer, without_bias

_MAX_LOG_SCALE = 2.5


class Trace(NamedTuple):
    """What the network worked out at N steps. Each entry is `(E, N, ·)`."""

    features: Tensor
    """The history and the action."""
    latent: Tensor
    """The core's output, and the encoder's."""
    mean: Tensor
    """The expected change in the observation."""

    def rows(self, index: Tensor) -> "Trace":
        """Rows `(M,)`, or each member's own rows `(E, M)`."""
        members = torch.arange(len(self.mean), device=index.device).unsqueeze(1)
        return Trace(*(part[members, index] for part in self))

    @staticmethod
    def joined(traces: Iterable["Trace"]) -> "Trace":
        return Trace(*(torch.cat(parts, 1) for parts in zip(*traces, strict=True)))


class Mixture(NamedTuple):
    """Diagonal Gaussians over the normalised change in the observation.

    The N steps come last, because torch is far faster along a long axis than across a short one.
    """

    logits: Tensor  # (E, K, N)
    means: Tensor  # (E, K, D, N)
    log_scales: Tensor  # (E, K, D, N)

    def log_density(self, change: Tensor, moves: Tensor, widening: Tensor | None = None) -> Tensor:
        """`(E, N)`, of `(..., N, D)` changes, over the columns that `moves` `(D,)` marks with 1.

        With `widening` `(S, 1, 1, 1)`, each is added to all log-scales in turn: `(S, E, N)`.
        """
        moves, count = moves.unsqueeze(1), moves.sum()
        z = (change.mT.contiguous().unsqueeze(-3) - self.means) * (-self.log_scales).exp()
        squares, volume = (z * z * moves).sum(2), (self.log_scales * moves).sum(2)
        if widening is not None:
            squares, volume = squares * (-2 * widening).exp(), volume + count * widening
        joint = torch.add(self.logits.log_softmax(1) - volume, squares, alpha=-0.5)
        # The floor spares the processor subnormal numbers, which are very slow.
        peak = joint.detach().amax(-2)
        shares = (joint - peak.unsqueeze(-2)).clamp(min=-30).exp().sum(-2)
        return shares.log() + (peak - count * (math.log(2 * math.pi) / 2))

    def sample(self, generator: torch.Generator) -> Tensor:
        """`(E, N, D)`."""
        (members, _, size, rows), device = self.means.shape, self.means.device
        choice = torch.rand(members, 1, rows, generator=generator).to(device)
        noise = torch.randn(members, 1, size, rows, generator=generator).to(device)
        picked = (self.logits.softmax(1)[:, :-1].cumsum(1) < choice).sum(1, keepdim=True)
        index = picked.unsqueeze(2).expand_as(noise)
        mean, log_scale = self.means.gather(1, index), self.log_scales.gather(1, index)
        return torch.addcmul(mean, log_scale.exp(), noise).squeeze(1).mT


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
        outputs = components * (1 + 2 * size)  # the logits, then the means, then the scales
        self.out = Affine(members, width + features, outputs, generator, gain=0.1)
        self.register_buffer("experts", torch.zeros(features + 1, components, size))
        self.register_buffer("unit", torch.ones(components, size))
        self.register_buffer("prior", torch.zeros(components))
        self.register_buffer("widening", torch.zeros(members, 1, 1))
        self.register_buffer("min_log_scale", torch.zeros(size), persistent=False)

    def bind(self, whitening: Tensor) -> Callable[[Trace], Mixture]:
        """The head as a function, with every constant folded into one output layer."""
        hidden_layer, (count, size) = self.hidden.bind(), self.unit.shape
        width = self.hidden.weight.shape[-1]
        low = self.min_log_scale.repeat(count)
        span = _MAX_LOG_SCALE - low
        first_scale = ((self.unit.flatten().log() - low) / span).logit(eps=0.02)

        from_hidden, from_features, bias = self.out.weight.split([width, len(whitening), 1], 1)
        weight = torch.cat([from_hidden, whitening @ from_features, bias], 1)
        gains = torch.cat([torch.ones_like(self.prior), self.unit.flatten(), 4 / span])
        fixed = F.pad(self.experts.flatten(1), (count, len(low), width, 0))
        fixed[-1] += torch.cat([self.prior, torch.zeros_like(low), first_scale])
        out = narrow_layer(*without_bias(torch.addcmul(fixed, weight, gains)))

        base, span = low.unsqueeze(1) + self.widening, span.unsqueeze(1)
        sizes = [count, size, (count - 1) * size, count * size]

        def density(trace: Trace) -> Mixture:
            hidden = torch.cat([F.silu(hidden_layer(trace.latent)), trace.features], -1)
            logits, _, others, raw = out(hidden).split_with_sizes(sizes, 1)
            means = torch.cat([trace.mean.detach().mT, others], 1)
            log_scales = torch.addcmul(base, raw.sigmoid(), span)
            each = logits.shape[0], count, size, -1
            return Mixture(logits, means.view(each), log_scales.view(each))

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
        matrix, bias = without_bias(self.out.weight * self.usual_bonus.new_tensor([1, 4, 1]))
        offset = torch.cat([bias.new_tensor([0, -4]), self.usual_bonus.view(1)])
        out = narrow_layer(matrix, bias + offset)

        def outcome(inputs: Tensor) -> Outcome:
            reward, logit, bonus = out(F.silu(second(F.silu(first(inputs))))).unbind(1)
            return Outcome(reward, logit, reward.detach() + bonus)

        return outcome
