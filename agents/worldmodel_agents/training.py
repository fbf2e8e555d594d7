"""`train`: from an environment to a policy, a model and a folder of results."""

import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from worldmodel import storage
from worldmodel.cores import CoreSettings
from worldmodel.data.collecting import MAX_VALUES
from worldmodel.data.environments import EnvLike
from worldmodel.data.rollouts import Rollouts
from worldmodel.settings import require_count
from worldmodel_agents.adapter import make_single
from worldmodel_agents.algorithms import Algo
from worldmodel_agents.description import describe
from worldmodel_agents.evaluation import (
    MAX_EPISODES,
    evaluate,
    evaluate_imagined,
)
from worldmodel_agents.isolation import isolated, settled_seed
from worldmodel_agents.loop import Loop, State
from worldmodel_agents.plan import learning_from, round_ends
from worldmodel_agents.run import Run, conclude, write_agent, write_results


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
        loop = Loop(real, learning, ends, seed)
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
                write_agent(run, Path(out))  # first, since the evaluation may fail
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
            length = loop.episode_length()
            if run.held_out is not None and not run.held_out.terminated.all():
                length = int(run.held_out.lengths.max())
            elif eval_max_steps is not None:
                length = min(length, eval_max_steps)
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


def _keep(rollouts: Rollouts, error: BaseException, out: storage.PathLike | None) -> None:
    error.rollouts = rollouts  # type: ignore[attr-defined]
    if out is not None and rollouts.steps:
        rollouts.save(Path(out) / "rollouts", overwrite=True)
        error.add_note(f"The {rollouts.steps} real steps are saved in {Path(out) / 'rollouts'}.")
