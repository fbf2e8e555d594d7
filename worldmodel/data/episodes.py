"""Episodes of any lengths, held end to end in flat arrays. Every reader builds these."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, overload

import numpy as np
from gymnasium import spaces

from worldmodel.common.errors import InputError
from worldmodel.data.spaces import NO_DISTURBANCES, Codec, common_codec

PER_EPISODE = ("lengths", "terminated")
PER_OBSERVATION = ("flat_observations", "flat_missing", "frames")
PER_STEP = ("flat_actions", "flat_disturbances", "flat_rewards", "flat_modes")
ARRAYS = (*PER_EPISODE, *PER_OBSERVATION, *PER_STEP)
CODECS = ("observation_codec", "action_codec", "disturbance_codec")

TIME_STEP_TOLERANCE = 0.1


class _Steps(NamedTuple):
    observations: Any
    actions: Any
    rewards: np.ndarray | None
    terminations: np.ndarray


class Episode(_Steps):
    """T+1 observations and T of the others, in the spaces' own form. It unpacks as those four."""

    disturbances: Any = None
    missing: np.ndarray | None = None
    """`(T+1, flat columns)`: which observations were filled in, if the rollouts have any."""


@dataclass(frozen=True, eq=False, repr=False)
class Episodes:
    """The arrays of `Rollouts`, and the ways to cut and join them."""

    observation_codec: Codec
    action_codec: Codec
    lengths: np.ndarray  # (episodes,) steps in each, at least 1
    flat_observations: np.ndarray  # (steps + episodes, observation size)
    flat_actions: np.ndarray  # (steps, action size)
    flat_rewards: np.ndarray | None  # (steps,)
    terminated: np.ndarray  # (episodes,) whether the last step was a true termination
    flat_modes: np.ndarray | None = None  # (steps,) info["mode"]; for reports, never for fitting
    table: dict[str, Any] | None = None  # the options of `from_csv` that read these
    disturbance_codec: Codec = NO_DISTURBANCES
    flat_disturbances: np.ndarray | None = None  # (steps, disturbance size): measured, not chosen
    flat_missing: np.ndarray | None = None  # True where `flat_observations` is only interpolated
    frames: np.ndarray | None = None  # (steps + episodes, pixels), uint8: the pictures
    compute_reward: Callable[..., Any] | None = None  # a goal environment's; never stored

    @classmethod
    def _of(cls, episodes: Episodes) -> Self:
        return cls(**{field.name: getattr(episodes, field.name) for field in fields(episodes)})

    @cached_property
    def flat_inputs(self) -> np.ndarray:
        """All that drives the system at each step: the action, then the disturbances."""
        if self.flat_disturbances is None:
            return self.flat_actions
        return np.concatenate([self.flat_actions, self.flat_disturbances], 1)

    @property
    def observation_space(self) -> spaces.Space:
        return self.observation_codec.space

    @property
    def action_space(self) -> spaces.Space:
        return self.action_codec.space

    @property
    def disturbance_space(self) -> spaces.Space:
        return self.disturbance_codec.space

    @property
    def time_step(self) -> float | None:
        """The sampling interval, if a table gave one."""
        return (self.table or {}).get("time_step")

    @property
    def steps(self) -> int:
        return len(self.flat_actions)

    @cached_property
    def starts(self) -> np.ndarray:
        """Each episode's first step. Episode i's first observation is row `starts[i] + i`."""
        return np.cumsum(self.lengths) - self.lengths

    @property
    def first_observations(self) -> np.ndarray:
        """`(episodes, D)`, flat."""
        return self.flat_observations[self.starts + np.arange(len(self))]

    @property
    def terminal(self) -> np.ndarray:
        """`(steps,)`: whether each step was a true termination."""
        terminal = np.zeros(self.steps, bool)
        terminal[self.starts + self.lengths - 1] = self.terminated
        return terminal

    def episode_of(self, steps: np.ndarray) -> np.ndarray:
        """The episode that each step belongs to."""
        return np.searchsorted(self.starts, steps, side="right") - 1

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[Episode]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        return (
            f"Rollouts({len(self)} episodes, {self.steps} steps, "
            f"observations {self.observation_space}, actions {self.action_space})"
        )

    @overload
    def __getitem__(self, index: int | np.integer) -> Episode: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | np.ndarray) -> Self: ...
    def __getitem__(self, index: Any) -> Episode | Self:
        if not isinstance(index, int | np.integer):
            chosen = np.arange(len(self))[index if isinstance(index, slice) else list(index)]
            return self._take(chosen, np.zeros_like(chosen), self.lengths[chosen])
        i = range(len(self))[index]
        start, stop = self.starts[i], self.starts[i] + self.lengths[i]
        rows = slice(start + i, stop + i + 1)
        episode = Episode(
            self._observations(rows),
            self.action_codec.decode(self.flat_actions[start:stop], clip=False),
            None if self.flat_rewards is None else self.flat_rewards[start:stop].copy(),
            (np.arange(start, stop) == stop - 1) & self.terminated[i],
        )
        if self.flat_disturbances is not None:
            flat = self.flat_disturbances[start:stop]
            episode.disturbances = self.disturbance_codec.decode(flat, clip=False)
        if self.flat_missing is not None:
            episode.missing = self.flat_missing[rows].copy()
        return episode

    def _observations(self, rows: slice) -> Any:
        codec = self.observation_codec.raw
        packed = codec.contract(self.flat_observations[rows, : codec.size])
        return codec.unpack(packed, False, None if self.frames is None else self.frames[rows])

    def __add__(self, other: Self) -> Self:
        """The episodes of both. Boxes that differ only in their bounds give a Box around both."""
        if not isinstance(other, Episodes):
            return NotImplemented
        return concatenate([self, other])

    def split(self, fraction: float) -> tuple[Self, Self]:
        """The first `fraction` of the steps, and the rest.

        The cut moves to an episode's end if that changes the smaller part by at most a quarter.
        Otherwise one episode is cut in two, and both halves hold the observation at the cut.
        """
        if not 0 < fraction < 1 or self.steps < 2:
            raise InputError(
                f"cannot split {self.steps} steps at {fraction}; "
                "give a fraction between 0 and 1, and at least 2 steps"
            )
        cut = min(max(round(fraction * self.steps), 1), self.steps - 1)
        nearest = self.starts[np.abs(self.starts - cut).argmin()]
        if abs(nearest - cut) <= min(cut, self.steps - cut) / 4:
            cut = nearest
        before = np.clip(cut - self.starts, 0, self.lengths)
        first, rest = np.flatnonzero(before > 0), np.flatnonzero(before < self.lengths)
        return (
            self._take(first, np.zeros_like(first), before[first]),
            self._take(rest, before[rest], self.lengths[rest]),
        )

    def with_disturbances(self, *names: str) -> Self:
        """These rollouts, with some keys or columns of the observation as disturbances."""
        if self.flat_disturbances is not None:
            raise InputError("these rollouts have disturbances already; name them all at once")
        kept, moved, columns = self.observation_codec.without(names)
        left = ranges(self.starts + np.arange(len(self)), self.lengths)
        missing = self.flat_missing
        return replace(
            self,
            observation_codec=kept,
            disturbance_codec=moved,
            flat_observations=self.flat_observations[:, ~columns].astype(kept.dtype),
            flat_disturbances=self.flat_observations[:, columns][left].astype(moved.dtype),
            flat_missing=None if missing is None else missing[:, ~columns],
            table=self.table
            and self.table
            | {"observations": kept.elements, "disturbances": moved.elements}
            | {"observation_space": kept.to_json()["space"]},
        )

    def _keep(self, usable: np.ndarray) -> Self:
        """The steps that `usable` marks, as one episode for each run of them."""
        joined = np.append(False, usable[:-1])
        joined[self.starts] = False
        first = np.flatnonzero(usable & ~joined)
        lengths = np.diff(np.cumsum(usable)[first], append=usable.sum() + 1)
        episodes = self.episode_of(first)
        begin = first - self.starts[episodes]
        return self._take(episodes, begin, begin + lengths)

    def _take(self, episodes: np.ndarray, begin: np.ndarray, end: np.ndarray) -> Self:
        """Steps `begin` to `end` of each of `episodes`."""
        first, lengths = self.starts[episodes] + begin, end - begin
        rows = dict.fromkeys(PER_STEP, ranges(first, lengths))
        rows |= dict.fromkeys(PER_OBSERVATION, ranges(first + episodes, lengths + 1))
        taken = {name: a[at] for name, at in rows.items() if (a := getattr(self, name)) is not None}
        terminated = self.terminated[episodes] & (end == self.lengths[episodes])
        return replace(self, lengths=lengths, terminated=terminated, **taken)


def concatenate[T: Episodes](parts: Sequence[T]) -> T:
    """The episodes of all `parts`, in order."""
    if len(parts) == 1:
        return parts[0]
    for name in ("rewards", "disturbances"):
        if len({getattr(part, f"flat_{name}") is None for part in parts}) > 1:
            raise InputError(
                f"cannot join rollouts with {name} and without; give {name} to all or none"
            )
    timed = [part for part in parts if part.time_step]
    steps = np.array([part.time_step for part in timed])
    if (off := np.abs(steps / steps[:1] - 1) > TIME_STEP_TOLERANCE).any():
        raise InputError(
            f"cannot join rollouts with time steps of {steps[0]:.6g} and {steps[off][0]:.6g}; "
            "resample them to one time step"
        )
    joined: dict[str, Any] = {
        name: common_codec([getattr(part, name) for part in parts]) for name in CODECS
    }
    for name in ARRAYS:
        values = [getattr(part, name) for part in parts]
        if name == "flat_missing" and any(value is not None for value in values):
            values = [
                np.zeros(part.flat_observations.shape, bool) if value is None else value
                for part, value in zip(parts, values, strict=True)
            ]
        joined[name] = None if any(value is None for value in values) else np.concatenate(values)
    return replace(parts[0], **joined, table=(timed or parts)[0].table)


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`arange(start, start + count)` for each pair, end to end."""
    return np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())


def runs(marked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The start and the length of each run of True."""
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False))
    return edges[::2], edges[1::2] - edges[::2]
