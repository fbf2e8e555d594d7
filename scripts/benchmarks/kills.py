"""Kill small runs with SIGKILL, resume them, and compare with runs that were left alone.

python scripts/benchmarks/kills.py --kills 50
"""

import argparse
import hashlib
import json
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from tqdm import tqdm

import worldmodel as wm
import worldmodel_agents as wa
from worldmodel.common import storage
from worldmodel.data.collecting.environments import make_env

BUDGET = 70
SMALL: dict[str, Any] = {
    "real_steps": BUDGET,
    "rounds": 3,
    "imagined_steps": 128,
    "num_envs": 16,
    "fit_kwargs": {"updates": 3, "lags": 0, "members": 2},
    "eval_episodes": 1,
    "eval_max_steps": 10,
}
AT_ONCE = {"learning_starts": 0, "batch_size": 32}
CASES: dict[str, dict[str, Any]] = {
    "sac": {"env": "Pendulum-v1", "algo_kwargs": AT_ONCE},
    "ppo": {"env": "CartPole-v1", "algo_kwargs": {"n_steps": 8, "batch_size": 64}},
    "dqn": {"env": "CartPole-v1", "algo": "dqn", "algo_kwargs": AT_ONCE},
    "td3": {"env": "worldmodel/Switching1D-v0", "algo": "td3", "algo_kwargs": AT_ONCE},
    "memory": {"env": "Pendulum-v1", "memory": True, "core": "router", "algo_kwargs": AT_ONCE},
}
CLOCKS = ("seconds", "steps", "file operations")
"""A moment is drawn on each in turn, since few random times would fall on a step or a write."""
_EPISODE = 25
_FILE_EVENTS = ("os.mkdir", "os.rename", "os.remove", "os.rmdir", "open")

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["worldmodel_agents", "torch._dynamo", "matplotlib.pyplot"])


@dataclass(frozen=True)
class Trial:
    clock: str
    same: bool
    """Whether policy, model and rollouts equal the uninterrupted run's, bit for bit."""
    lost: int
    """Steps that the environment had finished, and that the folder lacked after the kill."""
    repeated: int


def trials(case: str, clocks: list[str], rng: np.random.Generator, root: Path) -> Iterator[Trial]:
    """One kill for each of `clocks`, at a moment drawn uniformly over an uninterrupted run."""
    _, lengths = _launch(case, root / case, {})
    lengths["steps"] = BUDGET
    expected = fingerprint(root / case)
    for clock in clocks:
        status = 0
        while status == 0:  # a run may end a little sooner than the one that was timed
            out = Path(tempfile.mkdtemp(dir=root))
            status, reached = _launch(case, out, {clock: rng.random() * lengths[clock]})
        saved = storage.holds(out / "rollouts", "rollouts")
        stored = wm.Rollouts.load(out / "rollouts").steps if saved else 0
        _launch(case, out, {})
        resumes = json.loads((out / "metrics.json").read_text())["resumes"]
        yield Trial(
            clock,
            fingerprint(out) == expected,
            min(int(reached["steps"]), BUDGET) - stored,
            sum(each["repeated_steps"] for each in resumes),
        )


def fingerprint(run: Path) -> str:
    files = ("weights/policy", "model/model", "rollouts/rollouts")
    content = b"".join((run / f"{name}.safetensors").read_bytes() for name in files)
    return hashlib.sha256(content).hexdigest()


def _launch(case: str, out: Path, due: dict[str, float]) -> tuple[int, dict[str, float]]:
    """The exit status of a process that trains in `out`, and how far each clock got."""
    clocks = {name: PROCESSES.RawValue("d") for name in CLOCKS}
    process = PROCESSES.Process(target=_train, args=(case, out, due, clocks))
    process.start()
    process.join()
    if process.exitcode not in (0, -signal.SIGKILL):
        raise RuntimeError(f"the {case} run in {out} failed")
    return process.exitcode or 0, {name: clock.value for name, clock in clocks.items()}


def _train(case: str, out: Path, due: dict[str, float], clocks: dict[str, Any]) -> None:
    def kill_if_due(clock: str) -> None:
        if clocks[clock].value + 1 > due.get(clock, np.inf):
            os.kill(os.getpid(), signal.SIGKILL)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _FILE_EVENTS and out.name in str(arguments[0]):
            kill_if_due("file operations")
            clocks["file operations"].value += 1

    def watch() -> None:
        while (left := started + due["seconds"] - time.process_time()) > 0:
            time.sleep(left)
        os.kill(os.getpid(), signal.SIGKILL)

    class Counted(gym.Wrapper):
        def step(self, action: Any) -> Any:
            kill_if_due("steps")
            result = self.env.step(action)
            clocks["steps"].value += 1
            return result

    def make() -> gym.Env:
        return Counted(make_env(CASES[case]["env"], max_episode_steps=_EPISODE))

    tqdm.set_lock(threading.RLock())  # a killed process would leak its own, a semaphore
    started = time.process_time()
    sys.addaudithook(audit)
    if "seconds" in due:
        threading.Thread(target=watch, daemon=True).start()
    settings = {name: value for name, value in CASES[case].items() if name != "env"}
    wa.train(make, **SMALL | settings, out=out, resume=True, progress=False)
    clocks["seconds"].value = time.process_time() - started


def microseconds_a_step(steps: int, out: Path | None) -> float:
    started = time.process_time()
    wm.collect("CartPole-v1", steps, seed=0, out=out)
    return 1e6 * (time.process_time() - started) / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, results = np.random.default_rng(arguments.seed), []
    with tempfile.TemporaryDirectory() as root:
        for first, case in enumerate(CASES):
            clocks = [CLOCKS[n % len(CLOCKS)] for n in range(first, arguments.kills, len(CASES))]
            for trial in trials(case, clocks, rng, Path(root)):
                print(case, trial, flush=True)
                results.append(trial)
        for steps in (10_000, 100_000):
            bare, logged = (
                microseconds_a_step(steps, out) for out in (None, Path(root, f"{steps}"))
            )
            print(f"CPU µs a step over {steps:,} steps: {bare:.0f}, and {logged:.0f} with out")
    print("Kills:", dict(Counter(trial.clock for trial in results)))
    print("Identical:", sum(trial.same for trial in results), "of", len(results))
    print("Steps lost:", sum(trial.lost for trial in results))
    repeated = [trial.repeated for trial in results]
    print(f"Steps repeated: {np.mean(repeated):.1f} on average, and at most {max(repeated)}")


if __name__ == "__main__":
    main()
