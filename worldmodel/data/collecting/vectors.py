"""The conventions of Gymnasium's vector environments."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from worldmodel.data.spaces import Codec

OVERWRITTEN = (
    "an episode's final observation equals the next one's first, so the environment may reuse its "
    "observation array, which an AsyncVectorEnv in SAME_STEP mode then overwrites; "
    "use another autoreset mode or a SyncVectorEnv"
)


def autoreset_mode(env: VectorEnv) -> AutoresetMode:
    # Gymnasium's vectors may share one metadata dict, so an instance's own attribute comes first.
    declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))


@contextmanager
def guarding_final_observations(env: gym.Env | VectorEnv) -> Iterator[None]:
    """Keep `final_obs` whole where an environment reuses its observation array.

    Under SAME_STEP, Gymnasium resets before it copies, so the reset would overwrite it.
    """
    vector = env.unwrapped
    if not isinstance(vector, SyncVectorEnv) or autoreset_mode(vector) != AutoresetMode.SAME_STEP:
        yield
        return
    originals = vector.envs
    try:
        vector.envs = [_CopyFinalObservation(original) for original in originals]
        yield
    finally:
        vector.envs = originals


class FinalObservations:
    """Finds those that a reset may have overwritten in another process, out of the guard's reach.

    A reused array or dict equals the reset's at every ending, so one difference clears it for good.
    """

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._cleared: set[tuple[Any, ...]] = set()

    def doubtful(self, finals: np.ndarray, firsts: np.ndarray) -> bool:
        """Whether to distrust these packed final observations, given the resets' that followed."""
        codec, seen = self._codec, set()
        for pair in zip(finals, firsts, strict=True):
            final, first = map(codec.member, pair)
            for path, equal in _mutable_parts(final, first, ()):
                seen.add(path)
                if not equal:
                    self._cleared.add(path)
        return not seen <= self._cleared


def _mutable_parts(
    final: Any, first: Any, path: tuple[Any, ...]
) -> Iterator[tuple[tuple[Any, ...], bool]]:
    if isinstance(final, dict | np.ndarray):
        yield path, data_equivalence(final, first, exact=True)
    if isinstance(final, dict | tuple):
        for key in final if isinstance(final, dict) else range(len(final)):
            yield from _mutable_parts(final[key], first[key], (*path, key))


class _CopyFinalObservation(gym.Wrapper):
    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            observation = copy.deepcopy(observation)
        return observation, reward, terminated, truncated, info
