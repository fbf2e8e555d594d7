import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from random_cores import (
    BATCH,
    INPUTS,
    MEMBERS,
    autograd_jacobians,
    noise,
    random_core,
    random_inputs,
    random_points,
    scales,
    seeds,
)
from worldmodel import Router
from worldmodel.analysis import branches
from worldmodel.analysis.samples import Points
from worldmodel.analysis.sensitivity import DELTA, perturbation_growth

shapes = st.builds(
    Router,
    width=st.integers(1, 6),
    hidden=st.integers(1, 8),
    branches=st.integers(1, 5),
    top_k=st.integers(1, 6),
    s=st.sampled_from([0.1, 0.5, 0.9, 0.999]),
)


def forced_step(core, routing, inputs):
    drive, step = core.bind(routing)
    return lambda states: step(drive(inputs), states)[1]


def only(branch, count):
    return torch.eye(count).double()[branch].expand(MEMBERS, BATCH, -1)


@given(shapes, seeds, scales, scales)
def test_every_branchs_jacobian_obeys_s_and_matches_autograd(settings, seed, weights, signal):
    core = random_core(settings, seed, weights)
    points = random_points(core, seed, scale=signal)
    bounds, norms = branches.lipschitz_bounds(core), branches.jacobian_norms(core, points)
    assert bounds.max() <= settings.s * (1 + 1e-12)
    for branch in range(settings.branches):
        step = forced_step(core, only(branch, settings.branches), points.inputs)
        reference = autograd_jacobians(step, points.states)
        torch.testing.assert_close(core.jacobians(*points)[:, :, branch], reference.mT)
        largest = torch.linalg.matrix_norm(reference, 2).numpy()
        np.testing.assert_allclose(norms[..., branch], largest, atol=1e-9)
        assert (largest <= bounds[:, branch, None] + 1e-12).all()


@given(shapes, seeds, scales, scales)
def test_distant_states_approach_under_any_shared_routing(settings, seed, weights, signal):
    core = random_core(settings, seed, weights)
    first, second = (random_points(core, seed + k, scale=signal).states for k in (0, 5))
    start = (first - second).norm(dim=-1)
    for n, inputs in enumerate(random_inputs(seed, 8, signal).unbind(2), 1):
        routing = noise(seed + n, MEMBERS, BATCH, settings.branches, scale=3).softmax(-1)
        first, second = map(forced_step(core, routing, inputs), (first, second))
        assert ((first - second).norm(dim=-1) <= settings.s**n * start * (1 + 1e-9) + 1e-13).all()


@given(shapes, seeds, scales, scales)
def test_measured_growth_stays_in_the_envelope(settings, seed, weights, signal):
    core = random_core(settings, seed, weights)
    states, inputs = random_points(core, seed).states, random_inputs(seed, 20, signal)
    ratios = perturbation_growth(core, inputs, states, forced=True)
    assert (ratios <= settings.s ** np.arange(21) + 1e-13 / DELTA).all()


def test_free_routing_can_leave_the_envelope():
    core = random_core(Router(width=4, s=0.5), scale=3.0)
    given = random_inputs(0, 1, 0.01), random_points(core, scale=0.01).states
    core.gate[:, -1] = 0
    forced, free = (perturbation_growth(core, *given, forced)[..., 1] for forced in (True, False))
    assert forced.max() <= 0.5 < free.max()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@given(shapes, seeds, scales, scales, scales)
def test_the_state_is_bounded_under_free_routing(dtype, settings, seed, weights, signal, start):
    core = random_core(settings, seed, weights).to(dtype)
    states = random_points(core, seed, scale=start).states.to(dtype)
    outputs = core(random_inputs(seed, 60, signal).to(dtype), states)[0]
    fading = states.norm(dim=-1, keepdim=True) * settings.s ** torch.arange(1.0, 61).double()
    assert (outputs.norm(dim=-1) <= (fading + branches.state_bound(core)) * (1 + 1e-4)).all()


def test_the_state_bound_is_reached():
    core = random_core(Router(width=2, s=0.9))
    core.rotation.zero_(), core.leak.fill_(50), core.offset.fill_(50), core.v.weight.fill_(50)
    outputs = core(torch.ones(MEMBERS, 1, 300, INPUTS).double())[0]
    assert outputs.norm(dim=-1).max() == pytest.approx(branches.state_bound(core))


@given(shapes, seeds, scales, scales)
def test_a_step_mixes_the_top_k_branches(settings, seed, weights, signal):
    core = random_core(settings, seed, weights)
    inputs, states = points = random_points(core, seed, scale=signal)
    routing, count = core.route(*points), settings.branches
    assert routing.min() >= 0
    assert (routing.sum(-1) - 1).abs().max() < 1e-12
    assert ((routing > 0).sum(-1) <= settings.top_k).all()
    assert (routing.argmax(-1) == core.logits(*points)[..., :-1].argmax(-1)).all()
    each = torch.stack(
        [forced_step(core, only(j, count), inputs)(states) for j in range(count)], -1
    )
    mixed = (each * routing.unsqueeze(2)).sum(-1)
    torch.testing.assert_close(forced_step(core, None, inputs)(states), mixed)


def test_a_gate_that_keeps_one_branch_learns_which():
    """The branches only push the state up or down, and the target is the input's sign."""
    core = Router(2, branches=2, max_branches=2, top_k=1, s=0.01).build(1, 1, torch.Generator())
    with torch.no_grad():
        core.v.weight.zero_(), core.gate.zero_(), core.offset.copy_(torch.tensor([[9.0], [-9.0]]))
    inputs, optimiser = torch.linspace(-1, 1, 20).view(20, 1, 1), torch.optim.Adam([core.gate], 0.1)
    for _ in range(20):
        optimiser.zero_grad()
        (core(inputs)[0] - inputs.sign() / 2).square().mean().backward()
        optimiser.step()
    assert (core(inputs)[0] - inputs.sign() / 2).abs().max() < 0.05


def test_an_unconstrained_core_can_expand():
    core = random_core(Router(constraint="none"))
    assert branches.jacobian_norms(core, random_points(core)).max() > 1


def regularise(core, updates=100):
    """Minimise the core's own regulariser, and nothing else."""
    generator = torch.Generator().manual_seed(0)
    optimiser = torch.optim.Adam(core.requires_grad_().parameters(), lr=0.03)
    for update in range(updates):
        points = random_points(core, 10 + 3 * update, count=32)
        optimiser.zero_grad()
        core.regulariser(*points, torch.zeros(MEMBERS, 32, dtype=torch.bool), generator).backward()
        optimiser.step()
    return core


def test_a_collapsed_router_comes_to_use_every_branch():
    core = random_core(Router(width=6), scale=0.5)
    core.gate[:, -1, 0] += 8
    points = random_points(core, count=1000)
    assert branches.routing(core, points).mean(1)[:, 0].min() > 0.95
    assert branches.routing(regularise(core, 150), points).mean(1).min() > 0.02


def test_the_jacobian_penalty_brings_the_norm_down_to_s():
    core = random_core(Router(width=6, hidden=6, s=0.6, constraint="penalty"), scale=0.7)
    points = random_points(core, count=200)
    assert branches.jacobian_norms(core, points).max() > 2
    norms = branches.jacobian_norms(regularise(core, 200), points)
    assert np.quantile(norms, 0.95) < 0.6 * 1.2


def test_the_distortion_penalty_lowers_the_distortion():
    def constant(weight):
        core = random_core(Router(width=6, hidden=6, distortion=weight))
        return branches.distortion(regularise(core), random_points(core, count=200)).mean()

    assert constant(1.0) < min(constant(0.0) / 3, 2 * Router().distortion_constant)


def test_overlap_tells_separate_branches_from_equal_ones():
    core = random_core(Router(width=4, s=0.1))
    inputs, states = random_points(core, count=400)
    points = Points(inputs, states.clamp(-1, 1))
    core.offset[:, :4] = 50 * (2 * torch.eye(4) - 1)
    assert branches.overlap(core, points) == 0
    for weight in (core.offset, core.w1, core.w2, core.u):
        weight[:] = weight[:, :1].clone()
    core.leak.zero_()
    assert branches.overlap(core, points) > 0.9
