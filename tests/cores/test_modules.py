"""The cores as parts of other people's networks."""

import re
from pathlib import Path

import pytest
import torch
from hypothesis import given
from torch import nn

from random_cores import INPUTS, noise, random_core, random_inputs, random_points, scales, seeds
from worldmodel import GRU, Router, Simplex

CORES = [
    GRU(width=12),
    Router(width=12),
    Router(width=12, constraint="penalty"),
    Router(width=12, constraint="none"),
    Simplex(width=12, constrained=False),
    Simplex(width=12, adaptive=True, per_channel=False),
    *(Simplex(width=12, input=form) for form in ("convex", "clipped", "normalised", "linear")),
]


@given(seeds, scales, scales)
def test_the_gru_is_torchs_and_stays_within_one(seed, weights, signal):
    core, inputs = random_core(GRU(width=5), seed, weights), random_inputs(seed, 6, signal)
    outputs = core(inputs)[0]
    assert outputs.abs().max() <= 1
    cell = nn.GRUCell(INPUTS, 5, device="meta")
    for member, output in enumerate(outputs):
        ours = {"ih": core.input.weight[member], "hh": core.recurrent.weight[member]}
        theirs = {f"weight_{k}": w[:-1].T for k, w in ours.items()}
        theirs |= {f"bias_{k}": w[-1] for k, w in ours.items()}
        before = torch.cat([torch.zeros_like(output[:, :1]), output[:, :-1]], 1)
        given = inputs[member].flatten(0, 1), before.flatten(0, 1)
        expected = torch.func.functional_call(cell, theirs, given)
        torch.testing.assert_close(output.flatten(0, 1), expected)


@pytest.mark.parametrize("settings", CORES)
def test_a_sequence_can_be_run_in_parts(settings):
    core, inputs = random_core(settings, scale=0.3), random_inputs(0, 10)
    start = random_points(core).states
    first, state = core(inputs[:, :, :4], start)
    parts = torch.cat([first, core(inputs[:, :, 4:], state)[0]], 2)
    torch.testing.assert_close(parts, core(inputs, start)[0])


@pytest.mark.parametrize("settings", CORES)
def test_a_users_network_learns_to_remember_with_adam(settings):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = nn.ModuleDict({"core": settings.build(1), "head": nn.Linear(12, 1)})
    optimiser = torch.optim.Adam(network.parameters(), lr=0.03)

    def error(seed):
        x = noise(seed, 32, 8, 1, scale=0.5).float()
        recalled = network["head"](network["core"](x)[0])
        return (recalled[:, 2:] - x[:, :-2]).square().mean() / x.var()

    for update in range(150):
        optimiser.zero_grad()
        error(update).backward()
        optimiser.step()
    assert error(1000) < 0.25


@pytest.mark.parametrize("page", ["cores.md", "stability.md"])
def test_the_manuals_code_runs(page, tmp_path, monkeypatch):
    text = (Path(__file__).parents[2] / "docs" / page).read_text("utf-8")
    blocks = re.findall("```python\n(.*?)```", text, re.DOTALL)
    assert blocks
    monkeypatch.chdir(tmp_path)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        exec("\n".join(blocks), {"__name__": __name__})
