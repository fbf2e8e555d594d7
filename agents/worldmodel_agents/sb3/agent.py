"""An SB3 algorithm that acts in the real spaces, on observations or on a model's latent state."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm

from worldmodel import InputError
from worldmodel.imagine import Belief, Constraints, Tracker
from worldmodel_agents.sb3.adapter import Adapted, batch_axes
from worldmodel_agents.scaling import RewardScale


@dataclass(frozen=True)
class Agent(Adapted):
    algorithm: BaseAlgorithm
    gamma: float
    constraints: Constraints
    memory: Tracker | None = None
    """Follows the real episode, if the algorithm reads the model's latent state."""
    scale: RewardScale | None = None
    """Of the rewards that the algorithm learns from. None until it has trained."""

    @torch.no_grad()
    def values(self, seen: np.ndarray) -> np.ndarray:
        """The critic's returns `(B,)`, in the reward's units, from flat observations or latents."""
        policy: Any = self.algorithm.policy
        batch, _ = policy.obs_to_tensor(
            self.adapter.observation(self.adapter.observations.decode(seen))
        )
        if self.scale is None:
            raise InputError("This run doesn't record its critic's units. Train it again.")
        if isinstance(self.algorithm, SAC | TD3):
            values = torch.cat(policy.critic(batch, policy._predict(batch, True)), 1).mean(1)
        elif isinstance(self.algorithm, DQN):
            values = policy.q_net(batch).amax(1)
        elif isinstance(self.algorithm, PPO | A2C):
            values = policy.predict_values(batch)[:, 0]
        else:
            name = type(self.algorithm).__name__
            raise InputError(f"{name}'s critic can't be read. Use one of SB3's own algorithms.")
        centre, charge, spread = self.scale
        return values.numpy(force=True) * spread + centre + charge

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[Any, Any]:
        if self.memory is None and not self.constraints:
            return super().predict(observation, state, episode_start, deterministic)

        (belief, own), codec, now = state or (None, None), self.adapter.actions, None
        if self.memory is not None:
            model = self.memory.model
            batched = batch_axes(model.observation_space, observation)
            flat = np.atleast_2d(model.observation_codec.encode(observation, batched))
            now = self.memory.update(belief, flat, episode_start)
            observation = self.memory.latent(now)[slice(None) if batched else 0]
        action, own = super().predict(observation, own, episode_start, deterministic)
        taken = codec.encode(action, batch_axes(self.adapter.observations.space, observation))
        if self.constraints:
            last = np.full(np.atleast_2d(taken).shape, np.nan)
            if belief is not None and len(belief.actions) == len(last):
                going = slice(None) if episode_start is None else np.ravel(episode_start) == 0
                last[going] = belief.actions[going]
            taken = self.constraints.confine(taken, last.reshape(taken.shape))
            action = codec.decode(taken)
        return action, (Belief(now, np.atleast_2d(taken)), own)
