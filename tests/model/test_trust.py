"""Calibrated intervals, what the data could not show, step responses and missing readings."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces
from scipy import signal

import worldmodel as wm
from worldmodel.model.support import freedom

pytestmark = pytest.mark.filterwarnings("error")


def linear(data, **settings):
    """The least-squares model that a fit starts from, which is right for these plants."""
    return wm.fit(data, "gru", "quick", **{"updates": 1} | settings)


def heater(seed, choose, steps=1500, gains=(0.8,)):
    """A first-order lag at 60 °C, with a drifting load. `choose(t, y, u)` sets the valves."""
    rng, y, u, load = np.random.default_rng(seed), [60.0], [np.full(len(gains), 50.0)], 0
    for t in range(steps):
        u.append(np.array(choose(t, y, u[-1], rng), float))
        load = 0.98 * load + 0.05 * rng.normal()
        y.append(y[-1] + 0.1 * (60 + (u[-1] - 50) @ gains + load - y[-1]) + 0.01 * rng.normal())
    names = {"observation_names": ["temp"], "action_names": ["valve", "fan"][: len(gains)]}
    return wm.Rollouts.from_arrays([np.c_[y]], [np.array(u[1:])], **names)


def pi(t, y, u, rng, setpoint=60):
    return u + 2 * (y[max(t - 1, 0)] - y[t]) + 0.2 * (setpoint - y[t])


def steps(t, y, u, rng):
    return rng.uniform(45, 55, len(u)) if t % 10 == 0 else u


def held(data, *values):
    """A context of the data, and then 60 steps with the inputs at `values`."""
    x, u = data[0][:2]
    return x[None, :40], np.r_[u[:39], np.tile(values, (60, 1))][None]


@pytest.mark.parametrize(
    ("choose", "gains", "plan", "kind", "level", "remedy"),
    [
        (pi, (0.8,), [55], "feedback", "fail", "setpoint"),
        (lambda *_: [50], (0.8,), [0], "constant", "caution", "steps of it"),
        (lambda *a: steps(*a)[[0, 0]], (1, -0.5), [54, 46], "together", "caution", "of each"),
    ],
)
def test_an_effect_that_the_data_could_not_show(choose, gains, plan, kind, level, remedy):
    data, other = (heater(seed, choose, gains=gains) for seed in (0, 1))
    model = linear(data)
    (spot,) = model.blind_spots
    assert (spot.kind, spot.inputs) == (kind, data.action_codec.names) and remedy in spot.text
    with pytest.warns(wm.DataWarning, match=remedy):
        model.simulate(*held(data, *plan))
    low, high = model.intervals(*held(data, *plan), seed=0)
    assert low[0, -1, 0] < 60 + (np.array(plan) - 50) @ gains < high[0, -1, 0]
    verdict = wm.stability(model, other, "quick", steps=50, horizon=20).verdict
    assert verdict.level == level and spot.text in verdict.reasons
    if kind != "feedback":  # a forecast that keeps to what the data showed is as good as ever
        model.simulate(*held(data, *[50] * len(gains)))
        assert np.ptp(model.intervals(*held(data, *[50] * len(gains)), seed=0)) < 12


def test_the_experiments_that_it_asks_for_settle_it():
    def moving(t, *rest):
        return pi(t, *rest, setpoint=60 + 2 * (t // 150 % 2))

    def dithered(t, y, u, rng):
        return pi(t, y, u, rng) + 0.1 * rng.normal()

    for choose in (moving, dithered):
        model = linear(heater(0, choose))
        assert not model.blind_spots
        assert model.step_response(inputs={"valve": 1}).gain[0, 0] == pytest.approx(0.8, abs=0.25)


@pytest.mark.parametrize("cutoff", [0.02, 0.1, 0.3])
def test_a_smooth_input_is_not_taken_for_feedback(cutoff):
    noise = np.random.default_rng(0).normal(size=3000)
    u = signal.sosfilt(signal.butter(4, cutoff, output="sos"), noise)
    x = np.stack([signal.lfilter([0, 1], [1, -pole], np.r_[u, 0]) for pole in (0.3, 0.9)], 1)
    assert (
        freedom((x / x.std(0))[None], (u / u.std())[None, :, None], np.ones((1, 3000), bool)) > 0.5
    )


@pytest.fixture(scope="module")
def excited():
    data = heater(0, steps)
    return data, linear(data)


def test_values_far_outside_the_data_warn_and_widen(excited):
    data, model = excited
    model.simulate(*held(data, 55))
    with pytest.warns(wm.DataWarning, match="'valve' goes far outside .* between 45"):
        model.simulate(*held(data, 80))
    near, far = (np.ptp(model.intervals(*held(data, u), seed=0), axis=0) for u in (55, 80))
    assert (far > 5 * near).all()


def test_a_step_response_has_the_plants_gain_and_times_in_seconds(tmp_path):
    valve = np.random.default_rng(0).uniform(20, 80, 600)
    level = 300 + signal.lfilter([0] * 6 + [-0.2], [1, -0.9], valve - 50)
    rows = np.c_[20 * np.arange(600), level, valve]
    np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header="t,level,valve", comments="")
    data = wm.Rollouts.from_csv(tmp_path / "log.csv", ["level"], ["valve"], time="t")
    response = linear(data, lags=8).step_response()
    assert response.gain[0, 0] == pytest.approx(-2, rel=0.02)
    assert response.dead_time[0, 0] == pytest.approx(5 * 20, abs=5)
    assert response.settling_time[0, 0] == pytest.approx((5 + 29) * 20, abs=20)  # 0.9²⁹ < 5%
    assert (response.lower <= response.change).all() and (response.change <= response.upper).all()
    assert str(response).splitlines()[1].split()[::2][:2] == ["valve", "level"]


def test_a_response_that_never_settles_and_a_category_as_its_input():
    push = np.random.default_rng(0).integers(3, size=500)
    x = np.r_[0, np.cumsum(push - 1.0)][:, None]
    model = linear(wm.Rollouts.from_arrays([x], [push], action_space=spaces.Discrete(3)), lags=0)
    assert not model.blind_spots
    response = model.step_response(10, observations=x[None, :2], actions=[[0]])
    np.testing.assert_allclose(response.gain[:, 0], [0, 10, 20], atol=0.05)
    assert np.isnan(response.settling_time).all()
    with pytest.raises(wm.InputError, match="An input must be one of"):
        model.step_response(inputs=["pump"])


def test_calibration_mends_intervals_that_ignore_a_drifting_load(tmp_path):
    """With no lags or memory the errors are correlated, which a one-step density can't know."""
    core = wm.Router(width=4, branches=1, max_branches=1, s=0.05)
    model = wm.fit(heater(0, steps, 8000), core, "quick", updates=150, horizon=4, batch=128, lags=0)
    x, u = heater(1, steps, 15_000)[0][:2]
    x, u = x[:-1].reshape(-1, 60, 1), u.reshape(-1, 60, 1)[:, :-1]

    def coverage(model):
        low, high = model.intervals(x[:, :10], u, samples=39, seed=0)
        return ((low <= x[:, 10:]) & (x[:, 10:] <= high)).mean((0, 2))[[0, 9, 49]]

    model.save(tmp_path / "model")
    np.testing.assert_allclose(coverage(wm.load(tmp_path / "model")), 0.9, atol=0.05)
    assert coverage(replace(model, calibration=None))[1:].max() < 0.7


def test_counts_stay_above_zero_and_a_temperature_does_not():
    rng, days = np.random.default_rng(0), np.arange(100)
    curves = [
        rng.poisson(300 * np.exp(-(((days - peak) / 12) ** 2)))[:, None] * 1.0
        for peak in range(35, 60, 5)
    ]
    model, context = linear(wm.Rollouts.from_arrays(curves, None)), np.array(curves)[:, :70]
    forecasts = model.simulate(context, 50), model.simulate(context, 50, True, 0)
    assert np.min([*forecasts, *model.intervals(context, 50, seed=0)]) == 0

    data = heater(0, steps)
    cold = replace(
        data, flat_observations=data.flat_observations - data.flat_observations.min() + 0.1
    )
    with warnings.catch_warnings(action="ignore"):
        assert linear(cold).simulate(*held(cold, 42)).min() < -1


def test_a_context_may_lack_readings(excited):
    data, model = excited
    x, u = held(data, 55)
    holed = x.copy()
    holed[:, [0, 1, 20, 37, 38, 39]] = np.nan
    np.testing.assert_allclose(model.simulate(holed, u), model.simulate(x, u), atol=0.1)
    assert np.isfinite(model.intervals(holed, u, seed=0)).all()
    with pytest.raises(wm.InputError, match="only NaN"):
        model.simulate(holed * np.nan, u)
