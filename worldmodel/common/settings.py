"""Settings that check themselves, and the same checks for single arguments."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import fields
from functools import cache
from numbers import Integral, Real
from typing import Annotated, Any, Self, cast, get_type_hints

import numpy as np
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from worldmodel.common.errors import InputError

type Count = Annotated[int, Field(ge=1)]
type Positive = Annotated[float, Field(gt=0)]
type NonNegative = Annotated[float, Field(ge=0)]

_STRICT = ConfigDict(strict=True, allow_inf_nan=False, arbitrary_types_allowed=True)


class Settings:
    """The base of a dataclass whose fields pydantic checks against their annotations."""

    def __post_init__(self) -> None:
        for name, adapter in _adapters(cast(Any, type(self))).items():
            value = getattr(self, name)
            if isinstance(value, np.generic):
                object.__setattr__(self, name, value := value.item())
            try:
                adapter.validate_python(value)
            except ValidationError as error:
                wanted = (each["msg"].removeprefix("Input should be ") for each in error.errors())
                raise InputError(
                    f"{name} must be {' or '.join(dict.fromkeys(wanted))}, not {value!r}."
                ) from None

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Settings from a user's keywords. An unknown one is refused by name."""
        for name in values:
            require_choice("A setting", name, _adapters(cast(Any, cls)))
        return cls(**values)


@cache
def _adapters(kind: Any) -> dict[str, TypeAdapter[Any]]:
    hints = get_type_hints(kind, include_extras=True)
    return {each.name: TypeAdapter(hints[each.name], config=_STRICT) for each in fields(kind)}


def require_count(name: str, value: object, low: int, high: float = math.inf) -> None:
    """Refuse anything but a whole number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        limits = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
        raise InputError(f"{name} must be a whole number {limits}, not {value!r}.")


def require_number(name: str, value: object, *, positive: bool = False) -> None:
    """Refuse anything but a finite number that is not negative."""
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf or (positive and value == 0):
        kind = "a positive number" if positive else "zero or a positive number"
        raise InputError(f"{name} must be {kind}, not {value!r}.")


def require_choice(name: str, value: object, choices: Iterable[str]) -> None:
    """Refuse anything but one of `choices`."""
    choices = list(choices)
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def require_ensemble(members: int) -> None:
    """Refuse to measure the disagreement of a single member."""
    if members < 2:
        raise InputError("Disagreement needs an ensemble. Fit with members=2 or more.")
