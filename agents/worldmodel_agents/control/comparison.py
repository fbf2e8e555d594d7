"""A controller in imagination, beside what a log's own controller did."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from worldmodel import InputError, Rollouts
from worldmodel.reports import COLOURS, GREY, INK, Block, Chart, Section, Table, Text
from worldmodel_agents.control.controller import Controller
from worldmodel_agents.control.estimator import Estimator
from worldmodel_agents.control.plant import Plant

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_STEPS = 2000


@dataclass(frozen=True)
class Comparison:
    """One stretch of a log. Each pair holds the log's rows, and then the controller's."""

    plant: Plant
    setpoints: np.ndarray
    outputs: tuple[np.ndarray, np.ndarray]
    actions: tuple[np.ndarray, np.ndarray]

    @property
    def figures(self) -> dict[str, tuple[float, ...]]:
        """Each measure, for the log and for the controller."""
        plant, limits = self.plant, self.plant.constraints
        outputs, actions = np.array(self.outputs), np.array(self.actions)
        errors = np.abs(outputs[..., plant.tracked] - self.setpoints).mean(1)
        travels = np.abs(np.diff(actions, axis=1)).mean(1)
        found = {
            f"Mean absolute error of {n}": e for n, e in zip(plant.track, errors.T, strict=True)
        }
        names = plant.model.action_codec.names
        found |= {f"Mean move of {n}": t for n, t in zip(names, travels.T, strict=True)}
        if limits.has_outputs:
            outside = (outputs < limits.floor) | (outputs > limits.ceiling)
            found["Steps outside the output limits, %"] = 100 * outside.any(2).mean(1)
        return {name: tuple(pair.tolist()) for name, pair in found.items()}

    def __str__(self) -> str:
        return "\n".join(
            f"{name}: {logged:.3g} in the log, {imagined:.3g} imagined"
            for name, (logged, imagined) in self.figures.items()
        )

    def blocks(self) -> list[Block]:
        """For a page."""
        plant, limits = self.plant, self.plant.constraints
        bounded = np.flatnonzero(np.isfinite(limits.floor) | np.isfinite(limits.ceiling))
        charts = [
            Chart(
                plant.model.observation_codec.names[c], partial(self._output, c), "step", wide=True
            )
            for c in dict.fromkeys([*plant.tracked, *bounded])
        ] + [
            Chart(name, partial(_draw, self.actions, column), "step", wide=True)
            for column, name in enumerate(plant.model.action_codec.names)
        ]
        method = (
            f"Both face the same {len(self.setpoints):,} steps of setpoints and disturbances. The "
            "imagined plant is the model plus its errors on the log, which replay its noise and "
            "unmeasured loads. The controller plans with the same model, so its figures are "
            "estimates, and flatter it where the model is wrong."
        )
        rows = [[name, *pair] for name, pair in self.figures.items()]
        table = Table(["", "The log's controller", "Ours, imagined"], rows)
        return [table, Text(method, muted=True), Section("Step by step", charts)]

    def _output(self, column: int, axes: Axes) -> None:
        _draw(self.outputs, column, axes)
        for values in self.setpoints.T[self.plant.tracked == column]:
            axes.plot(values, ":", color=INK, lw=1, label="setpoint")
        for side in (self.plant.constraints.floor[column], self.plant.constraints.ceiling[column]):
            if np.isfinite(side):
                axes.axhline(side, color=COLOURS[1], lw=1, label="limit")


def _draw(pair: tuple[np.ndarray, np.ndarray], column: int, axes: Axes) -> None:
    axes.plot(pair[0][:, column], color=GREY, lw=1, label="log")
    axes.plot(pair[1][:, column], color=COLOURS[0], lw=1, label="ours, imagined")


def compare(controller: Controller, log: Rollouts, setpoints: Any) -> Comparison:
    """Replay the first 2,000 steps of a log's longest record, under a controller.

    `setpoints` is one row for all of the log, or a row for each of its steps. The controller is
    reset before and after.
    """
    plant, model = controller.plant, controller.plant.model
    for codec in (model.observation_codec, model.action_codec, model.disturbance_codec):
        codec.require_like(getattr(log, f"{codec.role}_codec"))
    targets, episode = plant.setpoints(setpoints), int(log.lengths.argmax())
    if len(targets) not in (1, log.steps) or log.lengths[episode] < 2:
        raise InputError(
            f"Got {len(targets)} setpoints for {log.steps} steps. Give 1, or one each."
        )
    steps = log.starts[episode] + np.arange(min(log.lengths[episode], _MOST_STEPS))
    targets, inputs = targets.take(steps, 0, mode="clip"), log.flat_inputs[steps].astype(np.float64)
    real = log.flat_observations[steps + episode].astype(np.float64)
    logged, measured = np.hsplit(inputs, [model.action_codec.size])

    follower, imagined = Estimator(plant), Estimator(plant)
    for each in (follower, imagined):
        each.start(real[0], inputs[0], resting=False)
    controller.reset()
    outputs, actions = [], [logged[0]]
    for t, target in enumerate(targets):
        outputs.append(imagined.observation)
        action = controller.step(
            model.observation_codec.decode(outputs[-1], clip=False),
            [target],
            model.disturbance_codec.decode(measured[t], clip=False) if measured.size else None,
            model.action_codec.decode(actions[-1]),
        )
        actions.append(model.action_codec.encode(action, 0))
        if t + 1 < len(real):
            ours, error = (
                np.r_[actions[-1], measured[t]],
                real[t + 1] - follower.expected(inputs[t]),
            )
            follower.update(real[t + 1], inputs[t])
            imagined.update(imagined.expected(ours) + error, ours)
    controller.reset()
    return Comparison(plant, targets, (real, np.array(outputs)), (logged, np.array(actions[1:])))
