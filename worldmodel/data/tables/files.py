"""The named columns of one CSV, TSV, Parquet or Excel file."""

import array
import csv
import difflib
import io
import itertools
import re
import zipfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from worldmodel.common.errors import InputError
from worldmodel.data.tables.cells import TEXT, Notation, cell_error
from worldmodel.data.tables.options import TableOptions

PARQUET = (".parquet", ".pq")
SUFFIXES = (".csv", ".tsv", ".xlsx", *PARQUET)
MAX_FILE_BYTES = 20 * 10**9
MAX_VALUES = 500_000_000  # rows × named columns
MAX_LINE = 2**20
HEADER_WITHIN = 200  # lines

_SAMPLE_LINES = 2000
_CHUNK_CELLS = 1_000_000


@dataclass(frozen=True)
class RawTable:
    """One file's rows, without its blank ones."""

    rows: np.ndarray  # row numbers, as a spreadsheet shows them
    numbers: dict[str, np.ndarray]  # float64, NaN where missing; times too
    labels: pd.Series | None  # episode labels as written
    stamps: pd.Series | None  # times as written


def read_table(
    path: Path, options: TableOptions, optional: Collection[str | None] = ()
) -> RawTable:
    """Read the columns that `options` names. Those in `optional` may be absent."""
    try:
        if path.suffix.lower() in (".xls", ".ods", ".gz", ".zip"):
            raise InputError(f"{path.suffix} files are not read; save it as CSV, Parquet or .xlsx")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"the file is over {MAX_FILE_BYTES // 10**9} GB; use a part of it")
        if path.suffix.lower() in PARQUET:
            return _gather(_parquet(path, options, optional), options, optional)
        if path.suffix.lower() == ".xlsx":
            stream: TextIO = io.StringIO(_sheet(path, options))
            options = replace(options, delimiter=",")
        else:
            stream = path.open(encoding=options.encoding)
        with stream:
            return _gather(_text(stream, options, optional), options, optional)
    except UnicodeError as error:
        raise InputError(
            f"the file is not {options.encoding} text; name its `encoding`, such as cp1252"
        ) from error
    except OSError as error:
        raise InputError(
            f"{error.strerror or 'the file is damaged'}; give a readable table"
        ) from error
    except (pa.ArrowException, pd.errors.ParserError, csv.Error, zipfile.BadZipFile) as error:
        reason = " ".join(str(error).split()).rstrip(".")
        raise InputError(
            f"not a well-formed table ({reason}); fix it or export it again"
        ) from error


def _gather(
    chunks: Iterator[tuple[pd.DataFrame, Notation]],
    options: TableOptions,
    optional: Collection[str | None],
) -> RawTable:
    # These grow in place. Lists of chunks would leave as much memory again with the allocator.
    rows = array.array("q")
    numbers: dict[str, array.array] = {}
    written: dict[str | None, list[pd.Series]] = {}
    words: dict[str, pd.Series] = {}

    def parsed(column: pd.Series, name: str) -> np.ndarray:
        if name not in words and len(found := notation.switches(column)):
            words[name] = found[:1]
        return notation.numbers(column)

    for frame, notation in chunks:  # noqa: B007
        rows.frombytes(frame.index.to_numpy(np.int64).tobytes())
        _check_size(len(rows), options)
        for name in frame.columns:
            if name in options.labels:
                written.setdefault(name, []).append(frame[name].copy())
            else:
                numbers.setdefault(name, array.array("d")).frombytes(
                    parsed(frame[name], name).tobytes()
                )
    if not rows:
        raise InputError("there are no rows under the header; give a table with data")
    joined = {name: np.asarray(values) for name, values in numbers.items()}
    labels, stamps, tags, values = (
        pd.concat(written.pop(name)) if name in written else None
        for name in (options.episode, options.time, options.tag, options.value)
    )
    if options.time and stamps is not None:
        joined[options.time] = notation.times(stamps, options.time_format)
    if labels is not None and not pd.api.types.is_numeric_dtype(labels):
        labels = labels.astype(TEXT).str.strip().replace("", pd.NA)
    pa.default_memory_pool().release_unused()
    table = RawTable(np.asarray(rows), joined, labels, stamps)
    if tags is not None and values is not None:
        codes, known = pd.factorize(tags.astype(TEXT).str.strip())
        places = _match(list(known), options.signals, optional)
        readings = {name: values[codes == at].rename(name) for name, at in places.items()}
        table = _widened(
            table, {n: pd.Series(parsed(c, n), c.index, name=n) for n, c in readings.items()}
        )
    for name, word in words.items():
        if ((column := table.numbers[name]) * (column - 1) != 0)[~np.isnan(column)].any():
            raise cell_error(
                word, word.notna(), "stands among numbers; fix it or list it in `missing`"
            )
    return table


def _widened(table: RawTable, readings: dict[str, pd.Series]) -> RawTable:
    """One row for each time of each episode, from a table with one reading a row."""
    if table.stamps is None:
        raise InputError("a table with one reading a row needs its `time` column")
    used = np.isin(table.rows, np.concatenate([column.index for column in readings.values()]))
    keys = [*table.numbers.values(), *([] if table.labels is None else [table.labels.array])]
    moments = pd.Series(pd.MultiIndex.from_arrays(keys)[used].factorize()[0], table.rows[used])
    first = np.flatnonzero(used)[~moments.duplicated()]
    numbers = {name: times[first] for name, times in table.numbers.items()}
    for name, column in readings.items():
        at, numbers[name] = moments[column.index].to_numpy(), np.full(len(first), np.nan)
        numbers[name][at] = column
        if (clash := column.notna() & (numbers[name][at] != column)).any():
            raise cell_error(
                column, clash, "has another value at its time; name an `episode` column"
            )
    labels = None if table.labels is None else table.labels.iloc[first]
    return RawTable(table.rows[first], numbers, labels, table.stamps.iloc[first])


def _check_size(rows: int, options: TableOptions) -> None:
    if rows * len(options.columns) > MAX_VALUES:
        raise InputError(
            f"the named columns hold over {MAX_VALUES:,} values; use fewer rows or columns"
        )


def _parquet(
    path: Path, options: TableOptions, optional: Collection[str | None]
) -> Iterator[tuple[pd.DataFrame, Notation]]:
    with pq.ParquetFile(path) as file:
        _check_size(file.metadata.num_rows, options)
        header, row = file.schema_arrow.names, 1
        names = {header[at]: name for name, at in _match(header, options.columns, optional).items()}
        notation = Notation(options.decimal or ".", options.decimal is not None, options.missing)
        for batch in file.iter_batches(_CHUNK_CELLS // len(names), columns=list(names)):
            frame = batch.to_pandas(ignore_metadata=True).rename(columns=names)
            frame.index += row
            row += len(frame)
            yield frame, notation


def _sheet(path: Path, options: TableOptions) -> str:
    """As CSV, a workbook's named sheet, or else its only one with the wanted columns."""
    try:
        with pd.ExcelFile(path, engine="openpyxl") as book:
            names = [each for each in book.sheet_names if options.sheet in (None, each)]
            sheets = {
                n: pd.read_excel(book, n, header=None, dtype=object, na_filter=False) for n in names
            }
            listed = ", ".join(map(repr, book.sheet_names))
    except ImportError as error:
        raise InputError("reading .xlsx needs: pip install 'worldmodel[excel]'") from error
    except KeyError as error:
        raise InputError("this is no workbook; save it again as .xlsx") from error
    filled = [
        sheet
        for sheet in sheets.values()
        if len(sheets) == 1
        or _fold(options.columns[0]) in map(_fold, map(str, sheet[:HEADER_WITHIN].to_numpy().flat))
    ]
    if len(filled) != 1:
        raise InputError(f"the workbook has the sheets {listed}; name the one with data in `sheet`")
    return filled[0].to_csv(header=False, index=False)


def _text(
    stream: TextIO, options: TableOptions, optional: Collection[str | None]
) -> Iterator[tuple[pd.DataFrame, Notation]]:
    lines = list(itertools.islice(iter(lambda: stream.readline(MAX_LINE), ""), _SAMPLE_LINES))
    if any(len(line) >= MAX_LINE for line in lines):
        raise InputError(f"a line has over {MAX_LINE:,} characters; give one row a line")
    lines = [re.sub("^# +", "", line) for line in lines]  # as np.savetxt writes its header
    start, delimiter = _find_header(lines, options)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    header = next(reader)
    skipped, first_row = start + reader.line_num, start + 2
    sample = [[cell.strip() for cell in cells] for cells in reader]
    named = set(options.signals)
    tagged = [line for line in (header, *sample[:9]) if named & set(line)]
    if not options.tag and sum(any(c[:1].isdigit() for c in line) for line in tagged) > 1 + (
        named <= set(header)
    ):
        raise InputError(
            "the table has one reading a row; name the column of names in `tag`, "
            "and the column of readings in `value`"
        )
    places = _match(header, options.columns, optional)
    numeric = [at for name, at in places.items() if name not in (options.episode, options.tag)]
    cells = [[line[at] for at in numeric if at < len(line)] for line in sample]
    notation = (
        Notation(options.decimal, True, options.missing)
        if options.decimal
        else Notation.of(
            ((row, cell) for row, line in enumerate(cells, first_row) for cell in line),
            delimiter,
            options.missing,
        )
    )
    units = int(bool(cells) and _is_units(cells[0], notation))

    stream.seek(0)
    for _ in range(skipped + units):
        stream.readline()
    # The spare column shows a row that is wider than the header.
    width = max(map(len, [header, *sample])) + 1
    chunks = pd.read_csv(
        stream,
        sep=delimiter,
        names=range(width),
        index_col=False,
        dtype={at: TEXT for name, at in places.items() if name in options.labels},
        decimal=notation.decimal,
        keep_default_na=False,
        na_values=[""],
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,
        chunksize=_CHUNK_CELLS // width + 1,
    )
    for frame in chunks:
        frame.index += first_row + units
        frame = _whole_rows(frame, header, delimiter)
        yield frame[list(places.values())].set_axis(list(places), axis=1), notation


def _is_units(cells: list[str], notation: Notation) -> bool:
    """Whether the row under the header holds words and no data. A pure number's unit is 1."""
    words = [cell for cell in cells if cell != "1" and not notation.is_missing(cell)]
    return bool(words) and not any(notation.is_number(w) or w[:2].isdigit() for w in words)


def _whole_rows(frame: pd.DataFrame, header: list[str], delimiter: str) -> pd.DataFrame:
    """The rows that are not blank. Each must line up with the header."""
    filled, width = frame.notna(), len(header)
    for at in frame.select_dtypes(exclude=["number", "bool"]):
        text = frame[at].astype(TEXT).str.strip().fillna("")
        filled[at] &= text.ne("").astype(bool)
        lines = text[text.str.contains("\n", regex=False)]
        if (rows := lines.str.count(re.escape(delimiter)) >= width - 1).any():
            raise cell_error(
                lines.rename(int(at) + 1), rows, "has a quote that takes in later rows; remove it"
            )
    if delimiter == " " and (short := filled[0] & ~filled[len([*filter(None, header)]) - 1]).any():
        raise cell_error(
            frame[0].rename(1), short, "starts a short row; fill it, or quote names with spaces"
        )
    for at in frame.columns[width:]:
        if filled[at].any():
            raise cell_error(
                frame[at].rename(int(at) + 1),
                filled[at],
                f"lies beyond the header's {width} columns; "
                "name its column, or quote cells that hold the delimiter",
            )
    # With one column, a blank row is the only way to leave a value out.
    return frame if width == 1 else frame[filled.any(axis=1)]


def _find_header(lines: list[str], options: TableOptions) -> tuple[int, str]:
    """The line and the delimiter that best fit the wanted names."""
    wanted = {_fold(name) for name in options.columns}
    best, found = (0, 0), None
    for start, line in enumerate(lines[:HEADER_WITHIN]):
        for delimiter in options.delimiter or ";,\t| ":
            cells = next(
                csv.reader(lines[start : start + 3], delimiter=delimiter, skipinitialspace=True), []
            )
            matches = len(wanted & set(map(_fold, cells)))
            # A title may mention the names, but its words don't line up with the rows below.
            if (
                delimiter == " "
                and not options.delimiter
                and (not matches or any(d in lines[-1] for d in ";,\t|"))
            ):
                continue
            score = matches, len(cells) if line.strip() else 0
            if score > best:
                best, found = score, (start, delimiter)
    if found is None:
        raise InputError("the file is empty; give a table with a header row")
    return found


def _match(
    header: list[str], names: Sequence[str], optional: Collection[str | None]
) -> dict[str, int]:
    """Each wanted name's place in the header. The exact spelling wins, since T and t may differ."""
    places: dict[str, int] = {}
    header = [cell.strip() for cell in header]
    folded = [_fold(cell) for cell in header]
    for name in names:
        found = [at for at, cell in enumerate(header) if cell == name] or [
            at for at, cell in enumerate(folded) if cell == _fold(name) and header[at] not in names
        ]
        if len(found) > 1:
            raise InputError(
                f"the header has {len(found)} columns named {name!r}; rename all but one"
            )
        if found:
            places[name] = found[0]
        elif name not in optional:
            close = difflib.get_close_matches(name, header, 1, cutoff=0.7)
            listed = ", ".join(repr(cell[:40]) for cell in header[:20] if cell) + ", …" * (
                len(header) > 20
            )
            remedy = f"did you mean {close[0]!r}?" if close else "name one of those"
            raise InputError(f"there is no column {name!r} among {listed}; {remedy}")
    return places


def _fold(name: str) -> str:
    return "".join(name.lstrip("#").replace("_", " ").split()).casefold()
