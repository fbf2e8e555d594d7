"""One stage of optimisation, with held-out early stopping for each member of the ensemble."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from worldmodel.common.errors import InputError
from worldmodel.fitting.dataset import Dataset
from worldmodel.fitting.effort import FitSettings
from worldmodel.fitting.soap import Soap

_CHECKS = 20
_PATIENCE = 7
_COOLDOWN = 0.15
_WARMUP_UPDATES = 20
_TOLERANCE = 0.003
"""Held-out scores, in nats, that differ by less than this are a tie."""
_SKIPS, _RECOVERIES = 5, 4


class Objective(ABC):
    """What a stage minimises."""

    dataset: Dataset
    rng: np.random.Generator

    @abstractmethod
    def loss(self, progress: float) -> Tensor:
        """The loss on a new batch, at `progress` from 0 to 1 through training."""

    @abstractmethod
    def score(self) -> Tensor:
        """Each member's held-out loss, `(E,)`."""

    def state(self) -> list[Tensor]:
        """Every tensor that `loss` changes, outside the network."""
        return []

    def finish(self) -> None:  # noqa: B027
        """Called once the weights are final."""


@dataclass
class Progress:
    """How far training has come."""

    end: int
    done: int = 0
    usual_norm: float | None = None
    stale: int = 0
    """Checks since any member last improved."""
    skipped: int = 0
    """Updates in a row whose gradient was not finite."""
    recoveries: int = 0


class Trainer:
    """Trains, and leaves each member with the weights that scored best.

    The first weights compete too. The learning rate falls to zero. Once no member improves any
    more, a short cooldown takes the place of the remaining updates.
    """

    @torch.no_grad()
    def __init__(self, part: nn.Module, objective: Objective, settings: FitSettings) -> None:
        self.parameters = list(part.parameters())
        self.objective, self.settings = objective, settings
        self.optimiser = Soap(self.parameters)
        self.progress = Progress(settings.updates)
        self.best = [parameter.clone() for parameter in self.parameters]
        self.first = objective.score().nan_to_num(torch.inf, torch.inf)
        self.scores = self.first.clone()

    def state(self) -> list[Tensor]:
        """Every tensor that the remaining updates depend on, outside the network."""
        own = [self.first, self.scores, *self.best]
        return own + self.optimiser.state() + self.objective.state()

    @torch.enable_grad()
    def update(self) -> tuple[float, float | None]:
        """Take one step. Gives the loss, and the mean held-out score if one was due."""
        now, settings = self.progress, self.settings
        updates, cooldown = settings.updates, max(round(_COOLDOWN * settings.updates), 1)
        loss = self.objective.loss(now.done / updates)
        norm, limit = self.optimiser.backward(loss), 2 * (now.usual_norm or math.inf)
        remaining = min(1 - now.done / updates, (now.end - now.done) / cooldown)
        now.done += 1
        if math.isfinite(norm) and loss.isfinite():
            now.usual_norm = min(0.45 * limit + 0.1 * min(norm, limit), 10 * norm + 1e-3)
            now.skipped = 0
            share = remaining * min(now.done / _WARMUP_UPDATES, 1) / 2**now.recoveries
            prior = settings.prior / self.objective.dataset.values
            scale = limit / norm if norm > limit else 1.0
            self.optimiser.step(settings.learning_rate * share, scale, prior)
        else:
            self._skip()
        due = now.done % max(updates // _CHECKS, 10) == 0 or now.done == now.end
        score = self._check() if due else None
        if now.stale >= _PATIENCE:
            now.end = min(now.end, now.done + cooldown)
        return loss.item(), score

    def finish(self) -> None:
        self._restore()
        self.objective.finish()

    def _skip(self) -> None:
        """Drop a gradient that is not finite. If they keep coming, go back and slow down."""
        now = self.progress
        now.skipped += 1
        if now.skipped < _SKIPS:
            return
        if now.recoveries == _RECOVERIES:
            raise InputError(
                f"Fitting stopped at update {now.done}: the loss or its gradient is not finite, "
                "even at a much lower learning rate. Use a core with a guarantee, or a shorter "
                "horizon."
            )
        self._restore()
        self.optimiser = Soap(self.parameters)
        now.skipped, now.recoveries = 0, now.recoveries + 1

    @torch.no_grad()
    def _check(self) -> float:
        scores, now = self.objective.score(), self.progress
        now.stale = 0 if (scores < self.scores - _TOLERANCE).any() else now.stale + 1
        # Later weights win a near tie, since a score on few steps is noisy. The first ones, which
        # are the linear model or a warm start, have to be beaten outright.
        keep = (scores < self.scores + 5 * _TOLERANCE) & (scores < self.first - _TOLERANCE)
        keep &= torch.cat([p.flatten(1) for p in self.parameters], 1).isfinite().all(1)
        self.scores.copy_(scores.fmin(self.scores))
        for saved, parameter in zip(self.best, self.parameters, strict=True):
            saved[keep] = parameter[keep]
        return float(scores.mean())

    @torch.no_grad()
    def _restore(self) -> None:
        for saved, parameter in zip(self.best, self.parameters, strict=True):
            parameter.copy_(saved)
            parameter.grad = None
