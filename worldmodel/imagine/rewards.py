"""A user's own reward function."""

from collections.abc import Callable
from typing import Any

import numpy as np

from worldmodel.common.errors import InputError
from worldmodel.model.model import WorldModel

RewardFunction = Callable[[Any, Any, Any], np.ndarray]
"""Batches of observations, actions and next observations, in the data's units, to rewards."""


def users_rewards(
    function: RewardFunction,
    model: WorldModel,
    before: np.ndarray,
    actions: np.ndarray,
    after: np.ndarray,
) -> np.ndarray:
    """The function's rewards `(N,)` for N flat steps, checked."""
    decode, count = model.observation_codec.decode, len(before)
    given = decode(before), model.action_codec.decode(actions), decode(after)
    rewards = np.array(function(*given), np.float64)
    if rewards.shape not in ((count,), (count, 1)) or not np.isfinite(rewards).all():
        raise InputError(
            f"The reward function gave shape {rewards.shape}, or a value that is not finite. "
            f"It gets a batch of {count} steps, and must give a finite number for each."
        )
    return rewards.ravel()


def require_reward_function(function: Any) -> None:
    """Refuse anything but None or a function."""
    if function is not None and not callable(function):
        raise InputError(
            "reward must be a function of observations, actions and next observations."
        )
