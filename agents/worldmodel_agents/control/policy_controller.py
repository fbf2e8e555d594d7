"""A policy that was trained on a `Tracking` task, in a real loop."""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm

from worldmodel_agents.control.controller import measured, present
from worldmodel_agents.control.tracking import Recall, Tracking


class PolicyController:
    """It has `Controller`'s `step` and `reset`. `run.controller()` makes one."""

    def __init__(self, task: Tracking, algorithm: BaseAlgorithm) -> None:
        self._task, self._algorithm = task, algorithm
        self.reset()

    def reset(self) -> None:
        """Forget the past."""
        self._recall: Recall | None = None
        self._observation = np.zeros(self._task.model.network.size)
        self._disturbances = np.full(self._task.model.disturbance_codec.size, np.nan)

    def step(
        self, observation: Any, setpoint: Any, disturbances: Any = None, applied: Any = None
    ) -> Any:
        """As `Controller.step`. It reads no preview, and a missing reading keeps its last value."""
        task, model, recall = self._task, self._task.model, self._recall
        seen, done = present(model, observation, applied, recall is None)
        target = task.plant.setpoints(setpoint)[0]
        self._observation = seen = np.where(np.isnan(seen), self._observation, seen)
        self._disturbances = measured(model, disturbances, self._disturbances)[0]
        guess = task.plant.usual_action(seen) if recall is None else recall.action[0].numpy()
        rows = seen, np.where(np.isnan(done), guess, done), target, self._disturbances
        outputs, last, targets, inputs = (torch.tensor(row[None]).double() for row in rows)
        recall = (
            task.begin(outputs, last, inputs) if recall is None else recall._replace(action=last)
        )
        features, recall = task.see(recall, outputs, targets, inputs)
        move, _ = self._algorithm.predict(features.numpy(), deterministic=True)
        self._recall = task.act(recall, torch.from_numpy(move))
        return model.action_codec.decode(self._recall.action[0].numpy())
