"""A heater with dead time, a measured draught and an unmeasured load."""

import numpy as np
from gymnasium import spaces

import worldmodel as wm

NOISE = 0.02


def run(law, steps, load=0.0, gain=1.0, draught=lambda t: 0.0, seed=0):
    """True temperatures, readings and actions. At rest, the valve's 0.5 gives 40 degrees."""
    rng, x, actions, rows = np.random.default_rng(seed), 40.0, [0.5] * 3, []
    for t in range(steps):
        reading = x + rng.normal(0, NOISE)
        actions.append(float(np.ravel(law(t, [reading], [actions[-1]]))[0]))
        rows.append((x, reading, actions[-1]))
        x += (40 + 40 * gain * (actions[-3] - 0.5) - draught(t) + load * (t > 5) - x) / 8
    return np.array(rows).T


def table(steps=1500):
    """Its log under an integral controller: temperature, valve, draught and setpoint."""
    rng = np.random.default_rng(1)
    setpoints = np.repeat(rng.uniform(30, 50, steps // 50), 50)
    draughts = np.repeat(rng.uniform(-4, 4, steps // 30), 30)

    def law(t, reading, last):
        return np.clip(last[0] + 0.003 * (setpoints[t] - reading[0]) + rng.normal(0, 0.01), 0, 1)

    return *run(law, steps, draught=draughts.item)[1:], draughts, setpoints


def logged():
    readings, actions, draughts, _ = table()
    return wm.Rollouts.from_arrays(
        [readings[:, None]],
        [actions[:-1, None]],
        action_space=spaces.Box(0, 1, (1,), np.float64),
        observation_names=["heat"],
        action_names=["valve"],
        disturbances=[draughts[:-1, None]],
        disturbance_names=["draught"],
    )


def following(controller, setpoint, draught=lambda t: 0.0):
    return lambda t, reading, last: controller.step(reading, setpoint, [draught(t)], last)
