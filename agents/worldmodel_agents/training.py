"""`train`: collect, fit and train in imagination, round after round."""

import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from torch.utils.tensorboard import SummaryWriter
from tqdm.auto import tqdm

from worldmodel import storage
from worldmodel.cores import CoreSettings
from worldmodel.data.collecting import MAX_VALUES, Collector
from worldmodel.data.environments import EnvLike
from worldmodel.data.rollouts import Rollouts
from worldmodel.fitting.fit import fit
from worldmodel.imagination.simulator import Imagination
from worldmodel.model.model import WorldModel
from worldmodel.settings import require_count
from worldmodel_agents.adapter import Adapter, make_single
from worldmodel_agents.agent import Agent
from worldmodel_agents.algorithms import Algo
from worldmodel_agents.description import describe
from worldmodel_agents.episodes import episode_returns
from worldmodel_agents.evaluation import (
    MAX_EPISODES,
    STEP_CAP,
    evaluate,
    evaluate_imagined,
    time_limit,
)
from worldmodel_agents.isolation import isolated, settled_seed
from worldmodel_agents.plan import Learning, learning_from, round_ends
from worldmodel_agents.run import Run, conclude, write_agent, write_results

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


def train(
    env: EnvLike,
    real_steps: int = 1000,
    seed: int | None = 0,
    algo: Algo = None,
    core: str | CoreSettings = "simplex",
    eval_episodes: int = 20,
    out: storage.PathLike | None = None,
    env_kwargs: dict[str, Any] | None = None,
    *,
    rounds: int | None = None,
    eval_seed: int = 1000,
    eval_max_steps: int | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Run:
    """Learn a world model and a policy from `real_steps` steps of an environment.

    Whatever stops the run, Ctrl-C included, carries the steps taken so far as `error.rollouts`,
    and they are saved under `out`.

    Args:
        env: An id (also `module:Id`), an `Env`, or a function that makes one.
        real_steps: The budget. Evaluation episodes come on top, and inform nothing.
        seed: The same seed gives the same run. None draws one, which the metrics record.
        algo: "sac", "td3", "ddpg", "ppo", "a2c", "dqn" or an SB3 class. None suits the actions.
        core: As in `fit`.
        eval_episodes: Deterministic real episodes at the end. 0 runs none.
        out: A new or empty folder for the results.
        env_kwargs: For making the environment.
        rounds: How often to collect, fit and train. None takes up to 8, by the budget.
        eval_seed: The first evaluation episode's reset seed.
        eval_max_steps: As `max_steps` in `evaluate`.
        progress: Whether to show a bar. By default it shows on a terminal.
        **settings: The other fields of `Learning`.
    """
    started, seed = time.perf_counter(), settled_seed(seed)
    learning = learning_from(settings | {"algo": algo, "core": core})
    require_count("real_steps", real_steps, 2, MAX_VALUES)
    require_count("eval_episodes", eval_episodes, 0, MAX_EPISODES)
    require_count("eval_seed", eval_seed, 0)
    if eval_max_steps is not None:
        require_count("eval_max_steps", eval_max_steps, 1)
    ends = round_ends(real_steps, rounds)
    if out is not None:
        storage.require_free(out)

    with isolated(seed), ExitStack() as stack:
        real = make_single(env, env_kwargs or {})
        if real is not env:
            stack.callback(real.close)
        loop = Loop(real, learning, ends, seed, eval_max_steps)
        try:
            state = loop.run(State(), None if out is None else Path(out), progress)
            run = loop.result(state)
            run.metrics["settings"] |= describe(
                {
                    "env": env if isinstance(env, str) else None,
                    "env_kwargs": env_kwargs or {},
                    "eval_episodes": eval_episodes,
                    "eval_seed": eval_seed,
                    "eval_max_steps": eval_max_steps,
                }
            )
            if out is not None:
                write_agent(
                    run, Path(out)
                )  # before the real environment has another chance to fail
            if eval_episodes:
                run.evaluation = evaluate(
                    run,
                    env,
                    eval_episodes,
                    eval_seed,
                    max_steps=eval_max_steps,
                    env_kwargs=env_kwargs,
                )
                run.held_out = run.evaluation.rollouts
            length = loop.episode_length(run.held_out)
            run.imagined = evaluate_imagined(
                run, run.model, seed=seed, max_steps=length, like=run.held_out
            )
            conclude(run, time.perf_counter() - started)
            if out is not None:
                write_results(run, Path(out))
        except BaseException as error:
            _keep(loop.collector.rollouts(), error, out)
            raise
    return run


class Loop:
    """The rounds of one run. Making it checks the spaces and the algorithm, and takes no step."""

    def __init__(
        self, env: gym.Env, learning: Learning, ends: list[int], seed: int, cap: int | None
    ) -> None:
        self.learning, self.ends, self.seed = learning, ends, seed
        # A derived seed, so that no training episode repeats an evaluation episode's start.
        self.collector = Collector(env, int(np.random.default_rng(seed).integers(2**20, 2**31)))
        self.adapter = Adapter(env.observation_space, env.action_space)
        self.cap = cap or time_limit(env) or STEP_CAP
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
                "seconds": round(time.perf_counter() - started, 2),
            }
        )

    def episode_length(self, finished: Rollouts | None = None) -> int:
        """Where real episodes are cut: as seen in `finished` ones or in training, or at the cap."""
        episodes = self.collector.rollouts() if finished is None else finished
        cut = ~episodes.terminated
        cut[-1] &= finished is not None  # the last training episode may still be running
        return min(int(episodes.lengths.max()), self.cap) if cut.any() else self.cap

    def result(self, state: State) -> Run:
        rollouts, model, agent = state.rollouts, state.model, state.agent
        assert rollouts is not None and model is not None and agent is not None
        whole = len(rollouts) - (
            not rollouts.terminated[-1] and rollouts.lengths[-1] < self.episode_length()
        )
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


def _keep(rollouts: Rollouts, error: BaseException, out: storage.PathLike | None) -> None:
    error.rollouts = rollouts  # type: ignore[attr-defined]
    if out is not None and rollouts.steps:
        rollouts.save(Path(out) / "rollouts", overwrite=True)
        error.add_note(f"The {rollouts.steps} real steps are saved in {Path(out) / 'rollouts'}.")
