"""`stability`: how far a model can be trusted, measured against real data."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch

from worldmodel.analysis import branches, sensitivity
from worldmodel.analysis.samples import Points, in_float64
from worldmodel.common.devices import threads_for
from worldmodel.common.errors import InputError
from worldmodel.common.randomness import numpy_generator, torch_generator
from worldmodel.common.settings import require_choice
from worldmodel.cores import RouterCore
from worldmodel.data.rollouts import Rollouts
from worldmodel.fitting.dataset import Dataset
from worldmodel.fitting.pictures import encoded
from worldmodel.fitting.warm_start import recalled, shared_steps
from worldmodel.model.model import WorldModel
from worldmodel.model.support import freedom
from worldmodel.validation.accuracy import measure_accuracy
from worldmodel.validation.baseline import linear_forecast
from worldmodel.validation.excitation import Excitation
from worldmodel.validation.film import measure_film
from worldmodel.validation.free_runs import measure_free_runs
from worldmodel.validation.lyapunov import closed_loop_growth, lyapunov_exponent
from worldmodel.validation.modes import ModeUse, measure_mode_use
from worldmodel.validation.outcomes import measure_outcomes
from worldmodel.validation.report import StabilityReport, StabilitySettings
from worldmodel.validation.verdict import Evidence, judge
from worldmodel.validation.windows import ForecastWindows, draw_windows, index

EFFORTS = {
    "quick": StabilitySettings(steps=1000, runs=16, horizon=100, windows=48),
    "normal": StabilitySettings(),
}

_CONTEXT = 32
_PAIRS = 16
_GROWTH_STEPS = 200
_CORE_STEPS = 8192
_RESPONSES, _RESPONSE_SAMPLES = 16, 60
_REACTIVE = 0.95
"""The freedom below which a controller seems to have had a hand in an action."""


@torch.no_grad()
@threads_for(rows=1)
@np.errstate(over="ignore", invalid="ignore")  # a bad model overflows, and the report says so
def stability(
    model: WorldModel,
    rollouts: Rollouts,
    effort: str = "normal",
    seed: int | None = 0,
    *,
    progress: bool | None = None,
    **settings: Any,
) -> StabilityReport:
    """Measure a model's accuracy, long free runs and sensitivity, and give a verdict.

    Args:
        model: The model, which is left unchanged.
        rollouts: Real data of the same system, best of all data that it was not fitted on.
        effort: "normal", or "quick" for short runs that take a second or two.
        seed: The same seed and thread count give the same report.
        progress: Whether to show a bar. By default it shows on a terminal.
        **settings: Fields of `StabilitySettings`, which override the effort's.
    """
    require_choice("effort", effort, EFFORTS)
    chosen, rng = StabilitySettings.of(asdict(EFFORTS[effort]) | settings), numpy_generator(seed)
    _require_match(model, rollouts)
    seeing, rollouts = model.to("cpu"), encoded(rollouts, model.observation_codec)
    model = seeing.plain
    proved, scales, generator = model.certificate(), model.preprocessor.scales, torch_generator(rng)

    sample = recalled(model)
    shared = shared_steps(sample, rollouts)
    dataset, windows, linear, lags = _windows(
        model, rollouts, sample, bool(shared.any()), chosen, rng
    )
    moving = scales.moves | (windows.observations != windows.observations[:, :1]).any((0, 1))
    rewards = rollouts.flat_rewards if model.has_rewards else None
    scored = np.flatnonzero(moving if moving.any() else ~moving)
    accuracy, columns = measure_accuracy(model, windows, linear, rewards, scored, generator)
    names = [model.observation_codec.names[i] for i in columns]

    excitation = Excitation(model, model.dynamics(), dataset, windows, chosen.runs, rng)
    runs = measure_free_runs(excitation, chosen.steps, columns, generator, progress)

    precise = replace(model, network=in_float64(model.network)).dynamics()
    growing, chaotic = (Excitation(model, precise, dataset, windows, _PAIRS, rng) for _ in range(2))
    exponent = lyapunov_exponent(chaotic, int(np.clip(chosen.steps // 4, 50, 5000)))
    length = min(_GROWTH_STEPS, chosen.horizon)
    first, span = dataset.tiles(128, _CORE_STEPS, rng, notable=16)
    steps, real = dataset.following(first, span)
    observations, inputs = dataset.raw(first, span)
    points = model.core_points(observations, inputs, real)
    outcomes = measure_outcomes(model, dataset, first, span)
    free = freedom(scales.normalise(observations), scales.normalise_actions(inputs), real)
    growth = _core_growth(model, points, length, rng)
    growth["closed_loop"] = closed_loop_growth(growing, length)

    evidence = Evidence(
        steps=rollouts.steps,
        episodes=len(rollouts),
        usual_length=dataset.usual_length(),
        longest=int(dataset.rollouts.lengths.max()),
        context=windows.known + 1,
        linear_lags=lags,
        feedback=bool((free < _REACTIVE).any()),
        # Steps of a discrete system recur by chance.
        seen=bool(shared.mean() > 0.02 and (scales.moves & ~scales.discrete).any()),
        blind_spots=model.blind_spots,
    )
    stepped = [*model.action_codec.names, *model.disturbance_codec.names][:_RESPONSES]
    lasting = int(np.clip(evidence.usual_length, 10, min(chosen.horizon, 300)))
    film, strips = (None, None) if model is seeing else measure_film(seeing, dataset, windows)
    others = [film.finding()] if film else []
    return StabilityReport(
        verdict=judge(accuracy, names, outcomes, runs, evidence, chosen.tolerance, others),
        settings=chosen,
        evidence=evidence,
        columns=names,
        accuracy=accuracy,
        outcomes=outcomes,
        step_response=model.step_response(lasting, stepped, samples=_RESPONSE_SAMPLES, seed=seed)
        if stepped
        else None,
        free_runs=runs,
        lyapunov_exponent=exponent,
        growth={name: _worst_and_median(ratios) for name, ratios in growth.items()},
        mode_use=_mode_use(model, dataset, points, steps[real]),
        certificate=proved,
        film=film,
        strips=strips,
    )


def _require_match(model: WorldModel, rollouts: Rollouts) -> None:
    if (
        not isinstance(model, WorldModel)
        or not isinstance(rollouts, Rollouts)
        or not rollouts.steps
    ):
        raise InputError("stability needs a WorldModel, then Rollouts with at least one step.")
    model.observation_codec.require_like(rollouts.observation_codec)
    model.action_codec.require_like(rollouts.action_codec)
    model.disturbance_codec.require_like(rollouts.disturbance_codec)


def _windows(
    model: WorldModel,
    rollouts: Rollouts,
    sample: Rollouts,
    overlaps: bool,
    settings: StabilitySettings,
    rng: np.random.Generator,
) -> tuple[Dataset, ForecastWindows, np.ndarray, int]:
    """The indexed data, the windows to score, and the linear model's forecast of them and lags.

    The linear model learns from the model's own `sample` of training data. If that overlaps the
    rollouts, each half of them is predicted by a fit to the other half instead.
    """
    sources, cut = [] if overlaps else [sample], rollouts.steps
    if overlaps and rollouts.steps > 1:
        first, rest = rollouts.split(0.5)
        rollouts, sources, cut = first + rest, [rest, first], first.steps
    dataset, lags = index(rollouts), model.preprocessor.lags
    usual = dataset.usual_length()
    known = min(max(_CONTEXT, 2 * lags), max((usual - 1) // 4, min(lags, usual // 2)))
    # Short episodes get more windows, at the same cost.
    count = settings.windows * int(
        np.clip(settings.horizon // (rollouts.lengths.max() - known), 1, 8)
    )
    windows = draw_windows(dataset, known, settings.horizon, count, rng)
    half = (windows.steps[:, 0] >= cut).astype(int)
    return dataset, windows, *linear_forecast(model.preprocessor.scales, sources, half, windows)


def _core_growth(
    model: WorldModel, points: Points, length: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    core, count = model.network.core, points.inputs.shape[1]
    first = rng.integers(count, size=_PAIRS)
    given = points.inputs[:, (first[:, None] + np.arange(length)) % count], points.states[:, first]
    kinds = {"core": False}
    if isinstance(core, RouterCore):
        kinds = {"forced_routing": True, "free_routing": False}
    return {name: sensitivity.perturbation_growth(core, *given, kinds[name]) for name in kinds}


def _worst_and_median(ratios: np.ndarray) -> dict[str, np.ndarray]:
    """Over the pairs that remain at each step, for as long as any do and rounding allows."""
    pairs = ratios.reshape(-1, ratios.shape[-1])
    worst = np.fmax.reduce(pairs)
    usable = np.logical_and.accumulate(np.r_[True, worst[:-1] > sensitivity.ROUNDING_FLOOR])
    usable &= np.logical_and.accumulate(~np.isnan(worst))
    return {"worst": worst[usable], "median": np.nanmedian(pairs[:, usable], 0)}


def _mode_use(
    model: WorldModel, dataset: Dataset, points: Points, steps: np.ndarray
) -> ModeUse | None:
    """A step's mode first shows in the observation after it, so it is paired with the next step."""
    core, modes = model.network.core, dataset.rollouts.flat_modes
    later = dataset.age(steps) > 0
    if modes is None or not isinstance(core, RouterCore) or not later.any():
        return None
    return measure_mode_use(branches.routing(core, points)[:, later], modes[steps[later] - 1])
