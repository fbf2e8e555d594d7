"""Writes the tables in docs/results.md, and the learning curves, from the agents' result files."""

import math
from collections.abc import Iterator
from statistics import median
from typing import Any

from agent_cases import ABLATIONS, DEFAULTS, LOGS, OFFLINE, ROBOT_BUDGETS, SMALL, Case, at
from control_tasks import ROBOTS, TASKS, Task
from figures import DOCS, stored, write_table
from matplotlib.figure import Figure

from worldmodel.reports import COLOURS, GREY, INK

type Curve = list[list[float]]
type Row = list[str]

MEASURED = stored("agents") | stored("agent_baselines")
OUTCOME = ["Seeds solved", "Median return", "Worst", "CPU seconds"]


def runs_of(case: Case) -> list[dict[str, Any]]:
    return [run for key, run in MEASURED.items() if key.rpartition(": ")[0] == case.name]


def curves(case: Case) -> list[Curve]:
    """Each seed's real steps, CPU seconds and returns."""
    return [run["curve"] for run in runs_of(case)]


def title(task: Task) -> str:
    return task.name.removeprefix("worldmodel/")


def outcome(task: Task, runs: list[Curve]) -> Row:
    _, seconds, returns = zip(*(curve[-1] for curve in runs), strict=True)
    solved = f"{sum(value >= task.solved for value in returns)} of {len(returns)}"
    return [solved, f"{median(returns):,.1f}", f"{min(returns):,.1f}", f"{median(seconds):.0f}"]


def first_solved(task: Task, runs: list[Curve]) -> str:
    """The median run's real steps and seconds at its first solved evaluation."""
    if not runs:
        return "not run"
    found = (next((p for p in curve if p[2] >= task.solved), curve[-1]) for curve in runs)
    failed, steps, seconds = sorted((p[2] < task.solved, *p[:2]) for p in found)[len(runs) // 2]
    return f"{'> ' * bool(failed)}{steps:,} in {seconds:.0f} s ({len(runs)})"


def tasks() -> Iterator[Row]:
    yield ["Task", "Real steps", "Solved at", *OUTCOME, "First solved", "Tuned SB3"]
    for task in TASKS.values():
        if task.name not in ROBOTS and (runs := curves(Case(task))):
            theirs = first_solved(task, curves(Case(task, "tuned")))
            yield [
                title(task),
                f"{task.target:,}",
                f"{task.solved:,g}",
                *outcome(task, runs),
                first_solved(task, runs),
                theirs,
            ]


def robots() -> Iterator[Row]:
    def cell(runs: list[Curve]) -> str:
        if not runs:
            return "not run"
        _, seconds, returns = zip(*(curve[-1] for curve in runs), strict=True)
        spread = f" ({min(returns):,.0f} to {max(returns):,.0f})" if len(runs) > 1 else ""
        return f"{median(returns):,.0f}{spread} in {median(seconds):.0f} s"

    yield ["Task", "Real steps", "worldmodel", "Tuned SAC", "CrossQ"]
    for budget in ROBOT_BUDGETS:
        for name in ROBOTS:
            cases = (Case(at(name, budget), label) for label in (DEFAULTS, "tuned", "crossq"))
            yield [name, f"{budget:,}", *(cell(curves(case)) for case in cases)]


def finals(case: Case, seeds: int = 5) -> list[float]:
    return [curve[-1][2] for curve in curves(case)[:seeds]]


def twice() -> Iterator[Row]:
    yield ["Task", "At the budget", "At twice the budget"]
    for task in SMALL:
        if doubled := finals(Case(at(task.name, 2 * task.target))):
            pair = finals(Case(task), len(doubled)), doubled
            yield [title(task), *(f"{median(each):,.1f}" for each in pair)]


def median_and_worst(case: Case) -> str:
    found = finals(case, 3)
    return f"{median(found):,.1f}; {min(found):,.1f}" if found else "not run"


def ablation(tasks: list[Task], labels: list[str]) -> Iterator[Row]:
    yield ["", *(task.name for task in tasks)]
    for label in labels:
        yield [label, *(median_and_worst(Case(task, label)) for task in tasks)]


def offline() -> Iterator[Row]:
    yield ["Log", "Its return", "The policy's", "Imagined", "CPU seconds"]
    for log in LOGS:
        runs = runs_of(Case(OFFLINE, log))
        rows = [(r["logged"], r["curve"][0][2], r["imagined"], r["curve"][0][1]) for r in runs]
        yield [log, *(f"{median(column):,.0f}" for column in zip(*rows, strict=True))]


def picture() -> Figure:
    shown = [task for task in TASKS.values() if curves(Case(task))]
    figure = Figure(figsize=(13, 2.4 * math.ceil(len(shown) / 5)), layout="constrained")
    legend = {}
    for place, task in enumerate(shown, 1):
        axes = figure.add_subplot(math.ceil(len(shown) / 5), 5, place)
        for key, label, colour in (
            (DEFAULTS, "worldmodel", COLOURS[0]),
            ("tuned", "Tuned SB3", COLOURS[1]),
            ("crossq", "CrossQ", GREY),
        ):
            for curve in curves(Case(task, key)):
                steps, _, returns = zip(*curve, strict=True)
                legend[label] = axes.plot(steps, returns, ".-", color=colour, lw=1)[0]
        legend["Solved"] = axes.axhline(task.solved, color=INK, ls=":", lw=1)
        axes.set_xlim(left=0)
        axes.set_title(title(task), size=10)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=4)
    figure.supxlabel("Real steps")
    figure.supylabel("Mean real return")
    return figure


def main() -> None:
    tables = {
        "tasks": tasks(),
        "robots": robots(),
        "twice": twice(),
        "offline": offline(),
        **{name: ablation(*compared) for name, compared in ABLATIONS.items()},
    }
    for name, (head, *rows) in tables.items():
        write_table(name, head, rows)
    picture().savefig(DOCS / "images" / "agents.png", dpi=90)


if __name__ == "__main__":
    main()
