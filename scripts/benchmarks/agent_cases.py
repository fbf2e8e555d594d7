"""The runs that make up the agents' benchmark."""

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

    @property
    def name(self) -> str:
        return ": ".join(filter(None, (self.group, self.task.name, self.label)))


_ABLATIONS: list[dict[str, Any]] = [
    {"algo_kwargs": {"lookahead": 0}},
    {"curiosity": False},
]
CASES = [
    *(Case("task", task, 3 if task.target >= 10_000 else 5) for task in TASKS.values()),
    *(Case("more", replace(TASKS[name], target=25_000), 3) for name in ROBOTS),
    *(Case("offline", Task(PENDULUM.name, -250, 10_000), 3, log, {}, log) for log in LOGS),
    *(
        Case("ablation", TASKS[name], 3, "".join(f"{k}={v!r}" for k, v in change.items()), change)
        for name in ("Pendulum-v1", "InvertedDoublePendulum-v5", "worldmodel/SIR-v0")
        for change in _ABLATIONS
    ),
]
