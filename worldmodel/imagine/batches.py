"""Tells one observation from several."""

from typing import Any

import numpy as np
from gymnasium import spaces


def batch_axes(space: spaces.Space, observation: Any) -> int:
    """1 for a batch of observations, and 0 for a single one."""
    while isinstance(space, spaces.Dict | spaces.Tuple):
        key: Any = next(iter(space.keys())) if isinstance(space, spaces.Dict) else 0
        space, observation = space[key], observation[key]
    return int(np.ndim(observation) > len(space.shape or ()))
