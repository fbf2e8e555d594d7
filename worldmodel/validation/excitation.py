"""What keeps a closed loop going for any number of steps: real actions, and restarts."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from worldmodel.fitting.dataset import Dataset
from worldmodel.model.model import WorldModel
from worldmodel.model.network import Dynamics, State
from worldmodel.model.trace import Trace
from worldmodel.validation.windows import ForecastWindows

_RESTARTS = 256


class Excitation:
    """Runs that start from real contexts, and take the data's actions in order, round and round."""

    def __init__(
        self,
        model: WorldModel,
        dynamics: Dynamics,
        dataset: Dataset,
        windows: ForecastWindows,
        runs: int,
        rng: np.random.Generator,
    ) -> None:
        self.model, self.dynamics, self.dataset, self.rng = model, dynamics, dataset, rng
        self.dtype = dynamics.network.linear.dtype
        chosen = windows.take(np.resize(rng.permutation(len(windows.valid)), runs))
        self.start = self._warm(*chosen.context)
        self._positions = chosen.steps[:, 0].copy()
        self._first_steps = rng.permutation(dataset.starts)[:_RESTARTS]
        self._first_states = self._warm(*dataset.raw(self._first_steps, 0))

    def actions(self, steps: int) -> Iterator[Tensor]:
        """The normalised actions `(runs, A)` of each step."""
        scales, actions = self.model.preprocessor.scales, self.dataset.rollouts.flat_inputs
        for _ in range(steps):
            flat = scales.normalise_actions(actions.take(self._positions % len(actions), 0))
            self._positions += 1
            yield torch.from_numpy(flat).to(self.dtype)

    def terminated(self, trace: Trace, change: Tensor) -> np.ndarray:
        """Draw which rows end their episode with this step."""
        if not self.model.terminates:
            return np.zeros(change.shape[1], bool)
        chance = self.dynamics.outcome(trace, change).logit.sigmoid().mean(0).numpy()
        return self.rng.random(len(chance)) < chance

    def restart(self, state: State, ended: np.ndarray) -> None:
        """Move the runs that `ended` marks to the start of a real episode, in place."""
        if ended.any():
            rows = np.flatnonzero(ended)
            picked = self.rng.integers(len(self._first_steps), size=len(rows))
            self._positions[rows] = self._first_steps[picked]
            for part, first in zip(state, self._first_states, strict=True):
                part[:, rows] = first[:, picked]

    def _warm(self, observations: np.ndarray, actions: np.ndarray) -> State:
        state = self.model.warm(Dynamics(self.model.network), observations, actions)
        return State(*(part.to(self.dtype) for part in state))
