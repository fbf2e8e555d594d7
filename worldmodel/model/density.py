"""The distribution of the next observation, which never feeds back into the mean prediction."""

import math
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from worldmodel.cores.layers import Affine, Map, narrow_layer, without_bias
from worldmodel.model.trace import Trace

MAX_LOG_SCALE = 2.5
_MANY_VALUES = 2048
"""From this many values for each member on, a sample works out its own component alone."""


class Mixture(NamedTuple):
    """Diagonal Gaussians over the normalised change in the observation.

    The N steps come last, because torch is far faster along a long axis than across a short one.
    """

    logits: Tensor  # (E, K, N)
    means: Tensor  # (E, K, D, N)
    log_scales: Tensor  # (E, K, D, N)

    def log_density(self, change: Tensor, moves: Tensor, widening: Tensor | None = None) -> Tensor:
        """`(E, N)`, of `(..., N, D)` changes, over the columns that `moves` marks with 1.

        `moves` is `(D,)`, or has the shape of `change`.
        With `widening` `(S, 1, 1, 1)`, each is added to all log-scales in turn: `(S, E, N)`.
        """
        moves = torch.atleast_2d(moves).mT.unsqueeze(-3)
        count = moves.sum(-2)
        z = (change.mT.contiguous().unsqueeze(-3) - self.means) * (-self.log_scales).exp()
        squares, volume = (z * z * moves).sum(2), (self.log_scales * moves).sum(2)
        if widening is not None:
            squares, volume = squares * (-2 * widening).exp(), volume + count * widening
        joint = torch.add(self.logits.log_softmax(1) - volume, squares, alpha=-0.5)
        # The floor spares the processor subnormal numbers, which are very slow.
        peak = joint.detach().amax(-2)
        shares = (joint - peak.unsqueeze(-2)).clamp(min=-30).exp().sum(-2)
        return shares.log() + (peak - count.squeeze(-2) * (math.log(2 * math.pi) / 2))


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
    max_log_scale: Tensor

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
        self.register_buffer("max_log_scale", torch.full((size,), MAX_LOG_SCALE), persistent=False)

    @torch.no_grad()
    def revive(self, member: int, favourite: int, scale: Tensor) -> None:
        """Give the first component the `scale` `(D,)`, and most of the `favourite` one's weight."""
        weight, (count, size) = self.out.weight[member], self.unit.shape
        weight[:, 0] = weight[:, favourite]
        weight[-1, 0] += self.prior[favourite] - self.prior[0] + 2
        own = weight[:, count * (1 + size) :][:, :size].zero_()
        own[-1] = (self.raw(scale) - self.raw(self.unit[0])) * self.span / 4

    @property
    def span(self) -> Tensor:
        """`(D,)`: the range of the log-scales."""
        return self.max_log_scale - self.min_log_scale

    def raw(self, scales: Tensor) -> Tensor:
        """The inputs `(..., D)` of the sigmoid that give these scales."""
        return ((scales.log() - self.min_log_scale) / self.span).logit(eps=0.02)


class Density:
    """A `DensityHead` at work, with every constant folded into one output layer."""

    def __init__(self, head: DensityHead, whitening: Tensor) -> None:
        self._hidden_layer, (self._count, self._size) = head.hidden.bind(), head.unit.shape
        width, span = head.hidden.weight.shape[-1], head.span
        first_scale = head.raw(head.unit).flatten()

        from_hidden, from_features, bias = head.out.weight.split([width, len(whitening), 1], 1)
        weight = torch.cat([from_hidden, whitening @ from_features, bias], 1)
        gains = [torch.ones_like(head.prior), head.unit.flatten(), (4 / span).repeat(self._count)]
        fixed = F.pad(head.experts.flatten(1), (self._count, len(first_scale), width, 0))
        fixed[-1] += torch.cat([head.prior, torch.zeros_like(first_scale), first_scale])
        self._weight = torch.addcmul(fixed, weight, torch.cat(gains))
        self._out = narrow_layer(*without_bias(self._weight))
        self._sizes = [self._count, 2 * self._count * self._size]
        self._least = (head.min_log_scale.unsqueeze(1) + head.widening).unsqueeze(1)
        self._span = span.unsqueeze(1)

    def __call__(self, trace: Trace) -> Mixture:
        logits, components = self._all(self._hidden(trace))
        means, raw = components.unbind(1)
        means = torch.cat([trace.mean.detach().mT.unsqueeze(1), means[:, 1:]], 1)
        return Mixture(logits, means, self._log_scales(raw))

    def sample(self, trace: Trace, generator: torch.Generator) -> Tensor:
        """A random change `(E, N, D)`."""
        hidden, (members, rows, size) = self._hidden(trace), trace.mean.shape
        choice = torch.rand(members, 1, rows, generator=generator, device=hidden.device)
        noise = torch.randn(members, 1, size, rows, generator=generator, device=hidden.device)
        if size * rows < _MANY_VALUES:
            logits, components = self._all(hidden)
            picked = _pick(logits, choice)
            chosen = components.gather(2, picked.unsqueeze(1).expand(-1, 2, -1, size, -1))
        else:
            picked = _pick(self._apart[0](hidden), choice)
            chosen = self._only(hidden, picked.view(members, rows))
        mean, raw = chosen.unbind(1)
        mean = torch.where(picked.eq(0), trace.mean.mT.unsqueeze(1), mean)
        return torch.addcmul(mean, self._log_scales(raw).exp(), noise).squeeze(1).mT

    def _hidden(self, trace: Trace) -> Tensor:
        return torch.cat([F.silu(self._hidden_layer(trace.latent)), trace.features], -1)

    def _log_scales(self, raw: Tensor) -> Tensor:
        return torch.addcmul(self._least, raw.sigmoid(), self._span)

    def _all(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the means and raw scales `(E, 2, K, D, N)`."""
        logits, rest = self._out(hidden).split_with_sizes(self._sizes, 1)
        return logits, rest.unflatten(1, (2, self._count, self._size))

    def _only(self, hidden: Tensor, picked: Tensor) -> Tensor:
        """The means and raw scales `(E, 2, 1, D, N)` of the components `picked` `(E, N)`."""
        members = torch.arange(len(picked), device=picked.device).unsqueeze(1)
        groups, order = torch.add(picked, members, alpha=self._count).flatten().sort(stable=True)
        parts = hidden.flatten(0, 1).index_select(0, order).split(groups.bincount().tolist())
        found = torch.cat(
            [
                torch.addmm(bias, part, matrix)
                for part, (matrix, bias) in zip(parts, self._apart[1], strict=False)
                if len(part)
            ]
        )
        chosen = torch.empty_like(found).index_copy(0, order, found).unflatten(0, picked.shape)
        return chosen.mT.contiguous().unflatten(1, (2, 1, self._size))

    @cached_property
    def _apart(self) -> tuple[Map, list[tuple[Tensor, Tensor]]]:
        """The layer of the logits, and the matrix and bias of each member's each component."""
        logits, rest = self._weight.split(self._sizes, -1)
        each = rest.unflatten(-1, (2, self._count, self._size)).permute(0, 3, 1, 2, 4)
        own = without_bias(each.flatten(3).flatten(0, 1).contiguous())
        return narrow_layer(*without_bias(logits)), list(zip(*own, strict=True))


def _pick(logits: Tensor, choice: Tensor) -> Tensor:
    """The components `(E, 1, 1, N)` that uniform numbers `(E, 1, N)` stand for."""
    return (logits.softmax(1)[:, :-1].cumsum(1) < choice).sum(1, keepdim=True).unsqueeze(1)
