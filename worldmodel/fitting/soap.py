"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of Shampoo's preconditioner.

Published implementations treat every axis of a weight as one to precondition, which would couple
the members of an ensemble. Here all but the last two axes are a batch.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM, _VARIANCE, _CURVATURE = 0.95, 0.99, 0.99
_REFRESH_EVERY = 10
_LONGEST_SIDE = 160
"""A longer side of a matrix is left unrotated, since the cost grows with its cube."""


class Soap:
    """An optimiser for parameters of shape `(..., rows, columns)`."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.matrices = [_Matrix(parameter) for parameter in parameters]
        self.updates = torch.tensor(0)

    def state(self) -> list[Tensor]:
        """Every tensor that a step changes, apart from the parameters."""
        return [self.updates, *(part for matrix in self.matrices for part in matrix.state())]

    @torch.no_grad()
    def step(self, learning_rate: float, prior: float = 0.0) -> None:
        """Apply the gradients that the weights hold, and that of `prior · rows · ‖W‖² / 2`."""
        n = int(self.updates.add_(1))
        rate = learning_rate * (1 - _VARIANCE**n) ** 0.5 / (1 - _MOMENTUM**n)
        for matrix in self.matrices:
            matrix.step(rate, prior, refresh=n < 4 or n % _REFRESH_EVERY == 0)


class _Matrix:
    """One parameter's moments, kept in the rotated basis, and the rotations of its sides."""

    def __init__(self, parameter: Tensor) -> None:
        self.parameter = parameter
        # A vector, or one for each member, is a batch of matrices with one row.
        shape = parameter.shape[-2:] if parameter.ndim > 2 else (1, parameter.shape[-1])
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

    def step(self, rate: float, prior: float, refresh: bool) -> None:
        if self.parameter.grad is None:
            return
        gradient = self.parameter.grad.reshape(self.weights.shape)
        gradient = gradient.add(self.weights, alpha=prior * self.weights.shape[1])
        rotated = self._rotate(gradient)
        self.mean.lerp_(rotated, 1 - _MOMENTUM)
        self.square.lerp_(rotated * rotated, 1 - _VARIANCE)
        direction = self._unrotate(self.mean * (self.square + 1e-16).rsqrt_())
        self.weights.sub_(direction, alpha=rate)
        for axis, gram in self.grams.items():
            side = gradient if axis == 1 else gradient.mT
            gram.baddbmm_(side, side.mT, beta=_CURVATURE)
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
