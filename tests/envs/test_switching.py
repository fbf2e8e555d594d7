import itertools

import gymnasium
import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import norm

from env_runs import SWITCHING_1D, SWITCHING_2D, run

both = pytest.mark.parametrize("env_id", [SWITCHING_1D, SWITCHING_2D])
rules = pytest.mark.parametrize("switching", ["markov", "state"])


def rotation(decay, angle):
    z = decay * np.exp(1j * angle)
    return [[z.real, -z.imag], [z.imag, z.real]]


# The default three modes' (matrix, gain, drift), as documented.
LAWS = {
    SWITCHING_1D: [([[0.9]], 0.4, [-0.2]), ([[0.7]], 0.5, [0.25]), ([[0.5]], 0.2, [1.2])],
    SWITCHING_2D: [
        (rotation(0.9, 0.25), 0.5, [0.3, 0]),
        (rotation(0.9, -0.35), 0.5, [-0.3, 0]),
        (rotation(0.7, 0.8), 0.2, [0, -1.5]),
    ],
}


def mean(env_id, mode, x, action):
    matrix, gain, drift = LAWS[env_id][mode]
    return x @ np.transpose(matrix) + gain * action + drift


def transitions(env_id, switching, x):
    entry, choice = 0.2 / 49, np.array([0.5, 0.5])
    if switching == "state":
        entry *= 1 + np.tanh(x[0]) / 2
        choice = softmax([-12 * np.tanh(x) @ drift for _, _, drift in LAWS[env_id][:2]])
    rows = [[*(1 - entry) * (0.9 * stay + 0.1 * choice), entry] for stay in np.eye(2)]
    return np.array([*rows, [*0.2 * choice, 0.8]])


def sum_over_mode_paths(env_id, switching, noise, x, actions):
    steps = range(len(actions))
    switches = np.log([transitions(env_id, switching, x[t]) for t in steps])
    means = np.array([[mean(env_id, m, x[t], actions[t]) for m in range(3)] for t in steps])
    densities = norm.logpdf(x[1:, None], means, noise).sum(-1)
    paths = [
        np.log([0.49, 0.49, 0.02][path[0]])
        + sum(switches[t, path[t], path[t + 1]] + densities[t, path[t + 1]] for t in steps)
        for path in itertools.product(range(3), repeat=len(x))
    ]
    return logsumexp(paths)


@both
@rules
@pytest.mark.parametrize("noise", [0.02, 0.6])
def test_filter_equals_the_sum_over_all_mode_paths(env_id, switching, noise):
    options = {"switching": switching, "noise": noise}
    runs = run(env_id, 5, "random", copies=400, **options)
    switches = (np.diff(runs.modes) != 0).sum(1)
    rows = [switches.argmin(), switches.argmax(), (runs.modes == 2).any(1).argmax()]
    x, actions = runs.observations[rows].astype(float), runs.actions[rows].astype(float)
    totals = gymnasium.make(env_id, **options).unwrapped.log_likelihood(x, actions).cumsum(1)
    for row, t in itertools.product(range(3), range(1, 6)):
        expected = sum_over_mode_paths(env_id, switching, noise, x[row, : t + 1], actions[row, :t])
        assert totals[row, t - 1] == pytest.approx(expected, abs=1e-8)


@both
@rules
def test_the_reported_mode_produced_the_step_and_switches_as_documented(env_id, switching):
    x, actions, rewards, modes = run(env_id, 200, "held", copies=200, switching=switching)
    for mode in range(3):
        errors = (x[:, 1:] - mean(env_id, mode, x[:, :-1], actions))[modes == mode]
        assert abs(errors).max() < 0.12
        assert errors.std() == pytest.approx(0.02, rel=0.1)
    costs = np.log1p((x[:, :-1] ** 2).sum(-1)) + 0.05 * (actions**2).sum(-1)
    np.testing.assert_allclose(rewards, -costs, atol=1e-5)

    for mode, side in itertools.product(range(3), [-1, 1]):
        rows = (modes[:, :-1] == mode) & (side * x[:, 1:-1, 0] > 0)
        expected = sum(transitions(env_id, switching, at)[mode] for at in x[:, 1:-1][rows])
        counts = np.bincount(modes[:, 1:][rows], minlength=3)
        assert (abs(counts - expected) <= 4 * np.sqrt(expected) + 1).all()


@both
@pytest.mark.parametrize("count", [2, 3, 8])
def test_stationary_shares_and_length_of_rare_visits(env_id, count):
    modes = run(env_id, 400, "random", copies=1000, modes=count).modes
    shares = np.bincount(modes.ravel()) / modes.size
    np.testing.assert_allclose(shares[:-1], np.full(count - 1, 0.98 / (count - 1)), atol=0.012)
    assert shares[-1] == pytest.approx(0.02, abs=0.002)
    rare = modes == count - 1
    assert rare[:, :-1].sum() / (rare[:, :-1] & ~rare[:, 1:]).sum() == pytest.approx(5, abs=0.5)


@both
def test_state_dependent_switching_keeps_the_rare_mode_rare(env_id):
    modes = run(env_id, 200, "held", copies=500, switching="state").modes
    assert 0.015 < (modes == 2).mean() < 0.025


@both
def test_filter_is_finite_on_implausible_data_and_clips_actions_like_the_environment(env_id):
    envs = gymnasium.make_vec(env_id, 1)
    x, actions, *_ = run(env_id, 20, 1.0)
    assert np.isfinite(envs.log_likelihood(1000 * x, actions)).all()
    np.testing.assert_equal(envs.log_likelihood(x, 3 * actions), envs.log_likelihood(x, actions))


@pytest.mark.parametrize(
    ("options", "observations", "actions", "message"),
    [
        ({}, np.zeros((4, 1)), np.zeros((3, 1)), r"shape \(B, T\+1, 1\)"),
        ({}, np.zeros((2, 4, 1)), np.zeros((2, 4, 1)), r"actions must have shape \(2, 3, 1\)"),
        ({}, np.full((2, 4, 1), np.nan), np.zeros((2, 3, 1)), "finite"),
        ({"noise": 0}, np.zeros((2, 4, 1)), np.zeros((2, 3, 1)), "noise above 0"),
    ],
)
def test_filter_refuses_bad_input(options, observations, actions, message):
    with pytest.raises(ValueError, match=message):
        gymnasium.make(SWITCHING_1D, **options).unwrapped.log_likelihood(observations, actions)
