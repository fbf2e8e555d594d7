"""Follows the real plant in the model, and estimates what the model misses."""

from typing import Any

import numpy as np
import torch

from worldmodel import State
from worldmodel.imagine import Belief, Predictor, Tracker
from worldmodel_agents.control.plant import Plant

_GAINS = np.array([0.005, 0.02, 0.06, 0.2])[:, None]
_RECALL, _SHARPNESS = 0.1, 5.0
"""How quickly the filters' scores follow their errors, and how much the best one is favoured."""
_DRIFT_RECALL, _DRIFT = 0.02, 3.0
"""The plant has drifted once the last 50 or so errors are this many times those on the data."""


class Estimator:
    """The model's state, and a bias on each step's change that stands for unmeasured loads.

    The bias is the model's recent one-step error. At rest it therefore makes the model rest too,
    which is why the controller leaves no offset. Slow and quick filters estimate it side by side,
    and are weighted by how well they have lately predicted: quiet in noise, and quick after a load.
    """

    def __init__(self, plant: Plant) -> None:
        model = plant.model
        self._plant, self._tracker, self._ahead = plant, Tracker(model), Predictor(model, 1, 1)
        self.noise = _one_step_error(plant)
        self.state = plant.at_rest(*(rows[:1] for rows in plant.points))
        self.observation = np.zeros(model.network.size)
        self._biases, self._scores = np.zeros((2, len(_GAINS), model.network.size))
        self._surprise = np.ones(model.network.size)

    @property
    def bias(self) -> np.ndarray:
        weights = (self._scores.min(0) / self._scores) ** _SHARPNESS
        return (weights * self._biases).sum(0) / weights.sum(0)

    @property
    def roughness(self) -> np.ndarray:
        """By what factor the recent errors exceed those on the data, after the bias."""
        return np.sqrt(self._scores.min(0)).clip(min=1)

    @property
    def drifted(self) -> bool:
        return bool((self._surprise > _DRIFT**2).any())

    def start(self, observation: np.ndarray, inputs: np.ndarray, resting: bool) -> None:
        """Begin with no history. The plant is `resting` if the inputs are known to hold it."""
        self.state = self._plant.at_rest(observation[None], inputs[None])
        self.observation = observation
        self._biases[:] = (observation - self.expected(inputs)) * resting
        self._scores[:] = self._surprise[:] = 1

    def expected(self, inputs: np.ndarray) -> np.ndarray:
        """The next observation, without the bias."""
        return self._ahead(self.state, inputs[None, None], 0 * self.noise)[0, 0]

    def update(self, observation: np.ndarray, inputs: np.ndarray) -> None:
        """Take in the observation that `inputs` led to. Its NaNs are predicted."""
        expected, read = self.expected(inputs), ~np.isnan(observation)
        self.observation = np.where(read, observation, expected + self.bias)
        error = self.observation - expected
        missed = error - self._biases
        self._scores += read * _RECALL * (np.square(missed / self.noise) + 1e-2 - self._scores)
        self._biases += read * _GAINS * missed
        self._surprise += read * _DRIFT_RECALL * (np.square(error / self.noise) - self._surprise)
        self.state = self._tracker.update(Belief(self.state, inputs[None]), self.observation[None])

    def arrays(self) -> dict[str, Any]:
        """All that changes."""
        own = {"observation": self.observation, "biases": self._biases, "scores": self._scores}
        state = {name: part.contiguous().numpy() for name, part in self.state._asdict().items()}
        return own | state | {"surprise": self._surprise}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        self.state = State(*(torch.tensor(arrays[name]) for name in State._fields))
        self.observation, self._biases, self._scores, self._surprise = (
            arrays[name].copy() for name in ("observation", "biases", "scores", "surprise")
        )


@torch.no_grad()
def _one_step_error(plant: Plant) -> np.ndarray:
    """`(D,)`: the root mean square of the model's error on the samples that it carries."""
    model, starts = plant.model, plant.model.starts
    sequences = model.preprocessor.sequences(starts.observations, starts.actions)
    predicted = model.dynamics().observe(sequences)[0].mean.mean(0)
    errors = predicted.unflatten(0, (-1, len(starts.usable))).transpose(0, 1) - sequences.change
    size = np.sqrt(np.square(errors.numpy()[starts.usable]).mean(0)) * plant.scales.change
    return np.maximum(size, 1e-3 * plant.scales.spread)
