"""The second stage of fitting, which trains the heads on the finished dynamics' cached traces.

The dynamics stop at their own best point, which needn't be the heads'.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from worldmodel.fitting.dataset import Dataset
from worldmodel.fitting.losses import calibration, density_loss, outcome_loss, weighted_mean
from worldmodel.fitting.missing import impute
from worldmodel.fitting.trainer import Objective
from worldmodel.model.network import Dynamics, Network, time_major
from worldmodel.model.preprocessor import Preprocessor
from worldmodel.model.trace import Trace

_CACHED_STEPS, _CACHED_VALUES = 30_000, 6_000_000
_CHECKED_STEPS = 1024
_STRAY = 3
"""Samples of a deterministic system should not be this many times further off than the mean."""
_BATCH, _NOTABLE_BATCH = 224, 32


class Cache(NamedTuple):
    """N real steps, and what each member made of them."""

    trace: Trace
    change: Tensor  # (N, D)
    steps: np.ndarray  # (N,)

    def take(self, rows: np.ndarray) -> Cache:
        """Rows `(M,)`, or each member's own rows `(E, M)`."""
        index = torch.from_numpy(rows).to(self.change.device)
        return Cache(self.trace.own_rows(index), self.change[index], self.steps[rows])


@torch.no_grad()
def cache_traces(
    network: Network,
    preprocessor: Preprocessor,
    dataset: Dataset,
    rng: np.random.Generator,
    memory: int = 0,
) -> Cache:
    """All the steps, or a sample of them with the notable ones added."""
    impute(network, preprocessor, dataset)
    steps = min(_CACHED_STEPS, _CACHED_VALUES // network.features)
    first, length = dataset.tiles(max(preprocessor.lags, memory), steps, rng, notable=steps // 234)
    windows = dataset.windows(
        preprocessor, first, length, dataset.age(first) * (not network.feedback)
    )
    valid = torch.from_numpy(windows.valid.T.flatten()).to(preprocessor.device)
    dynamics, traces, done = Dynamics(network), [], 0
    pieces = (trace for _, trace, _ in dynamics.observe_in_pieces(windows.sequences))
    for trace in pieces if network.feedback else [dynamics.free_run(windows.sequences)]:
        rows = trace.mean.shape[1]
        traces.append(trace.rows(valid[done : done + rows].nonzero()[:, 0]))
        done += rows
    change = time_major(windows.sequences.change)[valid]
    return Cache(Trace.joined(traces), change, windows.steps.T[windows.valid.T])


class DensityReadout(Objective):
    """The likelihood of the next observation."""

    def __init__(
        self,
        network: Network,
        preprocessor: Preprocessor,
        dataset: Dataset,
        cache: Cache,
        rng: np.random.Generator,
    ) -> None:
        self.network, self.preprocessor, self.dataset, self.cache = (
            network,
            preprocessor,
            dataset,
            cache,
        )
        self.rng = rng
        held = dataset.validates_on(cache.steps)
        rows = np.argsort(~held, axis=1)[:, : max(held.sum(1).max(), 1)]
        self.held = cache.take(rows)
        self.held_weights = preprocessor.floats(np.take_along_axis(held, rows, 1))
        if network.feedback:
            self._revive()
        else:
            self._scale()

    @torch.no_grad()
    def _scale(self) -> None:
        """Start from the size of the free runs' errors, which the first stage knew nothing of."""
        errors = self.cache.change - self.cache.trace.mean
        measured = self.preprocessor.floats(self.dataset.measured(self.cache.steps))
        squares = weighted_mean(errors.square().mean(0).T, measured.T)
        self.network.density.unit[:] = squares.sqrt().clamp(min=1e-6)

    @torch.no_grad()
    def _revive(self) -> None:
        """Bring back the component on the mean, where samples stray far more than the mean errs.

        Linear experts beat an untrained mean, and can take all its weight before it gets good,
        above all where one column is exactly linear.
        """
        count = len(self.cache.steps)
        trace, change, _ = self.cache.take(np.arange(0, count, 1 + count // _CHECKED_STEPS))
        density, errors = Dynamics(self.network).density, change - trace.mean
        strays = (
            density.sample(trace, torch.Generator(trace.mean.device).manual_seed(0)) - trace.mean
        )
        sparse = self.preprocessor.floats(self.dataset.sparse)
        moves = self.network.moves * (1 - sparse)
        stray, error = ((x.square() @ moves).median(1).values for x in (strays, errors))
        favourites = density(trace).logits.softmax(1).mean(2).argmax(1).tolist()
        for member, favourite in enumerate(favourites):
            if favourite and stray[member] > _STRAY**2 * error[member]:
                scale = errors[member].abs().quantile(0.75, 0).lerp(self.network.residual, sparse)
                self.network.density.revive(member, favourite, scale)

    def loss(self, progress: float) -> Tensor:
        trace, change, steps = self.cache.take(
            self.rng.integers(len(self.cache.steps), size=_BATCH)
        )
        weights = self.preprocessor.floats(self.dataset.trains_on(steps))
        measured = self.dataset.mask(self.preprocessor, steps, self.network.feedback)
        return density_loss(Dynamics(self.network), trace, change, weights, measured).sum()

    def score(self) -> Tensor:
        return self._calibration()[0]

    @torch.no_grad()
    def finish(self) -> None:
        """Widen each member's density to match its held-out errors."""
        self.network.density.widening += self._calibration()[1].view(-1, 1, 1)

    def _calibration(self) -> tuple[Tensor, Tensor]:
        trace, change, steps = self.held
        measured = self.dataset.mask(self.preprocessor, steps, self.network.feedback)
        return calibration(Dynamics(self.network), trace, change, self.held_weights, measured)


class OutcomeReadout(Objective):
    """The reward and termination.

    Every batch holds notable steps, weighted to their true share, so that one goal in a long
    record is still learned.
    """

    def __init__(
        self,
        network: Network,
        preprocessor: Preprocessor,
        dataset: Dataset,
        cache: Cache,
        rng: np.random.Generator,
    ) -> None:
        self.network, self.preprocessor, self.dataset, self.cache = (
            network,
            preprocessor,
            dataset,
            cache,
        )
        self.rng = rng
        notable, share = dataset.notable[cache.steps], dataset.notable.mean()
        strata = (~notable, _BATCH, 1 - share), (notable, _NOTABLE_BATCH, share)
        self.strata = [(np.flatnonzero(own), n, part) for own, n, part in strata if own.any()]

        rows, weights = self._join([own for own, _, _ in self.strata])
        held = dataset.validates_on(cache.steps[rows])
        # A scarce step stands for itself alone, and a held-out one for the other folds too.
        weights = weights * np.where(dataset.scarce[cache.steps[rows]], held.mean(), held)
        needed = weights.any(0) | (rows == rows[0])
        self.held, self.held_weights = cache.take(rows[needed]), weights[:, needed]

    def loss(self, progress: float) -> Tensor:
        rows, weights = self._join([self.rng.choice(own, count) for own, count, _ in self.strata])
        batch = self.cache.take(rows)
        return self._loss(batch, self.dataset.trains_on(batch.steps) * weights).sum()

    def score(self) -> Tensor:
        return self._loss(self.held, self.held_weights)

    def _join(self, samples: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """One sample from each stratum as one batch, with weights that restore the true shares."""
        shares = [
            share / len(rows) for rows, (_, _, share) in zip(samples, self.strata, strict=True)
        ]
        return np.concatenate(samples), np.repeat(shares, [len(rows) for rows in samples])

    def _loss(self, batch: Cache, weights: np.ndarray) -> Tensor:
        outcomes = self.dataset.outcomes(self.preprocessor, batch.steps)
        dynamics = Dynamics(self.network)
        return outcome_loss(
            dynamics, batch.trace, batch.change, *outcomes, self.preprocessor.floats(weights)
        )
