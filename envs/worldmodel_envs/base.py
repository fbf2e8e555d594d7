"""Gymnasium's two interfaces over a `System`."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from worldmodel_envs.checks import check_choice, check_number, finite_array
from worldmodel_envs.system import EPISODE_STEPS, Array, Image, System

type Observation = NDArray[np.float32]
type Mask = NDArray[np.bool_]
Info = dict[str, Any]

MAX_ENVS = 1_000_000
METADATA: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 20}


class Copies[SystemT: System]:
    """The state of `batch` copies of a system, and all that both interfaces do with it."""

    system_type: type[SystemT]
    np_random: np.random.Generator

    def __init__(self, batch: tuple[int, ...], render_mode: str | None, options: Info) -> None:
        check_choice("render_mode", render_mode, [None, *METADATA["render_modes"]])
        for name in options:
            check_choice("an option", name, [field.name for field in fields(self.system_type)])
        self.system = self.system_type(**options)
        self.render_mode = render_mode
        self._observation_box, self._action_box = self.system.spaces()
        self._batch = batch
        self._state: Array | None = None

    @property
    def state(self) -> Array:
        """The true state `(*batch, state)`, hidden parts included."""
        if self._state is None:
            raise ResetNeeded("call reset() before using the environment")
        return self._state

    def _new_state(self, batch: tuple[int, ...], options: Info) -> Array:
        for name in options:
            check_choice("a reset option", name, ["start"])
        start = self.system.sample_start(self.np_random, batch)
        if "start" in options:
            start[...] = finite_array("start", options["start"], start.shape[-1:], start.shape)
            self.system.check_start(start)
        return self.system.initial(start, self.np_random)

    def _clip(self, action: Any) -> Array:
        space = self._action_box
        return finite_array("action", action, self._batch + space.shape).clip(space.low, space.high)

    def _advance(self, action: Array) -> Array:
        reward = self.system.reward(self.state, action)
        self._state = self.system.step(self.state, action, self.np_random)
        return reward

    def _observe(self) -> Observation:
        return self.system.observe(self.state).astype(np.float32, order="C")


class SystemEnv[SystemT: System](Copies[SystemT], gymnasium.Env[NDArray[Any], Any]):
    """One copy of a system. It never ends by itself: `gymnasium.make` adds the time limit."""

    metadata = METADATA

    def __init__(self, render_mode: str | None = None, **options: Any) -> None:
        super().__init__((), render_mode, options)
        self.observation_space, self.action_space = self._observation_box, self._action_box

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[Observation, Info]:
        """Start an episode, from `options["start"]` if given."""
        super().reset(seed=seed)
        self._state = self._new_state((), options or {})
        return self._observe(), self._info()

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, Info]:
        """Apply `action` `(act,)`, clipped to the action space."""
        reward = float(self._advance(self._clip(action)))
        return self._observe(), reward, False, False, self._info()

    def render(self) -> Any:
        """The current frame, or None without a render mode."""
        return self.system.draw(self.state) if self.render_mode else None

    def _info(self) -> Info:
        return {key: value.item() for key, value in self.system.info(self.state).items()}


class SystemVectorEnv[SystemT: System](Copies[SystemT], VectorEnv[Observation, Any, Any]):
    """`num_envs` copies of a system, stepped as arrays with one random generator.

    A `max_episode_steps` of None or -1 means no time limit, as -1 does in `gymnasium.make`.
    """

    def __init__(
        self,
        num_envs: int = 1,
        max_episode_steps: int | None = EPISODE_STEPS,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **options: Any,
    ) -> None:
        check_number("num_envs", num_envs, 1, MAX_ENVS, whole=True)
        self._limit: float = np.inf
        if max_episode_steps is not None and max_episode_steps != -1:
            check_number("max_episode_steps", max_episode_steps, 1, np.inf, whole=True)
            self._limit = max_episode_steps
        if not isinstance(autoreset_mode, AutoresetMode):
            check_choice("autoreset_mode", autoreset_mode, [mode.value for mode in AutoresetMode])
        self.num_envs = int(num_envs)
        super().__init__((self.num_envs,), render_mode, options)
        self.metadata = METADATA | {"autoreset_mode": AutoresetMode(autoreset_mode)}
        self.single_observation_space = self._observation_box
        self.single_action_space = self._action_box
        self.observation_space = batch_space(self._observation_box, self.num_envs)
        self.action_space = batch_space(self._action_box, self.num_envs)
        self._steps = np.zeros(self.num_envs, np.int64)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[Observation, Info]:
        """Restart all copies, or those in `options["reset_mask"]`.

        `options["start"]` is one start point for all, or one for each copy. With a list of seeds,
        each copy starts where a single environment with its seed does.
        """
        options = dict(options or {})
        mask = options.pop("reset_mask", None)
        if isinstance(seed, Sequence | np.ndarray):
            state = self._seeded_states(seed, options)
        else:
            super().reset(seed=seed)
            state = self._new_state(self._batch, options)
        if mask is None:
            mask = np.ones(self.num_envs, bool)
        else:
            mask = finite_array("reset_mask", mask, self._batch).astype(bool)
            state = np.where(mask[:, None], state, self.state)
        self._state = state
        self._steps[mask] = 0
        return self._observe(), self._info()

    def step(self, actions: Any) -> tuple[Observation, Array, Mask, Mask, Info]:
        """Apply `actions` `(num_envs, act)`, clipped to the action space."""
        mode = self.metadata["autoreset_mode"]
        ended = self._steps >= self._limit
        if mode is AutoresetMode.DISABLED and ended.any():
            raise ResetNeeded("some copies have ended: reset them with options={'reset_mask': ...}")
        actions = self._clip(actions)
        rewards = np.zeros(self.num_envs) if ended.all() else self._advance(actions)
        self._steps += 1
        if ended.any():
            self._restart(ended)
            rewards[ended] = 0.0
        truncated = self._steps >= self._limit
        final = {}
        if mode is AutoresetMode.SAME_STEP and truncated.any():
            final = self._final_info(truncated)
            self._restart(truncated)
        terminated = np.zeros(self.num_envs, bool)
        return self._observe(), rewards, terminated, truncated, self._info() | final

    def render(self) -> tuple[Image, ...] | None:
        """One frame for each copy, or None without a render mode."""
        return tuple(map(self.system.draw, self.state)) if self.render_mode else None

    def _seeded_states(self, seeds: Sequence[int | None], options: Info) -> Array:
        """A state for each seed. The copies' shared generator then depends on all the seeds."""
        if len(seeds) != self.num_envs:
            raise ValueError(f"seed must hold {self.num_envs} seeds, not {len(seeds)}")
        if "start" in options:
            starts = self.system.sample_start(self.np_random, self._batch)
            starts[...] = finite_array("start", options["start"], starts.shape[-1:], starts.shape)
        states, entropy, shared = [], [], self.np_random
        for copy, seed in enumerate(seeds):
            self.np_random = shared if seed is None else np.random.default_rng(seed)
            own = {"start": starts[copy]} if "start" in options else {}
            states.append(self._new_state((), options | own))
            entropy.append(self.np_random.integers(2**63))
        self.np_random = np.random.default_rng(entropy)
        return np.stack(states)

    def _restart(self, mask: Mask) -> None:
        self.state[mask] = self._new_state((int(mask.sum()),), {})
        self._steps[mask] = 0

    def _info(self, mask: Mask | bool = True) -> Info:
        values = self.system.info(self.state)
        return values | {f"_{key}": np.full(self.num_envs, mask) for key in values}

    def _final_info(self, mask: Mask) -> Info:
        observations = np.fromiter(self._observe(), object, self.num_envs)
        observations[~mask] = None
        return {
            "final_obs": observations,
            "_final_obs": mask.copy(),
            "final_info": self._info(mask),
            "_final_info": mask.copy(),
        }
