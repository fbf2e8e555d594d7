"""Noisy affine systems that switch between hidden modes, and their exact filter."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike, NDArray

from worldmodel_envs.canvas import BLACK, BLUE, GREEN, GREY, ORANGE, RED, Canvas
from worldmodel_envs.checks import check_choice, check_number, finite_array
from worldmodel_envs.system import Array, Image, System, box

RARE_SHARE = 0.02
RARE_EXIT = 0.2
RARE_ENTRY = RARE_EXIT * RARE_SHARE / (1 - RARE_SHARE)
REDRAW = 0.1
PREFERENCE = 12.0
ACTION_COST = 0.05
COMMON_COLOURS = BLUE, GREEN, ORANGE, BLACK, (86, 180, 233), (204, 121, 167), (120, 80, 40)


class Laws(NamedTuple):
    """`x ← matrix·x + gain·action + drift` for each of M modes, the rare one last."""

    matrix: Array  # (M, D, D)
    gain: Array  # (M,)
    drift: Array  # (M, D)


@dataclass(frozen=True)
class Switching(System):
    """The state is the position `x`, then the mode that led to it.

    See `Switching1DEnv` for the options.
    """

    dimensions: ClassVar[int]

    modes: int = 3
    switching: str = "markov"
    noise: float = 0.02

    def __post_init__(self) -> None:
        check_number("modes", self.modes, 2, 8, whole=True)
        check_choice("switching", self.switching, ["markov", "state"])
        check_number("noise", self.noise, 0, 1)

    @property
    @abstractmethod
    def laws(self) -> Laws:
        """Each mode's dynamics. All of them contract."""

    @property
    def shares(self) -> Array:
        """The distribution `(M,)` of the mode at reset, which Markov switching preserves."""
        common = self.modes - 1
        return np.append(np.full(common, (1 - RARE_SHARE) / common), RARE_SHARE)

    def means(self, x: Array, action: Array) -> Array:
        """Each mode's expected next position `(*batch, M, D)`, from two `(*batch, D)`."""
        matrix, gain, drift = self.laws
        moved = (x @ matrix.reshape(-1, self.dimensions).T).reshape(*x.shape[:-1], *drift.shape)
        return moved + gain[:, None] * action[..., None, :] + drift

    def next_modes(self, belief: Array, x: Array) -> Array:
        """Carry a distribution over modes `(*batch, M)` across one switch at `x` `(*batch, D)`."""
        entry: Array | float = RARE_ENTRY
        choice: Array | float = 1 / (self.modes - 1)
        if self.switching == "state":
            side = np.tanh(x)
            entry = RARE_ENTRY * (1 + side[..., :1] / 2)
            weights = np.exp(-PREFERENCE * side @ self.laws.drift[:-1].T)
            choice = weights / weights.sum(-1, keepdims=True)
        common, rare = belief[..., :-1], belief[..., -1:]
        redrawn = (1 - entry) * REDRAW * (1 - rare) + RARE_EXIT * rare
        common = (1 - entry) * (1 - REDRAW) * common + redrawn * choice
        return np.concatenate([common, entry * (1 - rare) + (1 - RARE_EXIT) * rare], axis=-1)

    def log_likelihood(self, observations: ArrayLike, actions: ArrayLike) -> Array:
        """The forward algorithm: `(B, T+1, D)` and `(B, T, D)` give log-densities `(B, T)`."""
        if not self.noise:
            raise ValueError("a system without noise has no density: use a noise above 0")
        x = finite_array("observations", observations)
        if x.ndim != 3 or x.shape[1] == 0 or x.shape[2] != self.dimensions:
            raise ValueError(
                f"observations must have shape (B, T+1, {self.dimensions}), not {x.shape}"
            )
        u = finite_array("actions", actions, x[:, 1:].shape).clip(-1, 1)
        errors = (x[:, 1:, None] - self.means(x[:, :-1], u)) / self.noise
        normaliser = self.dimensions * np.log(self.noise * np.sqrt(2 * np.pi))
        densities = -(errors**2).sum(-1) / 2 - normaliser
        belief = np.tile(self.shares, (len(x), 1))
        result = np.empty(u.shape[:2])
        for t in range(u.shape[1]):
            best = densities[:, t].max(-1, keepdims=True)
            joint = self.next_modes(belief, x[:, t]) * np.exp(densities[:, t] - best)
            evidence = joint.sum(-1, keepdims=True)
            belief = joint / evidence
            result[:, t] = (best + np.log(evidence))[:, 0]
        return result

    def spaces(self) -> tuple[Box, Box]:
        # No mode leaves this ball unless the noise passes 10 deviations (a chance below 1e-21).
        matrix, gain, drift = self.laws
        push = gain * np.sqrt(self.dimensions) + np.linalg.norm(drift, axis=1) + 10 * self.noise
        radius = np.ceil(np.max(push / (1 - np.linalg.norm(matrix, 2, axis=(1, 2)))))
        size = self.dimensions
        return box([-radius] * size, [radius] * size), box([-1] * size, [1] * size)

    def sample_start(self, rng: np.random.Generator, batch: tuple[int, ...]) -> Array:
        return rng.uniform(-2, 2, (*batch, self.dimensions))

    def check_start(self, start: Array) -> None:
        if (abs(start) > 4).any():
            raise ValueError("start must be a position with each coordinate from -4 to 4")

    def initial(self, start: Array, rng: np.random.Generator) -> Array:
        mode = _sample(np.broadcast_to(self.shares, (*start.shape[:-1], self.modes)), rng)
        return np.concatenate([start, mode], axis=-1)

    def step(self, state: Array, action: Array, rng: np.random.Generator) -> Array:
        x, labels = state[..., :-1], np.arange(self.modes)
        mode = _sample(self.next_modes(1.0 * (state[..., -1:] == labels), x), rng)
        mean = np.einsum("...m,...md->...d", 1.0 * (mode == labels), self.means(x, action))
        return np.concatenate([mean + rng.normal(0, self.noise, x.shape), mode], axis=-1)

    def reward(self, state: Array, action: Array) -> Array:
        x = state[..., :-1]
        return -np.log1p(np.vecdot(x, x)) - ACTION_COST * np.vecdot(action, action)

    def observe(self, state: Array) -> Array:
        return state[..., :-1]

    def info(self, state: Array) -> dict[str, NDArray[Any]]:
        return {"mode": state[..., -1].astype(np.int64)}

    def draw(self, state: Array) -> Image:
        canvas = Canvas((-3, 3), (-3, 3))
        canvas.curve(0, GREY)
        canvas.vertical(0, GREY)
        colours = *COMMON_COLOURS[: self.modes - 1], RED
        canvas.dot(state[0], state[1] if self.dimensions == 2 else 0, colours[int(state[-1])])
        return canvas.pixels


class Switching1D(Switching):
    """Common modes drift to either side at different rates; the rare one jumps to the right."""

    dimensions = 1

    @cached_property
    def laws(self) -> Laws:
        common = np.linspace((0.9, 0.4, -0.2), (0.7, 0.5, 0.25), self.modes - 1)
        decay, gain, drift = np.vstack([common, (0.5, 0.2, 1.2)]).T
        return Laws(decay[:, None, None], gain, drift[:, None])


class Switching2D(Switching):
    """Common modes spiral either way round different centres; the rare one spins far off."""

    dimensions = 2

    @cached_property
    def laws(self) -> Laws:
        count = self.modes - 1
        turn = np.append(np.linspace(0.25, -0.35, count), 0.8)
        decay = np.append(np.full(count, 0.9), 0.7)
        heading = np.append(2 * np.pi * np.arange(count) / count, -np.pi / 2)
        speed = np.append(np.full(count, 0.3), 1.5)
        rotation = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
        return Laws(
            matrix=np.ascontiguousarray((decay * rotation).transpose(2, 0, 1)),
            gain=np.append(np.full(count, 0.5), 0.2),
            drift=(speed * np.array([np.cos(heading), np.sin(heading)])).T,
        )


def _sample(probabilities: Array, rng: np.random.Generator) -> NDArray[np.int64]:
    """One category `(*batch, 1)` from each distribution `(*batch, M)`."""
    level = rng.random((*probabilities.shape[:-1], 1))
    return (probabilities[..., :-1].cumsum(-1) < level).sum(-1, keepdims=True)
