"""Steps in the order of their arrival: one row for each observation, with the step that led to it.

Rows of several episodes may alternate, as they do in a vector environment.
"""

from typing import Any

import numpy as np

from worldmodel.data.episodes import Episodes
from worldmodel.data.spaces import Codec

NO_MODE = np.iinfo(np.int64).min


def row_type(observations: Codec, actions: Codec) -> np.dtype:
    fields: list[Any] = [
        ("episode", np.int64),
        ("is_step", bool),
        ("observation", observations.dtype, (len(observations.elements),)),
        ("action", actions.dtype, (len(actions.elements),)),
        ("reward", np.float64),
        ("terminated", bool),
        ("ended", bool),
        ("mode", np.int64),
        ("frames", np.uint8, (observations.pixels,)),
    ]
    return np.dtype(fields).newbyteorder("<")


def check_order(rows: np.ndarray, before: int) -> None:
    """Refuse rows whose episodes are not numbered on from the `before` earlier ones."""
    begins, numbers = ~rows["is_step"], rows["episode"]
    latest = before - 1 + np.cumsum(begins)
    if not np.where(begins, numbers == latest, (numbers >= 0) & (numbers <= latest)).all():
        raise ValueError("its episodes are out of order")


def to_rows(episodes: Episodes, ended: np.ndarray) -> np.ndarray:
    """The inverse of `from_rows`."""
    observations, actions = episodes.observation_codec, episodes.action_codec
    numbers = np.arange(len(episodes))
    rows = np.zeros(episodes.steps + len(episodes), row_type(observations, actions))
    first, taken = episodes.starts + numbers, rows["is_step"]
    taken[:], taken[first] = True, False
    rows["episode"] = np.repeat(numbers, episodes.lengths + 1)
    rows["observation"] = observations.contract(episodes.flat_observations)
    if episodes.frames is not None:
        rows["frames"] = episodes.frames
    rows["action"][taken] = actions.contract(episodes.flat_actions)
    rows["reward"][taken] = episodes.flat_rewards
    rows["mode"][taken] = NO_MODE if episodes.flat_modes is None else episodes.flat_modes
    last = first + episodes.lengths
    rows["terminated"][last], rows["ended"][last] = episodes.terminated, ended
    return rows


def from_rows(
    rows: np.ndarray, steps: int, observations: Codec, actions: Codec
) -> tuple[Episodes, np.ndarray]:
    """The first `steps` steps, and whether the environment itself ended each of their episodes.

    The episodes stand in the order in which they began.
    """
    kept = ~rows["is_step"] | (np.cumsum(rows["is_step"]) <= steps)
    lengths = np.bincount(rows["episode"][kept]) - 1
    kept = np.flatnonzero(kept & (lengths[rows["episode"]] > 0))
    order, lengths = kept[np.argsort(rows["episode"][kept], kind="stable")], lengths[lengths > 0]
    taken = order[rows["is_step"][order]]
    last, modes = taken[np.cumsum(lengths) - 1], rows["mode"][taken]
    episodes = Episodes(
        observations,
        actions,
        lengths,
        observations.expand(rows["observation"][order]),
        actions.expand(rows["action"][taken]),
        rows["reward"][taken],
        rows["terminated"][last],
        None if (modes == NO_MODE).any() else modes,
        frames=rows["frames"][order] if observations.pixels else None,
    )
    return episodes, rows["ended"][last]
