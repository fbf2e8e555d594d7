"""The optimisation loop, with held-out early stopping for each member of the ensemble."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor, nn

from worldmodel.fitting.soap import Soap

_CHECKS = 20
_PATIENCE = 7
_COOLDOWN = 0.15
_WARMUP_UPDATES = 20
_TOLERANCE = 0.003
"""Held-out scores, in nats, that differ by less than this are a tie."""


class Objective(Protocol):
    def loss(self, progress: float) -> Tensor:
        """The loss on a new batch, at `progress` from 0 to 1 through training."""

    def score(self) -> Tensor:
        """Each member's held-out loss, `(E,)`."""


Report = Callable[[int, float, float | None], None]
"""Told of each update's number and loss, and of the mean held-out score where one was taken."""


def descend(
    parameters: list[nn.Parameter],
    objective: Objective,
    updates: int,
    learning_rate: float,
    weight_decay: float,
    report: Report,
    keep_first: bool = True,
) -> None:
    """Train, and leave each member with the weights that scored best.

    The first weights compete too, unless `keep_first` is False because they have seen the
    held-out steps.

    The learning rate falls to zero. Once no member improves any more, a short cooldown takes the
    place of the remaining updates.
    """
    optimiser = Soap(parameters, weight_decay)
    best = _Best(parameters, objective, keep_first)
    interval = max(updates // _CHECKS, 10)
    cooldown = max(round(_COOLDOWN * updates), 1)
    end, done, usual_norm = updates, 0, float("inf")
    while done < end:
        loss = objective.loss(done / updates)
        loss.backward(inputs=parameters)
        norm = nn.utils.clip_grad_norm_(parameters, 2 * usual_norm, foreach=True).item()
        remaining = min(1 - done / updates, (end - done) / cooldown)
        done += 1
        if norm < float("inf"):  # false for NaN too: such a gradient never reaches the weights
            usual_norm = min(0.9 * usual_norm + 0.1 * min(norm, 2 * usual_norm), 10 * norm + 1e-3)
            optimiser.step(learning_rate * remaining * min(done / _WARMUP_UPDATES, 1))
        optimiser.clear()
        report(done, loss.item(), best.check() if done % interval == 0 or done == end else None)
        if best.stale >= _PATIENCE:
            end = min(end, done + cooldown)
    best.restore()


class _Best:
    """Each member's best weights so far."""

    @torch.no_grad()
    def __init__(
        self, parameters: list[nn.Parameter], objective: Objective, keep_first: bool
    ) -> None:
        self.parameters, self.objective = parameters, objective
        self.weights = [parameter.clone() for parameter in parameters]
        first = objective.score() if keep_first else torch.tensor(torch.inf)
        self.first = self.scores = first.nan_to_num(nan=torch.inf)
        self.stale = 0

    @torch.no_grad()
    def check(self) -> float:
        scores = self.objective.score()
        self.stale = 0 if (scores < self.scores - _TOLERANCE).any() else self.stale + 1
        # Later weights win a near tie, since a score on few steps is noisy. The first ones, which
        # are the linear model, have to be beaten outright.
        keep = (scores < self.scores + 5 * _TOLERANCE) & (scores < self.first - _TOLERANCE)
        self.scores = torch.fmin(scores, self.scores)
        for saved, parameter in zip(self.weights, self.parameters, strict=True):
            saved[keep] = parameter[keep]
        return float(scores.mean())

    @torch.no_grad()
    def restore(self) -> None:
        for saved, parameter in zip(self.weights, self.parameters, strict=True):
            parameter.copy_(saved)
