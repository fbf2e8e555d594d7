"""How a table is read."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

from worldmodel.common.errors import InputError


@dataclass(frozen=True)
class TableOptions:
    """The columns to read and what they mean. A row holds an observation and the action on it."""

    observations: Sequence[str] = ()
    actions: Sequence[str] = ()
    reward: str | None = None
    episode: str | None = None  # rows with the same label form one record
    termination: str | None = None
    time: str | None = None  # numbers or stamps, used to order the rows and to find gaps
    same_row_inputs: bool = False  # a row's action already acts on that row's observation
    reward_on_arrival: bool = False  # a row's reward belongs to the step that led to that row
    time_step: float | None = None  # the sampling interval; in seconds for stamps
    time_format: str | None = None  # a strptime format
    missing: Sequence[str | float] = ()  # further spellings of a missing value, such as -999
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"

    @classmethod
    def of(cls, options: dict[str, Any]) -> TableOptions:
        known = [field.name for field in fields(cls)]
        if unknown := [name for name in options if name not in known]:
            raise InputError(f"unknown table option {unknown[0]!r}; use one of {', '.join(known)}")
        given = {name: value for name, value in options.items() if value is not None}
        for name in given.keys() & {"observations", "actions", "missing"}:
            value = given[name]
            given[name] = [value] if isinstance(value, str | int | float) else list(value)
        return cls(**given)

    def __post_init__(self) -> None:
        if not self.observations:
            raise InputError("no observation columns are named; name them in `observations`")
        for name in self.columns:
            if not isinstance(name, str) or not name.strip():
                raise InputError(f"{name!r} is not a column name; give names from the header")
            if self.columns.count(name) > 1:
                raise InputError(f"column {name!r} is named twice; give each column one role")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal is {self.decimal!r}; give '.' or ','")
        if self.delimiter is not None and (
            len(self.delimiter.encode()) != 1 or self.delimiter in '"\r\n'
        ):
            raise InputError(f"delimiter is {self.delimiter!r}; give one character, such as ';'")
        if self.time_step is not None and not 0 < self.time_step < math.inf:
            raise InputError(f"time_step is {self.time_step}; give a positive number")

    @property
    def columns(self) -> list[str]:
        single = (self.reward, self.termination, self.episode, self.time)
        return [*self.observations, *self.actions, *(name for name in single if name is not None)]

    def to_json(self) -> dict[str, Any]:
        return {
            key: list(value) if isinstance(value, tuple) else value
            for key, value in asdict(self).items()
        }
