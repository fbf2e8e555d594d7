from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from random_cores import (
    autograd_jacobians,
    random_core,
    random_inputs,
    random_points,
    scales,
    seeds,
)
from worldmodel import Simplex
from worldmodel.analysis import companion
from worldmodel.analysis.certificate import certify

shapes = st.builds(
    Simplex,
    width=st.integers(1, 5),
    memory=st.integers(1, 9),
    per_channel=st.booleans(),
    adaptive=st.booleans(),
    limit=st.sampled_from([0.01, 0.5, 7.0]),
)


def peak(values):
    return values.abs().flatten(2).amax(2)


@given(shapes, seeds, scales, scales)
def test_coefficients_lie_on_the_simplex(settings, seed, weights, signal):
    core = random_core(settings, seed, weights)
    inputs, states = random_points(core, seed, scale=signal)
    alpha = core.bind_coefficients()(core.bind()[0](inputs), states)
    assert alpha.min() >= 0
    assert (alpha.sum(2) - 1).abs().max() < 1e-12


@pytest.mark.parametrize("form", ["convex", "autonomous"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@given(shapes, seeds, scales, scales, scales)
def test_the_state_stays_within_its_bound(form, dtype, settings, seed, weights, signal, start):
    core = random_core(replace(settings, input=form), seed, weights)
    states, core = random_points(core, seed, scale=start).states.to(dtype), core.to(dtype)
    inputs, slack = random_inputs(seed, 40, signal).to(dtype), 1 + 100 * torch.finfo(dtype).eps
    bound = peak(states).clamp(min=1 if form == "convex" else 0)
    assert (peak(core(inputs, states)[0]) <= bound * slack).all()
    assert core(inputs)[0].abs().max() <= slack


@pytest.mark.parametrize("form", ["linear", "clipped", "normalised"])
@given(shapes, seeds, scales, scales)
def test_additive_forms_grow_no_faster_than_certified(form, settings, seed, weights, signal):
    core = random_core(replace(settings, input=form), seed, weights)
    points = random_points(core, seed)
    bound = peak(points.states)[..., None] + certify(core, points)["state_growth"] * torch.arange(
        1.0, 31, dtype=torch.float64
    )
    outputs = core(random_inputs(seed, 30, signal), points.states)[0]
    assert (outputs.abs().amax(3) <= bound * (1 + 1e-12)).all()


def test_the_linear_forms_growth_bound_is_reached():
    core = random_core(Simplex(width=1, memory=1, input="linear"))
    core.input.weight.abs_()
    outputs = core(torch.full((2, 1, 10, 3), 1e3).double())[0]
    assert outputs.max() == pytest.approx(10 * certify(core, random_points(core))["state_growth"])


@given(shapes, seeds, scales, st.integers(1, 20))
def test_autograd_gives_powers_of_the_companion_matrix(settings, seed, weights, k):
    core = random_core(replace(settings, input="autonomous", adaptive=False), seed, weights)
    states, (memory, width) = random_points(core).states, (settings.memory, settings.width)
    jacobian = autograd_jacobians(lambda h: core(random_inputs(seed, k), h)[1], states)[:, 0]
    by_channel = jacobian.reshape(-1, memory, width, memory, width).diagonal(dim1=2, dim2=4)
    alpha = companion.coefficients(core)
    powers = np.linalg.matrix_power(companion.matrices(alpha), k)
    assert np.abs(by_channel.permute(0, 3, 1, 2).numpy() - powers).max() < 1e-12
    assert jacobian.abs().sum(-1).max() <= 1 + 1e-12


@given(shapes, seeds, scales)
def test_the_spectrum_reaches_one_and_no_power_passes_it(settings, seed, weights):
    alpha = companion.coefficients(random_core(replace(settings, adaptive=False), seed, weights))
    values = companion.spectrum(alpha)
    assert np.abs(values).max() <= 1 + 1e-6
    assert np.abs(values - 1).min(-1).max() <= 1e-6
    assert companion.power_norms(alpha, 500).max() <= 1 + 1e-10
    assert companion.amplification(alpha, np.arange(1, 20)).max() <= settings.memory**0.5 + 1e-10


def test_free_coefficients_can_explode():
    core = random_core(Simplex(input="autonomous", constrained=False))
    assert core(random_inputs(0, 100))[0].abs().max() > 1e6
