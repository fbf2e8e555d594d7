"""`sweep`: from a grid to its results, tables and page."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from worldmodel import CoreSettings, InputError
from worldmodel.common import progress_bar, require_count, stoppable, storage
from worldmodel.data.collecting import require_known
from worldmodel.reports import write_text
from worldmodel_agents.sweeps.grid import Trial, expand
from worldmodel_agents.sweeps.outputs import write_tables, write_tensorboard
from worldmodel_agents.sweeps.page import write_sweep_page
from worldmodel_agents.sweeps.summary import Sweep
from worldmodel_agents.sweeps.trial import Result
from worldmodel_agents.sweeps.workers import run_locally, run_on_cluster

MAX_WORKERS = 4096

_MARKER = ".worldmodel-sweep"


def sweep(
    envs: str | Iterable[str],
    out: storage.PathLike,
    cores: str | CoreSettings | Iterable[str | CoreSettings] = ("simplex",),
    seeds: int | Iterable[int] = 5,
    grid: Mapping[str, Iterable[Any]] | None = None,
    *,
    workers: int | None = None,
    ray_address: str | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Sweep:
    """Run `train` for every combination of environment, core, grid values and seed.

    Trials that have finished in `out` are skipped, and the others go on from where they stopped.
    A trial that fails is listed in the result's `failed`, and doesn't stop the rest.

    Args:
        envs: Ids, or `module:Name` for your own.
        out: A new or empty folder, or that of an earlier sweep.
        cores: As `core` in `fit`.
        seeds: The seeds, or how many to take from 0 up.
        grid: From keywords of `train` to the values to try. A dotted name reaches inside one, as
            in "fit_kwargs.updates", "env_kwargs.g" or "core.memory".
        workers: How many trials run at once. None takes every CPU, here or in the cluster.
        ray_address: The address of a running Ray cluster. None uses local processes.
        progress: Whether to show a bar. By default it shows on a terminal.
        **settings: Keywords of `train` that all trials share.
    """
    trials = expand(envs, cores, seeds, {} if grid is None else grid, settings)
    if workers is not None:
        require_count("workers", workers, 1, MAX_WORKERS)
    folder = Path(out).resolve()
    if not (folder / _MARKER).exists() and not storage.vacant(folder):
        raise InputError(f"{out} is in use, and holds no sweep. Choose a new or empty folder.")
    if ray_address is None:  # a cluster's nodes may know environments that this machine lacks
        for env in dict.fromkeys(t.env for t in trials if not Result.finished(t, folder)):
            require_known(env)
    with stoppable(), storage.locked(out):
        write_text(folder / _MARKER, "", overwrite=True)
        try:
            done = _complete(trials, folder, workers, ray_address, progress)
        except BaseException as error:
            error.add_note(f"The work so far is in {out}. Run the same sweep again to go on.")
            raise
        with storage.writing(out):
            write_tables(done)
            write_sweep_page(done)
            write_tensorboard(done)
    return done


def _complete(
    trials: list[Trial],
    folder: Path,
    workers: int | None,
    ray_address: str | None,
    progress: bool | None,
) -> Sweep:
    results = {trial.name: done for trial in trials if (done := Result.finished(trial, folder))}
    pending = [trial for trial in trials if trial.name not in results]
    skipped = len(results)
    if pending:
        work = pending, folder / "runs", workers
        ending = run_locally(*work) if ray_address is None else run_on_cluster(*work, ray_address)
        with (
            progress_bar(progress, total=len(trials), initial=skipped, unit="trial") as bar,
            closing(ending),
        ):
            for result in ending:
                result.save(folder)
                results[result.trial.name] = result
                if result.error and not bar.disable:
                    bar.write(f"Failed: {result.trial.name}: {result.error}", file=bar.fp)
                bar.update()
    return Sweep(folder, [results[trial.name] for trial in trials], skipped)
