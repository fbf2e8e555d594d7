"""`Rollouts`: episodes, and every way to read and write them."""

from collections.abc import Sequence
from typing import Any, Self

from gymnasium import spaces

from worldmodel.common.storage import PathLike
from worldmodel.data.arrays import read_arrays
from worldmodel.data.episodes import Episodes
from worldmodel.data.folders import read_folder, with_log, write_folder
from worldmodel.data.minari_datasets import read_minari, write_minari


class Rollouts(Episodes):
    """Episodes, in the data's own units. `len()` counts episodes and `steps` counts steps."""

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the folder `path`. `overwrite` replaces rollouts saved there, and nothing else."""
        write_folder(self, path, {}, overwrite)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a folder that `save`, `collect` or `train` wrote, even if that was killed."""
        episodes, header = read_folder(path)
        return cls._of(with_log(path, episodes, header)[0] if header.get("logging") else episodes)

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
        disturbances: Any = None,
        disturbance_names: Sequence[str] | None = None,
    ) -> Self:
        """Rollouts from one array per episode: T+1 observations, and T of the others.

        Each argument is a list of episodes, a stacked array, or the array of one record. `actions`
        may be None. Without spaces, observations get an unbounded Box, and actions a Box of their
        range in the data. NaN in an observation is a missing reading. `disturbances` are inputs
        that are measured and not chosen: arrays like the actions, or keys of the observation.
        """
        keys = [disturbances] if isinstance(disturbances, str) else disturbances
        named = isinstance(keys, list | tuple) and all(isinstance(key, str) for key in keys)
        episodes = read_arrays(
            observations,
            actions,
            rewards,
            terminations,
            observation_space,
            action_space,
            observation_names,
            action_names,
            None if named else disturbances,
            disturbance_names,
        )
        return cls._of(episodes.with_disturbances(*keys) if named and keys else episodes)

    @classmethod
    def from_csv(
        cls,
        paths: PathLike | Sequence[PathLike],
        observations: Sequence[str] | None = None,
        actions: Sequence[str] | None = None,
        **options: Any,
    ) -> Self:
        """Rollouts from CSV, TSV, Parquet or Excel files. A row is an observation and its action.

        `observations` and `actions` name columns, as do the options `disturbances`, `reward`,
        `episode`, `termination` and `time`. The other options are the fields of `TableOptions`,
        `observation_space` and `action_space`. Missing values, wild values and gaps in time give a
        `DataWarning`. `from_csv(other, **rollouts.table)` reads another file the same way.
        """
        from worldmodel.data.tables import read_tables  # pandas is slow to load

        options |= {"observations": observations, "actions": actions}
        return cls._of(read_tables(paths, options))

    @classmethod
    def from_minari(cls, dataset: Any, action_space: spaces.Space | None = None) -> Self:
        """Rollouts from a local Minari id, a data set's folder or a `MinariDataset`.

        `action_space` replaces the stored one, which is needed if that is unbounded.
        """
        return cls._of(read_minari(dataset, action_space))

    def to_minari(self, dataset_id: str, **metadata: Any) -> Any:
        """Write and return a new Minari data set. `metadata` is Minari's: `env`, `author`, ..."""
        return write_minari(self, dataset_id, metadata)
