"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of Shampoo's preconditioner.

Published implementations treat every axis of a weight as one to precondition, which would couple
the members of an ensemble. Here all but the last two axes are a batch.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM, _VARIANCE, _CURVATURE = 0.95, 0.99, 0.99
_REFRESH_EVERY = 10


class Soap:
    """An optimiser for parameters of shape `(..., rows, columns)`."""

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float = 0.0) -> None:
        self.matrices = [_Matrix(parameter) for parameter in parameters]
        self.weight_decay = weight_decay
        self.updates = 0

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Apply the gradients that the parameters hold."""
        self.updates += 1
        n = self.updates
        rate = learning_rate * (1 - _VARIANCE**n) ** 0.5 / (1 - _MOMENTUM**n)
        refresh = n < 4 or n % _REFRESH_EVERY == 0
        for matrix in self.matrices:
            matrix.step(rate, 1 - learning_rate * self.weight_decay, refresh)

    def clear(self) -> None:
        """Drop the gradients."""
        for matrix in self.matrices:
            matrix.parameter.grad = None


class _Matrix:
    """One parameter's moments, kept in the rotated basis, and the two rotations."""

    def __init__(self, parameter: Tensor) -> None:
        self.parameter = parameter
        # A vector, or one for each member, is a batch of matrices with one row.
        shape = parameter.shape[-2:] if parameter.ndim > 2 else (1, parameter.shape[-1])
        self.weights = parameter.detach().view(-1, *shape)
        count, rows, columns = self.weights.shape
        self.mean, self.square = torch.zeros_like(self.weights), torch.zeros_like(self.weights)
        self.left, self.right = (torch.eye(n).repeat(count, 1, 1) for n in (rows, columns))
        self.left_gram, self.right_gram = torch.zeros_like(self.left), torch.zeros_like(self.right)

    def step(self, rate: float, shrink: float, refresh: bool) -> None:
        if self.parameter.grad is None:
            return
        gradient = self.parameter.grad.reshape(self.weights.shape)
        rotated = self.left.mT.bmm(gradient).bmm(self.right)
        self.mean.lerp_(rotated, 1 - _MOMENTUM)
        self.square.lerp_(rotated.square_(), 1 - _VARIANCE)
        direction = self.mean / self.square.sqrt().add_(1e-8)
        self.weights.baddbmm_(self.left.bmm(direction), self.right.mT, beta=shrink, alpha=-rate)
        self.left_gram.baddbmm_(gradient, gradient.mT, beta=_CURVATURE)
        self.right_gram.baddbmm_(gradient.mT, gradient, beta=_CURVATURE)
        if refresh:
            mean = self.left @ self.mean @ self.right.mT
            self.left, rows = _refine(self.left, self.left_gram)
            self.right, columns = _refine(self.right, self.right_gram)
            self.mean = self.left.mT @ mean @ self.right
            self.square = self.square.take_along_dim(rows.mT, 1).take_along_dim(columns, 2)


def _refine(basis: Tensor, gram: Tensor) -> tuple[Tensor, Tensor]:
    """One orthogonal iteration towards the eigenvectors, and the order that it put them in."""
    scale = gram.diagonal(dim1=1, dim2=2).amax(1).clamp(min=1e-30)[:, None, None]
    image = torch.baddbmm(basis, gram / scale, basis, beta=1e-7)
    order = (basis * image).sum(1, keepdim=True).argsort(dim=2, descending=True, stable=True)
    return torch.linalg.qr(image.take_along_dim(order, 2)).Q, order
