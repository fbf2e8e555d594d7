"""The linear model that a world model is compared with. It never learns from a scored row."""

from dataclasses import dataclass

import numpy as np

from worldmodel.data.rollouts import Rollouts
from worldmodel.fitting.linear import least_squares, sample_rows
from worldmodel.model.preprocessor import history_size, stack_lags
from worldmodel.model.scales import Scales
from worldmodel.validation.windows import ForecastWindows, draw_windows, index

_LAGS = (0, 1, 2, 4, 8, 16, 32, 64, 128)
_MAX_FEATURES = 512
_TRIAL_HORIZON, _TRIAL_WINDOWS = 50, 256
_TIE = 0.03
"""Log errors this close are a tie, which the fewer lags win."""


@dataclass(frozen=True)
class Linear:
    """The change in the observation, as a least-squares function of the last `lags` steps."""

    scales: Scales
    lags: int
    weights: np.ndarray

    @classmethod
    def fit(cls, rollouts: Rollouts, scales: Scales, lags: int) -> Linear:
        rows = sample_rows(index(rollouts), scales, lags, np.random.default_rng(0))
        return cls(scales, lags, least_squares(rows.features, rows.change))

    def predict(self, windows: ForecastWindows) -> np.ndarray:
        """The normalised `(B, H, D)` future, kept in the output box as a model's is."""
        scales, size = self.scales, len(self.scales.centre)
        recent = (part[:, windows.known - self.lags :] for part in windows.context)
        history = stack_lags(scales, self.lags, *recent)[0][:, 0]
        low, high = scales.normalise(scales.low), scales.normalise(scales.high)
        future, flag = [], np.zeros((len(history), 1))
        for action in scales.normalise_actions(windows.actions[:, windows.known :]).swapaxes(0, 1):
            change = np.hstack([history, action]) @ self.weights[:-1] + self.weights[-1]
            x = np.clip(history[:, :size] + change * scales.change / scales.spread, low, high)
            change = scales.normalise_change((x - history[:, :size]) * scales.spread)
            history = np.hstack([x, change, action, flag, history[:, size:]])[:, : history.shape[1]]
            future.append(x)
        return np.stack(future, 1)


def best_linear(rollouts: Rollouts, scales: Scales, most_lags: int) -> Linear:
    """The linear model whose lags best predict 50 steps of the last fifth of `rollouts`."""
    if rollouts.steps < 10:
        return Linear.fit(rollouts, scales, 0)
    first, rest = rollouts.split(0.8)
    most_lags = min(most_lags, *(index(part).usual_length() // 2 for part in (first, rest)))
    sizes = len(scales.centre), len(scales.action_centre)
    room = max(min(_MAX_FEATURES, first.steps // 3), sizes[0])
    candidates = [n for n in _LAGS if n <= most_lags and history_size(*sizes, n) <= room]
    rng = np.random.default_rng(0)
    trial = draw_windows(index(rest), candidates[-1], _TRIAL_HORIZON, _TRIAL_WINDOWS, rng)
    truth = scales.normalise(trial.future)

    def error(lags: int) -> float:
        squares = np.square(Linear.fit(first, scales, lags).predict(trial) - truth).mean(-1)
        logs = np.log(trial.by_horizon(squares) + 1e-12)
        return np.average(logs, weights=1 / np.arange(1, len(logs) + 1))

    errors = np.array([error(lags) for lags in candidates])
    return Linear.fit(rollouts, scales, candidates[np.argmax(errors <= errors.min() + _TIE)])


def linear_forecast(
    scales: Scales, sources: list[Rollouts], source_of: np.ndarray, windows: ForecastWindows
) -> tuple[np.ndarray, int]:
    """Each window's future `(B, H, D)` by the fit to its own source, and the most lags used."""
    future, lags = np.full(windows.future.shape, np.nan), 0
    for number, source in enumerate(sources):
        if (rows := source_of == number).any():
            linear = best_linear(source, scales, windows.known)
            future[rows], lags = linear.predict(windows.take(rows)), max(lags, linear.lags)
    return future, lags
