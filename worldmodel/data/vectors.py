"""The conventions of Gymnasium's vector environments."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv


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


class _CopyFinalObservation(gym.Wrapper):
    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            observation = copy.deepcopy(observation)
        return observation, reward, terminated, truncated, info
