"""`fit`: from rollouts to a world model."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from worldmodel.cores import CoreSettings, core_settings
from worldmodel.data.rollouts import Rollouts
from worldmodel.errors import InputError
from worldmodel.fitting.closed_loop import ClosedLoop
from worldmodel.fitting.descent import Objective, descend
from worldmodel.fitting.effort import resolve
from worldmodel.fitting.initial import begin, resume
from worldmodel.fitting.lags import choose_lags
from worldmodel.fitting.measure import measure_scales
from worldmodel.fitting.monitor import monitor
from worldmodel.fitting.readout import DensityReadout, OutcomeReadout, cache_traces
from worldmodel.fitting.record import Record
from worldmodel.model.model import WorldModel
from worldmodel.model.starts import Starts
from worldmodel.randomness import numpy_generator
from worldmodel.storage import PathLike

_START_STEPS = 8192
_FIRST_OBSERVATIONS = 1024
_LONGEST_DEFAULT_EPISODE = 1000
_READOUT_UPDATES = 1000


def fit(
    rollouts: Rollouts,
    core: str | CoreSettings = "simplex",
    effort: str = "normal",
    seed: int | None = 0,
    *,
    warm_start: WorldModel | None = None,
    progress: bool | None = None,
    log_dir: PathLike | None = None,
    **settings: Any,
) -> WorldModel:
    """Fit a world model.

    Args:
        rollouts: Episodes of any lengths.
        core: "simplex", "router", "gru", "companion", "moe", or a core's settings.
        effort: "quick", "normal" or "thorough".
        seed: The same seed and thread count give the same model.
        warm_start: An earlier model of the same system, which is left unchanged. Its weights are
            the starting point if it has the same settings and the data's scales are still similar.
        progress: Whether to show a bar. By default it shows on a terminal.
        log_dir: A folder for TensorBoard events.
        **settings: Fields of `FitSettings` or `Architecture`, which override the effort's.
    """
    if not isinstance(rollouts, Rollouts) or not rollouts.steps:
        raise InputError("fit needs Rollouts with at least one step. Make them with collect.")
    core, rng = core_settings(core), numpy_generator(seed)
    training, architecture = resolve(effort, rollouts.steps, settings)
    record = Record(rollouts, architecture.members, training.holdout)
    scales = measure_scales(record)
    if architecture.lags is None:
        architecture = replace(architecture, lags=choose_lags(record, scales, rng))
    resumed = warm_start and resume(warm_start, record, scales, core, architecture, rng)
    frame, network = resumed or begin(record, scales, core, architecture, rng)

    def train(stage: str, part: torch.nn.Module, objective: Objective, updates: int) -> None:
        rates = training.learning_rate, training.weight_decay
        seen_held_out = bool(resumed) and part is network
        with torch.enable_grad(), monitor(stage, updates, progress, log_dir) as report:
            descend(list(part.parameters()), objective, updates, *rates, report, not seen_held_out)

    sizes = training.batch, training.context, training.horizon
    train("dynamics", network, ClosedLoop(network, frame, record, *sizes, rng), training.updates)
    cache = cache_traces(network, frame, record, rng)
    updates = min(training.updates // 3 + 1, _READOUT_UPDATES)
    density = DensityReadout(network, record, cache, rng)
    train("density", network.density, density, updates)
    density.calibrate()
    if record.terminates or scales.rewards_vary:
        train(
            "outcome", network.outcome, OutcomeReadout(network, frame, record, cache, rng), updates
        )

    return WorldModel(
        observation_codec=rollouts.observation_codec,
        action_codec=rollouts.action_codec,
        core=core,
        architecture=architecture,
        frame=frame,
        network=network,
        starts=_sample_starts(record, frame.lags, rng),
        episode_length=_episode_length(rollouts),
        terminates=record.terminates,
        table=rollouts.table,
    )


def _sample_starts(record: Record, lags: int, rng: np.random.Generator) -> Starts:
    first, length = record.tiles(lags, _START_STEPS, rng, notable=16)
    offsets, age = np.arange(length), record.age(first)[:, None]
    real = first[:, None] + offsets < record.ends[record.episode(first)][:, None]
    usable = real & ((age == 0) | (offsets >= min(lags + 4 * (lags > 0), length - 1)))
    episodes = rng.permutation(record.starts)[:_FIRST_OBSERVATIONS]
    return Starts(*record.raw(first, length), usable, record.raw(episodes, 0)[0][:, 0])


def _episode_length(rollouts: Rollouts) -> int:
    """The data's time limit. If its longest episode terminated, no limit was seen: allow more."""
    longest = int(rollouts.lengths.max())
    limited = not rollouts.terminated[rollouts.lengths == longest].all()
    return int(np.clip(longest if limited else 2 * longest, 2, _LONGEST_DEFAULT_EPISODE))
