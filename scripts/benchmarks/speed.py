"""Time and peak memory of all that users call, on one thread. Run it on an idle Linux machine."""

import multiprocessing
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pyarrow.csv
import torch
import tyro
from figures import Results, short, write_table
from speed_peers import Chain, Job, matrix_products, mlp_ensemble, seconds, stepping

import worldmodel as wm
import worldmodel_agents as wa
from worldmodel_envs import ENV_IDS

SIZES = {"Small": (2, 1000), "Large": (100, 1_000_000)}
TRAINED_STEPS = 10_000
"""`train` takes no more real steps than this."""
CORES = ("simplex", "router", "gru")


def cost(prepare: Callable[[], Job], patience: float = 0.6) -> list[float]:
    """The seconds of a job, and the megabytes that it and its set-up add, in a forked process."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def child() -> None:
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        taken = seconds(prepare(), patience)
        sender.send(
            [short(taken), (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) >> 10]
        )

    process = context.Process(target=child)
    process.start()
    sender.close()
    result = receiver.recv()
    process.join()
    return result


def replaying(model: wm.WorldModel, rows: int, steps: int) -> Job:
    first = np.zeros((rows, 1, model.observation_codec.size), np.float32)
    actions = np.random.default_rng(0).uniform(-1, 1, (rows, steps, model.action_codec.size))
    return partial(model.simulate, first, actions)


def data_costs(size: int, steps: int, folder: Path) -> dict[str, list[float]]:
    def once(job: Job) -> list[float]:
        return cost(lambda: job, patience=1e-9)

    costs = {
        "`collect`": once(lambda: wm.collect(Chain(size), steps, seed=0).save(folder / "data"))
    }
    costs["`Rollouts.load`"] = once(lambda: wm.Rollouts.load(folder / "data"))
    data = wm.Rollouts.load(folder / "data")
    rows = np.c_[data.flat_observations[:steps], data.flat_actions]
    names = [f"c{number}" for number in range(rows.shape[1])]
    once(lambda: pyarrow.csv.write_csv(pa.table(list(rows.T), names), folder / "log.csv"))
    read = partial(wm.Rollouts.from_csv, folder / "log.csv", names[:size], names[size:])
    costs["`from_csv`"] = once(read)
    with patch.dict("os.environ", MINARI_DATASETS_PATH=str(folder / "minari")):
        costs["`to_minari`"] = once(lambda: data.to_minari("chain-v0"))
        costs["`from_minari`"] = once(lambda: wm.Rollouts.from_minari("chain-v0"))
    return costs


def model_costs(core: str, folder: Path) -> dict[str, list[float]]:
    data, path = wm.Rollouts.load(folder / "data"), folder / core
    fit = partial(wm.fit, data, core, "quick")
    costs = {'`fit`, `"quick"`': cost(lambda: lambda: fit().save(path), patience=1e-9)}
    model = wm.load(path)
    report = partial(wm.stability, model, data[:50], "quick")
    jobs: dict[str, Callable[[], Job]] = {
        "`save`": lambda: partial(model.save, path, overwrite=True),
        "`load`": lambda: partial(wm.load, path),
        "`simulate`, 1 × 1,000 steps": lambda: replaying(model, 1, 1000),
        "`simulate`, 256 × 50 steps": lambda: replaying(model, 256, 50),
        "`ImaginedEnv` step": lambda: stepping(wm.ImaginedEnv(model)),
        "`ImaginedVectorEnv` step, 4,096": lambda: stepping(wm.ImaginedVectorEnv(model, 4096)),
        "`ImaginedVecEnv` step, 1,024": lambda: stepping(wa.ImaginedVecEnv(model, 1024)),
        "`Planner.predict`": lambda: partial(wa.Planner(model).predict, data[0].observations[0]),
        '`stability`, `"quick"`': lambda: report,
        "Its page": lambda: partial(report().to_html, folder / "page.html", overwrite=True),
    }
    costs |= {name: cost(prepare) for name, prepare in jobs.items()}
    env, steps = partial(Chain, model.observation_codec.size), min(data.steps, TRAINED_STEPS)
    train = partial(wa.train, env, steps, core=core, effort="quick")
    return costs | {'`train`, `"quick"`': cost(lambda: train)}


def ratio(first: Job, second: Job) -> float:
    """The first's time over the second's. They take turns, since a machine's speed drifts."""
    return median(seconds(first, 0.15) / seconds(second, 0.15) for _ in range(7))


@torch.no_grad()
def ratios(model: wm.WorldModel) -> list[list[Any]]:
    """Each row: what is timed, against what, the target, and the ratio."""
    width, state = model.core.width, torch.zeros(1, model.core.width)
    cell = partial(torch.nn.GRUCell(width, width), state, state)
    peer = mlp_ensemble(model.observation_codec.size, model.action_codec.size, 4096)
    step = stepping(wm.ImaginedVectorEnv(model, 4096))
    faces = (
        stepping(face(model, 1024, horizon=32), 66)
        for face in (wm.ImaginedVectorEnv, wa.ImaginedVecEnv)
    )
    native = min(
        ratio(*(stepping(gym.make_vec(name, 1024, mode)) for mode in ("sync", None)))
        for name in ENV_IDS
    )
    single = ratio(stepping(wm.ImaginedEnv(model)), cell)
    record = ratio(replaying(model, 1, 1000), cell) / 1000
    many = "`ImaginedVectorEnv`, 4,096"
    return [
        [many, "Speed, over five 4×200 Gaussian MLPs", "≥ 10", ratio(peer, step)],
        [many, "Time, over its matrix products'", "≤ 2", ratio(step, matrix_products(step))],
        ["`ImaginedVecEnv`, 1,024", "Speed, over `ImaginedVectorEnv`", "≥ 0.7", ratio(*faces)],
        ["`ImaginedEnv`", "A step's time, in `GRUCell` calls", "≤ 8", single],
        ["`simulate`, one long record", "The same", "≤ 8", record],
        ["Our four, 1,024 copies", "Least speed, over `SyncVectorEnv`", "≥ 50", native],
    ]


def growth(model: wm.WorldModel) -> list[list[Any]]:
    """The factors in time and memory that ten times the size costs."""

    def fitting(steps: int) -> Job:
        return partial(wm.fit, wm.collect(Chain(2), steps, seed=0), effort="quick")

    cases: dict[str, tuple[Callable[[int], Job], int]] = {
        "`collect`, from 10,000 steps": (lambda n: partial(wm.collect, Chain(2), n), 10_000),
        "`fit`, from 10,000 steps": (fitting, 10_000),
        "`ImaginedVectorEnv`, from 4,096": (
            lambda n: stepping(wm.ImaginedVectorEnv(model, n)),
            4096,
        ),
        "`simulate`, from 256 × 500 steps": (lambda n: replaying(model, 256, n), 500),
    }
    rows = []
    for name, (prepare, usual) in cases.items():
        before, after = (cost(partial(prepare, n)) for n in (usual, 10 * usual))
        rows.append([name, after[0] / before[0], after[1] / max(before[1], 1)])
    return rows


def start_up() -> list[list[Any]]:
    command = [str(Path(sys.executable).with_name("worldmodel"))]
    run = partial(subprocess.run, check=True, capture_output=True)
    lines = {
        "`worldmodel --help`": [*command, "--help"],
        "`worldmodel train --help`": [*command, "train", "--help"],
        "`import worldmodel`": [sys.executable, "-c", "import worldmodel"],
        "`import torch`": [sys.executable, "-c", "import torch"],
    }
    return [[name, seconds(partial(run, line), 2)] for name, line in lines.items()]


def write_costs(name: str, columns: dict[str, dict[str, list[float]]]) -> None:
    def cell(taken: float, megabytes: float) -> str:
        return (
            f"{taken:g} s, {megabytes:,} MB"
            if taken >= 1
            else f"{taken * 1e3:g} ms, {megabytes:,} MB"
        )

    jobs = next(iter(columns.values()))
    rows = [[job, *(cell(*costs[job]) for costs in columns.values())] for job in jobs]
    write_table(name, ["", *columns], rows)


def main(large: bool = True) -> None:
    """Measure everything in one run, and rewrite the tables.

    Args:
        large: Whether to include the large input, which takes most of the time.
    """
    torch.set_num_threads(1)
    results = Results("speed")
    results.values.clear()
    data = {}
    for label, (size, steps) in list(SIZES.items())[: 1 + large]:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            data[label] = results.get(f"{label} data", data_costs, size, steps, folder)
            costs = {c: results.get(f"{label} {c}", model_costs, c, folder) for c in CORES}
            write_costs(f"{label.lower()} model costs", costs)
            if label == "Small":
                default = wm.load(folder / "simplex")
    write_costs("data costs", data)
    write_table(
        "growth", ["Ten times the size", "Time", "Memory"], results.get("growth", growth, default)
    )
    write_table(
        "ratios", ["", "Ratio", "Target", "Measured"], results.get("ratios", ratios, default)
    )
    write_table("start-up", ["", "Seconds"], results.get("start-up", start_up))


if __name__ == "__main__":
    tyro.cli(main)
