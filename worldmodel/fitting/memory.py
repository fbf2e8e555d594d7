"""How much of the past the data needs, judged by the held-out error of small models.

Their targets are the change in each column, the reward and the termination.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from worldmodel.data.rollouts import Rollouts
from worldmodel.fitting.dataset import Dataset
from worldmodel.fitting.linear import MAX_ROWS, Rows, sample_rows
from worldmodel.fitting.measure import measure_scales
from worldmodel.fitting.probe import probe_errors
from worldmodel.model.network import MAX_LAGS
from worldmodel.model.preprocessor import history_size
from worldmodel.model.scales import Scales

_CANDIDATES = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_BRIEF_ROWS, _FEATURES, _RANDOM_FEATURES = 8000, 256, 256
_PRICE = 8
"""A feature costs a network about this many times what it costs a regression."""
_UNEXPLAINED = 0.25
"""The past can matter to a target only if the present leaves this share of its size open."""
_GAIN, _SHARED_GAIN = 0.4, 0.5
"""It does if it shrinks that error to the first share, or the typical column's to the second. On a
fully observed robot, it stands in for curvature well enough to halve a few columns' errors."""
_EVENTS = 12
"""The error must also be spread over about this many steps, since any past explains a few."""
_ECHO, _STANDARD_ERRORS = 0.2, 3
"""It also does if one value from the past explains this share of the remaining variance, by a
margin that a few spikes can't give."""
_BLOCK = 25
"""Neighbouring steps err alike, so they are kept together in blocks of so many."""
_NOISY = 0.5
_SCANNED_ACTIONS = 8


class Memory(NamedTuple):
    """How much of the past, and how much of the future, a fit has to look at."""

    lags: int = 0
    """The past steps that are worth reading to predict the next observation."""
    steps: int = 0
    """How far back the past decides what the present leaves open, in the next observation, the
    reward or the termination. It is 0 where the observation is the state."""
    horizon: int = 0
    """The steps over which the dynamics show, if noise masks single ones. Otherwise 0."""


class _Regression(NamedTuple):
    """Regressions of T targets on more and more of the features."""

    features: np.ndarray
    factor: np.ndarray
    projected: np.ndarray
    widths: np.ndarray  # (C,)
    errors: np.ndarray  # (C, T): root mean squares, by generalised cross-validation

    def predict(self, candidate: int) -> np.ndarray:
        n = self.widths[candidate]
        return self.features[:, :n] @ solve_triangular(self.factor[:n, :n].T, self.projected[:n])


def choose_memory(rollouts: Rollouts) -> Memory:
    """The memory that the data needs. The same data gives the same answer."""
    dataset = Dataset(rollouts, 1, 0)
    return memory_of(dataset, measure_scales(dataset), _BRIEF_ROWS)


def memory_of(dataset: Dataset, scales: Scales, most: int = MAX_ROWS) -> Memory:
    """As `choose_memory`, on at most `most` steps.

    Each number of lags is scored by a regression on them and on random nonlinear features of the
    latest steps. In a regression the past can stand in for curvature, such as a robot's
    kinematics, so a small network has to gain from the best number too. What is left unexplained
    is then searched for an echo of the more distant past.
    """
    size, actions, rng = len(scales.centre), len(scales.action_centre), np.random.default_rng(0)
    room, reach = min(_FEATURES, dataset.steps // 8), dataset.usual_length()
    candidates = [
        n
        for n in _CANDIDATES
        if not n or (n <= reach // 2 and history_size(size, actions, n) <= room)
    ]
    rows = sample_rows(dataset, scales, candidates[-1], rng, most=most)
    columns = scales.moves & ~dataset.sparse
    changes, outcomes = rows.change[:, columns], _outcomes(dataset, rows)
    if not columns.any() or len(changes) < 2 * (size + actions) + 8:
        return Memory()
    history, action = np.hsplit(rows.features, [rows.features.shape[1] - actions])
    widths = np.array([history_size(size, actions, lags) for lags in candidates])
    present, observed = np.c_[history[:, :size], action], columns.sum()

    def regression(targets: np.ndarray, extra: np.ndarray, widths: np.ndarray) -> _Regression:
        features = np.c_[np.ones(len(action)), action, extra, history[:, : widths[-1]]]
        return _nested(features, targets, features.shape[1] - widths[-1] + widths)

    linear = regression(changes, action[:, :0], widths)
    best = markov = regression(changes, random_features(present, rng), widths[:1])
    curved, lags = markov.errors, 0
    if len(candidates) > 1:
        recent = np.c_[history[:, : widths[1]], action]
        lagged = regression(changes, random_features(recent, rng), widths[1:])
        curved, cost = np.r_[curved, lagged.errors], (widths - size) / min(dataset.steps, MAX_ROWS)
        lags = _lags(candidates, _typical(linear.errors), _typical(curved), cost)
        best = lagged if lags else markov

    errors, fitted = np.minimum(linear.errors, curved), candidates.index(lags)
    least, helped = errors.min(0), np.zeros(observed, bool)
    if lags:
        held = np.arange(len(changes)) // min(_BLOCK, len(changes) // 10) % 5 == 4
        without, within = (
            probe_errors(np.c_[history[:, :width], action], changes, held)
            for width in widths[[0, fitted]]
        )
        lags *= _typical(within) < _typical(without)
        left, gains = (
            np.minimum(errors[0], without),
            np.maximum(least / errors[0], within / without),
        )
        shared = _typical(gains) < _SHARED_GAIN and np.median(left) > _UNEXPLAINED
        helped = (left > _UNEXPLAINED) & (gains < (_SHARED_GAIN if shared else _GAIN)) & (lags > 0)
    helped &= _has_many_events(changes - markov.predict(0))
    enough = (errors <= 0.9 * least + 0.1 * errors[0]).argmax(0)

    # Like the model's own head, the regression of the outcomes knows where the step led.
    arrival = (
        np.c_[changes, random_features(np.c_[present, changes], rng)] if outcomes.size else changes
    )
    predicted = np.c_[
        best.predict(max(fitted - 1, 0)),
        regression(outcomes, arrival, widths[:1]).predict(0),
    ]
    targets = np.c_[changes, outcomes]
    echoes = _echoes(dataset, scales, rows, targets, predicted, observed, min(reach - 1, MAX_LAGS))
    delay = echoes[:observed].max(initial=0)
    if delay > lags and history_size(size, actions, delay + 2) <= min(
        2 * _FEATURES, dataset.steps // 4
    ):
        lags = min(delay + 2, MAX_LAGS, reach - 1)
    steps = np.r_[np.take(candidates, enough) * helped, echoes].max()
    noisy = np.median(least) > _NOISY
    return Memory(int(lags), int(steps), _correlation_time(dataset, columns) if noisy else 0)


def _has_many_events(values: np.ndarray) -> np.ndarray:
    """Whether each column's size comes from enough steps, by their effective number."""
    squares = np.square(values)
    return np.square(squares.sum(0)) > _EVENTS * np.square(squares).sum(0)


def random_features(seen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    count = min(_RANDOM_FEATURES, len(seen) // 4)
    directions = rng.normal(size=(seen.shape[1], count)) / np.sqrt(seen.shape[1])
    mixed = seen @ (directions * rng.uniform(0.3, 1.5, count)) + rng.normal(size=count)
    return np.tanh(mixed.astype(np.float32))


def _outcomes(dataset: Dataset, rows: Rows) -> np.ndarray:
    """The reward and the termination, where they vary, as standardised columns."""
    parts = dataset.rollouts.flat_rewards, dataset.terminal
    values = np.stack([part[rows.steps] for part in parts if part is not None], 1, dtype=np.float64)
    values = values[:, (values != values[:1]).any(0)]
    return (values - values.mean(0)) / values.std(0) if values.size else values


def _nested(features: np.ndarray, targets: np.ndarray, widths: np.ndarray) -> _Regression:
    rows = len(features)
    factor = np.linalg.cholesky(features.T @ features + 1e-11 * rows * np.eye(features.shape[1]))
    projected = solve_triangular(factor, features.T @ targets, lower=True)
    left = np.square(targets).sum(0) - np.cumsum(projected**2, 0)[widths - 1]
    free = np.maximum(1 - np.cumsum(features.any(0))[widths - 1] / rows, 1e-3)
    errors = np.sqrt(np.maximum(left / rows, 1e-9)) / free[:, None]
    return _Regression(features, factor, projected, widths, errors)


def _typical(errors: np.ndarray) -> np.ndarray:
    return np.exp(np.log(errors).mean(-1))


def _lags(candidates: list[int], linear: np.ndarray, curved: np.ndarray, cost: np.ndarray) -> int:
    """The fewest lags that predict about as well as any. `cost` is their features for each row."""
    if curved[0] <= min(linear.min(), 0.05):  # the observation is the state
        return 0
    errors = np.minimum(linear, curved)
    plain, priced = (
        candidates[int(np.argmax(scores <= 1.01 * scores.min()))]
        for scores in (errors, errors * np.exp(_PRICE * cost))
    )
    # On a curved system, spare lags only stand in for curvature, unless they have noise to average.
    is_curved, is_noisy = errors.min() < 0.9 * linear.min(), errors.min() > 0.1
    return priced if is_curved and not (priced and is_noisy) else plain


def _echoes(
    dataset: Dataset,
    scales: Scales,
    rows: Rows,
    targets: np.ndarray,
    predicted: np.ndarray,
    observed: int,
    longest: int,
) -> np.ndarray:
    """For each target, how many steps back lies the one value that best explains its error, or 0.

    For a column, the value is an input or its move, which acts after a dead time. For a reward or a
    termination it is any value, which may also multiply an action, as a cue does that says which
    action pays. It is picked on half of the rows, and must hold on the other half.
    """
    data, errors, echoes = dataset.rollouts, targets - predicted, np.zeros(targets.shape[1], int)
    wanted = (errors.std(0) > _UNEXPLAINED) & _has_many_events(targets - targets.mean(0))
    wanted[:observed] &= len(scales.action_centre) > 0
    if not wanted.any() or longest < 1:
        return echoes
    actions = rows.features[:, rows.features.shape[1] - len(scales.action_centre) :]
    plain = np.c_[np.ones(len(actions)), actions[:, :_SCANNED_ACTIONS]]
    factors = np.hstack([plain, *(plain * each[:, None] for each in predicted.T[observed:])])
    outcome = np.arange(len(wanted)) >= observed
    target, factor = np.nonzero(
        wanted[:, None] & (outcome[:, None] | (np.arange(factors.shape[1]) == 0))
    )
    size = len(scales.centre) * wanted[outcome].any()
    centre = np.r_[scales.centre[:size], scales.action_centre, 0 * scales.action_centre]
    centre, is_input = centre.astype(data.flat_observations.dtype), np.arange(len(centre)) >= size

    def past(steps: np.ndarray, lag: int) -> np.ndarray:
        age = dataset.age(steps)
        at, before = (steps - np.minimum(back, age) for back in (lag, lag + 1))
        seen, inputs = data.flat_observations[dataset.row(at), :size], data.flat_inputs[at]
        values = np.hstack([seen, inputs, inputs - data.flat_inputs[before]]) - centre
        return values.astype(np.float32, copy=False) * (age >= lag)[:, None]

    half = np.arange(len(errors)) // _BLOCK % 2 == 0
    weighted = (errors[half][:, target] * factors[half][:, factor]).T.astype(np.float32)
    squares, found = np.square(factors[half]).T.astype(np.float32), []
    for lag in range(1, longest + 1):
        values = past(rows.steps[half], lag)
        found.append([weighted @ values, (squares @ np.square(values))[factor]])
    products, energies = np.stack(found, 1).astype(np.float64) + 1e-30  # (lags, pairs, columns)
    for number in np.flatnonzero(wanted):
        own = (target == number)[:, None] & (is_input | outcome[number])
        back, pair, column = best = np.unravel_index(
            (products**2 / energies * own).argmax(), products.shape
        )
        feature = past(rows.steps[~half], int(back) + 1)[:, column] * factors[~half, factor[pair]]
        error = errors[~half, number]
        gains = error**2 - (error - products[best] / energies[best] * feature) ** 2
        gains = np.add.reduceat(gains, np.arange(0, len(gains), _BLOCK))
        if gains.sum() > max(
            _ECHO * error @ error, _STANDARD_ERRORS * gains.std() * len(gains) ** 0.5
        ):
            echoes[number] = back + 1
    return echoes


def _correlation_time(dataset: Dataset, columns: np.ndarray) -> int:
    """For how many steps the typical column's last value predicts better than its mean does."""
    steps = np.arange(0, dataset.steps, 1 + dataset.steps // _BRIEF_ROWS)
    episode, data = dataset.rollouts.episode_of(steps), dataset.rollouts.flat_observations
    rows, room, spans = steps + episode, dataset.ends[episode] - steps, 2 ** np.arange(10)
    spans = spans[spans <= np.median(room)]
    moves = (data[rows[room >= n] + n].astype(np.float64) - data[rows[room >= n]] for n in spans)
    moved = np.array([np.square(move).mean(0) for move in moves])
    # Noise adds the same to every span, and only half of it is there to be predicted.
    correlated = moved - moved[0] / 2 < data[rows].var(0, dtype=np.float64)
    return int(np.median((spans[:, None] * np.logical_and.accumulate(correlated)).max(0)[columns]))
