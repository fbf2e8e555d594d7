"""Rollouts from logged tables."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from worldmodel.common.errors import InputError
from worldmodel.common.notices import warn
from worldmodel.data.episodes import Episodes, concatenate, ranges, runs
from worldmodel.data.missing import flat_mask
from worldmodel.data.mixed_box import box
from worldmodel.data.space_json import space_from_json, space_to_json
from worldmodel.data.spaces import Codec, action_codec, require_few_columns
from worldmodel.data.tables.options import TableOptions
from worldmodel.data.tables.records import Records, as_paths, naming, read_records

SPACE_OPTIONS = ("observation_space", "action_space")

_ROLES = ("observation", "action", "disturbance")


def read_tables(sources: Any, given: dict[str, Any]) -> Episodes:
    """See `Rollouts.from_csv`."""
    options = TableOptions.of({k: v for k, v in given.items() if k not in SPACE_OPTIONS})
    declared = {
        key: space_from_json(space) if isinstance(space, dict) else space
        for key in SPACE_OPTIONS
        if (space := given.get(key)) is not None
    }
    codecs = [_codec(role, options, declared.get(f"{role}_space")) for role in _ROLES]
    require_few_columns(*codecs)
    parts = []
    for path in as_paths(sources):
        with naming(path):
            records = read_records(path, options)
            parts.append(_episodes(records, options, *codecs))
        options = replace(options, time_step=records.time_step)
    episodes = concatenate(parts)
    if options.discrete is None:
        switches = () if "action_space" in declared else _switches(episodes, options)
        options = replace(options, discrete=switches)
    for role in _ROLES:
        if f"{role}_space" not in declared and getattr(options, f"{role}s"):
            episodes, options = _with_space(episodes, role, options)
    table = options.to_json() | {key: space_to_json(space) for key, space in declared.items()}
    return replace(episodes, table=table)


def _codec(role: str, options: TableOptions, space: spaces.Space | None) -> Codec:
    """The codec of the given space, or else of plain numbers until all files are read."""
    names = getattr(options, f"{role}s")
    if space is None:
        plain = spaces.Box(-np.inf, np.inf, (len(names),), np.float64)
        return Codec(plain if names else spaces.Box(0, 0, (0,)), names, role)
    if both := [name for name in (*options.limits, *(options.discrete or ())) if name in names]:
        raise InputError(f"{role}_space already describes {both[0]!r}; drop one or the other")
    return action_codec(space, names) if role == "action" else Codec(space, names)


def _switches(episodes: Episodes, options: TableOptions) -> list[str]:
    """The actions that are only ever 0 or 1, and have no declared limits."""
    return [
        name
        for name, values in zip(options.actions, episodes.flat_actions.T, strict=True)
        if name not in options.limits and np.ptp(values) == 1 and np.isin(values, (0, 1)).all()
    ]


def _with_space(
    episodes: Episodes, role: str, options: TableOptions
) -> tuple[Episodes, TableOptions]:
    """The episodes in the space that the options describe, and options that give it again."""
    names, packed = getattr(options, f"{role}s"), getattr(episodes, f"flat_{role}s")
    whole = np.isin(names, options.discrete or [])
    low, high = np.array([options.bounds(name) for name in names], np.float64).T
    if (ranged := whole | (role == "action")).any():
        low = np.where(ranged & np.isinf(low), np.minimum(packed.min(0), high), low)
        high = np.where(ranged & np.isinf(high), np.maximum(packed.max(0), low), high)
    low, high = np.where(whole, np.ceil(low), low), np.where(whole, np.floor(high), high)
    space: spaces.Space = box(low, high, whole)
    if whole.all():
        counts, start = (high - low + 1).astype(np.int64), low.astype(np.int64)
        space = spaces.MultiDiscrete(counts, start=start)
        if len(names) == 1:
            space = spaces.Discrete(counts[0], start=start[0])
        elif (low == 0).all() and (high == 1).all():
            space = spaces.MultiBinary(len(names))
    codec = Codec(space, names, role)
    changes: dict[str, Any] = {f"{role}_codec": codec, f"flat_{role}s": codec.expand(packed)}
    if role == "observation" and episodes.flat_missing is not None:
        changes["flat_missing"] = flat_mask(episodes.flat_missing, codec)
    found = {names[at]: (float(low[at]), float(high[at])) for at in np.flatnonzero(whole)}
    return replace(episodes, **changes), replace(options, limits={**options.limits, **found})


def _episodes(
    records: Records, options: TableOptions, observer: Codec, actor: Codec, disturber: Codec
) -> Episodes:
    limits = {name: options.bounds(name) for name in (*options.observations, *options.inputs)}
    for codec in (observer, actor):
        bounds = zip(codec.elements, codec.packed_low, codec.packed_high, strict=True)
        limits |= {name: (low, high) for name, low, high in bounds if np.isfinite(high - low)}
    records.drop_wild(limits, options.observations)
    for name in options.discrete or ():
        records.require_whole(name, *limits[name])
    whole = observer.packed_whole | np.isin(options.observations, options.discrete or [])
    filled = records.fill(options.observations, whole)

    acting = int(options.same_row_inputs)
    earning = int(options.same_row_inputs or options.reward_on_arrival)
    sides: dict[str, Sequence[int]] = dict.fromkeys(options.observations, (0, 1))
    sides |= dict.fromkeys(options.inputs, (acting,))
    sides |= {
        name: (side,)
        for name, side in ((options.reward, earning), (options.termination, acting))
        if name
    }
    starts, lengths = runs(records.without_missing(sides))
    if not len(starts):
        raise InputError("no two rows follow one another; give each episode at least 2 rows")
    ends, seen = starts + lengths, ranges(starts, lengths + 1)
    observations = records.gather(observer, seen)
    for name in options.observations:
        del records.table.numbers[name]  # on a large table this sets the peak memory
    steps = ranges(starts, lengths)

    rewards = None
    if options.reward:
        column = records.column(options.reward)
        rewards = column[steps + earning]
        unused = ends[(column[ends] < rewards.min()) | (column[ends] > rewards.max())]
        unused = unused[records.terminal[unused] | (np.ptp(rewards) == 0)]
        if unused.size and not earning:
            warn(
                f"{records.path}: {unused.size} episodes end on a reward unlike any other "
                f"(first in row {records.row(unused[0])}), which is unused as no observation "
                "follows it; add a closing row or set `reward_on_arrival`"
            )
    return Episodes(
        observer,
        actor,
        lengths,
        observer.expand(observations),
        actor.expand(records.gather(actor, steps + acting)),
        rewards,
        records.terminal[ends],
        disturbance_codec=disturber,
        flat_disturbances=records.gather(disturber, steps + acting) if disturber.size else None,
        flat_missing=flat_mask(filled[seen], observer) if filled.any() else None,
    )
