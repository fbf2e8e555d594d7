"""Cores with arbitrary weights, and points to run them at."""

import torch
from hypothesis import strategies as st

from worldmodel.analysis.samples import Points

INPUTS, MEMBERS, BATCH = 3, 2, 4

seeds = st.integers(0, 2**31)
scales = st.sampled_from([0.01, 0.5, 1.0, 3.0, 100.0, 1e6, 1e12])


def noise(seed, *shape, scale=1.0):
    generator = torch.Generator().manual_seed(seed)
    return scale * torch.randn(shape, generator=generator, dtype=torch.float64)


def random_core(settings, seed=0, scale=1.0):
    """A float64 core in which every weight is normal with deviation `scale`."""
    core = settings.build(INPUTS, MEMBERS, torch.Generator()).double().requires_grad_(False)
    for number, weight in enumerate(core.parameters()):
        weight.copy_(noise(seed + 1000 * (number + 1), *weight.shape, scale=scale))
    return core


def random_points(core, seed=0, count=BATCH, scale=1.0):
    inputs = noise(seed + 1, MEMBERS, count, INPUTS, scale=scale)
    return Points(inputs, noise(seed + 2, *core.initial(inputs).shape, scale=scale))


def random_inputs(seed, steps, scale=1.0):
    return noise(seed + 3, MEMBERS, BATCH, steps, INPUTS, scale=scale)


def autograd_jacobians(function, states):
    """`(E, B, out, in)`, of a function that treats each member and row on its own."""
    full = torch.autograd.functional.jacobian(
        lambda states: function(states).flatten(2).sum((0, 1)), states, vectorize=True
    )
    return full.flatten(3).permute(1, 2, 0, 3)
