"""Many environments step in blocks, which must not show."""

import numpy as np
import pytest

import worldmodel as wm
from worldmodel.imagine import particles as grid


@pytest.mark.parametrize("settings", [{}, {"penalty": 1.0}])
def test_the_size_of_a_block_changes_nothing(monkeypatch, settings):
    model = wm.fit(wm.collect("CartPole-v1", 200, seed=0), updates=12, horizon=2, lags=1)
    actions, runs = np.random.default_rng(0).integers(2, size=(8, 20)), []
    for block in (3, 100):
        monkeypatch.setattr(grid, "_BLOCK", block)
        envs = wm.ImaginedVectorEnv(model, 20, sample=False, horizon=5, **settings)
        envs.reset(seed=0)
        runs.append([np.column_stack(envs.step(action)[:4]) for action in actions])
    np.testing.assert_allclose(*runs, atol=1e-4)
