"""CPU seconds to a solved policy, beside model-free SAC. Run it on an idle machine."""

import time
from contextlib import suppress
from statistics import geometric_mean
from typing import Any

import gymnasium as gym
import torch
import torch._dynamo  # torch's optimisers import it, which would count against the first run
import tyro
from agent_baselines import measure, tuned, zoo
from control_tasks import EPISODES, TASKS, Task, score
from figures import Results, write_table

import worldmodel_agents as wa

TIMED = ("Pendulum-v1", "Reacher-v5", "InvertedDoublePendulum-v5")
BUDGETS = {"quick": 16_000, "normal": 3000}
"""The real steps that each effort may take, on every task."""
ALLOWANCES = {"tuned": 150, "zoo": 70}
"""The CPU seconds after which a baseline stops."""
AGENTS = {
    "quick": '`effort="quick"`',
    "normal": "Defaults",
    "tuned": "Tuned SAC",
    "zoo": "RL Zoo SAC",
}


class Solved(Exception):
    pass


def ours(task: Task, effort: str, seed: int) -> list[float]:
    """The real steps, the seconds without evaluation and the return, at the first solved round."""
    envs = gym.vector.SyncVectorEnv([task.make] * EPISODES)
    started, reached = time.process_time(), [0.0] * 3

    def watch(agent: Any, figures: dict[str, Any]) -> None:
        nonlocal started
        spent = time.process_time() - started
        reached[:] = figures["real_steps"], round(spent, 1), score(agent, envs)
        if reached[2] >= task.solved:
            raise Solved
        started = time.process_time() - spent

    with suppress(Solved):
        wa.train(task.make, BUDGETS[effort], seed, eval_episodes=0, effort=effort, on_round=watch)
    return reached


def run(task: Task, agent: str, seed: int) -> list[float]:
    if agent in BUDGETS:
        return ours(task, agent, seed)
    baseline = {"tuned": tuned, "zoo": zoo}[agent](task)
    return measure(task, baseline, seed, ALLOWANCES[agent])["curve"][-1]


def main(seeds: int = 3) -> None:
    """Measure what docs/results/solving.json lacks, and rewrite the table.

    Args:
        seeds: For the two that are tuned for speed. The slow ones get one.
    """
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    results = Results("solving")
    runs: dict[tuple[str, str], list[list[float]]] = {}
    for seed in range(seeds):
        for name in TIMED:
            for agent in (agent for agent in AGENTS if agent in ("quick", "tuned") or not seed):
                found = results.get(f"{name}/{agent}/{seed}", run, TASKS[name], agent, seed)
                runs.setdefault((name, agent), []).append(found)

    def middle(name: str, agent: str) -> tuple[float, float, bool]:
        """The steps and the seconds of the median run, and whether it solved the task."""
        ranked = sorted(
            (reached < TASKS[name].solved, seconds, steps)
            for steps, seconds, reached in runs[name, agent]
        )
        failed, seconds, steps = ranked[len(ranked) // 2]
        return steps, seconds, not failed

    def cell(steps: float, seconds: float, solved: bool) -> str:
        return f"{'' if solved else '> '}{seconds:.1f} s, {steps:,} steps"

    rows = [[name, *(cell(*middle(name, agent)) for agent in AGENTS)] for name in TIMED]
    means = []
    for agent in AGENTS:
        _, seconds, solved = zip(*(middle(name, agent) for name in TIMED), strict=True)
        means.append(f"{'' if all(solved) else '> '}{geometric_mean(seconds):.1f} s")
    write_table("solving", ["", *AGENTS.values()], [*rows, ["**Geometric mean**", *means]])


if __name__ == "__main__":
    tyro.cli(main)
