"""What `WorldModel` promises of its arguments and results."""

import copy

import numpy as np
import pytest
from gymnasium import spaces
from scipy.integrate import trapezoid

import worldmodel as wm
from toy_records import linear_record

CORES = ["simplex", "router", "gru", "companion", "moe"]


@pytest.fixture(scope="module")
def data():
    return wm.collect("Pendulum-v1", 400, seed=0)


@pytest.fixture(scope="module")
def episodes(data):
    return [
        np.stack([episode[part][:length] for episode in data])
        for part, length in [(0, 31), (1, 30)]
    ]


@pytest.fixture(scope="module")
def model(data):
    return wm.fit(data, updates=40, horizon=4, lags=2, members=2)


@pytest.mark.parametrize("context", [1, 2, 7, 30])
def test_any_context_length_gives_members_of_the_space(model, episodes, context):
    x, u = episodes
    for sample in (False, True):
        predicted = model.simulate(x[:, :context], u, sample)
        assert predicted.shape == (2, 31 - context, 3)
        assert all(row in model.observation_space for row in predicted.reshape(-1, 3))
    assert np.abs(predicted[:, 0] - x[:, context]).max() < 0.2


def test_predictions_are_causal_and_rows_are_independent(model, episodes):
    x, u = episodes
    both = model.simulate(x[:, :3], u)
    np.testing.assert_allclose(model.simulate(x[1:, :3], u[1:, :12]), both[1:, :10], atol=1e-4)
    early = model.log_likelihood(x[:, :11], u[:, :10])
    np.testing.assert_allclose(early, model.log_likelihood(x, u)[:, :10], atol=2e-2)


def test_a_prediction_fed_back_continues_the_same_trajectory(model, episodes):
    x, u = episodes
    whole = model.simulate(x[:, :4], u[:, :12])
    resumed = model.simulate(np.concatenate([x[:, :4], whole[:, :5]], 1), u[:, :12])
    np.testing.assert_allclose(resumed, whole[:, 5:], atol=1e-4)


def test_an_angles_cosine_and_sine_stay_on_their_circle(model, episodes):
    x, u = episodes
    predicted = model.simulate(x[:, :1], np.tile(u, (1, 10, 1)), sample=True, seed=0)
    np.testing.assert_allclose(np.square(predicted[..., :2]).sum(-1), 1, atol=1e-4)


def test_a_seed_repeats_samples(model, episodes):
    x, u = episodes
    first, again, other = (model.simulate(x[:, :3], u, True, seed) for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_the_density_integrates_to_one_in_the_datas_units_and_samples_follow_it():
    x = 50 * linear_record(0, [500]).flat_observations
    model = wm.fit(wm.Rollouts.from_arrays([x], None), updates=20, horizon=2)
    grid = np.linspace(-600, 600, 2001)
    rows = np.tile(x[None, :4], (len(grid), 1, 1))
    rows[:, -1, 0] = grid
    density = np.exp(model.log_likelihood(rows)[:, -1])
    assert trapezoid(density, grid) == pytest.approx(1, abs=2e-3)
    samples = model.simulate(rows[:, :-1], 1, sample=True, seed=0)
    mean = trapezoid(grid * density, grid)
    assert samples.mean() == pytest.approx(mean, abs=4)
    assert samples.var() == pytest.approx(trapezoid((grid - mean) ** 2 * density, grid), rel=0.15)


def test_a_sample_of_its_own_component_alone_is_the_same_sample(monkeypatch, episodes, model):
    x, u = episodes
    model = copy.deepcopy(model)
    model.network.density.prior.zero_()  # so that every component is drawn
    model.network.density.unit.clamp_(max=0.1)
    usual = model.simulate(x[[0] * 60, :3], u[[0] * 60, :4], True, 0)
    monkeypatch.setattr("worldmodel.model.density._MANY_VALUES", 1)
    alone = model.simulate(x[[0] * 60, :3], u[[0] * 60, :4], True, 0)
    np.testing.assert_allclose(alone, usual, atol=1e-4)


def test_discrete_observations_follow_their_rule():
    moves = np.random.default_rng(0).integers(-1, 2, (20, 30))
    cells = np.c_[np.zeros(20, int), moves].cumsum(1) % 4 + 1
    data = wm.Rollouts.from_arrays(
        cells, moves, None, None, spaces.Discrete(4, start=1), spaces.Discrete(3, start=-1)
    )
    model = wm.fit(data, effort="quick", updates=150, members=1)
    assert np.array_equal(model.simulate(cells[:, :1], moves), cells[:, 1:])


def test_a_runaway_is_held_at_the_box_with_a_warning():
    model = wm.fit(linear_record(0, [10] * 20, [[1.2]], 0.01), updates=1)
    with pytest.warns(UserWarning, match="diverged"):
        predicted = model.simulate(np.ones((1, 1, 1)), 2000)
    assert np.isfinite(predicted).all() and predicted.max() == pytest.approx(model.box[1][0])


@pytest.mark.parametrize("core", CORES)
def test_a_saved_model_predicts_the_same(data, episodes, tmp_path, core):
    x, u = episodes
    model = wm.fit(data, core, updates=12, horizon=2, members=2)
    model.save(tmp_path / "model")
    loaded = wm.load(tmp_path / "model")
    assert np.array_equal(*(m.simulate(x[:, :2], u, True, 0) for m in (model, loaded)))
    assert np.array_equal(loaded.log_likelihood(x, u), model.log_likelihood(x, u))
    with pytest.raises(wm.InputError, match="in use"):
        model.save(tmp_path / "model")


def test_bad_arguments_name_their_fault(model, episodes):
    x, u = episodes
    for arguments, message in [
        ((x, u), "need more than 30 actions"),
        ((x[:, :2], u[:1]), "2 rows of observations and 1 of actions"),
        ((x[:, :2, :2], u), "shape"),
        ((x[:, :2] * np.nan, u), "(?i)nan|finite"),
        ((x[:, :0], u), "no observations"),
    ]:
        with pytest.raises(wm.InputError, match=message):
            model.simulate(*arguments)
    with pytest.raises(wm.InputError, match="T \\+ 1 observations"):
        model.log_likelihood(x[:, :5], u)
