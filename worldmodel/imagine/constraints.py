"""Limits on actions, on their rates and on outputs, by the columns' names."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from torch import Tensor

from worldmodel.common.errors import InputError
from worldmodel.common.settings import require_choice, require_number
from worldmodel.data.spaces import Codec

type Limits = Mapping[str, Sequence[float | None]]
"""A column's name to its least and greatest value, either of which may be None."""
type Rates = Mapping[str, float]
"""An action's name to the most that it may change in one step."""

_ANY_RATE = 1e30
_INSIDE = 2e-7
"""Limits are kept by this share of an action's size, so that float32 can't round past them."""


class Constraints:
    """`low`, `high` and `rate` bound the flat actions; `floor` and `ceiling` the observations."""

    def __init__(
        self, observations: Codec, actions: Codec, limits: Limits | None, rates: Rates | None
    ) -> None:
        limits, rates = limits or {}, rates or {}
        self.given = {"limits": dict(limits), "rates": dict(rates)}
        self.floor, self.ceiling = np.tile([[-np.inf], [np.inf]], observations.size)
        self.low, self.high = actions.low.copy(), actions.high.copy()
        self.rate = np.full(actions.size, _ANY_RATE)
        if {*limits, *rates} & {*actions.names} and actions.packed_whole.any():
            raise InputError("Only continuous actions take limits and rates. Leave those out.")
        slack = _INSIDE * np.maximum(-actions.low, actions.high)
        for name, pair in limits.items():
            require_choice("A name in limits", name, [*observations.names, *actions.names])
            low, high = _sides(name, pair)
            if name in observations.names:
                column = observations.names.index(name)
                self.floor[column], self.ceiling[column] = low, high
                continue
            column = actions.names.index(name)
            self.low[column] = max(self.low[column], low + slack[column])
            self.high[column] = min(self.high[column], high - slack[column])
            if self.low[column] > self.high[column]:
                raise InputError(
                    f"The limits of {name!r} lie outside its range, {actions.low[column]:g} to "
                    f"{actions.high[column]:g}. Check their units."
                )
        for name, rate in rates.items():
            require_choice("A name in rates", name, actions.names)
            require_number(f"The rate of {name!r}", rate, positive=True)
            column = actions.names.index(name)
            self.rate[column] = max(rate - slack[column], 0)
        self.has_rates = bool(rates)
        self.has_outputs = bool(limits.keys() & {*observations.names})

    def __bool__(self) -> bool:
        return any(self.given.values())

    def confine(self, wanted: Any, last: Any) -> Any:
        """The allowed actions nearest to `wanted`, as arrays or tensors.

        A NaN in `last` frees the rate. Where `last` lies outside the limits, they come first.
        """
        bounds: Any = self.low, self.high, self.rate
        if isinstance(wanted, Tensor):
            last = wanted.where(last.isnan(), last)
            bounds = map(wanted.new_tensor, bounds)
        else:
            last = np.where(np.isnan(last), wanted, last)
        low, high, rate = bounds
        return wanted.clip(last - rate, last + rate).clip(low, high)


def _sides(name: str, pair: Any) -> tuple[float, float]:
    match pair:
        case [Real() | None as low, Real() | None as high]:
            sides = -np.inf if low is None else float(low), np.inf if high is None else float(high)
            if sides[0] < sides[1]:
                return sides
    raise InputError(
        f"The limits of {name!r} are {pair!r}. Give (low, high), in order; either may be None."
    )
