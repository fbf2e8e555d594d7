"""The folder that holds saved rollouts."""

from typing import Any

import numpy as np

from worldmodel.common import storage
from worldmodel.common.errors import InputError
from worldmodel.common.storage import PathLike
from worldmodel.data.episodes import ARRAYS, PER_EPISODE, PER_OBSERVATION, Episodes
from worldmodel.data.spaces import NO_DISTURBANCES, Codec
from worldmodel.data.step_log import log_name, read_log
from worldmodel.data.step_rows import check_order, from_rows, to_rows


def write_folder(
    episodes: Episodes, path: PathLike, extra: dict[str, Any], overwrite: bool
) -> None:
    """Save episodes with `extra` fields in the header."""
    header = {
        "observations": episodes.observation_codec.to_json(),
        "actions": episodes.action_codec.to_json(),
        "table": episodes.table,
    }
    if episodes.flat_disturbances is not None:
        header["disturbances"] = episodes.disturbance_codec.to_json()
    arrays = {name: array for name in ARRAYS if (array := getattr(episodes, name)) is not None}
    storage.write(path, "rollouts", header | extra, arrays, overwrite)


def read_folder(path: PathLike) -> tuple[Episodes, dict[str, Any]]:
    """The episodes and the header that `write_folder` stored."""
    header, arrays = storage.read(path, "rollouts")
    observer, actor = (Codec.from_json(header.get(key, {})) for key in ("observations", "actions"))
    disturber = NO_DISTURBANCES
    widths = dict.fromkeys(PER_OBSERVATION, observer.size) | {"flat_actions": actor.size}
    widths.pop("frames")
    if observer.pixels:
        widths["frames"] = observer.pixels
    if "disturbances" in header:
        disturber = Codec.from_json(header["disturbances"])
        widths["flat_disturbances"] = disturber.size
    if not _consistent(arrays, widths):
        raise InputError(f"{path} is damaged: its arrays do not fit together; save it again")
    fields: dict[str, Any] = {name: arrays.get(name) for name in ARRAYS}
    table = stored_table(header.get("table"))
    return Episodes(observer, actor, **fields, table=table, disturbance_codec=disturber), header


def stored_table(table: dict[str, Any] | None) -> dict[str, Any] | None:
    """A stored file's table options. Where they name no discrete columns, there were none."""
    return table and {"discrete": []} | table


def with_log(
    path: PathLike, episodes: Episodes, header: dict[str, Any]
) -> tuple[Episodes, np.ndarray]:
    """All steps of a recorded folder, and whether the environment itself ended each episode."""
    try:
        ended = np.ones(len(episodes), bool)
        ended[np.array(header["unfinished"], np.int64)] = False
        rows = to_rows(episodes, ended)
        if header["logging"]:
            logged = read_log(storage.locate(path) / log_name(episodes.steps), rows.dtype)
            check_order(logged, len(episodes))
            rows = np.concatenate([rows, logged])
    except InputError:
        raise
    except (OSError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}; restore it") from error
    return from_rows(rows, len(rows), episodes.observation_codec, episodes.action_codec)


def _consistent(arrays: dict[str, np.ndarray], widths: dict[str, int]) -> bool:
    if not {*PER_EPISODE, *widths} - {"flat_missing"} <= arrays.keys():
        return False
    lengths, flags = arrays["lengths"], arrays.keys() & {"terminated", "flat_missing"}
    if (
        lengths.dtype != np.int64
        or (lengths < 1).any()
        or any(arrays[f].dtype != bool for f in flags)
    ):
        return False
    steps = int(lengths.sum(dtype=np.float64))
    rows = dict.fromkeys(PER_EPISODE, lengths.size)
    rows |= dict.fromkeys(PER_OBSERVATION, steps + lengths.size)
    return all(
        array.shape == (rows.get(name, steps), *([widths[name]] if name in widths else []))
        and (array.dtype == np.uint8 if name == "frames" else np.isfinite(array).all())
        for name, array in arrays.items()
    )
