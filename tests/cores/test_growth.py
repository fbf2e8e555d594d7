import copy

import numpy as np
import pytest
import torch

import worldmodel as wm
from random_cores import MEMBERS, random_core, random_inputs, random_points
from worldmodel.analysis import branches
from worldmodel.fitting.soap import Soap

SETTINGS = wm.Router(width=8, hidden=8, branches=2, max_branches=3)


def record(shocks):
    """A quiet system. With `shocks`, a rare large action makes the next step unpredictable."""
    rng = np.random.default_rng(0)
    actions = np.where(rng.random(4000) < 0.06, 1.0, rng.uniform(-0.2, 0.2, 4000))
    kicks = rng.uniform(-1, 1, 4000) * np.where(shocks & (actions == 1), 1, 0.02)
    x = np.zeros(4001)
    for t, kick in enumerate(kicks):
        x[t + 1] = 0.5 * x[t] + 0.1 * actions[t] + kick
    return wm.Rollouts.from_arrays([x[:, None]], [actions[:, None]])


def fitted(shocks):
    small = {"members": 1, "width": 16, "horizon": 1, "lags": 0, "components": 2}
    return wm.fit(record(shocks), SETTINGS, "quick", updates=500, **small)


@pytest.fixture(scope="module")
def grown():
    return fitted(shocks=True)


def test_a_fit_grows_only_if_the_overflow_bucket_keeps_winning(grown):
    assert grown.certificate()["branches"] == 3
    assert fitted(shocks=False).certificate()["branches"] == 2


def test_the_new_branch_obeys_the_bound(grown):
    proved = grown.certificate()
    assert proved.guaranteed
    assert (proved.arrays["jacobian_norms"][:, 2] <= SETTINGS.s + 1e-12).all()
    assert (proved.arrays["jacobian_bounds"][:, 2] <= SETTINGS.s + 1e-12).all()


def test_a_grown_model_saves_and_loads(grown, tmp_path):
    grown.save(tmp_path / "model")
    loaded, given = wm.load(tmp_path / "model"), (np.zeros((1, 1, 1)), np.ones((1, 20, 1)))
    assert loaded.certificate().to_json() == grown.certificate().to_json()
    np.testing.assert_array_equal(loaded.simulate(*given), grown.simulate(*given))


def test_growth_stops_at_the_cap():
    core = random_core(SETTINGS)
    assert [core.grow() for _ in range(3)] == [True, False, False]
    assert branches.routing(core, random_points(core)).shape[-1] == 3


def test_the_new_branch_takes_over_the_overflow_buckets_steps():
    core = random_core(SETTINGS, scale=0.1)
    core.overflow[:, SETTINGS.width] = 5
    points = random_points(core, count=200)
    overflowing = core.logits(*points).argmax(-1) == 2
    core.grow()
    taken = core.route(*points).argmax(-1) == 2
    assert 0.2 < overflowing.double().mean() < 0.5
    assert (taken == overflowing).double().mean() > 0.95


def test_the_optimisers_state_survives_growth():
    """With no new gradient, momentum moves the old branches as if nothing had been added."""
    core = SETTINGS.build(3, MEMBERS, torch.Generator().manual_seed(0))
    after = []
    for grows in (True, False):
        twin = copy.deepcopy(core)
        optimiser = Soap(twin.parameters())
        twin(random_inputs(0, 5).float())[0].square().sum().backward()
        optimiser.step(0.01)
        before = twin.w1.detach().clone()
        assert not grows or twin.grow()
        twin.zero_grad(set_to_none=False)
        optimiser.step(0.01)
        assert (twin.w1 != before)[:, :2].any()
        after.append(twin.w1[:, :2])
    assert torch.equal(*after)
