"""An SB3 algorithm that learns in imagination and acts in the real spaces."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from worldmodel.imagination.simulator import Imagination
from worldmodel.model.model import WorldModel
from worldmodel_agents.adapter import Adapter, adapt
from worldmodel_agents.scaling import ScaledRewards, reward_scale, standardise
from worldmodel_agents.vec_env import ImaginedVecEnv


@dataclass(frozen=True)
class Agent:
    algorithm: BaseAlgorithm
    adapter: Adapter

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[Any, Any]:
        """SB3's `predict`, from real observations to real actions, for one or for a batch."""
        seen = self.adapter.observation(observation)
        chosen, state = self.algorithm.predict(seen, state, episode_start, deterministic)
        return self.adapter.action(chosen), state

    def practise(
        self, model: WorldModel, imagination: Imagination, steps: int, rng: np.random.Generator
    ) -> None:
        """Train for `steps` imagined steps, from the weights so far."""
        algorithm = self.algorithm
        standardise(algorithm.policy, model)
        scale = reward_scale(model, imagination.reward, algorithm.gamma, rng)  # type: ignore[attr-defined]
        imagined = ImaginedVecEnv(model, algorithm.n_envs, **vars(imagination))
        imagined.seed(int(rng.integers(2**31)))
        algorithm.action_space.seed(int(rng.integers(2**31)))
        algorithm.set_env(ScaledRewards(adapt(imagined), *scale))
        if isinstance(algorithm, OffPolicyAlgorithm) and algorithm.replay_buffer is not None:
            algorithm.replay_buffer.reset()  # its steps came from an earlier, worse model
        algorithm.learn(steps, log_interval=None)  # type: ignore[arg-type]
