"""Stretches of real data for a predictor to continue."""

from typing import Any, NamedTuple

import numpy as np

from worldmodel.data.rollouts import Rollouts
from worldmodel.fitting.calibration import missing_readings
from worldmodel.fitting.dataset import Dataset


class ForecastWindows(NamedTuple):
    """B windows of `known` steps of context and H to predict, flat and in the data's units."""

    observations: np.ndarray  # (B, known + 1 + H, D)
    actions: np.ndarray  # (B, known + H, A)
    known: int
    steps: np.ndarray  # (B, H): each predicted step's index in the data
    valid: np.ndarray  # (B, H): False past the episode's end
    missing: np.ndarray | None = None  # like `observations`: where these are filled in, not read

    @property
    def readings(self) -> np.ndarray:
        """The observations, with NaN for those that are missing."""
        if self.missing is None:
            return self.observations
        return np.where(self.missing, np.nan, self.observations)

    @property
    def context(self) -> tuple[np.ndarray, np.ndarray]:
        return self.observations[:, : self.known + 1], self.actions[:, : self.known]

    @property
    def future(self) -> np.ndarray:
        return self.observations[:, self.known + 1 :]

    def take(self, rows: np.ndarray) -> ForecastWindows:
        parts: list[Any] = [x[rows] if isinstance(x, np.ndarray) else x for x in self]
        return ForecastWindows(*parts)

    def by_horizon(self, values: np.ndarray) -> np.ndarray:
        """The mean `(H,)` of `(B, H)` values, over the windows that reach each horizon."""
        return np.where(self.valid, values, 0).sum(0) / self.valid.sum(0)


def index(rollouts: Rollouts) -> Dataset:
    """A record that holds nothing out."""
    return Dataset(rollouts, members=1, holdout=0)


def draw_windows(
    dataset: Dataset, known: int, horizon: int, count: int, rng: np.random.Generator
) -> ForecastWindows:
    """At most `count` different windows, each within one episode.

    Half start anywhere. The rest start early enough to reach as far as their episode allows, or
    few would be left at long horizons.
    """
    room = np.maximum(dataset.rollouts.lengths - known, 0)
    horizon = min(horizon, int(room.max()))

    def pick(choices: np.ndarray, count: int) -> np.ndarray:
        ends = np.cumsum(choices)
        picked = rng.choice(ends[-1], min(count, ends[-1]), replace=False)
        episode = np.searchsorted(ends, picked, side="right")
        return dataset.starts[episode] + picked - (ends - choices)[episode]

    early = pick(np.where(room >= horizon / 2, np.maximum(room - horizon, 0) + 1, 0), count // 2)
    first = np.union1d(early, pick(room, count - len(early)))
    end = dataset.ends[dataset.rollouts.episode_of(first)][:, None]
    horizon = min(horizon, int((end[:, 0] - first).max()) - known)
    steps = first[:, None] + known + np.arange(horizon)
    observations, actions = dataset.raw(first, known + horizon)
    missing = missing_readings(dataset, first, known + horizon)
    return ForecastWindows(
        observations, actions, known, np.minimum(steps, end - 1), steps < end, missing
    )
