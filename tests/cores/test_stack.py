"""A stack's parallel run, and its certificate for arbitrary weights."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import worldmodel as wm
from random_cores import BATCH, INPUTS, MEMBERS, noise, seeds
from worldmodel.analysis import stack as bounds
from worldmodel.cores.base import Core
from worldmodel.cores.stack import Stack

OUTPUTS = 2
routers = st.builds(
    wm.Router, st.sampled_from([2, 6]), st.integers(1, 3), s=st.sampled_from([0.5, 0.9])
)
layers, sizes = st.integers(1, 3), st.sampled_from([0.05, 1.0, 5.0, 1e3])
few = settings(max_examples=25)


def random_stack(core, count, seed, scale):
    stack = Stack(core, count, (INPUTS, 3, OUTPUTS), MEMBERS, torch.Generator())
    stack.double().requires_grad_(False)
    for number, weight in enumerate(stack.parameters()):
        weight.copy_(noise(seed + 1000 * (number + 1), *weight.shape, scale=scale))
    return stack


def start(stack, seed):
    return stack.confine(noise(seed, MEMBERS, BATCH, len(stack.start_limits), scale=10))


def held(seed, steps, scale):
    """Time-major inputs, which stay put for a while so that slow modes fill up."""
    inputs = noise(seed, MEMBERS, steps // 10, BATCH, INPUTS, scale=scale)
    return inputs.repeat_interleave(10, 1).flatten(1, 2)


def predicted(stack, inputs, state):
    return stack.sequence(inputs, state)[..., :OUTPUTS].unflatten(1, (-1, BATCH)).numpy()


@few
@given(routers, layers, seeds, st.integers(1, 13))
def test_the_parallel_run_and_its_gradient_are_the_loops(core, count, seed, steps):
    stack = random_stack(core, count, seed, 0.5).requires_grad_()
    given = noise(seed, MEMBERS, steps * BATCH, INPUTS), start(stack, seed)
    wanted = [*(part.requires_grad_() for part in given), *stack.parameters()]
    parallel, looped = stack.sequence(*given), Core.sequence(stack, *given)
    torch.testing.assert_close(parallel, looped)
    torch.testing.assert_close(
        *(torch.autograd.grad(outputs.sin().sum(), wanted) for outputs in (parallel, looped))
    )


@few
@given(routers | st.sampled_from([wm.Simplex(3), wm.GRU(3)]), layers, seeds, sizes, sizes)
def test_no_prediction_leaves_its_bounds(core, count, seed, weights, signal):
    stack = random_stack(core, count, seed, weights)
    low, high = bounds.prediction_bounds(stack)
    found, slack = predicted(stack, held(seed, 40, signal), start(stack, seed)), 1e-9 * (high - low)
    assert (found >= low - slack).all() and (found <= high + slack).all()


@few
@given(routers, layers, seeds, sizes, st.sampled_from([1e-3, 1.0, 100.0]))
def test_no_change_of_the_inputs_exceeds_the_gain(core, count, seed, weights, change):
    stack = random_stack(core, count, seed, weights)
    inputs, state = held(seed, 40, 1.0), start(stack, seed)
    nudged = inputs + change * held(seed + 1, 40, 1.0).sign()
    gaps = np.abs(predicted(stack, inputs, state) - predicted(stack, nudged, state))
    assert (gaps <= change * bounds.input_gains(stack).sum(0) * (1 + 1e-6)).all()


@few
@given(routers, layers, seeds, sizes)
def test_two_starts_meet_within_the_envelope(core, count, seed, weights):
    stack, rate = random_stack(core, count, seed, weights), core.s + 0.01
    first, second = (predicted(stack, held(seed, 100, 1.0), start(stack, seed + n)) for n in (0, 1))
    envelope = bounds.forgetting_envelope(stack, rate) * rate ** np.arange(1, 101)[:, None, None]
    assert bounds.forgetting_rate(stack) <= core.s
    assert (np.abs(first - second) <= envelope + 1e-12 * np.abs(first).max()).all()


def test_a_first_order_lag_reaches_its_bounds():
    stack = random_stack(wm.Router(2, branches=1, s=0.9), 1, 0, 0.0)
    layer = stack.layers[0]
    layer.core.pole[:, 1] = -50
    layer.core.input.weight[:, 0, 0] = layer.mixing[:, 0, 0] = 2
    stack.readout.weight[:, 0] = 1
    push = torch.full((MEMBERS, 100 * BATCH, INPUTS), 1e6).double()
    settled = predicted(stack, push, 0 * start(stack, 0))[0, -1, 0]
    assert settled == pytest.approx(bounds.prediction_bounds(stack)[1], rel=1e-4)
    assert settled / 10 == pytest.approx(bounds.input_gains(stack)[0], rel=1e-4)
    assert bounds.forgetting_rate(stack) == pytest.approx(0.45)


@pytest.mark.parametrize(
    "core", [wm.Simplex(3, constrained=False), wm.Simplex(3, input="linear"), wm.Router(2, s=1.1)]
)
def test_a_core_without_a_bound_gives_none(core):
    assert bounds.prediction_bounds(random_stack(core, 2, 0, 1.0)) is None
