"""Model-predictive control by the improved cross-entropy method (iCEM)."""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from pydantic import Field, InstanceOf
from torch import Tensor

from worldmodel import InputError, State, Trajectory, WorldModel
from worldmodel.common import (
    Count,
    NonNegative,
    Settings,
    numpy_generator,
    require_count,
    require_ensemble,
    threads_for,
)
from worldmodel.imagine import (
    Belief,
    RewardFunction,
    Tracker,
    batch_axes,
    require_reward_function,
    users_rewards,
)
from worldmodel_agents.sb3.adapter import Adapted
from worldmodel_agents.sb3.agent import Agent

type Model = InstanceOf[WorldModel]

_ELITE_SHARE = 0.1
_MOST_DISAGREEMENT = 3.0
"""Past this the model has diverged, and more is no more interesting."""
_CHUNK_STEPS = 2**16


class _Memory(NamedTuple):
    belief: Belief
    plans: np.ndarray  # (B, horizon, A) in [-1, 1], from the next step on
    age: int


@dataclass(eq=False)
class Planner(Settings):
    """Chooses each action by trying sequences of them in the model. It has SB3's `predict`.

    Pass each call's `state` on to the next: it holds the model's memory and the plan so far.
    """

    model: Model
    reward: RewardFunction | None = None
    """Replaces the learned reward, so that a fitted model serves a new goal."""
    horizon: Annotated[int, Field(ge=1, le=1000)] = 24
    samples: Annotated[int, Field(ge=4, le=4096)] = 64
    """The sequences tried in each iteration."""
    iterations: Annotated[int, Field(ge=1, le=1000)] = 2
    interval: Count = 1
    """How many steps of a plan are taken before it is revised."""
    penalty: NonNegative = 0.0
    """The reward lost for each unit of the members' disagreement about a step."""
    curiosity: NonNegative = 0.0
    """The reward gained for it."""
    seed: int | None = 0
    guide: Any = None
    """A run in this model. Its policy makes a first guess, and its critic values what follows."""

    def __post_init__(self) -> None:
        require_reward_function(self.reward)
        super().__post_init__()
        require_count("interval", self.interval, 1, self.horizon)
        self._agent: Agent | None = getattr(self.guide, "agent", self.guide)
        if not isinstance(self._agent, Agent | None):
            raise InputError(f"guide must be a Run, not {type(self.guide).__name__}.")
        if self._agent and self._agent.memory and self._agent.memory.model is not self.model:
            raise InputError("A guide with memory needs its own model. Plan with run.model.")
        if not self.model.action_codec.size:
            raise InputError("There are no actions to plan. Fit on data that has actions.")
        if self.reward is None and not (self.model.has_rewards or self.curiosity):
            raise InputError("The model knows no rewards. Give reward=function.")
        if self.penalty or self.curiosity:
            require_ensemble(self.model.network.members)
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
        disturbances: Any = None,
    ) -> tuple[Any, Any]:
        """The best first action for one observation or a batch. The search is always random.

        `disturbances` is their present row, which is taken to last, or a forecast from now on.
        """
        model, batched = self.model, batch_axes(self.observation_space, observation)
        flat = np.atleast_2d(model.observation_codec.encode(observation, batched))
        fresh = np.zeros(len(flat), bool) if episode_start is None else np.ravel(episode_start) > 0
        if state is None or len(state.plans) != len(flat):
            belief, age = None, 0
            plans = np.zeros((len(flat), self.horizon, model.action_codec.size))
        else:
            belief, plans, age = state.belief, state.plans * ~fresh[:, None, None], state.age
        forecast = self._forecast(disturbances)
        rows = max(_CHUNK_STEPS // (self.samples * self.horizon), 1)
        with threads_for(self.samples * min(rows, len(flat)) * model.network.members):
            now = self._tracker.update(belief, flat, fresh)
            if age % self.interval == 0 or fresh.any():
                age = 0
                for first in range(0, len(flat), rows):
                    own = slice(first, first + rows)
                    plans[own] = self._improve(now.rows(own), plans[own], forecast)
        actions = self._actions(plans[:, 0])
        memory = _Memory(
            Belief(now, np.c_[actions, forecast[[0] * len(flat)]]),
            np.concatenate([plans[:, 1:], plans[:, -1:]], 1),
            age + 1,
        )
        return model.action_codec.decode(actions if batched else actions[0]), memory

    def _forecast(self, disturbances: Any) -> np.ndarray:
        """`(H, columns)`, flat."""
        codec = self.model.disturbance_codec
        if disturbances is None:
            if codec.size:
                raise InputError(f"The model reads {codec.elements}. Give predict disturbances=.")
            return np.zeros((self.horizon, 0))
        rows = np.atleast_2d(codec.encode(disturbances, batch_axes(codec.space, disturbances)))
        return rows.take(np.arange(self.horizon), 0, mode="clip")

    def _improve(self, state: State, plans: np.ndarray, forecast: np.ndarray) -> np.ndarray:
        """The best plans `(B, H, A)` that a search around `plans` finds."""
        best = mean = plans[:, None]
        if self._agent is not None:
            mean = self._guess(self._agent, state, forecast)[:, None]
        state = state.repeated(self.samples)
        spread: Any = 1.0
        elite_count = max(round(_ELITE_SHARE * self.samples), 2)
        for _ in range(self.iterations):
            tried = np.clip(mean + spread * self._noise(len(plans)), -1, 1)
            tried[:, :1], tried[:, 1:2] = best, mean
            values = self._values(state, tried.reshape(-1, *plans.shape[1:]), forecast)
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

    def _rollout(
        self, state: State, actions: Any, forecast: np.ndarray, **options: Any
    ) -> Trajectory:
        measured = torch.from_numpy(forecast).expand(state.history.shape[1], -1, -1)
        return self.model.rollout(
            state, actions, steps=self.horizon, disturbances=measured, **options
        )

    @torch.inference_mode()
    def _guess(self, agent: Agent, state: State, forecast: np.ndarray) -> np.ndarray:
        """The plans `(B, H, A)` that the agent's policy would follow."""
        codec = self.model.action_codec

        def policy(seen: Tensor) -> Tensor:
            members = agent.adapter.observations.decode(seen.numpy(force=True))
            action, _ = Adapted.predict(agent, members, deterministic=True)
            return seen.new_tensor(codec.encode(action, 1))

        future = self._rollout(state, policy, forecast, latent=agent.memory is not None)
        span = np.maximum(codec.high - codec.low, 1e-30)
        return 2 * (future.actions.numpy(force=True) - codec.low) / span - 1

    @torch.inference_mode()
    def _values(self, state: State, plans: np.ndarray, forecast: np.ndarray) -> np.ndarray:
        """The expected return `(N,)` of each plan `(N, H, A)`, along the ensemble's mean."""
        model, actions, agent = self.model, self._actions(plans), self._agent
        future = self._rollout(state, torch.from_numpy(actions), forecast)
        if self.reward is None and model.goals is not None:
            arrivals = _array(future.observations.flatten(0, 1))
            rewards = model.goals.rewards(arrivals).reshape(len(plans), -1)
        elif self.reward is None:
            rewards = _array(future.rewards)
        else:
            now = model.units.denormalise(state.history[0, :, None, : model.network.size])
            seen = _array(torch.cat([now, future.observations], 1))
            rows = (
                part.reshape(-1, part.shape[-1]) for part in (seen[:, :-1], actions, seen[:, 1:])
            )
            rewards = users_rewards(self.reward, model, *rows).reshape(len(plans), -1)
        if self.penalty or self.curiosity:
            doubt = _array(future.disagreement)
            rewards = rewards + self.curiosity * doubt.clip(max=_MOST_DISAGREEMENT)
            rewards = rewards - self.penalty * doubt
        onward, gamma = np.zeros(len(plans)), 1.0
        if agent is not None and self.reward is None:  # its critic knows no other reward
            last = future.observations if agent.memory is None else future.latents
            onward, gamma = agent.values(_array(last[:, -1])), agent.gamma
        weights = np.cumprod(gamma * (1 - _array(future.terminations)), 1)
        return rewards[:, 0] + (np.c_[rewards[:, 1:], onward] * weights).sum(1)


def _array(values: Tensor) -> np.ndarray:
    return values.nan_to_num().numpy(force=True)
