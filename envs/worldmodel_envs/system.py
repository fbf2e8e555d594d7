"""What a system supplies to become both an `Env` and a `VectorEnv`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

type Array = NDArray[np.float64]
type Image = NDArray[np.uint8]

EPISODE_STEPS = 200


@dataclass(frozen=True)
class System(ABC):
    """Batched dynamics, whose dataclass fields are the environment's options.

    `*batch` is `(num_envs,)` in a vector environment and `()` in a single one, where the same code
    then runs on scalars: several times quicker than on arrays of one row.
    """

    @abstractmethod
    def spaces(self) -> tuple[Box, Box]:
        """The observation space and the action space of one copy."""

    @abstractmethod
    def sample_start(self, rng: np.random.Generator, batch: tuple[int, ...]) -> Array:
        """Random start points `(*batch, start)`."""

    @abstractmethod
    def check_start(self, start: Array) -> None:
        """Refuse a user's start points `(*batch, start)` if the system cannot be there."""

    def initial(self, start: Array, rng: np.random.Generator) -> Array:
        """Start points `(*batch, start)` to full states `(*batch, state)`."""
        return start

    @abstractmethod
    def step(self, state: Array, action: Array, rng: np.random.Generator) -> Array:
        """`(*batch, state)` and `(*batch, act)` to the next states."""

    @abstractmethod
    def reward(self, state: Array, action: Array) -> Array:
        """The reward `(*batch,)` for taking `action` in `state`."""

    @abstractmethod
    def observe(self, state: Array) -> Array:
        """The visible part `(*batch, obs)` of `state`."""

    def info(self, state: Array) -> dict[str, NDArray[Any]]:
        """Hidden quantities to report, each `(*batch,)`."""
        return {}

    @abstractmethod
    def draw(self, state: Array) -> Image:
        """A picture `(height, width, 3)` of one state `(state,)`."""


def box(low: Sequence[float], high: Sequence[float]) -> Box:
    """A float32 `Box`."""
    return Box(np.array(low, np.float32), np.array(high, np.float32))


def runge_kutta(
    rates: Callable[..., Sequence[Array]], state: Array, duration: float, substeps: int
) -> Array:
    """Advance `state` `(*batch, n)` by classical RK4. `rates` takes and gives `n` variables."""
    h = duration / substeps
    y = list(state.T)
    for _ in range(substeps):
        k1 = rates(*y)
        k2 = rates(*[x + h / 2 * k for x, k in zip(y, k1, strict=True)])
        k3 = rates(*[x + h / 2 * k for x, k in zip(y, k2, strict=True)])
        k4 = rates(*[x + h * k for x, k in zip(y, k3, strict=True)])
        y = [
            x + h / 6 * (a + 2 * (b + c) + d)
            for x, a, b, c, d in zip(y, k1, k2, k3, k4, strict=True)
        ]
    return np.array(y).T
