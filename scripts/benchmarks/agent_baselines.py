"""Real steps and CPU seconds that model-free SB3 needs: tuned for few steps, and as in the RL Zoo.

Training stops at the first evaluation that counts as solved, at 20 times our target, or when its
CPU allowance is spent. Finished runs are kept in the result file and not repeated.
"""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
import tyro
from control_tasks import EPISODES, HIDDEN, TASKS, Task, read, record, score
from figures import RESULTS
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize

CAP = 20
SPACING = 1.12
"""Each evaluation comes after this many times the steps of the one before."""
_SLOW = ("Reacher-v5", "LunarLander-v3")


@dataclass(frozen=True)
class Baseline:
    algo: type
    arguments: dict[str, Any]
    envs: int = 1
    normalise: dict[str, bool] = field(default_factory=dict)
    """Arguments of `VecNormalize`. Without any it is left out."""
    planned: int | None = None
    """The steps that schedules are laid out over. None takes the cap."""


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
    if task.name == "MountainCarContinuous-v0":  # white noise never reaches the goal
        noise = OrnsteinUhlenbeckActionNoise(np.zeros(1), np.full(1, 2.0), theta=1.0, dt=0.05)
        sac |= {"action_noise": noise, "gamma": 0.995, "n_steps": 10, "learning_rate": 1e-3}
    return Baseline(SAC, shared | sac, normalise=scaled)


_MUJOCO = Baseline(SAC, {"learning_starts": 10_000})
_ZOO = {
    "CartPole-v1": Baseline(
        PPO,
        {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20}
        | {"learning_rate": LinearSchedule(1e-3, 0, 1), "clip_range": LinearSchedule(0.2, 0, 1)},
        envs=8,
        planned=100_000,
    ),
    "Acrobot-v1": Baseline(
        PPO,
        {"n_steps": 256, "gae_lambda": 0.94, "n_epochs": 4},
        envs=16,
        normalise={"norm_obs": True, "norm_reward": True},
    ),
    "LunarLander-v3": Baseline(
        PPO,
        {"n_steps": 1024, "gae_lambda": 0.98, "gamma": 0.999, "n_epochs": 4, "ent_coef": 0.01},
        envs=16,
    ),
    "MountainCarContinuous-v0": Baseline(
        SAC,
        {"buffer_size": 50_000, "batch_size": 512, "ent_coef": 0.1, "gamma": 0.9999, "tau": 0.01}
        | {"train_freq": 32, "gradient_steps": 32, "learning_starts": 0, "use_sde": True}
        | {"policy_kwargs": {"log_std_init": -3.67, "net_arch": [64, 64]}},
    ),
    "Reacher-v5": _MUJOCO,
    "InvertedDoublePendulum-v5": _MUJOCO,
}


def zoo(task: Task) -> Baseline:
    """The RL Zoo's SAC or, for discrete actions, PPO. A task that it lacks gets Pendulum's."""
    return _ZOO.get(task.name, Baseline(SAC, {"learning_rate": 1e-3}))


class Watch(BaseCallback):
    """Records `[real steps, CPU seconds without evaluation, return]`, and ends the training."""

    def __init__(self, task: Task, envs: gym.vector.VectorEnv, seconds: float) -> None:
        super().__init__()
        self.task, self.envs, self.seconds = task, envs, seconds
        self.due, self.started = task.target / 10, time.process_time()
        self.curve: list[list[float]] = []

    def predict(self, observations: np.ndarray, *rest: Any, **options: Any) -> Any:
        scales = self.model.get_vec_normalize_env()
        seen = scales.normalize_obs(observations) if scales else observations
        return self.model.predict(seen, *rest, **options)

    def _on_step(self) -> bool:
        spent = time.process_time() - self.started
        over = self.num_timesteps >= CAP * self.task.target or spent > self.seconds
        if self.num_timesteps < self.due and not over:
            return True
        self.curve.append([self.num_timesteps, round(spent, 1), score(self, self.envs)])
        self.due, self.started = self.num_timesteps * SPACING, time.process_time() - spent
        return not over and self.curve[-1][2] < self.task.solved


def measure(task: Task, baseline: Baseline, seed: int, seconds: float) -> dict[str, Any]:
    def make() -> gym.Env:
        env = task.make()
        return gym.wrappers.FrameStackObservation(env, 3) if task.name == HIDDEN else env

    watch = Watch(task, gym.vector.SyncVectorEnv([make] * EPISODES), seconds)
    envs = make_vec_env(make, baseline.envs, seed)
    if baseline.normalise:
        envs = VecNormalize(envs, gamma=baseline.arguments.get("gamma", 0.99), **baseline.normalise)  # type: ignore[arg-type]
    agent = baseline.algo("MlpPolicy", envs, seed=seed, device="cpu", **baseline.arguments)
    agent.learn(baseline.planned or CAP * task.target, watch)
    return {"algo": baseline.algo.__name__, "curve": watch.curve}


def main(
    only: str = "",
    kinds: tuple[str, ...] = ("tuned", "zoo"),
    seeds: int = 3,
    seconds: float = 3600,
    out: Path = RESULTS / "agent_baselines.json",
) -> None:
    """Measure the runs that the result file lacks.

    Args:
        only: Measure just the tasks whose name contains this.
        kinds: The baselines to measure.
        seeds: Runs of the tuned baseline on each task but the slow ones. The rest get one.
        seconds: The CPU allowance of one run.
        out: The result file.
    """
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    for seed in range(seeds):
        for kind in kinds:
            for name, task in TASKS.items():
                wanted = only in name and (not seed or (kind == "tuned" and name not in _SLOW))
                if wanted and str(seed) not in read(out).get(f"{name}: {kind}", {}):
                    baseline = {"tuned": tuned, "zoo": zoo}[kind](task)
                    record(
                        out, f"{name}: {kind}", str(seed), measure(task, baseline, seed, seconds)
                    )


if __name__ == "__main__":
    tyro.cli(main)
