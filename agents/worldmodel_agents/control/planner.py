"""Model-predictive control by the improved cross-entropy method (iCEM)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from worldmodel.common.devices import threads_for
from worldmodel.common.errors import InputError
from worldmodel.common.randomness import numpy_generator
from worldmodel.common.settings import require_count, require_ensemble, require_number
from worldmodel.imagine.rewards import (
    RewardFunction,
    require_reward_function,
    users_rewards,
)
from worldmodel.imagine.tracking import Belief, Tracker
from worldmodel.model.model import WorldModel
from worldmodel.model.network import State
from worldmodel.model.trace import Trace
from worldmodel_agents.sb3.adapter import batch_axes

_ELITE_SHARE = 0.1
_MOST_DISAGREEMENT = 3.0
"""Past this the model has diverged, and more is no more interesting."""
_CHUNK_STEPS = 2**16


class _Memory(NamedTuple):
    belief: Belief
    plans: np.ndarray  # (B, horizon, A) in [-1, 1], from the next step on
    age: int


@dataclass(eq=False)
class Planner:
    """Chooses each action by trying sequences of them in the model. It has SB3's `predict`.

    Pass each call's `state` on to the next: it holds the model's memory and the plan so far.
    """

    model: WorldModel
    reward: RewardFunction | None = None
    """Replaces the learned reward, so that a fitted model serves a new goal."""
    horizon: int = 24
    samples: int = 64
    """The sequences tried in each iteration."""
    iterations: int = 2
    interval: int = 1
    """How many steps of a plan are taken before it is revised."""
    penalty: float = 0.0
    """The reward lost for each unit of the members' disagreement about a step."""
    curiosity: float = 0.0
    """The reward gained for it."""
    seed: int | None = 0

    def __post_init__(self) -> None:
        if not isinstance(self.model, WorldModel):
            raise InputError(f"Can't plan with a {type(self.model).__name__}. Give a WorldModel.")
        require_reward_function(self.reward)
        require_count("horizon", self.horizon, 1, 1000)
        require_count("samples", self.samples, 4, 4096)
        require_count("iterations", self.iterations, 1, 1000)
        require_count("interval", self.interval, 1, self.horizon)
        require_number("penalty", self.penalty)
        require_number("curiosity", self.curiosity)
        if not self.model.action_codec.size:
            raise InputError("There are no actions to plan. Fit on data that has actions.")
        if self.reward is None and not self.model.has_rewards:
            raise InputError("The model knows no rewards. Give reward=function.")
        if self.penalty or self.curiosity:
            require_ensemble(self.model.network.members)
        with torch.no_grad():
            self._dynamics = self.model.dynamics()
        self._tracker, self._rng = Tracker(self.model), numpy_generator(self.seed)

    @property
    def observation_space(self) -> spaces.Space:
        return self.model.observation_space

    @property
    def action_space(self) -> spaces.Space:
        return self.model.action_space

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[Any, Any]:
        """The best first action for one observation or a batch. The search is always random."""
        model, batched = self.model, batch_axes(self.observation_space, observation)
        flat = np.atleast_2d(model.observation_codec.encode(observation, batched))
        fresh = np.zeros(len(flat), bool) if episode_start is None else np.ravel(episode_start) > 0
        if state is None or len(state.plans) != len(flat):
            belief, age = None, 0
            plans = np.zeros((len(flat), self.horizon, model.action_codec.size))
        else:
            belief, plans, age = state.belief, state.plans * ~fresh[:, None, None], state.age
        rows = max(_CHUNK_STEPS // (self.samples * self.horizon), 1)
        with threads_for(self.samples * min(rows, len(flat)) * model.network.members):
            now = self._tracker.update(belief, flat, fresh)
            if age % self.interval == 0 or fresh.any():
                age = 0
                for first in range(0, len(flat), rows):
                    own = slice(first, first + rows)
                    plans[own] = self._improve(now.rows(own), plans[own])
        actions = self._actions(plans[:, 0])
        memory = _Memory(
            Belief(now, actions), np.concatenate([plans[:, 1:], plans[:, -1:]], 1), age + 1
        )
        return model.action_codec.decode(actions if batched else actions[0]), memory

    def _improve(self, state: State, plans: np.ndarray) -> np.ndarray:
        """The best plans `(B, H, A)` that a search around `plans` finds."""
        state = state.repeated(self.samples)
        best = mean = plans[:, None]
        spread: Any = 1.0
        elite_count = max(round(_ELITE_SHARE * self.samples), 2)
        for _ in range(self.iterations):
            tried = np.clip(mean + spread * self._noise(len(plans)), -1, 1)
            tried[:, :1], tried[:, 1:2] = best, mean
            values = self._values(state, tried.reshape(-1, *plans.shape[1:]))
            ranks = np.argsort(-values.reshape(len(plans), -1), 1)[:, :elite_count]
            elites = np.take_along_axis(tried, ranks[..., None, None], 1)
            best, mean = elites[:, :1], elites.mean(1, keepdims=True)
            spread = elites.std(1, keepdims=True) + 0.05
        return best[:, 0]

    def _noise(self, batch: int) -> np.ndarray:
        """`(B, samples, H, A)`, mostly slow, and in sizes from fine corrections to new plans."""
        shape = batch, self.samples, self.horizon + 1, self.model.action_codec.size
        waves = self._rng.standard_normal((2, *shape))
        strength = 1 / np.maximum(np.arange(self.horizon + 1), 2)[:, None]
        noise = np.fft.irfft((waves[0] + 1j * waves[1]) * strength, axis=2)[:, :, : self.horizon]
        return noise / noise.std() * np.geomspace(0.1, 2, self.samples)[:, None, None]

    def _actions(self, plans: np.ndarray) -> np.ndarray:
        """Flat members of the action space. A category's column with the highest value wins."""
        codec = self.model.action_codec
        flat = codec.low + (plans + 1) / 2 * (codec.high - codec.low)
        return codec.expand(codec.contract(np.where(codec.integer, np.rint(flat), flat)))

    @torch.inference_mode()
    def _values(self, state: State, plans: np.ndarray) -> np.ndarray:
        """The expected return `(N,)` of each plan `(N, H, A)`, along the ensemble's mean."""
        model, dynamics, scales = self.model, self._dynamics, self.model.preprocessor.scales
        actions = self._actions(plans.swapaxes(0, 1))
        steps = model.preprocessor.floats(scales.normalise_actions(actions))
        states, traces, changes = zip(*model.run(dynamics, state, steps, None), strict=True)
        trace = Trace.joined(traces)

        def by_step(values: Tensor) -> np.ndarray:
            return values.nan_to_num().cpu().numpy().reshape(self.horizon, -1)

        rewards = chance = np.zeros((self.horizon, len(plans)))
        if self.reward is None or model.terminates:
            expected = dynamics.outcome(trace, torch.cat(changes, 1))
            if model.terminates:
                chance = by_step(expected.logit.sigmoid().mean(0))
            if self.reward is None:
                mixed = expected.expected_reward(model.terminates)
                rewards = scales.denormalise_rewards(by_step(mixed.mean(0)))
        if self.reward is not None:
            x = torch.stack([each.history[0, :, : model.network.size] for each in (state, *states)])
            seen = scales.denormalise(x.nan_to_num().cpu().numpy())
            rows = (part.reshape(-1, part.shape[-1]) for part in (seen[:-1], actions, seen[1:]))
            rewards = users_rewards(self.reward, model, *rows).reshape(self.horizon, -1)
        if self.penalty or self.curiosity:
            doubt = by_step(dynamics.disagreement(trace))
            rewards = rewards + self.curiosity * doubt.clip(max=_MOST_DISAGREEMENT)
            rewards = rewards - self.penalty * doubt
        return rewards[0] + (rewards[1:] * np.cumprod(1 - chance[:-1], 0)).sum(0)
