"""The runs that make up the agents' benchmark."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from control_tasks import ROBOTS, TASKS, Task

PENDULUM = TASKS["Pendulum-v1"]
LOGS = "random", "braking", "timid"


@dataclass(frozen=True)
class Case:
    group: str
    task: Task
    """Its `target` is the budget."""
    seeds: int
    label: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    log: str | None = None
    """The poor policy whose log is all that an offline run gets."""
    constants: dict[str, Any] = field(default_factory=dict)
    """Replaced while it runs, to switch off a rule that has no setting."""

    @property
    def first_seed(self) -> int:
        """No default was chosen on this seed or the next four, unless the case is a trial."""
        if self.group == "trial":
            return 100
        return 50 if self.task.name in ROBOTS else 20

    @property
    def name(self) -> str:
        return ": ".join(filter(None, (self.group, self.task.name, self.label)))


ABLATED = "Pendulum-v1", "InvertedDoublePendulum-v5", "Reacher-v5"
ABLATIONS: dict[str, dict[str, Any]] = {
    "No look-ahead": {"settings": {"algo_kwargs": {"lookahead": 0}}},
    "Horizon fixed at 6": {"settings": {"horizon": 6}},
    "Random exploration": {"settings": {"curiosity": False}},
    "No long last round": {"constants": {"worldmodel_agents.schedule._LAST_SHARE": 0}},
}
TRIED = "HalfCheetah-v5", "Ant-v5, without contact forces", "LunarLander-v3, continuous"
TRIALS: dict[str, dict[str, Any]] = {
    "The defaults": {},
    "No early resets": {"constants": {"worldmodel_agents.policy.loop._SHORT_EPISODE": math.inf}},
}
SMALL = [task for task in TASKS.values() if task.target < 10_000]
CASES = [
    *(Case("task", task, 3 if task.target >= 10_000 else 5) for task in TASKS.values()),
    *(Case("more", replace(TASKS[name], target=25_000), 3) for name in ROBOTS),
    *(Case("twice", replace(t, target=2 * t.target), 3) for t in SMALL),
    *(Case("offline", Task(PENDULUM.name, -250, 10_000), 3, log, {}, log) for log in LOGS),
    *(
        Case("ablation", TASKS[name], 3, label, **change)
        for name in ABLATED
        for label, change in ABLATIONS.items()
    ),
    *(
        Case("trial", replace(TASKS[name], target=5000), 3, label, **change)
        for name in TRIED
        for label, change in TRIALS.items()
    ),
]
