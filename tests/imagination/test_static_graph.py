"""A recorded step gives exactly what running its Python gives."""

import copy

import numpy as np
import pytest
import torch

import stored_models
import worldmodel as wm
from agent_tasks import fitted
from worldmodel.imagine import particles as grid
from worldmodel.imagine.static_graph import StaticGraph

SETTINGS = [{}, {"sample": False}, {"latent": True, "penalty": 1.0, "start": "both"}]


def play(envs, seed):
    envs.action_space.seed(seed)
    return [envs.reset(seed=seed)] + [envs.step(envs.action_space.sample()) for _ in range(12)]


@pytest.mark.parametrize("name", [*stored_models.CASES, "Pendulum-v1"])
@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize("settings", SETTINGS)
def test_recording_changes_no_bit(monkeypatch, name, count, settings):
    model = stored_models.model(name) if name in stored_models.CASES else fitted(name, updates=1)
    if model.network.members == 1:
        settings = settings | {"penalty": 0.0}
    taped = wm.ImaginedVectorEnv(model, count, horizon=4, **settings)
    monkeypatch.setattr(grid, "StaticGraph", lambda step: step)
    plain = wm.ImaginedVectorEnv(model, count, horizon=4, **settings)
    for seed in (0, 1):
        np.testing.assert_equal(play(taped, seed), play(plain, seed))
    assert taped.simulator._particles._move.operations


@pytest.mark.parametrize(
    "step",
    [
        lambda x: x + 1 if x.sum() > 2 else x - 1,
        lambda x: x * x.sum().item(),
        lambda x: x[x > 1].sum(0),
        lambda x: x / (1 + x.sum()),
        lambda x: x.mul(2).add_(1),
        lambda x: torch.nn.functional.silu(x * 2, inplace=True),
        lambda x: torch.from_numpy(x.numpy() * 2) + 1,
    ],
)
def test_a_step_that_cannot_be_recorded_is_still_right(step):
    x = torch.zeros(2)
    tape = StaticGraph(lambda: step(x))
    for value in range(5):
        x.fill_(value)
        assert torch.equal(tape(), step(x))


def test_a_copy_goes_on_by_itself():
    env = wm.ImaginedEnv(fitted("Pendulum-v1", updates=1))
    play(env, 0)
    twin = copy.deepcopy(env)
    np.testing.assert_equal(*([each.step([1.0]) for _ in range(3)] for each in (env, twin)))
