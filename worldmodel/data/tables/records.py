"""Which rows of a table follow one another by exactly one step."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from worldmodel.common.errors import InputError
from worldmodel.common.notices import warn
from worldmodel.data.episodes import TIME_STEP_TOLERANCE
from worldmodel.data.missing import bridged, interpolate
from worldmodel.data.spaces import Codec
from worldmodel.data.tables.files import RawTable, read_table
from worldmodel.data.tables.options import TableOptions
from worldmodel.data.tables.wild import suspects, unexplained

JITTER = 0.5  # of the time step; a lost sample is a whole step off

_BLOCK = 2**16  # rows to copy at once


@dataclass(frozen=True)
class Records:
    """A table with its N rows in order of episode and time. Step i leads from row i to i + 1."""

    path: Path
    table: RawTable
    order: np.ndarray  # (N,) places in `table`
    linked: np.ndarray  # (N-1,) whether step i exists
    terminal: np.ndarray  # (N,) whether the row's observation is a terminal one
    time_step: float | None

    def column(self, name: str) -> np.ndarray:
        return self.table.numbers[name][self.order]

    def row(self, index: int | np.integer) -> int:
        return int(self.table.rows[self.order[index]])

    def gather(self, codec: Codec, index: np.ndarray, missing: bool = False) -> np.ndarray:
        """The checked, packed values `(len(index), elements)` of these ordered rows."""
        packed = np.empty((len(index), len(codec.elements)))
        for at in range(0, len(index), _BLOCK):
            block, places = packed[at : at + _BLOCK], self.order[index[at : at + _BLOCK]]
            for column, name in enumerate(codec.elements):
                block[:, column] = self.table.numbers[name][places]
            codec.check(block, self.table.rows[places], missing)
        return packed

    def require_whole(self, name: str, low: float, high: float) -> None:
        values = self.column(name)
        if (wrong := (values % 1 > 0) | (values < low) | (values > high)).any():
            raise InputError(
                f"row {self.row(wrong.argmax())}, column {name!r}: {values[wrong][0]:g} is not a "
                f"whole number from {low:g} to {high:g}; fix it, or change `discrete` or `limits`"
            )

    def drop_wild(self, limits: Mapping[str, tuple[float, float]], outputs: Sequence[str]) -> None:
        """Make the wild values of the columns in `limits` missing."""
        found = {n: at for n in limits if len(at := suspects(self.column(n), limits[n]))}
        if not found:
            return
        for name in unexplained({name: self.column(name) for name in limits}, found, outputs):
            values, places = self.table.numbers[name], self.order[found[name]]
            warn(
                f"{self.path}: took {len(places)} wild values in {name!r} as missing (first "
                f"{values[places[0]]:g} in row {self.row(found[name][0])}); "
                "if they are real, declare `limits` that hold them"
            )
            values[places] = np.nan

    def fill(self, names: Sequence[str], whole: np.ndarray) -> np.ndarray:
        """Interpolate the short gaps of these columns, and give their mask `(N, columns)`."""
        filled, places = np.zeros((len(self.order), len(names)), bool), []
        for at, name in enumerate(names):
            values = self.column(name)
            if (gaps := bridged(np.isnan(values), self.linked)).any():
                interpolate(values, whole[at])
                self.table.numbers[name][self.order[gaps]], filled[:, at] = values[gaps], gaps
                places.append(self._place(name, gaps))
        if places:
            warn(f"{self.path}: a model will predict through missing values: {', '.join(places)}")
        return filled

    def _place(self, name: str, marked: np.ndarray) -> str:
        return f"{marked.sum()} in {name!r} (first in row {self.row(marked.argmax())})"

    def without_missing(self, sides: Mapping[str, Sequence[int]]) -> np.ndarray:
        """`linked`, less the steps that lack a value. `sides` says, for each column, whether a
        step needs the value in the row that it leaves (0), reaches (1) or both."""
        usable, places = self.linked.copy(), []
        for name, needed in sides.items():
            absent = np.isnan(self.column(name))
            harmful = np.zeros_like(absent)
            for side in needed:
                lost = self.linked & absent[side : side + len(usable)]
                harmful[side : side + len(usable)] |= lost
                usable &= ~lost
            if harmful.any():
                places.append(self._place(name, harmful))
        if places and not usable.any():
            raise InputError(
                f"missing values leave no complete step: {', '.join(places)}; fill them in"
            )
        if places:
            warn(f"{self.path}: split the record at missing values: {', '.join(places)}")
        return usable


def as_paths(sources: str | PathLike[str] | Sequence[str | PathLike[str]]) -> list[Path]:
    paths = [Path(p) for p in ([sources] if isinstance(sources, str | PathLike) else sources)]
    if not paths:
        raise InputError("no data is named; give at least one file")
    return paths


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put the file's name before the message of any InputError."""
    try:
        yield
    except InputError as error:
        error.args = (f"{path}: {error}",)
        raise


def read_records(
    path: Path, options: TableOptions, optional: Collection[str | None] = ()
) -> Records:
    table = read_table(path, options, optional)
    times = table.numbers.get(options.time or "")
    groups = _groups(path, table, timed=times is not None)
    order, step = np.argsort(groups, kind="stable"), options.time_step
    if times is not None:
        order = _by_time(path, table, order, groups, times)
    linked = (np.diff(groups[order]) == 0) & (groups[order[1:]] >= 0)
    terminal = _terminal(table, order, linked, options)
    linked &= ~terminal[:-1]
    alone = ~np.append(linked, False) & ~np.append(False, linked) & (groups[order] >= 0)
    if alone.any() and linked.any():
        warn(
            f"{path}: left out {alone.sum()} episodes of one row, which hold no step "
            f"(first: row {table.rows[order[alone.argmax()]]})"
        )
    if times is not None and linked.any():
        linked, step = _even(path, table.rows[order], np.diff(times[order]), linked, step)
    elif (blank := linked & (np.diff(table.rows[order]) > 1) & (np.diff(order) == 1)).any():
        warn(
            f"{path}: ignored blank rows (first after row {table.rows[order[blank.argmax()]]}); "
            "if they stand for lost samples or new records, write NaN in them"
        )
    return Records(path, table, order, linked, terminal, step)


def _groups(path: Path, table: RawTable, timed: bool) -> np.ndarray:
    """A number for each row's episode, in order of appearance, or -1."""
    if table.labels is None:
        return np.zeros(len(table.rows), np.int64)
    labels = pd.factorize(table.labels)[0]
    if labels.max() < 0:
        raise InputError("the episode column is empty; fill it in or do not name it")
    blocks = np.cumsum(np.diff(labels, prepend=labels[0]) != 0)
    interleaved = np.median(np.unique_counts(blocks[labels >= 0]).counts) == 1
    if (labels < 0).any():
        row = table.rows[labels.argmin()]
        if interleaved and not timed:
            raise InputError(f"row {row} has no episode label; label every row")
        warn(f"{path}: left out {(labels < 0).sum()} rows with no episode label (first: row {row})")
    if timed or interleaved:
        return labels
    # With no clock, a label that comes back may as well belong to a second log pasted below.
    again = (labels >= 0) & (labels < np.maximum.accumulate(labels))
    if again.any():
        warn(
            f"{path}: an earlier episode label returns in row {table.rows[again.argmax()]}, and "
            "starts a new record; name a `time` column to join such rows"
        )
    return np.where(labels < 0, -1, blocks)


def _by_time(
    path: Path, table: RawTable, order: np.ndarray, groups: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """`order` without copies and rows that have no time, sorted by time unless clocks restart."""
    if (absent := np.isnan(times)).any():
        if absent.all():
            raise InputError("the time column is empty; fill it in or do not name it")
        warn(
            f"{path}: left out {absent.sum()} rows with a missing time "
            f"(first: row {table.rows[absent.argmax()]})"
        )
        order = order[~absent[order]]
    same = np.diff(groups[order]) == 0
    if not (same & (np.diff(times[order]) <= 0)).any():
        return order
    by_time = order[np.lexsort((times[order], groups[order]))]
    repeats = same & (np.diff(times[by_time]) == 0)
    copies = repeats.copy()
    for values in table.numbers.values():
        copies &= np.isclose(values[by_time[1:]], values[by_time[:-1]], 0, 0, equal_nan=True)
    if (copies != repeats).any():  # a clock that restarts may bring the same first row again
        copies &= np.diff(by_time) == 1
    if (twice := by_time[1:][copies]).size:
        warn(f"{path}: left out {twice.size} copied rows (first: row {table.rows[twice.min()]})")
        order, by_time = (rows[~np.isin(rows, twice)] for rows in (order, by_time))
        same = np.diff(groups[order]) == 0
    if np.array_equal(order, by_time):
        return order
    intervals = np.diff(times[by_time])[same]
    as_written = np.abs(np.diff(times[order])[same])
    # Sorting would shuffle two runs of one clock together, and that leaves intervals too short.
    typical = np.median(intervals)
    if (
        intervals.min() <= (1 - JITTER) * typical
        or np.quantile(as_written, 0.001) > (1 + JITTER) * typical
    ):
        return order
    warn(f"{path}: the rows are not in order of time, and were sorted")
    return by_time


def _even(
    path: Path, rows: np.ndarray, intervals: np.ndarray, linked: np.ndarray, declared: float | None
) -> tuple[np.ndarray, float]:
    """`linked`, less the intervals that are not one time step; and that step."""
    forward = intervals[linked & (intervals > 0)]
    typical = float(np.quantile(forward, 0.5, method="lower")) if forward.size else np.inf
    ratio = intervals / (declared or typical)
    even = linked & (np.abs(ratio - 1) < JITTER)
    step = float(intervals[even].mean()) if even.any() else typical
    if declared and forward.size and abs(step / declared - 1) > TIME_STEP_TOLERANCE:
        raise InputError(
            f"rows are {step:.6g} apart in time, not {declared:.6g}; "
            "resample them or change `time_step`"
        )
    close = linked & (np.abs(ratio) <= 1 - JITTER)
    if close.sum() > max(1, 0.1 * linked.sum()) or even.sum() < 0.5 * linked.sum():
        at = (close if close.any() else linked & ~even).argmax()
        raise InputError(
            f"times repeat or are uneven (first in rows {rows[at]} and {rows[at + 1]}); "
            "name an `episode` column if records are mixed, or resample to one time step"
        )
    for kind, broken in (("gaps in time", ratio > 1), ("repeated or earlier times", ratio < 1)):
        if (cuts := linked & ~even & broken).any():
            warn(
                f"{path}: split the record at {kind}: {cuts.sum()} "
                f"(first before row {rows[cuts.argmax() + 1]}; the time step is {step:.6g})"
            )
    if (np.abs(ratio[even] - 1) > JITTER / 2).mean() > 0.1:
        warn(f"{path}: many intervals are over 25% off {step:.6g}, and each counts as one step")
    return even, declared or float(f"{step:.9g}")


def _terminal(
    table: RawTable, order: np.ndarray, linked: np.ndarray, options: TableOptions
) -> np.ndarray:
    """A flag marks its own row, or the next one if that only closes the episode."""
    if options.termination not in table.numbers:
        return np.zeros(len(order), bool)
    values = table.numbers[options.termination][order]
    if (wrong := (values != 0) & (values != 1) & ~np.isnan(values)).any():
        raise InputError(
            f"row {table.rows[order[wrong.argmax()]]}, column {options.termination!r}: "
            f"{values[wrong.argmax()]:g} is not a termination flag; use 0 and 1, or true and false"
        )
    terminal = values == 1
    idle = np.full(len(order), bool(options.actions))
    for name in options.actions:
        idle &= np.isnan(table.numbers[name][order])
    closing = idle & (not options.same_row_inputs)
    if table.labels is not None:
        closing |= ~np.append(linked, False)
    moved = np.flatnonzero(
        terminal[:-1] & ~idle[:-1] & linked & closing[1:] & (not options.same_row_inputs)
    )
    terminal[moved], terminal[moved + 1] = False, True
    return terminal
