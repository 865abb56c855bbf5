"""Principal and partial least squares components, from a covariance matrix or, for wide data, from the rows.

Columns are scaled to unit variance, with divisor n. A constant column has a zero coefficient.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from leastwise.solvers.arrays import invert_positive
from leastwise.solvers.linear.cholesky import limit_blas_threads
from leastwise.solvers.penalised.problems import CentredProblem, GramProblem, LeastSquaresProblem

VARIANCE_TOLERANCE = 1e-13  # a smaller variance, relative to the largest, is rounding error
_COVARIANCE_TOLERANCE = 1e-12


@dataclass(frozen=True, eq=False)
class Components:
    """Uncorrelated unit-variance scores, and the slope of y on each. Every array has one row per component."""

    rotation: np.ndarray  # from standardised columns to scores
    loadings: np.ndarray  # each column's correlation with each score
    slopes: np.ndarray

    def compute_coefficients(self, problem: LeastSquaresProblem, max_components: int) -> np.ndarray:
        """Return the unscaled coefficients for 1 to `max_components` components. Those beyond the rank add zero."""
        steps = np.zeros((max_components, len(problem.sd)))
        steps[: len(self.slopes)] = self.rotation * self.slopes[:, None]
        return np.cumsum(steps, axis=0) * invert_positive(problem.sd)


type ComponentExtractor = Callable[[LeastSquaresProblem, int], Components]


def choose_signs(loadings: np.ndarray) -> np.ndarray:
    """Return the signs, shape (k, 1), that make the entry of largest magnitude in each row of `loadings` positive."""
    return np.sign(np.take_along_axis(loadings, np.abs(loadings).argmax(axis=1)[:, None], axis=1))


def compute_pca(problem: LeastSquaresProblem, max_components: int) -> Components:
    """Return the principal components. For wide data they are computed from the n × n Gram matrix of the rows."""
    scales = invert_positive(problem.sd)
    if isinstance(problem, CentredProblem):
        gram = problem.columns.compute_kernel(scales**2)
    else:
        assert isinstance(problem, GramProblem)
        gram = problem.gram * scales * scales[:, None]
    with limit_blas_threads(len(gram)):
        variances, vectors = np.linalg.eigh(gram)
    retained = np.flatnonzero(variances > VARIANCE_TOLERANCE * variances[-1])[::-1][:max_components]
    sd, axes = np.sqrt(variances[retained])[:, None], vectors.T[retained]
    if isinstance(problem, CentredProblem):
        axes = problem.columns.tdot(axes) * scales / sd
    axes *= choose_signs(axes)
    rotation = axes / sd
    return Components(rotation, axes * sd, rotation @ (problem.xty * scales))


def compute_pls(problem: LeastSquaresProblem, max_components: int) -> Components:
    """Return the PLS components: each maximises the covariance with the residual of y on the earlier ones."""
    scales, shape = invert_positive(problem.sd), (max_components, len(problem.sd))
    rotation, loadings, slopes = np.empty(shape), np.empty(shape), list[float]()
    residual_xy = problem.xty * scales
    tolerance = _COVARIANCE_TOLERANCE * np.linalg.norm(residual_xy)
    for k in range(max_components):
        if (norm := np.linalg.norm(residual_xy)) <= tolerance:
            break
        direction = residual_xy / norm
        for _ in range(2):  # reorthogonalise to remove the first pass's rounding error
            direction -= (loadings[:k] @ direction) @ rotation[:k]
        product = scales * problem.multiply_gram(scales * direction)
        if (variance := direction @ product) <= VARIANCE_TOLERANCE * (direction @ direction):
            break
        rotation[k], loadings[k] = direction / variance**0.5, product / variance**0.5
        slopes.append(rotation[k] @ residual_xy)
        residual_xy -= slopes[k] * loadings[k]
    return Components(rotation[: len(slopes)], loadings[: len(slopes)], np.array(slopes))
