"""Puts observations and rewards on the scale that one set of SB3 settings expects."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from torch import Tensor

from worldmodel.imagine.rewards import RewardFunction
from worldmodel.imagine.settings import Imagination
from worldmodel.imagine.simulator import Simulator
from worldmodel.model.model import WorldModel

_FINEST = 0.2
_SAMPLE_ENVS, _SAMPLE_STEPS = 512, 8


class Standardise(BaseFeaturesExtractor):
    """A policy's first layer, so that the policy takes raw observations, also once it is saved."""

    centre: Tensor
    gain: Tensor

    def __init__(self, observation_space: spaces.Space) -> None:
        size = spaces.flatdim(observation_space)
        super().__init__(observation_space, size)
        is_dict = isinstance(observation_space, spaces.Dict)
        self.keys = list(observation_space.keys()) if is_dict else None  # type: ignore[attr-defined]
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("gain", torch.ones(size))

    def forward(self, observations: Any) -> Tensor:
        """SB3's batch, with its categories already one-hot, to `(B, flat columns)`."""
        if self.keys is not None:
            observations = torch.cat([observations[key].flatten(1) for key in self.keys], 1)
        return ((observations.flatten(1) - self.centre) * self.gain).asinh()


def standardise(policy: torch.nn.Module, model: WorldModel) -> None:
    """Give every `Standardise` in the policy the scales of the model's data."""
    scales, codec = model.preprocessor.scales, model.observation_codec
    rows = model.starts.seen
    centre = np.median(rows, 0).astype(np.float64)
    spread = np.maximum(np.median(np.abs(rows - centre), 0), _FINEST * scales.spread)
    for start, stop in codec.one_hot:
        spread[start:stop] = 0.5  # a rare category's own spread would make it a huge input
    blurred = scales.moves & (np.abs(scales.centre) * np.finfo(np.float32).eps > 0.05 * spread)
    if blurred.any():
        warnings.warn(
            f"SB3 reads observations as float32, which is too coarse for "
            f"{codec.names[blurred.argmax()]!r}. Subtract that column's offset in the environment.",
            stacklevel=1,
        )
    for module in policy.modules():
        if isinstance(module, Standardise):
            module.centre.copy_(torch.from_numpy(centre))
            module.gain.copy_(torch.from_numpy(1 / spread))


class RewardScale(NamedTuple):
    """Turns rewards into ones with a mean near 0 and a spread near 1, and the same best policy."""

    centre: float
    charge: float
    """What the steps after a termination would have lost to centring."""
    spread: float
    step: float = 1.0
    """How much one ordinary step's reward can matter: its spread or, if episodes can end, size."""
    living: float = 0.0
    """What an ordinary step pays, if episodes can end and going on pays. Otherwise 0."""

    def __call__(self, rewards: np.ndarray, terminated: np.ndarray) -> np.ndarray:
        return (rewards - self.centre - self.charge * terminated) / self.spread


def reward_scale(
    model: WorldModel, reward: RewardFunction | None, gamma: float, rng: np.random.Generator
) -> RewardScale:
    """The scale of the rewards of a few random steps from the data's states."""
    rewards, terminated = _sample_rewards(model, reward, rng)
    centre = float(rewards.mean()) if gamma < 1 else 0.0
    charge = termination_charge(centre, gamma)
    spread = float((rewards - charge * terminated).std())
    if reward is None and model.preprocessor.scales.rewards_vary:
        spread = max(
            spread, model.preprocessor.scales.reward[1]
        )  # the sample may miss a rare reward
    ordinary = rewards if terminated.all() else rewards[~terminated]
    usual, scatter = float(ordinary.mean()) * model.terminates, float(ordinary.std())
    spread = spread if spread > 1e-9 * abs(centre) else 1.0
    return RewardScale(centre, charge, spread, max(scatter, abs(usual)), usual * (usual > scatter))


def termination_charge(centre: float, gamma: float) -> float:
    """With it, centring lowers every value by `centre / (1 - gamma)`."""
    return centre and centre * gamma / (1 - gamma)


def _sample_rewards(
    model: WorldModel, reward: RewardFunction | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    simulator = Simulator(model, _SAMPLE_ENVS, Imagination(reward=reward))
    simulator.seed(rng)
    simulator.reset()
    codec, rewards, terminations = model.action_codec, [], []
    for _ in range(_SAMPLE_STEPS):
        flat = rng.uniform(codec.low, codec.high, (_SAMPLE_ENVS, codec.size))
        step = simulator.step(codec.decode(flat))
        simulator.reset(step.terminated)
        rewards.append(step.rewards)
        terminations.append(step.terminated)
    return np.concatenate(rewards), np.concatenate(terminations)


class ScaledRewards(VecEnvWrapper):
    """Applies a `RewardScale`."""

    def __init__(self, venv: VecEnv, scale: RewardScale) -> None:
        super().__init__(venv)
        self.scale = scale

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        terminated = dones.copy()
        terminated[dones] = [not infos[i]["TimeLimit.truncated"] for i in np.flatnonzero(dones)]
        return observations, self.scale(rewards, terminated).astype(np.float32), dones, infos
