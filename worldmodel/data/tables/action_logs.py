"""Action logs to replay through a model, and the table of its predictions."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from worldmodel.common.errors import InputError
from worldmodel.common.notices import warn
from worldmodel.common.storage import PathLike, new_file
from worldmodel.data.action_log import ActionLog
from worldmodel.data.episodes import Episodes, runs
from worldmodel.data.missing import bridged
from worldmodel.data.spaces import NO_DISTURBANCES, Codec
from worldmodel.data.tables.files import PARQUET
from worldmodel.data.tables.options import TableOptions
from worldmodel.data.tables.reading import SPACE_OPTIONS
from worldmodel.data.tables.records import Records, as_paths, naming, read_records
from worldmodel.reports.files import inert


def read_action_log(
    sources: PathLike | Sequence[PathLike],
    context: int,
    observation_codec: Codec,
    action_codec: Codec,
    disturbance_codec: Codec = NO_DISTURBANCES,
    **table: Any,
) -> list[ActionLog]:
    """The records of tables whose observations need only fill the first `context` rows of each.

    `table` holds the options of `Rollouts.from_csv`. Column names default to the codecs' own. The
    episode, time and termination columns are used where the file has them.
    """
    _check_context(context)
    given = {
        key: value
        for key, value in table.items()
        if value is not None and key not in (*SPACE_OPTIONS, "reward")
    }
    codecs = observation_codec, action_codec, disturbance_codec
    options = TableOptions.of({f"{codec.role}s": codec.elements for codec in codecs} | given)
    observer, actor, disturber = (
        Codec(codec.space, getattr(options, f"{codec.role}s"), codec.role) for codec in codecs
    )
    paths, replays = as_paths(sources), []
    for path in paths:
        with naming(path):
            records = read_records(
                path, options, (options.episode, options.time, options.termination)
            )
            labels = _labels(records, options, with_file=len(paths) > 1)
            for first, stop in _spans(records, options, context, _holds_nan(observer)):
                seen = np.arange(first, first + context)
                taken = np.arange(first, stop - 1) + options.same_row_inputs
                observations, actions, disturbances = (
                    codec.unpack(records.gather(codec, rows, missing=True), clip=False)
                    for codec, rows in ((observer, seen), (actor, taken), (disturber, taken))
                )
                disturbances = disturbances if disturber.size else None
                predicted = labels.iloc[first + context : stop]
                replays.append(ActionLog(observations, actions, disturbances, predicted))
        options = replace(options, time_step=records.time_step)
    return replays


def replay_rollouts(rollouts: Episodes, context: int) -> list[ActionLog]:
    """The episodes that are longer than `context`, labelled by episode and step."""
    _check_context(context)
    long = np.flatnonzero(rollouts.lengths >= context)
    if not long.size:
        raise InputError(f"no episode has more than {context} observations; use a smaller context")
    if long.size < len(rollouts):
        warn(f"left out {len(rollouts) - long.size} episodes that end within the context")
    firsts, codec, flat = (
        rollouts.starts[long] + long,
        rollouts.observation_codec,
        rollouts.flat_observations,
    )
    if rollouts.flat_missing is not None and _holds_nan(codec):
        flat = np.where(rollouts.flat_missing, np.nan, flat)  # an interpolation knows the future
    return [
        ActionLog(
            codec.decode(flat[first : first + context], clip=False),
            (episode := rollouts[i]).actions,
            episode.disturbances,
            pd.DataFrame({"episode": i, "step": np.arange(context, rollouts.lengths[i] + 1)}),
        )
        for i, first in zip(long, firsts, strict=True)
    ]


def write_predictions(
    path: PathLike,
    replays: Sequence[ActionLog],
    codec: Codec,
    predictions: Sequence[Any],
    lower: Sequence[Any] | None = None,
    upper: Sequence[Any] | None = None,
) -> None:
    """Write a new CSV, TSV or Parquet file. Each sequence holds H observations for each replay."""
    bands = {
        suffix: np.concatenate([codec.pack(values, 1) for values in band])
        for suffix, band in (("", predictions), ("_lower", lower), ("_upper", upper))
        if band is not None
    }
    columns = {name: pd.Series(dtype=float) for name in codec.elements}  # these keep their names
    for at, name in enumerate(codec.elements):
        for suffix, band in bands.items():
            values = band[:, at].astype(np.int64 if codec.packed_whole[at] else codec.dtype)
            key = _free(name + suffix, columns) if suffix else name
            columns.pop(key, None)
            columns[key] = pd.Series(values)
    labels = pd.concat([replay.labels for replay in replays], ignore_index=True)
    frame = pd.DataFrame({_free(name, columns): labels[name] for name in labels.columns} | columns)

    with new_file(path) as draft:
        _write(frame, draft, Path(path).suffix.lower())


def _write(frame: pd.DataFrame, file: Path, suffix: str) -> None:
    if suffix in PARQUET:
        frame.to_parquet(file, index=False)
        return
    for name in frame.select_dtypes(exclude="number"):
        frame[name] = frame[name].map(inert)
    frame.rename(columns=inert).to_csv(file, sep="\t" if suffix == ".tsv" else ",", index=False)


def _free(name: str, taken: Any) -> str:
    while name in taken:
        name += "_"
    return name


def _check_context(context: int) -> None:
    if not isinstance(context, int | np.integer) or context < 1:
        raise InputError(f"context is {context!r}; give a whole number of at least 1")


def _labels(records: Records, options: TableOptions, with_file: bool) -> pd.DataFrame:
    table, columns = records.table, {}
    for name, column in ((options.episode, table.labels), (options.time, table.stamps)):
        if column is not None:
            columns[name] = column.array[records.order]
    file = {_free("file", columns): str(records.path)} if with_file else {}
    return pd.DataFrame(file | {_free("row", columns): table.rows[records.order]} | columns)


def _holds_nan(codec: Codec) -> bool:
    """Whether a member of the space can show a missing reading, which a whole number can't."""
    return not codec.packed_whole.any()


def _spans(
    records: Records, options: TableOptions, context: int, gaps: bool
) -> list[tuple[int, int]]:
    """Of each record: the first of `context` rows with observations, and the end of its rows."""
    starts, lengths = runs(
        records.without_missing(dict.fromkeys(options.inputs, (int(options.same_row_inputs),)))
    )
    absent = [np.isnan(records.column(name)) for name in options.observations]
    known = ~np.any(absent, 0)
    if gaps:
        known = np.any([~column | bridged(column, records.linked) for column in absent], 0)
    spans, skipped = [], []
    for start, last in zip(starts, starts + lengths, strict=True):
        firsts, counts = runs(known[start:last])
        firsts = start + firsts[counts >= context]
        if firsts.size:
            spans.append((int(firsts[0]), int(last) + 1))
        if not firsts.size or firsts[0] > start:
            skipped.append(records.row(start))
    if not spans:
        raise InputError(
            f"no record has {context} rows with observations and then a row to predict; "
            "fill in more rows or use a smaller context"
        )
    if skipped:
        warn(
            f"{records.path}: {len(skipped)} records (first at row {skipped[0]}) do not begin with "
            f"{context} rows of observations and a row to predict, "
            "so they start later or are left out"
        )
    return spans
