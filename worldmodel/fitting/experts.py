"""A mixture of linear regressions, which the density's free components start from.

Gradient descent alone seldom gives a rare mode a component of its own, because a broad component
explains those few steps well enough. Growing the mixture by expectation-maximisation does.
"""

from typing import NamedTuple

import numpy as np

_ITERATIONS = 20
_WORK = 2_000_000
"""Rows times squared features, at most."""


class Experts(NamedTuple):
    """K linear models of D targets from F features."""

    weights: np.ndarray  # (K, F, D)
    scales: np.ndarray  # (K, D)
    shares: np.ndarray  # (K,)

    @property
    def log_scale(self) -> float:
        """The log of the typical error."""
        return float(self.shares @ np.log(self.scales).mean(1))


def fit_experts(features: np.ndarray, targets: np.ndarray, count: int, floor: float) -> Experts:
    """Up to `count` experts: as many as pay for their parameters. No scale is below `floor`.

    The rows should come in runs of consecutive steps.
    """
    rows = max(_WORK // features.shape[1] ** 2, 1000)
    features, targets = features[:rows], targets[:rows]
    price = (features.shape[1] + 1) * targets.shape[1] * np.log(len(features))
    experts, owners, density = _refine(features, targets, np.ones((1, len(features))), floor, 1)
    for _ in range(count - 1):
        seeds = _seeds(features, targets, experts, owners, density)
        tries = [_refine(features, targets, seed, floor, _ITERATIONS) for seed in seeds]
        best = max(tries, key=lambda result: result[2].sum())
        if best[2].sum() < density.sum() + price:
            break
        experts, owners, density = best
    return experts


def _seeds(
    features: np.ndarray,
    targets: np.ndarray,
    experts: Experts,
    owners: np.ndarray,
    density: np.ndarray,
) -> list[np.ndarray]:
    """Two ways to give a new expert rows: the worst explained, or half of the widest expert's."""
    worst = density <= np.quantile(density, 0.02)
    widest = np.argmax(experts.shares * np.square(experts.scales).sum(1))
    errors = targets - features @ experts.weights[widest]
    direction = np.linalg.eigh(errors.T * owners[widest] @ errors).eigenvectors[:, -1]
    moved = np.zeros_like(owners)
    moved[widest] = owners[widest] * (errors @ direction > 0)
    return [np.r_[owners * ~worst, [worst]], np.r_[owners - moved, [moved[widest]]]]


def _refine(
    features: np.ndarray, targets: np.ndarray, owners: np.ndarray, floor: float, iterations: int
) -> tuple[Experts, np.ndarray, np.ndarray]:
    """Expectation-maximisation from `(K, N)` responsibilities. Also gives the final ones, and
    each row's log-density up to a constant."""
    ridge = 1e-2 * np.eye(features.shape[1])
    for iteration in range(iterations):
        totals = owners.sum(1) + 1e-9
        weighted = features.T * owners[:, None]
        weights = np.linalg.solve(weighted @ features + ridge, weighted @ targets)
        squares = np.square(targets.T - weights.mT @ features.T)  # (K, D, N)
        free = np.maximum(totals - features.shape[1], 1e-3)[:, None]
        variances = np.maximum((squares @ owners[..., None])[..., 0] / free, floor**2)
        offsets = np.log(totals / len(features)) - np.log(variances).sum(1) / 2
        joint = offsets[:, None] - ((0.5 / variances)[:, None] @ squares)[:, 0]
        if iteration < iterations - 3:  # modes persist, which tells apart those that overlap
            neighbours = (0.1 + np.roll(owners, 1, 1)) * (0.1 + np.roll(owners, -1, 1))
            joint += np.log(neighbours * len(features) / totals[:, None])
        peak = joint.max(0)
        owners = np.exp(np.maximum(joint - peak, -50))
        density = np.log(owners.sum(0)) + peak
        owners /= owners.sum(0)
    return Experts(weights, np.sqrt(variances), totals / len(features)), owners, density
