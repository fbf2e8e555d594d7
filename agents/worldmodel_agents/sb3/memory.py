"""A real environment whose observations are a world model's latent state."""

from typing import Any

import gymnasium as gym
import numpy as np

from worldmodel import WorldModel
from worldmodel.imagine import Belief, Tracker
from worldmodel.model import latent_space


class WithMemory(gym.Wrapper):
    """Replaces each observation by the model's latent state, which also knows the past.

    It gives what an imagined environment gives with `latent=True`, so a policy that was trained
    there runs here.
    """

    def __init__(self, env: gym.Env, model: WorldModel) -> None:
        super().__init__(env)
        self.observation_space = latent_space(model.network)
        self.model, self._tracker = model, Tracker(model)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._latent(None, observation), info

    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(action)
        codec = self.model.action_codec
        taken = np.clip(codec.encode(action, 0), codec.low, codec.high)
        return self._latent(Belief(self._state, taken[None]), observation), *rest

    def _latent(self, belief: Belief | None, observation: Any) -> np.ndarray:
        flat = self.model.observation_codec.encode(observation, 0)
        self._state = self._tracker.update(belief, flat[None])
        return self._tracker.latent(self._state)[0]
