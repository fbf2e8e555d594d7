"""An SB3 algorithm that acts in the real spaces, on observations or on a model's latent state."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from worldmodel.imagine.tracking import Belief, Tracker
from worldmodel_agents.sb3.adapter import Adapted, batch_axes


@dataclass(frozen=True)
class Agent(Adapted):
    algorithm: BaseAlgorithm
    gamma: float
    memory: Tracker | None = None
    """Follows the real episode, if the algorithm reads the model's latent state."""

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[Any, Any]:
        if self.memory is None:
            return super().predict(observation, state, episode_start, deterministic)
        model, (belief, own) = self.memory.model, state or (None, None)
        batched = batch_axes(model.observation_space, observation)
        flat = np.atleast_2d(model.observation_codec.encode(observation, batched))
        now = self.memory.update(belief, flat, episode_start)
        seen = self.memory.latent(now)
        action, own = super().predict(
            seen if batched else seen[0], own, episode_start, deterministic
        )
        return action, (Belief(now, np.atleast_2d(model.action_codec.encode(action, batched))), own)
