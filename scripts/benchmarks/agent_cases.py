"""The runs that make up the agents' benchmark."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from control_tasks import HIDDEN, TASKS, Task, part_way

from worldmodel_envs import ENV_IDS

PENDULUM = TASKS["Pendulum-v1"]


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

    @property
    def name(self) -> str:
        return ": ".join(filter(None, (self.group, self.task.name, self.label)))


_ABLATIONS: dict[Task, list[dict[str, Any]]] = {
    replace(PENDULUM, target=150): [  # at its usual budget, every variant solves it
        {},
        {"explore": 0},
        {"polish": False},
        {"warm_start": False},
        {"horizon": 200},
        {"penalty": 4.0},
        {"max_disagreement": 0.1},
        {"real_share": 0.25},
        {"collect_with": "planner"},
    ],
    TASKS["CartPole-v1"]: [{}, {"range_penalty": 0.0}],
    TASKS["MountainCarContinuous-v0"]: [{}, {"curiosity": False}],
    TASKS["InvertedDoublePendulum-v5"]: [{}, {"polish": False}],
    TASKS[HIDDEN]: [{}, {"memory": False}],
}
CASES = [
    *(
        Case("command", replace(PENDULUM, target=1000), 5, core, {"core": core})
        for core in ("simplex", "router")
    ),
    *(Case("task", task, 3 if task.target > 10_000 else 5) for task in TASKS.values()),
    Case("more", replace(TASKS["CartPole-v1"], target=3000), 3),
    *(Case("more", Task(env, part_way(env, 0.9), 5000), 1) for env in ENV_IDS),
    Case("more", Task("HalfCheetah-v5", math.nan, 20_000), 1),
    *(
        Case("offline", Task(PENDULUM.name, -250, 10_000), 3, log + label, settings, log)
        for log in ("random", "braking", "timid")
        for label, settings in (("", {}), (", no penalty", {"penalty": 0, "range_penalty": 0}))
    ),
    Case("planner", replace(PENDULUM, target=2000), 1),
    *(
        Case("core", TASKS[name], 2, core, {"core": core})
        for name in ("Pendulum-v1", "CartPole-v1", HIDDEN)
        for core in ("router", "gru")
    ),
    *(
        Case("ablation", task, 2, "".join(f"{k}={v!r}" for k, v in change.items()), change)
        for task, changes in _ABLATIONS.items()
        for change in changes
    ),
]
