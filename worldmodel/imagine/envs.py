"""The simulator's two Gymnasium faces."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from worldmodel.imagine.settings import Imagination
from worldmodel.imagine.simulator import Simulator
from worldmodel.model.model import WorldModel


class ImaginedEnv(gym.Env):
    """A world model as one environment, with the real one's spaces and units.

    The keywords are the fields of `Imagination`.
    """

    def __init__(self, model: WorldModel, **settings: Any) -> None:
        self.simulator = Simulator(model, 1, Imagination.of(settings))
        self.observation_space = deepcopy(self.simulator.codec.space)
        self.action_space = deepcopy(model.action_space)
        self.render_mode = mode = self.simulator.render_mode
        self.metadata = {"render_modes": [mode] if mode else [], "render_fps": 30}
        if self.simulator.goals is not None:  # libraries take this method for a goal environment
            self.compute_reward = self.simulator.compute_reward

    def render(self) -> Any:
        """The imagined picture, if the observations have one."""
        return self.simulator.render(0)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Begin an episode.

        The option "start" is an observation, a state from `model.observe`, or the observations of
        a history. A history needs the "actions" between them, and any "disturbances".
        """
        super().reset(seed=seed)
        if seed is not None:
            self.simulator.seed(self.np_random)
        self.simulator.reset(options=options)
        return self._observation(), self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        _, rewards, terminated, truncated = self.simulator.step([action])
        return (
            self._observation(),
            float(rewards[0]),
            bool(terminated[0]),
            bool(truncated[0]),
            self._info(),
        )

    def _info(self) -> dict[str, Any]:
        return {name: rows[0] for name, rows in self.simulator.infos().items()}

    def _observation(self) -> Any:
        return self.simulator.codec.decode(self.simulator.observations[0])


class ImaginedVectorEnv(VectorEnv):
    """A world model as `num_envs` environments, which reset on the step after they end.

    The keywords are the fields of `Imagination`.
    """

    def __init__(self, model: WorldModel, num_envs: int, **settings: Any) -> None:
        self.simulator = Simulator(model, num_envs, Imagination.of(settings))
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.num_envs = num_envs
        self.single_observation_space = deepcopy(self.simulator.codec.space)
        self.single_action_space = deepcopy(model.action_space)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(model.action_space, num_envs)
        self._ended = np.zeros(num_envs, bool)
        self.render_mode, self.compute_reward = (
            self.simulator.render_mode,
            self.simulator.compute_reward,
        )

    def render(self) -> Any:
        """Each environment's imagined picture, if the observations have one."""
        return tuple(map(self.simulator.render, range(self.num_envs)))

    def reset(
        self, *, seed: int | Sequence[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Begin new episodes: in all environments, or those in `options["reset_mask"]`.

        The other options are those of `ImaginedEnv.reset`. The environments share one generator,
        so a list of seeds seeds them together.
        """
        if isinstance(seed, Sequence):
            seed = int(np.random.SeedSequence([each or 0 for each in seed]).generate_state(1)[0])
        super().reset(seed=seed)
        if seed is not None:
            self.simulator.seed(self.np_random)
        options = dict(options or {})
        mask = options.pop("reset_mask", np.ones(self.num_envs, bool))
        self.simulator.reset(mask, options)
        self._ended[mask] = False
        return self._observations(), self._infos()

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        _, rewards, terminated, truncated = self.simulator.step(actions)
        if self._ended.any():
            self.simulator.reset(self._ended)
            rewards[self._ended] = terminated[self._ended] = truncated[self._ended] = False
        self._ended = terminated | truncated
        return self._observations(), rewards, terminated, truncated, self._infos()

    def _infos(self) -> dict[str, Any]:
        infos = self.simulator.infos()
        return infos | {f"_{name}": np.ones(self.num_envs, bool) for name in infos}

    def _observations(self) -> Any:
        return self.simulator.codec.decode(self.simulator.observations)
