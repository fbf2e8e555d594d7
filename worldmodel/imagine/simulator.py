"""The batched simulator behind every imagined environment."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from worldmodel.common.devices import threads_for
from worldmodel.common.errors import InputError
from worldmodel.common.randomness import torch_seed
from worldmodel.common.settings import require_choice, require_count, require_ensemble
from worldmodel.data.spaces import Codec
from worldmodel.imagine.batches import batch_axes
from worldmodel.imagine.constraints import Constraints
from worldmodel.imagine.disturbances import Disturbances
from worldmodel.imagine.gradients import clip_gradients
from worldmodel.imagine.particles import Particles
from worldmodel.imagine.rewards import users_rewards
from worldmodel.imagine.settings import FAR, Imagination
from worldmodel.model.goals import Goals
from worldmodel.model.latents import latent_space
from worldmodel.model.model import WorldModel
from worldmodel.model.network import State
from worldmodel.model.rollout import Policy
from worldmodel.model.vision import PictureCodec

MAX_ENVS = 2**20


class Transition(NamedTuple):
    """One step of N environments. The observations are flat, in the data's units."""

    observations: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


class Simulator:
    """N imagined environments, in the data's units."""

    @torch.inference_mode()
    def __init__(self, model: WorldModel, num_envs: int, settings: Imagination) -> None:
        require_count("num_envs", num_envs, 1, MAX_ENVS)
        if settings.wary:
            require_ensemble(model.network.members)
        self.model, self.num_envs, self.settings = model, num_envs, settings
        self.horizon = settings.horizon or model.episode_length
        self.codec = (
            Codec(latent_space(model.network)) if settings.latent else model.observation_codec
        )
        """Of the observations that this simulator gives."""
        self.action_codec = model.action_codec
        self._constraints = Constraints(
            model.observation_codec, model.action_codec, settings.limits, settings.rates
        )
        self._taken = np.full((num_envs, model.action_codec.size), np.nan)
        self.goals = model.goals
        if settings.compute_reward is not None:
            self.goals = Goals.within(model.observation_codec, settings.compute_reward)
        self._draws_goals = (
            self.goals and settings.new_goals and not settings.latent and settings.start != "reset"
        )
        self._particles = Particles(model, num_envs, settings)
        self._disturbances = Disturbances(model, num_envs, settings.disturbances)
        self._seen = seen = model.starts.seen
        scales = model.preprocessor.scales
        ranges = (
            (settings.range_penalty, [seen.min(0), seen.max(0)]),
            (
                settings.limit_penalty * self._constraints.has_outputs,
                [self._constraints.floor, self._constraints.ceiling],
            ),
        )
        self._ranges = [(cost, scales.normalise(np.stack(ends))) for cost, ends in ranges if cost]
        self.disturbed = model.disturbance_codec.size > 0
        self._elapsed = np.zeros(num_envs, int)
        self._flat = np.zeros((num_envs, model.observation_codec.size))
        self.observations = np.zeros((0, 0))
        """Where each environment is now: `(N, D)`, flat. Empty before the first reset."""
        self.seed(np.random.default_rng())

    @property
    def differentiable(self) -> bool:
        """Whether `look_ahead` has a gradient: with a learned reward, and no categories."""
        whole = any(codec.packed_whole.any() for codec in (self.codec, self.action_codec))
        return self.settings.reward is None and self.goals is None and not whole

    def seed(self, rng: np.random.Generator) -> None:
        self._particles.generator.manual_seed(torch_seed(rng))
        if self._draws_goals:
            self._rng = rng.spawn(1)[0]

    @torch.inference_mode()
    def reset(
        self, mask: np.ndarray | None = None, options: Mapping[str, Any] | None = None
    ) -> None:
        """Begin new episodes in the environments that `mask` `(N,)` marks, or in all.

        `options` are those of the environments' `reset`.
        """
        start = self._start(options or {})
        if mask is None or mask.all() or not self.observations.size:
            mask = np.ones(self.num_envs, bool)
            self._particles.deal()
        envs, flat = np.flatnonzero(mask), self._flat.copy()
        if start is not None and start.core.shape[1] not in (1, len(envs)):
            raise InputError(f"The start has {start.core.shape[1]} rows. Give 1 or {len(envs)}.")
        x, self._disturbances.places[envs] = self._particles.reset(envs, start)
        flat[envs] = self.model.preprocessor.scales.denormalise(x)
        if self.goals and self._draws_goals and start is None:
            flat[np.ix_(envs, self.goals.desired)] = self._new_goals(self.goals, flat[envs])
        self._elapsed[envs], self._taken[envs] = 0, np.nan
        if self._constraints.has_rates and start is None and self.settings.start == "anywhere":
            logged = self.model.starts.actions[..., : self.action_codec.size]
            self._taken[envs] = np.concatenate(logged)[self._disturbances.places[envs]]
        self._arrive(flat)

    @torch.inference_mode()
    def step(self, actions: Any) -> Transition:
        """Advance every environment by a batch of actions, which are clipped to their space."""
        if not self.observations.size:
            raise InputError("The environment has not been reset. Call reset() before step().")
        model, settings, codec = self.model, self.settings, self.model.action_codec
        flat = np.minimum(np.maximum(codec.encode(actions, 1), codec.low), codec.high)
        if len(flat) != self.num_envs:
            raise InputError(f"Got {len(flat)} actions. Give {self.num_envs}, one an environment.")
        if self._constraints:
            flat = self._constraints.confine(flat, self._taken)
            self._taken = flat.copy()
        scales, before = model.preprocessor.scales, self._flat
        inputs = np.c_[flat, self._disturbances.at(self._elapsed)] if self.disturbed else flat
        with threads_for(self.num_envs):
            rows = self._particles.step(scales.normalise_actions(inputs))
        after = scales.denormalise(rows[:, :-3])
        if self.goals and self._draws_goals:  # the network goes on with the logged goal
            after[:, self.goals.desired] = before[:, self.goals.desired]
        self._arrive(after)
        self._elapsed += 1

        terminated, truncated = rows[:, -2] > 0, self._elapsed >= self.horizon
        if settings.reward is not None:
            rewards = users_rewards(settings.reward, model, before, flat, self._flat)
        elif self.goals is not None:
            rewards = self.goals.rewards(after)
            if self.goals.ending < np.inf:
                terminated = rewards >= self.goals.ending
        elif model.has_rewards:
            rewards = scales.denormalise_rewards(rows[:, -3])
        else:
            rewards = np.zeros(self.num_envs)
        if self._ranges:
            rewards = rewards - self._range_cost(torch.from_numpy(rows[:, :-3])).numpy()
        if settings.wary:
            rewards = rewards - settings.penalty * rows[:, -1]
            truncated |= rows[:, -1] > (settings.max_disagreement or np.inf)
        return Transition(self.observations, rewards, terminated, truncated & ~terminated)

    def look_ahead(self, policy: Policy, steps: int) -> tuple[Tensor, Tensor, Tensor]:
        """Expected steps on from where the environments stand, which stay there.

        Gives the last observations `(N, ·)`, and the learned rewards less the penalties and the
        chances of termination, both `(N, steps)`. Gradients flow to the policy.
        """
        model, settings, particles = self.model, self.settings, self._particles
        state, measured, envs = particles.state(), None, particles.owners()
        taken = state.history.new_tensor(self._taken[envs])

        def confined(seen: Tensor) -> Tensor:
            nonlocal taken
            taken = self._constraints.confine(policy(seen), taken)
            return taken

        if self.disturbed:
            ahead = np.stack([self._disturbances.at(self._elapsed + h) for h in range(steps)], 1)
            measured = torch.from_numpy(ahead[envs])
        future = model.rollout(
            state,
            confined if self._constraints else policy,
            steps=steps,
            disturbances=measured,
            latent=settings.latent,
            split=not particles.shared,
        )
        clip_gradients(future)
        rewards = future.rewards
        if self._ranges:
            rewards = rewards - self._range_cost(model.units.normalise(future.observations))
        if settings.penalty:
            rewards = rewards - settings.penalty * future.disagreement
        seen = future.latents if settings.latent else future.observations
        return seen[:, -1], rewards, future.terminations

    def _range_cost(self, x: Tensor) -> Tensor:
        """What normalised observations lose for leaving the data's range, or their limits."""
        costs = [
            cost * (x - x.clamp(*x.new_tensor(ends))).abs().amax(-1).clamp(max=FAR)
            for cost, ends in self._ranges
        ]
        return torch.stack(costs).sum(0)

    def _new_goals(self, goals: Goals, flat: np.ndarray) -> np.ndarray:
        """Goals from the data, half of them moved towards where each row is, to be within reach."""
        seen, rng = self._seen, self._rng
        either = np.r_[seen[:, goals.desired], seen[:, goals.achieved]]
        drawn, here = either[rng.integers(len(either), size=len(flat))], flat[:, goals.achieved]
        return here + (drawn - here) * np.minimum(rng.uniform(0, 2, (len(flat), 1)), 1)

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        """The real environment's own, for hindsight experience replay."""
        if self.goals is None:
            raise InputError(
                "This model has no compute_reward. Give the imagined environment "
                "compute_reward=env.unwrapped.compute_reward."
            )
        return self.goals.compute_reward(achieved_goal, desired_goal, info)

    def render(self, index: int) -> np.ndarray | None:
        """An environment's first picture as RGB, if its observations have any."""
        codec = self.model.observation_codec
        if not isinstance(codec, PictureCodec):
            return None
        picture, frame = codec.raw.pictures[0], codec.drawn(self._flat[index, codec.raw.size :])
        return picture.rgb(frame[: picture.count])

    @property
    def render_mode(self) -> str | None:
        return "rgb_array" if self.model.observation_codec.raw.pixels else None

    def infos(self) -> dict[str, np.ndarray]:
        """The disturbances `(N, columns)` that will act on the next step, if the model has any."""
        if not self.disturbed:
            return {}
        codec = self.model.disturbance_codec
        return {"disturbances": codec.decode(self._disturbances.at(self._elapsed), clip=False)}

    def _start(self, options: Mapping[str, Any]) -> State | None:
        for name in options:
            require_choice("An option of reset", name, ("start", "actions", "disturbances"))
        start, model = options.get("start"), self.model
        if start is None or isinstance(start, State):
            if set(options) - {"start"}:
                raise InputError("Give the observations of that history as the option 'start'.")
            return start
        codec = model.observation_codec
        history = np.atleast_2d(codec.encode(start, batch_axes(codec.space, start)))
        between = (
            None if (v := options.get(k)) is None else [v] for k in ("actions", "disturbances")
        )
        return model.observe(torch.from_numpy(history[None]), *between)

    def _arrive(self, flat: np.ndarray) -> None:
        self._flat = flat
        self.observations = self._particles.latent() if self.settings.latent else flat
