"""Writes the tables in docs/results.md, and the learning curves, from the agents' result files."""

import math
from collections.abc import Iterator
from statistics import median

import agent_baselines
from agent_cases import ABLATED, ABLATIONS, LOGS, PENDULUM, SMALL, TRIALS, TRIED
from control_tasks import ROBOTS, TASKS, Task
from figures import DOCS, Results, write_table
from matplotlib.figure import Figure

import agents
from worldmodel.reports import COLOURS, GREY, INK

type Curve = list[list[float]]
type Row = list[str]

MEASURED = (
    Results("agents", agents.SOURCES).values
    | Results("agent_baselines", agent_baselines.SOURCES).values
)
OUTCOME = ["Seeds solved", "Median return", "Worst", "CPU seconds"]


def curves(name: str) -> list[Curve]:
    """Each seed's real steps, CPU seconds and returns."""
    return [run["curve"] for key, run in MEASURED.items() if key.rpartition(": ")[0] == name]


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
        if task.name not in ROBOTS and (runs := curves(f"task: {task.name}")):
            theirs = first_solved(task, curves(f"{task.name}: tuned"))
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
        _, seconds, returns = (
            median(column) for column in zip(*(c[-1] for c in runs), strict=True)
        )
        return f"{returns:,.0f} in {seconds:.0f} s ({len(runs)})"

    yield ["Task", "Real steps", "worldmodel", "Tuned SAC", "CrossQ"]
    for steps, ours, theirs in ("10,000", "task: ", ""), ("25,000", "more: ", "more: "):
        for name in ROBOTS:
            keys = ours + name, f"{theirs}{name}: tuned", f"{theirs}{name}: crossq"
            if curves(keys[0]):
                yield [name, steps, *(cell(curves(key)) for key in keys)]


def finals(name: str, seeds: int = 5) -> list[float]:
    return [curve[-1][2] for curve in curves(name)[:seeds]]


def twice() -> Iterator[Row]:
    yield ["Task", "At the budget", "At twice the budget"]
    for task in SMALL:
        if doubled := finals(f"twice: {task.name}"):
            pair = finals(f"task: {task.name}", len(doubled)), doubled
            yield [title(task), *(f"{median(each):,.1f}" for each in pair)]


def median_and_worst(name: str) -> str:
    found = finals(name, 3)
    return f"{median(found):,.1f}; {min(found):,.1f}" if found else "not run"


def ablations() -> Iterator[Row]:
    yield ["", *ABLATED]
    yield ["The defaults", *(median_and_worst(f"task: {name}") for name in ABLATED)]
    for label in ABLATIONS:
        yield [label, *(median_and_worst(f"ablation: {name}: {label}") for name in ABLATED)]


def trials() -> Iterator[Row]:
    yield ["", *TRIED]
    for label in TRIALS:
        yield [label, *(median_and_worst(f"trial: {name}: {label}") for name in TRIED)]


def offline() -> Iterator[Row]:
    yield ["Log", "Its return", "The policy's", "Imagined", "CPU seconds"]
    for log in LOGS:
        runs = [run for key, run in MEASURED.items() if f"{PENDULUM.name}: {log}:" in key]
        rows = [(r["logged"], r["curve"][0][2], r["imagined"], r["curve"][0][1]) for r in runs]
        yield [log, *(f"{median(column):,.0f}" for column in zip(*rows, strict=True))]


def picture() -> Figure:
    shown = [task for task in TASKS.values() if curves(f"task: {task.name}")]
    figure = Figure(figsize=(13, 2.4 * math.ceil(len(shown) / 5)), layout="constrained")
    legend = {}
    for place, task in enumerate(shown, 1):
        axes = figure.add_subplot(math.ceil(len(shown) / 5), 5, place)
        for key, label, colour in (
            (f"task: {task.name}", "worldmodel", COLOURS[0]),
            (f"{task.name}: tuned", "Tuned SB3", COLOURS[1]),
            (f"{task.name}: crossq", "CrossQ", GREY),
        ):
            for curve in curves(key):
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
        "ablations": ablations(),
        "trials": trials(),
        "offline": offline(),
    }
    for name, (head, *rows) in tables.items():
        write_table(name, head, rows)
    picture().savefig(DOCS / "images" / "agents.png", dpi=90)


if __name__ == "__main__":
    main()
