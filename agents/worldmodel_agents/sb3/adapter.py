"""The one place where spaces that SB3 refuses, or gets wrong, are translated."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from torch import Tensor

from worldmodel import InputError
from worldmodel.data import Codec, action_codec
from worldmodel.data.collecting import make_env
from worldmodel.imagine import batch_axes


class Adapter:
    """The spaces that SB3 sees in place of the real ones. Those that suit it are kept.

    Other observations are flattened into a Box. Other actions become one row, whose categories
    are numbered from 0.
    """

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        self.observations, self.actions = Codec(observation_space), action_codec(action_space)
        is_dict = isinstance(observation_space, spaces.Dict)
        parts = observation_space.values() if is_dict else [observation_space]  # type: ignore[attr-defined]
        self.keeps_observations = all(map(_suits, parts))
        self.keeps_actions = _suits(action_space) and (
            not isinstance(action_space, spaces.Box)
            or (
                not self.actions.packed_whole.any() and (action_space.low < action_space.high).all()
            )  # type: ignore[union-attr]
        )
        # Copies, because SB3 seeds and samples the spaces that it is given.
        self.observation_space = (
            copy.deepcopy(observation_space)
            if self.keeps_observations
            else spaces.Box(-np.inf, np.inf, (self.observations.size,), np.float32)
        )
        self.action_space = copy.deepcopy(action_space) if self.keeps_actions else self._row()

    def observation(self, real: Any) -> Any:
        """What SB3 sees of one real observation, or of a batch."""
        if self.keeps_observations:
            return real
        leading = batch_axes(self.observations.space, real)
        return self.observations.encode(real, leading).astype(np.float32)

    def action(self, chosen: Any) -> Any:
        """The real action for one of SB3's, or for a batch."""
        if self.keeps_actions:
            return chosen
        packed = np.asarray(chosen, np.float64)
        if isinstance(self.action_space, spaces.Discrete):
            packed = packed[..., None]
        if not isinstance(self.action_space, spaces.Box):
            packed = packed + self.actions.packed_low
        return self.actions.unpack(packed)

    def chosen(self, flat: np.ndarray) -> np.ndarray:
        """SB3's actions `(N, elements)` for flat real ones."""
        packed = self.actions.contract(flat)
        if isinstance(self.action_space, spaces.Box):
            return packed
        return packed - self.actions.packed_low

    def _row(self) -> spaces.Space:
        space, low, high = self.actions.space, self.actions.packed_low, self.actions.packed_high
        if isinstance(space, spaces.Discrete):
            return spaces.Discrete(space.n)
        if not isinstance(space, spaces.Box):
            return spaces.MultiDiscrete((high - low + 1).astype(np.int64))
        # Whole numbers get equal shares of the range, and SB3 divides by a range's width.
        margin = 0.5 * (self.actions.packed_whole | (low == high))
        return spaces.Box((low - margin).astype(np.float32), (high + margin).astype(np.float32))


@dataclass(frozen=True)
class Adapted:
    """An SB3 algorithm that was trained in the adapter's spaces, acting in the real ones."""

    algorithm: Any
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
        normaliser = getattr(self.algorithm, "get_vec_normalize_env", lambda: None)()
        if normaliser is not None:  # it has only ever seen normalised observations
            seen = normaliser.normalize_obs(seen)
        chosen, state = self.algorithm.predict(seen, state, episode_start, deterministic)
        return self.adapter.action(chosen), state


def shaped(packed: Tensor, space: spaces.Space) -> Any:
    """Packed rows as the batch that SB3 expects of a space that it takes as it is."""
    if not isinstance(space, spaces.Dict):
        return packed.reshape(-1, *(space.shape or ()))
    parts = packed.split([torch.Size(part.shape or ()).numel() for part in space.values()], 1)
    return {key: shaped(part, space[key]) for key, part in zip(space.keys(), parts, strict=True)}


def _suits(space: spaces.Space) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple) or np.any(getattr(space, "start", 0)):
        return False
    axes = len(space.shape or ())
    return axes >= 1 if isinstance(space, spaces.Box) else axes <= 1


def adapt(env: Any) -> Any:
    """An environment, real or imagined, with spaces that SB3 handles correctly.

    An SB3 `VecEnv` gives a `VecEnv`. An `Env`, an id or a factory gives an `Env`. Equal spaces are
    adapted equally, so a policy from `adapt(imagined)` runs on `adapt(real)`.
    """
    if isinstance(env, VecEnv):
        return _AdaptedVecEnv(env)
    single = make_single(env, {})
    adapter = Adapter(single.observation_space, single.action_space)
    single = gym.wrappers.TransformAction(single, adapter.action, adapter.action_space)
    return gym.wrappers.TransformObservation(single, adapter.observation, adapter.observation_space)


def make_single(env: Any, kwargs: dict[str, Any]) -> gym.Env:
    """`make_env` for work that needs one environment."""
    made = make_env(env, **kwargs)
    if not isinstance(made, gym.Env):
        raise InputError(
            "A Gymnasium VectorEnv can't be used here. Give an id, one Env or a function that "
            "makes one, or collect from the vector and call train_offline."
        )
    return made


@contextmanager
def opened(env: Any, kwargs: dict[str, Any]) -> Iterator[gym.Env]:
    """The one environment that a user's argument stands for. It is closed unless it was given."""
    made = make_single(env, kwargs)
    try:
        yield made
    finally:
        if made is not env:
            made.close()


class _AdaptedVecEnv(VecEnvWrapper):
    def __init__(self, venv: VecEnv) -> None:
        self._adapter = adapter = Adapter(venv.observation_space, venv.action_space)
        super().__init__(venv, adapter.observation_space, adapter.action_space)
        venv.unwrapped.adapted = True  # type: ignore[attr-defined]

    def reset(self) -> Any:
        return self._adapter.observation(self.venv.reset())

    def step_async(self, actions: np.ndarray) -> None:
        self.venv.step_async(self._adapter.action(actions))

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        for index in () if self._adapter.keeps_observations else np.flatnonzero(dones):
            info = infos[index]
            info["terminal_observation"] = self._adapter.observation(info["terminal_observation"])
        return self._adapter.observation(observations), rewards, dones, infos
