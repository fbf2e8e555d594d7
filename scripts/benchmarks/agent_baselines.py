"""Real steps and CPU seconds that model-free SB3 needs: SAC or DQN tuned for few steps, and CrossQ.

Training stops at the first evaluation that counts as solved, at 20 times our budget, or when its
CPU allowance is spent. On the robots it gets our budget, and one evaluation at the end.
"""

import re
import time
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
import torch
import tyro
from agent_cases import LONG_RUNS, Case
from control_tasks import HIDDEN, ROBOTS, TASKS, Task, score
from figures import Results
from sb3_contrib import CrossQ
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import VecNormalize

CAP = 20
SPACING = 1.12
"""Each evaluation comes after this many times the steps of the one before."""
SOURCES = ("scripts/benchmarks/agent_baselines.py", "scripts/benchmarks/control_tasks.py", "envs")


@dataclass(frozen=True)
class Baseline:
    algo: type
    arguments: dict[str, Any]
    normalise: dict[str, bool] = field(default_factory=dict)
    """Arguments of `VecNormalize`. Without any it is left out."""


def tuned(task: Task) -> Baseline:
    """Small networks, a high learning rate, scaled rewards and several updates a step."""
    network = {"net_arch": [64, 64], "optimizer_kwargs": {"fused": True}}
    shared = {"batch_size": 256, "train_freq": 1, "policy_kwargs": network}
    scaled = {"norm_obs": True, "norm_reward": True}
    if isinstance(task.make().action_space, gym.spaces.Discrete):
        dqn = {
            "learning_rate": 1e-3,
            "gamma": 0.99,
            "n_steps": 3,
            "gradient_steps": 2 if task.target > 10_000 else 4,
            "target_update_interval": 1,
            "tau": 0.02,
            "exploration_fraction": 0.05,
        }
        if task.name == "CartPole-v1":
            dqn |= {
                "learning_rate": 2e-3,
                "gamma": 0.98,
                "n_steps": 5,
                "exploration_fraction": 0.03,
            }
            scaled["norm_reward"] = False
        return Baseline(DQN, shared | dqn, normalise=scaled)
    sac: dict[str, Any] = {"learning_rate": 3e-3, "gamma": 0.97, "tau": 0.05, "gradient_steps": 3}
    sac |= {"ent_coef": "auto_0.2"}
    if task.name in ROBOTS:
        sac |= {"learning_rate": 2e-3, "gamma": 0.99, "tau": 0.02, "learning_starts": 500}
    if task.name == "MountainCarContinuous-v0":  # white noise never reaches the goal
        noise = OrnsteinUhlenbeckActionNoise(np.zeros(1), np.full(1, 2.0), theta=1.0, dt=0.05)
        sac |= {"action_noise": noise, "gamma": 0.995, "n_steps": 10, "learning_rate": 1e-3}
    return Baseline(SAC, shared | sac, normalise=scaled)


def crossq(task: Task) -> Baseline:
    """sb3-contrib's defaults, with critics narrow enough for a CPU."""
    return Baseline(CrossQ, {"policy_kwargs": {"net_arch": {"pi": [256, 256], "qf": [256, 256]}}})


class Watch(BaseCallback):
    """Records `[real steps, CPU seconds without evaluation, return]`, and ends the training."""

    def __init__(self, task: Task, envs: gym.vector.VectorEnv, seconds: float) -> None:
        super().__init__()
        self.task, self.envs, self.seconds = task, envs, seconds
        self.most = task.target * (1 if task.name in ROBOTS else CAP)
        self.due, self.started = self.most / (1 if task.name in ROBOTS else 50), time.process_time()
        self.curve: list[list[float]] = []

    def predict(self, observations: np.ndarray, *rest: Any, **options: Any) -> Any:
        scales = self.model.get_vec_normalize_env()
        seen = scales.normalize_obs(observations) if scales else observations
        return self.model.predict(seen, *rest, **options)

    def _on_step(self) -> bool:
        spent = time.process_time() - self.started
        over = self.num_timesteps >= self.most or spent > self.seconds
        if self.num_timesteps < self.due and not over:
            return True
        self.curve.append([self.num_timesteps, round(spent, 1), score(self, self.envs)])
        self.due, self.started = self.num_timesteps * SPACING, time.process_time() - spent
        return not over and self.curve[-1][2] < self.task.solved


def measure(task: Task, baseline: Baseline, seed: int, seconds: float) -> dict[str, Any]:
    def make() -> gym.Env:
        env = task.make()
        return gym.wrappers.FrameStackObservation(env, 3) if task.name == HIDDEN else env

    watch = Watch(task, gym.vector.SyncVectorEnv([make] * task.judges().num_envs), seconds)
    envs = make_vec_env(make, 1, seed)
    if baseline.normalise:
        envs = VecNormalize(envs, gamma=baseline.arguments.get("gamma", 0.99), **baseline.normalise)  # type: ignore[arg-type]
    agent = baseline.algo("MlpPolicy", envs, seed=seed, device="cpu", **baseline.arguments)
    agent.learn(watch.most, watch)
    return {"algo": baseline.algo.__name__, "curve": watch.curve}


def main(only: str = "", seeds: int = 3, seconds: float = 3600) -> None:
    """Measure the runs that the result file lacks.

    Args:
        only: Measure just the runs whose name matches this pattern, such as "Hopper.*crossq".
        seeds: Runs of each baseline on each task.
        seconds: The CPU allowance of one run.
    """
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    results = Results("agent_baselines", SOURCES)
    for seed in range(seeds):
        for task in (*TASKS.values(), *LONG_RUNS):
            for kind in (tuned, crossq) if task.name in ROBOTS else (tuned,):
                if re.search(only, key := f"{Case(task, kind.__name__).name}: {seed}"):
                    results.get(key, measure, task, kind(task), seed, seconds)


if __name__ == "__main__":
    tyro.cli(main)
