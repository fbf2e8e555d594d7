"""Writes the tables in docs/agents.md, and the learning curves, from the agents' result files."""

import math
from collections.abc import Iterator
from statistics import geometric_mean, median
from typing import Any, NamedTuple

from agent_cases import CASES, Case
from control_tasks import TASKS, Task, read
from figures import DOCS, RESULTS, write_table
from matplotlib.figure import Figure

from worldmodel.reports import COLOURS, GREY, INK

OURS, BASELINES = read(RESULTS / "agents.json"), read(RESULTS / "agent_baselines.json")
AGENTS = {"ours": "worldmodel", "tuned": "Tuned SB3", "zoo": "RL Zoo"}

Row = list[str]


class Cost(NamedTuple):
    """The median real steps at the first solved evaluation."""

    value: float
    solved: bool
    """If not, the value is where training stopped."""

    def __str__(self) -> str:
        return f"{'' if self.solved else '> '}{self.value:,.0f}"


def runs(task: Task, agent: str) -> list[dict[str, Any]]:
    found = OURS.get(f"task: {task.name}") if agent == "ours" else None
    return list((found or BASELINES.get(f"{task.name}: {agent}", {})).values())


def cost(task: Task, agent: str) -> Cost:
    curves = [run["curve"] for run in runs(task, agent)]
    middle = median(
        next((steps for steps, _, reached in curve if reached >= task.solved), math.inf)
        for curve in curves
    )
    if middle < math.inf:
        return Cost(middle, True)
    return Cost(median(curve[-1][0] for curve in curves), False)


def saving(baseline: str) -> str:
    """The geometric mean of the baseline's cost over ours, on the tasks that we solve."""
    pairs = [(cost(task, baseline), cost(task, "ours")) for task in TASKS.values()]
    pairs = [(theirs, ours) for theirs, ours in pairs if ours.solved]
    ratio = geometric_mean(theirs.value / ours.value for theirs, ours in pairs)
    return f"{'' if all(theirs.solved for theirs, _ in pairs) else '> '}{ratio:.1f}×"


def outcome(task: Task, results: list[dict[str, Any]]) -> Row:
    """The seeds solved, the median and the worst return, and the median seconds, at the end."""
    _, seconds, returns = zip(*(run["curve"][-1] for run in results), strict=True)
    solved = f"{sum(value >= task.solved for value in returns)} of {len(returns)}"
    if math.isnan(task.solved):
        solved = f"{len(returns)} run"
    return [solved, f"{median(returns):,.1f}", f"{min(returns):,.1f}", f"{median(seconds):.0f}"]


OUTCOME = ["Seeds solved", "Median return", "Worst", "CPU seconds"]


def title(task: Task) -> str:
    return task.name.removeprefix("worldmodel/")


def measured(*groups: str) -> Iterator[tuple[Case, list[dict[str, Any]]]]:
    for case in CASES:
        if case.group in groups and case.name in OURS:
            yield case, list(OURS[case.name].values())


def budgets() -> Iterator[Row]:
    yield ["Task", "Real steps", "Solved at", *OUTCOME]
    for case, results in measured("task", "more"):
        goal = "" if math.isnan(case.task.solved) else f"{case.task.solved:,g}"
        yield [title(case.task), f"{case.task.target:,}", goal, *outcome(case.task, results)]


def comparison() -> Iterator[Row]:
    yield ["Task", *AGENTS.values(), "Seeds of each"]
    for task in TASKS.values():
        counts = ", ".join(str(len(runs(task, agent))) for agent in AGENTS)
        yield [title(task), *(str(cost(task, agent)) for agent in AGENTS), counts]
    yield ["Geometric mean, over ours", "", saving("tuned"), saving("zoo"), ""]


def variants(heading: str, group: str, **extras: str) -> Iterator[Row]:
    yield ["Task", "Real steps", heading, *OUTCOME, *extras.values()]
    for case, results in measured(group):
        label = f"`{case.label}`" if "=" in case.label else case.label or "Defaults"
        more = (f"{median(run[key] for run in results):,.0f}" for key in extras)
        yield [
            title(case.task),
            f"{case.task.target:,}",
            label,
            *outcome(case.task, results),
            *more,
        ]


def curves() -> Figure:
    figure = Figure(figsize=(13, 8), layout="constrained")
    for axes, task in zip(figure.subplots(3, 4).flat, TASKS.values(), strict=True):
        for (agent, label), colour in zip(AGENTS.items(), (*COLOURS[:2], GREY), strict=True):
            for index, run in enumerate(runs(task, agent)):
                steps, _, returns = zip(*run["curve"], strict=True)
                style: Any = {"marker": ".", "zorder": 3} if agent == "ours" else {}
                axes.plot(
                    steps, returns, color=colour, lw=1, label=None if index else label, **style
                )
        axes.axhline(task.solved, color=INK, ls=":", lw=1, label="Solved")
        axes.set(xscale="log", title=title(task))
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(axis="x", which="minor", labelbottom=False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.supxlabel("Real steps")
    figure.supylabel("Mean return of 20 real episodes")
    return figure


def main() -> None:
    tables = {
        "budgets": budgets(),
        "steps": comparison(),
        "command": variants("Core", "command", imagined="Imagined", megabytes="MB"),
        "offline": variants("Log", "offline", imagined="Imagined", logged="Log's return"),
        "planner": variants("Settings", "planner", milliseconds="CPU ms an action"),
        "cores": variants("Core", "core"),
        "ablations": variants("Change", "ablation"),
    }
    for name, (head, *rows) in tables.items():
        write_table(name, head, rows, "agents.md")
    curves().savefig(DOCS / "images" / "agents.png", dpi=90)


if __name__ == "__main__":
    main()
