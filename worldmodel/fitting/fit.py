"""`fit`: from rollouts to a world model."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from worldmodel.cores import CoreSettings, core_settings
from worldmodel.data.rollouts import Rollouts
from worldmodel.errors import InputError
from worldmodel.fitting.descent import Objective, descend
from worldmodel.fitting.effort import resolve
from worldmodel.fitting.linear import choose_lags, fit_linear
from worldmodel.fitting.measure import measure_scales
from worldmodel.fitting.monitor import monitor
from worldmodel.fitting.closed_loop import ClosedLoop
from worldmodel.fitting.readout import DensityReadout, OutcomeReadout, cache_traces
from worldmodel.fitting.record import Record
from worldmodel.model.frame import Frame
from worldmodel.model.model import WorldModel
from worldmodel.model.network import Architecture, Network
from worldmodel.model.scales import Scales
from worldmodel.model.starts import Starts
from worldmodel.randomness import numpy_generator, torch_generator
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
    resumed = warm_start and _resume(warm_start, scales, core, architecture)
    frame, network = resumed or _begin(record, scales, core, architecture, rng)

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
        train("outcome", network.outcome, OutcomeReadout(network, frame, record, cache, rng), updates)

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


def _begin(
    record: Record,
    scales: Scales,
    core: CoreSettings,
    architecture: Architecture,
    rng: np.random.Generator,
) -> tuple[Frame, Network]:
    """A new network, whose prediction is the least-squares linear model's."""
    linear = fit_linear(record, scales, architecture.lags or 0, architecture.components - 1, rng)
    frame = Frame(scales, linear.backcast)
    network = Network(frame, core, architecture, torch_generator(rng))
    network.whitening.copy_(torch.from_numpy(linear.whitening))
    if architecture.bypass:
        network.linear.copy_(torch.from_numpy(linear.weights))
        network.residual.copy_(torch.from_numpy(linear.residual))
    # The first component lies on the mean. Those that no expert takes start as the linear model.
    density, taken = network.density, slice(1, 1 + len(linear.experts.shares))
    density.experts[:] = torch.from_numpy(linear.weights).unsqueeze(1)
    density.unit[:] = network.residual
    density.prior[1:] = -5
    if architecture.components > 1:
        weights, unit, shares = map(torch.from_numpy, linear.experts)
        density.experts[:, taken], density.unit[taken] = weights.transpose(0, 1), unit
        density.prior[taken] = shares.log()
    return frame, network


def _resume(
    model: WorldModel, scales: Scales, core: CoreSettings, architecture: Architecture
) -> tuple[Frame, Network] | None:
    """A copy of the model's network with the new data's limits, or None if it no longer suits."""
    old = model.frame.scales
    if (model.core, model.architecture) != (core, architecture) or not old.resembles(scales):
        return None
    reward = np.r_[old.reward[:2], scales.reward[2:]]
    frame = replace(
        model.frame, scales=replace(old, low=scales.low, high=scales.high, reward=reward)
    )
    network = copy.deepcopy(model.network)
    network.use(frame)
    network.density.widening.zero_()
    return frame, network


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
