"""From the text of a table's cells to numbers and times.

A column is a Series named as the user named it and indexed by row number, for the messages.
"""

import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from worldmodel.common.errors import InputError

TEXT = pd.StringDtype("pyarrow")

_MISSING = ("", "-", "--", "–", "—", "?", "na", "n/a", "nan", "-nan", "nat", "null", "none", "<na>")
_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#num!", "#ref!")
_FLAGS = {"true": "1", "yes": "1", "on": "1", "false": "0", "no": "0", "off": "0"}
_SPACERS = " '’\u00a0\u202f"
_BLOCK = 100_000  # rows of text to convert at once, which bounds the copies
_OTHER = {".": ",", ",": "."}
_AMBIGUOUS = re.compile(r"[+−-]?[1-9]\d{0,2}([.,])\d{3}")


@dataclass(frozen=True)
class Notation:
    """How one file spells its numbers."""

    decimal: str = "."
    certain: bool = False  # only then may the other mark be taken to group thousands
    missing: Sequence[str] = ()

    @classmethod
    def of(
        cls, cells: Iterable[tuple[int, str]], delimiter: str, missing: Sequence[str]
    ) -> Notation:
        """The notation that a sample of (row, text) shows, or else the delimiter's usual one."""
        usual, doubtful, bare = "," if delimiter == ";" else ".", None, False
        for row, cell in cells:
            marks = [mark for mark in ".," if re.fullmatch(_pattern(mark, True), cell)]
            if len(marks) == 1:
                return cls(marks[0], True, missing)
            if match := _AMBIGUOUS.fullmatch(cell):
                doubtful = doubtful or (row, cell, match[1])
            bare = bare or (cell.isdigit() and len(cell) == 3)
        # Beside 987, the 1.234 of a file that is not comma-separated may well be a thousand.
        if doubtful and (doubtful[2] != usual or (bare and delimiter != ",")):
            raise _ambiguous(*doubtful[:2])
        return cls(usual, False, missing)

    def is_number(self, cell: str) -> bool:
        return bool(re.fullmatch(_pattern(self.decimal, True), cell)) or cell.lower() in _FLAGS

    def is_missing(self, cell: str) -> bool:
        return cell.lower() in self._markers

    @property
    def _markers(self) -> list[str]:
        return [*_MISSING, *_SPREADSHEET_ERRORS, *(m.strip().lower() for m in self.missing)]

    def blank_missing(self, column: pd.Series) -> pd.Series:
        """The column as trimmed text, with NA for every spelling of a missing value."""
        text = column.astype(TEXT).str.strip()
        return text.mask(text.str.lower().isin(self._markers))

    def numbers(self, column: pd.Series) -> np.ndarray:
        """The column as float64, with NaN where a value is missing."""
        if not pd.api.types.is_numeric_dtype(column):
            column = self._parse(self.blank_missing(column))
        values = column.to_numpy(np.float64, na_value=np.nan, copy=True)
        codes = pd.to_numeric(
            pd.Series([m.replace(",", ".") for m in self.missing]), errors="coerce"
        )
        values[np.isin(values, codes)] = np.nan
        if np.isinf(values).any():
            raise cell_error(
                column, np.isinf(values), "is not finite; fix it or list it in `missing`"
            )
        return values

    def switches(self, column: pd.Series) -> pd.Series:
        """The cells that say on or off in words."""
        if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
            return column[:0]
        return column[self.blank_missing(column).str.lower().isin(_FLAGS)]

    def _parse(self, text: pd.Series) -> pd.Series:
        good = text.str.fullmatch(_pattern(self.decimal, False), na=True)
        if not good.all():
            spelled = text
            text = text.str.lower().replace(_FLAGS)
            good = text.str.fullmatch(_pattern(self.decimal, self.certain), na=True)
            if not good.all():
                row, cell = spelled.index[~good][0], spelled[~good].iloc[0]
                if _AMBIGUOUS.fullmatch(cell):
                    raise _ambiguous(row, cell)
                other = re.fullmatch(_pattern(_OTHER[self.decimal], True), cell)
                remedy = (
                    "use one decimal mark, and name it in `decimal`"
                    if other
                    else "fix it, remove the row or list it in `missing`"
                )
                raise cell_error(spelled, ~good, f"is not a number; {remedy}")
            text = text.str.replace(f"[{_OTHER[self.decimal]}{_SPACERS}]", "", regex=True)
        return text.str.replace(",", ".").str.replace("−", "-").astype("float64[pyarrow]")

    def times(self, column: pd.Series, time_format: str | None) -> np.ndarray:
        """Numbers as they are, and stamps or durations in seconds. NaN where missing."""
        if pd.api.types.is_datetime64_any_dtype(column) or pd.api.types.is_timedelta64_dtype(
            column
        ):
            return _seconds(column)
        if pd.api.types.is_numeric_dtype(column) and time_format is None:
            return self.numbers(column)
        blocks = [column.iloc[at : at + _BLOCK] for at in range(0, len(column), _BLOCK)]
        first = next((cell for block in blocks for cell in self.blank_missing(block).dropna()), "0")
        if time_format is None and any(re.fullmatch(_pattern(mark, True), first) for mark in ".,"):
            return np.concatenate([self.numbers(block) for block in blocks])
        text = pd.concat(map(self.blank_missing, blocks))
        if time_format is None:
            text = text.str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
        readings = _read_stamps(text, time_format)
        unread = min((np.isnan(times) & text.notna().to_numpy() for times in readings), key=np.sum)
        if unread.any():
            raise cell_error(text, unread, "is not a time; fix it or give its `time_format`")
        one, *others = [times for times in readings if np.isnan(times).sum() == text.isna().sum()]
        if any(not np.allclose(one, other, rtol=0, atol=1e-6, equal_nan=True) for other in others):
            raise cell_error(
                text,
                text.notna(),
                "may have day, month or year first; give a `time_format` such as '%d/%m/%Y %H:%M'",
            )
        return one


def cell_error(column: pd.Series, wrong: np.ndarray | pd.Series, problem: str) -> InputError:
    """An error about the first cell that `wrong` marks."""
    at = int(np.argmax(wrong))
    return InputError(
        f"row {column.index[at]}, column {column.name!r}: {str(column.iloc[at])[:40]!r} {problem}"
    )


def _ambiguous(row: int, cell: str) -> InputError:
    return InputError(
        f"row {row}: {cell!r} is ambiguous, as its mark may be decimal or group thousands; "
        "set `decimal` to '.' or ','"
    )


def _pattern(decimal: str, grouped: bool) -> str:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{_OTHER[decimal]}{_SPACERS}]\d{{3}})+" if grouped else r"\d+"
    return rf"[+−-]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+−-]?\d+)?".replace(
        r"\d", "[0-9]"
    )


def _read_stamps(text: pd.Series, time_format: str | None) -> list[np.ndarray]:
    """Each plausible reading of the stamps, in seconds, with NaN where it fails."""
    first = next(iter(text.dropna().head(1)), "")
    if time_format is None and re.fullmatch(r"(\d+ days? )?\d+:\d\d(:\d\d(\.\d+)?)?", first):
        clock = text.mask(text.str.count(":") == 1, text + ":00")
        return [_across_midnight(_seconds(pd.to_timedelta(clock, errors="coerce")))]

    def read(form: str) -> np.ndarray:
        try:
            seconds = _seconds(pd.to_datetime(text, format=form, utc=True, errors="coerce"))
        except (ValueError, re.error) as error:
            raise InputError(
                f"time_format {form!r} is invalid ({error}); use strptime codes"
            ) from error
        return seconds if re.search("ISO|%[djxc]", form) else _across_midnight(seconds)

    if time_format is not None or re.match(r"\d{4}[-/.]\d\d[-/.]\d\d|\d{8}T", first):
        return [read(time_format or "ISO8601")]
    # pandas finds no format for "11:59 PM", a year of two digits or a time without a date.
    shown = re.sub(r"\d+(:[\d:.]+ ?)[AP]M", r"10\1AM", first, flags=re.IGNORECASE)
    shown, short = re.subn(r"^(\w+([-/. ])\w+,?\2)\d\d\b(?!:)", r"\g<1>1999", shown)
    shown = re.sub(r"^(?=\d+:)", "1999-12-31 ", shown)
    orders = (True,) if re.match(r"\d\d?\.\d\d?\.", first) else (False, True)  # 31.01.2024
    with warnings.catch_warnings(action="ignore"):  # pandas warns when only one order fits
        guesses = {guess_datetime_format(shown, dayfirst=order) for order in orders}
    forms = sorted(g.replace("%Y", "%y") if short else g for g in guesses if g) or ["ISO8601"]
    if shown.startswith("1999-12-31 "):
        return [read(forms[0].partition(" ")[2] or forms[0])]
    readings = [read(form) for form in forms]
    if short and "%m" in forms[0]:  # 26/03/13 has its year first if that makes the log shorter
        other = read(re.sub(r"%.(.)%..%y", r"%y\1%m\1%d", forms[0]))
        spans = [times.max() for times in readings if not np.isnan(times).any()]
        readings += [other] * bool(other.max() < min(spans, default=np.inf))
    return readings


def _across_midnight(clock: np.ndarray) -> np.ndarray:
    """Times of day as a running clock: a leap of over half a day against its run is a new day."""
    known, day = ~np.isnan(clock), 86_400
    steps = np.diff(clock[known])
    if steps.size and clock[known].max() < day:
        direction = -1 if np.median(steps) < 0 else 1
        clock = clock.copy()
        clock[known] += direction * day * np.r_[0, np.cumsum(direction * steps < -day / 2)]
    return clock


def _seconds(stamps: pd.Series) -> np.ndarray:
    return ((stamps - stamps.min()) / pd.Timedelta(seconds=1)).to_numpy(np.float64, na_value=np.nan)
