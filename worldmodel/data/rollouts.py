"""Episodes of any lengths, held end to end in flat arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, overload

import numpy as np
from gymnasium import spaces

from worldmodel.common import storage
from worldmodel.common.errors import InputError
from worldmodel.common.storage import PathLike
from worldmodel.data.spaces import NO_DISTURBANCES, Codec

_ARRAYS = (
    "lengths",
    "flat_observations",
    "flat_actions",
    "flat_rewards",
    "terminated",
    "flat_modes",
)


class Episode(NamedTuple):
    """T+1 observations and T of the others, in the spaces' own form."""

    observations: Any
    actions: Any
    rewards: np.ndarray | None
    terminations: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Rollouts:
    """Episodes, in the data's own units. `len()` counts episodes and `steps` counts steps."""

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
    def steps(self) -> int:
        return len(self.flat_actions)

    @cached_property
    def starts(self) -> np.ndarray:
        """Each episode's first step. Episode i's first observation is row `starts[i] + i`."""
        return np.cumsum(self.lengths) - self.lengths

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
    def __getitem__(self, index: slice | Sequence[int] | np.ndarray) -> Rollouts: ...
    def __getitem__(self, index: Any) -> Episode | Rollouts:
        if not isinstance(index, int | np.integer):
            chosen = np.arange(len(self))[index if isinstance(index, slice) else list(index)]
            return self._take(chosen, np.zeros_like(chosen), self.lengths[chosen])
        i = range(len(self))[index]
        start, stop = self.starts[i], self.starts[i] + self.lengths[i]
        return Episode(
            self.observation_codec.decode(
                self.flat_observations[start + i : stop + i + 1], clip=False
            ),
            self.action_codec.decode(self.flat_actions[start:stop], clip=False),
            None if self.flat_rewards is None else self.flat_rewards[start:stop].copy(),
            (np.arange(start, stop) == stop - 1) & self.terminated[i],
        )

    def __add__(self, other: Rollouts) -> Rollouts:
        """The episodes of both. Boxes that differ only in their bounds give a Box around both."""
        if not isinstance(other, Rollouts):
            return NotImplemented
        return concatenate([self, other])

    def split(self, fraction: float) -> tuple[Rollouts, Rollouts]:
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

    def _take(self, episodes: np.ndarray, begin: np.ndarray, end: np.ndarray) -> Rollouts:
        """Steps `begin` to `end` of each of `episodes`."""
        first, lengths = self.starts[episodes] + begin, end - begin
        steps = ranges(first, lengths)
        return replace(
            self,
            lengths=lengths,
            flat_observations=self.flat_observations[ranges(first + episodes, lengths + 1)],
            flat_actions=self.flat_actions[steps],
            flat_rewards=None if self.flat_rewards is None else self.flat_rewards[steps],
            terminated=self.terminated[episodes] & (end == self.lengths[episodes]),
            flat_modes=None if self.flat_modes is None else self.flat_modes[steps],
        )

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the folder `path`. `overwrite` replaces rollouts saved there, and nothing else."""
        write_folder(self, path, {}, overwrite)

    @classmethod
    def load(cls, path: PathLike) -> Rollouts:
        """Read a folder that `save`, `collect` or `train` wrote, even if that was killed."""
        from worldmodel.data.collecting.recording import with_log

        rollouts, header = read_folder(path)
        if not header.get("logging"):
            return rollouts
        journal = with_log(path, rollouts, header)
        return journal.rollouts(journal.steps)

    @classmethod
    def from_arrays(
        cls,
        observations: Any,
        actions: Any,
        rewards: Any = None,
        terminations: Any = None,
        observation_space: spaces.Space | None = None,
        action_space: spaces.Space | None = None,
        *,
        observation_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
    ) -> Rollouts:
        """Rollouts from one array per episode: T+1 observations, and T of the others.

        Each argument is a list of episodes, a stacked array, or the array of one record. `actions`
        may be None. Without spaces, observations get an unbounded Box, and actions a Box of their
        range in the data.
        """
        from worldmodel.data.arrays import read_arrays

        return read_arrays(
            observations,
            actions,
            rewards,
            terminations,
            observation_space,
            action_space,
            observation_names,
            action_names,
        )

    @classmethod
    def from_csv(
        cls,
        paths: PathLike | Sequence[PathLike],
        observations: Sequence[str] | None = None,
        actions: Sequence[str] | None = None,
        **options: Any,
    ) -> Rollouts:
        """Rollouts from CSV, TSV or Parquet files: a row holds an observation and the action on it.

        `observations` and `actions` name columns, as do the options `reward`, `episode`,
        `termination` and `time`. The other options are the fields of `TableOptions`,
        `observation_space` and `action_space`. Missing values and gaps in time split a record,
        with a `DataWarning`. `from_csv(other, **rollouts.table)` reads another file the same way.
        """
        from worldmodel.data.tables.reading import read_tables

        return read_tables(paths, {"observations": observations, "actions": actions, **options})

    @classmethod
    def from_minari(cls, dataset: Any, action_space: spaces.Space | None = None) -> Rollouts:
        """Rollouts from a local Minari id, a data set's folder or a `MinariDataset`.

        `action_space` replaces the stored one, which is needed if that is unbounded.
        """
        from worldmodel.data.minari_datasets import read_minari

        return read_minari(dataset, action_space)

    def to_minari(self, dataset_id: str, **metadata: Any) -> Any:
        """Write and return a new Minari data set. `metadata` is Minari's: `env`, `author`, ..."""
        from worldmodel.data.minari_datasets import write_minari

        return write_minari(self, dataset_id, metadata)


def write_folder(
    rollouts: Rollouts, path: PathLike, extra: dict[str, Any], overwrite: bool
) -> None:
    """Save rollouts with `extra` fields in the header."""
    header = {
        "observations": rollouts.observation_codec.to_json(),
        "actions": rollouts.action_codec.to_json(),
        "table": rollouts.table,
    }
    arrays = {name: array for name in _ARRAYS if (array := getattr(rollouts, name)) is not None}
    storage.write(path, "rollouts", header | extra, arrays, overwrite)


def read_folder(path: PathLike) -> tuple[Rollouts, dict[str, Any]]:
    """The rollouts and the header that `write_folder` stored."""
    header, arrays = storage.read(path, "rollouts")
    codecs = [Codec.from_json(header.get(key, {})) for key in ("observations", "actions")]
    if not _consistent(arrays, codecs[0].size, codecs[1].size):
        raise InputError(f"{path} is damaged: its arrays do not fit together; save it again")
    fields: dict[str, Any] = {name: arrays.get(name) for name in _ARRAYS}
    return Rollouts(codecs[0], codecs[1], **fields, table=header.get("table")), header


def concatenate(parts: Sequence[Rollouts]) -> Rollouts:
    """The episodes of all `parts`, in order."""
    if len(parts) == 1:
        return parts[0]
    if len({part.flat_rewards is None for part in parts}) > 1:
        raise InputError(
            "cannot join rollouts with rewards and without; give rewards to all or none"
        )
    observation_codec = _common([part.observation_codec for part in parts])
    action_codec = _common([part.action_codec for part in parts])
    arrays: dict[str, Any] = {}
    for name in _ARRAYS:
        values = [getattr(part, name) for part in parts]
        arrays[name] = None if any(value is None for value in values) else np.concatenate(values)
    return Rollouts(observation_codec, action_codec, **arrays, table=parts[0].table)


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`arange(start, start + count)` for each pair, end to end."""
    return np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())


def _common(codecs: list[Codec]) -> Codec:
    first = codecs[0]
    for codec in codecs[1:]:
        a, b = first.space, codec.space
        if isinstance(a, spaces.Box) and isinstance(b, spaces.Box) and a.shape == b.shape:
            low, high = np.minimum(a.low, b.low), np.maximum(a.high, b.high)
            first = Codec(spaces.Box(low, high, dtype=low.dtype.type), first.names, first.role)
        elif a != b:
            found = " ".join(f"{a} and {b}".split())
            raise InputError(f"cannot join the {first.role} spaces {found}; use data of one system")
        if first.names != codec.names:
            raise InputError(
                f"cannot join the {first.role} columns {first.names} and {codec.names}; "
                "give them the same names and order"
            )
    return first


def _consistent(arrays: dict[str, np.ndarray], observation_size: int, action_size: int) -> bool:
    if not {"lengths", "flat_observations", "flat_actions", "terminated"} <= arrays.keys():
        return False
    lengths = arrays["lengths"]
    if lengths.dtype != np.int64 or arrays["terminated"].dtype != bool or (lengths < 1).any():
        return False
    episodes, steps = lengths.size, int(lengths.sum(dtype=np.float64))
    shapes = {
        "lengths": (episodes,),
        "terminated": (episodes,),
        "flat_observations": (steps + episodes, observation_size),
        "flat_actions": (steps, action_size),
    }
    return all(
        array.shape == shapes.get(name, (steps,)) and np.isfinite(array).all()
        for name, array in arrays.items()
    )
