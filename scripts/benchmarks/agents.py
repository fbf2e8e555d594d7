"""Real returns of policies trained in imagination: the tasks, larger budgets, cores and ablations.

Finished runs are kept in the result file and not repeated. `agent_tables.py` writes them up.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
import tyro
from agent_cases import CASES, Case
from control_tasks import EPISODES, FIRST_SEED, read, record, score
from figures import RESULTS

import worldmodel as wm
import worldmodel_agents as wa

TUNING_SEED, TUNING_EPISODES = 100, 5000
"""Ablations choose the defaults, so they have training and evaluation seeds of their own."""


def online(case: Case, seed: int) -> dict[str, Any]:
    """`curve` holds `[real steps, CPU seconds without evaluation, return]` for each policy."""
    envs = gym.vector.SyncVectorEnv([case.task.make] * EPISODES)
    tuning, started = case.group == "ablation", time.process_time()
    curve: list[list[float]] = []

    def watch(agent: Any, figures: dict[str, Any]) -> None:
        nonlocal started
        spent, steps = time.process_time() - started, figures["real_steps"]
        if figures["imagined_steps"] and (case.group == "task" or steps == case.task.target):
            real = score(agent, envs, TUNING_EPISODES if tuning else FIRST_SEED)
            curve.append([steps, round(spent, 1), real])
        started = time.process_time() - spent

    settings: dict[str, Any] = case.settings | {
        "eval_episodes": 0,
        "on_round": watch,
        "progress": False,
    }
    run = wa.train(case.task.make, case.task.target, seed + TUNING_SEED * tuning, **settings)
    return {"curve": curve, "memory": run.agent.memory is not None}


def command(case: Case, seed: int) -> dict[str, Any]:
    """The whole command in a process of its own, with imports, evaluation and the report."""
    with tempfile.TemporaryDirectory() as out:
        words = f"train {case.task.name} --real-steps {case.task.target} --core {case.label}"
        program = [sys.executable, "-c", "import worldmodel_cli; worldmodel_cli.main()"]
        arguments = [*program, *words.split(), "--seed", str(seed), "--out", out]
        usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.executable, arguments), 0)[2]
        metrics = json.loads((Path(out) / "metrics.json").read_text())
    seconds = round(usage.ru_utime + usage.ru_stime, 1)
    return {
        "curve": [[case.task.target, seconds, round(metrics["real_return"], 2)]],
        "imagined": round(metrics["imagined_return"], 2),
        "megabytes": usage.ru_maxrss // 1024,
    }


def offline(case: Case, seed: int) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    poor = {
        "random": lambda observation: rng.uniform(-2, 2, 1),
        "braking": lambda observation: rng.normal(-0.3 * observation[2:], 0.5),
        "timid": lambda observation: rng.normal(-0.5 * observation[2:], 0.1),
    }
    log = wm.collect(case.task.name, case.task.target, poor[str(case.log)], seed)
    started = time.process_time()
    run = wa.train_offline(log, seed=seed, progress=False, **case.settings)
    seconds, real = round(time.process_time() - started, 1), wa.evaluate(run, case.task.name)
    return {
        "curve": [[log.steps, seconds, round(real.mean, 2)]],
        "imagined": round(wa.evaluate_imagined(run, run.model, like=real.rollouts).mean, 2),
        "logged": round(float(np.asarray(log.flat_rewards).sum()) / len(log), 1),
    }


def planner(case: Case, seed: int) -> dict[str, Any]:
    """The planner alone, one action at a time, in a model of random steps."""
    model = wm.fit(wm.collect(case.task.name, case.task.target, seed=seed), seed=seed)
    started = time.process_time()
    real = wa.evaluate(wa.Planner(model), case.task.name)
    seconds = time.process_time() - started
    return {
        "curve": [[case.task.target, round(seconds, 1), round(real.mean, 2)]],
        "milliseconds": round(1000 * seconds / int(real.lengths.sum()), 1),
    }


def main(only: str = "", seeds: int = 5, out: Path = RESULTS / "agents.json") -> None:
    """Measure the runs that the result file lacks, seed by seed.

    Args:
        only: Measure just the cases whose name contains this, such as "task:" or "Reacher".
        seeds: The most seeds of any case.
        out: The result file.
    """
    torch.set_num_threads(1)
    kinds = {"command": command, "offline": offline, "planner": planner}
    for seed in range(seeds):
        for case in CASES:
            done = str(seed) in read(out).get(case.name, {})
            if only in case.name and seed < case.seeds and not done:
                record(out, case.name, str(seed), kinds.get(case.group, online)(case, seed))


if __name__ == "__main__":
    tyro.cli(main)
