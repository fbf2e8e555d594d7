"""The model's state along real episodes."""

from typing import Any, NamedTuple

import numpy as np
import torch

from worldmodel.model.latents import latent
from worldmodel.model.model import WorldModel
from worldmodel.model.network import Dynamics, State


class Belief(NamedTuple):
    """What is known of B real episodes, once an action has been chosen in each."""

    state: Any  # a `State`, or None where only the actions are remembered
    actions: np.ndarray  # (B, A), flat. Any disturbances follow, or are taken to be at their mean


class Tracker:
    """Keeps a model's state in step with real observations."""

    @torch.no_grad()
    def __init__(self, model: WorldModel) -> None:
        self.model, self.dynamics = model, Dynamics(model.network)

    def __reduce__(self) -> tuple[type, tuple[WorldModel]]:
        return Tracker, (self.model,)

    @torch.no_grad()
    def update(
        self, belief: Belief | None, observations: np.ndarray, starts: np.ndarray | None = None
    ) -> State:
        """The state at flat observations `(B, D)`. Rows that `starts` marks forget their past."""
        if belief is None or len(belief.actions) != len(observations):
            return self._cold(observations)
        preprocessor = self.model.preprocessor
        usual = preprocessor.scales.action_centre[belief.actions.shape[1] :]
        step = (
            preprocessor.scales.normalise_actions(
                np.c_[belief.actions, np.tile(usual, (len(observations), 1))]
            ),
            preprocessor.scales.normalise(observations),
        )
        state = self.dynamics.follow(belief.state, *map(preprocessor.floats, step))
        if starts is not None and (rows := np.flatnonzero(starts).tolist()):
            for part, cold in zip(state, self._cold(observations[rows]), strict=True):
                part[:, rows] = cold
        return state

    def latent(self, state: State) -> np.ndarray:
        return latent(self.model.network, state).cpu().numpy()

    def _cold(self, observations: np.ndarray) -> State:
        none = np.zeros((len(observations), 0, self.model.network.action_size))
        return self.model.warm(self.dynamics, observations[:, None], none)
