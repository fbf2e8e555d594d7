"""`fit`: from rollouts to a world model."""

from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from worldmodel.common import storage
from worldmodel.common.devices import Device, require_device, threads_for
from worldmodel.common.errors import InputError
from worldmodel.common.notices import warn
from worldmodel.common.settings import require_count
from worldmodel.common.storage import PathLike
from worldmodel.cores import CoreSettings, Router, core_settings
from worldmodel.data.rollouts import Rollouts
from worldmodel.data.spaces import require_few_columns
from worldmodel.fitting.calibration import calibrate
from worldmodel.fitting.checkpoint import Checkpoint, fingerprint
from worldmodel.fitting.dataset import Dataset
from worldmodel.fitting.effort import resolve
from worldmodel.fitting.initial import begin
from worldmodel.fitting.measure import measure_scales
from worldmodel.fitting.memory import memory_of
from worldmodel.fitting.monitor import monitor
from worldmodel.fitting.pictures import encoded
from worldmodel.fitting.stages import train
from worldmodel.fitting.suitability import check_suitability
from worldmodel.fitting.warm_start import carry_over, require_updatable, with_replay
from worldmodel.model.counts import Counts
from worldmodel.model.goals import Goals
from worldmodel.model.model import WorldModel
from worldmodel.model.network import Architecture, Network
from worldmodel.model.preprocessor import Preprocessor
from worldmodel.model.starts import Starts
from worldmodel.model.vision import Encoder

_ROTATIONS = Router(width=24, branches=1, s=0.999)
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
    encoder: Encoder | None = None,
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
            takes the warm start's, or "simplex", or without feedback "router".
        effort: "quick", "normal" or "thorough".
        seed: The same seed and thread count give the same model.
        warm_start: An earlier model of the same system, which is left unchanged. The fit takes
            its architecture, starts from its weights, and trains on its samples too.
        encoder: For pictures, a function or a torch module from `(B, planes, height, width)`, with
            values from 0 to 1, to features `(B, F)`. It is not trained. None takes spatial moments.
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
    rollouts = encoded(rollouts, warm_start.observation_codec if warm_start else None, encoder)
    require_few_columns(
        rollouts.observation_codec, rollouts.action_codec, rollouts.disturbance_codec
    )
    feedback = settings.get("feedback", warm_start.network.feedback if warm_start else True)
    core, device, given = _core(core, feedback, warm_start), require_device(device), rollouts
    if warm_start:
        require_updatable(warm_start, rollouts, core, settings)
        rollouts = with_replay(rollouts, warm_start)
    training, architecture = resolve(effort, rollouts.steps, settings)
    architecture = warm_start.architecture if warm_start else architecture
    dataset = Dataset(rollouts, architecture.members, training.holdout)
    scales = measure_scales(dataset)
    memory = memory_of(dataset, scales)
    if architecture.lags is None:
        architecture = replace(architecture, lags=memory.lags)
    slow, parallel = max(memory.horizon, 2 * dataset.gap), isinstance(core, Router) and not feedback
    training = resolve(effort, rollouts.steps, settings, slow, parallel)[0]
    fixed = asdict(training) | asdict(architecture)
    fixed |= {"core": repr(core), "seed": seed, "data": checkpoint and fingerprint(given)}
    fixed["warm_start"] = warm_start is not None
    budget = fixed.pop("updates")

    lock = nullcontext() if checkpoint is None else storage.locked(checkpoint)
    with lock, threads_for(architecture.members * training.batch):
        state = Checkpoint(checkpoint, resume, fixed, budget)
        rng = np.random.default_rng(state.seed)
        start = warm_start and carry_over(warm_start, dataset, scales, rng)
        start = start or begin(
            dataset, scales, core, architecture, memory.horizon, rng, memory.steps
        )
        preprocessor, network = replace(start[0], device=device), start[1].to(device)
        shown = partial(monitor, progress=progress, log_dir=log_dir)
        train(network, preprocessor, dataset, training, memory.steps, state, shown)
        model = assemble(dataset, core, architecture, preprocessor, network, rng, memory.steps)
        if warm_start:  # its samples don't show how episodes begin, or how long they last
            first = _some(np.r_[given.first_observations, warm_start.starts.first], rng)
            model.starts = replace(model.starts, first=first)
            model.episode_length = max(_episode_length(given), warm_start.episode_length)
        model.calibration = calibrate(model, dataset, training, rng)
        if not feedback:
            brief: dict[str, Any] = {"members": 1, "holdout": training.holdout, "progress": False}
            brief["updates"] = min(budget, resolve("quick", rollouts.steps, {}, slow)[0].updates)
            check_suitability(model, dataset, partial(fit, rollouts, effort="quick", **brief), rng)
    return model


def assemble(
    dataset: Dataset,
    core: CoreSettings,
    architecture: Architecture,
    preprocessor: Preprocessor,
    network: Network,
    rng: np.random.Generator,
    memory: int = 0,
) -> WorldModel:
    """A trained network as a model, with samples of data that needs `memory` steps of its past."""
    rollouts = dataset.rollouts
    return WorldModel(
        observation_codec=rollouts.observation_codec,
        action_codec=rollouts.action_codec,
        core=core,
        architecture=architecture,
        preprocessor=preprocessor,
        network=network,
        starts=_sample_starts(dataset, max(preprocessor.lags, memory), rng),
        episode_length=_episode_length(rollouts),
        terminates=dataset.terminates,
        table=rollouts.table,
        disturbance_codec=rollouts.disturbance_codec,
        counts=Counts.of(rollouts) if network.feedback and not memory else None,
        goals=Goals.of(rollouts),
    )


def _core(
    core: str | CoreSettings | None, feedback: bool, warm_start: WorldModel | None
) -> CoreSettings:
    if core is None and warm_start:
        return warm_start.core
    if core in (None, "router") and not feedback:
        return _ROTATIONS
    core = core_settings("simplex" if core is None else core)
    if isinstance(core, Router) and core.constraint == "construction" and not feedback:
        unused = asdict(replace(core, width=Router.width, branches=Router.branches, s=Router.s))
        if names := [name for name, value in unused.items() if value != getattr(Router, name)]:
            warn(f"Without feedback the router has only width, branches and s, and no {names[0]}.")
    return core


def _sample_starts(dataset: Dataset, lags: int, rng: np.random.Generator) -> Starts:
    first, length = dataset.tiles(lags, _START_STEPS, rng, notable=16)
    offsets, age = np.arange(length), dataset.age(first)[:, None]
    real = dataset.following(first, length)[1]
    usable = real & ((age == 0) | (offsets >= min(lags + 4 * (lags > 0), length - 1)))
    return Starts(
        *dataset.raw(first, length), usable, _some(dataset.rollouts.first_observations, rng)
    )


def _some(observations: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(observations)[:_FIRST_OBSERVATIONS]


def _episode_length(rollouts: Rollouts) -> int:
    """The data's time limit. If its longest episode terminated, no limit was seen: allow more."""
    longest = int(rollouts.lengths.max())
    limited = not rollouts.terminated[rollouts.lengths == longest].all()
    return int(np.clip(longest if limited else 2 * longest, 2, _LONGEST_DEFAULT_EPISODE))
