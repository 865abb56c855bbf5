"""The inverse Hessian of a ridge objective, and the effective degrees of freedom that it implies."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from leastwise.solvers.arrays import EPSILON, Floats
from leastwise.solvers.linear.cholesky import factor_independent_columns, limit_blas_threads

MAX_ERROR_GROWTH = 1e5  # of rounding error in a Gram matrix; above it, a solution needs refinement
MIN_EIGENVALUE = 2e-13  # a smaller eigenvalue of a correlation matrix may be rounding error
_DEPENDENCE_TOLERANCE = 1e-10  # for columns of unit norm, a smaller squared pivot or loading may be rounding error


@dataclass(frozen=True, eq=False)
class InverseHessian:
    """The inverse of `gram + diag(l2)`, or a generalised inverse if that is singular."""

    root: Floats  # R such that RR' is the inverse, shape (p, rank)
    l2: Floats
    error_growth: float  # a bound on the factor by which a solve amplifies rounding error

    @staticmethod
    def from_cholesky(gram: Floats, l2: Floats, max_growth: float = MAX_ERROR_GROWTH) -> InverseHessian | None:
        """Return None if `error_growth` would exceed `max_growth`. It is ten times as fast as an eigendecomposition."""
        hessian = gram.copy()
        hessian.flat[:: len(l2) + 1] += l2
        diagonal = hessian.diagonal().copy()
        if not len(l2):
            return InverseHessian(hessian, l2, 1.0)
        with limit_blas_threads(len(l2)):
            factor, info = lapack.dpotrf(hessian.T, overwrite_a=True)
            if info:
                return None
            root = lapack.dtrtri(factor, overwrite_c=True)[0]
        growth = float(np.dot(diagonal, np.einsum("ij,ij->i", root, root)))  # the inverse's trace, at a unit diagonal
        return InverseHessian(root, l2, growth) if growth <= max_growth else None

    @staticmethod
    def from_gram(gram: Floats, l2: Floats) -> InverseHessian:
        """Invert any Hessian with a positive diagonal."""
        if (inverse := InverseHessian.from_cholesky(gram, l2)) is not None:
            return inverse
        scale = np.sqrt(gram.diagonal() + l2)
        values, vectors = decompose_psd((gram + np.diag(l2)) / np.outer(scale, scale), MIN_EIGENVALUE)
        return InverseHessian(vectors / np.sqrt(values) / scale[:, None], l2, float(1 / np.min(values, initial=1.0)))

    @property
    def rank(self) -> int:
        return self.root.shape[1]

    @property
    def diagonal(self) -> Floats:
        return np.einsum("ij,ij->i", self.root, self.root)

    @property
    def degrees_of_freedom(self) -> float:
        """The trace of the hat matrix."""
        return self.rank - float(np.dot(self.l2, self.diagonal))

    def solve(self, rhs: Floats) -> Floats:
        return np.dot(self.root, np.dot(rhs, self.root))


def project_onto_row_space(gram: Floats, l2: Floats, coefs: Floats) -> Floats:
    """Minimise Σ l2 b² along the null space of `gram`, for each row of `coefs`. Return `coefs` if there is none.

    A ridge optimum is such a minimum, but the KKT conditions cannot locate it if `l2` is negligible beside `gram`.
    Nearly collinear columns count as collinear, so the caller must verify the result.
    """
    varying = np.flatnonzero(gram.diagonal() > 0)
    order = varying[np.argsort(l2[varying] / gram.diagonal()[varying], kind="stable")]  # keeps the last solve stable
    norms = np.sqrt(gram.diagonal()[order])
    correlations = gram[np.ix_(order, order)] / np.outer(norms, norms)
    independent, factor = factor_independent_columns(correlations, _DEPENDENCE_TOLERANCE)
    if len(independent) in (0, len(order)):
        return coefs
    dependent = np.delete(np.arange(len(order)), independent)
    loadings = lapack.dpotrs(factor, correlations[np.ix_(independent, dependent)])[0]
    null = np.zeros((len(l2), len(dependent)))
    null[order[independent]] = (
        np.where(np.abs(loadings) > _DEPENDENCE_TOLERANCE, loadings, 0) / norms[independent, None]
    )
    null[order[dependent]] = np.diag(-1 / norms[dependent])
    null /= np.sqrt(np.dot(l2, null**2))
    return coefs - np.dot(np.dot(coefs * l2, null), np.linalg.solve(np.dot(null.T * l2, null), null.T))


def decompose_psd(matrix: Floats, min_eigenvalue: float = 0.0) -> tuple[Floats, Floats]:
    """Return the eigenvalues of a positive semi-definite `matrix` that exceed rounding error, and their vectors."""
    values, vectors = np.linalg.eigh(matrix)
    is_positive = values > max(min_eigenvalue, (8 + np.sqrt(len(values))) * EPSILON * np.max(values, initial=0.0))
    return values[is_positive], vectors[:, is_positive]
