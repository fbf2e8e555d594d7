"""Measures the data's scales."""

import numpy as np

from worldmodel.common.pieces import pieces
from worldmodel.fitting.dataset import Dataset
from worldmodel.model.limits import find_limits
from worldmodel.model.scales import Scales

BOX_MARGIN = 10
"""The output box reaches this many times the data's range beyond the data, on each side."""

_CHUNK_VALUES = 2**16
_MAX_PEAK = 50
"""No scale is below a column's peak over this, so a rare spike can't swamp the network."""


def measure_scales(dataset: Dataset) -> Scales:
    """The centre, spread, typical change and output box of each column."""
    rollouts = dataset.rollouts
    codec = rollouts.observation_codec
    centre, spread, least, most = _moments(rollouts.flat_observations)
    change = _typical_change(dataset)
    margin = np.where(change > 0, BOX_MARGIN * (most - least), np.inf)
    discrete = codec.integer.copy()
    for start, stop in codec.one_hot:
        discrete[start:stop] = True
    # A quantity that lingers at zero and never crosses it, as a count does, is held above it.
    lingers = (rollouts.flat_observations <= 0.02 * most).mean(0) >= 0.01
    floor = np.where((least >= 0) & (most > 0) & lingers, 0, -np.inf)
    action_centre, action_spread, _, _ = _moments(rollouts.flat_inputs)

    last = dataset.ends + np.arange(len(rollouts))
    reward = np.zeros(0)
    if rollouts.flat_rewards is not None:
        mean, deviation, low, high = np.ravel(_moments(rollouts.flat_rewards[:, None]))
        reward = np.array([mean, deviation, 2 * low - high, 2 * high - low])
    return Scales(
        centre=centre,
        spread=spread,
        change=change,
        low=np.maximum(least - margin, np.maximum(floor, np.minimum(codec.low, least))),
        high=np.minimum(most + margin, np.maximum(codec.high, most)),
        discrete=discrete,
        action_centre=action_centre,
        action_spread=action_spread,
        reward=reward,
        limits=find_limits(rollouts.flat_observations, last[rollouts.terminated]),
    )


def _moments(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each column's mean, spread (1 if it is constant), least and greatest value."""
    least, most = rows.min(0).astype(np.float64), rows.max(0).astype(np.float64)
    mean = np.clip(rows.mean(0, dtype=np.float64), least, most)
    squares = (np.square(rows[own] - mean).sum(0) for own in _chunks(*rows.shape))
    variance = sum(squares) / len(rows)
    spread = np.maximum(np.sqrt(variance), (most - least) / _MAX_PEAK)
    return mean, np.where(most > least, spread, 1.0), least, most


def _typical_change(dataset: Dataset) -> np.ndarray:
    """The root mean square of each column's change over one step."""
    observations = dataset.rollouts.flat_observations
    squares, peak = np.zeros((2, observations.shape[1]))
    for own in _chunks(dataset.steps, observations.shape[1]):
        steps = np.arange(own.start, own.stop)
        rows = dataset.row(steps)
        change = observations[rows + 1].astype(np.float64) - observations[rows]
        squares += np.square(change).sum(0)
        peak = np.maximum(peak, np.abs(change).max(0))
    return np.maximum(np.sqrt(squares / dataset.steps), peak / _MAX_PEAK)


def _chunks(rows: int, columns: int) -> list[slice]:
    return pieces(rows, _CHUNK_VALUES // max(columns, 1))
