"""The runs that make up the agents' benchmark."""

import math
from dataclasses import dataclass, replace
from typing import Any

from control_tasks import ENDLESS_HOPPER, ROBOTS, TASKS, Task

FIRST_SEED = 60
"""No default was chosen on this seed or the next four."""
DEFAULTS = "The defaults"
CHANGES: dict[str, dict[str, Any]] = {
    DEFAULTS: {},
    "No look-ahead": {"algo_kwargs": {"lookahead": 0}},
    "Horizon fixed at 6": {"horizon": 6},
    "Random exploration": {"curiosity": False},
    "No long last round": {"patch": {"worldmodel_agents.schedule._LAST_SHARE": 0}},
    "No early resets": {"patch": {"worldmodel_agents.policy.loop._SHORT_EPISODE": math.inf}},
}
"""Settings of `train`, and under `patch` the constants of a rule that has no setting."""
LOGS = "random", "braking", "timid"
"""The poor policies whose log is all that an offline run gets."""


@dataclass(frozen=True)
class Case:
    task: Task
    """Its `target` is the budget."""
    label: str = DEFAULTS
    """One of `CHANGES` or of `LOGS`, or the name of a baseline."""
    seeds: int = 3

    @property
    def name(self) -> str:
        return f"{self.task.name}: {self.task.target}: {self.label}"


def at(name: str, budget: int) -> Task:
    return replace(TASKS[name], target=budget)


SMALL = [task for task in TASKS.values() if task.target < 10_000]
ROBOT_BUDGETS = 10_000, 25_000
LONG_RUNS = [at(name, ROBOT_BUDGETS[-1]) for name in ROBOTS]
OFFLINE = at("Pendulum-v1", 10_000)
ABLATIONS = {
    "ablations": (
        [TASKS[name] for name in ("Pendulum-v1", "InvertedDoublePendulum-v5", "Reacher-v5")],
        [label for label in CHANGES if label != "No early resets"],
    ),
    "early resets": (
        [Task(name, math.nan, 5000) for name in (ROBOTS[0], "Swimmer-v5", ENDLESS_HOPPER)],
        [DEFAULTS, "No early resets"],
    ),
}
"""Each table's tasks and changes."""
CASES = [
    *(Case(task, seeds=5 if task in SMALL else 3) for task in TASKS.values()),
    *(Case(task) for task in LONG_RUNS),
    *(Case(at(task.name, 2 * task.target)) for task in SMALL),
    *(Case(OFFLINE, log) for log in LOGS),
    *(Case(t, label) for tasks, labels in ABLATIONS.values() for t in tasks for label in labels),
]
