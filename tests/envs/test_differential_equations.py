import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import brentq

from env_runs import FITZHUGH_NAGUMO, SIR, run


def solve(rates, start, actions, step_time):
    path = [start.astype(float)]
    for (action,) in actions.astype(float):
        solution = solve_ivp(
            rates, (0, step_time), path[-1], "DOP853", args=(action,), rtol=1e-10, atol=1e-12
        )
        path.append(solution.y[:, -1])
    return np.array(path)


@pytest.mark.parametrize(("regime", "bias"), [("oscillatory", 0.5), ("excitable", 0.0)])
def test_fitzhugh_nagumo_matches_scipy_over_whole_episodes(regime, bias):
    def rates(_, y, action):
        v, w = y
        return v - v**3 / 3 - w + bias + action, 0.08 * (v + 0.7 - 0.8 * w)

    runs = run(FITZHUGH_NAGUMO, 200, "held", copies=4, regime=regime)
    for observations, actions, rewards, _ in zip(*runs, strict=True):
        expected = solve(rates, observations[0], actions, 0.5)
        np.testing.assert_allclose(observations, expected, rtol=0, atol=1e-4)
        costs = expected[:-1, 0] ** 2 + 0.1 * actions[:, 0] ** 2
        np.testing.assert_allclose(rewards, -costs, atol=1e-3)


def test_oscillatory_period():
    v = run(FITZHUGH_NAGUMO, 1000).observations[0, 200:, 0]
    (before,) = np.nonzero((v[:-1] < 0) & (v[1:] >= 0))
    times = 0.5 * (before + v[before] / (v[before] - v[before + 1]))
    assert np.diff(times).mean() == pytest.approx(39.47, abs=0.01)


def test_excitable_cell_rests_and_fires_only_past_a_threshold():
    rest = (-1.1994, -0.6243)
    starts = [(-1.0, rest[1]), (-0.4, rest[1])]
    paths = run(FITZHUGH_NAGUMO, 300, copies=2, start=starts, regime="excitable").observations
    np.testing.assert_allclose(paths[:, -1], [rest, rest], atol=1e-4)
    assert paths[0, :, 0].max() < -0.9
    assert paths[1, :, 0].max() > 1.5


def test_voltage_only_hides_the_recovery_variable_and_nothing_else():
    full, hidden = (run(FITZHUGH_NAGUMO, 30, "held", voltage_only=flag) for flag in (False, True))
    np.testing.assert_array_equal(hidden.observations, full.observations[..., :1])
    np.testing.assert_array_equal(hidden.rewards, full.rewards)


def test_fitzhugh_nagumo_noise_acts_as_a_current_of_that_size():
    def next_voltage(action, **options):
        return run(FITZHUGH_NAGUMO, 1, action, 4000, (-1, 0), **options).observations[:, 1, 0]

    response = (next_voltage(0.1) - next_voltage(-0.1)).mean() / 2
    assert next_voltage(0.0, noise=0.1).std() == pytest.approx(response, rel=0.05)


@pytest.mark.parametrize("waning", [0, 1 / 60, 0.5])
def test_sir_matches_scipy_over_whole_episodes(waning):
    def rates(_, y, action):
        s, i, r = y
        beta = 3 / 14 * (1 - 0.8 * action)
        return waning * r - beta * s * i, beta * s * i - i / 14, i / 14 - waning * r

    runs = run(SIR, 200, "held", copies=3, waning=waning)
    for observations, actions, rewards, _ in zip(*runs, strict=True):
        expected = solve(rates, observations[0], actions, 1.0)
        np.testing.assert_allclose(observations, expected, rtol=0, atol=1e-4)
        costs = 0.5 * np.log1p(np.exp(100 * expected[:-1, 1] - 10)) + actions[:, 0] ** 2
        np.testing.assert_allclose(rewards, -costs, atol=1e-3)


@pytest.mark.parametrize("options", [{}, {"waning": 0.02, "delay": 7, "noise": 0.5}])
def test_sir_conserves_the_population(options):
    observations = run(SIR, 1000, "held", copies=16, **options).observations
    np.testing.assert_allclose(observations.sum(-1), 1, atol=1e-6)


@pytest.mark.parametrize(("action", "r0"), [(0.0, 3.0), (0.5, 1.8)])
def test_sir_final_size(action, r0):
    spared = brentq(lambda s: s - 0.99 * np.exp(-r0 * (1 - s)), 0, 0.99)
    final = run(SIR, 1000, action, start=(0.99, 0.01, 0)).observations[0, -1]
    np.testing.assert_allclose(final, (spared, 0, 1 - spared), atol=1e-5)


def test_waning_immunity_makes_the_disease_endemic():
    s, i, _ = run(SIR, 1000, waning=1 / 60).observations[0, -1]
    assert (s, i) == pytest.approx((1 / 3, 2 / 3 * 14 / (14 + 60)), abs=1e-4)


def test_reports_are_late_but_rewards_are_not():
    late = run(SIR, 40, 0.3, start=(0.99, 0.01, 0), delay=7)
    unchecked = run(SIR, 7, start=(0.99, 0.01, 0)).observations[0]
    prompt = run(SIR, 40, 0.3, start=unchecked[-1])
    np.testing.assert_allclose(late.observations[0, :8], unchecked, atol=1e-6)
    np.testing.assert_allclose(late.observations[0, 7:], prompt.observations[0, :-7], atol=1e-6)
    np.testing.assert_allclose(late.rewards, prompt.rewards, atol=1e-5)


@pytest.mark.parametrize("delay", [0, 14, 100])
def test_an_outbreak_starts_under_capacity_whatever_the_delay(delay):
    infected = run(SIR, delay + 1, copies=200, delay=delay).observations[:, delay, 1]
    assert 0.001 < infected.min() < infected.max() <= 0.1


def test_sir_noise_scales_transmission_without_bias():
    def infections(noise):
        return 0.9 - run(SIR, 1, 0.0, 8000, (0.9, 0.1, 0), noise=noise).observations[:, 1, 0]

    assert infections(0.3).mean() == pytest.approx(infections(0).mean(), rel=0.02)
    assert np.log(infections(0.3)).std() == pytest.approx(0.3, rel=0.15)
