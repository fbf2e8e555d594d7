"""`Controller`: model-predictive control of a real plant, on a fitted model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from worldmodel import InputError, WorldModel
from worldmodel.common import PathLike, require_count, require_number, storage, threads_for, warn
from worldmodel.imagine import Limits, Predictor, Rates
from worldmodel_agents.control.estimator import Estimator
from worldmodel_agents.control.plant import Plant, Track, readings
from worldmodel_agents.control.program import solve

type Cost = Callable[[dict[str, np.ndarray]], np.ndarray]
"""From an array of values for each column's name, to an array of costs of the same shape."""

_BLOCKS = 10
"""The plan moves at so many steps, which lie further and further apart."""
_PROBE = 0.05
"""The step, in standard deviations, by which the plan's effects are measured."""
_MOVE_COST = 0.01
_DAMPING = 0.03
"""This share of that cost keeps the plan near the last, where the model was linearised."""
_SOFTNESS = 0.01
_FIRST_ITERATIONS = 3
_KIND = "controller"


class Status(NamedTuple):
    """What the controller knows after a step."""

    solved: bool = True
    """False if no plan was found, and the last action was held."""
    drifted: bool = False
    """Whether the model's recent errors are three times those on its data. If it lasts, refit."""
    missing: bool = False
    """Whether a reading was missing, and the model's prediction stood in for it."""


class Controller:
    """Offset-free model-predictive control. Call `step` once for each sample.

    Args:
        model: Fitted on the plant's data, with continuous actions.
        track: The outputs that follow setpoints, by name, or a dict of their weights. Errors are
            measured in the data's standard deviations.
        limits: `(low, high)` by name, where either may be None. An action never leaves its limits.
            An output is kept inside them as far as the model can tell.
        rates: The most that each named action may change in one step.
        cost: An economic cost for each step, in place of tracking or on top of it. It gets a dict
            of equally shaped arrays, one for each column, and gives an array of that shape.
        smoothness: The cost of moving an action. Higher values give calmer and slower control.
        horizon: The steps that a plan covers. None takes the model's settling time, from 12 to 80.
        confidence: Output limits are backed off by the model's interval at this level.
    """

    def __init__(
        self,
        model: WorldModel,
        track: Track = (),
        limits: Limits | None = None,
        rates: Rates | None = None,
        *,
        cost: Cost | None = None,
        smoothness: float = 1.0,
        horizon: int | None = None,
        confidence: float = 0.99,
    ) -> None:
        if not track and cost is None:
            raise InputError("The controller has no aim. Give track=[names] or cost=function.")
        require_number("smoothness", smoothness, positive=True)
        self.plant = plant = Plant(model, track, limits, rates)
        self.horizon = horizon = plant.horizon if horizon is None else horizon
        require_count("horizon", horizon, 2, 1000)
        self.status = Status()
        """After the last `step`."""

        self._times = np.unique(np.geomspace(1, 0.7 * horizon, _BLOCKS).round().astype(int) - 1)
        size, held = len(plant.move_unit), np.arange(horizon)[:, None] >= self._times
        self._effects = np.einsum("hb,ac->bahc", held, np.diag(plant.move_unit)).reshape(
            -1, horizon, size
        )
        """`(moves, H, A)`: what a unit of each move adds to the actions."""
        self._spans = np.diff(self._times, prepend=-1)
        weights = _MOVE_COST * smoothness * np.square(plant.strength) * plant.horizon
        self._move_costs = np.outer(1 / self._spans, weights).ravel()
        self._predict = Predictor(plant.model, len(self._effects) + 1, horizon)
        self._estimator = Estimator(plant)
        self._margins = plant.margins(confidence, horizon)
        self._cost, self._cost_unit = cost, 1.0
        if cost is not None:
            starts = plant.model.starts
            usual = self._costs(starts.seen, starts.actions[starts.usable])
            self._cost_unit = float(usual.std()) or 1.0
        self.reset()

    def reset(self) -> None:
        """Forget the past, as after the plant has been stopped."""
        self._inputs = np.full(self.plant.model.network.action_size, np.nan)
        self._plan = np.zeros((self.horizon, len(self.plant.move_unit)))

    def step(
        self, observation: Any, setpoint: Any = None, disturbances: Any = None, applied: Any = None
    ) -> Any:
        """The action to apply now. Rows may also be dicts by column name.

        Args:
            observation: The present reading. NaN, or None for all columns, marks a missing one.
            setpoint: A value for each tracked output, or rows of them for the steps to come, of
                which the last holds.
            disturbances: Their present values, or a forecast from now on. A NaN keeps the last one.
            applied: What the actuators really did with the last action. At the first call it is
                where they stand, and the controller takes over from there without a bump.
        """
        plant, model, estimator = self.plant, self.plant.model, self._estimator
        size, first = len(plant.move_unit), np.isnan(self._inputs).any()
        seen, done = present(model, observation, applied, first)
        if setpoint is not None and not plant.track:
            raise InputError("Nothing is tracked. Give Controller track=, or leave out setpoint.")
        targets = plant.setpoints(setpoint) if plant.track else np.zeros((1, 0))
        forecast = measured(model, disturbances, self._inputs[size:])
        ahead = np.arange(self.horizon)
        targets, forecast = (rows.take(ahead, 0, mode="clip") for rows in (targets, forecast))

        guess = plant.usual_action(seen) if first else self._inputs[:size]
        last, solved = np.where(np.isnan(done), guess, done), True
        with threads_for(1), np.errstate(all="ignore"):
            if first:
                estimator.start(seen, np.r_[last, forecast[0]], not np.isnan(done).any())
                self._plan[:] = last
            else:
                estimator.update(seen, np.r_[last, self._inputs[size:]])
            last = plant.constraints.confine(last, last)
            try:
                for _ in range(_FIRST_ITERATIONS if first else 1):
                    self._plan = self._improved(last, targets, forecast)
            except (np.linalg.LinAlgError, RuntimeError, ValueError) as error:
                if isinstance(error, InputError) and first:
                    raise
                warn(f"The controller found no plan, and holds its last action: {error}")
                self._plan[:], solved = last, False
        action = plant.constraints.confine(self._plan[0], last)
        self._inputs, self._plan = np.r_[action, forecast[0]], self._plan[np.r_[ahead[1:], -1]]
        self.status = Status(solved, estimator.drifted, bool(np.isnan(seen).any()))
        return model.action_codec.decode(action)

    def save_state(self, path: PathLike) -> None:
        """Write what the controller knows of the plant, in place of any earlier state there."""
        storage.write(path, _KIND, {}, self._arrays(), overwrite=True)

    def load_state(self, path: PathLike) -> None:
        """Go on from `save_state`. The controller must have the same model and horizon."""
        arrays = storage.read(path, _KIND)[1]
        if any(np.shape(arrays.get(name)) != ours.shape for name, ours in self._arrays().items()):
            raise InputError(f"{path} is another controller's. Use the same model and horizon.")
        self._estimator.restore(arrays)
        self._inputs, self._plan = arrays["inputs"].copy(), arrays["plan"].copy()

    def _arrays(self) -> dict[str, np.ndarray]:
        return self._estimator.arrays() | {"inputs": self._inputs, "plan": self._plan}

    def _improved(self, last: np.ndarray, targets: np.ndarray, forecast: np.ndarray) -> np.ndarray:
        """One Gauss-Newton step on the plan `(H, A)`. Each sample takes another."""
        plant, estimator, limits = self.plant, self._estimator, self.plant.constraints
        moves = (np.diff(self._plan[self._times], axis=0, prepend=[last]) / plant.move_unit).ravel()
        plan = last + np.tensordot(moves, self._effects, 1)
        plans = np.r_[[plan], plan + _PROBE * self._effects]
        inputs = np.concatenate([plans, np.tile(forecast, (len(plans), 1, 1))], -1)
        paths = self._predict(estimator.state, inputs, estimator.bias)
        slopes = (paths[1:] - paths[0]) / _PROBE  # (moves, H, D)
        still = paths[0] - np.tensordot(moves, slopes, 1)

        errors = ((still[:, plant.tracked] - targets) * plant.weights).ravel()
        effects = (slopes[..., plant.tracked] * plant.weights).reshape(len(moves), -1)
        damping = _DAMPING * self._move_costs
        hessian = effects @ effects.T + np.diag(self._move_costs + damping)
        gradient = effects @ errors - damping * moves
        if self._cost is not None:
            totals = self._costs(paths, inputs).sum(1) / self._cost_unit
            gradient += _MOVE_COST * (totals[1:] - totals[0]) / _PROBE

        levels = self._effects[:, self._times].reshape(len(moves), -1).T
        rate = np.outer(self._spans, np.minimum(limits.rate, limits.high - limits.low)).ravel()
        steps, count = np.diag(np.tile(plant.move_unit, len(self._times))), len(self._times)
        rows = [levels, -levels, steps, -steps]
        least = [
            np.tile(limits.low - last, count),
            np.tile(last - limits.high, count),
            -rate,
            -rate,
        ]
        softness, margins = [np.zeros(4 * len(moves))], self._margins * estimator.roughness
        for sign, side in (1, limits.floor), (-1, limits.ceiling):
            for column in np.flatnonzero(np.isfinite(side)):
                room = (limits.ceiling[column] - limits.floor[column]) / 2
                rows.append(sign * slopes[..., column].T)
                least.append(sign * (side - still)[:, column] + margins[:, column].clip(max=room))
                softness.append(np.full(self.horizon, _SOFTNESS * plant.scales.spread[column]))
        moves = solve(hessian, gradient, *map(np.concatenate, (rows, least, softness)))
        return last + np.tensordot(moves, self._effects, 1)

    def _costs(self, observations: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        assert self._cost is not None
        model = self.plant.model
        codecs = model.observation_codec, model.action_codec, model.disturbance_codec
        names = [name for codec in codecs for name in codec.names]
        columns = np.moveaxis(np.concatenate([observations, inputs], -1), -1, 0)
        costs = np.asarray(self._cost(dict(zip(names, columns, strict=True))), np.float64)
        if costs.shape != columns.shape[1:]:
            raise InputError(
                f"The cost has shape {costs.shape}. Give that of its columns, {columns.shape[1:]}."
            )
        return costs


def present(
    model: WorldModel, observation: Any, applied: Any, first: bool
) -> tuple[np.ndarray, np.ndarray]:
    """One flat observation and one flat action, with NaN for what is not known."""
    seen, done = (
        readings(model.observation_codec, observation),
        readings(model.action_codec, applied),
    )
    if len(seen) != 1 or len(done) != 1:
        raise InputError("step takes one observation, and one applied action. Give a single row.")
    if first and np.isnan(seen).any():
        raise InputError("The first observation has a missing reading. Begin with a whole one.")
    return seen[0], done[0]


def measured(model: WorldModel, disturbances: Any, last: np.ndarray) -> np.ndarray:
    """Flat rows of disturbances, in which a missing one is the `last` that was known."""
    codec = model.disturbance_codec
    if (disturbances is None) == bool(codec.size):
        wanted = codec.elements if codec.size else "none"
        raise InputError(f"The model's disturbances are {wanted}. Give step exactly those.")
    rows = readings(codec, disturbances)
    usual = model.preprocessor.scales.action_centre[model.action_codec.size :]
    return np.where(np.isnan(rows), np.where(np.isnan(last), usual, last), rows)
