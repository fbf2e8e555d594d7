"""Small plants whose truth is known, the ways to drive them, and the ways in which they change."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import worldmodel as wm

type Motion = Callable[[np.ndarray, np.ndarray, float], np.ndarray]
"""From states `(B, S)`, inputs `(B, A)` around 0 and a loss near 1, to the rate of change."""


class Run(NamedTuple):
    states: np.ndarray  # (B, T + 1, S)
    observations: np.ndarray  # (B, T + 1, D)
    actions: np.ndarray  # (B, T, A)
    rewards: np.ndarray  # (B, T)
    going: np.ndarray  # (B, T + 1): False from the observation that ends the episode

    def rollouts(self) -> wm.Rollouts:
        lengths = self.going[:, :-1].sum(1)
        parts = self.observations, self.actions, self.rewards, ~self.going[:, 1:]
        cut: Any = (
            [row[: n + (part is self.observations)] for row, n in zip(part, lengths, strict=True)]
            for part in parts
        )
        return wm.Rollouts.from_arrays(*cut)


@dataclass(frozen=True)
class Plant:
    """A system, and the situation that it is in."""

    motion: Motion
    rest: tuple[float, ...]
    noise: float = 0
    observed: int | None = None
    """How many of the states, from the first, are measured."""
    inputs: int = 1
    limit: float = np.inf
    """An episode ends when the first state is this far from rest."""
    drive: str = "free"
    """Or "calm", "slow", "constant", "together" or "feedback"."""
    loss: float = 1
    gain: float = 1
    sensor: float = 1
    """The gain of the last measured column, about its rest."""
    reward: float = 1

    def advance(self, x: np.ndarray, u: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        for _ in range(4):
            x = x + self.motion(x, self.gain * (u - 0.5), self.loss) / 4
        return x + self.noise * rng.normal(size=x.shape)

    def measure(self, states: np.ndarray) -> np.ndarray:
        seen, rest = states[..., : self.observed].copy(), self.rest[: self.observed][-1]
        seen[..., -1] = rest + self.sensor * (seen[..., -1] - rest)
        return seen

    def run(self, copies: int, steps: int, rng: np.random.Generator) -> Run:
        x, u = np.tile(self.rest, (copies, 1)), np.full((copies, self.inputs), 0.5)
        states, actions, error = [x], [], np.zeros(copies)
        for _ in range(steps):
            renew = rng.random(u.shape) < (0.04 if self.drive == "slow" else 0.2)
            reach = {"calm": 0.02, "constant": 0}.get(self.drive, 0.4)
            fresh = np.where(renew, 0.5 + rng.uniform(-reach, reach, u.shape), u)
            if self.drive == "feedback":  # a PI controller holds the first state at rest
                error, before = self.rest[0] - x[:, 0], error
                fresh[:, 0] = u[:, 0] + 0.6 * (error - before) + 0.02 * error
            u = fresh[:, [0] * self.inputs] if self.drive == "together" else fresh
            states.append(x := self.advance(x, u, rng))
            actions.append(u)
        path, taken = np.stack(states, 1), np.stack(actions, 1)
        away = path[..., 0] - self.rest[0]
        rewards = -self.reward * (np.square(away[:, :-1] - 0.1) + 0.1 * taken[..., 0] ** 2)
        going = np.logical_and.accumulate(np.abs(away) < self.limit, 1)
        return Run(path, self.measure(path), taken, rewards, going)


def _tanks(x: np.ndarray, u: np.ndarray, loss: float) -> np.ndarray:
    """Tanks in series, of which the last one in `x` is filled."""
    out = 0.15 * loss * np.sqrt(x.clip(0))
    return np.c_[out[:, 1:], 0.15 + 0.15 * u] - out


def _lags(x: np.ndarray, u: np.ndarray, loss: float) -> np.ndarray:
    """A chain of lags, which delays a heater's effect on the first state."""
    rates = np.r_[0.1 * loss, [0.7] * (x.shape[1] - 1)]
    return np.c_[0.1 * x[:, 1], 0.7 * x[:, 2:], 0.7 * (1 + u)] - rates * x


def _spring(x: np.ndarray, u: np.ndarray, loss: float) -> np.ndarray:
    position, speed = x.T
    return 0.3 * np.c_[speed, u[:, 0] - loss * (position + 0.4 * speed) - 2 * position**3]


def _pendulum(x: np.ndarray, u: np.ndarray, loss: float) -> np.ndarray:
    angle, speed = x.T
    return 0.25 * np.c_[speed, 1.5 * u[:, 0] - loss * (np.sin(angle) + 0.5 * speed)]


def _reactor(x: np.ndarray, u: np.ndarray, loss: float) -> np.ndarray:
    """A feed of A, which reacts to B at a rate that the second input sets."""
    rate = 0.1 * np.exp(1.5 * u[:, 1]) * x[:, 0] ** 2
    return np.c_[0.2 * (1 + u[:, 0]) - rate, rate] - 0.1 * loss * x


def _network(size: int) -> Motion:
    """Rooms that trade heat, with two heaters."""
    rng = np.random.default_rng(size)
    links, heaters = rng.random((size, size)) * 0.1 / size, rng.uniform(-0.3, 0.3, (2, size))
    heaters[0, 0] = 0.3
    return lambda x, u, loss: x @ links - 0.2 * loss * x + np.tanh(2 * u) @ heaters / 2


def _motor(x: np.ndarray, u: np.ndarray, loss: float) -> np.ndarray:
    """A speed with friction, and a current that is not measured."""
    speed, current = x.T
    return np.c_[
        0.3 * current - loss * (0.1 * speed + 0.03 * np.tanh(8 * speed)), 0.6 * (u[:, 0] - current)
    ]


def _harvest(x: np.ndarray, u: np.ndarray, loss: float) -> np.ndarray:
    """Logistic growth, with a harvest that the input eases."""
    return x * (0.4 * (1 - x / 2) - loss * (0.2 - 0.2 * u))


PLANTS = {
    "development": {
        "tank": Plant(_tanks, (1,), 0.003),
        "heater": Plant(_lags, (1,) * 4, 0.004, observed=1),
        "spring": Plant(_spring, (0, 0), limit=0.42),
        "6 rooms": Plant(_network(6), (0,) * 6, 0.01, inputs=2),
        "harvest": Plant(_harvest, (1,), 0.02),
    },
    "report": {
        "two tanks": Plant(_tanks, (1, 1), 0.002),
        "motor": Plant(_motor, (0, 0), 0.01, observed=1),
        "pendulum": Plant(_pendulum, (0, 0), limit=0.7),
        "20 rooms": Plant(_network(20), (0,) * 20, 0.005, inputs=2),
        "reactor": Plant(_reactor, (1, 1), 0.005, inputs=2),
    },
}
