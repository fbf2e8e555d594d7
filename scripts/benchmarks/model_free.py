"""Reference returns on the four environments: trivial policies and converged model-free SAC."""

import itertools
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
import tyro
from figures import RESULTS
from gymnasium.vector import VectorEnv
from stable_baselines3 import SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from worldmodel_envs import ENV_IDS, EPISODE_STEPS

Policy = Callable[[np.ndarray], np.ndarray]

FILE = RESULTS / "model_free.json"
TRAINING_ENVS = 16
GAMMA = 0.98
VALIDATIONS = 20
RANDOM_REPEATS = 10


def mean_return(envs: VectorEnv, policy: Policy, seed: int) -> float:
    observations, _ = envs.reset(seed=seed)
    total = 0.0
    for _ in range(EPISODE_STEPS):
        observations, rewards, *_ = envs.step(policy(observations))
        total += rewards.mean()
    return round(float(total), 3)


def validation_return(env_id: str, policy: Policy) -> float:
    return mean_return(gymnasium.make_vec(env_id, 100), policy, seed=500)


def final_return(env_id: str, policy: Policy) -> float:
    """The mean over 20 episodes of the single environment, with reset seeds 1000 to 1019."""
    return mean_return(gymnasium.make_vec(env_id, 20, "sync"), policy, seed=1000)


def constant(action: np.ndarray) -> Policy:
    return lambda observations: np.tile(action, (len(observations), 1))


def trivial_returns(env_id: str, seed: int) -> dict[str, Any]:
    """Zero, uniformly random, and the constant action on a grid that validates best."""
    space: Any = gymnasium.make(env_id).action_space
    rng = np.random.default_rng(seed)

    def random(observations: np.ndarray) -> np.ndarray:
        return rng.uniform(space.low, space.high, (len(observations), *space.shape))

    axes = np.linspace(space.low, space.high, 21, dtype=float).T
    grid = np.array(list(itertools.product(*axes))).round(3)
    best = max(grid, key=lambda action: validation_return(env_id, constant(action)))
    randoms = [final_return(env_id, random) for _ in range(RANDOM_REPEATS)]
    return {
        "zero": final_return(env_id, constant(np.zeros(space.shape))),
        "random": round(float(np.mean(randoms)), 3),
        "constant": final_return(env_id, constant(best)),
        "constant_action": best.tolist(),
    }


class Validation(BaseCallback):
    """Records `[real steps, validation return]` every so many vector steps."""

    def __init__(self, measure: Callable[[], float], every: int) -> None:
        super().__init__()
        self.measure, self.every = measure, every
        self.curve: list[list[float]] = []

    def _on_step(self) -> bool:
        if self.n_calls % self.every == 0:
            self.curve.append([self.num_timesteps, self.measure()])
            print(*self.curve[-1], flush=True)
        return True


def model_free_returns(env_id: str, updates: int, seed: int) -> dict[str, Any]:
    """Train SAC with a learning rate that falls to zero, and score its last policy."""
    started = time.process_time()
    copies = make_vec_env(partial(gymnasium.make, env_id), TRAINING_ENVS, seed)
    envs = VecNormalize(copies, gamma=GAMMA)
    agent = SAC(
        "MlpPolicy",
        envs,
        learning_rate=lambda remaining: 3e-3 * remaining,
        learning_starts=TRAINING_ENVS * EPISODE_STEPS,
        gamma=GAMMA,
        tau=0.02,
        ent_coef="auto_0.1",
        policy_kwargs={"net_arch": [64, 64]},
        seed=seed,
        device="cpu",
    )

    def policy(observations: np.ndarray) -> np.ndarray:
        return agent.predict(envs.normalize_obs(observations), deterministic=True)[0]

    every = max(updates // VALIDATIONS, 1)
    validation = Validation(partial(validation_return, env_id, policy), every)
    agent.learn(updates * TRAINING_ENVS, validation)
    return {
        "model_free": final_return(env_id, policy),
        "real_steps": agent.num_timesteps,
        "cpu_seconds": round(time.process_time() - started),
        "validation_curve": validation.curve,
    }


def main(
    envs: tuple[str, ...] = ENV_IDS, updates: int = 16_000, seed: int = 0, out: Path = FILE
) -> None:
    """Measure each environment and replace its entry in the result file.

    Args:
        envs: The environments to measure.
        updates: Vector steps of training, each followed by one SAC update after the warm-up.
        seed: For training and for the random policy.
        out: The result file.
    """
    torch.set_num_threads(1)
    out.parent.mkdir(parents=True, exist_ok=True)
    results = json.loads(out.read_text()) if out.exists() else {}
    for env_id in envs:
        print(env_id, flush=True)
        results[env_id] = trivial_returns(env_id, seed) | model_free_returns(env_id, updates, seed)
        out.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    tyro.cli(main)
