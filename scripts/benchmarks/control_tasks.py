"""The control tasks that the agents' benchmarks share, and how a policy is scored on them."""

import math
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from figures import stored

from worldmodel_envs import ENV_IDS

EPISODES, FIRST_SEED = 20, 1000
HIDDEN = "Pendulum-v1, velocity hidden"
ENDLESS_HOPPER = "Hopper-v5, without termination"
_VARIANTS: dict[str, dict[str, Any]] = {
    ENDLESS_HOPPER: {"terminate_when_unhealthy": False},
    "LunarLander-v3, continuous": {"continuous": True},
    "Ant-v5, without contact forces": {"include_cfrc_ext_in_observation": False},
}
ROBOTS = "HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Ant-v5, without contact forces"


@dataclass(frozen=True)
class Task:
    name: str
    solved: float
    """The mean return that counts as solved. NaN for a task that has no such return."""
    target: int
    """The real steps in which we aim to get there."""

    def judges(self) -> gym.vector.VectorEnv:
        """An environment for each evaluation episode. Long episodes are dear, so robots get 10."""
        return gym.vector.SyncVectorEnv([self.make] * (10 if self.name in ROBOTS else EPISODES))

    def make(self) -> gym.Env:
        if self.name != HIDDEN:
            return gym.make(self.name.partition(",")[0], **_VARIANTS.get(self.name, {}))
        angle = gym.spaces.Box(-1, 1, (2,), np.float32)
        return gym.wrappers.TransformObservation(gym.make("Pendulum-v1"), lambda x: x[:2], angle)


def part_way(env_id: str, share: float) -> float:
    """The return that lies `share` of the way from random to converged model-free SAC."""
    reference = stored("model_free")[env_id]
    return round(reference["random"] + share * (reference["model_free"] - reference["random"]), 1)


TASKS = {
    task.name: task
    for task in (
        Task("Pendulum-v1", -200, 300),
        Task("CartPole-v1", 475, 600),
        Task("Acrobot-v1", -100, 2500),
        Task("MountainCarContinuous-v0", 90, 2000),
        Task("Reacher-v5", -5, 1500),
        Task("InvertedDoublePendulum-v5", 9100, 1000),
        Task(HIDDEN, -250, 1000),
        *(Task(env_id, part_way(env_id, 0.95), 1000) for env_id in ENV_IDS),
        *(Task(f"LunarLander-v3{kind}", 200, 15_000) for kind in ("", ", continuous")),
        *(Task(name, math.nan, 10_000) for name in ROBOTS),
    )
}


def score(policy: Any, envs: gym.vector.VectorEnv, seed: int = FIRST_SEED) -> float:
    """The mean return of one deterministic episode in each of `envs`, seeded from `seed` up."""
    observations, _ = envs.reset(seed=seed)
    running, total, state = np.ones(envs.num_envs, bool), 0.0, None
    starts = running.copy()
    while running.any():
        actions, state = policy.predict(observations, state, starts, deterministic=True)
        observations, rewards, terminated, truncated, _ = envs.step(actions)
        total += rewards[running].sum()
        starts = np.zeros_like(starts)
        running &= ~(terminated | truncated)
    return round(float(total) / envs.num_envs, 2)
