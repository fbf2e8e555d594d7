"""Forecasts from real contexts, and their intervals.

An interval reaches from the expected trajectory to the quantiles of random ones. Each side is then
scaled by a factor that the fit measured on held-out errors, and widened outside the data.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch

from worldmodel.data.spaces import Codec
from worldmodel.model.files import HORIZONS, LEVELS
from worldmodel.model.network import Step
from worldmodel.model.rollout import TensorModel
from worldmodel.model.support import Support

_LEAST_SIDE = 0.1
"""No side of an interval is shorter than this share of its whole width."""


class Forecast:
    """What follows flat `(B, C, D)` contexts under `(B, C - 1 + H, A)` inputs, in the data's units.

    A context may have NaN for missing readings.
    """

    def __init__(self, model: TensorModel, context: np.ndarray, inputs: np.ndarray) -> None:
        self.model, self.dynamics, self.scales = model, model.dynamics(), model.preprocessor.scales
        known, missing = context.shape[1] - 1, np.isnan(context)
        self.plan = inputs[:, known:]
        self._before = inputs[:, known - 1, None] if known else self.scales.action_centre
        self._normalised = model.preprocessor.floats(self.scales.normalise_actions(self.plan))
        # With nothing to predict them from, missing first readings take the earliest that there is.
        first = np.take_along_axis(context, missing.argmin(1)[:, None], 1)
        first = np.where(np.isnan(first), self.scales.centre, first)
        context = np.concatenate([first, context[:, 1:]], 1) if missing.any() else context
        latest = known - np.isnan(context)[:, ::-1].argmin(1)
        self.last = np.take_along_axis(context, latest[:, None], 1)
        """`(B, 1, D)`: each column's latest reading."""
        whole = int(np.logical_and.accumulate(~np.isnan(context).any((0, 2))).sum())
        self.state = model.warm(self.dynamics, context[:, :whole], inputs[:, : whole - 1])
        if whole <= known:
            later = torch.from_numpy(context[:, whole - 1 :].astype(np.float64))
            taken = torch.from_numpy(inputs[:, whole - 1 : known].astype(np.float64))
            actions, measured = taken.tensor_split([model.action_codec.size], -1)
            self.state = model.observe(later, actions, measured, state=self.state)

    def steps(self, generator: torch.Generator | None = None) -> Iterator[Step]:
        """Along the members' mean or, with a generator, along one random trajectory a row."""
        return self.model.run(self.dynamics, self.state, self._normalised.unbind(1), generator)

    def trajectory(self, generator: torch.Generator | None = None) -> np.ndarray:
        """`(B, H, D)`: the observations of `steps`."""
        size = self.model.network.size
        rows = [step.state.history[0, :, :size].clone() for step in self.steps(generator)]
        return self._flat(torch.stack(rows, 1))

    @cached_property
    def expected(self) -> np.ndarray:
        return self.trajectory()

    def members(self, steps: int | None = None) -> np.ndarray:
        """`(E, B, H, D)`: each member's own expected trajectory."""
        return self._flat(self.dynamics.roll(self.state, self._normalised[:, :steps]))

    def draws(self, samples: int, generator: torch.Generator) -> Iterator[np.ndarray]:
        """At each step, `(B, N, D)`: at least `samples` trajectories, shared among members."""
        network = self.model.network
        copies = -(-samples // network.members)
        state = self.state.repeated(copies)
        propagation = self.model.propagation(self.dynamics, generator, None)
        for each in self._normalised.unbind(1):
            state = self.dynamics.step(state, each.repeat_interleave(copies, 0), propagation).state
            x = state.history[..., : network.size].unflatten(1, (-1, copies))
            yield self._flat(x.transpose(0, 1).flatten(1, 2))

    def departures(self, support: Support, path: np.ndarray) -> np.ndarray:
        """`Support.departures` of a trajectory, each step of which begins where the last ended."""
        begins = np.concatenate([self.last, path[:, :-1]], 1)
        return support.departures(self._before, self.plan, begins)

    def intervals(
        self, support: Support, level: float, samples: int, generator: torch.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends, each `(B, H, elements)` in the codec's packed form."""
        codec, scales = self.model.observation_codec, self.scales
        point = codec.contract(self.expected)
        each = zip(point.swapaxes(0, 1), self.draws(samples, generator), strict=True)
        reach = np.stack([sides(self.model, *pair, level) for pair in each], 2)
        reach *= _factors(self.model.calibration, level, point.shape[1])
        wider = support.widening(self.departures(support, self.expected))
        low = np.maximum(point - reach[0], packed(codec, scales.low, -np.inf))
        high = np.minimum(point + reach[1], packed(codec, scales.high, np.inf))
        floor = packed(codec, np.where(scales.low == 0, 0, -np.inf), -np.inf)
        wider = packed(codec, wider, wider.max(-1, keepdims=True))
        low, high = np.maximum(low - wider, floor), high + wider
        return tuple(np.where(codec.packed_whole, end.round(), end) for end in (low, high))

    def _flat(self, x: torch.Tensor) -> np.ndarray:
        """`(..., B, ·, D)` in the data's units. Rounding must not take a count below zero."""
        flat = self.scales.denormalise(x.numpy(force=True)).clip(self.scales.low)
        return np.where(self.scales.moves, flat, self.last)


def sides(model: TensorModel, point: np.ndarray, draws: np.ndarray, level: Any) -> np.ndarray:
    """`(2, *level.shape, B, elements)`: how far flat `draws` reach below and above `point`."""
    codec, tails = model.observation_codec, 0.5 + np.multiply.outer([-0.5, 0.5], level)
    low, high = np.quantile(codec.contract(draws), tails, axis=1, method="weibull")
    scales = model.preprocessor.scales
    grain = packed(codec, np.where(scales.discrete, 0.4, 1e-7 * scales.spread) * scales.moves, 0.4)
    return np.maximum([point - low, high - point], np.maximum(_LEAST_SIDE * (high - low), grain))


def element_of(codec: Codec) -> np.ndarray:
    """`(D,)`: the packed column that each flat one belongs to."""
    return np.repeat(np.arange(len(codec.widths)), codec.widths)


def packed(codec: Codec, values: np.ndarray, category: Any = None) -> np.ndarray:
    """`values` at each packed column's first flat one. A category takes `category`, if given."""
    if not codec.one_hot:
        return values
    _, first, widths = np.unique(element_of(codec), return_index=True, return_counts=True)
    taken = values[..., first]
    return taken if category is None else np.where(widths > 1, category, taken)


def _factors(calibration: np.ndarray | None, level: float, steps: int) -> np.ndarray | float:
    """`(H, elements)`. Past the calibrated levels and horizons, the nearest factor holds."""
    if calibration is None:
        return 1.0

    def weights(at: Any, knots: Any) -> np.ndarray:
        return np.array([np.interp(at, knots, row) for row in np.eye(len(knots))]).T

    by_horizon = np.tensordot(weights(level, LEVELS), np.log(calibration), 1)
    return np.exp(weights(np.log(np.arange(steps) + 1), np.log(HORIZONS)) @ by_horizon)
