"""Rollouts from logged tables."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from worldmodel.common.errors import InputError
from worldmodel.common.notices import warn
from worldmodel.data.arrays import range_box
from worldmodel.data.rollouts import Rollouts, concatenate, ranges
from worldmodel.data.space_json import space_from_json, space_to_json
from worldmodel.data.spaces import NO_ACTIONS, Codec, action_codec
from worldmodel.data.tables.options import TableOptions
from worldmodel.data.tables.records import Records, as_paths, naming, read_records, runs

SPACE_OPTIONS = ("observation_space", "action_space")

_BLOCK = 2**16  # rows to copy at once


def read_tables(sources: Any, given: dict[str, Any]) -> Rollouts:
    """See `Rollouts.from_csv`."""
    options = TableOptions.of(
        {key: value for key, value in given.items() if key not in SPACE_OPTIONS}
    )
    declared = {
        key: space_from_json(space) if isinstance(space, dict) else space
        for key in SPACE_OPTIONS
        if (space := given.get(key)) is not None
    }
    parts = []
    for path in as_paths(sources):
        with naming(path):
            records = read_records(path, options)
            parts.append(_rollouts(records, options, **declared))
        options = replace(options, time_step=records.time_step)
    table = options.to_json() | {key: space_to_json(space) for key, space in declared.items()}
    return replace(concatenate(parts), table=table)


def gather(
    records: Records, names: Sequence[str], index: np.ndarray, codec: Codec | None = None
) -> np.ndarray:
    """Packed `(len(index), len(names))` values of these ordered rows, checked against `codec`."""
    packed = np.empty((len(index), len(names)))
    for start in range(0, len(index), _BLOCK):
        block, places = packed[start : start + _BLOCK], records.order[index[start : start + _BLOCK]]
        for at, name in enumerate(names):
            block[:, at] = records.table.numbers[name][places]
        if codec is not None:
            codec.check(block, records.table.rows[places])
    return packed


def _rollouts(
    records: Records,
    options: TableOptions,
    observation_space: spaces.Space | None = None,
    action_space: spaces.Space | None = None,
) -> Rollouts:
    acting = int(options.same_row_inputs)
    earning = int(options.same_row_inputs or options.reward_on_arrival)
    sides: dict[str, tuple[int, ...]] = dict.fromkeys(options.observations, (0, 1))
    sides |= dict.fromkeys(options.actions, (acting,))
    sides |= {
        name: (side,)
        for name, side in ((options.reward, earning), (options.termination, acting))
        if name
    }
    starts, lengths = runs(records.without_missing(sides))
    if not len(starts):
        raise InputError("no two rows follow one another; give each episode at least 2 rows")
    ends = starts + lengths

    if observation_space is None:
        observation_space = spaces.Box(-np.inf, np.inf, (len(options.observations),), np.float64)
    observer = Codec(observation_space, options.observations)
    observations = gather(records, options.observations, ranges(starts, lengths + 1), observer)
    for name in options.observations:
        del records.table.numbers[name]  # on a large table this sets the peak memory
    steps = ranges(starts, lengths)
    actor = None if action_space is None else action_codec(action_space, options.actions)
    actions = gather(records, options.actions, steps + acting, actor)
    if actor is None:
        inferred = range_box(actions, -1) if options.actions else NO_ACTIONS
        actor = action_codec(inferred, options.actions)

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
    return Rollouts(
        observer,
        actor,
        lengths,
        observer.expand(observations),
        actor.expand(actions),
        rewards,
        records.terminal[ends],
    )
