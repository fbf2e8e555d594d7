"""Bounds on a router core's branches and measurements of them, in float64."""

import numpy as np
import torch
from torch import Tensor

from worldmodel.analysis.samples import Points, in_float64
from worldmodel.cores import RouterCore
from worldmodel.cores.router import INPUT_GAIN

_OVERLAP_INPUTS = 4


def lipschitz_bounds(core: RouterCore) -> np.ndarray:
    """`s(ρ‖Q‖ + (1 − ρ)‖W₁‖‖W₂‖)` `(E, J)`, which no branch's Jacobian ever exceeds."""
    weights = in_float64(core).branches()
    rho, bent = weights.rho[..., 0], _norm(weights.w1) * _norm(weights.w2)
    return (core.settings.s * (rho * _norm(weights.q)[:, None] + (1 - rho) * bent)).numpy()


def state_bound(core: RouterCore) -> float:
    """The radius `R` in `‖h[n]‖₂ ≤ sⁿ‖h[0]‖₂ + R`, for a core that contracts by construction."""
    weights, settings = in_float64(core).branches(), core.settings
    rho = weights.rho[..., 0]
    bent = settings.s * (1 - rho) * _norm(weights.w2) * settings.hidden**0.5
    pushed = (weights.offset.abs() + INPUT_GAIN).norm(dim=-1)
    return float(((bent + pushed) / (1 - settings.s * rho)).max())


def jacobian_norms(core: RouterCore, points: Points) -> np.ndarray:
    """Each branch's `‖∂g_J/∂h‖₂` at each point: `(E, N, J)`."""
    return singular_values(core, points)[..., 0]


def singular_values(core: RouterCore, points: Points) -> np.ndarray:
    """Those of each branch's Jacobian at each point, the largest first: `(E, N, J, width)`."""
    return torch.linalg.svdvals(in_float64(core).jacobians(*points.precise())).numpy()


def routing(core: RouterCore, points: Points) -> np.ndarray:
    """The mixing weights at each point: `(E, N, J)`."""
    return in_float64(core).route(*points.precise()).numpy()


def overflow_share(core: RouterCore, points: Points) -> float:
    """The share of the points at which the overflow bucket beats every branch."""
    logits = in_float64(core).logits(*points.precise())
    return float((logits[..., -1] > logits[..., :-1].amax(-1)).double().mean())


def distortion(core: RouterCore, points: Points, size: float = 0.1) -> np.ndarray:
    """The least `L` `(E, J)` with `‖Dg(h+δ) − Dg(h)‖_F ≤ L‖δ‖^α ‖Dg(h)‖_F` at every point.

    Each point gets one random `δ`, with entries of about `size`.
    """
    core, (inputs, states) = in_float64(core), points.precise()
    nudge = torch.from_numpy(np.random.default_rng(0).normal(0, size, states.shape))
    here, there = core.jacobians(inputs, states), core.jacobians(inputs, states + nudge)
    relative = (there - here).flatten(-2).norm(dim=-1) / (here.flatten(-2).norm(dim=-1) + 1e-6)
    reach = nudge.norm(dim=-1, keepdim=True) ** core.settings.distortion_exponent
    return (relative / reach).amax(1).numpy()


def overlap(core: RouterCore, points: Points) -> float:
    """0 if the next state shows which branch made it, and 1 if it shows no more than chance.

    The states are dealt out to the branches and mapped under one input. The figure is how often
    an image's nearest neighbour comes from another branch, relative to chance.
    """
    core, (inputs, states) = in_float64(core), points.sample(512).precise()
    count, rows = int(core.active), states.shape[1]
    if count == 1 or rows < 2 * count:
        return 0.0 if count == 1 else np.nan
    branch = torch.arange(rows) % count
    drive, step = core.bind(torch.eye(count).double()[branch].expand(len(states), -1, -1))
    confused = []
    for given in inputs[:, :_OVERLAP_INPUTS].split(1, 1):
        images = step(drive(given).expand(-1, rows, -1), states)[1]
        distances = torch.cdist(images, images)
        distances.diagonal(dim1=1, dim2=2).fill_(torch.inf)
        confused.append(branch[distances.argmin(-1)] != branch)
    return min(float(torch.stack(confused).double().mean()) / (1 - 1 / count), 1.0)


def _norm(matrices: Tensor) -> Tensor:
    return torch.linalg.matrix_norm(matrices, 2)
