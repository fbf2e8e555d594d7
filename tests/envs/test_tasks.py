import gymnasium
import numpy as np
import pytest

from env_runs import FITZHUGH_NAGUMO, SIR, SWITCHING_1D, SWITCHING_2D, run


def hold_voltage(bias):
    return lambda x: x[:, 1:] - bias - 2 * x[:, :1]


def hold_infections(x):
    return (1 - 1 / (3 * x[:, :1])) / 0.8 + 10 * (x[:, 1:2] - 0.085)


@pytest.mark.parametrize(
    ("env_id", "options", "controller"),
    [
        (FITZHUGH_NAGUMO, {}, hold_voltage(0.5)),
        (FITZHUGH_NAGUMO, {"regime": "excitable"}, hold_voltage(0.0)),
        (FITZHUGH_NAGUMO, {"voltage_only": True}, lambda x: -3 * x),
        (SIR, {}, hold_infections),
        (SIR, {"delay": 7}, hold_infections),
        *[
            (env_id, {"switching": switching}, lambda x: -2.5 * x)
            for env_id in (SWITCHING_1D, SWITCHING_2D)
            for switching in ("markov", "state")
        ],
    ],
)
def test_feedback_halves_the_cost_of_zero_random_and_constant_actions(env_id, options, controller):
    def costs(policy, copies):
        return -run(env_id, 200, policy, copies, **options).rewards.sum(1)

    space = gymnasium.make(env_id).action_space
    axes = np.linspace(space.low, space.high, 11).T
    grid = np.stack(np.meshgrid(*axes), -1).reshape(-1, len(axes))
    constants = costs(grid.repeat(40, axis=0), 40 * len(grid)).reshape(-1, 40).mean(1)
    trivial = min(costs(0.0, 40).mean(), costs("random", 40).mean(), constants.min())
    assert costs(controller, 40).mean() < trivial / 2
