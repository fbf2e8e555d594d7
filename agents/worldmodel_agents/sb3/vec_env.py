"""The simulator's SB3 face."""

import warnings
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.vector.utils import batch_space, iterate
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from worldmodel import Imagination, InputError, WorldModel
from worldmodel.imagine import Simulator

_FROM_ZERO = (
    "SB3 numbers actions from 0, and this space does not. Give SB3 worldmodel_agents.adapt(env)."
)


class ImaginedVecEnv(VecEnv):
    """A world model as an SB3 `VecEnv`, with the real environment's spaces and units.

    The keywords are the fields of `Imagination`. The environments share one simulator, so they
    share their attributes too.
    """

    render_mode: str | None = None
    adapted = False
    """Whether `adapt` translates the actions that arrive here."""

    def __init__(self, model: WorldModel, num_envs: int, **settings: Any) -> None:
        simulator = Simulator(model, num_envs, Imagination.of(settings))
        self.render_mode, self.compute_reward = simulator.render_mode, simulator.compute_reward
        self._open(simulator)

    def _open(self, simulator: Any) -> None:
        self.simulator: Simulator = simulator
        seen, taken = deepcopy((simulator.codec.space, simulator.action_codec.space))
        self._batched, self._shifted = (
            batch_space(seen, 1),
            bool(np.any(getattr(taken, "start", 0))),
        )
        super().__init__(simulator.num_envs, seen, taken)

    def reset(self) -> Any:
        if self._seeds[0] is not None:
            self.simulator.seed(np.random.default_rng(self._seeds[0]))
        self.simulator.reset()
        for index, options in enumerate(self._options):
            if options:
                self.simulator.reset(np.arange(self.num_envs) == index, options)
        self._reset_seeds()
        self._reset_options()
        self._add_infos(self.reset_infos)
        return self._observations()

    def step_async(self, actions: np.ndarray) -> None:
        if self._shifted and not self.adapted:
            try:
                self.simulator.action_codec.pack(actions, 1)
            except InputError as error:
                raise InputError(f"{error}. {_FROM_ZERO}") from error
            # SB3's wrong actions can be members of the space, so the check alone may miss them.
            warnings.warn(_FROM_ZERO, stacklevel=1)
        self._actions = actions

    def step_wait(self) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        flat, rewards, terminated, truncated = self.simulator.step(self._actions)
        dones = terminated | truncated
        infos: list[dict[str, Any]] = [{"TimeLimit.truncated": cut} for cut in truncated.tolist()]
        if dones.any():
            finals = iterate(self._batched, self.simulator.codec.decode(flat[dones]))
            for index, final in zip(np.flatnonzero(dones).tolist(), finals, strict=True):
                infos[index]["terminal_observation"] = final
            self.simulator.reset(dones)
        self._add_infos(infos)
        return self._observations(), rewards.astype(np.float32), dones, infos

    def get_images(self) -> list[np.ndarray | None]:
        return list(map(self.simulator.render, range(self.num_envs)))

    def close(self) -> None:
        pass

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        value = getattr(self, attr_name)
        return [value for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        setattr(self, attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        result = getattr(self, method_name)(*args, **kwargs)
        return [result for _ in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def _add_infos(self, infos: list[dict[str, Any]]) -> None:
        for name, rows in self.simulator.infos().items():
            for info, row in zip(infos, rows, strict=True):
                info[name] = row

    def _observations(self) -> Any:
        return self.simulator.codec.decode(self.simulator.observations)
