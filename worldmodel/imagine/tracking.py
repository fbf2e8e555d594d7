"""The model's state along real episodes, and the latent vector that a policy reads of it."""

from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn import functional as F

from worldmodel.model.model import WorldModel
from worldmodel.model.network import Dynamics, Network, State
from worldmodel.model.preprocessor import history_size

_LATENT_LAGS = 8
"""A latent vector has room for this many past steps, so that a refit never changes its size."""
_LATENT_LIMIT = 10.0


def latent(network: Network, state: State) -> Tensor:
    """`(B, L)`: the normalised observation, the latest steps and the first member's core."""
    room = history_size(network.size, network.action_size, _LATENT_LAGS)
    history, core = state.history[0, :, :room], state.core[0].flatten(1)[:, : network.core.width]
    parts = (
        F.pad(history, (0, room - history.shape[1])),
        F.pad(core, (0, network.core.width - core.shape[1])),
    )
    return torch.cat(parts, 1).nan_to_num().clamp(-_LATENT_LIMIT, _LATENT_LIMIT)


def latent_space(model: WorldModel) -> spaces.Box:
    network = model.network
    size = history_size(network.size, network.action_size, _LATENT_LAGS) + network.core.width
    return spaces.Box(-_LATENT_LIMIT, _LATENT_LIMIT, (size,), np.float32)


def follow(dynamics: Dynamics, state: State, action: Tensor, x: Tensor) -> State:
    """The state after actions `(B, A)` led to observations `(B, D)`, both normalised."""
    network = dynamics.network
    action, x = (part.expand(network.members, -1, -1) for part in (action, x))
    change = (x - state.history[..., : network.size]) / network.step_size.where(
        network.moves > 0, torch.inf
    )
    lags = dynamics.advance(state.history, action, change)[..., network.size :]
    return State(torch.cat([x, lags], -1), dynamics.predict(state, action)[1])


class Belief(NamedTuple):
    """What is known of B real episodes, once an action has been chosen in each."""

    state: State
    actions: np.ndarray  # (B, A), flat


class Tracker:
    """Keeps a model's state in step with real observations."""

    @torch.no_grad()
    def __init__(self, model: WorldModel) -> None:
        self.model, self.dynamics = model, Dynamics(model.network)

    @torch.no_grad()
    def update(
        self, belief: Belief | None, observations: np.ndarray, starts: np.ndarray | None = None
    ) -> State:
        """The state at flat observations `(B, D)`. Rows that `starts` marks forget their past."""
        if belief is None or len(belief.actions) != len(observations):
            return self._cold(observations)
        preprocessor = self.model.preprocessor
        step = (
            preprocessor.scales.normalise_actions(belief.actions),
            preprocessor.scales.normalise(observations),
        )
        state = follow(self.dynamics, belief.state, *map(preprocessor.floats, step))
        if starts is not None and (rows := np.flatnonzero(starts).tolist()):
            for part, cold in zip(state, self._cold(observations[rows]), strict=True):
                part[:, rows] = cold
        return state

    def latent(self, state: State) -> np.ndarray:
        return latent(self.model.network, state).cpu().numpy()

    def _cold(self, observations: np.ndarray) -> State:
        none = np.zeros((len(observations), 0, self.model.action_codec.size))
        return self.model.warm(self.dynamics, observations[:, None], none)
