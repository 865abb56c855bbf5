"""Weighted least squares on the sample: the projection onto a design's column space."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leastwise.design.matrix import Matrix
from leastwise.solvers.arrays import invert_positive
from leastwise.solvers.linear.cholesky import factor_independent_columns, invert_upper
from leastwise.solvers.linear.pseudo_inverse import compute_inverse_root

RANK_TOLERANCE = 1e-9  # a column with a smaller share of its squared norm outside the span is dependent


@dataclass(frozen=True, eq=False)
class DesignProjection:
    """A projection of vectors, shape (n,) or (k, n), already multiplied by the square roots of the row weights."""

    z: Matrix  # weighted likewise
    orthonormal: np.ndarray  # Z times this has orthonormal columns
    df: int  # residual degrees of freedom

    @staticmethod
    def from_design(z: Matrix, sqrt_weights: np.ndarray) -> DesignProjection:
        z = z.scale_rows(sqrt_weights)
        gram = z.compute_gram().toarray()
        norms = np.sqrt(gram.diagonal())
        norms[norms == 0] = 1
        retained, factor = factor_independent_columns(gram / norms / norms[:, None], RANK_TOLERANCE)
        orthonormal = np.zeros((len(gram), len(retained)))
        orthonormal[retained] = invert_upper(factor) / norms[retained, None]
        return DesignProjection(z, orthonormal, int(np.count_nonzero(sqrt_weights)) - len(retained))

    @cached_property
    def leverage(self) -> np.ndarray:
        return np.clip(self.z.compute_quadratic_forms(np.dot(self.orthonormal, self.orthonormal.T)), 0, 1)

    def compute_coordinates(self, vectors: np.ndarray) -> np.ndarray:
        return np.dot(self.z.tdot(vectors.T).T, self.orthonormal)

    def compute_coef(self, vectors: np.ndarray) -> np.ndarray:
        return np.dot(self.orthonormal, self.compute_coordinates(vectors).T)

    def compute_residuals(self, vectors: np.ndarray) -> np.ndarray:
        return np.subtract(vectors, self.z.dot(self.compute_coef(vectors)).T, order="C")


def orthonormalise_rows(vectors: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the rows, which had unit norm before a projection was subtracted."""
    return np.dot(compute_inverse_root(np.dot(vectors, vectors.T), RANK_TOLERANCE).T, vectors)


def normalise_rows(vectors: np.ndarray) -> np.ndarray:
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return vectors * invert_positive(norms)[:, None]
