"""The first stage of fitting, which trains the whole network on multi-step predictions."""

import numpy as np
import torch
from torch import Tensor

from worldmodel.common.randomness import torch_generator
from worldmodel.fitting.dataset import Dataset, Windows, stretch
from worldmodel.fitting.effort import FitSettings
from worldmodel.fitting.losses import calibration, density_loss, log_error, outcome_loss
from worldmodel.fitting.missing import impute
from worldmodel.fitting.trainer import Objective
from worldmodel.model.network import Dynamics, Network, State, time_major
from worldmodel.model.preprocessor import Preprocessor
from worldmodel.model.trace import Trace

_STREAMS_PER_ROW = 8
_VALIDATION_WINDOWS = 32
_DENSITY_CHECK_STEPS = 2048


class ClosedLoop(Objective):
    """Reads a few real steps, then predicts on from its own output, over a growing horizon.

    The windows come from streams that walk along the episodes and carry the core's state from one
    update to the next. The core therefore trains on the states that long use gives it, without
    the cost of a long warm-up. Now and then a stream jumps elsewhere and starts cold.

    If the core has to carry `memory` steps, the real part of a window spans them, so that the
    observation, the reward and the termination all teach it what to keep.
    """

    def __init__(
        self,
        network: Network,
        preprocessor: Preprocessor,
        dataset: Dataset,
        settings: FitSettings,
        rng: np.random.Generator,
        memory: int = 0,
    ) -> None:
        self.network, self.preprocessor, self.dataset, self.rng = (
            network,
            preprocessor,
            dataset,
            rng,
        )
        length, batch, context = dataset.usual_length(), settings.batch, settings.context
        self.batch, self.context = batch, min(context, max(length // 4, 1))
        self.horizon = min(settings.horizon, length - self.context + 1)
        self.length = length
        self.memory = memory if memory > preprocessor.lags else 0
        self.context = max(self.context, min(2 * self.memory, length))
        self.positions = rng.integers(dataset.steps, size=batch * _STREAMS_PER_ROW)
        self.ages = np.zeros_like(self.positions)
        with torch.no_grad():
            cold = dataset.windows(preprocessor, self.positions, 0, self.ages).sequences.history[
                :, 0
            ]
            self.carried = Dynamics(network).start(cold).core.clone()

        self.warm_up = min(
            preprocessor.lags + 2 * context, max(length // 4, preprocessor.lags + 1), length
        )
        held = dataset.held_out(_VALIDATION_WINDOWS, rng)
        back = max(self.warm_up - 1, self.memory) + rng.integers(self.horizon, size=len(held))
        self.checked = held - np.minimum(back, dataset.age(held))
        self.validation = self._validation()

    def _validation(self) -> Windows:
        length = max(self.warm_up - 1, 2 * self.memory) + self.horizon
        length = min(length, int(self.dataset.rollouts.lengths.max()))
        return self.dataset.windows(self.preprocessor, self.checked, length, 0 * self.checked)

    def state(self) -> list[Tensor]:
        return [torch.from_numpy(self.positions), torch.from_numpy(self.ages), self.carried]

    def loss(self, progress: float) -> Tensor:
        self.network.core.adapt()
        least = min(self.dataset.gap, self.horizon)  # a run has to reach the next reading
        horizon = round(least * (self.horizon / least) ** min(1.0, 1.2 * progress))
        short = self.rng.random() < 0.15  # so that a closed loop sometimes follows a cold start
        context = int(self.rng.integers(self.context)) + 1 if short else self.context
        horizon = min(horizon, self.length - context + 1)
        rows = self.rng.choice(len(self.positions), self.batch, replace=False)
        ages = self.ages[rows]
        windows = self.dataset.windows(
            self.preprocessor, self.positions[rows], context + horizon - 1, ages
        )
        seen = windows.sequences.between(0, context)

        dynamics = Dynamics(self.network)
        fresh = torch.from_numpy(np.flatnonzero(ages == 0)).to(self.preprocessor.device)
        cold = dynamics.start(seen.history[fresh, 0]).core
        trace, inputs, states = dynamics.observe(
            seen, self.carried[:, rows].index_copy(1, fresh, cold)
        )
        self._move_on(rows, context, states[-1].detach())

        usable = self.preprocessor.floats(
            self.dataset.trains_on(windows.steps) & windows.valid
        )  # (E, B, T)
        warm = self.preprocessor.floats(
            ages[:, None] + np.arange(context) >= self.preprocessor.lags
        )  # (B, context)
        weights = usable[..., :context].mT.flatten(1)
        change, moves = time_major(seen.change), self.network.moves
        errors = trace.mean - change
        groups = _split(weights, time_major(warm))
        steps = windows.steps[:, :context].T.ravel()
        measured = self._mask(steps[:, None], both=True)
        loss = log_error(errors.unsqueeze(2), groups.unsqueeze(-1), moves, measured)
        loss = loss + density_loss(dynamics, trace, change, weights, self._mask(steps, both=True))
        outcomes = self.dataset.outcomes(self.preprocessor, steps)
        weights = weights * self._recalled(ages[:, None] + np.arange(context), steps)
        loss = loss + outcome_loss(dynamics, trace, change, *outcomes, weights, self.memory > 0)
        if horizon > 1:
            drift = self._drift(dynamics, windows, context, trace, states[-1])
            groups = _split(usable[..., context:], warm[:, -1:])
            loss = loss + log_error(drift, groups, moves, self._mask(windows.steps[:, context:]))

        squares = errors.detach().square() @ moves
        surprising = squares > 9 * squares.mean(1, keepdim=True)
        before = torch.cat(states[:-1], 1)
        return loss.sum() + self.network.core.regulariser(
            inputs, before, surprising, torch_generator(self.rng)
        )

    def score(self) -> Tensor:
        if self.dataset.missing is not None:
            impute(self.network, self.preprocessor, self.dataset)
            self.validation = self._validation()
        windows, context, moves = self.validation, self.warm_up, self.network.moves
        dynamics = Dynamics(self.network)
        usable = self.preprocessor.floats(self.dataset.validates_on(windows.steps) & windows.valid)
        trace, _, states = dynamics.observe(windows.sequences)
        settled = usable * self.preprocessor.floats(
            np.arange(usable.shape[-1]) >= self.preprocessor.lags
        )
        weights, change = settled.mT.flatten(1), time_major(windows.sequences.change)
        steps, errors = windows.steps.T.ravel(), (trace.mean - change).unsqueeze(2)
        score = log_error(
            errors, weights[:, None, :, None], moves, self._mask(steps[:, None], True)
        )
        rows = weights.argsort(dim=1, descending=True, stable=True)[:, :_DENSITY_CHECK_STEPS]
        rows = rows[:, : max(int((weights > 0).sum(1).max()), 1)]
        own = trace.own_rows(rows), change[rows], weights.gather(1, rows)
        measured = self._mask(steps, both=True)
        score = score + calibration(dynamics, *own, None if measured is None else measured[rows])[0]
        if usable.shape[-1] > context:
            drift = self._drift(dynamics, windows, context, trace, states[context])
            measured = self._mask(windows.steps[:, context:])
            score = score + 2 * log_error(drift, usable[:, None, :, context:], moves, measured)
        if self.memory:  # otherwise the outcomes' own stage can learn them, whatever the core holds
            weights = weights * self._recalled(np.indices(windows.steps.shape)[1], steps)
            outcomes = self.dataset.outcomes(self.preprocessor, steps)
            score = score + outcome_loss(dynamics, trace, change, *outcomes, weights, even=True)
        return score / 4

    def _mask(self, steps: np.ndarray, both: bool = False) -> Tensor | None:
        return self.dataset.mask(self.preprocessor, steps, both)

    def _recalled(self, seen: np.ndarray, steps: np.ndarray) -> Tensor:
        """Which `(T·B,)` steps have all the past that matters, if the core has `seen` `(B, T)`."""
        needed = np.minimum(self.memory, self.dataset.age(steps))
        return self.preprocessor.floats(seen.T.ravel() >= needed)

    def _drift(
        self, dynamics: Dynamics, windows: Windows, context: int, trace: Trace, core: Tensor
    ) -> Tensor:
        """The errors `(E, B, H, D)` of a closed loop from the context's last prediction on."""
        history, actions, _ = windows.sequences
        last, members = context - 1, self.network.members
        mean = trace.mean.unflatten(1, (-1, len(history)))[:, last]
        now, action = (values[:, last].expand(members, -1, -1) for values in (history, actions))
        start = State(dynamics.advance(now, action, mean), core)
        predicted = dynamics.roll(start, actions[:, context:])
        return predicted - history[:, context + 1 :, : self.network.size]

    def _move_on(self, rows: np.ndarray, steps: int, core: Tensor) -> None:
        """Advance the streams. One that reaches its episode's end begins the next episode."""
        dataset = self.dataset
        self.carried[:, rows] = core.nan_to_num(0, 0, 0)
        end = dataset.ends[dataset.rollouts.episode_of(self.positions[rows])]
        position = np.minimum(self.positions[rows] + steps, end)
        jumps = self.rng.random(len(rows)) < steps / stretch(
            max(self.preprocessor.lags, self.memory)
        )
        elsewhere = self.rng.integers(dataset.steps, size=len(rows))
        self.positions[rows] = np.where(jumps, elsewhere, position % dataset.steps)
        self.ages[rows] = np.where(jumps | (position == end), 0, self.ages[rows] + steps)


def _split(weights: Tensor, warm: Tensor) -> Tensor:
    """Two groups along a new second axis: steps that know all their lags, and the rest."""
    return torch.stack([weights * warm, weights * (1 - warm)], 1)
