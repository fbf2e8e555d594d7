"""The imagined episodes of a `Tracking` task."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from worldmodel import InputError, State
from worldmodel.data import Codec
from worldmodel.imagine import Disturbances, Transition, clip_gradients, start_states
from worldmodel_agents.control.tracking import Recall, Tracking
from worldmodel_agents.sb3.vec_env import ImaginedVecEnv

_HOLDS, _EPISODE = 2, 5
"""In horizons: how long a setpoint or a load lasts on average, and an episode."""
_LOAD, _GAIN_ERROR = 0.3, 0.2
_FINE = 0.03
"""The cost is the error's size, rounded off below this many standard deviations."""
_MOVE_COST, _LIMIT_COST = 0.2, 10.0


class TrackingSimulator:
    """As `Simulator`, with the task's observations, moves and rewards."""

    differentiable = True

    @torch.no_grad()
    def __init__(self, task: Tracking, num_envs: int) -> None:
        self.task, self.num_envs, self.model = task, num_envs, task.model
        self.codec, self.action_codec = Codec(task.observation_space), Codec(task.action_space)
        self.horizon = _EPISODE * task.plant.horizon
        model, plant, floats = self.model, task.plant, self.model.preprocessor.floats
        self._pool, self._places = start_states(model, model.dynamics(), "anywhere")
        self._logged = floats(np.concatenate(model.starts.actions))
        self._disturbances = Disturbances(model, num_envs, None)
        margins = plant.margins(0.99, plant.horizon)[-1]
        sides = plant.constraints.floor + margins, plant.constraints.ceiling - margins
        self._sides, self._weights = [floats(side) for side in sides], floats(plant.weights)
        self._setpoints = floats(model.starts.seen.clip(*sides)[:, plant.tracked])
        self._move_costs = floats(_MOVE_COST * plant.strength / plant.move_unit)
        self._elapsed, self._rng = np.zeros(num_envs, int), np.random.default_rng()
        self._state = State(*(part.clone() for part in self._pool.rows([0] * num_envs)))
        self._recall = Recall(*(torch.zeros(num_envs, size) for size in task.sizes))
        self._setpoint = torch.zeros(num_envs, len(plant.track))
        self._load, self._gain = torch.zeros(2, num_envs, len(task.reach))
        self._seen = torch.zeros(num_envs, self.codec.size)

    @property
    def observations(self) -> np.ndarray:
        return self._seen.numpy().copy()

    def seed(self, rng: np.random.Generator) -> None:
        self._rng = rng

    def infos(self) -> dict[str, np.ndarray]:
        return {}

    @torch.no_grad()
    def reset(
        self, mask: np.ndarray | None = None, options: Mapping[str, Any] | None = None
    ) -> None:
        if options:
            raise InputError("A tracking task takes no options at a reset. Leave them out.")
        rows = np.arange(self.num_envs) if mask is None else np.flatnonzero(mask)
        picked = self._rng.integers(len(self._places), size=len(rows))
        for ours, pool in zip(self._state, self._pool, strict=True):
            ours[:, rows] = pool[:, picked]
        self._disturbances.places[rows], self._elapsed[rows] = self._places[picked], 0
        self._gain[rows] = 1 + _GAIN_ERROR * self._uniform(len(rows))
        self._redraw(*[self._elapsed == 0] * 2)
        observation = self.model.units.denormalise(
            self._state.history[0, rows, : self.model.network.size]
        )
        action = self._logged[self._places[picked], : len(self.task.reach)]
        action, measured = (
            self.task.plant.constraints.confine(action, action),
            self._measured(1)[rows, 0],
        )
        recall = self.task.begin(observation, action, measured)
        self._seen[rows], recall = self.task.see(
            recall, observation, self._setpoint[rows], measured
        )
        for ours, theirs in zip(self._recall, recall, strict=True):
            ours[rows] = theirs

    @torch.no_grad()
    def step(self, moves: np.ndarray) -> Transition:
        given = torch.as_tensor(moves, dtype=torch.float32).clamp(-1, 1)
        state, recall, rewards, observation = self._run(lambda _: given, 1)
        self._state, self._elapsed = State(*(part.clone() for part in state)), self._elapsed + 1
        self._redraw(*(self._rng.random((2, self.num_envs)) * _HOLDS * self.task.plant.horizon < 1))
        self._seen, self._recall = self.task.see(
            recall, observation, self._setpoint, self._measured(1)[:, 0]
        )
        never = np.zeros(self.num_envs, bool)
        return Transition(
            self.observations, rewards[:, 0].numpy(), never, self._elapsed >= self.horizon
        )

    def look_ahead(self, policy: Callable[[Tensor], Tensor], steps: int) -> tuple[Tensor, ...]:
        _, recall, rewards, observation = self._run(policy, steps)
        measured = self._measured(steps + 1)[:, -1]
        seen, _ = self.task.see(recall, observation, self._setpoint, measured)
        return seen, rewards, torch.zeros_like(rewards)

    def _run(
        self, policy: Callable[[Tensor], Tensor], steps: int
    ) -> tuple[State, Recall, Tensor, Tensor]:
        """The state, the loop, the rewards `(N, steps)` and the outputs after a few steps."""
        task, units, recall = self.task, self.model.units, self._recall
        measured, actions = self._measured(steps), [recall.action]
        centre = units.action_centre[: len(task.reach)]

        def loop(observation: Tensor) -> Tensor:
            nonlocal recall
            seen, h = self._seen, len(actions) - 1
            if h:
                seen, recall = task.see(recall, observation, self._setpoint, measured[:, h])
            recall = task.act(recall, policy(seen))
            actions.append(recall.action)
            return centre + self._gain * (recall.action - centre) + self._load

        future = self.model.rollout(
            self._state,
            loop,
            sample=True,
            steps=steps,
            disturbances=measured,
            seed=int(self._rng.integers(2**31)),
            split=not self.num_envs % self.model.network.members,
        )
        clip_gradients(future)
        outputs = future.observations
        errors = (outputs[..., task.plant.tracked] - self._setpoint[:, None]) * self._weights
        moves = torch.stack(actions, 1).diff(dim=1) * self._move_costs
        beyond = (outputs - outputs.clamp(*self._sides)).abs() / units.spread
        costs = _size(errors) + _size(moves) + _LIMIT_COST * beyond.sum(-1)
        return future.state, recall, -costs, outputs[:, -1]

    def _redraw(self, setpoints: np.ndarray, loads: np.ndarray) -> None:
        """New setpoints and new loads, in the rows that the two masks mark."""
        picked = self._rng.integers(len(self._setpoints), size=setpoints.sum())
        self._setpoint[setpoints] = self._setpoints[picked]
        unit = self.model.units.action_spread[: len(self.task.reach)]
        self._load[loads] = _LOAD * unit * self._uniform(int(loads.sum()))

    def _uniform(self, rows: int) -> Tensor:
        return torch.from_numpy(self._rng.uniform(-1, 1, (rows, len(self.task.reach)))).float()

    def _measured(self, steps: int) -> Tensor:
        """`(N, steps, columns)`: the disturbances from now on."""
        rows = [self._disturbances.at(self._elapsed + h) for h in range(steps)]
        return torch.from_numpy(np.stack(rows, 1)).float()


def _size(values: Tensor) -> Tensor:
    return ((values.square() + _FINE**2).sqrt() - _FINE).sum(-1)


class TrackingVecEnv(ImaginedVecEnv):
    """A `Tracking` task as an SB3 `VecEnv`."""

    def __init__(self, task: Tracking, num_envs: int) -> None:
        self._open(TrackingSimulator(task, num_envs))
