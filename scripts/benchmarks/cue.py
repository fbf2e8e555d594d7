"""A task that only memory can solve."""

from typing import Any

import gymnasium as gym
import numpy as np


class Cue(gym.Env):
    """The first observation shows which of two actions is paid `delay` steps later.

    The columns are the cue, which is 0 after the first step, a flag for the step that counts, and
    `distractors` columns of noise.
    """

    action_space = gym.spaces.Discrete(2)

    def __init__(self, delay: int, distractors: int = 4) -> None:
        self.delay, self.distractors = delay, distractors
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2 + distractors,), np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.paid, self.age = int(self.np_random.integers(2)), 0
        return self._observation(), {}

    def step(self, action: Any) -> Any:
        counts = self.age == self.delay
        self.age += 1
        return self._observation(), float(counts and action == self.paid), counts, False, {}

    def _observation(self) -> np.ndarray:
        cue = (2 * self.paid - 1) * (self.age == 0)
        return np.r_[cue, self.age == self.delay, self.np_random.normal(size=self.distractors)]
