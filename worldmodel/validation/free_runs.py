"""Long random runs of the closed loop, summarised as they go, in constant memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from worldmodel.common.progress import progress_bar
from worldmodel.fitting.dataset import Dataset
from worldmodel.model.model import WorldModel
from worldmodel.model.scales import Scales
from worldmodel.validation.distances import distribution_distance, periodograms, spectrum_distance
from worldmodel.validation.excitation import Excitation

COLLAPSE = 0.05
"""A run has collapsed if, in its second half, no column varies by this many deviations."""

_FAR_BOUND, _PINNED, _RECENT = 0.25, 20, 60
"""A run has also diverged if it spends 20 of 60 steps on a bound that lies far from the data."""
_SAMPLE = 8192
_SHORTEST_SEGMENT, _LONGEST_SEGMENT, _REAL_SEGMENTS = 8, 512, 128
_PORTRAIT_POINTS = 600


@dataclass(frozen=True)
class FreeRuns:
    """Shares are of the runs. Distances leave out each run's steps from its divergence on."""

    diverged: float
    on_box: float
    collapsed: float
    diverged_at: np.ndarray
    """For each run that diverged, the step at which it did."""
    restarts: int
    distribution_distance: float
    data_drift: float
    """The same distance, between the early and the late halves of the real episodes."""
    spectrum_distance: float
    frequencies: np.ndarray
    real_power: np.ndarray
    model_power: np.ndarray
    """The mean over the columns, at each frequency. NaN where it could not be measured."""
    real_states: np.ndarray
    model_states: np.ndarray
    """Samples of the four worst columns, in the data's units, for phase portraits. With
    one column, each sample is its value at one step and at the next."""


def measure_free_runs(
    excitation: Excitation,
    steps: int,
    columns: np.ndarray,
    generator: torch.Generator,
    progress: bool | None,
) -> FreeRuns:
    """Run the model on its random output, and compare its numbered `columns` with the data's."""
    model, dataset, rng = excitation.model, excitation.dataset, excitation.rng
    scales, runs = model.preprocessor.scales, excitation.start.history.shape[1]
    # A segment must fit between two terminations, which fall anywhere in a run.
    usual = (dataset.usual_length() + 1) // (2 if model.terminates else 1)
    length = max(min(_LONGEST_SEGMENT, usual, dataset.steps // 4, steps // 2), 1)
    resolved = length >= _SHORTEST_SEGMENT
    piece = length * max(256 // length, 1)

    diverged_at, restarts, done = np.full(runs, np.inf), 0, 0
    kept_times = np.sort(rng.choice(steps, min(steps, -(-_SAMPLE // runs)), replace=False))
    kept, power, segments = [], np.zeros((length // 2, len(columns))), 0
    sums, squares = np.zeros((2, runs, len(columns)))
    (low, high), pinned = _far_bounds(model, dataset), np.zeros((_RECENT, runs), bool)
    for flat, ended in _pieces(excitation, steps, piece, generator, progress):
        times = done + np.arange(len(flat))
        pinned = np.r_[pinned[-_RECENT:], ((flat <= low) | (flat >= high)).any(-1)]
        so_far = pinned.cumsum(0)
        failed = model.on_box(flat) | (so_far[_RECENT:] - so_far[:-_RECENT] >= _PINNED)
        diverged_at = np.minimum(diverged_at, np.where(failed, times[:, None] + 1, np.inf).min(0))
        alive = times[:, None] + 1 < diverged_at
        x, unbroken = scales.normalise(flat)[..., columns], alive & ~ended
        late = x[times >= steps // 2]
        sums, squares = sums + late.sum(0), squares + np.square(late).sum(0)
        chosen = np.isin(times, kept_times)[:, None] & alive
        kept.append(_with_successor(flat[..., columns], unbroken)[chosen])
        if resolved:
            whole = _segments(x, length)[_segments(unbroken, length).all(1)]
            power, segments = power + periodograms(whole).sum(0), segments + len(whole)
        restarts, done = restarts + int(ended.sum()), done + len(flat)

    diverged, count = np.isfinite(diverged_at), steps - steps // 2
    still = (squares / count - np.square(sums / count)).max(1) < COLLAPSE**2
    model_power = power / (segments or np.nan)
    real_power = _real_power(dataset, scales, length, rng)[:, columns] if resolved else model_power
    real_steps = rng.choice(dataset.steps, min(dataset.steps, _SAMPLE), replace=False)
    pairs = dataset.raw(real_steps, 1)[0][..., columns]
    real, imagined = np.c_[pairs[:, 0], pairs[:, 1, 0]], rng.permutation(np.concatenate(kept))
    early = (
        2 * dataset.age(real_steps) + 1
        < dataset.rollouts.lengths[dataset.rollouts.episode_of(real_steps)]
    )
    ours, theirs = (sample[:, :-1] / scales.spread[columns] for sample in (imagined, real))
    shown = max(min(len(columns), 4), 2)
    return FreeRuns(
        diverged=float(diverged.mean()),
        on_box=float((failed[-1] & np.isfinite(flat[-1]).all(-1)).mean()),
        collapsed=float((still & ~diverged).mean()),
        diverged_at=np.sort(diverged_at[diverged]).astype(int),
        restarts=restarts,
        distribution_distance=distribution_distance(ours, theirs),
        data_drift=distribution_distance(theirs[early], theirs[~early]),
        spectrum_distance=spectrum_distance(model_power, real_power) if resolved else np.nan,
        frequencies=np.arange(1, length // 2 + 1) / length,
        real_power=real_power.mean(1),
        model_power=model_power.mean(1),
        real_states=real[:_PORTRAIT_POINTS, :shown],
        model_states=imagined[:_PORTRAIT_POINTS, :shown],
    )


def _pieces(
    excitation: Excitation,
    steps: int,
    piece: int,
    generator: torch.Generator,
    progress: bool | None,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """`piece` steps at a time: flat observations `(T, runs, D)`, and terminations `(T, runs)`."""
    model, runs = excitation.model, excitation.start.history.shape[1]
    x, ended = np.zeros((piece, runs, model.network.size)), np.zeros((piece, runs), bool)
    loop = model.run(excitation.dynamics, excitation.start, excitation.actions(steps), generator)
    bar = progress_bar(
        progress, iterable=loop, desc="free runs", total=steps, unit="step", leave=False
    )
    for step, (state, trace, change) in enumerate(bar):
        row = step % piece
        x[row] = state.history.numpy()[0, :, : x.shape[-1]]
        ended[row] = excitation.terminated(trace, change)
        excitation.restart(state, ended[row])
        if row == piece - 1 or step == steps - 1:
            yield model.preprocessor.scales.denormalise(x[: row + 1]), ended[: row + 1]


def _far_bounds(model: WorldModel, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The sides of the output box that no real state comes near. The others are infinite.

    `WorldModel.on_box` lets a run rest on the space's own bounds, as real systems do. That would
    hide a run that has run away, if those bounds are only a wide fence around the data.
    """
    scales = model.preprocessor.scales
    real = dataset.rollouts.flat_observations, np.concatenate(model.starts.observations)
    least, most = np.min([x.min(0) for x in real], 0), np.max([x.max(0) for x in real], 0)
    gap, slack = np.where(scales.moves, _FAR_BOUND * (most - least), np.inf), 1e-3 * scales.spread
    return (
        np.where(scales.low < least - gap, scales.low + slack, -np.inf),
        np.where(scales.high > most + gap, scales.high - slack, np.inf),
    )


def _with_successor(values: np.ndarray, unbroken: np.ndarray) -> np.ndarray:
    """`(T, runs, D + 1)`: the last column is the first one's next value, or NaN if unknown."""
    following = np.full(unbroken.shape, np.nan)
    following[:-1] = np.where(unbroken[:-1], values[1:, :, 0], np.nan)
    return np.dstack([values, following])


def _segments(values: np.ndarray, length: int) -> np.ndarray:
    """`(T, runs, ...)` to `(N, length, ...)`, without any steps left over."""
    whole = values[: len(values) // length * length]
    return whole.swapaxes(0, 1).reshape(-1, length, *values.shape[2:])


def _real_power(
    dataset: Dataset, scales: Scales, length: int, rng: np.random.Generator
) -> np.ndarray:
    """The mean periodogram `(length // 2, D)` of segments from anywhere within an episode."""
    places = np.maximum(dataset.rollouts.lengths + 2 - length, 0)
    episodes = rng.choice(len(places), _REAL_SEGMENTS, p=places / places.sum())
    first = dataset.starts[episodes] + rng.integers(places[episodes])
    return periodograms(scales.normalise(dataset.raw(first, length - 1)[0])).mean(0)
