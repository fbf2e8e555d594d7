"""How a table is read."""

import codecs
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

import numpy as np

from worldmodel.common import Positive, Settings
from worldmodel.common.errors import InputError

_LISTS = ("observations", "actions", "disturbances", "discrete", "missing")


@dataclass(frozen=True)
class TableOptions(Settings):
    """The columns to read and what they mean. A row holds an observation and the action on it."""

    observations: Sequence[str] = ()
    actions: Sequence[str] = ()
    disturbances: Sequence[str] = ()  # inputs that are measured, and not chosen
    reward: str | None = None
    episode: str | None = None  # rows with the same label form one record
    termination: str | None = None
    time: str | None = None  # numbers or stamps, used to order the rows and to find gaps
    tag: str | None = None  # in a table with one reading a row, the column that names it
    value: str | None = None  # and the column that holds it
    discrete: Sequence[str] | None = None  # columns of whole numbers; None finds on/off actions
    limits: Mapping[str, tuple[float | None, float | None]] = field(default_factory=dict)
    same_row_inputs: bool = False  # a row's action already acts on that row's observation
    reward_on_arrival: bool = False  # a row's reward belongs to the step that led to that row
    time_step: Positive | None = None  # the sampling interval; in seconds for stamps
    time_format: str | None = None  # a strptime format
    missing: Sequence[str] = ()  # further spellings of a missing value, such as -999
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8-sig"
    sheet: str | None = None

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """As `Settings.of`, where None is the default and one name may stand for a list."""
        given = {name: value for name, value in values.items() if value is not None}
        for name in given.keys() & _LISTS:
            listed = [given[name]] if np.isscalar(given[name]) else list(given[name])
            given[name] = list(map(str, listed)) if name == "missing" else listed
        if isinstance(limits := given.get("limits"), Mapping):
            given["limits"] = {
                name: tuple(None if side in (-math.inf, math.inf) else side for side in pair)
                if np.iterable(pair)
                else pair
                for name, pair in limits.items()
            }
        return super().of(given)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.observations:
            raise InputError("no observation columns are named; name them in `observations`")
        names = [*self.signals, *self.labels]
        for name in names:
            if not name.strip():
                raise InputError(f"{name!r} is not a column name; give names from the header")
            if names.count(name) > 1:
                raise InputError(f"column {name!r} is named twice; give each column one role")
        for name in (*self.limits, *(self.discrete or ())):
            if name not in (*self.observations, *self.inputs):
                raise InputError(
                    f"{name!r} has no role; `limits` and `discrete` take the names of "
                    "observations, actions and disturbances"
                )
            if np.greater(*self.bounds(name)):
                raise InputError(f"the limits of {name!r} are {self.limits[name]}; give low, high")
        if (self.tag or self.value) and not (self.tag and self.value and self.time):
            raise InputError("a table with one reading a row needs `tag`, `value` and `time`")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise InputError(
                f"unknown `encoding` {self.encoding!r}; give one such as utf-8"
            ) from None
        if self.delimiter is not None and (
            len(self.delimiter.encode()) != 1 or self.delimiter in '"\r\n'
        ):
            raise InputError(f"delimiter is {self.delimiter!r}; give one character, such as ';'")

    @property
    def inputs(self) -> list[str]:
        return [*self.actions, *self.disturbances]

    @property
    def signals(self) -> list[str]:
        """The names that stand for numbers."""
        single = (self.reward, self.termination)
        return [*self.observations, *self.inputs, *(name for name in single if name is not None)]

    @property
    def labels(self) -> list[str]:
        """The columns that are kept as they are written."""
        return [n for n in (self.episode, self.time, self.tag, self.value) if n is not None]

    @property
    def columns(self) -> list[str]:
        """The names to find in the header."""
        return self.labels if self.tag else [*self.signals, *self.labels]

    def bounds(self, name: str) -> tuple[float, float]:
        """A column's declared limits, which are infinite where there is none."""
        low, high = self.limits.get(name, (None, None))
        return -math.inf if low is None else low, math.inf if high is None else high

    def to_json(self) -> dict[str, Any]:
        values = {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self).items()}
        return values | {"limits": {name: list(pair) for name, pair in self.limits.items()}}
