"""Step responses: what each output does after one input steps, and the others are held."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from worldmodel.common.errors import InputError
from worldmodel.common.settings import require_choice
from worldmodel.model.forecast import Forecast, element_of
from worldmodel.model.rollout import TensorModel
from worldmodel.model.support import Support
from worldmodel.reports import format_value, text_table

_SETTLED = 0.05
"""A response has settled once it stays this close to its last value, as a share of its peak."""
_CONTEXT = 32


@dataclass(frozen=True, eq=False, repr=False)
class StepResponse:
    """From each of A inputs to each of D outputs, over H steps, in the data's units.

    Times are in the unit of a table's time column (seconds for stamps), or else in steps.
    """

    inputs: list[str]
    outputs: list[str]
    sizes: np.ndarray
    """`(A,)`: by how much each input steps, at time 0."""
    times: np.ndarray
    """`(H,)`."""
    change: np.ndarray
    """`(A, H, D)`: the expected output, less what it would have been without the step."""
    lower: np.ndarray
    upper: np.ndarray
    """The interval of a real step test, less the same."""
    gain: np.ndarray
    """`(A, D)`: the last change, for each unit of the input."""
    dead_time: np.ndarray
    """`(A, D)`: where the steepest tangent of the first rise meets zero. NaN if nothing moves."""
    settling_time: np.ndarray
    """`(A, D)`: from when it stays within 5% of its peak of the last value, or else NaN."""
    strength: np.ndarray
    """`(A, D)`: the largest change, in the output's standard deviations."""

    HEADER = ("Input", "Step", "Output", "Gain", "Band", "Dead time", "Settling time")

    def strongest(self) -> list[tuple[int, int]]:
        """Each pair of an input's and an output's number, by falling `strength`."""
        return sorted(np.ndindex(*self.strength.shape), key=lambda pair: -self.strength[pair])

    def row(self, i: int, d: int) -> list[object]:
        """The figures from input `i` to output `d`, under `HEADER`."""
        ends = sorted(end[i, -1, d] / self.sizes[i] for end in (self.lower, self.upper))
        pair = self.inputs[i], self.sizes[i], self.outputs[d]
        band = " to ".join(map(format_value, ends))
        return [*pair, self.gain[i, d], band, self.dead_time[i, d], self.settling_time[i, d]]

    def __repr__(self) -> str:
        rows = [self.HEADER, *(self.row(*pair) for pair in np.ndindex(self.gain.shape))]
        return text_table(rows)


def step_response(
    model: TensorModel,
    support: Support,
    history: tuple[np.ndarray, np.ndarray] | None,
    steps: int,
    sizes: dict[str, float] | Sequence[str] | None,
    interval: tuple[float, int, torch.Generator],
) -> StepResponse:
    """After one flat `history` of observations and inputs, or else after a typical one."""
    scales, codec = model.preprocessor.scales, model.observation_codec
    names = [*model.action_codec.names, *model.disturbance_codec.names]
    wanted = names if sizes is None else list(sizes)
    if not wanted:
        raise InputError("A step response needs an input. Fit a model with actions, and name one.")
    for name in wanted:
        require_choice("An input", name, names)
    context, past = history or _typical_history(model)
    held = past[0, -1] if history and past.shape[1] else _usual_inputs(model)
    chosen = [names.index(name) for name in wanted]
    change = _default_sizes(model, support, held)[chosen]
    if isinstance(sizes, dict):
        change = np.array(list(sizes.values()), float)
        if not (np.isfinite(change) & (change != 0)).all():
            raise InputError(f"Each step's size must be finite and not 0, unlike in {sizes}.")
    stepped = np.tile(held.astype(float), (len(chosen) + 1, 1))
    for row, (i, size) in enumerate(zip(chosen, change, strict=True), 1):
        stepped[row, i] += size
        for start, stop in model.action_codec.one_hot:
            if start <= i < stop:  # a category steps from the held one to this one
                stepped[row, start:stop] = np.arange(start, stop) == i
    inputs = np.concatenate([past.repeat(len(stepped), 0), stepped[:, None].repeat(steps, 1)], 1)
    forecast = Forecast(model, context.repeat(len(stepped), 0), inputs)
    numeric = np.bincount(element_of(codec))[element_of(codec)] == 1
    ends = (end[..., element_of(codec)] for end in forecast.intervals(support, *interval))
    middle, lower, upper = (
        (path[1:] - forecast.expected[0])[..., numeric] for path in (forecast.expected, *ends)
    )
    step_time = float((model.table or {}).get("time_step") or 1)
    dead, settling = _timing(middle / scales.spread[numeric])
    return StepResponse(
        inputs=wanted,
        outputs=[name for name, kept in zip(codec.names, numeric, strict=True) if kept],
        sizes=change,
        times=step_time * np.arange(1, steps + 1),
        change=middle,
        lower=lower,
        upper=upper,
        gain=middle[:, -1] / change[:, None],
        dead_time=step_time * dead,
        settling_time=step_time * settling,
        strength=np.abs(middle).max(1) / scales.spread[numeric],
    )


def _typical_history(model: TensorModel) -> tuple[np.ndarray, np.ndarray]:
    """The carried stretch of data that ends nearest to the mean observation."""
    starts, scales = model.starts, model.preprocessor.scales
    distance = np.square(scales.normalise(starts.observations[:, :-1])).sum(-1)
    run, step = np.unravel_index(np.where(starts.usable, distance, np.inf).argmin(), distance.shape)
    first = max(step - _CONTEXT - model.preprocessor.lags, 0)
    return starts.observations[None, run, first : step + 1], starts.actions[None, run, first:step]


def _usual_inputs(model: TensorModel) -> np.ndarray:
    """The mean of each input, or its most common value if it is discrete."""
    codec, held = model.action_codec, model.preprocessor.scales.action_centre.copy()
    if codec.size:
        own = held[: codec.size]
        own[:] = codec.encode(codec.decode(own[None]), 1)[0]
    return held


def _default_sizes(model: TensorModel, support: Support, held: np.ndarray) -> np.ndarray:
    """A standard deviation, towards the side where the data has more room, and 1 if discrete."""
    codec, scales = model.action_codec, model.preprocessor.scales
    low, high, magnitude = (x[-len(held) :] for x in (support.low, support.high, support.magnitude))
    room = np.maximum(high - held, held - low)
    size = np.where(high > low, np.minimum(scales.action_spread, room), 0.1 * magnitude)
    size *= np.where(high - held >= 0.99 * np.minimum(size, held - low), 1, -1)
    whole = np.flatnonzero(codec.integer)
    size[whole] = np.sign(size[whole]) * np.ceil(np.abs(size[whole]))
    for start, stop in codec.one_hot:
        size[start:stop] = 1
    return size


def _timing(change: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The dead time and the settling time in steps, of `(A, H, D)` changes in deviations."""
    path = np.pad(change, ((0, 0), (1, 0), (0, 0)))
    size, steps = np.abs(path), change.shape[1]
    peak = size.max(1, keepdims=True)
    rising = np.logical_and.accumulate(size[:, :-1] < 0.5 * peak, 1)
    slope = np.where(rising, np.diff(size, axis=1), 0)
    steepest = slope.argmax(1, keepdims=True)
    height, rise = (np.take_along_axis(x, steepest, 1) for x in (size, slope))
    dead = (steepest - height / np.maximum(rise, 1e-12)).clip(0)
    outside = np.abs(path - path[:, -1:]) > _SETTLED * peak
    settling = steps + 1 - outside[:, ::-1].argmax(1, keepdims=True)
    moves = peak > 1e-4
    # Any curve ends at its last value, so it must have stayed there for a while.
    settled = moves & (settling <= 0.75 * steps)
    return np.where(moves, dead, np.nan)[:, 0], np.where(settled, settling, np.nan)[:, 0]
