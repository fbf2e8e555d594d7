"""Real returns of policies trained in imagination. `agent_tables.py` writes them up."""

import re
import time
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import torch._dynamo  # torch's optimisers import it, which would count against the first run
import tyro
from agent_cases import CASES, CHANGES, FIRST_SEED, LOGS, Case
from control_tasks import score
from figures import Results

import worldmodel as wm
import worldmodel_agents as wa

SOURCES = (
    "worldmodel",
    "agents",
    "envs",
    *(f"scripts/benchmarks/{name}.py" for name in ("agents", "agent_cases", "control_tasks")),
)
_CHECKS = 4


def online(case: Case, seed: int) -> dict[str, Any]:
    """`curve` holds `[real steps, CPU seconds without evaluation, return]` at each quarter."""
    envs, budget, started = case.task.judges(), case.task.target, time.process_time()
    curve: list[list[float]] = []

    def watch(agent: Any, figures: dict[str, Any]) -> None:
        nonlocal started
        spent, steps = time.process_time() - started, figures["real_steps"]
        if steps * _CHECKS >= budget * (len(curve) + 1):
            curve.append([steps, round(spent, 1), score(agent, envs)])
        started = time.process_time() - spent

    settings: dict[str, Any] = CHANGES[case.label] | {"eval_episodes": 0, "on_round": watch}
    with ExitStack() as stack:
        for name, value in settings.pop("patch", {}).items():
            stack.enter_context(patch(name, value))
        wa.train(case.task.make, budget, seed, progress=False, **settings)
    return {"curve": curve}


def offline(case: Case, seed: int) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    poor = {
        "random": lambda observation: rng.uniform(-2, 2, 1),
        "braking": lambda observation: rng.normal(-0.3 * observation[2:], 0.5),
        "timid": lambda observation: rng.normal(-0.5 * observation[2:], 0.1),
    }
    log = wm.collect(case.task.name, case.task.target, poor[case.label], seed)
    started = time.process_time()
    run = wa.train_offline(log, seed=seed, progress=False)
    seconds, real = round(time.process_time() - started, 1), wa.evaluate(run, case.task.name)
    return {
        "curve": [[log.steps, seconds, round(real.mean, 2)]],
        "imagined": round(wa.evaluate_imagined(run, run.model, like=real.rollouts).mean, 2),
        "logged": round(float(np.asarray(log.flat_rewards).sum()) / len(log), 1),
    }


def main(only: str = "", seeds: int = 5) -> None:
    """Measure the runs that the result file lacks, seed by seed.

    Args:
        only: Measure just the runs whose name matches this pattern, such as "Hopper-v5: 10000".
        seeds: The most seeds of any case.
    """
    torch.set_num_threads(1)
    results = Results("agents", SOURCES)
    for seed in range(seeds):
        for case in CASES:
            if seed < case.seeds and re.search(only, key := f"{case.name}: {seed}"):
                measure = offline if case.label in LOGS else online
                results.get(key, measure, case, FIRST_SEED + seed)


if __name__ == "__main__":
    tyro.cli(main)
