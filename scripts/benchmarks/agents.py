"""Real returns of policies trained in imagination, with default settings.

Each run is a process of its own, so its seconds and memory include imports, evaluation and the
report. Finished runs are kept in the result file and not repeated.
"""

import json
import re
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import tyro

from worldmodel_envs import ENV_IDS

DOCS = Path(__file__).parents[2] / "docs"
RESULTS = DOCS / "results" / "agents.json"
GAP_TO_CLOSE = 0.9


@dataclass(frozen=True)
class Case:
    env: str
    real_steps: int
    seeds: int
    target: float | None = None
    """None takes the return that closes 90% of the gap between random and model-free."""
    core: str = "simplex"
    algo: str | None = None
    log: str | None = None
    """The poor policy whose log is all that an offline run gets."""
    penalty: float | None = None


CASES = {
    "Pendulum-v1": Case("Pendulum-v1", 1000, 5, -200),
    "Pendulum-v1, router": Case("Pendulum-v1", 1000, 5, -200, core="router"),
    "CartPole-v1": Case("CartPole-v1", 3000, 5, 475),
    **{env: Case(env, 5000, 3) for env in ENV_IDS},
    **{
        f"Offline, {log} log{label}": Case("Pendulum-v1", 10_000, 3, -250, log=log, penalty=penalty)
        for log in ("random", "braking")
        for label, penalty in (("", None), (", no penalty", 0.0))
    },
}


def measure(case: Case, seed: int) -> dict[str, Any]:
    """One run, in this process."""
    import worldmodel as wm
    import worldmodel_agents as wa

    rng, extra = np.random.default_rng(seed), {}
    poor = {
        "random": lambda observation: rng.uniform(-2, 2, 1),
        "braking": lambda observation: rng.normal(-0.3 * observation[2:], 0.5),
    }
    with tempfile.TemporaryDirectory() as out:
        if case.log is None:
            run = wa.train(case.env, case.real_steps, seed, case.algo, case.core, out=out)
        else:
            log = wm.collect(case.env, case.real_steps, poor[case.log], seed)
            run = wa.train_offline(log, None, case.penalty, seed, case.algo, case.core, out)
            extra["logged_return"] = round(float(np.asarray(log.flat_rewards).sum()) / len(log), 1)
            run.evaluation = wa.evaluate(run, case.env)
            run.imagined = wa.evaluate_imagined(run, run.model, like=run.evaluation.rollouts)
    assert run.evaluation and run.imagined
    return extra | {
        "real": round(run.evaluation.mean, 2),
        "imagined": round(run.imagined.mean, 2),
        "cpu_seconds": round(time.process_time(), 1),
        "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    }


def target(case: Case) -> float:
    if case.target is not None:
        return case.target
    reference = json.loads((RESULTS.parent / "model_free.json").read_text())[case.env]
    return reference["random"] + GAP_TO_CLOSE * (reference["model_free"] - reference["random"])


def table(results: dict[str, dict[str, Any]]) -> str:
    lines = [
        "| Task | Real steps | Target | Seeds at target | Real return | Worst seed | Imagined "
        "| CPU seconds | MB |",
        "|---" * 9 + "|",
    ]
    for name, case in CASES.items():
        if runs := list(results.get(name, {}).values()):
            real, imagined, seconds, memory = (
                [run[key] for run in runs]
                for key in ("real", "imagined", "cpu_seconds", "megabytes")
            )
            met = sum(value >= target(case) for value in real)
            lines.append(
                f"| {name} | {case.real_steps:,} | {target(case):.1f} | {met} of {len(runs)} "
                f"| {median(real):.1f} | {min(real):.1f} | {median(imagined):.1f} "
                f"| {max(seconds):.0f} | {max(memory)} |"
            )
    return re.sub(r"-(?=\d)", "−", "\n".join(lines))


def main(only: str = "", single: tuple[str, int] | None = None) -> None:
    """Measure the runs that the result file lacks, and rewrite the table in docs/agents.md.

    Args:
        only: Measure just the cases whose name contains this.
        single: Print the result of one case and seed, and write nothing.
    """
    if single:
        print(json.dumps(measure(CASES[single[0]], single[1])))
        return
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    wanted = [(seed, name) for name in CASES if only in name for seed in range(CASES[name].seeds)]
    for seed, name in sorted(wanted):
        if str(seed) not in results.setdefault(name, {}):
            command = [sys.executable, __file__, "--single", name, str(seed)]
            results[name][str(seed)] = json.loads(subprocess.check_output(command))
            print(name, seed, results[name][str(seed)], flush=True)
            RESULTS.write_text(json.dumps(results, indent=1) + "\n")
    page = DOCS / "agents.md"
    page.write_text(re.sub(r"\| Task \|.*(\n\|.*)*", table(results), page.read_text()))


if __name__ == "__main__":
    tyro.cli(main)
