"""Bounds on the predictions of a model without feedback, and measurements to set beside them.

Each function takes a float64 `Stack`, and works in its normalised units. A bound is carried from
layer to layer as one non-negative number for each channel, so it ignores all cancellation.
"""

from typing import cast

import numpy as np
import torch
from torch import Tensor

from worldmodel.analysis.samples import Points
from worldmodel.cores import Core, EmptyCore, GRUCore, SimplexCore
from worldmodel.cores.layers import Affine, without_bias
from worldmodel.cores.rotations import RotationCore
from worldmodel.cores.stack import Stack

_UNIT_LIMIT, _GATE_SLOPE, _VALUE_SLOPE = 2.0, 0.5, 1.0
"""Of `σ(a) (4 σ(b) − 2)`: its size, and its slopes in `a` and in `b`."""
_RUNS, _STEPS, _COLUMNS = 16, 256, 16


def contracts(stack: Stack) -> bool:
    """Whether every layer is made of damped rotations."""
    return all(type(x.core) is RotationCore and x.core.s < 1 for x in stack.layers)


def prediction_bounds(stack: Stack) -> np.ndarray | None:
    """`(2, D)`: no member ever predicts outside these. None if a core's output has no bound."""
    outputs = [_output_bound(x.core, _input_bound(stack, n)) for n, x in enumerate(stack.layers)]
    if any(bound is None for bound in outputs):
        return None
    (begin, offset), (readout, bias) = (
        without_bias(x.weight) for x in (stack.stream, stack.readout)
    )
    from_stream, from_units = readout.chunk(2, 1)
    reach = _input_bound(stack, 0) @ (begin @ from_stream).abs()
    reach = reach + _UNIT_LIMIT * from_units.abs().sum(1, keepdim=True)
    for bound, layer in zip(outputs, stack.layers, strict=True):
        reach = reach + _through(cast(Tensor, bound), layer.mixing @ from_stream, layer.core)
    centre = bias + offset @ from_stream
    return torch.cat([(centre - reach).amin(0), (centre + reach).amax(0)]).numpy()


def forgetting_rate(stack: Stack) -> float:
    """The largest modulus of any branch's pole."""
    return max(float(cast(RotationCore, x.core).poles()[0].max()) for x in stack.layers)


def input_gains(stack: Stack) -> np.ndarray:
    """`(A, D)`: a change of at most 1 in one input, at any steps, moves no prediction by more."""
    changes = torch.eye(len(stack.input_limit)).double().expand(stack.members, -1, -1)
    return _gap(stack, changes, start=0.0, rate=1.0).amax(0).numpy()


def forgetting_envelope(stack: Stack, rate: float) -> np.ndarray:
    """`C` `(D,)`: n steps after any two contexts, predictions differ by at most `C rateⁿ`.

    `rate` must exceed the forgetting rate, since a layer may resonate with the one before it.
    """
    same = torch.zeros(stack.members, 1, len(stack.input_limit)).double()
    return _gap(stack, same, 2 * 2**0.5 * RotationCore.start_limit, rate).amax(0)[0].numpy()


def real_runs(stack: Stack, points: Points) -> Points:
    """Consecutive points as runs: time-major inputs `(E, T·B, A)` and first states `(E, B, ·)`."""
    inputs, states = points.precise()
    steps = min(_STEPS, inputs.shape[1])
    first = torch.linspace(0, inputs.shape[1] - steps, _RUNS).long()
    return Points(inputs[:, (torch.arange(steps)[:, None] + first).ravel()], states[:, first])


def predictions(stack: Stack, runs: Points) -> Tensor:
    """`(E, T, B, D)`."""
    return stack.sequence(*runs)[..., : len(stack.units.spread)].unflatten(1, (-1, _RUNS))


@torch.enable_grad()
def measured_gains(stack: Stack, runs: Points) -> np.ndarray:
    """`(A, D)`: `input_gains` for small changes, at the runs' ends. 0 past the first columns."""
    inputs = runs.inputs.clone().requires_grad_()
    last = predictions(stack, runs._replace(inputs=inputs))[:, -1].sum((0, 1))
    gains = np.zeros((inputs.shape[-1], len(last)))
    for column in np.flatnonzero(stack.units.moves)[:_COLUMNS]:
        (slopes,) = torch.autograd.grad(last[column], inputs, retain_graph=True)
        gains[:, column] = slopes.unflatten(1, (-1, _RUNS)).abs().sum(1).amax((0, 1))
    return gains


def measured_gaps(stack: Stack, runs: Points) -> np.ndarray:
    """`(T,)`: how far predictions move at most, when the runs swap their first states."""
    swapped = runs._replace(states=runs.states.roll(_RUNS // 2 - 1, 1))
    gaps = (predictions(stack, runs) - predictions(stack, swapped)).abs()
    return (gaps.numpy() * stack.units.moves).max((0, 2, 3))


def _input_bound(stack: Stack, layer: int) -> Tensor:
    """`(E, 1, ·)`: the size of what a layer's core reads."""
    units = torch.full((stack.stream.weight.shape[-1] * (layer > 0),), _UNIT_LIMIT)
    return torch.cat([stack.input_limit, units]).expand(stack.members, 1, -1)


def _output_bound(core: Core, given: Tensor) -> Tensor | None:
    """The size of each output or, for rotations, of each mode."""
    kind = type(core)  # the exact class, since a subclass may change the equations
    if isinstance(core, RotationCore) and kind is RotationCore and core.s < 1:
        _, matrix, bias = core.weights()
        pushed = given @ _moduli(matrix) + _moduli(bias)
        return (pushed / (1 - _radius(core))).clamp(min=2**0.5 * core.start_limit)
    convex = isinstance(core, SimplexCore) and core.settings.constrained
    convex = convex and cast(SimplexCore, core).settings.input in ("convex", "autonomous")
    if kind in (GRUCore, EmptyCore) or (kind is SimplexCore and convex):
        return given.new_full((core.members, 1, core.width), core.start_limit)
    return None


def _gap(stack: Stack, inputs: Tensor, start: float, rate: float) -> Tensor:
    """`(E, N, D)`: predictions of two runs differ by at most this times `rateⁿ` after n steps.

    That holds if their inputs differ by at most `inputs` `(E, N, A)` times `rateⁿ`, and each mode
    of their first states by at most `start`.
    """
    begin, units = without_bias(stack.stream.weight)[0], inputs[..., :0]
    modes: list[Tensor] = []

    def read(matrix: Tensor) -> Tensor:
        """The gap in the stream so far, times `matrix`."""
        parts = zip(modes, stack.layers, strict=False)
        through = (_through(gap, layer.mixing @ matrix, layer.core) for gap, layer in parts)
        return sum(through, inputs @ (begin @ matrix).abs())

    for number, layer in enumerate(stack.layers):
        core, given = cast(RotationCore, layer.core), torch.cat([inputs, units], -1)
        pushed = given @ _moduli(core.weights()[1])
        if core.gate is not None:
            # A softmax moves a mean of poles by at most half their diameter times a logit's change.
            logits = (given @ _matrix(core.gate).abs()).amax(-1, keepdim=True)
            poles = torch.polar(*core.poles())
            diameter = (poles.unsqueeze(1) - poles.unsqueeze(2)).abs().amax((1, 2)).unsqueeze(1)
            size = cast(Tensor, _output_bound(core, _input_bound(stack, number)))
            pushed = pushed + logits * diameter / 2 * size
        modes.append((pushed / (1 - _radius(core) / rate)).clamp(min=start))
        units = _GATE_SLOPE * read(_matrix(layer.gate)) + _VALUE_SLOPE * read(_matrix(layer.value))
    from_stream, from_units = _matrix(stack.readout).chunk(2, 1)
    return read(from_stream) + units @ from_units.abs()


def _through(bound: Tensor, matrix: Tensor, core: Core) -> Tensor:
    """The size of a core's output times `matrix`."""
    return bound @ (_moduli(matrix.mT).mT if isinstance(core, RotationCore) else matrix.abs())


def _moduli(pairs: Tensor) -> Tensor:
    return pairs.unflatten(-1, (-1, 2)).norm(dim=-1)


def _radius(core: RotationCore) -> Tensor:
    return core.poles()[0].amax(1, keepdim=True)


def _matrix(layer: Affine) -> Tensor:
    return without_bias(layer.weight)[0]
