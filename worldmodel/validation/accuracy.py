"""Error against horizon in each column, for the model, its intervals and the baselines."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from worldmodel.model.forecast import Forecast, element_of
from worldmodel.model.model import WorldModel
from worldmodel.validation.windows import ForecastWindows

LEVEL = 0.9
EARLY = 10
"""The steps over which the model is compared with the baselines."""

_SAMPLES = 39
"""A 40th draw falls within all but the outer two of 39 others with probability `LEVEL`."""


@dataclass(frozen=True)
class Example:
    """The prediction with the median error. Arrays are `(steps, columns)`, in data units."""

    real: np.ndarray
    """The context, and then what followed."""
    predicted: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


@dataclass(frozen=True)
class Accuracy:
    """Errors are RMSE in standard deviations. Columns are the scored ones, the worst first."""

    windows: np.ndarray
    """`(H,)`: how many predictions reach each step."""
    model: np.ndarray
    persistence: np.ndarray
    linear: np.ndarray
    coverage: np.ndarray
    """`(H,)`, as are the three above: for the column that is worst at each step."""
    errors: dict[str, np.ndarray]
    """`(H, columns)`, for "model", "persistence" and "linear"."""
    held: np.ndarray
    """`(H, columns)`: the share of real values inside the 90% intervals, from h/2 to h steps."""
    readings: np.ndarray
    """`(H, columns)`: how many separate forecasts that share rests on."""
    overall_coverage: float
    doubt: np.ndarray
    """`(columns,)`: the spread of the members' own trajectories, over the early steps."""
    reward: np.ndarray | None
    """`(H,)`: the reward's RMSE along the predicted trajectory, in its own units."""
    departures: list[str]
    """How the predictions left what the model's data showed."""
    example: Example

    def early(self, method: str) -> np.ndarray:
        """`(columns,)`: a method's RMSE over the early steps."""
        return np.sqrt(np.square(self.errors[method][:EARLY]).mean(0))


def measure_accuracy(
    model: WorldModel,
    windows: ForecastWindows,
    linear: np.ndarray,
    rewards: np.ndarray | None,
    columns: np.ndarray,
    generator: torch.Generator,
) -> tuple[Accuracy, np.ndarray]:
    """Score the numbered `columns`, and order them. `linear` is the normalised baseline."""
    scales, codec, known = model.preprocessor.scales, model.observation_codec, windows.known
    forecast = Forecast(model, windows.readings[:, : known + 1], windows.actions)
    truth = np.where(windows.valid[..., None], windows.readings[:, known + 1 :], np.nan)
    guesses = forecast.expected, forecast.last, scales.denormalise(linear)
    ours, *others = (np.square((guess - truth) / scales.spread) for guess in guesses)
    seen = ~np.isnan(truth)
    ours[seen & np.isnan(ours)] = np.inf
    squares = dict(zip(("model", "persistence", "linear"), (ours, *others), strict=True))
    errors = {name: chained_rmse(each, windows.valid) for name, each in squares.items()}
    columns = columns[seen.any((0, 1))[columns]]
    columns = columns[np.argsort(-errors["model"][:EARLY, columns].mean(0), kind="stable")]
    errors = {name: each[:, columns] for name, each in errors.items()}

    element = element_of(codec)[columns]
    ends = forecast.intervals(model.support, LEVEL, _SAMPLES, generator)
    low, high = (end[..., element] for end in ends)
    real = codec.contract(windows.readings)[..., element]
    future, seen = real[:, known + 1 :], seen[..., columns]
    inside = (low.astype(real.dtype) <= future) & (future <= high.astype(real.dtype)) & seen
    counts = _pooled(seen.sum(0))
    held = np.where(counts > 0, _pooled(inside.sum(0)) / counts.clip(1), np.nan)
    reach = windows.valid.sum(0)
    # Forecasts that overlap share their errors.
    apart = np.array(
        [len(np.unique(windows.steps[v, 0] // h)) for h, v in enumerate(windows.valid.T, 1)]
    )

    reward = None
    if rewards is not None:
        outcomes = (forecast.dynamics.outcome(step.trace, step.change) for step in forecast.steps())
        paid = torch.stack([o.expected_reward(model.terminates).mean(0) for o in outcomes], 1)
        gaps = scales.denormalise_rewards(paid.numpy()) - rewards[windows.steps]
        reward = chained_rmse(np.square(gaps)[..., None], windows.valid)[:, 0]
    spread = forecast.members(EARLY).var(0) / np.square(scales.spread)
    longest = np.flatnonzero(windows.valid[:, -1])
    typical = longest[np.argsort(np.nansum(ours[longest][..., columns], (1, 2)))[len(longest) // 2]]
    predicted = codec.contract(forecast.expected[typical])[:, element]
    accuracy = Accuracy(
        windows=reach,
        **{name: each.max(1) for name, each in errors.items()},
        coverage=np.fmin.reduce(held, 1),
        errors=errors,
        held=held,
        readings=np.minimum(counts, apart[:, None]),
        overall_coverage=float(inside.sum() / seen.sum()),
        doubt=np.sqrt(spread[windows.valid[:, :EARLY]].mean(0))[columns],
        reward=reward,
        departures=model.support.explain(forecast.departures(model.support, forecast.expected)),
        example=Example(real[typical], predicted, low[typical], high[typical]),
    )
    return accuracy, columns


def chained_rmse(squares: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """`(H, D)` from `(B, H, D)` squared errors, whose rows end where `valid` `(B, H)` does.

    When rows end, the curve goes on by the growth of those that remain, as in the chain-ladder
    method, so it doesn't jump. A NaN within a row stands for the next error that was measured.
    """
    batch, steps, size = squares.shape
    by_step = np.where(valid[..., None], squares, np.nan).swapaxes(0, 1).reshape(steps, -1)
    filled = pd.DataFrame(by_step).bfill().to_numpy().reshape(steps, batch, size)
    present = ~np.isnan(filled)

    def mean(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return values.sum(1, where=rows) / np.where(rows.any(1), rows.sum(1), np.nan)

    means = mean(filled, present)
    links = (means[:-1] + 1e-24) / (mean(filled[:-1], present[1:]) + 1e-24)
    means[1:] *= np.where(np.isfinite(links), links, 1).cumprod(0)
    return np.sqrt(pd.DataFrame(means).ffill().to_numpy())


def _pooled(counts: np.ndarray) -> np.ndarray:
    """For each horizon h, the sum of `(H, D)` counts from h/2 to h, which steadies thin data."""
    sums, h = np.pad(counts.cumsum(0), ((1, 0), (0, 0))), np.arange(1, len(counts) + 1)
    return sums[h] - sums[h // 2]
