"""`Tracking`: following setpoints, as a task that an SB3 policy can learn in imagination."""

from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from worldmodel import InputError, WorldModel
from worldmodel.imagine import Limits, Rates
from worldmodel_agents.control.plant import Plant, Track

_PACES = 0.5, 0.2, 0.06
"""The policy sees how each signal stands against running means that follow it at these rates."""
_REACH = 0.25
"""The largest move of an action that has no rate limit, as a share of its range."""
_WINDUP = 1.0
_LIMIT = 10.0


class Recall(NamedTuple):
    """What the policy's loop keeps from step to step, in the data's units. Each is `(B, ·)`."""

    action: Tensor
    integral: Tensor
    means: Tensor


class Tracking:
    """A task for `train_offline`, whose arguments are those of `Controller`.

    Its episodes draw setpoints and disturbances from the data, and add an unmeasured load and an
    error in gain to the actions. The policy sees the error, the integrated error, the setpoint, the
    outputs, the last action, the disturbances, and how the last three have lately moved. It chooses
    a move from -1 to 1 for each action, where 1 is the rate limit.
    """

    def __init__(
        self,
        model: WorldModel,
        track: Track,
        limits: Limits | None = None,
        rates: Rates | None = None,
    ) -> None:
        if not track:
            raise InputError("Nothing is tracked. Name an output in track.")
        self.plant = plant = Plant(model, track, limits, rates)
        self.model, constraints, scales = plant.model, plant.constraints, plant.scales
        self.settings = {"track": plant.track} | constraints.given
        centre = np.r_[scales.centre, scales.action_centre]
        spread = np.r_[scales.spread, scales.action_spread]
        reach = np.where(
            constraints.rate < np.ptp([constraints.low, constraints.high], axis=0),
            constraints.rate,
            _REACH * (constraints.high - constraints.low),
        )
        self._centre, self._spread, self.reach = map(torch.from_numpy, (centre, spread, reach))
        self._tracked = torch.from_numpy(plant.tracked)
        self._paces = torch.tensor(_PACES).repeat_interleave(len(centre))
        self.sizes = [len(reach), len(plant.track), len(self._paces)]
        """Of the parts of a `Recall`."""
        seen = 3 * len(plant.track) + len(centre) + len(self._paces)
        self.observation_space = spaces.Box(-_LIMIT, _LIMIT, (seen,), np.float32)
        self.action_space = spaces.Box(-1, 1, reach.shape, np.float32)

    def begin(self, observation: Tensor, action: Tensor, disturbances: Tensor) -> Recall:
        """The loop of a plant that has been at rest."""
        means = torch.cat([observation, action, disturbances] * len(_PACES), 1)
        return Recall(action, 0 * observation[:, self._tracked], means)

    def see(
        self, recall: Recall, observation: Tensor, setpoint: Tensor, disturbances: Tensor
    ) -> tuple[Tensor, Recall]:
        """What the policy reads, and the loop after this sample."""
        centre, spread = self._centre.to(observation), self._spread.to(observation)
        signals = torch.cat([observation, recall.action, disturbances], 1)
        error = (setpoint - observation[:, self._tracked]) / spread[self._tracked]
        # Only small errors are integrated in full, so that a new setpoint winds nothing up.
        gathered = recall.integral + (5 * error).tanh() / self.plant.horizon
        integral, repeated = gathered.clamp(-_WINDUP, _WINDUP), signals.repeat(1, len(_PACES))
        parts = (
            (5 * error).float().asinh().to(error),
            integral,
            (setpoint - centre[self._tracked]) / spread[self._tracked],
            (signals - centre) / spread,
            2 * (repeated - recall.means) / spread.repeat(len(_PACES)),
        )
        means = recall.means + self._paces.to(observation) * (repeated - recall.means)
        return torch.cat(parts, 1).clamp(-_LIMIT, _LIMIT).float(), Recall(
            recall.action, integral, means
        )

    def act(self, recall: Recall, move: Any) -> Recall:
        """The loop with its action moved, within the limits and rates."""
        wanted = recall.action + move * self.reach.to(recall.action)
        return recall._replace(action=self.plant.constraints.confine(wanted, recall.action))
