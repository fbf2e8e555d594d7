"""Small dense quadratic programs."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls


def solve(
    hessian: np.ndarray,
    gradient: np.ndarray,
    rows: np.ndarray,
    least: np.ndarray,
    softness: np.ndarray,
) -> np.ndarray:
    """The x that minimises `x·hessian·x / 2 + gradient·x`, where `rows @ x >= least`.

    A row with a `softness` s above 0 may fall short by d, at the cost `(d / s)² / 2`. This is
    Lawson and Hanson's reduction to non-negative least squares, and it is exact.
    """
    factor = np.linalg.cholesky(hessian)
    whitened = solve_triangular(factor, np.c_[gradient, rows.T], lower=True)
    shift, normals = whitened[:, 0], whitened[:, 1:]
    system = np.r_[normals, np.diag(softness)[softness > 0], [least + shift @ normals]]
    target = np.eye(len(system))[-1]
    residual = system @ nnls(system, target, maxiter=20 * len(least))[0] - target
    if residual[-1] > -1e-14:
        raise np.linalg.LinAlgError("the constraints contradict each other")
    return solve_triangular(factor.T, -residual[: len(shift)] / residual[-1] - shift)
