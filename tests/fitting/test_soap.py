"""Our SOAP against the independent one in pytorch-optimizer."""

import pytest
import torch
from pytorch_optimizer import SOAP

from worldmodel.fitting import Soap

RATE, MOMENTUM, MEMORY = 0.02, 0.95, 0.99


def problem(seed):
    """Least squares in a 6 × 5 matrix, badly conditioned on both sides."""
    generator = torch.Generator().manual_seed(seed)
    left, right, target = (
        torch.randn(shape, generator=generator) for shape in ((6, 6), (5, 5), (6, 5))
    )
    return lambda weights: (left @ (weights - target) @ right).square().mean()


def reference(weights):
    return SOAP([weights], RATE, (MOMENTUM, MEMORY), weight_decay=0, precondition_frequency=10)


def descend(optimiser, weights, loss, steps):
    for _ in range(steps):
        optimiser.zero_grad()
        loss(weights).backward()
        optimiser.step()


def test_each_member_takes_the_references_steps():
    """The two differ in how they find their first basis, so ours takes over the reference's."""
    losses = [problem(0), problem(1)]
    theirs = [torch.zeros(6, 5, requires_grad=True) for _ in losses]
    references = [reference(weights) for weights in theirs]
    for each in zip(references, theirs, losses, strict=True):
        descend(*each, 21)
    ours = torch.stack(theirs).detach().requires_grad_()
    soap = Soap([ours], MOMENTUM, MEMORY)
    soap.updates.fill_(20)
    (matrix,) = soap.matrices
    for member, (optimiser, weights) in enumerate(zip(references, theirs, strict=True)):
        state = optimiser.state[weights]
        matrix.mean[member] = state["Q"][0].T @ state["exp_avg"] @ state["Q"][1]
        matrix.square[member] = state["exp_avg_sq"]
        for axis in (1, 2):
            matrix.bases[axis][member] = state["Q"][axis - 1]
            matrix.grams[axis][member] = state["GG"][axis - 1] / (1 - MEMORY)

    before = ours.detach().clone()
    for _ in range(25):
        soap.backward(sum(loss(weights) for loss, weights in zip(losses, ours, strict=True)))
        soap.step(RATE)
    for each in zip(references, theirs, losses, strict=True):
        descend(*each, 25)
    torch.testing.assert_close(ours, torch.stack(theirs), atol=2e-3, rtol=0)
    assert (ours - before).abs().mean() > 0.1


@pytest.mark.parametrize("seed", range(3))
def test_from_a_cold_start_it_has_most_of_the_references_lead_over_adam(seed):
    loss = problem(seed)
    ours, theirs, adams = (torch.zeros(6, 5, requires_grad=True) for _ in range(3))
    soap = Soap([ours], MOMENTUM, MEMORY, members=False)
    for _ in range(250):
        soap.backward(loss(ours))
        soap.step(RATE)
    descend(reference(theirs), theirs, loss, 251)
    descend(torch.optim.Adam([adams], RATE, (MOMENTUM, MEMORY)), adams, loss, 250)
    assert loss(ours) - loss(theirs) < 0.1 * (loss(adams) - loss(theirs))
