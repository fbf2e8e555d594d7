"""The batched simulator behind every imagined environment."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from worldmodel.data.spaces import Codec
from worldmodel.devices import threads_for
from worldmodel.errors import InputError
from worldmodel.imagination.rewards import (
    RewardFunction,
    require_reward_function,
    users_rewards,
)
from worldmodel.imagination.tracking import latent, latent_space
from worldmodel.model.model import WorldModel
from worldmodel.model.network import Dynamics, State
from worldmodel.randomness import torch_generator
from worldmodel.settings import require_choice, require_count, require_number

MAX_ENVS = 2**20
_BLOCK = 384
"""On a CPU, the most columns that step at once. More would outgrow its cache."""
FAR = 2.0
"""Standard deviations beyond the data's range, past which `range_penalty` takes no more."""

Start = Literal["anywhere", "reset", "both"]


@dataclass(frozen=True)
class Imagination:
    """How imagined episodes run. Every imagined environment takes these as keywords."""

    horizon: int | None = None
    """Episodes are truncated after this many steps. None takes the data's episode length."""
    start: Start = "anywhere"
    """Episodes branch from any real state, begin where real episodes began, or half each."""
    sample: bool = True
    """Whether steps are drawn from the predicted distribution, or follow its mean."""
    reward: RewardFunction | None = None
    """Replaces the learned reward."""
    penalty: float = 0.0
    """The reward lost for each unit of the members' disagreement about a step."""
    range_penalty: float = 0.0
    """The reward lost for each standard deviation by which a step leaves the data's range."""
    max_disagreement: float | None = None
    """A step about which the members disagree by more than this truncates its episode."""
    latent: bool = False
    """Whether observations are the model's latent state, for a policy that needs memory."""

    def __post_init__(self) -> None:
        if self.horizon is not None:
            require_count("horizon", self.horizon, 1)
        require_choice("start", self.start, get_args(Start))
        require_reward_function(self.reward)
        require_number("penalty", self.penalty)
        require_number("range_penalty", self.range_penalty)
        if self.max_disagreement is not None:
            require_number("max_disagreement", self.max_disagreement, positive=True)

    @property
    def wary(self) -> bool:
        """Whether the members' disagreement is needed."""
        return bool(self.penalty or self.max_disagreement)


class Transition(NamedTuple):
    """One step of N environments. The observations are flat, in the data's units."""

    observations: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


class Simulator:
    """N imagined environments. Each follows one member of the ensemble, so a step costs one.

    The state is a grid of members by columns, and each environment has one cell of it. Where the
    settings need other members' view of its steps, it has a whole column instead.
    """

    @torch.inference_mode()
    def __init__(self, model: WorldModel, num_envs: int, settings: Imagination) -> None:
        require_count("num_envs", num_envs, 1, MAX_ENVS)
        self.members = model.network.members
        if settings.wary and self.members < 2:
            raise InputError("Disagreement needs an ensemble. Fit with members=2 or more.")
        self.model, self.num_envs, self.settings = model, num_envs, settings
        self.horizon = settings.horizon or model.episode_length
        self.codec = Codec(latent_space(model)) if settings.latent else model.observation_codec
        """Of the observations that this simulator gives."""
        self._dynamics, self._device = model.dynamics(), model.device
        self._pool = start_states(model, self._dynamics, settings.start)
        self._learned_rewards = settings.reward is None and model.frame.scales.rewards_vary
        seen = model.starts.seen
        self._range = seen.min(0), seen.max(0)

        self._shared = settings.wary or settings.latent
        self._envs = torch.arange(num_envs, device=self._device)
        self._column = self._envs if self._shared else self._envs // self.members
        filler = self._envs.new_zeros(int(self._column[-1]) + 1)
        self._state = State(*(part[:, filler].contiguous() for part in self._pool))
        count = -(-len(filler) // _BLOCK) if self._device.type == "cpu" else 1
        edges = pairwise(len(filler) * number // count for number in range(count + 1))
        self._blocks = [
            (State(*(part[:, a:b] for part in self._state)), slice(a, b)) for a, b in edges
        ]
        self._elapsed = np.zeros(num_envs, int)
        self.observations = self._flat = np.zeros((0, 0))
        """Where each environment is now: `(N, D)`, flat. Empty before the first reset."""
        self.seed(np.random.default_rng())

    def seed(self, rng: np.random.Generator) -> None:
        self._generator = torch_generator(rng)

    @torch.inference_mode()
    def reset(self, mask: np.ndarray | None = None) -> None:
        """Begin new episodes in the environments that `mask` `(N,)` marks, or in all."""
        if mask is None or mask.all() or not self.observations.size:
            mask = np.ones(self.num_envs, bool)
            self._deal_members()
        envs = torch.from_numpy(np.flatnonzero(mask)).to(self._device)
        picked = self._random_below(self._pool.core.shape[1], envs.shape)
        members = slice(None) if self._shared else self._member[envs]
        for part, pool in zip(self._state, self._pool, strict=True):
            part[members, self._column[envs]] = pool[members, picked]
        self._elapsed[mask] = 0
        self._read_observations()

    @torch.inference_mode()
    def step(self, actions: Any) -> Transition:
        """Advance every environment by a batch of actions, which are clipped to their space."""
        if not self.observations.size:
            raise InputError("The environment has not been reset. Call reset() before step().")
        model, settings, codec = self.model, self.settings, self.model.action_codec
        flat = np.minimum(np.maximum(codec.encode(actions, 1), codec.low), codec.high)
        if len(flat) != self.num_envs:
            raise InputError(f"Got {len(flat)} actions. Give {self.num_envs}, one an environment.")
        scales = model.frame.scales
        action = self._to_grid(model.frame.floats(scales.normalise_actions(flat)))
        with threads_for(self.num_envs):
            grids = [self._advance(block, action[:, part], part) for block, part in self._blocks]
        grid = grids[0] if len(grids) == 1 else torch.cat(grids, 1)
        learned, ended, disagreement = self._from_grid(grid).numpy(force=True).T
        before = self._flat
        self._read_observations()
        self._elapsed += 1

        terminated, truncated = ended > 0, self._elapsed >= self.horizon
        if settings.reward is not None:
            rewards = users_rewards(settings.reward, model, before, flat, self._flat)
        elif model.has_rewards:
            rewards = scales.denormalise_rewards(learned)
        else:
            rewards = np.zeros(self.num_envs)
        if settings.range_penalty:
            beyond = np.abs(self._flat - self._flat.clip(*self._range)) / scales.spread
            rewards = rewards - settings.range_penalty * beyond.max(1).clip(max=FAR)
        if settings.wary:
            rewards = rewards - settings.penalty * disagreement
            truncated |= disagreement > (settings.max_disagreement or np.inf)
        return Transition(self.observations, rewards, terminated, truncated & ~terminated)

    def _advance(self, block: State, action: Tensor, columns: slice) -> Tensor:
        """Step some columns in place. Gives `(E, B, 3)`: reward, termination and disagreement."""
        model, dynamics, settings = self.model, self._dynamics, self.settings
        trace, core = dynamics.predict(block, action)
        change = model.draw(dynamics, trace, self._generator) if settings.sample else trace.mean
        change = change.nan_to_num(nan=1e30)  # a core with no guarantee may overflow
        if self._shared:
            change = change.take_along_dim(self._member[None, columns, None], 0).expand_as(change)
        block.history.copy_(dynamics.advance(block.history, action, change))
        block.core.copy_(core)

        reward = ended = disagreement = change.new_zeros(change.shape[:2])
        if self._learned_rewards or model.terminates:
            reward, logit, final_reward = dynamics.outcome(trace, change)
            if model.terminates:
                luck: Any = 0.5
                if settings.sample:
                    luck = torch.rand(logit.shape, generator=self._generator).to(self._device)
                ended = logit.sigmoid() > luck
                reward = torch.where(ended, final_reward, reward)
        if settings.wary:
            disagreement = dynamics.disagreement(trace).expand_as(reward)
        return torch.stack([reward.nan_to_num(), ended, disagreement], -1)

    def _read_observations(self) -> None:
        network = self.model.network
        x = self._from_grid(self._state.history)[:, : network.size]
        self.observations = self._flat = self.model.frame.scales.denormalise(x.cpu().numpy())
        if self.settings.latent:
            self.observations = latent(network, self._state).cpu().numpy()

    def _deal_members(self) -> None:
        """Give each environment a member. A fresh offset lets even a single one meet them all."""
        self._member = (self._envs + self._random_below(self.members, ())) % self.members
        columns = self._state.history.shape[1]
        self._cell = self._member * columns + self._column
        self._owner = self._envs.new_zeros(self.members * columns)
        self._owner[self._cell] = self._envs

    def _random_below(self, limit: int, shape: tuple[int, ...]) -> Tensor:
        return torch.randint(limit, shape, generator=self._generator).to(self._device)

    def _from_grid(self, grid: Tensor) -> Tensor:
        return grid.flatten(0, 1).index_select(0, self._cell)

    def _to_grid(self, values: Tensor) -> Tensor:
        if self._shared:
            return values.expand(self.members, -1, -1)
        return values.index_select(0, self._owner).unflatten(0, (self.members, -1))


def start_states(model: WorldModel, dynamics: Dynamics, start: Start) -> State:
    pool = (model.starts.cold if start == "reset" else model.starts.warm)(model.frame, dynamics)
    if start != "both":
        return pool
    cold = model.starts.cold(model.frame, dynamics)
    rows = torch.arange(pool.core.shape[1], device=model.device) % cold.core.shape[1]
    return State(*(torch.cat([a, b[:, rows]], 1) for a, b in zip(pool, cold, strict=True)))
