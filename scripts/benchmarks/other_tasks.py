"""Environments with pictures and with goals."""

from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image


def filmed(env_id: str) -> gym.Env:
    """An environment that shows only its rendering, at 64 × 64."""
    env = gym.make(env_id, render_mode="rgb_array")

    def shrunk(_: Any) -> np.ndarray:
        image = Image.fromarray(np.asarray(env.render()))
        return np.array(image.resize((64, 64), Image.Resampling.BOX))

    return gym.wrappers.TransformObservation(
        env, shrunk, gym.spaces.Box(0, 255, (64, 64, 3), np.uint8)
    )


class PointMass(gym.Env):
    """Push a damped mass to within 0.1 of a goal, for 50 steps. Any other step costs 1."""

    action_space = gym.spaces.Box(-1, 1, (2,))
    observation_space = gym.spaces.Dict(
        observation=gym.spaces.Box(-2, 2, (4,)),
        achieved_goal=gym.spaces.Box(-1, 1, (2,)),
        desired_goal=gym.spaces.Box(-1, 1, (2,)),
    )

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return -(np.linalg.norm(achieved_goal - desired_goal, axis=-1) > 0.1).astype(np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.uniform(-0.9, 0.9, (2, 2)).astype(np.float32)
        self.speed, self.age = np.zeros(2, np.float32), 0
        return self._observation(), {}

    def step(self, action: Any) -> Any:
        self.speed, self.age = 0.7 * self.speed + 0.3 * np.float32(action), self.age + 1
        self.place = (self.place + 0.1 * self.speed).clip(-1, 1)
        reward = float(self.compute_reward(self.place, self.goal, {}))
        return self._observation(), reward, False, self.age == 50, {}

    def _observation(self) -> dict[str, np.ndarray]:
        seen = np.r_[self.place, self.speed]
        return {"observation": seen, "achieved_goal": self.place, "desired_goal": self.goal}


def fetch_reach() -> gym.Env:
    return gym.make("gymnasium_robotics:FetchReach-v4")
