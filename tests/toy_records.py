"""Records of small systems whose statistics are known."""

import numpy as np

from worldmodel import Rollouts


def linear_record(seed, lengths, matrix=((0.8,),), noise=1.0, gain=0.0):
    """`x' = matrix @ x + gain·action + noise`, from standard normal starts."""
    rng, matrix = np.random.default_rng(seed), np.asarray(matrix)
    observations, actions = [], []
    for length in lengths:
        x, action = rng.normal(size=(length + 1, len(matrix))), rng.uniform(-1, 1, (length, 1))
        for t in range(length):
            x[t + 1] = matrix @ x[t] + gain * action[t] + noise * x[t + 1]
        observations.append(x)
        actions.append(action)
    return Rollouts.from_arrays(observations, actions if gain else None)


def rotation(radius, period):
    angle = 2 * np.pi / period
    return radius * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def logistic_record(seed, steps, r=3.9):
    """Not 3.8: the map is periodic at 3.801, so a model's slightest error changes its exponent."""
    x = [np.random.default_rng(seed).uniform(0.3, 0.7)]
    for _ in range(steps):
        x.append(r * x[-1] * (1 - x[-1]))
    return Rollouts.from_arrays([np.array(x)[:, None]], None)
