"""An SB3 algorithm that learns in imagination and acts in the real spaces."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from worldmodel.imagination.simulator import Imagination
from worldmodel.model.model import WorldModel
from worldmodel_agents.adapter import Adapted, adapt
from worldmodel_agents.evaluation import Settled, imagine
from worldmodel_agents.scaling import ScaledRewards, reward_scale, standardise
from worldmodel_agents.selection import KeepBest
from worldmodel_agents.vec_env import ImaginedVecEnv

_TRIAL_EPISODES = 128


@dataclass(frozen=True)
class Agent(Adapted):
    algorithm: BaseAlgorithm

    @property
    def gamma(self) -> float:
        return self.algorithm.gamma  # type: ignore[attr-defined]

    def practise(
        self,
        model: WorldModel,
        imagination: Imagination,
        steps: int,
        rng: np.random.Generator,
        trial_length: int | None = None,
    ) -> None:
        """Train for `steps` imagined steps, from the weights so far.

        With `trial_length`, end with the weights that did best over imagined episodes that long.
        """
        algorithm = self.algorithm
        standardise(algorithm.policy, model)
        scale = reward_scale(model, imagination.reward, self.gamma, rng)
        imagined = ImaginedVecEnv(model, algorithm.n_envs, **vars(imagination))
        imagined.seed(int(rng.integers(2**31)))
        algorithm.action_space.seed(int(rng.integers(2**31)))
        algorithm.set_env(ScaledRewards(adapt(imagined), *scale))
        if isinstance(algorithm, OffPolicyAlgorithm) and algorithm.replay_buffer is not None:
            algorithm.replay_buffer.reset()  # its steps came from an earlier, worse model
        keep = None
        if trial_length is not None:
            keep = KeepBest(
                self._trial(model, replace(imagination, horizon=trial_length), rng), steps
            )
        algorithm.learn(steps, keep, log_interval=None)  # type: ignore[arg-type]

    def _trial(
        self, model: WorldModel, imagination: Imagination, rng: np.random.Generator
    ) -> Callable[[], float]:
        """Scores the policy, on the same starts and the same noise each time."""
        starts = model.starts
        # A short run has seen few resets, so half of the episodes start elsewhere in the data.
        pools = starts.first, starts.observations[:, :-1][starts.usable]
        first = np.concatenate([rng.choice(pool, _TRIAL_EPISODES) for pool in pools])
        actor, seed = Settled(self, deterministic=True), int(rng.integers(2**31))
        return lambda: imagine(actor, model, imagination, first, _TRIAL_EPISODES, seed).mean
