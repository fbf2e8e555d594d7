"""Rollouts from the user's own arrays."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from worldmodel.common.errors import InputError
from worldmodel.common.notices import warn
from worldmodel.data.episodes import Episodes
from worldmodel.data.missing import bridged, flat_mask, interpolate
from worldmodel.data.pictures import is_picture
from worldmodel.data.spaces import (
    NO_ACTIONS,
    NO_DISTURBANCES,
    Codec,
    action_codec,
    require_few_columns,
)

_FLAG = Codec(spaces.MultiBinary(1), role="termination")
_REWARD = Codec(spaces.Box(-np.inf, np.inf, (), np.float64), role="reward")


def read_arrays(
    observations: Any,
    actions: Any,
    rewards: Any,
    terminations: Any,
    observation_space: spaces.Space | None,
    action_space: spaces.Space | None,
    observation_names: Sequence[str] | None = None,
    action_names: Sequence[str] | None = None,
    disturbances: Any = None,
    disturbance_names: Sequence[str] | None = None,
) -> Episodes:
    """See `Rollouts.from_arrays`."""
    others = [actions, rewards, terminations, disturbances]
    if _is_one_record(
        observations, next((x for x in others if x is not None), None), observation_space
    ):
        observations = [observations]
        actions, rewards, terminations, disturbances = (None if x is None else [x] for x in others)
    if len(observations) == 0:
        raise InputError("there are no observations; give at least one episode")

    observer = Codec(
        _or_unbounded(observation_space, observations, "observation"), observation_names
    )
    rows = _each(lambda values: observer.pack(values, 1, missing=True), observations)
    lengths = np.array([len(episode) - 1 for episode in rows], np.int64)
    if lengths.min() < 1:
        raise InputError(f"episode {lengths.argmin()} has no step; give it at least 2 observations")

    if actions is None:
        if action_space is not None and action_space != NO_ACTIONS:
            raise InputError("action_space is given but actions is None; give both or neither")
        actor, flat_actions = action_codec(NO_ACTIONS), np.zeros((lengths.sum(), 0), np.float32)
    elif action_space is None:
        free = Codec(_or_unbounded(None, actions, "action"), action_names, "action")
        flat_actions = _per_step(free, actions, lengths)
        inferred: Any = range_box(flat_actions, free.space.shape)
        if all(np.asarray(episode).dtype == bool for episode in actions):
            inferred = spaces.Discrete(2) if free.size == 1 else spaces.MultiBinary(inferred.shape)
        actor = action_codec(inferred, action_names)
        flat_actions = actor.expand(flat_actions)
    else:
        actor = action_codec(action_space, action_names)
        flat_actions = _per_step(actor, actions, lengths)

    terminated = np.zeros(len(lengths), bool)
    if terminations is not None:
        flags, last = _per_step(_FLAG, terminations, lengths)[:, 0] == 1, np.cumsum(lengths) - 1
        terminated, flags[last] = flags[last], False
        if flags.any():
            i = np.searchsorted(last, flags.argmax())
            raise InputError(
                f"episode {i} terminates at step {flags.argmax() - last[i] + lengths[i] - 1}, "
                f"before the last of its {lengths[i]} steps; start a new episode after it"
            )
    flat_rewards = None if rewards is None else _per_step(_REWARD, rewards, lengths)[:, 0]
    disturber, flat_disturbances = NO_DISTURBANCES, None
    if disturbances is not None:
        space = _or_unbounded(None, disturbances, "disturbance")
        disturber = Codec(space, disturbance_names, "disturbance")
        flat_disturbances = _per_step(disturber, disturbances, lengths)
    require_few_columns(observer, actor, disturber)

    packed = np.concatenate(rows)
    absent = np.isnan(packed)
    usable = _fill(packed, absent, lengths, observer) if absent.any() else None
    episodes = Episodes(
        observer,
        actor,
        lengths,
        observer.expand(packed),
        flat_actions,
        flat_rewards,
        terminated,
        disturbance_codec=disturber,
        flat_disturbances=flat_disturbances,
        flat_missing=flat_mask(absent, observer),
        frames=np.concatenate(_each(partial(observer.frames, leading=1), observations))
        if observer.pixels
        else None,
    )
    return episodes if usable is None else episodes._keep(usable)


def _fill(packed: np.ndarray, absent: np.ndarray, lengths: np.ndarray, codec: Codec) -> np.ndarray:
    """Interpolate the absent observations in place, and give the steps that can be kept."""
    ends = np.cumsum(lengths + 1)
    linked, lost = np.ones(len(packed) - 1, bool), np.zeros(len(packed), bool)
    linked[ends[:-1] - 1] = False
    for column, gaps, whole in zip(packed.T, absent.T, codec.packed_whole, strict=True):
        lost |= gaps & ~bridged(gaps, linked)
        interpolate(column, whole)
    usable = (~lost[:-1] & ~lost[1:])[linked]
    kept = np.add.reduceat(usable, np.cumsum(lengths) - lengths)
    i = int(
        kept.argmin() if not kept.all() else np.searchsorted(ends, absent.any(1).argmax(), "right")
    )
    row, column = np.argwhere(absent[ends[i] - lengths[i] - 1 :])[0]
    first = f"episode {i}: observation {codec.elements[column]!r} is NaN at index [{row}]"
    if not kept.all():
        raise InputError(f"{first}, and no complete step is left; fill it in or leave it out")
    warn(f"{absent.sum()} readings are missing, and {(~usable).sum()} steps are left out ({first})")
    return usable


def range_box(flat: np.ndarray, shape: Any) -> spaces.Box:
    """The smallest Box of this shape around the rows `(N, size)`."""
    return spaces.Box(flat.min(0).reshape(shape), flat.max(0).reshape(shape), dtype=flat.dtype.type)


def _is_one_record(observations: Any, other: Any, space: spaces.Space | None) -> bool:
    """Whether the first axis of `observations` is time. `other` is any per-step argument."""
    if isinstance(observations, dict):
        return True
    if isinstance(observations, list | tuple):
        return len(observations) > 0 and np.isscalar(observations[0])
    shape = np.shape(observations)
    if not shape:
        raise InputError("observations must be an array, or a list with one array per episode")
    if getattr(observations, "dtype", None) == np.dtype(object):
        return np.isscalar(next(iter(observations), None))
    if space is not None and space.shape is not None:
        return len(shape) == 1 or shape[1:] in (space.shape, (1,))
    if len(shape) != 2:
        return len(shape) == 1
    # (T+1, D) and (episodes, T+1) look alike, and a log with a spare last action fits the second.
    rows, columns = shape
    if other is None and columns > rows:
        raise InputError(
            f"observations of shape {shape} are ambiguous; pass [observations] for one record, "
            "or list(observations) for one series a row"
        )
    stacked = (
        other is not None and len(other) == rows and np.shape(other[:1])[1:2] == (columns - 1,)
    )
    return not (stacked and columns > min(rows, 16))


def _or_unbounded(space: spaces.Space | None, episodes: Any, role: str) -> spaces.Space:
    if space is not None:
        return space
    try:
        arrays = [np.asarray(episode) for episode in episodes]
        numeric = all(array.dtype.kind in "biuf" for array in arrays)
    except TypeError, ValueError:
        numeric = False
    if not numeric or not arrays:
        remedy = "fix them" + f" or pass {role}_space" * (role != "disturbance")
        raise InputError(f"the {role}s are not arrays of numbers; {remedy}")
    if all(array.dtype == np.uint8 for array in arrays) and is_picture(
        image := spaces.Box(0, 255, arrays[0].shape[1:] or (1,), np.uint8)
    ):
        return image
    single = all(array.dtype in (np.float16, np.float32) for array in arrays)
    return spaces.Box(
        -np.inf, np.inf, arrays[0].shape[1:] or (1,), np.float32 if single else np.float64
    )


def _each(convert: Callable[[Any], Any], episodes: Any) -> list[np.ndarray]:
    converted: list[np.ndarray] = []
    try:
        for episode in episodes:
            converted.append(convert(episode))
    except InputError as error:
        raise InputError(f"episode {len(converted)}: {error}") from None
    return converted


def _per_step(codec: Codec, episodes: Any, lengths: np.ndarray) -> np.ndarray:
    if len(episodes) != len(lengths):
        raise InputError(
            f"got {len(lengths)} episodes of observations and {len(episodes)} of {codec.role}s; "
            "give one array per episode, such as [array] for one record"
        )
    rows = _each(lambda values: codec.encode(values, 1), episodes)
    for i, (episode, length) in enumerate(zip(rows, lengths, strict=True)):
        if len(episode) != length:
            raise InputError(
                f"episode {i} has {length + 1} observations and {len(episode)} {codec.role}s; "
                f"give T+1 observations and T {codec.role}s"
            )
    return np.concatenate(rows)
