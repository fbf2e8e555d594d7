"""What a control loop needs to know of a model: its columns, its limits and its time scales."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from worldmodel import InputError, State, WorldModel
from worldmodel.common import require_choice, require_number
from worldmodel.data import Codec
from worldmodel.imagine import Constraints, Limits, Rates, batch_axes

type Track = Sequence[str] | Mapping[str, float]
"""The names of the outputs that follow setpoints, or a dict of their weights."""

HORIZONS = 12, 80
_SETTLED = 0.85
"""By the default horizon, each input has shown this share of its largest effect."""
_FELT = 0.25
_POINTS = 8


class Plant:
    """A model on the CPU, with the outputs to track and the constraints to keep."""

    def __init__(
        self, model: WorldModel, track: Track, limits: Limits | None, rates: Rates | None
    ) -> None:
        if not isinstance(model, WorldModel):
            raise InputError(f"Can't control a {type(model).__name__}. Give a fitted model.")
        outputs, inputs = model.observation_codec, model.action_codec
        if not inputs.size or inputs.packed_whole.any():
            raise InputError("This needs continuous actions. For discrete ones, use Planner.")
        track = [track] if isinstance(track, str) else track
        self.track = dict(track) if isinstance(track, Mapping) else dict.fromkeys(track, 1.0)
        for name, weight in self.track.items():
            require_choice("A name in track", name, outputs.names)
            require_number(f"The weight of {name!r}", weight, positive=True)
        self.model, self.scales = model.to("cpu"), model.preprocessor.scales
        self.constraints = Constraints(outputs, inputs, limits, rates)
        self.tracked = np.array([outputs.names.index(name) for name in self.track], int)
        self.weights = np.sqrt([*self.track.values()]) / self.scales.spread[self.tracked]
        """Turn each tracked output's error into weighted standard deviations."""
        self.move_unit = self.scales.action_spread[: inputs.size]

        logged = model.starts.actions[model.starts.usable]
        picked = np.linspace(0, len(logged) - 1, _POINTS).astype(int)
        self.points = model.starts.seen[picked], logged[picked]
        """Some observations from the data, and the inputs there."""
        responses = self._step_responses()
        if self.track:
            responses = responses[..., self.tracked] * self.weights
        else:
            responses = responses / self.scales.spread
        sizes = np.linalg.norm(responses, axis=-1)  # (A, steps)
        shown = np.maximum.accumulate(sizes, 1) / sizes.max(1, keepdims=True).clip(min=1e-12)
        self.horizon = int(np.clip((shown < _SETTLED).sum(1).max() + 1, *HORIZONS))
        self.reaction = int((shown < _FELT).sum(1).min()) + 1
        """The steps before a move is felt."""
        self.strength = np.sqrt(np.square(sizes[:, : self.horizon]).mean(1)).clip(min=1e-3)
        """The typical effect of each action's step by one `move_unit`, in weighted deviations."""

    def at_rest(self, observations: np.ndarray, inputs: np.ndarray) -> State:
        """The states of a plant that has long stood at `(B, D)` under inputs `(B, ·)`."""
        steps = self.model.preprocessor.lags + 8
        seen, taken = (np.repeat(rows[:, None], steps + 1, 1) for rows in (observations, inputs))
        return self.model.observe(torch.from_numpy(seen), *self.parts(taken[:, 1:]))

    def parts(self, inputs: np.ndarray) -> tuple[Tensor, ...]:
        """Flat inputs, as the actions and the disturbances."""
        return torch.from_numpy(inputs).tensor_split([self.model.action_codec.size], -1)

    def usual_action(self, observation: np.ndarray) -> np.ndarray:
        """The action that went with such an observation in the data."""
        starts, size = self.model.starts, self.model.action_codec.size
        distances = np.square((starts.seen - observation) / self.scales.spread).sum(1)
        near = np.argsort(distances)[: 1 + len(distances) // 50]
        return np.median(starts.actions[starts.usable][near, :size], 0).astype(np.float64)

    def setpoints(self, setpoint: Any) -> np.ndarray:
        """`(steps, tracked)` from a number, a row, rows from now on, or a dict of those by name."""
        count = len(self.track)
        try:
            if isinstance(setpoint, Mapping) and setpoint.keys() == self.track.keys():
                columns = np.broadcast_arrays(*(setpoint[name] for name in self.track))
                setpoint = np.stack(columns, -1)
            rows = np.asarray(setpoint, np.float64)
            rows = rows.reshape(-1, 1) if count == 1 and rows.ndim < 2 else np.atleast_2d(rows)
        except TypeError, ValueError:
            rows = np.zeros(0)
        if rows.shape[1:] != (count,) or not rows.size or not np.isfinite(rows).all():
            raise InputError(
                f"The setpoint must hold a finite number for each of {list(self.track)}: "
                "one row, or a row for each step from now on."
            )
        return rows

    @torch.no_grad()
    def _step_responses(self) -> np.ndarray:
        """`(A, steps, D)`: the median effect of a small step in each action, per `move_unit`."""
        observations, inputs = self.points
        size, share = len(self.move_unit), 0.3
        steps = np.eye(size + 1, inputs.shape[1], -1) * share * self.scales.action_spread
        plans = np.repeat((inputs[:, None] + steps).reshape(-1, 1, inputs.shape[1]), HORIZONS[1], 1)
        actions, measured = self.parts(plans)
        state = self.at_rest(observations, inputs).repeated(size + 1)
        paths = self.model.rollout(state, actions, disturbances=measured).observations
        paths = paths.unflatten(0, (-1, size + 1)).numpy()
        return np.median(paths[:, 1:] - paths[:, :1], 0) / share

    def margins(self, level: float, steps: int) -> np.ndarray:
        """`(steps, D)`: half the width of the model's intervals, up to when feedback can act."""
        model, starts = self.model, self.model.starts
        reach = min(self.reaction, steps, max(starts.actions.shape[1] // 2, 1))
        known = starts.actions.shape[1] - reach
        rows = np.argsort(~starts.usable[:, -1], kind="stable")[:_POINTS]
        actions, measured = np.split(starts.actions[rows], [model.action_codec.size], -1)
        with warnings.catch_warnings(action="ignore"):
            ends = model.intervals(
                model.observation_codec.decode(starts.observations[rows, : known + 1]),
                model.action_codec.decode(actions),
                level,
                samples=400,
                seed=0,
                disturbances=model.disturbance_codec.decode(measured) if measured.size else None,
            )
        low, high = (model.observation_codec.encode(end, 2) for end in ends)
        return np.median(np.abs(high - low) / 2, 0).take(np.arange(steps), 0, mode="clip")


def readings(codec: Codec, values: Any) -> np.ndarray:
    """Flat rows `(steps, ·)` from one member or several, or a dict by name. NaN is missing."""
    if values is None:
        return np.full((1, codec.size), np.nan)
    if isinstance(values, Mapping) and values.keys() == {*codec.elements}:
        columns = np.broadcast_arrays(*(np.asarray(values[name], float) for name in codec.elements))
        packed = np.atleast_2d(np.stack(columns, -1))
    else:
        series = len(codec.elements) == 1 and np.ndim(values) == 1
        leading = 1 if series else batch_axes(codec.space, values)
        packed = np.atleast_2d(codec.pack(values, leading, missing=True))
    codec.check(packed, missing=True)
    unread = np.isnan(packed)
    flat = codec.expand(np.where(unread, codec.packed_low, packed)) if codec.one_hot else packed
    return np.where(np.repeat(unread, codec.widths, 1), np.nan, flat)
