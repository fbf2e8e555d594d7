"""Where trials run: in local processes, or on a Ray cluster. A dead worker costs only its trial."""

import logging
import signal
from collections.abc import Generator, Iterator
from concurrent.futures import as_completed
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import cloudpickle
import joblib
from joblib.externals.loky.backend.context import LokyContext
from pebble import ProcessPool

from worldmodel import InputError
from worldmodel.common import storage
from worldmodel_agents.sweeps.grid import Trial
from worldmodel_agents.sweeps.trial import Result, pack, run_elsewhere, run_trial, unpack

_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")}


class _Context(LokyContext):
    """Unlike Python's own ways to start a process, this doesn't run the caller's script again."""

    Process = staticmethod(partial(LokyContext.Process, env=_ONE_THREAD))


def run_locally(trials: list[Trial], runs: Path, workers: int | None) -> Generator[Result]:
    """Each trial's result, as it ends. A trial's folder is `runs / trial.name`."""
    context: Any = _Context()
    pool = ProcessPool(min(workers or joblib.cpu_count(), len(trials)), context=context)
    try:
        futures: dict[Any, Trial] = {
            pool.schedule(_run_pickled, (cloudpickle.dumps(trial), runs / trial.name)): trial
            for trial in trials
        }
        for future in as_completed(futures):
            if error := future.exception():
                yield Result.failure(futures[future], error)
            else:
                yield cloudpickle.loads(future.result())
    finally:
        pool.stop()
        pool.join()


def _run_pickled(trial: bytes, folder: Path) -> bytes:
    """`run_trial` through cloudpickle, which also carries the classes of the caller's script."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # `train` then saves its steps before it ends
    return cloudpickle.dumps(run_trial(cloudpickle.loads(trial), folder))


def run_on_cluster(
    trials: list[Trial], runs: Path, workers: int | None, address: str
) -> Generator[Result]:
    """As `run_locally`, in Ray tasks with one CPU each."""
    with _connected(address) as ray:
        remote = ray.remote(num_cpus=1, max_retries=0)(run_elsewhere)
        count = workers or max(1, int(ray.cluster_resources().get("CPU", 0)))
        waiting = iter(trials)
        running: dict[Any, Trial] = {}
        try:
            while True:
                for trial in islice(waiting, count - len(running)):
                    running[remote.remote(trial, pack(runs / trial.name))] = trial
                if not running:
                    return
                for task in ray.wait(list(running), timeout=1)[0]:
                    trial, future = running.pop(task), task.future()
                    if error := future.exception():
                        yield Result.failure(trial, error)
                        continue
                    result, archive = future.result()
                    with storage.atomic(runs / trial.name) as draft:
                        unpack(archive, draft)
                        storage.remove(runs / trial.name)
                    yield result
        finally:
            for task in running:
                ray.cancel(task, force=True)


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    """The module `ray`, joined to the cluster. A connection that the caller made is kept."""
    if not isinstance(address, str) or address in ("", "local"):
        raise InputError(
            f"ray_address must be that of a running cluster, not {address!r}. "
            "Leave it out to use local processes."
        )
    try:
        import ray
    except ImportError as error:
        raise InputError("A cluster needs Ray: pip install 'worldmodel[ray]'.") from error
    if ray.is_initialized():
        yield ray
        return
    try:
        with _keeping_sigterm():
            ray.init(address, logging_level=logging.WARNING)
    except (ConnectionError, RuntimeError, ValueError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"Cannot join Ray at {address}: {reason}") from error
    try:
        yield ray
    finally:
        with _keeping_sigterm():
            ray.shutdown()


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Ray replaces the handler when it connects, and resets it when it leaves."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        with suppress(ValueError):  # only the main thread may set one
            signal.signal(signal.SIGTERM, handler)
