"""The batched simulator behind every imagined environment."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from worldmodel.errors import InputError
from worldmodel.model.heads import Trace
from worldmodel.model.model import WorldModel
from worldmodel.model.network import Dynamics, State
from worldmodel.randomness import torch_generator
from worldmodel.settings import require_choice, require_count, require_number

MAX_ENVS = 2**20

Start = Literal["anywhere", "reset"]
RewardFunction = Callable[[Any, Any, Any], np.ndarray]
"""Batches of observations, actions and next observations, in the data's units, to rewards."""


@dataclass(frozen=True)
class Imagination:
    """How imagined episodes run. Every imagined environment takes these as keywords."""

    horizon: int | None = None
    """Episodes are truncated after this many steps. None takes the data's episode length."""
    start: Start = "anywhere"
    """Episodes branch from any real state, or begin only where real episodes began."""
    sample: bool = True
    """Whether steps are drawn from the predicted distribution, or follow its mean."""
    reward: RewardFunction | None = None
    """Replaces the learned reward."""
    penalty: float = 0.0
    """The reward lost for each unit of the members' disagreement about a step."""

    def __post_init__(self) -> None:
        if self.horizon is not None:
            require_count("horizon", self.horizon, 1)
        require_choice("start", self.start, get_args(Start))
        require_number("penalty", self.penalty)


class Transition(NamedTuple):
    """One step of N environments. The observations are flat, in the data's units."""

    observations: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


class Simulator:
    """N imagined environments. Each follows one member of the ensemble, so a step costs one.

    The state is a grid of members by columns, and each environment has one cell of it. Under a
    penalty it has a whole column instead, so that every member predicts each of its steps.
    """

    @torch.no_grad()
    def __init__(self, model: WorldModel, num_envs: int, settings: Imagination) -> None:
        require_count("num_envs", num_envs, 1, MAX_ENVS)
        self.members = model.network.members
        if settings.penalty and self.members < 2:
            raise InputError("A penalty needs an ensemble. Fit with members=2 or more.")
        self.model, self.num_envs, self.settings = model, num_envs, settings
        self.horizon = settings.horizon or model.episode_length
        self._dynamics = Dynamics(model.network)
        pool = model.starts.warm if settings.start == "anywhere" else model.starts.cold
        self._pool = pool(model.frame, self._dynamics)

        envs = torch.arange(num_envs)
        self._column = envs if settings.penalty else envs // self.members
        self._member = envs % self.members
        filler = torch.zeros(int(self._column[-1]) + 1, dtype=torch.long)
        self._state = State(*(part[:, filler] for part in self._pool))
        self._elapsed = np.zeros(num_envs, int)
        self.observations = np.zeros((0, 0))
        """Where each environment is now: `(N, D)`, flat. Empty before the first reset."""
        self.seed(np.random.default_rng())

    def seed(self, rng: np.random.Generator) -> None:
        self._generator = torch_generator(rng)

    @torch.no_grad()
    def reset(self, mask: np.ndarray | None = None) -> None:
        """Begin new episodes in the environments that `mask` `(N,)` marks, or in all."""
        envs = torch.arange(self.num_envs)
        if mask is None or mask.all() or not self.observations.size:
            # A fresh offset lets even a single environment meet every member.
            offset = torch.randint(self.members, (), generator=self._generator)
            self._member = (envs + offset) % self.members
        else:
            envs = envs[mask]
        picked = torch.randint(self._pool.core.shape[1], envs.shape, generator=self._generator)
        members = slice(None) if self.settings.penalty else self._member[envs]
        for part, pool in zip(self._state, self._pool, strict=True):
            part[members, self._column[envs]] = pool[members, picked]
        self._elapsed[envs.numpy()] = 0
        self._read_observations()

    @torch.no_grad()
    def step(self, actions: Any) -> Transition:
        """Advance every environment by a batch of actions, which are clipped to their space."""
        if not self.observations.size:
            raise InputError("The environment has not been reset. Call reset() before step().")
        model, dynamics, settings = self.model, self._dynamics, self.settings
        codec, scales = model.action_codec, model.frame.scales
        flat = np.clip(codec.encode(actions, 1), codec.low, codec.high)
        if len(flat) != self.num_envs:
            raise InputError(f"Got {len(flat)} actions. Give {self.num_envs}, one an environment.")
        action = self._to_grid(torch.from_numpy(scales.normalise_actions(flat).astype(np.float32)))

        trace, core = dynamics.predict(self._state, action)
        change = model.draw(dynamics, trace, self._generator) if settings.sample else trace.mean
        change = change.nan_to_num(nan=1e30)  # a core with no guarantee may overflow
        if settings.penalty:
            change = self._to_grid(self._from_grid(change))
        self._state = State(dynamics.advance(self._state.history, action, change), core)
        before = self.observations
        self._read_observations()
        self._elapsed += 1

        rewards, terminated = self._outcomes(trace, change)
        if settings.reward is not None:
            rewards = self._users_rewards(settings.reward, before, flat)
        if settings.penalty:
            rewards = rewards - settings.penalty * dynamics.disagreement(trace).numpy()
        truncated = (self._elapsed >= self.horizon) & ~terminated
        return Transition(self.observations, rewards, terminated, truncated)

    def _outcomes(self, trace: Trace, change: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """The learned rewards, which are 0 for data without any, and terminations."""
        model, scales = self.model, self.model.frame.scales
        rewards, terminated = np.zeros(self.num_envs), np.zeros(self.num_envs, bool)
        if scales.rewards_vary or model.terminates:
            predicted, logits, final = map(self._from_grid, self._dynamics.outcome(trace, change))
            rewards = predicted.nan_to_num().numpy()
            if model.terminates:
                chance = torch.rand(self.num_envs, generator=self._generator)
                terminated = (logits.sigmoid() > (chance if self.settings.sample else 0.5)).numpy()
                rewards = np.where(terminated, final.nan_to_num().numpy(), rewards)
        if not model.has_rewards:
            return np.zeros(self.num_envs), terminated
        return scales.denormalise_rewards(rewards), terminated

    def _users_rewards(
        self, function: RewardFunction, before: np.ndarray, actions: np.ndarray
    ) -> np.ndarray:
        decode = self.model.observation_codec.decode
        given = decode(before), self.model.action_codec.decode(actions), decode(self.observations)
        rewards = np.array(function(*given), np.float64)
        if (
            rewards.shape not in ((self.num_envs,), (self.num_envs, 1))
            or not np.isfinite(rewards).all()
        ):
            raise InputError(
                f"The reward function gave shape {rewards.shape}, or a value that is not finite. "
                f"It gets a batch of {self.num_envs} steps, and must give a finite number for each."
            )
        return rewards.ravel()

    def _read_observations(self) -> None:
        x = self._from_grid(self._state.history[..., : self.model.network.size])
        self.observations = self.model.frame.scales.denormalise(x.numpy())

    def _from_grid(self, grid: Tensor) -> Tensor:
        return grid[self._member, self._column]

    def _to_grid(self, values: Tensor) -> Tensor:
        if self.settings.penalty:
            return values.expand(self.members, -1, -1)
        grid = values.new_zeros(*self._state.history.shape[:2], values.shape[-1])
        grid[self._member, self._column] = values
        return grid
