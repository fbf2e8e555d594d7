"""The vector that a policy with memory reads of a model's state."""

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn import functional as F

from worldmodel.model.network import Network, State
from worldmodel.model.preprocessor import history_size

_LAGS = 8
"""A latent vector has room for this many past steps, so that a refit never changes its size."""
_LIMIT = 10.0


def latent(network: Network, state: State) -> Tensor:
    """`(B, L)`: the normalised observation, the latest steps and the first member's core."""
    room, core = history_size(network.size, network.action_size, _LAGS), state.core[0]
    core = torch.view_as_real(core) if core.is_complex() else core
    history, core = state.history[0, :, :room], core.flatten(1)[:, : network.core.width]
    parts = (
        F.pad(history, (0, room - history.shape[1])),
        F.pad(core, (0, network.core.width - core.shape[1])),
    )
    return torch.cat(parts, 1).nan_to_num().clamp(-_LIMIT, _LIMIT)


def latent_space(network: Network) -> spaces.Box:
    size = history_size(network.size, network.action_size, _LAGS) + network.core.width
    return spaces.Box(-_LIMIT, _LIMIT, (size,), np.float32)
