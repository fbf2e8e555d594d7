"""Conformal calibration: by how much to scale the intervals, at each horizon and for each column.

Every step was learned by some members, and held out from at most one. That member's error there
overstates the ensemble's, which averages errors away, and the ensemble's own error understates it.
So each gives a factor, and their weighted geometric mean is taken.
"""

import numpy as np
import torch

from worldmodel.common.devices import threads_for
from worldmodel.common.randomness import torch_generator
from worldmodel.fitting.dataset import Dataset
from worldmodel.fitting.effort import FitSettings
from worldmodel.model.files import HORIZONS, LEVELS
from worldmodel.model.forecast import Forecast, packed, sides
from worldmodel.model.rollout import TensorModel

_SAMPLES = 21
_WINDOWS = {6: 2, 24: 1, 100: 1}
"""The shares of the forecasts by their length. Long ones overlap, so more would add little."""
_LEAST, _MOST = 12, 400
"""The limits on one share's forecasts. A fit too brief for the least is left uncalibrated."""
_ENOUGH = 10
_OWN_WEIGHT = 1 / 3
_MANY_FORECASTS = 32
"""Below this horizon there are enough forecasts to pool only the nearest horizons."""
_DOUBLING, _WIDEST = 7, 3
"""Intervals double where the data holds only so many separate forecasts, up to this factor."""


@torch.inference_mode()
def calibrate(
    model: TensorModel, dataset: Dataset, settings: FitSettings, rng: np.random.Generator
) -> np.ndarray | None:
    """The factors `(levels, horizons, elements)`, at a small share of the cost of the training."""
    count = min(settings.updates * settings.horizon * settings.batch // 1000, _MOST)
    if count < _LEAST:
        return None
    known = min(model.preprocessor.lags + settings.context, dataset.usual_length() // 4)
    steps = rng.choice(dataset.steps, min(dataset.steps, 50_000), replace=False)
    steps = steps[dataset.age(steps) >= known]
    held_out = steps[dataset.validates_on(steps).any(0)]
    if not len(held_out):
        return None
    with threads_for(count * _SAMPLES // model.network.members):
        parts = [
            _scores(model, dataset, known, length, rng, held_out, steps, share * count // 2)
            for length, share in _WINDOWS.items()
        ]
    own, ensemble = (np.concatenate(kind, 2) for kind in zip(*parts, strict=True))
    high, low = _quantiles(own, dataset.steps), _quantiles(ensemble, dataset.steps)
    # A forecast that spans much of the data runs mostly through steps that were trained on.
    scarcity = np.square(_DOUBLING * np.array(HORIZONS)[:, None] / dataset.steps)
    return low * (high / low) ** _OWN_WEIGHT * np.minimum(1 + scarcity, _WIDEST)


def missing_readings(dataset: Dataset, first: np.ndarray, length: int) -> np.ndarray | None:
    """Which observations of `dataset.raw(first, length)` were filled in, if any can be."""
    if (missing := dataset.rollouts.flat_missing) is None:
        return None
    episode = dataset.rollouts.episode_of(first)[:, None]
    return missing[
        np.minimum(first[:, None] + np.arange(length + 1), dataset.ends[episode]) + episode
    ]


def _scores(
    model: TensorModel,
    dataset: Dataset,
    known: int,
    length: int,
    rng: np.random.Generator,
    held_out: np.ndarray,
    anywhere: np.ndarray,
    count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """`(levels, horizons, forecasts, elements)`: the factor that would just have held each value.

    The first is for the members that held the first step out, and the second for the ensemble.
    Where nothing was observed, it is NaN.
    """
    first = np.r_[rng.choice(held_out, count), rng.choice(anywhere, count)]
    room = dataset.ends[dataset.rollouts.episode_of(first)] - first
    length, codec = min(length, int(room.max())), model.observation_codec
    observations, inputs = dataset.raw(first, length, before=known)
    if (missing := missing_readings(dataset, first - known, known + length)) is not None:
        observations = np.where(missing, np.nan, observations)
    forecast = Forecast(model, observations[:, : known + 1], inputs)
    point, truth = codec.contract(forecast.expected), codec.contract(observations[:, known + 1 :])
    unread = packed(codec, np.isnan(observations[:, known + 1 :]))
    truth = np.where((np.arange(length) < room[:, None])[..., None] & ~unread, truth, np.nan)
    member = dataset.validates_on(first[:count]).argmax(0)
    own = codec.contract(forecast.members()[member, np.arange(count)])
    errors = np.concatenate([truth[:count] - own, truth - point])
    scores = np.full((len(LEVELS), len(HORIZONS), len(errors), point.shape[-1]), np.nan)
    for h, draws in enumerate(forecast.draws(_SAMPLES, torch_generator(rng, model.device))):
        if h + 1 in HORIZONS:
            reach = sides(model, point[:, h], draws, LEVELS) + 1e-300
            below, above = np.concatenate([reach[:, :, :count], reach], 2)
            scores[:, HORIZONS.index(h + 1)] = np.maximum(
                -errors[:, h] / below, errors[:, h] / above
            )
    return scores[:, :, :count], scores[:, :, count:]


def _quantiles(scores: np.ndarray, steps: int) -> np.ndarray:
    """Each level's quantile, over neighbouring horizons. The first step stands alone.

    The data holds `steps / h` separate forecasts, which sets the finite-sample correction.
    """
    factors = np.ones((*scores.shape[:2], scores.shape[-1]))
    for knot, horizon in enumerate(HORIZONS):
        reach = min(knot, 1 if horizon < _MANY_FORECASTS else 2)
        near = slice(knot - reach, knot + reach + 1)
        pooled = np.sort(scores[:, near].reshape(len(LEVELS), -1, scores.shape[-1]), 1)
        counts = (~np.isnan(pooled)).sum(1)
        share = np.minimum(np.array(LEVELS)[:, None] * (1 + horizon / steps), 1)
        rank = np.ceil(share * counts).astype(int)[:, None] - 1
        found = np.take_along_axis(pooled, rank, 1)[:, 0].clip(1e-3, 1e6)
        factors[:, knot] = np.where(counts >= _ENOUGH, found, factors[:, max(knot - 1, 0)])
    return factors
