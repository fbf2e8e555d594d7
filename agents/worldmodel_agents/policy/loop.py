"""The rounds of a run: collect, fit, and train in imagination."""

import time
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from worldmodel.data.collecting.collector import Collector
from worldmodel.data.rollouts import Rollouts
from worldmodel.fitting.fit import fit
from worldmodel.imagine.tracking import Tracker
from worldmodel.model.model import WorldModel
from worldmodel_agents.control.planner import Planner
from worldmodel_agents.episodes import episode_returns
from worldmodel_agents.evaluation import STEP_CAP, Settled, evaluate_imagined, time_limit
from worldmodel_agents.policy.diagnosis import is_aimless, needs_memory
from worldmodel_agents.policy.practice import Caution, imagination_for, practise
from worldmodel_agents.policy.schedule import SCHEDULES
from worldmodel_agents.policy.trust import SHORTEST, trusted_horizon
from worldmodel_agents.runs.run import Run
from worldmodel_agents.sb3.agent import Agent
from worldmodel_agents.sb3.isolation import isolated
from worldmodel_agents.scaling import reward_scale
from worldmodel_agents.settings import Learning

_REFIT: dict[str, Any] = {"horizon": 4, "context": 4, "batch": 48}
_UPDATES = 150
_EXPLORER: dict[str, Any] = {"horizon": 40, "interval": 10, "curiosity": 1.0}


@dataclass
class RunState:
    """All that one round hands to the next."""

    rollouts: Rollouts | None = None
    model: WorldModel | None = None
    agent: Agent | None = None
    rounds: list[dict[str, Any]] = field(default_factory=list)


class Loop:
    """The rounds of one run. Making it checks the spaces and the algorithm, and takes no step."""

    def __init__(
        self, collector: Collector, learning: Learning, ends: list[int], seed: int
    ) -> None:
        self.collector, self.learning, self.ends, self.seed = collector, learning, ends, seed
        self.limit = time_limit(collector.env)
        self.cap = min(self.limit or STEP_CAP, STEP_CAP)
        learning.agent(collector.env, 0.0)

    def play(self, state: RunState) -> None:
        """One round. Its randomness depends only on the seed and the round's number."""
        number, learning, started = len(state.rounds), self.learning, time.perf_counter()
        rng = np.random.default_rng([self.seed, number])
        seeds = rng.integers(2**31, size=4).tolist()
        known, last = self.collector.steps, number == len(self.ends) - 1
        with isolated(seeds[0]):
            self.collector.run(self.ends[number] - known, self._collecting(state, seeds[0]))
        state.rollouts = rollouts = self.collector.rollouts()
        length = self.episode_length()
        exploring = not last and (
            rollouts.steps < min(learning.explore, self.ends[-1] / 2) or is_aimless(rollouts)
        )
        effort = SCHEDULES[learning.effort].length(rollouts.steps, last)

        with isolated(seeds[1]):
            horizon = trusted_horizon(state.model, rollouts, known) if state.model else SHORTEST
            memory = needs_memory(rollouts) if learning.memory is None else learning.memory
            state.model = model = self._fit(state.model, rollouts, memory, effort, seeds[2])
            state.agent = agent = self._agent(state.agent, model, length, memory)
            # A policy that strays finds the model's errors, and the next fit mends them. But the
            # last fit is final, and where staying alive pays, the edge of the data may be deadly.
            deadly = reward_scale(model, None, agent.gamma, rng).living
            caution = Caution() if last or deadly else Caution(range=0)
            imagination = imagination_for(agent, model, learning, horizon, length, caution, rng)
            if not exploring:
                practise(agent, model, imagination, learning, effort, length, rng, rollouts, last)
        imagined = evaluate_imagined(agent, model, 32, seeds[3], max_steps=length)
        record = {
            "real_steps": rollouts.steps,
            "real_reward_per_step": float(np.mean(np.asarray(rollouts.flat_rewards)[known:])),
            "imagined_steps": 0 if exploring else agent.algorithm.num_timesteps,
            "imagined_return": imagined.mean,
            "imagined_length": float(imagined.lengths.mean()),
            "horizon": imagination.horizon,
            "range_penalty": imagination.range_penalty,
            "sample": int(imagination.sample),
            "gamma": agent.gamma,
            "memory": int(memory),
            "seconds": round(time.perf_counter() - started, 2),
        }
        state.rounds.append(record)
        if learning.on_round is not None:
            learning.on_round(agent, record)

    def untrained(self, state: RunState) -> Agent:
        """An agent of the shape of the one that the last round left."""
        record = state.rounds[-1]
        return self.learning.agent(state.model, record["gamma"], bool(record["memory"]))

    def _collecting(self, state: RunState, seed: int) -> Any:
        """What takes the next real steps. None explores at random."""
        model, learning = state.model, self.learning
        if model is None:
            return None
        if not state.rounds[-1]["imagined_steps"]:  # there was nothing to aim for yet
            if not learning.curiosity or model.network.members < 2:
                return None
            return Planner(
                model, lambda _, actions, __: np.zeros(len(actions)), seed=seed, **_EXPLORER
            )
        if learning.collect_with == "planner":
            return Planner(model, interval=2, seed=seed)
        return Settled(state.agent, deterministic=False)

    def _fit(
        self, earlier: WorldModel | None, rollouts: Rollouts, memory: bool, effort: float, seed: int
    ) -> WorldModel:
        learning = self.learning
        usual = _REFIT | {"updates": round(effort * _UPDATES), "lags": None if memory else 0}
        settings: dict[str, Any] = (
            usual | learning.fit_kwargs | {"progress": False, "device": learning.device}
        )
        start = earlier if learning.warm_start else None
        model = fit(rollouts, learning.core, seed=seed, warm_start=start, **settings)
        # A warm start keeps the scales. If the data has outgrown them, the fit began afresh.
        if start and not np.array_equal(
            start.preprocessor.scales.centre, model.preprocessor.scales.centre
        ):
            model = fit(rollouts, learning.core, seed=seed + 1, warm_start=model, **settings)
        return model

    def _agent(self, earlier: Agent | None, model: WorldModel, length: int, memory: bool) -> Agent:
        """The agent for a new model, which keeps as much of the earlier one as still applies."""
        gamma = self.learning.discount(length, model.terminates)
        if earlier is None or not self.learning.warm_start or memory != bool(earlier.memory):
            return self.learning.agent(model, gamma, memory)
        if gamma == earlier.gamma:
            return replace(earlier, memory=Tracker(model) if memory else None)
        agent = self.learning.agent(model, gamma, memory)
        agent.algorithm.policy.load_state_dict(earlier.algorithm.policy.state_dict())
        return agent

    def episode_length(self) -> int:
        """The length of an imagined episode: where real ones were cut, or else the cap."""
        episodes = self.collector.rollouts()
        cut = self.collector.ended() & ~episodes.terminated
        return min(int(episodes.lengths.max()), self.cap) if cut.any() else self.cap

    def result(self, state: RunState) -> Run:
        rollouts, model, agent = state.rollouts, state.model, state.agent
        assert rollouts is not None and model is not None and agent is not None
        whole = self.collector.ended()
        metrics = {
            "real_steps": rollouts.steps,
            "rounds": state.rounds,
            "training_episodes": {
                "real_steps": rollouts.lengths.cumsum()[whole].tolist(),
                "returns": episode_returns(rollouts)[whole].tolist(),
            },
            "settings": self.learning.describe(agent)
            | {"real_steps": self.ends[-1], "seed": self.seed, "rounds": len(self.ends)},
        }
        return Run(agent, model, rollouts, metrics)
