"""Fits learn the systems that users bring, with no settings but a short budget."""

import gymnasium as gym
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import signal, stats

import worldmodel as wm
import worldmodel_envs  # noqa: F401
from toy_records import linear_record, rotation

SHORT = {"effort": "quick", "updates": 100, "members": 2}


def free_run_error(model, test, context, horizon):
    """Over the start of each episode, in standard deviations."""
    real = np.stack([episode.observations[: context + horizon] for episode in test])
    actions = np.stack([episode.actions[: context + horizon - 1] for episode in test])
    errors = model.simulate(real[:, :context], actions) - real[:, context:]
    return np.sqrt(np.square(errors / test.flat_observations.std(0)).mean())


@pytest.fixture(scope="module")
def cell():
    return [wm.collect("worldmodel/FitzHughNagumo-v0", 2000, seed=seed) for seed in (0, 1)]


@pytest.mark.parametrize("core", ["simplex", "router", "gru"])
def test_each_core_learns_what_a_linear_model_cannot(cell, core):
    training, test = cell
    linear = free_run_error(wm.fit(training, core, updates=1), test, 1, 30)
    fitted = free_run_error(wm.fit(training, core, "quick", updates=150, members=1), test, 1, 30)
    assert fitted < 0.1 and fitted < linear / 5


def filtered(numerator, denominator, steps, noise, seed, hold=5):
    """A linear plant's noisy record, and its true output."""
    rng = np.random.default_rng(seed)
    inputs = np.repeat(rng.normal(size=steps // hold + 1), hold)[: steps + 1]
    true = signal.lfilter(numerator, denominator, inputs)
    seen = true + noise * true.std() * rng.normal(size=len(true))
    return wm.Rollouts.from_arrays([seen[:, None]], [inputs[:-1, None]]), true


PLANTS = {
    "noisy sensor": ([0, 1], [1, -1.7, 0.8], 3000, 0.2, 0.08),
    "a few hundred rows": ([0, 1], [1, -1.5, 0.7], 300, 0.05, 0.05),
    "finely sampled and slow": ([0, 1e-4], np.poly([0.998, 0.99]), 6000, 0, 0.02),
    "integrator": ([0, 1], [1, -1], 1000, 0, 1e-3),
    "12-step delay": ([0] * 13 + [1], [1, -0.8], 2000, 0, 1e-3),
}


@pytest.mark.parametrize("name", PLANTS)
def test_linear_plants_are_recovered_and_training_costs_no_accuracy(name):
    *plant, steps, noise, tolerance = PLANTS[name]
    (training, _), (test, true) = (filtered(*plant, n, noise, n) for n in (steps, 600))
    observations, actions = test[0].observations[None], test[0].actions[None]

    def error(model):
        return (model.simulate(observations[:, :50], actions)[0, :, 0] - true[50:]).std()

    linear, fitted = error(wm.fit(training, updates=1)), error(wm.fit(training, **SHORT))
    spread = training.flat_observations.std()
    assert fitted < tolerance * spread
    assert fitted < 1.1 * linear + 1e-4 * spread


def test_noise_does_not_hide_an_integrators_slow_dynamics():
    """Least squares sees the noise revert at each step, and so learns a leak that isn't there."""
    plant = [0, 1e-3], np.poly([1, 0.97])
    (training, _), (test, true) = (filtered(*plant, n, 0.03, n, hold=100) for n in (4000, 1500))
    observations, actions = test[0].observations[None], test[0].actions[None]
    predicted = wm.fit(training, effort="quick", members=1).simulate(observations[:, :50], actions)

    y, u = (part.ravel() for part in training[0][:2])
    lagged = np.hstack([sliding_window_view(part, 32)[:, ::-1] for part in (y[:-1], u)])
    a, b = np.split(np.linalg.lstsq(lagged, y[32:])[0], 2)
    a, y, u = np.r_[1, -a], observations.ravel(), actions.ravel()
    linear = signal.lfilter(b, a, u[49:], zi=signal.lfiltic(b, a, y[49::-1], u[48::-1]))[0]
    errors = [np.abs(each.ravel() - true[50:]).mean() for each in (predicted, linear)]
    assert errors[0] < errors[1] / 2 and errors[1] < true.std()


@pytest.mark.parametrize("seed", range(1, 4))
def test_the_linear_start_of_a_noisy_integrator_neither_leaks_nor_drifts(seed):
    """Over 1,450 free steps, it errs by less than the noisier record's sensor does in one."""
    plant = [0, 1e-3], np.poly([1, 0.97])
    (training, _), (test, true) = (filtered(*plant, n, 0.03, n + seed, 100) for n in (4000, 1500))
    model = wm.fit(training, effort="quick", members=1, updates=1)
    predicted = model.simulate(test[0].observations[None, :50], test[0].actions[None])
    noise = 0.03 * max(training.flat_observations.std(), true.std())
    assert np.abs(predicted.ravel() - true[50:]).mean() < noise


def test_the_density_and_the_intervals_match_a_known_gaussian_system():
    matrix = rotation(0.9, 20)
    training, test = (linear_record(seed, [100] * 30, matrix, 0.3, 1.0) for seed in (0, 1))
    model = wm.fit(training, **SHORT)
    x, u = (np.stack([episode[part] for episode in test]) for part in (0, 1))
    exact = stats.norm(x[:, :-1] @ matrix.T + u, 0.3).logpdf(x[:, 1:]).sum(-1)
    assert model.log_likelihood(x, u).mean() == pytest.approx(exact.mean(), abs=0.04)
    low, high = model.intervals(x[:, :5], u, level=0.8, seed=0)
    assert ((low < x[:, 5:]) & (x[:, 5:] < high)).mean() == pytest.approx(0.8, abs=0.05)


def test_the_density_separates_hidden_modes():
    env = gym.make("worldmodel/Switching1D-v0")
    training, test = wm.collect(env, 4000, seed=0), wm.collect(env, 2000, seed=1)
    episodes = [np.stack([episode[part] for episode in test]) for part in (0, 1)]
    exact = env.unwrapped.log_likelihood(*episodes).mean()
    mixture, single = (
        exact - wm.fit(training, components=count, **SHORT).log_likelihood(*episodes).mean()
        for count in (6, 1)
    )
    assert -0.02 < mixture < single - 0.1


def test_units_change_nothing_and_a_constant_column_stays_constant():
    plain = linear_record(0, [60] * 10, rotation(0.95, 15), 0.01, 0.5)
    units, origin = np.array([1e-5, 1e4, 0]), np.array([0, 1e9, 7.25])
    x, u = (np.stack([episode[part] for episode in plain]) for part in (0, 1))
    odd = np.pad(x, ((0, 0), (0, 0), (0, 1))) * units + origin
    predicted = wm.fit(wm.Rollouts.from_arrays(odd, u), **SHORT).simulate(odd[:, :1], u[:, :20])
    assert predicted.dtype == np.float64 and (predicted[..., 2] == 7.25).all()
    assert np.abs((predicted - odd[:, 1:21])[..., :2] / units[:2]).mean() < 0.04


def test_episodes_of_one_to_five_steps_never_run_into_each_other():
    lengths = np.random.default_rng(0).integers(1, 6, 200)
    model = wm.fit(linear_record(0, lengths, [[0.8]], noise=0, gain=1), **SHORT)
    predicted = model.simulate(np.ones((1, 1, 1)), np.zeros((1, 5, 1)))
    np.testing.assert_allclose(predicted.ravel(), 0.8 ** np.arange(1, 6), atol=2e-3)


def test_a_record_without_actions_takes_a_number_of_steps():
    wave = np.sin(0.3 * np.arange(400))[None, :, None]
    model = wm.fit(wm.Rollouts.from_arrays(wave[:, :300], None), **SHORT)
    np.testing.assert_allclose(model.simulate(wave[:, 290:300], 100), wave[:, 300:], atol=0.01)


def test_a_warm_start_goes_on_from_a_model_and_leaves_it_alone(cell):
    training, test = cell
    first = wm.fit(training, **SHORT)
    before = free_run_error(first, test, 1, 30)
    brief = SHORT | {"updates": 5, "seed": 1}
    warm, cold = wm.fit(training, warm_start=first, **brief), wm.fit(training, **brief)
    assert free_run_error(warm, test, 1, 30) < free_run_error(cold, test, 1, 30) / 2
    assert free_run_error(first, test, 1, 30) == before


def test_samples_of_a_deterministic_system_stay_near_the_mean():
    """The pendulum's speed is linear in the observation, which favours the linear experts."""
    data = wm.collect("Pendulum-v1", 2000, seed=7)
    model = wm.fit(data[:5], effort="quick")
    x, u = (np.stack([e[part][:200] for e in data[5:]]).reshape(100, 10, -1) for part in (0, 1))
    usual = np.diff(x, axis=1).std((0, 1))
    mean, sample = (
        np.linalg.norm((model.simulate(x[:, :9], u[:, :9], drawn, 0) - x[:, 9:]) / usual, axis=-1)
        for drawn in (False, True)
    )
    assert np.median(sample) < 5 * np.median(mean)
