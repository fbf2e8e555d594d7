"""How small perturbations grow, in the core alone and in the closed loop. All in float64."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from worldmodel.analysis.replay import Replay
from worldmodel.analysis.samples import in_float64
from worldmodel.cores import Core, RouterCore
from worldmodel.errors import InputError
from worldmodel.model.network import State

DELTA = 1e-6
ROUNDING_FLOOR = 1e-8
"""Below this ratio, a perturbation that began at `DELTA` is mostly rounding error."""


@torch.no_grad()
def perturbation_growth(
    core: Core,
    inputs: Tensor,
    states: Tensor,
    forced: bool = False,
    delta: float = DELTA,
    seed: int = 0,
) -> np.ndarray:
    """`δₙ/δ₀` `(E, B, T + 1)` in the Euclidean norm, for pairs of states that start `delta` apart.

    Both get the same `inputs` `(E, B, T, input size)`, and the first starts at `states`
    `(E, B, ...)`. With `forced`, a router's second state takes the first one's mixing weights.
    """
    core, inputs, first = in_float64(core), inputs.double(), states.double()
    nudge = torch.from_numpy(np.random.default_rng(seed).normal(size=first.shape))
    second = first + nudge * delta / _lengths(nudge).view(*nudge.shape[:2], *[1] * (nudge.ndim - 2))
    router = core if forced and isinstance(core, RouterCore) else None
    if forced and router is None:
        raise InputError("Only a router core has routing to force. Use forced=False.")
    # One buffer that is refilled, since binding anew would redo the weights' SVDs at every step.
    routing = first.new_zeros(*first.shape[:2], int(router.active) if router else 0)
    drive, step = router.bind(routing) if router else core.bind()
    gaps = [_lengths(second - first)]
    for given in inputs.unbind(2):
        if router:
            routing.copy_(router.route(given, first))
        driven = drive(given)
        first, second = step(driven, first)[1], step(driven, second)[1]
        gaps.append(_lengths(second - first))
    ratios = torch.stack(gaps, -1) / gaps[0].unsqueeze(-1)
    ratios[..., 0] = 1  # also where a state is so large that it swallowed the nudge
    return ratios.numpy()


def closed_loop_growth(replay: Replay, steps: int) -> np.ndarray:
    """`δₙ/δ₀` `(runs, steps + 1)` of the normalised observation, with the mean fed back.

    A run's entries are NaN after it terminates or reaches the output box.
    """
    size, over = replay.model.network.size, np.zeros(len(replay.start.history[0]), bool)
    ratios = [np.ones(len(over))]
    for state, terminated, failed in _pairs(replay, steps):
        first, second = state.history[0, :, :size].chunk(2)
        over |= failed
        ratios.append(np.where(over, np.nan, (second - first).norm(dim=-1).numpy() / DELTA))
        over |= terminated
    return np.stack(ratios, 1)


def lyapunov_exponent(replay: Replay, steps: int) -> float:
    """The closed loop's largest exponent, in nats a step, with the mean fed back.

    This is Benettin's method on the whole state: the history and every member's core. The first
    fifth of the steps only turns the perturbation to its fastest direction. A run that terminates
    or reaches the output box restarts, and keeps that direction.
    """
    total, count = 0.0, 0
    for step, (state, terminated, failed) in enumerate(_pairs(replay, steps)):
        # The members share one history. Rounding must not part them, as nothing would rejoin them.
        halves = state.history[:1].chunk(2, 1), state.core.chunk(2, 1)
        gaps = [(second - first).nan_to_num(0, 0, 0) for first, second in halves]
        length = sum(_lengths(gap).square().sum(0) for gap in gaps) ** 0.5
        lost = torch.from_numpy(failed) | (length == 0)
        if step >= steps // 5:
            total += float((length[~lost] / DELTA).log().sum())
            count += int((~lost).sum())
        if lost.any():
            gaps[0][:, lost], gaps[1][:, lost] = _nudge(replay)[lost], 0
        scale = torch.where(lost, 1, DELTA / length)
        replay.restart(state, terminated | failed)
        for part, (first, _), gap in zip(state, halves, gaps, strict=True):
            part[:] = torch.cat([first, first + gap * scale.view(-1, *[1] * (gap.ndim - 2))], 1)
    return total / count if count else np.nan


def _pairs(replay: Replay, steps: int) -> Iterator[tuple[State, np.ndarray, np.ndarray]]:
    """Each run beside a nudged twin, in one batch. Also which runs terminated, and which failed."""
    model, (history, core) = replay.model, replay.start
    runs, scales = history.shape[1], model.frame.scales
    twins = State(torch.cat([history, history + _nudge(replay)], 1), torch.cat([core, core], 1))
    actions = (action.repeat(2, 1) for action in replay.actions(steps))
    for state, trace, change in model.run(replay.dynamics, twins, actions, None):
        flat = scales.denormalise(state.history.numpy()[0, :runs, : model.network.size])
        yield state, replay.terminated(trace, change)[:runs], model.on_box(flat)


def _nudge(replay: Replay) -> Tensor:
    """`(runs, history size)`: a step of `DELTA` in the observation's moving columns."""
    moves = replay.model.frame.scales.moves
    nudge = np.zeros(replay.start.history.shape[1:])
    nudge[:, : len(moves)] = replay.rng.normal(size=(len(nudge), len(moves))) * moves
    return DELTA * torch.nn.functional.normalize(torch.from_numpy(nudge), dim=-1)


def _lengths(values: Tensor) -> Tensor:
    """The Euclidean norms `(E, B)` of `(E, B, ...)`."""
    return values.flatten(2).norm(dim=-1)
