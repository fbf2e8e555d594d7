"""Frequent, brief refits of one model while its data grows."""

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from worldmodel.common.devices import Device, require_device
from worldmodel.common.notices import DataWarning
from worldmodel.common.randomness import torch_generator
from worldmodel.cores import CoreSettings
from worldmodel.data.rollouts import Rollouts
from worldmodel.fitting.calibration import calibrate
from worldmodel.fitting.closed_loop import ClosedLoop
from worldmodel.fitting.dataset import Dataset
from worldmodel.fitting.effort import resolve
from worldmodel.fitting.fit import assemble
from worldmodel.fitting.initial import begin
from worldmodel.fitting.losses import RunningLog, density_loss, outcome_loss, weighted_mean
from worldmodel.fitting.measure import measure_scales
from worldmodel.fitting.memory import Memory
from worldmodel.fitting.soap import Soap
from worldmodel.fitting.warm_start import carry_over
from worldmodel.model.counts import Counts
from worldmodel.model.model import WorldModel
from worldmodel.model.network import Dynamics, Network, State
from worldmodel.model.preprocessor import Preprocessor
from worldmodel.model.trace import Trace

_SHARED: dict[str, Any] = {"learning_rate": 0.012, "holdout": 0.0}
_OBSERVED = _SHARED | {"horizon": 1, "context": 1, "batch": 128, "lags": 0}
_HIDDEN = _SHARED | {"horizon": 4, "context": 4, "batch": 48}
_PRIOR, _PRIOR_LIMITS = 0.03, (0.05, 0.3)
"""For each column that varies, since each offers more to memorise while episodes are few."""
_CATCH_UP = 100, 1000
"""The least and the most further updates of a network that begins afresh."""

_STREAMS_PER_ROW = 4
_STREAM_STEPS = 16
_RECENT_STEPS, _RECENT_SHARE = 1000, 0.2
_NOTABLE_ROWS, _NOTABLE_POOL = 8, 64
_LEAD_UP = 32
"""The most steps that the core reads ahead of a notable one, and the updates that a pool serves."""
_DENSITY_EVERY = 3


class OnlineFit:
    """Each refit goes on from the last one's weights and optimiser, for a given number of updates.

    `settings` are fields of `FitSettings` or `Architecture`.
    """

    def __init__(self, core: CoreSettings, settings: dict[str, Any], device: Device) -> None:
        self.core, self.settings, self.device = core, settings, require_device(device)
        self.model: WorldModel | None = None
        self.optimiser: list[Tensor] = []
        """With `model`, this is all that one refit hands to the next."""

    def update(
        self, rollouts: Rollouts, updates: int, memory: Memory, rng: np.random.Generator
    ) -> WorldModel:
        """A new model of all the data so far, which needs this `memory`."""
        observed = not memory.steps and self.settings.get("feedback", True)
        varying = np.count_nonzero(np.ptp(rollouts.flat_observations, axis=0))
        prior = float(np.clip(_PRIOR * varying, *_PRIOR_LIMITS))
        usual = {"updates": updates, "lags": memory.lags, "prior": prior}
        usual |= _OBSERVED if observed else _HIDDEN
        training, architecture = resolve("normal", rollouts.steps, usual | self.settings)
        dataset = Dataset(rollouts, architecture.members, training.holdout)
        scales, carried, updates = measure_scales(dataset), None, training.updates
        if self.model is not None and self.model.architecture == architecture:
            with warnings.catch_warnings(action="ignore", category=DataWarning):
                carried = carry_over(self.model, dataset, scales, rng)
        preprocessor, network = carried or begin(
            dataset, scales, self.core, architecture, 0, rng, memory.steps
        )
        preprocessor, network = replace(preprocessor, device=self.device), network.to(self.device)
        optimiser = Soap(network.parameters(), momentum=0.9)
        if carried:
            for ours, kept in zip(optimiser.state(), self.optimiser, strict=True):
                ours.copy_(kept)
        if "updates" not in self.settings:
            if observed and Counts.of(rollouts):  # the network only guesses what was never tried
                updates = 1 + updates // 8
            elif not carried:
                updates += int(np.clip(rollouts.steps // 4, *_CATCH_UP))

        network.outcome.usual_bonus.fill_(dataset.terminal_bonus(preprocessor))
        objective: OneStep | ClosedLoop
        if observed and training.context == training.horizon == 1:
            objective = OneStep(network, preprocessor, dataset, training.batch, rng)
        else:
            objective = ClosedLoop(network, preprocessor, dataset, training, rng, memory.steps)
        network.train()
        for done in range(updates):
            if math.isfinite(optimiser.backward(objective.loss(1.0))):
                share = min(1 - 0.9 * done / updates, (int(optimiser.updates) + 1) / 20)
                optimiser.step(
                    training.learning_rate * share, prior=training.prior / dataset.values
                )
        network.eval()
        self.optimiser = optimiser.state()
        self.model = assemble(
            dataset, self.core, architecture, preprocessor, network, rng, memory.steps
        )
        return self.model

    def calibrated(self, rollouts: Rollouts, rng: np.random.Generator) -> WorldModel:
        """The model, with intervals that hold its multi-step errors on the data so far."""
        assert self.model is not None
        dataset, (usual, _) = (
            Dataset(rollouts, self.model.network.members, 0),
            resolve("quick", rollouts.steps, {}),
        )
        return replace(self.model, calibration=calibrate(self.model, dataset, usual, rng))


class OneStep:
    """Single steps, which is all that a fully observed system needs.

    Each member draws its own rows, from streams that walk along the episodes and carry the core's
    state. The error is absolute and not squared, so that a few impacts don't take all the effort.
    A few rows are notable steps, weighted to their true share, so one goal is still learned.
    """

    def __init__(
        self,
        network: Network,
        preprocessor: Preprocessor,
        dataset: Dataset,
        batch: int,
        rng: np.random.Generator,
    ) -> None:
        self.network, self.preprocessor, self.dataset = network, preprocessor, dataset
        self.rng, self.generator, self.done = rng, torch_generator(rng), 0
        self.notable = np.flatnonzero(dataset.notable)
        self.positions = self._anywhere((_STREAMS_PER_ROW, network.members, batch))
        self.ages = np.zeros_like(self.positions)
        self.carried: dict[int, Tensor] = {}
        self.logs = RunningLog(), RunningLog()

    def loss(self, progress: float) -> Tensor:
        network, floats, dataset = self.network, self.preprocessor.floats, self.dataset
        network.core.adapt()
        stream, self.done = self.done % _STREAMS_PER_ROW, self.done + 1
        dynamics = Dynamics(network)
        steps, ages, weights = self._rows(stream)
        if len(self.notable):
            front = np.s_[:, :_NOTABLE_ROWS]
            steps[front], ages[front], led_up = self._notable_rows(dynamics, steps[front].shape)
            weights[front] = len(self.notable) / dataset.steps * steps.shape[1] / _NOTABLE_ROWS
        members = np.arange(len(steps))
        weights = floats(weights * dataset.trains_on(steps)[members, members])
        sequences = dataset.windows(self.preprocessor, steps.ravel(), 1, ages.ravel()).sequences
        history, action, change = (part[:, 0].unflatten(0, steps.shape) for part in sequences)

        core = dynamics.start(history).core
        if stream in self.carried:
            cold = floats(ages == 0).view(*ages.shape, *[1] * (core.ndim - 2)) > 0
            core = core.where(cold, self.carried[stream])
        if len(self.notable):
            core = torch.cat([led_up, core[:, _NOTABLE_ROWS:]], 1)
        trace, after = dynamics.predict(State(history, core), action)
        self.carried[stream] = after.detach().nan_to_num(0, 0, 0)

        errors = trace.mean - change
        sizes = (errors.square() + (0.01 * network.residual).square()).sqrt()
        loss = weighted_mean(
            (weighted_mean(sizes.mT, weights[:, None]) + 1e-7).log(), network.moves
        )
        outcomes = dataset.outcomes(self.preprocessor, steps)
        loss = loss + outcome_loss(dynamics, trace, change, *outcomes, weights, logs=self.logs)
        if self.done % _DENSITY_EVERY == 1:
            settled = Trace(*(part.detach() for part in trace))
            loss = loss + density_loss(dynamics, settled, change, weights)
        squares = errors.detach().square() @ network.moves
        surprising = squares > 9 * squares.mean(1, keepdim=True)
        inputs = dynamics.encode(trace.features)
        return loss.sum() + network.core.regulariser(inputs, core, surprising, self.generator)

    def _rows(self, stream: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The steps `(E, B)` of a stream, how long it has run, and their weights. It moves on."""
        dataset, steps, ages = self.dataset, self.positions[stream].copy(), self.ages[stream].copy()
        jumps = self.rng.random(steps.shape) < 1 / _STREAM_STEPS
        jumps |= steps + 1 == dataset.steps
        self.positions[stream] = np.where(jumps, self._anywhere(steps.shape), steps + 1)
        self.ages[stream] = np.where(
            jumps | (dataset.age(self.positions[stream]) == 0), 0, ages + 1
        )
        return steps, ages, 1.0 - dataset.notable[steps]

    @torch.no_grad()
    def _notable_rows(
        self, dynamics: Dynamics, shape: tuple[int, ...]
    ) -> tuple[np.ndarray, np.ndarray, Tensor]:
        """Notable steps, how many steps the core has read ahead of each, and its state.

        The core is as warm as a stream's. If it were cold for these steps alone, the model would
        learn that only a cold core sees a termination, and so imagine none.
        """
        if self.done % _LEAD_UP == 1:
            steps = self.rng.choice(self.notable, _NOTABLE_POOL)
            ages = self.rng.geometric(1 / _STREAM_STEPS, len(steps)) - 1
            ages = np.minimum(ages, self.dataset.age(steps)).clip(max=_LEAD_UP)
            windows = self.dataset.windows(self.preprocessor, steps - ages, _LEAD_UP, 0 * ages)
            cores = torch.stack(dynamics.observe(windows.sequences)[2], 1)
            self.pool = steps, ages, cores[:, ages, np.arange(len(steps))].nan_to_num(0, 0, 0)
        (steps, ages, cores), picked = self.pool, self.rng.integers(_NOTABLE_POOL, size=shape)
        return steps[picked], ages[picked], cores[np.arange(len(picked))[:, None], picked]

    def _anywhere(self, shape: tuple[int, ...]) -> np.ndarray:
        """Random steps, with more of the newest, which show where the policy now goes."""
        steps = self.dataset.steps
        spans = np.where(self.rng.random(shape) < _RECENT_SHARE, min(_RECENT_STEPS, steps), steps)
        return steps - 1 - self.rng.integers(spans)
