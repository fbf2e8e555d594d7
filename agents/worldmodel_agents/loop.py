"""The rounds of a run: collect, fit, and train in imagination."""

import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from torch.utils.tensorboard import SummaryWriter
from tqdm.auto import tqdm

from worldmodel.data.collecting import Collector
from worldmodel.data.rollouts import Rollouts
from worldmodel.fitting.fit import fit
from worldmodel.imagination.simulator import Imagination
from worldmodel.model.model import WorldModel
from worldmodel_agents.adapter import Adapter
from worldmodel_agents.agent import Agent
from worldmodel_agents.episodes import episode_returns
from worldmodel_agents.evaluation import (
    STEP_CAP,
    evaluate_imagined,
    time_limit,
)
from worldmodel_agents.isolation import isolated
from worldmodel_agents.plan import Learning
from worldmodel_agents.run import Run

_REFIT: dict[str, Any] = {"updates": 150, "horizon": 4, "context": 4, "batch": 48}
_LAST_ROUND = 2.5
"""The last round's model and policy are the ones returned, so they train this much longer."""


@dataclass
class State:
    """All that one round hands to the next."""

    rollouts: Rollouts | None = None
    model: WorldModel | None = None
    agent: Agent | None = None
    rounds: list[dict[str, Any]] = field(default_factory=list)


class Loop:
    """The rounds of one run. Making it checks the spaces and the algorithm, and takes no step."""

    def __init__(self, env: gym.Env, learning: Learning, ends: list[int], seed: int) -> None:
        self.learning, self.ends, self.seed = learning, ends, seed
        # A derived seed, so that no training episode repeats an evaluation episode's start.
        self.collector = Collector(env, int(np.random.default_rng(seed).integers(2**20, 2**31)))
        self.adapter = Adapter(env.observation_space, env.action_space)
        self.limit = time_limit(env)
        self.cap = min(self.limit or STEP_CAP, STEP_CAP)
        learning.agent(self.adapter, self.cap)

    def run(self, state: State, out: Path | None, progress: bool | None) -> State:
        """Play the rounds that `state` lacks."""
        with ExitStack() as stack:
            hidden = None if progress is None else not progress
            bar = stack.enter_context(tqdm(total=len(self.ends), unit="round", disable=hidden))
            writer = stack.enter_context(SummaryWriter(str(out / "tensorboard"))) if out else None
            while len(state.rounds) < len(self.ends):
                self.play(state, out)
                record = state.rounds[-1]
                bar.set_postfix(
                    real_steps=record["real_steps"], imagined_return=record["imagined_return"]
                )
                bar.update()
                if writer is not None:
                    for name, value in record.items():
                        writer.add_scalar(f"round/{name}", value, record["real_steps"])
        return state

    def play(self, state: State, out: Path | None) -> None:
        """One round. Its randomness depends only on the seed and the round's number."""
        number, learning, started = len(state.rounds), self.learning, time.perf_counter()
        rng = np.random.default_rng([self.seed, number])
        seeds = rng.integers(2**31, size=3).tolist()
        last = number == len(self.ends) - 1
        effort = _LAST_ROUND if last else 1
        with isolated(seeds[0]):
            known = self.collector.steps
            # Until some outcome differs from the others, a policy has nothing to aim for.
            aimless = state.model is None or not (
                state.model.frame.scales.rewards_vary or state.model.terminates
            )
            self.collector.run(self.ends[number] - known, None if aimless else state.agent)
            state.rollouts = rollouts = self.collector.rollouts()
            if out is not None:
                rollouts.save(out / "rollouts", overwrite=True)

            refit = _REFIT | {"updates": round(effort * _REFIT["updates"])} | learning.fit_kwargs
            state.model = model = fit(
                rollouts,
                learning.core,
                seed=seeds[1],
                warm_start=state.model,
                progress=False,
                **refit,
            )
            length = self.episode_length()
            state.agent = agent = state.agent or learning.agent(self.adapter, length)
            steps = learning.steps(agent, effort)
            imagination = Imagination(min(learning.horizon, length))
            agent.practise(model, imagination, steps, rng, length if last else None)
        imagined = evaluate_imagined(agent, model, 32, seeds[2], max_steps=length)
        state.rounds.append(
            {
                "real_steps": rollouts.steps,
                "real_reward_per_step": float(np.mean(np.asarray(rollouts.flat_rewards)[known:])),
                "imagined_steps": agent.algorithm.num_timesteps,
                "imagined_return": imagined.mean,
                "imagined_length": float(imagined.lengths.mean()),
                "seconds": round(time.perf_counter() - started, 2),
            }
        )

    def episode_length(self) -> int:
        """The length of an imagined episode: where real ones were cut, or else the cap."""
        episodes = self.collector.rollouts()
        cut = ~episodes.terminated[:-1]  # the last episode may still be running
        return min(int(episodes.lengths.max()), self.cap) if cut.any() else self.cap

    def result(self, state: State) -> Run:
        rollouts, model, agent = state.rollouts, state.model, state.agent
        assert rollouts is not None and model is not None and agent is not None
        cuts = [*rollouts.lengths[:-1][~rollouts.terminated[:-1]], self.limit]
        whole = len(rollouts) - (not rollouts.terminated[-1] and rollouts.lengths[-1] not in cuts)
        metrics = {
            "real_steps": rollouts.steps,
            "rounds": state.rounds,
            "training_episodes": {
                "real_steps": rollouts.lengths.cumsum()[:whole].tolist(),
                "returns": episode_returns(rollouts)[:whole].tolist(),
            },
            "settings": self.learning.describe(agent)
            | {"real_steps": self.ends[-1], "seed": self.seed, "rounds": len(self.ends)},
        }
        return Run(agent, model, rollouts, metrics)
