"""The terms of the loss. Each gives one value for each member, in nats for each column and step.

A squared error enters as half its logarithm, which is a Gaussian likelihood with the best
variance. It weighs every column and every horizon by its relative error, whatever its units.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from worldmodel.common.pieces import pieces
from worldmodel.model.network import Dynamics
from worldmodel.model.trace import Trace

_TINY = 1e-14
_PIECE_VALUES = 2**14
_WIDENINGS = (0.0, 0.15, 0.4, 0.8, 1.4, 2.2)


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """The mean over the last axis, or 0 where nothing has weight."""
    return (values * weights).sum(-1) / weights.sum(-1).clamp(min=1e-12)


def log_error(
    errors: Tensor,
    weights: Tensor,
    moves: Tensor,
    measured: Tensor | None = None,
    share: float = 0.03,
) -> Tensor:
    """Half the log of the mean squared error up to each horizon, averaged over horizons.

    `errors` is `(E, B, H, D)` and `weights` `(E, G, B, H)`: each of G groups of rows has its own
    mean, so that one group's large errors don't hide another's small ones. A column counts for
    less once its error is below `share` of the other columns', or it would take all the effort.
    Only errors that `measured` `(B, H, D)` marks with 1 count.
    """
    squares, counts = errors.square(), weights.sum(2).cumsum(2).unsqueeze(-1)  # (E, G, H, 1)
    if measured is not None:
        squares = squares * measured
        counts = torch.einsum("egbh,bhd->eghd", weights, measured).cumsum(2)
        moves = moves * (counts > 0)
    mse = torch.einsum("egbh,ebhd->eghd", weights, squares).cumsum(2) / counts.clamp(min=1) + _TINY
    typical = weighted_mean(mse.detach().log(), moves).exp().unsqueeze(-1)
    logs = weighted_mean((mse + share * typical).log(), moves)
    return weighted_mean(logs.flatten(1), weights.sum(2).flatten(1)) / 2


def density_loss(
    dynamics: Dynamics,
    trace: Trace,
    change: Tensor,
    weights: Tensor,
    measured: Tensor | None = None,
) -> Tensor:
    """The negative log-density of `(N, D)` changes where `measured`, under `(E, N)` weights."""
    moves = dynamics.network.moves
    nats = -dynamics.density(trace).log_density(
        change, moves if measured is None else moves * measured
    )
    return weighted_mean(nats, weights) / moves.sum().clamp(min=1)


def calibration(
    dynamics: Dynamics,
    trace: Trace,
    change: Tensor,
    weights: Tensor,
    measured: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The least `density_loss` that widening all scales by one factor gives, and the factor's log.

    Each member has its own `change` `(E, N, D)`. Errors on held-out steps exceed those on the steps
    trained on, most of all with little data.
    """
    moves = dynamics.network.moves
    widenings, densities = moves.new_tensor(_WIDENINGS), []
    for rows in pieces(weights.shape[1], _PIECE_VALUES // len(moves)):
        mixture = dynamics.density(trace.rows(rows))
        counted = moves if measured is None else moves * measured[:, rows]
        densities.append(mixture.log_density(change[:, rows], counted, widenings.view(-1, 1, 1, 1)))
    least, index = weighted_mean(-torch.cat(densities, -1), weights).min(0)
    return least / moves.sum().clamp(min=1), widenings[index]


class RunningLog:
    """The logarithm's gradient, taken at a running mean of its argument.

    The logarithm of a mean over a few rows counts most where the batch was easy. The usual case is
    then fitted exactly and the rare one given up, so that a landing is paid like a crash.
    """

    def __init__(self) -> None:
        self.level: Tensor | None = None

    def __call__(self, value: Tensor) -> Tensor:
        now = value.detach()
        self.level = now if self.level is None else self.level.lerp(now, 0.05).nan_to_num(1, 1)
        return value / self.level


def outcome_loss(
    dynamics: Dynamics,
    trace: Trace,
    change: Tensor,
    rewards: Tensor | None,
    terminal: Tensor | None,
    weights: Tensor,
    even: bool = False,
    logs: Sequence[Callable[[Tensor], Tensor]] = (torch.log, torch.log),
) -> Tensor:
    """The error in `(N,)` normalised rewards and terminations. None leaves that part out.

    With `even`, the other terms count for less once they are below the final rewards' error. A
    core that has yet to learn what to remember gets only a faint gradient, which they would drown.
    `logs` are taken of the final rewards' error and of the terminations'.
    """
    loss = weights.new_zeros(len(weights))
    if rewards is None and terminal is None:
        return loss
    predicted, logits, final = dynamics.outcome(trace, change)
    floor = torch.zeros_like(loss)
    if rewards is not None and terminal is not None:
        # These steps are few, so they get a higher floor and, as a rule, less weight.
        ending = weights * terminal
        squares = weighted_mean((final - rewards).square(), ending)
        loss = loss + logs[0](squares + 1e-3) / (2 if even else 8)
        if even:
            floor = squares.detach() * ending.sum(-1) / weights.sum(-1).clamp(min=1e-12)
    if rewards is not None:
        going = weights if terminal is None else weights * (1 - terminal)
        loss = (
            loss + (weighted_mean((predicted - rewards).square(), going) + floor + 1e-6).log() / 2
        )
    if terminal is not None:
        nats = F.binary_cross_entropy_with_logits(
            logits, terminal.expand_as(logits), reduction="none"
        )
        loss = loss + logs[1](weighted_mean(nats, weights) + floor + 1e-5) / 2
    return loss
