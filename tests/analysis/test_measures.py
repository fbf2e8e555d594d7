"""The report's measures, against known answers."""

import numpy as np
import pytest
from scipy import signal

import worldmodel as wm
from toy_records import linear_record, logistic_record, rotation
from worldmodel.validation import baseline
from worldmodel.validation.accuracy import chained_rmse
from worldmodel.validation.distances import distribution_distance, periodograms, spectrum_distance
from worldmodel.validation.modes import measure_mode_use
from worldmodel.validation.stability import stability

FORGETFUL = wm.Router(width=4, branches=1, max_branches=1, s=0.05)
"""A core whose own modes die too fast to set the largest exponent."""


@pytest.fixture(scope="module")
def noisy():
    """The model of `x' = 0.8·x + noise`, which least squares alone gets right."""
    return wm.fit(linear_record(0, [8000]), FORGETFUL, "quick", updates=100, lags=0, horizon=1)


@pytest.fixture(scope="module")
def report(noisy):
    return stability(noisy, linear_record(1, [20_000]), "quick", horizon=20, windows=1000)


def test_errors_match_the_theory_of_an_autoregression(report):
    decay = 0.8 ** np.arange(1, 21)
    for errors in (report.accuracy.model, report.accuracy.linear):
        np.testing.assert_allclose(errors, np.sqrt(1 - decay**2), rtol=0.1)
    np.testing.assert_allclose(report.accuracy.persistence, np.sqrt(2 - 2 * decay), rtol=0.1)


def test_a_right_model_of_a_noisy_system_passes(report):
    assert report["coverage"] == pytest.approx(0.9, abs=0.02)
    assert report["distribution_distance"] < 0.1
    assert report["spectrum_distance"] < 0.1
    verdict = report.verdict
    assert (verdict.level, verdict.trusted_horizon) == ("pass", 0)
    assert verdict.headline == "Trust no single trajectory, only the intervals."


def test_coverage_under_twice_the_noise_is_known_and_fails(noisy):
    louder = stability(noisy, linear_record(1, [8000], noise=2), "quick", horizon=5, windows=1000)
    rng = np.random.default_rng(0)
    samples, truth = np.sort(rng.normal(size=(39, 50_000)), 0), 2 * rng.normal(size=50_000)
    expected = ((samples[1] < truth) & (truth < samples[-2])).mean()
    assert louder["coverage"] == pytest.approx(expected, abs=0.04)
    assert louder.verdict.level == "fail"


def test_a_linear_systems_exponent_and_growth_are_its_decay(report):
    assert report["lyapunov_exponent"] == pytest.approx(np.log(0.8), abs=0.03)
    assert report.growth["closed_loop"]["median"][5] == pytest.approx(0.8**5, rel=0.15)


def test_the_logistic_maps_exponent_is_found():
    model = wm.fit(logistic_record(0, 2000), FORGETFUL, "quick", updates=300, lags=0, horizon=1)
    data = logistic_record(1, 5000)
    expected = np.log(np.abs(3.9 * (1 - 2 * data.flat_observations))).mean()
    report = stability(model, data, "quick", horizon=40)
    assert report["lyapunov_exponent"] == pytest.approx(expected, abs=0.04)
    assert 5 < report.verdict.trusted_horizon < 40


def test_the_spectrum_distance_sees_a_wrong_period():
    def data(seed, period):
        return linear_record(seed, [6000], rotation(0.9, period))

    def theory(period):
        angles = np.linspace(0, np.pi, 257)[1:, None] + 2 * np.pi / period * np.array([1, -1])
        return (np.abs(np.exp(1j * angles) - 0.9) ** -2).sum(1, keepdims=True)

    model = wm.fit(data(0, 20), FORGETFUL, "quick", updates=100, lags=0, horizon=1)
    right, wrong = (stability(model, data(1, period), "quick", horizon=5) for period in (20, 5))
    expected = np.sqrt(1 - np.sqrt(theory(20) * theory(5)).sum() / theory(5).sum())
    assert right["spectrum_distance"] < 0.12
    assert wrong["spectrum_distance"] == pytest.approx(expected, abs=0.05)
    assert wrong["distribution_distance"] < 0.15


def test_periodograms_match_scipy():
    x = np.random.default_rng(0).normal(size=(3, 64, 2))
    expected = signal.periodogram(x, window="hann", axis=1)[1] / 64
    np.testing.assert_allclose(periodograms(x)[:, :-1], expected[:, 1:-1])
    power = periodograms(x)[0]
    assert spectrum_distance(power, 4 * power) == pytest.approx(0.2**0.5)
    assert spectrum_distance(power, 0 * power) == pytest.approx(1)


def test_the_distribution_distance_sees_shifts_and_correlations():
    x = np.random.default_rng(0).normal(size=(5000, 2))
    assert distribution_distance(x[:, :1], x[:, :1] + 2) == pytest.approx(2)
    assert distribution_distance(x, x + 2) == pytest.approx(2, rel=0.15)
    assert distribution_distance(x[:2500], x[2500:]) < 0.06
    assert distribution_distance(x, x[:, [0, 0]]) > 0.25


def test_an_error_curve_does_not_jump_when_a_prediction_runs_out_of_data():
    squares = np.array([[1.0, 1, 4, 4], [49, 49, 0, 0], [25, np.nan, 100, 100]])[..., None]
    valid = np.array([[1, 1, 1, 1], [1, 1, 0, 0], [1, 1, 1, 1]], bool)
    np.testing.assert_allclose(chained_rmse(squares[:2], valid[:2])[:, 0], [5, 5, 10, 10])
    np.testing.assert_allclose(chained_rmse(squares[2:], valid[2:])[:, 0], [5, 10, 10, 10])


def test_information_is_one_if_branches_follow_modes_and_zero_if_not():
    labels = np.array([3, 3, 3, 7] * 5)
    routing = np.stack([np.eye(2)[(labels == 3).astype(int)], np.full((20, 2), 0.5)])
    use = measure_mode_use(routing, labels)
    np.testing.assert_allclose(use.information, [1, 0], atol=1e-12)
    np.testing.assert_allclose(use.usage[0], [[0, 1], [1, 0]])


def test_the_linear_model_finds_the_lags_of_a_delay():
    def data(seed):
        actions = np.random.default_rng(seed).uniform(-1, 1, (2000, 1))
        x = signal.lfilter([0] * 12 + [1], [1, -0.7], np.r_[actions, [[0]]], axis=0)
        return wm.Rollouts.from_arrays([x], [actions])

    model = wm.fit(data(0), "gru", "quick", updates=1, lags=0)
    report = stability(model, data(1), "quick", steps=10)
    assert report.evidence.linear_lags >= 11
    assert report.accuracy.linear.max() < 1e-3
    assert report.verdict.level == "fail"


@pytest.mark.parametrize("seen", [False, True])
def test_the_linear_model_never_learns_from_a_row_that_it_predicts(seen, monkeypatch):
    data, pairs = linear_record(0, [600]), []
    model = wm.fit(data, "gru", "quick", updates=1)
    choose, predict = baseline.best_linear, baseline.Linear.predict

    def chosen(source, *arguments):
        linear = choose(source, *arguments)
        pairs.append([source.flat_observations[1:]])
        return linear

    def predicted(self, windows):
        if pairs and len(pairs[-1]) == 1:
            pairs[-1].append(windows.future[windows.valid])
        return predict(self, windows)

    monkeypatch.setattr(baseline, "best_linear", chosen)
    monkeypatch.setattr(baseline.Linear, "predict", predicted)
    report = stability(model, data if seen else linear_record(1, [600]), "quick", steps=10)
    assert report.evidence.seen == seen
    assert len(pairs) == 1 + seen
    assert not any(np.isin(scored, fitted).any() for fitted, scored in pairs)
