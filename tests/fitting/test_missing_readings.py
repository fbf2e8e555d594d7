"""Readings that were not measured count in no loss, and the model predicts through them."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import worldmodel as wm
from worldmodel.fitting.losses import log_error


def process(seed, steps=3000):
    """A fast temperature, and a slow concentration that its square drives."""
    rng = np.random.default_rng(seed)
    u, x = np.repeat(rng.uniform(-1, 1, steps // 12), 12), np.zeros((steps + 1, 2))
    for t, (heat, level) in enumerate(x[:-1]):
        x[t + 1] = 0.7 * heat + 0.3 * u[t], 0.95 * level + 0.05 * (heat + heat**2)
    return x, u[:, None]


def with_gaps(x, u, missing):
    rows, filled = np.arange(len(x)), x.copy()
    for column, gaps in zip(filled.T, missing.T, strict=True):
        column[gaps] = np.interp(rows[gaps], rows[~gaps], column[~gaps])
    return replace(wm.Rollouts.from_arrays([filled], [u]), flat_missing=missing)


def error(model):
    x, u = process(1, 600)
    return (model.simulate(x[None, :1], u[None])[0] - x[1:]).std(0) / x.std(0)


@pytest.mark.parametrize("feedback", [True, False])
def test_a_lab_value_in_every_30th_row_is_learned(feedback):
    x, u = process(0)
    data = with_gaps(x, u, (np.arange(len(x)) % 30 > 0)[:, None] & [False, True])
    model = wm.fit(data, members=1, updates=100, feedback=feedback, batch=16)
    interpolation = (data.flat_observations - x)[:, 1].std() / x[:, 1].std()
    assert error(model)[1] < interpolation / 3


def test_scattered_gaps_leave_an_exact_plant_exact():
    x, u = process(0, 600)
    missing = np.random.default_rng(0).random((len(x), 1)) < 0.1
    model = wm.fit(with_gaps(x[:, :1], u, missing), members=1, updates=10)
    x, u = process(1, 120)
    np.testing.assert_allclose(model.simulate(x[None, :1, :1], u[None])[0], x[1:, :1], atol=1e-3)


def test_an_error_that_was_not_measured_changes_no_loss():
    errors, measured = torch.linspace(1, 2, 48).view(1, 4, 6, 2), torch.ones(4, 6, 2)
    measured[:, :3, 0] = measured[0] = 0
    given = torch.ones(1, 1, 4, 6), torch.ones(2), measured
    assert log_error(errors, *given) == log_error(errors + 100 * (1 - measured), *given)
    assert log_error(errors, *given) != log_error(errors + 100 * measured, *given)
