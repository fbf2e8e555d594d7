"""Four process plants, their PI loops, and the situations that controllers are tested in.

The equations take `sqrt` and `exp` from a library, so that CasADi can read them too.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from scipy.optimize import minimize

import worldmodel as wm

type Law = Callable[[int, np.ndarray, Any], np.ndarray]
"""From the step, the reading and the true state to the action."""


@dataclass(frozen=True)
class Process:
    """Its inputs are the actions, the measured disturbances and one unmeasured load."""

    slopes: Callable[..., list[Any]]
    rest: list[float]
    """A state near rest under the middle actions. The outputs come first."""
    period: float
    actions: tuple[float, float]
    rate: float
    swing: float
    """Setpoints lie within this of the outputs at rest."""
    disturbances: list[tuple[float, float]]
    """The middle and the swing of each, and then of the load."""
    noise: float
    gains: tuple[float, float]
    """A PI loop's gain and integral time in steps, from which tuning starts."""
    pairs: list[int] = field(default_factory=lambda: [0])
    """The output that each action's PI loop controls."""
    delay: int = 0
    substeps: int = 1

    def advance(self, x: Any, u: Any, d: Any, library: Any = math) -> Any:
        """One sample, by the fourth-order Runge-Kutta method."""
        h = self.period / self.substeps

        def slope(k: Any, share: float) -> list[Any]:
            return self.slopes(
                [a + share * h * b for a, b in zip(x, k, strict=True)], u, d, library
            )

        for _ in range(self.substeps):
            k1 = slope(x, 0)
            k2 = slope(k1, 0.5)
            k3 = slope(k2, 0.5)
            terms = zip(x, k1, k2, k3, slope(k3, 1), strict=True)
            x = [v + h / 6 * (a + 2 * b + 2 * c + e) for v, a, b, c, e in terms]
        return x

    @property
    def middle(self) -> np.ndarray:
        return np.full(len(self.pairs), np.mean(self.actions))

    def settled(self) -> list[float]:
        x = self.rest
        for _ in range(1000):
            x = self.advance(x, self.middle, [level for level, _ in self.disturbances])
        return x


def exchanger(x: Any, u: Any, d: Any, library: Any) -> list[Any]:
    """A steam heater, in minutes: the valve acts through lags of 2 and 12, against the flow."""
    heat = 80 * u[0] * (0.8 + 0.4 * u[0]) / d[1]
    return [(x[2] + x[1] + d[2] - x[0]) / 12, (heat - x[1]) / 2, (d[0] - x[2]) / 8]


def reactor(x: Any, u: Any, d: Any, library: Any) -> list[Any]:
    """Seborg, Edgar and Mellichamp's exothermic CSTR, in minutes, cooled through its jacket."""
    rate = 7.2e10 * library.exp(-8750 / x[0]) * x[1]
    return [d[0] - x[0] + (5e4 * rate + 500 * (u[0] - x[0])) / 239, d[1] - x[1] - rate]


def four_tanks(x: Any, u: Any, d: Any, library: Any) -> list[Any]:
    """Johansson's quadruple tank, in seconds and centimetres, in its non-minimum-phase setting."""
    holes = 0.071, 0.057, 0.071, 0.057
    out = [
        a * library.sqrt(2 * 981 * library.fabs(h) + 1e-6) for a, h in zip(holes, x, strict=True)
    ]
    first, second = 3.14 * u[0], 3.29 * u[1]
    return [
        (out[2] - out[0] + 0.43 * first + d[1]) / 28,
        (out[3] - out[1] + 0.34 * second) / 32,
        (0.66 * second - out[2] + d[0]) / 28,
        (0.57 * first - out[3]) / 32,
    ]


def cascade(x: Any, u: Any, d: Any, library: Any) -> list[Any]:
    """Three tanks in a row, with a measured inflow to the first and a leak from the last."""
    out = [library.sqrt(library.fabs(h) + 1e-6) for h in x]
    return [(out[1] - out[0] - d[1]) / 5, (out[2] - out[1]) / 3, (2 * u[0] + d[0] - out[2]) / 2]


PLANTS = {
    "Heat exchanger": Process(
        exchanger, [60, 40, 20], 1, (0, 1), 0.1, 8, [(20, 4), (1, 0.12), (0, 2)], 0.1, (0.01, 13),
        delay=6,
    ),
    "CSTR": Process(
        reactor, [318, 0.9], 0.1, (285, 303), 2, 4, [(350, 5), (1, 0.05)], 0.05, (2, 8), substeps=2
    ),
    "Quadruple tank": Process(
        four_tanks, [12, 13, 5, 5], 15, (1, 5), 0.5, 1, [(0.6, 0.5), (0, 0.15)], 0.03, (0.4, 14),
        pairs=[1, 0],
    ),
    "Three tanks": Process(
        cascade, [1.4] * 3, 1, (0, 1), 0.1, 0.5, [(0.2, 0.2), (0, 0.04)], 0.01, (0.3, 16)
    ),
}  # fmt: skip


class Situation:
    """Setpoints, disturbances and a load that step at random times, and the sensors' noise."""

    def __init__(self, plant: Process, steps: int, seed: int) -> None:
        rng, self.plant, self.steps = np.random.default_rng(seed), plant, steps

        def stairs(hold: int) -> np.ndarray:
            lengths = rng.integers(hold // 2, 3 * hold // 2, steps // hold * 2 + 2)
            return np.repeat(np.r_[0, rng.uniform(-1, 1, len(lengths) - 1)], lengths)[:steps]

        self.start, outputs = plant.settled(), range(len(plant.pairs))
        self.setpoints = np.stack([self.start[i] + plant.swing * stairs(120) for i in outputs], 1)
        holds = [*[70] * (len(plant.disturbances) - 1), 250]
        columns = zip(plant.disturbances, holds, strict=True)
        self.inputs = np.stack([a + b * stairs(hold) for (a, b), hold in columns], 1)
        self.noise = rng.normal(0, plant.noise, self.setpoints.shape)

    def run(self, law: Law) -> tuple[np.ndarray, np.ndarray]:
        """The true outputs and the actions. The state holds the actions that are under way too."""
        plant, x, outputs = self.plant, self.start, []
        actions = [plant.middle] * (plant.delay + 1)
        for t, d in enumerate(self.inputs.tolist()):
            outputs.append(x[: len(plant.pairs)])
            actions.append(law(t, outputs[-1] + self.noise[t], (x, actions[-1 - plant.delay :])))
            x = plant.advance(x, actions[-1 - plant.delay].tolist(), d)
        return np.array(outputs), np.array(actions[plant.delay + 1 :])

    def score(self, law: Law) -> dict[str, float]:
        """The mean absolute error, the mean travel, and the steps that break an action's limits."""
        (outputs, actions), plant = self.run(law), self.plant
        moves = np.abs(np.diff(actions, axis=0, prepend=[plant.middle]))
        broken = (moves > plant.rate + 1e-6) | (np.abs(actions - actions.clip(*plant.actions)) > 0)
        error = np.abs(outputs - self.setpoints).mean()
        return {"error": float(error), "travel": float(moves.mean()), "broken": int(broken.sum())}

    def pi(self, gain: float, time: float) -> Law:
        """PI loops in velocity form, which don't wind up."""
        plant, before = self.plant, np.zeros(len(self.plant.pairs))

        def law(t: int, reading: np.ndarray, truth: Any) -> np.ndarray:
            error = (self.setpoints[t] - reading)[plant.pairs]
            move, before[:] = gain * (error - before + error / time), error
            return (truth[1][-1] + move.clip(-plant.rate, plant.rate)).clip(*plant.actions)

        return law

    def tuned_pi(self) -> np.ndarray:
        """The gain and the integral time that give the least error on the true plant."""
        found = minimize(
            lambda logs: self.score(self.pi(*np.exp(logs) * self.plant.gains))["error"],
            [0, 0],
            method="Nelder-Mead",
            options={"maxfev": 50, "initial_simplex": [[0, 0], [0.5, 0], [0, 0.5]]},
        )
        return np.exp(found.x) * self.plant.gains

    def log(self) -> wm.Rollouts:
        """What a historian would hold of the plant under its untuned PI loops."""
        outputs, actions = self.run(self.pi(*self.plant.gains))
        size = len(self.plant.pairs)
        return wm.Rollouts.from_arrays(
            [outputs + self.noise],
            [actions[:-1]],
            action_space=Box(*self.plant.actions, (size,), np.float64),
            observation_names=[f"y{i}" for i in range(size)],
            action_names=[f"u{i}" for i in range(size)],
            disturbances=[self.inputs[:-1, :-1]],
        )
