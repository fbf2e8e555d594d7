"""Where trials run: in local processes, or on a Ray cluster.

joblib's stock pools give up all their running work when one worker dies. So joblib's threads deal
out the trials, and each waits on a worker of its own, whose death costs only that trial.
"""

import logging
import signal
import sys
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import Any

import joblib
from joblib.externals.loky import ProcessPoolExecutor

from worldmodel.common import storage
from worldmodel.common.errors import InputError
from worldmodel_agents.sweeps.grid import Trial
from worldmodel_agents.sweeps.trial import Result, pack, run_elsewhere, run_trial, unpack

_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")}
_IDLE_SECONDS = 30
"""An idle worker then exits, so none is left behind by a sweep that was killed."""


class Processes:
    """Local processes with one thread each. They are reused, and replaced when they die."""

    def __init__(self) -> None:
        self.cpus = joblib.cpu_count()
        self._all: list[ProcessPoolExecutor] = []
        self._idle: list[ProcessPoolExecutor] = []

    def run(self, trial: Trial, folder: Path) -> Result:
        try:
            worker = self._idle.pop()
        except IndexError:
            worker = ProcessPoolExecutor(
                1, timeout=_IDLE_SECONDS, initializer=_handle_signals, env=_ONE_THREAD
            )
            self._all.append(worker)
        future = worker.submit(run_trial, trial, folder)
        if error := future.exception():
            worker.shutdown()
            return Result.failure(trial, error)
        self._idle.append(worker)
        return future.result()

    def close(self) -> None:
        """Stop the workers. SIGTERM lets one that is still training save its steps."""
        for worker in set(self._all) - set(self._idle):
            for process in list((worker._processes or {}).values()):
                process.terminate()
        for worker in self._all:
            # An idle one has nothing to save, and its exit takes about a second.
            worker.shutdown(wait=worker not in self._idle)


def _handle_signals() -> None:
    # Ctrl-C would otherwise arrive twice, from the terminal and from `close`, and cut the saving.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped by SIGTERM"))


class Cluster:
    """Tasks on a Ray cluster, with one CPU each. A connection that the caller made is kept."""

    def __init__(self, address: str) -> None:
        if not isinstance(address, str) or address in ("", "local"):
            raise InputError(
                f"ray_address must be that of a running cluster, not {address!r}. "
                "Leave it out to use local processes."
            )
        try:
            import ray
        except ImportError as error:
            raise InputError("A cluster needs Ray: pip install 'worldmodel[ray]'.") from error
        self._ray, self._ours = ray, not ray.is_initialized()
        try:
            if self._ours:
                ray.init(address, logging_level=logging.WARNING)
        except (ConnectionError, RuntimeError, ValueError) as error:
            reason = " ".join(str(error).split())
            raise InputError(f"Cannot join Ray at {address}: {reason}") from error
        self.cpus = max(1, int(ray.cluster_resources().get("CPU", 0)))
        self._task = ray.remote(num_cpus=1, max_retries=0)(run_elsewhere)
        self._running: set[Any] = set()

    def run(self, trial: Trial, folder: Path) -> Result:
        self._running.add(task := self._task.remote(trial, pack(folder)))
        future = task.future()
        error = future.exception()
        self._running.remove(task)
        if error:
            return Result.failure(trial, error)
        result, archive = future.result()
        with storage.atomic(folder) as draft:
            unpack(archive, draft)
            storage.remove(folder)
        return result

    def close(self) -> None:
        for task in list(self._running):
            self._ray.cancel(task, force=True)
        if self._ours:
            self._ray.shutdown()


def run_all(
    trials: list[Trial], runs: Path, workers: int | None, ray_address: str | None
) -> Generator[Result]:
    """Each trial's result, as it ends. A trial's folder is `runs / trial.name`."""
    with closing(Processes() if ray_address is None else Cluster(ray_address)) as place:
        count = min(workers or place.cpus, len(trials))
        deal = joblib.Parallel(count, "threading", "generator_unordered", pre_dispatch="n_jobs")
        yield from deal(joblib.delayed(place.run)(trial, runs / trial.name) for trial in trials)
