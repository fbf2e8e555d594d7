"""The first stage of a fit without feedback, which trains on long runs from a context."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from worldmodel.fitting.dataset import Dataset
from worldmodel.fitting.effort import FitSettings
from worldmodel.fitting.losses import log_error
from worldmodel.fitting.missing import impute
from worldmodel.fitting.trainer import Objective
from worldmodel.model.network import Network, time_major
from worldmodel.model.preprocessor import Preprocessor

_VALIDATION_RUNS = 24
_SHORT_CONTEXTS = 0.1
_PHASES = (4, 32)
"""The steps between these have their own mean error, so that the start's can't hide the rest's."""


class Runs(NamedTuple):
    """B runs of T steps."""

    history: Tensor  # (B, history size), at the start
    inputs: Tensor  # (B, T, A)
    truth: Tensor  # (B, T, D)
    steps: np.ndarray  # (B, T)
    valid: np.ndarray  # (B, T)
    group: np.ndarray  # (B, T)


class FreeRun(Objective):
    """The error of the predicted observations, given the context and the inputs alone."""

    def __init__(
        self,
        network: Network,
        preprocessor: Preprocessor,
        dataset: Dataset,
        settings: FitSettings,
        rng: np.random.Generator,
    ) -> None:
        self.network, self.preprocessor, self.dataset = network, preprocessor, dataset
        self.rng, self.horizon = rng, min(settings.horizon, dataset.usual_length())
        self.batch = settings.batch
        held = dataset.held_out(_VALIDATION_RUNS, rng)
        first = held - np.minimum(rng.integers(self.horizon, size=len(held)), dataset.age(held))
        self.validation = first, dataset.age(first)

    def runs(self, first: np.ndarray, age: np.ndarray) -> Runs:
        """Runs from each `first` step, whose context is `age` steps long."""
        dataset, floats, scales = self.dataset, self.preprocessor.floats, self.preprocessor.scales
        history = dataset.windows(self.preprocessor, first, 0, age).sequences.history[:, 0]
        observations, inputs = dataset.raw(first, self.horizon)
        steps, valid = dataset.following(first, self.horizon)
        phase = np.digitize(np.arange(self.horizon), _PHASES)
        group = np.where((age < self.preprocessor.lags)[:, None], len(_PHASES) + 1, phase)
        truth = floats(scales.normalise(observations[:, 1:]))
        return Runs(history, floats(scales.normalise_actions(inputs)), truth, steps, valid, group)

    def loss(self, progress: float) -> Tensor:
        dataset, rng = self.dataset, self.rng
        # Runs may start ahead of their episode, so that its first steps get their share.
        first = rng.integers(dataset.steps, size=self.batch)
        first -= np.minimum(
            rng.integers(self.horizon // 2 + 1, size=self.batch), dataset.age(first)
        )
        short = rng.integers(self.preprocessor.lags + 1, size=self.batch)
        age = np.where(rng.random(self.batch) < _SHORT_CONTEXTS, short, self.preprocessor.lags)
        runs = self.runs(first, np.minimum(age, dataset.age(first)))
        return self._error(runs, dataset.trains_on(runs.steps)).sum()

    def score(self) -> Tensor:
        impute(self.network, self.preprocessor, self.dataset)
        runs = self.runs(*self.validation)
        return self._error(runs, self.dataset.validates_on(runs.steps))

    def _error(self, runs: Runs, counts: np.ndarray) -> Tensor:
        network = self.network
        state = network.from_context(runs.history.expand(network.members, -1, -1))
        inputs = time_major(runs.inputs).expand(network.members, -1, -1)
        errors = network.core.sequence(inputs, state)[..., : network.size] - time_major(runs.truth)
        groups = np.equal.outer(np.arange(len(_PHASES) + 2), runs.group.T.ravel())
        weights = (counts & runs.valid).mT.reshape(len(counts), 1, -1) & groups
        floats = self.preprocessor.floats
        measured = self.dataset.mask(self.preprocessor, runs.steps.T.reshape(-1, 1))
        return log_error(
            errors.unsqueeze(2), floats(weights).unsqueeze(-1), network.moves, measured
        )
