"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of Shampoo's preconditioner.

Published implementations treat every axis of a weight as one to precondition, which would couple
the members of an ensemble. Here all but the last two axes are a batch.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

_REFRESH_EVERY = 10
_LONGEST_SIDE = 160
"""A longer side of a matrix is left unrotated, since the cost grows with its cube."""


class Soap:
    """An optimiser for parameters of shape `(members, ..., rows, columns)`.

    `momentum` is the decay of the gradient's mean, and `memory` that of its second moments. With
    `members=False` the parameters lack the first axis.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        momentum: float = 0.95,
        memory: float = 0.99,
        members: bool = True,
    ) -> None:
        self.momentum, self.memory = momentum, memory
        self.matrices = [_Matrix(p, p.ndim > 1 + members, momentum, memory) for p in parameters]
        self.updates = torch.tensor(0)

    def state(self) -> list[Tensor]:
        """Every tensor that a step changes, apart from the parameters."""
        return [self.updates, *(part for matrix in self.matrices for part in matrix.state())]

    def backward(self, loss: Tensor) -> float:
        """Take the loss's gradient for the next step. Gives its norm."""
        parameters = [matrix.parameter for matrix in self.matrices]
        for parameter in parameters:
            parameter.grad = None
        loss.backward(inputs=parameters)
        return torch.cat([p.grad.flatten() for p in parameters if p.grad is not None]).norm().item()

    @torch.no_grad()
    def step(self, learning_rate: float, scale: float = 1.0, prior: float = 0.0) -> None:
        """Apply `scale` times that gradient, and the gradient of `prior · rows · ‖W‖² / 2`."""
        n = int(self.updates.add_(1))
        rate = learning_rate * (1 - self.memory**n) ** 0.5 / (1 - self.momentum**n)
        for matrix in self.matrices:
            matrix.step(rate, scale, prior, refresh=n < 4 or n % _REFRESH_EVERY == 0)


class _Matrix:
    """One parameter's moments, kept in the rotated basis, and the rotations of its sides."""

    def __init__(self, parameter: Tensor, has_rows: bool, momentum: float, memory: float) -> None:
        self.parameter, self.momentum, self.memory = parameter, momentum, memory
        shape = parameter.shape[-2:] if has_rows else (1, parameter.shape[-1])
        self.weights = parameter.detach().view(-1, *shape)
        self.mean, self.square = torch.zeros_like(self.weights), torch.zeros_like(self.weights)
        self.bases = {
            axis: self.weights.new_ones(len(self.weights), size).diag_embed()
            for axis, size in enumerate(shape, 1)
            if 1 < size <= _LONGEST_SIDE
        }
        self.grams = {axis: torch.zeros_like(basis) for axis, basis in self.bases.items()}

    def state(self) -> list[Tensor]:
        return [self.mean, self.square, *self.bases.values(), *self.grams.values()]

    def step(self, rate: float, scale: float, prior: float, refresh: bool) -> None:
        if self.parameter.grad is None:
            return
        gradient = self.parameter.grad.reshape(self.weights.shape)
        if scale != 1:
            gradient = gradient * scale
        gradient = gradient.add(self.weights, alpha=prior * self.weights.shape[1])
        rotated = self._rotate(gradient)
        self.mean.lerp_(rotated, 1 - self.momentum)
        self.square.lerp_(rotated * rotated, 1 - self.memory)
        direction = self._unrotate(self.mean * (self.square + 1e-16).rsqrt_())
        self.weights.sub_(direction, alpha=rate)
        for axis, gram in self.grams.items():
            side = gradient if axis == 1 else gradient.mT
            gram.baddbmm_(side, side.mT, beta=self.memory)
        if refresh:
            mean = self._unrotate(self.mean)
            for axis, basis in self.bases.items():
                order = _refine(basis, self.grams[axis])
                self.square.copy_(_reordered(self.square, order.transpose(axis, 2), axis))
            self.mean.copy_(self._rotate(mean))

    def _rotate(self, values: Tensor) -> Tensor:
        for axis, basis in self.bases.items():
            values = basis.mT.bmm(values) if axis == 1 else values.bmm(basis)
        return values

    def _unrotate(self, values: Tensor) -> Tensor:
        for axis, basis in self.bases.items():
            values = basis.bmm(values) if axis == 1 else values.bmm(basis.mT)
        return values


def _refine(basis: Tensor, gram: Tensor) -> Tensor:
    """Move `basis` one orthogonal iteration towards the eigenvectors. Gives their new order."""
    scale = gram.diagonal(dim1=1, dim2=2).amax(1).clamp(min=1e-30)[:, None, None]
    image = torch.baddbmm(basis, gram / scale, basis, beta=1e-7)
    order = (basis * image).sum(1, keepdim=True).argsort(dim=2, descending=True, stable=True)
    basis.copy_(torch.linalg.qr(_reordered(image, order, 2)).Q)
    return order


def _reordered(values: Tensor, order: Tensor, axis: int) -> Tensor:
    return values.gather(axis, order.expand_as(values))  # twice as fast as `take_along_dim`
