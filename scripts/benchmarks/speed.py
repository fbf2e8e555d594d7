"""Time and peak memory of all that users call, on one thread. Run it on an idle Linux machine."""

import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Literal
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pyarrow.csv
import torch
import tyro
from control_tasks import TASKS
from figures import Results, short, write_table
from speed_peers import Chain, Ensemble, Job, matrix_products, seconds, stepping, transitions

import worldmodel as wm
import worldmodel_agents as wa
from worldmodel_envs import ENV_IDS

SYSTEMS: dict[str, Callable[[], gym.Env]] = {
    "FitzHughNagumo-v0": partial(gym.make, ENV_IDS[0]),
    "Reacher-v5": partial(gym.make, "Reacher-v5"),
    "Ant-v5, without contact forces": TASKS["Ant-v5, without contact forces"].make,
    "Ant-v5": partial(gym.make, "Ant-v5"),
}
SIZES = {"Small": (2, 1000), "Large": (100, 100_000)}
TRAINED_STEPS = 10_000
"""`train` takes no more real steps than this."""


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


def model_costs(folder: Path) -> dict[str, list[float]]:
    data, path = wm.Rollouts.load(folder / "data"), folder / "model"
    fit = partial(wm.fit, data, effort="quick")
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
        "`Controller.step`": lambda: partial(
            wa.Controller(model, ["observation_0"]).step, data[0].observations[0], 0.0
        ),
        "`Planner.predict`": lambda: partial(wa.Planner(model).predict, data[0].observations[0]),
        '`stability`, `"quick"`': lambda: report,
        "Its page": lambda: partial(report().to_html, folder / "page.html", overwrite=True),
    }
    costs |= {name: cost(prepare) for name, prepare in jobs.items()}
    env, steps = partial(Chain, model.observation_codec.size), min(data.steps, TRAINED_STEPS)
    train = partial(wa.train, env, steps, effort="quick")
    return costs | {'`train`, `"quick"`': cost(lambda: train)}


def ratio(first: Job, second: Job) -> float:
    """The first's time over the second's. They take turns, since a machine's speed drifts."""
    return median(seconds(first, 0.15) / seconds(second, 0.15) for _ in range(7))


def beside_mlps(name: str) -> list[float]:
    """Our speed over the MLPs', our time over our matrix products', and our error over theirs."""
    data, test = (wm.collect(SYSTEMS[name], n, seed=n) for n in (10_000, 2000))
    began = time.process_time()
    model, peer = wm.fit(data), Ensemble(data)
    peer.fit(data, time.process_time() - began)
    (inputs, targets), size = transitions(test), model.observation_codec.size
    seen, taken = inputs[:, None].tensor_split([size], -1)
    ours = (model.rollout(model.observe(seen), taken).observations - seen)[:, 0]
    errors = [
        ((found - targets[:, :-1]) / peer.scales[1][1][:-1])[:, model.units.moves].square().mean()
        for found in (ours, peer.changes(inputs))
    ]
    step = stepping(wm.ImaginedVectorEnv(model, 4096))
    theirs = partial(peer.step, transitions(data)[0][:4095])
    times = ratio(theirs, step), ratio(step, matrix_products(step))
    return [size, *map(short, (*times, float(errors[0] / errors[1]) ** 0.5, 4096 / seconds(step)))]


def all_costs(size: int, steps: int, folder: Path) -> dict[str, list[float]]:
    return data_costs(size, steps, folder) | model_costs(folder)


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


def main(part: Literal["peers", "costs"], /) -> None:
    """Measure the simulator beside its peers, or what each call costs, and rewrite those tables."""
    torch.set_num_threads(1)
    results = Results(f"speed_{part}")
    if part == "peers":
        rows = [[name, *results.get(name, beside_mlps, name)] for name in SYSTEMS]
        head = ["", "Observations", "Speed over the MLPs'", "Time over its matrix products'"]
        write_table("ratios", [*head, "Error over the MLPs'", "Steps a second"], rows)
        return

    costs = {}
    for label, (size, steps) in SIZES.items():
        with tempfile.TemporaryDirectory() as name:
            costs[label] = results.get(label, all_costs, size, steps, Path(name))
    write_costs("costs", costs)


if __name__ == "__main__":
    tyro.cli(main)
