"""Keeps the real steps of a run inside the user's limits, whatever chooses them."""

from typing import Any

import numpy as np
import torch

from worldmodel import WorldModel
from worldmodel.data.collecting import Collector, Explorer
from worldmodel.imagine import Belief, Constraints, Tracker

_CANDIDATES, _HORIZON, _CONTEXT = 24, 32, 64
_FIRST_SHARE = 0.1
"""With output limits and no model yet, actions use this share of their range, around its middle."""
_GROWTH = 0.03
"""Afterwards they may go this share of their range beyond those that the model has seen."""
_MARGIN = 0.25
"""Outputs keep this many standard deviations from their limits, and the members' spread on top."""


class Guard:
    """A policy whose actions keep their limits and rates.

    With output limits, it takes the action nearest to the policy's that could be held for a while
    without the model predicting an output near its limit. A `policy` of None explores at random.
    """

    def __init__(
        self,
        policy: Any,
        constraints: Constraints,
        model: WorldModel | None,
        collector: Collector,
        seed: int,
    ) -> None:
        self._policy, self._constraints, self._codec = policy, constraints, collector.action_codec
        self._explorer, self._rng = Explorer(self._codec, 1, seed), np.random.default_rng(seed)
        self._last, self._belief = np.full(self._codec.size, np.nan), None
        self._tracker = Tracker(model) if model and constraints.has_outputs else None
        low, high = constraints.low, constraints.high
        self._range = low, high
        if constraints.has_outputs and not self._codec.packed_whole.any():
            middle, reach = (low + high) / 2, _FIRST_SHARE * (high - low) / 2
            self._range = middle - reach, middle + reach
        if not collector.steps:
            return
        rollouts = collector.rollouts()
        tried, more = rollouts.flat_actions, _GROWTH * (high - low)
        self._range = (
            np.minimum(self._range[0], tried.min(0) - more).clip(low),
            np.maximum(self._range[1], tried.max(0) + more).clip(max=high),
        )
        self._last = tried[-1]
        if self._tracker:
            known = min(_CONTEXT, rollouts.lengths[-1])
            seen, taken = rollouts.flat_observations[None, -known - 1 : -1], tried[None, -known:]
            state = self._tracker.model.observe(*map(torch.from_numpy, (seen, taken[:, :-1])))
            self._belief = Belief(state, taken[:, -1])

    def predict(self, observation: Any, state: Any, episode_start: np.ndarray) -> tuple[Any, Any]:
        codec, last = self._codec, np.where(episode_start[0], np.nan, self._last)
        if self._policy is None:
            share = codec.expand(self._explorer(observation, episode_start))[0] - codec.low
            share /= np.maximum(codec.high - codec.low, 1e-30)
            wanted = self._range[0] + share * (self._range[1] - self._range[0])
        else:
            action, state = self._policy.predict(observation, state, episode_start)
            wanted = codec.encode(action, 0).clip(*self._range)
        if self._tracker:
            flat = self._tracker.model.observation_codec.encode(observation, 0)[None]
            now = self._tracker.update(self._belief, flat, episode_start)
            wanted = self._safest(self._tracker.model, now, wanted, last)
        action = codec.decode(self._constraints.confine(wanted, last))
        self._last = codec.encode(action, 0)
        if self._tracker:
            self._belief = Belief(now, self._last[None])
        if state is not None and isinstance(state[0], Belief):
            state[0].actions[:] = self._last
        return action, state

    @torch.inference_mode()
    def _safest(
        self, model: WorldModel, now: Any, wanted: np.ndarray, last: np.ndarray
    ) -> np.ndarray:
        limits, members, codec = self._constraints, model.network.members, self._codec
        others = self._rng.uniform(*self._range, (_CANDIDATES, len(wanted)))
        held = codec.encode(codec.decode(np.r_[[wanted], others]), 1)
        ramp = [last]
        for _ in range(_HORIZON):
            ramp.append(limits.confine(held, ramp[-1]))
        plans = torch.from_numpy(np.stack(ramp[1:], 1)).repeat(members, 1, 1)
        paths = model.rollout(now.repeated(len(plans)), plans, split=True).observations
        paths, spread = (
            paths.unflatten(0, (members, -1)).cpu().numpy(),
            model.preprocessor.scales.spread,
        )
        beyond = np.maximum(limits.floor - paths, paths - limits.ceiling).max(0) / spread + _MARGIN
        distance = np.abs((held - wanted) / np.maximum(codec.high - codec.low, 1e-30)).mean(1)
        return held[(100 * beyond.clip(min=0).sum(2).mean(1) + distance).argmin()]
