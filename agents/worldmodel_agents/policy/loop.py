"""The rounds of a run: collect, refit, and train in imagination."""

import math
import time
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from torch import Tensor

from worldmodel import Rollouts, WorldModel
from worldmodel.cores import core_settings
from worldmodel.data.collecting import Collector
from worldmodel.fitting import Memory, OnlineFit, choose_memory, encoded
from worldmodel.imagine import Tracker
from worldmodel.model import Goals
from worldmodel_agents.control.planner import Planner
from worldmodel_agents.episodes import episode_returns
from worldmodel_agents.evaluation import STEP_CAP, evaluate_imagined, time_limit
from worldmodel_agents.policy.diagnosis import is_aimless
from worldmodel_agents.policy.exploration import Noisy, Optimist, curious
from worldmodel_agents.policy.guard import Guard
from worldmodel_agents.policy.learner import learn, reach
from worldmodel_agents.policy.model_error import model_error
from worldmodel_agents.policy.replay import rescale_replay
from worldmodel_agents.sb3.agent import Agent
from worldmodel_agents.sb3.isolation import isolated
from worldmodel_agents.sb3.value_iteration import ValueIteration
from worldmodel_agents.scaling import RewardScale, standardise
from worldmodel_agents.schedule import share_left, total_work
from worldmodel_agents.settings import Learning

_MODEL_UPDATES = 0.6
"""For each unit of work."""
_CATCH_UP = 300
_FEW_STEPS = 200
"""A linear start from fewer steps than this extrapolates too badly to be kept."""
_SEEING = 6
"""The encoder of pictures is settled within one over this of the budget."""
_FRAMES = 3
_SHORT_EPISODE, _SHORT_SHARE = 250, 0.75
_MOMENTUM = 0.2
"""Scales move this share of the way to the data's in a round, so that no network sees a jump."""
_EVALUATIONS, _EPISODES = 4, 16
"""So many rounds measure the imagined return, on so many episodes."""


@dataclass
class RunState:
    """All that one round hands to the next."""

    rollouts: Rollouts | None = None
    model: WorldModel | None = None
    agent: Agent | None = None
    optimiser: list[Tensor] = field(default_factory=list)
    """The state of the model's optimiser."""
    memory: tuple[int, int] = 0, 0
    """The `lags` and the `steps` of the `Memory` that the data needs."""
    rounds: list[dict[str, Any]] = field(default_factory=list)


class Loop:
    """The rounds of one run. Making it checks the spaces and the algorithm, and takes no step."""

    def __init__(
        self, collector: Collector, learning: Learning, ends: list[int], seed: int
    ) -> None:
        self.collector, self.learning, self.ends, self.seed = collector, learning, ends, seed
        self.limit = time_limit(collector.env)
        self.cap = min(self.limit or STEP_CAP, STEP_CAP)
        pictures = collector.observation_codec.pixels > 0
        self.work = total_work(ends[-1], learning.effort, pictures)
        self.constraints = learning.agent(collector.env, 0.0).constraints

    def play(self, state: RunState) -> None:
        """One round. Its randomness depends only on the seed and the round's number."""
        number, learning, started = len(state.rounds), self.learning, time.perf_counter()
        rng = np.random.default_rng([self.seed, number])
        seeds = rng.integers(2**31, size=3).tolist()
        known, last = self.collector.steps, number == len(self.ends) - 1
        with isolated(seeds[0]):
            policy = self._collecting(state, seeds[0])
            if self.constraints:
                policy = Guard(policy, self.constraints, state.model, self.collector, seeds[0])
            self.collector.run(self.ends[number] - known, policy)
        state.rollouts = rollouts = self.collector.rollouts()
        record = self._real_figures(rollouts, known)
        doubled = _halvings(known, self.ends[-1]) > _halvings(rollouts.steps, self.ends[-1])
        if rollouts.frames is not None and doubled and _SEEING * known <= self.ends[-1]:
            state.model = state.agent = None  # the encoder is fitted anew, and all rests on it
        rollouts = encoded(
            rollouts, state.model.observation_codec if state.model else None, learning.encoder
        )
        before, after = (share_left(steps, self.ends[-1]) for steps in (known, rollouts.steps))
        work, length = self.work * (before - after), self.episode_length()

        with isolated(seeds[1]):
            if state.model is not None:
                record |= model_error(state.model, rollouts, known)._asdict()
            if doubled:
                self._reconsider(state, rollouts, known)
            model = self._refit(state, rollouts, math.ceil(_MODEL_UPDATES * work), rng)
            agent = self._agent(state, model, length)
            horizon = learning.horizon or reach(agent, record.get("trusted_horizon", 0), length)
            if agent.scale or last or not self._explores(rollouts, model):
                cautious = _cautious(learning, agent, rollouts)
                # A new policy makes up for the rounds that it missed.
                missed = 0 if agent.scale else min(self.work * (1 - before), _CATCH_UP)
                remaining = before if agent.scale else 1, after
                steps = learning.steps(agent, work + missed)
                state.agent = agent = _rescaled(agent, model, rollouts)
                imagined = cautious.imagined(agent, model, horizon, rollouts.flat_rewards)
                record |= learn(agent, imagined, learning, steps, remaining, rollouts, rng)

        if last or (number + 1) % math.ceil(len(self.ends) / _EVALUATIONS) == 0:
            found = evaluate_imagined(agent, model, _EPISODES, seeds[2], max_steps=length)
            record |= {
                "imagined_return": found.mean,
                "imagined_length": float(found.lengths.mean()),
            }
        record |= {
            "imagined_steps": agent.algorithm.num_timesteps,
            "horizon": horizon,
            "gamma": agent.gamma,
            "reward_scale": agent.scale and list(agent.scale),
            "memory": int(agent.memory is not None),
            "seconds": round(time.perf_counter() - started, 2),
        }
        state.rounds.append(record)
        if learning.on_round is not None:
            learning.on_round(agent, record)

    def untrained(self, state: RunState) -> Agent:
        """An agent of the shape of the one that the last round left."""
        record = state.rounds[-1]
        agent = self.learning.agent(state.model, record["gamma"], bool(record["memory"]), self.work)
        return replace(agent, scale=record["reward_scale"] and RewardScale(*record["reward_scale"]))

    def longest_episode(self, state: RunState) -> float:
        """After how many steps the next round leaves a real episode for a new one.

        A young policy gets stuck, as a robot does on its back, and if only a time limit ends the
        episode, the rest teaches nothing. Where episodes terminate they stay whole, since the model
        has to see how they end. So they do while exploring, at the end of the run, and with no time
        limit, where resets may be dear.
        """
        endless = self.limit and state.model and not state.model.terminates
        young = state.agent and state.agent.scale
        early = self.collector.steps <= _SHORT_SHARE * self.ends[-1]
        return _SHORT_EPISODE if endless and young and early else math.inf

    def episode_length(self) -> int:
        """The length of an imagined episode: where real ones were cut, or else the cap."""
        episodes = self.collector.rollouts()
        cut = self.collector.ended() & ~episodes.terminated
        return min(int(episodes.lengths.max()), self.cap) if cut.any() else self.cap

    def metrics(self, state: RunState) -> dict[str, Any]:
        rollouts, whole = self.collector.rollouts(), self.collector.ended()
        assert state.agent is not None
        return {
            "real_steps": rollouts.steps,
            "rounds": state.rounds,
            "training_episodes": {
                "real_steps": rollouts.lengths.cumsum()[whole].tolist(),
                "returns": episode_returns(rollouts)[whole].tolist(),
            },
            "settings": self.learning.describe(state.agent)
            | ({"reward": "the environment's compute_reward"} if Goals.of(rollouts) else {})
            | {"real_steps": self.ends[-1], "seed": self.seed, "rounds": len(self.ends)},
        }

    def _real_figures(self, rollouts: Rollouts, known: int) -> dict[str, Any]:
        """What the steps after the first `known` ones earned."""
        rewards = np.asarray(rollouts.flat_rewards)[known:]
        figures = {"real_steps": rollouts.steps, "real_reward_per_step": float(rewards.mean())}
        ended = self.collector.ended() & (rollouts.lengths.cumsum() > known)
        if ended.any():
            figures["real_return"] = float(episode_returns(rollouts)[ended].mean())
        return figures

    def _explores(self, rollouts: Rollouts, model: WorldModel) -> bool:
        """Whether there is too little to aim for yet."""
        early = rollouts.steps < min(self.learning.explore, self.ends[-1] / 2)
        return early or (model.goals is None and is_aimless(rollouts))

    def _collecting(self, state: RunState, seed: int) -> Any:
        """What takes the next real steps. None explores at random."""
        model, agent, learning = state.model, state.agent, self.learning
        if model is None or agent is None:
            return None
        counts = model.counts
        if counts and isinstance(agent.algorithm, ValueIteration) and learning.curiosity:
            return Optimist(model, counts, agent.gamma, seed)
        if agent.scale is None:
            return (
                curious(model, seed) if learning.curiosity and model.network.members > 1 else None
            )
        if learning.collect_with == "planner":
            return Planner(model, horizon=8, interval=2, seed=seed, guide=agent)
        return Noisy(agent, seed)

    def _reconsider(self, state: RunState, rollouts: Rollouts, known: int) -> None:
        """Ask the data what memory it needs, now that it has doubled, and begin the model afresh.

        Scales and a linear start from half the data make a worse model for good. Only a model
        whose latent state the policy has learned to read is kept, if its core can carry the memory.
        """
        lags, steps, _ = choose_memory(rollouts)
        if rollouts.frames is not None:  # no frame shows a speed
            lags, steps = max(lags, _FRAMES), max(steps, _FRAMES)
        read = known >= _FEW_STEPS and state.agent is not None and state.agent.memory is not None
        if not read or (steps > lags and state.memory[1] <= state.memory[0]):
            state.model = None
        state.memory = (lags, steps) if steps else (0, 0)

    def _refit(
        self, state: RunState, rollouts: Rollouts, updates: int, rng: np.random.Generator
    ) -> WorldModel:
        learning = self.learning
        fit = OnlineFit(core_settings(learning.core), learning.fit_kwargs, learning.device)
        fit.model, fit.optimiser = state.model, state.optimiser
        state.model = fit.update(rollouts, updates, Memory(*state.memory), rng)
        state.optimiser = fit.optimiser
        if rollouts.steps == self.ends[-1]:
            state.model = fit.calibrated(rollouts, rng)
        return state.model

    def _agent(self, state: RunState, model: WorldModel, length: int) -> Agent:
        """The agent so far, now on this model. It begins afresh if its need for memory changes."""
        learning, agent = self.learning, state.agent
        memory = learning.remembers(model, state.memory[1] > 0)
        shape = agent and agent.scale and (type(agent.algorithm), agent.memory is not None)
        if agent is None or shape != (learning.kind(model, memory), memory):
            gamma = learning.discount(length, model.terminates)
            state.agent = learning.agent(model, gamma, memory, self.work)
        else:
            state.agent = replace(agent, memory=agent.memory and Tracker(model))
        return state.agent


def _halvings(steps: int, budget: int) -> float:
    """How often the budget can be halved and still hold `steps`."""
    return (budget // steps).bit_length() if steps else math.inf


def _cautious(learning: Learning, agent: Agent, rollouts: Rollouts) -> Learning:
    """On-policy episodes outlast the model's accuracy, and outside the data may end unforeseen.

    By default, leaving the data therefore costs what a step usually earns.
    """
    brief = isinstance(agent.algorithm, OffPolicyAlgorithm)
    if brief or learning.range_penalty is not None or not rollouts.terminated.any():
        return learning
    return replace(learning, range_penalty=max(float(np.median(rollouts.flat_rewards)), 0.0))


def _rescaled(agent: Agent, model: WorldModel, rollouts: Rollouts) -> Agent:
    """The agent, with its scales of observations and rewards moved towards the data's."""
    scale = RewardScale.of(np.asarray(rollouts.flat_rewards), rollouts.terminal, agent.gamma)
    if agent.memory is None:  # a latent state is on the right scale already
        standardise(agent.algorithm.policy, model, _MOMENTUM if agent.scale else 1)
    if old := agent.scale:
        scale = RewardScale(*(a + _MOMENTUM * (b - a) for a, b in zip(old, scale, strict=True)))
        rescale_replay(agent.algorithm, old, scale)
    return replace(agent, scale=scale)
