"""How small perturbations grow in the closed loop. All in float64."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from worldmodel.analysis.sensitivity import DELTA, lengths
from worldmodel.model.network import State
from worldmodel.validation.excitation import Excitation


def closed_loop_growth(excitation: Excitation, steps: int) -> np.ndarray:
    """`δₙ/δ₀` `(runs, steps + 1)` of the normalised observation, with the mean fed back.

    A run's entries are NaN after it terminates or reaches the output box.
    """
    size, over = excitation.model.network.size, np.zeros(len(excitation.start.history[0]), bool)
    ratios = [np.ones(len(over))]
    for state, terminated, failed in _pairs(excitation, steps):
        first, second = state.history[0, :, :size].chunk(2)
        over |= failed
        ratios.append(np.where(over, np.nan, (second - first).norm(dim=-1).numpy() / DELTA))
        over |= terminated
    return np.stack(ratios, 1)


def lyapunov_exponent(excitation: Excitation, steps: int) -> float:
    """The closed loop's largest exponent, in nats a step, with the mean fed back.

    This is Benettin's method on the whole state: the history and every member's core. The first
    fifth of the steps only turns the perturbation to its fastest direction. A run that terminates
    or reaches the output box restarts, and keeps that direction.
    """
    total, count = 0.0, 0
    for step, (state, terminated, failed) in enumerate(_pairs(excitation, steps)):
        # The members share one history. Rounding must not part them, as nothing would rejoin them.
        halves = state.history[:1].chunk(2, 1), state.core.chunk(2, 1)
        gaps = [(second - first).nan_to_num(0, 0, 0) for first, second in halves]
        length = sum(lengths(gap).square().sum(0) for gap in gaps) ** 0.5
        lost = torch.from_numpy(failed) | (length == 0)
        if step >= steps // 5:
            total += float((length[~lost] / DELTA).log().sum())
            count += int((~lost).sum())
        if lost.any():
            gaps[0][:, lost], gaps[1][:, lost] = _nudge(excitation)[lost], 0
        scale = torch.where(lost, 1, DELTA / length)
        excitation.restart(state, terminated | failed)
        for part, (first, _), gap in zip(state, halves, gaps, strict=True):
            part[:] = torch.cat([first, first + gap * scale.view(-1, *[1] * (gap.ndim - 2))], 1)
    return total / count if count else np.nan


def _pairs(excitation: Excitation, steps: int) -> Iterator[tuple[State, np.ndarray, np.ndarray]]:
    """Each run beside a nudged twin, in one batch. Also which runs terminated, and which failed."""
    model, (history, core) = excitation.model, excitation.start
    runs, scales = history.shape[1], model.preprocessor.scales
    nudge, inner = _nudge(excitation), core
    if not model.network.feedback:  # its predictions reach nothing, so the core is nudged too
        inner = core + DELTA * torch.from_numpy(excitation.rng.normal(size=core.shape))
    twins = State(torch.cat([history, history + nudge], 1), torch.cat([core, inner], 1))
    actions = (action.repeat(2, 1) for action in excitation.actions(steps))
    for state, trace, change in model.run(excitation.dynamics, twins, actions, None):
        flat = scales.denormalise(state.history.numpy()[0, :runs, : model.network.size])
        yield state, excitation.terminated(trace, change)[:runs], model.on_box(flat)


def _nudge(excitation: Excitation) -> Tensor:
    """`(runs, history size)`: a step of `DELTA` in the observation's moving columns."""
    moves = excitation.model.preprocessor.scales.moves
    nudge = np.zeros(excitation.start.history.shape[1:])
    nudge[:, : len(moves)] = excitation.rng.normal(size=(len(nudge), len(moves))) * moves
    return DELTA * torch.nn.functional.normalize(torch.from_numpy(nudge), dim=-1)
