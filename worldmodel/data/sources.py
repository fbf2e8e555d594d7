"""One way in for everything that the command line calls DATA."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from worldmodel.common import storage
from worldmodel.common.errors import InputError
from worldmodel.common.storage import PathLike
from worldmodel.data.action_log import ActionLog
from worldmodel.data.episodes import concatenate
from worldmodel.data.minari_datasets import DATASET_ID, data_folder
from worldmodel.data.rollouts import Rollouts
from worldmodel.data.spaces import NO_DISTURBANCES, Codec


def open_data(sources: PathLike | Sequence[PathLike], **table: Any) -> Rollouts:
    """Saved rollouts, run folders, Minari ids or folders, tables or folders of tables, joined.

    `table` holds the options of `Rollouts.from_csv`, and applies to the tables alone, except that
    `disturbances` also names keys or columns of the other sources' observations.
    """
    parts = []
    for kind, group in groupby(_identify(sources), key=lambda found: found[0]):
        paths = [path for _, path in group]
        if kind == "table":
            parts.append(Rollouts.from_csv(paths, **table))
        elif kind == "minari":
            parts += [Rollouts.from_minari(path.as_posix()) for path in paths]
        else:
            parts += [Rollouts.load(path) for path in paths]
    if names := table.get("disturbances"):
        names = [names] if isinstance(names, str) else names
        parts = [p if p.disturbance_codec.size else p.with_disturbances(*names) for p in parts]
    return concatenate(parts)


def open_replays(
    sources: PathLike | Sequence[PathLike],
    context: int,
    observation_codec: Codec,
    action_codec: Codec,
    disturbance_codec: Codec = NO_DISTURBANCES,
    **table: Any,
) -> list[ActionLog]:
    """The same sources as records to predict. Tables need only `context` rows of observations."""
    from worldmodel.data.tables import read_action_log, replay_rollouts  # pandas is slow to load

    found, codecs = _identify(sources), (observation_codec, action_codec, disturbance_codec)
    if all(kind == "table" for kind, _ in found):
        return read_action_log([path for _, path in found], context, *codecs, **table)
    rollouts = open_data(sources, **table)
    for codec in codecs:
        codec.require_like(getattr(rollouts, f"{codec.role}_codec"))
    return replay_rollouts(rollouts, context)


def _identify(sources: PathLike | Sequence[PathLike]) -> list[tuple[str, Path]]:
    from worldmodel.data.tables import SUFFIXES, as_paths  # pandas is slow to load

    found = []
    for path in as_paths(sources):
        if path.is_file():
            found.append(("table", path))
        elif saved := [p for p in (path, path / "rollouts") if storage.holds(p, "rollouts")]:
            found.append(("rollouts", saved[0]))
        elif data_folder(path) or (not path.exists() and DATASET_ID.fullmatch(path.as_posix())):
            found.append(("minari", path))
        elif tables := [f for f in path.glob("[!.~]*") if f.suffix.lower() in SUFFIXES]:
            found += [("table", file) for file in sorted(tables)]
        else:
            problem = "holds no data" if path.exists() else "does not exist"
            raise InputError(
                f"{path} {problem}; give saved rollouts, a Minari id or folder, or tables"
            )
    return found
