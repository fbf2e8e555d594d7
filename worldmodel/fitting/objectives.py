"""What the two stages of fitting minimise: first the whole network, then its read-outs alone."""

import numpy as np
import torch
from torch import Tensor

from worldmodel.fitting.losses import density_loss, log_error, outcome_loss
from worldmodel.fitting.record import Record, Windows
from worldmodel.model.frame import Frame
from worldmodel.model.heads import Trace
from worldmodel.model.network import Dynamics, Network, State, time_major
from worldmodel.randomness import torch_generator
import os

_STREAMS_PER_ROW = int(os.environ.get("SP", 8))
_VALIDATION_WINDOWS = 32
_CACHED_STEPS = 30_000
_READOUT_BATCH, _NOTABLE_BATCH = 224, 32
HP = float(os.environ.get("HP", 1))
CW = float(os.environ.get("CW", 1))
OW = float(os.environ.get("OW", 1))


class ClosedLoop:
    """Reads a few real steps, then predicts on from its own output, over a growing horizon.

    The windows come from streams that walk along the episodes and carry the core's state from one
    update to the next. The core therefore trains on the states that long use gives it, without
    the cost of a long warm-up. Now and then a stream jumps elsewhere and starts cold.
    """

    def __init__(
        self,
        network: Network,
        frame: Frame,
        record: Record,
        batch: int,
        context: int,
        horizon: int,
        rng: np.random.Generator,
    ) -> None:
        self.network, self.frame, self.record, self.rng = network, frame, record, rng
        self.generator = torch_generator(rng)
        length = record.usual_length()
        self.batch, self.context = batch, min(context, max(length // 4, 1))
        self.horizon = min(horizon, length - self.context + 1)
        self.positions = rng.integers(record.steps, size=batch * _STREAMS_PER_ROW)
        self.ages = np.zeros_like(self.positions)
        with torch.no_grad():
            cold = record.windows(frame, self.positions, 0, self.ages).sequences.history[:, 0]
            self.carried = Dynamics(network).start(cold).core.clone()

        self.warm_up = min(frame.lags + 2 * context, max(length // 4, frame.lags + 1), length)
        pool = rng.integers(record.steps, size=100 * _VALIDATION_WINDOWS)
        held = np.concatenate(
            [pool[own][:_VALIDATION_WINDOWS] for own in record.validates_on(pool)]
        )
        back = self.warm_up - 1 + rng.integers(self.horizon, size=len(held))
        first = held - np.minimum(back, record.age(held))
        self.validation = record.windows(frame, first, self.warm_up + self.horizon - 1, 0 * first)

    def loss(self, progress: float) -> Tensor:
        self.network.core.adapt()
        horizon = round(self.horizon ** min(1.0, 1.2 * progress) ** HP)
        short = self.rng.random() < 0.15  # so that a closed loop sometimes follows a cold start
        context = int(self.rng.integers(self.context)) + 1 if short else self.context
        rows = self.rng.choice(len(self.positions), self.batch, replace=False)
        ages = self.ages[rows]
        windows = self.record.windows(self.frame, self.positions[rows], context + horizon - 1, ages)
        seen = windows.sequences.between(0, context)

        dynamics = Dynamics(self.network)
        fresh = torch.from_numpy(np.flatnonzero(ages == 0))
        cold = dynamics.start(seen.history[fresh, 0]).core
        trace, inputs, states = dynamics.observe(
            seen, self.carried[:, rows].index_copy(1, fresh, cold)
        )
        self._move_on(rows, context, states[-1].detach())

        usable = _tensor(self.record.trains_on(windows.steps) & windows.valid)  # (E, B, T)
        warm = _tensor(ages[:, None] + np.arange(context) >= self.frame.lags)  # (B, context)
        weights = usable[..., :context].mT.flatten(1)
        change, moves = time_major(seen.change), self.network.moves
        errors = trace.mean - change
        groups = _split(weights, time_major(warm))
        loss = OW * log_error(errors.unsqueeze(2), groups.unsqueeze(-1), moves)
        loss = loss + density_loss(dynamics, trace, change, weights)
        outcomes = _outcomes(self.record, self.frame, windows.steps[:, :context].T.ravel())
        loss = loss + outcome_loss(dynamics, trace, change, *outcomes, weights)
        if horizon > 1:
            drift = self._drift(dynamics, windows, context, trace, states[-1])
            loss = loss + CW * log_error(drift, _split(usable[..., context:], warm[:, -1:]), moves)

        squares = errors.detach().square() @ moves
        surprising = squares > 9 * squares.mean(1, keepdim=True)
        before = torch.cat(states[:-1], 1)
        return loss.sum() + self.network.core.regulariser(
            inputs, before, surprising, self.generator
        )

    def score(self) -> Tensor:
        windows, context, moves = self.validation, self.warm_up, self.network.moves
        dynamics = Dynamics(self.network)
        usable = _tensor(self.record.validates_on(windows.steps) & windows.valid)
        trace, _, states = dynamics.observe(windows.sequences)
        settled = usable * (torch.arange(usable.shape[-1]) >= self.frame.lags)
        weights, change = settled.mT.flatten(1), time_major(windows.sequences.change)
        errors = (trace.mean - change).unsqueeze(2)
        score = density_loss(dynamics, trace, change, weights)
        score = score + log_error(errors, weights[:, None, :, None], moves)
        if usable.shape[-1] > context:
            drift = self._drift(dynamics, windows, context, trace, states[context])
            score = score + 2 * log_error(drift, usable[:, None, :, context:], moves)
        return score / 4

    def _drift(
        self, dynamics: Dynamics, windows: Windows, context: int, trace: Trace, core: Tensor
    ) -> Tensor:
        """The errors `(E, B, H, D)` of a closed loop that starts with the context's last prediction."""
        history, actions, _ = windows.sequences
        last, members = context - 1, self.network.members
        mean = trace.mean.unflatten(1, (-1, len(history)))[:, last]
        now = (values[:, last].expand(members, -1, -1) for values in (history, actions))
        predicted = dynamics.roll(State(dynamics.advance(*now, mean), core), actions[:, context:])
        return predicted - history[:, context + 1 :, : self.network.size]

    def _move_on(self, rows: np.ndarray, steps: int, core: Tensor) -> None:
        """Advance the streams. One that reaches its episode's end begins the next episode."""
        record = self.record
        self.carried[:, rows] = core.nan_to_num(0, 0, 0)
        end = record.ends[record.episode(self.positions[rows])]
        position = np.minimum(self.positions[rows] + steps, end)
        jumps = self.rng.random(len(rows)) < steps / (128 + 8 * self.frame.lags)
        elsewhere = self.rng.integers(record.steps, size=len(rows))
        self.positions[rows] = np.where(jumps, elsewhere, position % record.steps)
        self.ages[rows] = np.where(jumps | (position == end), 0, self.ages[rows] + steps)


class Readout:
    """Trains the density head or the outcome head, on the finished dynamics' cached traces.

    The dynamics stop at their own best point, which needn't be the heads'. Every batch also holds
    notable steps, weighted to their true share, so one goal in a long record is still learned.
    """

    def __init__(
        self, network: Network, frame: Frame, record: Record, rng: np.random.Generator
    ) -> None:
        self.network, self.frame, self.record, self.rng = network, frame, record, rng
        self.density = True
        """Which of the two heads is being trained."""
        first, length = record.tiles(128 + 8 * frame.lags, _CACHED_STEPS, rng, notable=128)
        windows = record.windows(frame, first, length, 0 * first)
        with torch.no_grad():
            trace = Dynamics(network).observe(windows.sequences)[0]
        valid = windows.valid.T.ravel()
        self.trace = Trace(*(part[:, valid] for part in trace))
        self.change = time_major(windows.sequences.change)[valid]
        self.steps = windows.steps.T.ravel()[valid]
        notable = record.notable[self.steps]
        share = record.notable.mean()
        strata = (~notable, _READOUT_BATCH, 1 - share), (notable, _NOTABLE_BATCH, share)
        self.strata = [(np.flatnonzero(own), *rest) for own, *rest in strata if own.any()]

    def loss(self, progress: float) -> Tensor:
        rows, weights = self._join([self.rng.choice(own, count) for own, count, _ in self.strata])
        return self._loss(rows, self.record.trains_on(self.steps[rows]) * weights).sum()

    def score(self) -> Tensor:
        rows, weights = self._join([own for own, _, _ in self.strata])
        steps = self.steps[rows]
        held = self.record.validates_on(steps)
        if not self.density:  # a scarce step stands for itself, not for the other folds too
            held = np.where(self.record.scarce[steps], held.mean(), held)
        needed = held.any(0)
        return self._loss(rows[needed], (held * weights)[:, needed])

    def _join(self, samples: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """One sample from each stratum as one batch, with weights that restore the true shares."""
        shares = [share / len(rows) for rows, (*_, share) in zip(samples, self.strata, strict=True)]
        return np.concatenate(samples), np.repeat(shares, [len(rows) for rows in samples])

    def _loss(self, rows: np.ndarray, weights: np.ndarray) -> Tensor:
        index = torch.from_numpy(rows)
        trace = Trace(*(part.index_select(1, index) for part in self.trace))
        dynamics, change = Dynamics(self.network), self.change[index]
        if self.density:
            return density_loss(dynamics, trace, change, _tensor(weights))
        outcomes = _outcomes(self.record, self.frame, self.steps[rows])
        return outcome_loss(dynamics, trace, change, *outcomes, _tensor(weights))


def _outcomes(
    record: Record, frame: Frame, steps: np.ndarray
) -> tuple[Tensor | None, Tensor | None]:
    """The normalised rewards and the terminations at `steps`, or None where they never vary."""
    rewards, scales = record.rollouts.flat_rewards, frame.scales
    return (
        _tensor(scales.normalise_rewards(rewards[steps]))
        if rewards is not None and scales.rewards_vary
        else None,
        _tensor(record.terminal[steps]) if record.terminates else None,
    )


def _split(weights: Tensor, warm: Tensor) -> Tensor:
    """Two groups along a new second axis: steps that know all their lags, and the rest."""
    return torch.stack([weights * warm, weights * (1 - warm)], 1)


def _tensor(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values.astype(np.float32))
