"""`train`: from an environment to a policy, a model and a folder of results."""

import re
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from worldmodel import CoreSettings, InputError
from worldmodel.common import require_count, settled_seed, stoppable, storage
from worldmodel.cores import core_settings
from worldmodel.data.collecting import MAX_VALUES, EnvLike
from worldmodel_agents.description import describe
from worldmodel_agents.evaluation import MAX_EPISODES, evaluate, evaluate_imagined
from worldmodel_agents.policy.loop import Loop, RunState
from worldmodel_agents.runs.progress import showing
from worldmodel_agents.runs.resuming import RunCollector
from worldmodel_agents.runs.run import Run, conclude, load_run
from worldmodel_agents.runs.run_folder import RunFolder
from worldmodel_agents.sb3.adapter import opened
from worldmodel_agents.sb3.algorithm_state import require_finite
from worldmodel_agents.sb3.algorithms import Algo
from worldmodel_agents.sb3.isolation import isolated
from worldmodel_agents.schedule import round_ends
from worldmodel_agents.settings import learning_from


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
    resume: bool = False,
    rounds: int | None = None,
    eval_seed: int = 1000,
    eval_max_steps: int | None = None,
    progress: bool | None = None,
    on_start: Callable[[Path], None] | None = None,
    **settings: Any,
) -> Run:
    """Learn a world model and a policy from `real_steps` steps of an environment.

    Whatever stops the run, Ctrl-C included, carries the steps taken so far as `error.rollouts`.

    Args:
        env: An id (also `module:Id`), an `Env`, or a function that makes one.
        real_steps: The budget. Evaluation episodes come on top, and inform nothing.
        seed: The same seed gives the same run. None draws one, which the metrics record.
        algo: An SB3 or sb3-contrib name, such as "sac", or class. None suits the actions.
        core: As in `fit`.
        eval_episodes: Deterministic real episodes at the end. 0 runs none.
        out: A new or empty folder for each real step, each round's checkpoint and the results.
        env_kwargs: For making the environment.
        resume: Go on with the run in `out`, if there is one. A larger `real_steps` extends it.
        rounds: How often to collect, fit and train. None does so every 25 to 250 steps.
        eval_seed: The first evaluation episode's reset seed.
        eval_max_steps: As `max_steps` in `evaluate`.
        progress: False is silent. Otherwise a terminal gets a bar, and a pipe a line now and then.
        on_start: Called with `out` once the settings are accepted, before any real step.
        **settings: The other fields of `Learning`.
    """
    started, env_kwargs = time.perf_counter(), env_kwargs or {}
    learning = learning_from(settings | {"algo": algo, "core": core})
    require_count("real_steps", real_steps, 2, MAX_VALUES)
    require_count("eval_episodes", eval_episodes, 0, MAX_EPISODES)
    require_count("eval_seed", eval_seed, 0)
    if eval_max_steps is not None:
        require_count("eval_max_steps", eval_max_steps, 1)
    if resume and out is None:
        raise InputError("resume=True needs `out`, the folder of the run to go on with.")
    ends = round_ends(real_steps, learning.effort, rounds, bool(learning.limits) and not rounds)
    testing = describe(
        {"eval_episodes": eval_episodes, "eval_seed": eval_seed, "eval_max_steps": eval_max_steps}
    )

    with ExitStack() as stack:
        folder = None
        if out is not None:
            stack.enter_context(stoppable())
            folder = RunFolder(out, resume, stack)
            if seed is None and folder.record:
                seed = folder.record["settings"]["seed"]
        seed = settled_seed(seed)
        stack.enter_context(isolated(seed))
        real = stack.enter_context(opened(env, env_kwargs))
        collector, state = RunCollector(real, seed, env_kwargs), RunState()
        collector.prepare(real_steps, None)
        loop = Loop(collector, learning, ends, seed)

        with ExitStack() as recording:
            if folder is not None:
                folder.begin(_fixed(loop) | testing | describe({"rounds": rounds}))
                if folder.record["finished"]:
                    kind = algo if isinstance(algo, type) else None
                    return load_run(folder.path, kind, learning.algo_kwargs, learning.encoder)
                if on_start is not None:
                    on_start(folder.path)
                recording.enter_context(collector.recording(folder.path / "rollouts", resume=True))
                state = folder.restore(loop, collector)
                started -= sum(record["seconds"] for record in state.rounds)
            try:
                _play(loop, collector, state, folder, progress)
                assert state.agent is not None and state.model is not None
                run = Run(state.agent, state.model, state.rollouts, loop.metrics(state))
                run.env_kwargs = env_kwargs
                named = {"env": env if isinstance(env, str) else None}
                run.metrics["settings"] |= named | {"env_kwarg_names": sorted(env_kwargs)} | testing
                run.metrics["resumes"] = folder.record["resumes"] if folder else []
                if folder is not None:
                    folder.save_agent(run)  # first, since the evaluation may fail
                if eval_episodes:
                    with opened(env, env_kwargs) as judge:
                        run.evaluation = evaluate(
                            run, judge, eval_episodes, eval_seed, max_steps=eval_max_steps
                        )
                    run.held_out = run.evaluation.rollouts
                length = eval_max_steps or (None if run.held_out else loop.episode_length())
                run.imagined = evaluate_imagined(
                    run, run.model, seed=seed, max_steps=length, like=run.held_out
                )
                conclude(run, time.perf_counter() - started)
                if folder is not None:
                    folder.save_results(run)
            except BaseException as error:
                error.rollouts = collector.rollouts()  # type: ignore[attr-defined]
                raise
        if folder is not None:
            folder.finish()
    return run


def _fixed(loop: Loop) -> dict[str, Any]:
    """The settings that a resumed run must share, in a form that every process gives alike."""
    learning = loop.learning
    kind = learning.kind(loop.collector.env, False)
    core = core_settings(learning.core)
    settings = describe(
        replace(learning, callback=None, on_round=None, encoder=None, device="cpu")
    ) | describe(
        {
            "algo": kind.__name__,
            "core": core.name,
            "core_settings": core,
            "seed": loop.seed,
            "real_steps": loop.ends[-1],
            "max_episode_steps": loop.limit,
        }
    )
    del settings["callback"], settings["on_round"], settings["device"]
    return _without_addresses(settings) | loop.collector.source()


def _without_addresses(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_addresses(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_addresses(item) for item in value]
    return re.sub(r" at 0x[0-9a-fA-F]+", "", value) if isinstance(value, str) else value


def _play(
    loop: Loop,
    collector: RunCollector,
    state: RunState,
    folder: RunFolder | None,
    progress: bool | None,
) -> None:
    """Play the rounds that `state` lacks. Those of an earlier, smaller budget stay as they were."""
    played = [record["real_steps"] for record in state.rounds]
    loop.ends = played + [end for end in loop.ends if end > collector.steps]
    with showing(progress, collector.steps, loop.ends[-1]) as show:
        while len(state.rounds) < len(loop.ends):
            collector.begin_round(loop.longest_episode(state))
            try:
                loop.play(state)
            finally:  # a policy that diverges may first show as some other error
                if state.agent is not None:
                    require_finite(state.agent.algorithm)
            if folder is not None:
                folder.save_round(state, last=len(state.rounds) == len(loop.ends))
            show(state.rounds[-1])
