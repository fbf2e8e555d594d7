import numpy as np
import pytest
from scipy import stats

from lab import rates, scores
from lab.systems import SIR, SWITCHING, Episodes, held_out, training
from worldmodel.analysis import companion


def test_a_slope_ignores_all_that_follows_the_first_rounding_error():
    steps = np.arange(100)
    growth = np.stack([0.5**steps, 1.2**steps])
    growth[0, 30:] = 1e-7  # noise that has climbed back above the floor
    assert rates.growth_slopes(growth) == pytest.approx(np.log([0.5, 1.2]))


def test_free_modes_have_slopes_1_and_2_and_white_noise_has_none():
    rng = np.random.default_rng(0)
    alpha = rng.dirichlet(np.ones(6), 3)
    buffers = [rng.normal(size=(2, 6, 3))]
    for _ in range(40):
        buffers.append(np.einsum("cij,bjc->bic", companion.matrices(alpha), buffers[-1]))
    free = rates.mode_differences(alpha, np.stack(buffers, 1))
    assert free.shape == (3, 15)
    assert rates.difference_slopes(free) == pytest.approx([1, 2])
    noise = rates.mode_differences(alpha, rng.normal(size=(2, 2000, 6, 3)))
    assert rates.difference_slopes(noise) == pytest.approx([0, 0], abs=0.05)


@pytest.mark.parametrize("samples", [2, 24])
def test_crps_matches_the_closed_form_for_a_gaussian(samples):
    y = 0.7
    exact = y * (2 * stats.norm.cdf(y) - 1) + 2 * stats.norm.pdf(y) - np.pi**-0.5
    draws = np.random.default_rng(0).normal(size=(samples, 50_000))
    assert scores.crps(draws, np.array(y)).mean() == pytest.approx(exact, abs=0.005)


def test_windows_keep_each_action_beside_its_observation():
    clock = np.arange(402.0).reshape(2, 201, 1)
    seen, actions, truth = scores.windows(Episodes(clock, clock[:, :-1], np.zeros((2, 0))), 16)
    whole = np.concatenate([seen, truth], 1)
    assert truth.shape[1] == scores.HORIZON
    assert (np.diff(whole, axis=1) == 1).all()
    assert (actions == whole[:, :-1]).all()


def test_held_out_episodes_start_apart_from_the_training_ones():
    starts = [episode.observations[0] for episode in training(SIR, 0)]
    assert not np.isin(held_out(SIR, 0).observations[:, 0, 1], np.array(starts)[:, 1]).any()


def test_each_held_out_step_has_the_mode_that_made_it():
    system = SWITCHING[1]
    observations, actions, modes = held_out(system, 0)
    means = system.make(1).unwrapped.system.means(observations[:, :-1], actions)
    made = np.take_along_axis(means, modes[..., None, None], 2)[:, :, 0]
    assert (observations[:, 1:] - made).std() == pytest.approx(0.02, rel=0.05)
