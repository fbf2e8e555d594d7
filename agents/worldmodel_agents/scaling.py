"""Puts observations and rewards on the scale that one set of SB3 settings expects."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from torch import Tensor

from worldmodel import WorldModel
from worldmodel.model import goal_columns

_FINEST = 0.2


class Standardise(BaseFeaturesExtractor):
    """A policy's first layer, so that the policy takes raw observations, also once it is saved.

    Stored `policy.zip` files name this class, so it must stay in this module. With `relative`,
    it adds the way from the achieved goal to the desired one, if the space has them.
    """

    centre: Tensor
    gain: Tensor

    def __init__(self, observation_space: spaces.Space, relative: bool = False) -> None:
        size = spaces.flatdim(observation_space)
        self.goals = goal_columns(observation_space) if relative else None
        super().__init__(observation_space, size + (len(self.goals[0]) if self.goals else 0))
        is_dict = isinstance(observation_space, spaces.Dict)
        self.keys = list(observation_space.keys()) if is_dict else None  # type: ignore[attr-defined]
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("gain", torch.ones(size))

    def forward(self, observations: Any) -> Tensor:
        """SB3's batch, with its categories already one-hot, to `(B, flat columns)`."""
        if self.keys is not None:
            observations = torch.cat([observations[key].flatten(1) for key in self.keys], 1)
        flat = observations.flatten(1)
        scaled = (flat - self.centre) * self.gain
        if self.goals:
            achieved, desired = (columns.tolist() for columns in self.goals)
            way = (flat[:, desired] - flat[:, achieved]) * self.gain[desired]
            scaled = torch.cat([scaled, 3 * way], 1)
        return scaled.asinh()


def standardise(policy: torch.nn.Module, model: WorldModel, share: float = 1.0) -> None:
    """Move every `Standardise` in the policy that `share` of the way to the data's scales."""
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
            module.centre.lerp_(module.centre.new_tensor(centre), share)
            module.gain.pow_(1 - share).mul_(module.gain.new_tensor(spread**-share))


class RewardScale(NamedTuple):
    """Turns rewards into ones with a mean near 0 and a spread near 1, and the same best policy."""

    centre: float
    charge: float
    """What the steps after a termination would have lost to centring."""
    spread: float

    @classmethod
    def of(cls, rewards: np.ndarray, terminated: np.ndarray, gamma: float) -> RewardScale:
        """The scale of some steps. With the charge, every value falls by `centre / (1 - gamma)`."""
        centre = float(rewards.mean()) if gamma < 1 else 0.0
        charge = centre and centre * gamma / (1 - gamma)
        spread = float((rewards - charge * terminated).std())
        return cls(centre, charge, spread if spread > 1e-9 * abs(centre) else 1.0)

    def __call__(self, rewards: Any, terminated: Any) -> Any:
        return (rewards - self.centre - self.charge * terminated) / self.spread

    def undo(self, scaled: np.ndarray, terminated: np.ndarray) -> np.ndarray:
        return scaled * self.spread + self.centre + self.charge * terminated


class ScaledRewards(VecEnvWrapper):
    """Applies a `RewardScale`."""

    def __init__(self, venv: VecEnv, scale: RewardScale) -> None:
        super().__init__(venv)
        self.scale = scale

    def reset(self) -> Any:
        return self.venv.reset()

    def env_method(self, method_name: str, *args: Any, **kwargs: Any) -> list[Any]:
        results = self.venv.env_method(method_name, *args, **kwargs)
        return [self.scale(r, 0) for r in results] if method_name == "compute_reward" else results

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        terminated = dones.copy()
        terminated[dones] = [not infos[i]["TimeLimit.truncated"] for i in np.flatnonzero(dones)]
        return observations, self.scale(rewards, terminated).astype(np.float32), dones, infos
