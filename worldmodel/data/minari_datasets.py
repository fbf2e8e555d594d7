"""Minari data sets, read and written."""

import json
import os
import re
import shutil
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from worldmodel.common.errors import InputError
from worldmodel.common.notices import warn
from worldmodel.data.arrays import read_arrays
from worldmodel.data.episodes import Episodes
from worldmodel.data.spaces import Codec, action_codec

DATASET_ID = re.compile(r"(?:[-\w][-\w/]*[-\w]/)?[-\w]+-v\d+")


def data_folder(path: Path) -> Path | None:
    """The folder with a data set's files, if `path` is it or its parent."""
    return next((f for f in (path / "data", path) if (f / "metadata.json").is_file()), None)


def read_minari(source: Any, action_space: spaces.Space | None) -> Episodes:
    """See `Rollouts.from_minari`."""
    minari = _minari()
    try:
        dataset = (
            source
            if isinstance(source, minari.MinariDataset)
            else minari.MinariDataset(_find(source))
        )
        action_space = dataset.action_space if action_space is None else action_space
        Codec(dataset.observation_space), action_codec(action_space)  # refuse before reading
        episodes = [episode for episode in dataset.iterate_episodes() if len(episode)]
    except InputError:
        raise
    except (OSError, ValueError, KeyError, AssertionError) as error:
        reason = " ".join(str(error).split())
        raise InputError(
            f"cannot read the Minari data set {source} ({reason}); restore it"
        ) from error
    read = read_arrays(
        [episode.observations for episode in episodes],
        [episode.actions for episode in episodes],
        [episode.rewards for episode in episodes],
        [episode.terminations for episode in episodes],
        dataset.observation_space,
        action_space,
    )
    early = [np.append(episode.truncations[:-1], False).astype(bool) for episode in episodes]
    if not (cut := np.concatenate(early)).any():
        return read
    if len(cut) != read.steps:
        raise InputError(f"{source} has both NaN and truncations within episodes; clean it first")
    # Writers differ on whether the reset is the truncated step or the next, so both must go.
    warn(f"{source}: split episodes at {cut.sum()} truncations that come before their ends")
    return read._keep(~cut & ~np.roll(cut, 1))


def write_minari(rollouts: Episodes, dataset_id: str, metadata: dict[str, Any]) -> Any:
    """See `Rollouts.to_minari`."""
    minari = _minari()
    if not DATASET_ID.fullmatch(dataset_id):
        raise InputError(f"{dataset_id!r} is not a Minari id; write name-v0 or namespace/name-v0")
    if rollouts.flat_rewards is None or not rollouts.action_codec.size:
        raise InputError("Minari needs actions and rewards, which these rollouts lack; use save()")
    if rollouts.flat_disturbances is not None or np.any(rollouts.flat_missing):
        raise InputError("Minari has no place for disturbances or missing readings; use save()")
    if any("/" in name for name in Codec(rollouts.observation_space).elements):
        metadata = {"data_format": "arrow"} | metadata
        if metadata["data_format"] == "hdf5":
            raise InputError("HDF5 takes the / in a Dict key for a group; use data_format='arrow'")
    if rollouts.frames is not None:
        metadata = {"jpeg_encoding": False} | metadata  # JPEG would change the pixels
    folder = minari.storage.get_dataset_path(dataset_id)
    if folder.exists():
        raise InputError(f"the Minari data set {dataset_id} exists; choose another name or version")
    buffers = [
        minari.data_collector.EpisodeBuffer(
            observations=episode.observations,
            actions=episode.actions,
            rewards=episode.rewards,
            terminations=episode.terminations,
            truncations=(np.arange(length) == length - 1) & ~episode.terminations,
        )
        for episode, length in zip(rollouts, rollouts.lengths, strict=True)
    ]
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r".*is set to None|.*is None")  # optional metadata
            return minari.create_dataset_from_buffers(
                dataset_id,
                buffers,
                observation_space=rollouts.observation_space,
                action_space=rollouts.action_space,
                **metadata,
            )
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)  # Minari's remains would block the next try
        raise


def _find(source: str | os.PathLike[str]) -> Path:
    folder = data_folder(Path(source))
    if folder is None and DATASET_ID.fullmatch(str(source)):
        folder = data_folder(_minari().storage.get_dataset_path(str(source)))
    if folder is None:
        raise InputError(
            f"there is no local Minari data set {source}; give its folder or run `minari download`"
        )
    # Without stored spaces, Minari would import and run the environment that the file names.
    if not {"observation_space", "action_space"} <= set(
        json.loads((folder / "metadata.json").read_bytes())
    ):
        raise InputError(
            f"{source} does not store its spaces; "
            "if you trust it, open it with Minari and pass the data set"
        )
    return folder


def _minari() -> Any:
    try:
        import minari
    except ImportError as error:
        raise InputError(
            "Minari is not installed; run: pip install 'worldmodel[minari]'"
        ) from error
    return minari
