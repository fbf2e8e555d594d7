"""The read-outs that never feed back into the mean prediction: density, reward and termination."""

import math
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

    log_weights: Tensor  # (E, N, K)
    means: Tensor  # (E, N, K, D)
    log_scales: Tensor  # (E, N, K, D)

    def log_density(self, change: Tensor, moves: Tensor) -> Tensor:
        """`(E, N)`, over the columns that `moves` `(D,)` marks with 1."""
        z = (change.unsqueeze(-2) - self.means) * torch.exp(-self.log_scales)
        columns = z.square() / 2 + self.log_scales + math.log(2 * math.pi) / 2
        return (self.log_weights - columns @ moves).logsumexp(-1)

    def sample(self, generator: torch.Generator) -> Tensor:
        """`(E, N, D)`."""
        draw = torch.rand(*self.log_weights.shape[:2], 1, generator=generator)
        picked = (self.log_weights.exp().cumsum(-1)[..., :-1] < draw).sum(-1)
        index = picked[..., None, None].expand(-1, -1, 1, self.means.shape[-1])
        mean, log_scale = self.means.gather(2, index), self.log_scales.gather(2, index)
        return mean.addcmul(log_scale.exp(), torch.randn(mean.shape, generator=generator)).squeeze(
            2
        )


class DensityHead(nn.Module):
    """A mixture whose first component sits on the mean prediction.

    That one takes all the weight on a deterministic system, so samples are as precise as the
    mean. The others are free to follow separate modes.
    """

    unit: Tensor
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
        features, latent, self.size = sizes
        self.components = components
        self.hidden = Affine(members, latent, width, generator)
        self.splits = [components, (components - 1) * self.size, components * self.size]
        self.out = Affine(members, width + features, sum(self.splits), generator, gain=0.01)
        with torch.no_grad():
            bias = self.out.weight[:, -1].split(self.splits, -1)
            bias[0][:, 0] = 3
            bias[1].normal_(std=0.5, generator=generator)
        self.register_buffer("unit", torch.ones(self.size))
        self.register_buffer("min_log_scale", torch.zeros(self.size))

    def forward(self, trace: Trace, linear: Tensor) -> Mixture:
        """`linear` `(E, N, D)` is the linear model's prediction, around which free means lie."""
        hidden = F.silu(self.hidden(trace.latent))
        logits, offsets, raw = self.out(torch.cat([hidden, trace.features], -1)).split(
            self.splits, -1
        )
        shape = (*logits.shape[:2], -1, self.size)
        free = linear.unsqueeze(2) + self.unit * offsets.unflatten(
            -1, (self.components - 1, self.size)
        )
        means = torch.cat([trace.mean.detach().unsqueeze(2), free], 2)
        capped = _MAX_LOG_SCALE - F.softplus(_MAX_LOG_SCALE - self.unit.log() - raw.reshape(shape))
        log_scales = self.min_log_scale + F.softplus(capped - self.min_log_scale)
        return Mixture(logits.log_softmax(-1), means, log_scales)


class OutcomeHead(nn.Module):
    """The reward and the chance of termination, given where the step led."""

    def __init__(
        self, members: int, inputs: int, width: int, generator: torch.Generator | None
    ) -> None:
        super().__init__()
        self.first = Affine(members, inputs, width, generator, gain=1.5)
        self.second = Affine(members, width, width, generator, gain=1.5)
        self.out = Affine(members, width, 2, generator, gain=0.01)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The normalised reward and the termination logit, each `(E, N)`."""
        reward, logit = self.out(F.silu(self.second(F.silu(self.first(inputs))))).unbind(-1)
        return reward, 4 * logit - 4
