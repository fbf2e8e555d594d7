"""What chooses the actions during collection."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from worldmodel.common.errors import InputError
from worldmodel.data.spaces import Codec

# (observation as the environment gave it, (lanes,) episode starts) → (lanes, packed actions)
Actor = Callable[[Any, np.ndarray], np.ndarray]

LONGEST_HOLD = 24
AT_BOUNDS = 0.2


class Explorer:
    """Random actions, each held for a random time, to excite slow and fast dynamics alike."""

    _BLOCK = 256

    def __init__(self, codec: Codec, lanes: int, seed: int | None) -> None:
        self._codec = codec
        # A child stream, because the environment starts its own generator from the same seed.
        self._random = np.random.default_rng(seed).spawn(1)[0]
        self._block = np.zeros((1, lanes, len(codec.elements)))
        self._left = np.zeros(lanes, np.int64)
        self._time = 0

    def __call__(self, observation: Any, starts: np.ndarray) -> np.ndarray:
        self._time += 1
        if self._time == len(self._block):
            self._block, self._time = self._draw(), 0
        return self._block[self._time]

    def _draw(self) -> np.ndarray:
        """The next `(_BLOCK, lanes, elements)` actions."""
        lanes, count = len(self._left), self._BLOCK
        low, high, whole = self._codec.packed_low, self._codec.packed_high, self._codec.packed_whole
        share, edge = self._random.random((2, count + 1, lanes, len(low)))
        share = np.where(~whole & (edge < AT_BOUNDS), share.round(), share)
        values = low + share * (high - low + whole)
        values = np.minimum(np.where(whole, np.floor(values), values), high)
        # P(hold = n) ∝ n^-1.5: 45% of the holds last one step, and the mean is 3.8.
        holds = np.arange(1, LONGEST_HOLD + 1)
        durations = self._random.choice(
            holds, (count + 1, lanes), p=holds**-1.5 / (holds**-1.5).sum()
        )
        values[0], durations[0] = self._block[-1], self._left
        ends = durations.cumsum(0)
        held = np.stack([np.searchsorted(lane, np.arange(count), "right") for lane in ends.T], 1)
        self._left = ends[held[-1], np.arange(lanes)] - count
        return values[held, np.arange(lanes)]


def make_actor(
    policy: Any, observation_space: spaces.Space, codec: Codec, lanes: int | None
) -> Actor:
    """An actor for SB3's `predict` or a function. `lanes` is None for a single environment."""
    if getattr(policy, "__name__", None) == "predict":
        policy = getattr(policy, "__self__", policy)
    if hasattr(policy, "predict"):
        return _predictor(policy, codec, leading=int(lanes is not None))
    if not callable(policy):
        raise InputError(
            f"cannot act with a {type(policy).__name__}; "
            "give None, an object with SB3's predict, or a function of the observation"
        )
    if lanes is None:
        return lambda observation, starts: codec.pack(policy(observation), 0)[None]
    batched = batch_space(observation_space, lanes)
    return lambda observations, starts: np.stack(
        [codec.pack(policy(observation), 0) for observation in iterate(batched, observations)]
    )


def _predictor(policy: Any, codec: Codec, leading: int) -> Actor:
    # SB3 numbers categories from 0, whatever the space's start.
    stock = any(cls.__module__.startswith("stable_baselines3.") for cls in type(policy).__mro__)
    start = getattr(codec.space, "start", None) if stock else None
    state = None

    def act(observation: Any, starts: np.ndarray) -> np.ndarray:
        nonlocal state
        action, state = policy.predict(observation, state=state, episode_start=starts)
        action = action if start is None else action + start
        return codec.pack(action, leading).reshape(len(starts), -1)

    return act
