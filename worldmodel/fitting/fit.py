"""`fit`: from rollouts to a world model."""

from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from worldmodel.common import storage
from worldmodel.common.devices import Device, require_device, threads_for
from worldmodel.common.errors import InputError
from worldmodel.common.settings import require_count
from worldmodel.common.storage import PathLike
from worldmodel.cores import CoreSettings, core_settings
from worldmodel.data.rollouts import Rollouts
from worldmodel.fitting.checkpoint import Checkpoint, fingerprint
from worldmodel.fitting.dataset import Dataset
from worldmodel.fitting.effort import resolve
from worldmodel.fitting.initial import begin
from worldmodel.fitting.lags import choose_lags
from worldmodel.fitting.measure import measure_scales, slow_time
from worldmodel.fitting.monitor import monitor
from worldmodel.fitting.stages import train
from worldmodel.fitting.warm_start import carry_over, require_updatable, with_replay
from worldmodel.model.model import WorldModel
from worldmodel.model.starts import Starts

MAX_COLUMNS = 1024
"""The weights, and the time for an update, grow with the square of the columns."""

_START_STEPS = 8192
_FIRST_OBSERVATIONS = 1024
_LONGEST_DEFAULT_EPISODE = 1000


def fit(
    rollouts: Rollouts,
    core: str | CoreSettings | None = None,
    effort: str = "normal",
    seed: int | None = 0,
    *,
    warm_start: WorldModel | None = None,
    device: Device = "cpu",
    checkpoint: PathLike | None = None,
    resume: bool = False,
    progress: bool | None = None,
    log_dir: PathLike | None = None,
    **settings: Any,
) -> WorldModel:
    """Fit a world model.

    Args:
        rollouts: Episodes of any lengths.
        core: "simplex", "router", "gru", "companion", "moe", "none", or a core's settings. None
            takes "simplex", or the warm start's.
        effort: "quick", "normal" or "thorough".
        seed: The same seed and thread count give the same model.
        warm_start: An earlier model of the same system, which is left unchanged. The fit takes
            its architecture, starts from its weights, and trains on its samples too.
        device: Where the model trains and stays, such as "cuda".
        checkpoint: A new folder, which keeps the state of the fit as it goes.
        resume: Go on from `checkpoint`, if it holds a fit. More `updates` extend that fit.
        progress: Whether to show a bar. By default it shows on a terminal.
        log_dir: A folder for TensorBoard events.
        **settings: Fields of `FitSettings` or `Architecture`, which override the effort's.
    """
    if not isinstance(rollouts, Rollouts) or not rollouts.steps:
        raise InputError("fit needs Rollouts with at least one step. Make them with collect.")
    if seed is not None:
        require_count("seed", seed, 0)
    if warm_start is not None and not isinstance(warm_start, WorldModel):
        raise InputError(f"warm_start must be a WorldModel, not {type(warm_start).__name__}.")
    if (columns := rollouts.observation_codec.size + rollouts.flat_inputs.shape[1]) > MAX_COLUMNS:
        raise InputError(
            f"The observation and the inputs have {columns:,} columns, and fit takes at most "
            f"{MAX_COLUMNS:,}. Leave some out, or reduce them, for instance by PCA."
        )
    if core is None:
        core = warm_start.core if warm_start else "simplex"
    core, device, given = core_settings(core), require_device(device), rollouts
    if warm_start:
        require_updatable(warm_start, rollouts, core, settings)
        rollouts = with_replay(rollouts, warm_start)
    slow = slow_time(rollouts)
    training, architecture = resolve(effort, rollouts.steps, settings, slow)
    architecture = warm_start.architecture if warm_start else architecture
    fixed = asdict(training) | asdict(architecture)
    fixed |= {"core": repr(core), "seed": seed, "data": checkpoint and fingerprint(given)}
    fixed["warm_start"] = warm_start is not None
    budget = fixed.pop("updates")

    lock = nullcontext() if checkpoint is None else storage.locked(checkpoint)
    with lock, threads_for(architecture.members * training.batch):
        state = Checkpoint(checkpoint, resume, fixed, budget)
        rng = np.random.default_rng(state.seed)
        dataset = Dataset(rollouts, architecture.members, training.holdout)
        scales = measure_scales(dataset)
        if architecture.lags is None:
            architecture = replace(architecture, lags=choose_lags(dataset, scales, rng))
        carried = warm_start and carry_over(warm_start, dataset, scales, rng)
        preprocessor, network = carried or begin(dataset, scales, core, architecture, slow, rng)
        preprocessor, network = replace(preprocessor, device=device), network.to(device)
        shown = partial(monitor, progress=progress, log_dir=log_dir)
        train(network, preprocessor, dataset, training, state, shown)

    return WorldModel(
        observation_codec=rollouts.observation_codec,
        action_codec=rollouts.action_codec,
        core=core,
        architecture=architecture,
        preprocessor=preprocessor,
        network=network,
        starts=_sample_starts(dataset, preprocessor.lags, _first(given, warm_start), rng),
        episode_length=max(_episode_length(given), warm_start.episode_length if warm_start else 0),
        terminates=dataset.terminates,
        table=rollouts.table,
        disturbance_codec=rollouts.disturbance_codec,
    )


def _sample_starts(
    dataset: Dataset, lags: int, firsts: np.ndarray, rng: np.random.Generator
) -> Starts:
    first, length = dataset.tiles(lags, _START_STEPS, rng, notable=16)
    offsets, age = np.arange(length), dataset.age(first)[:, None]
    real = first[:, None] + offsets < dataset.ends[dataset.episode(first)][:, None]
    usable = real & ((age == 0) | (offsets >= min(lags + 4 * (lags > 0), length - 1)))
    return Starts(
        *dataset.raw(first, length), usable, rng.permutation(firsts)[:_FIRST_OBSERVATIONS]
    )


def _first(rollouts: Rollouts, warm_start: WorldModel | None) -> np.ndarray:
    """The observations that began an episode."""
    first = rollouts.flat_observations[rollouts.starts + np.arange(len(rollouts))]
    return np.r_[first, warm_start.starts.first] if warm_start else first


def _episode_length(rollouts: Rollouts) -> int:
    """The data's time limit. If its longest episode terminated, no limit was seen: allow more."""
    longest = int(rollouts.lengths.max())
    limited = not rollouts.terminated[rollouts.lengths == longest].all()
    return int(np.clip(longest if limited else 2 * longest, 2, _LONGEST_DEFAULT_EPISODE))
