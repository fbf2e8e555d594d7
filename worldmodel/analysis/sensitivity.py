"""How small perturbations grow in a core. All in float64."""

import numpy as np
import torch
from torch import Tensor

from worldmodel.analysis.samples import Points, in_float64
from worldmodel.common.errors import InputError
from worldmodel.cores import Core, RouterCore

DELTA = 1e-6
ROUNDING_FLOOR = 1e-8
"""Below this ratio, a perturbation that began at `DELTA` is mostly rounding error."""


@torch.no_grad()
def perturbation_growth(
    core: Core,
    inputs: Tensor,
    states: Tensor,
    forced: bool = False,
    delta: float = DELTA,
    seed: int = 0,
) -> np.ndarray:
    """`δₙ/δ₀` `(E, B, T + 1)` in the Euclidean norm, for pairs of states that start `delta` apart.

    Both get the same `inputs` `(E, B, T, input size)`, and the first starts at `states`
    `(E, B, ...)`. With `forced`, a router's second state takes the first one's mixing weights.
    """
    core, (inputs, first) = in_float64(core), Points(inputs, states).precise()
    nudge = torch.from_numpy(np.random.default_rng(seed).normal(size=first.shape))
    second = first + nudge * delta / lengths(nudge).view(*nudge.shape[:2], *[1] * (nudge.ndim - 2))
    router = core if forced and isinstance(core, RouterCore) else None
    if forced and router is None:
        raise InputError("Only a router core has routing to force. Use forced=False.")
    # One buffer that is refilled, since binding anew would redo the weights' SVDs at every step.
    routing = first.new_zeros(*first.shape[:2], int(router.active) if router else 0)
    drive, step = router.bind(routing) if router else core.bind()
    gaps = [lengths(second - first)]
    for given in inputs.unbind(2):
        if router:
            routing.copy_(router.route(given, first))
        driven = drive(given)
        first, second = step(driven, first)[1], step(driven, second)[1]
        gaps.append(lengths(second - first))
    ratios = torch.stack(gaps, -1) / gaps[0].unsqueeze(-1)
    ratios[..., 0] = 1  # also where a state is so large that it swallowed the nudge
    return ratios.numpy()


def lengths(values: Tensor) -> Tensor:
    """The Euclidean norms `(E, B)` of `(E, B, ...)`."""
    return values.flatten(2).norm(dim=-1)
