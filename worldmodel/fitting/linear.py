"""The least-squares linear model of the next change."""

from typing import NamedTuple

import numpy as np

from worldmodel.common.errors import InputError
from worldmodel.common.pieces import pieces
from worldmodel.fitting.dataset import Dataset
from worldmodel.model.preprocessor import history_size, stack_lags
from worldmodel.model.scales import Scales

MAX_ROWS = 20_000
_MAX_VALUES = 8_000_000
_PIECE_ROWS = 256


class Rows(NamedTuple):
    """N normalised steps, in float64."""

    features: np.ndarray  # (N, F): the history, then the action
    change: np.ndarray  # (N, D)
    steps: np.ndarray  # (N,)

    def take(self, index: np.ndarray | slice) -> Rows:
        return Rows(*(part[index] for part in self))


def sample_rows(
    dataset: Dataset,
    scales: Scales,
    lags: int,
    rng: np.random.Generator,
    run: int = 25,
    most: int = MAX_ROWS,
) -> Rows:
    """Steps that have `lags` steps before them: all, or a sample, in runs of `run` in a row.

    Steps that touch a missing reading are left out, unless its column is sparse.
    """
    run *= dataset.gap
    usable = np.maximum(dataset.rollouts.lengths - lags, 0)
    ends = np.cumsum(usable)
    if not ends[-1]:
        raise InputError(f"No episode is longer than lags={lags}. Use fewer lags.")
    size, actions = len(scales.centre), len(scales.action_centre)
    width = history_size(size, actions, lags) + actions
    runs, most = -(-ends[-1] // run), min(most, max(_MAX_VALUES // width, 4 * width))
    first = run * rng.choice(runs, min(runs, max(most // run, 1)), replace=False)
    picked = (first[:, None] + np.arange(run)).ravel()
    picked = picked[picked < ends[-1]]
    episode = np.searchsorted(ends, picked, side="right")
    steps = dataset.ends[episode] - (ends[episode] - picked)
    features = np.empty((len(steps), width))
    changes = np.empty((len(steps), size))
    for own in pieces(len(steps), _PIECE_ROWS):
        history, action, change = stack_lags(scales, lags, *dataset.raw(steps[own], 1, lags))
        features[own], changes[own] = np.c_[history[:, 0], action[:, 0]], change[:, 0]
    rows = Rows(features, changes, steps)
    if dataset.missing is None:
        return rows
    _bridge(dataset, rows, lags, rng)
    whole = (dataset.measured(steps, both=True) | dataset.sparse).all(1)
    return rows.take(whole) if whole.any() else rows


def _bridge(dataset: Dataset, rows: Rows, lags: int, rng: np.random.Generator) -> None:
    """Replace each sparse column's changes by draws from a linear model of its readings.

    The change from one reading to the next is regressed on the features' sum in between. The
    column's own past changes are blanked, since those would give the next reading away.
    """
    features, changes, steps = rows
    size = changes.shape[1]
    block = size + dataset.rollouts.flat_inputs.shape[1] + 1
    sparse = np.flatnonzero(dataset.sparse)
    features[:, (size + sparse[:, None] + block * np.arange(lags)).ravel()] = 0
    after, breaks = (
        dataset.measured(steps),
        np.diff(dataset.row(steps), prepend=-2) != 1,
    )
    for column in sparse:
        read = after[:, column]
        first = np.flatnonzero(breaks | np.roll(read, 1))
        counts = np.diff(first, append=len(steps))
        whole = read[first + counts - 1] & ~breaks[first]
        if whole.sum() < 2:
            continue
        x, y = (np.add.reduceat(part, first)[whole] for part in (features, changes[:, [column]]))
        counts = counts[whole, None]
        weights = least_squares(x / counts, y / counts)
        noise = np.sqrt((np.square(y - np.c_[x, counts] @ weights) / counts).mean())
        changes[:, column] = rng.normal((features @ weights[:-1] + weights[-1])[:, 0], noise)


def least_squares(features: np.ndarray, targets: np.ndarray, smoothing: int = 1) -> np.ndarray:
    """The weights `(F + 1, D)` of a ridge regression, with the bias last.

    Both sides are first averaged over about `smoothing` rows. That leaves a linear law as it is,
    and removes most of the bias that noise in the features causes at low frequencies.
    """
    centre, level = features.mean(0), targets.mean(0)
    sides = [features - centre, targets - level]
    if smoothing > 1:
        from scipy.signal import lfilter  # slow to import, and seldom needed

        sides = [lfilter([1], [1, 1 / smoothing - 1], side, axis=0) for side in sides]
    slopes = _ridge(*sides)
    return np.r_[slopes, [level - centre @ slopes]]


def _ridge(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Slopes for centred data, with each target's ridge chosen by generalised cross-validation."""
    rows = len(features)
    squares, basis = np.linalg.eigh(features.T @ features)
    resolved = squares > 1e-14 * squares[-1]
    values, right = np.sqrt(squares[resolved]), basis[:, resolved].T
    projected = right @ (features.T @ targets) / values[:, None]
    exact = right.T @ (projected / values[:, None])
    unexplained = np.square(targets - features @ exact).sum(0)
    # The smallest ridge drops directions that float32 could not resolve.
    ridges = rows * np.logspace(-12, 1, 27)[:, None]
    kept = values**2 / (values**2 + ridges)
    errors = unexplained + np.square(1 - kept) @ np.square(projected)
    best = np.argmin(errors / np.maximum(rows - 1 - kept.sum(1, keepdims=True), 1e-3) ** 2, axis=0)
    # Nor may a direction with almost no variance buy a slight gain with huge slopes, which make a
    # closed loop explode. Exact data have no error, so this leaves them alone.
    ridge = np.maximum(ridges[best], 1e-3 * errors.min(0)[:, None])
    return right.T @ (projected * (values / (values**2 + ridge)).T)
