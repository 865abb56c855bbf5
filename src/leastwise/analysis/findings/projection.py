"""Least squares on one set of columns, from which any subset can be removed without another factorisation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leastwise.solvers.linear.pseudo_inverse import compute_inverse_root

_RIDGE = 1e-9  # per row, for columns of variance near 1; it makes aliased columns solvable
_MIN_SINGULAR_VALUE = 3e-4  # the root mean square below which a residual direction is aliased


@dataclass(frozen=True, eq=False)
class Projection:
    x: np.ndarray  # shape (n, q)

    @cached_property
    def inverse_root(self) -> np.ndarray:
        """The matrix R, shape (q, q), for which R R' is the inverse of the Gram matrix."""
        eigenvalues, vectors = np.linalg.eigh(self.x.T @ self.x)
        return vectors / np.sqrt(eigenvalues.clip(0) + _RIDGE * len(self.x))

    @cached_property
    def orthonormal(self) -> np.ndarray:
        return self.x @ self.inverse_root

    @cached_property
    def leverages(self) -> np.ndarray:
        return np.vecdot(self.orthonormal, self.orthonormal)

    def solve(self, values: np.ndarray) -> np.ndarray:
        return self.inverse_root @ (self.orthonormal.T @ values)

    def residualise(self, values: np.ndarray) -> np.ndarray:
        return remove_span(values, self.orthonormal)

    def remove_columns(self, indices: list[int]) -> ReducedProjection:
        return ReducedProjection(self, np.linalg.qr(self.inverse_root[indices].T)[0])


@dataclass(frozen=True, eq=False)
class ReducedProjection:
    """A projection without some of its columns."""

    full: Projection
    removed: np.ndarray  # what only those columns span, in the coordinates of `full.orthonormal`; shape (q, m)

    @cached_property
    def directions(self) -> np.ndarray:
        return self.full.orthonormal @ self.removed

    @property
    def leverages(self) -> np.ndarray:
        return self.full.leverages - np.vecdot(self.directions, self.directions)

    def compute_unique_part(self, values: np.ndarray) -> np.ndarray:
        """Return the part of `values` that only the removed columns fit: for those columns, their residuals."""
        return self.directions @ (self.directions.T @ values)

    def solve(self, values: np.ndarray) -> np.ndarray:
        coordinates = self.full.orthonormal.T @ values
        return self.full.inverse_root @ (coordinates - self.removed @ (self.removed.T @ coordinates))

    def residualise(self, values: np.ndarray) -> np.ndarray:
        return self.full.residualise(values) + self.compute_unique_part(values)


def compute_whitening(columns: np.ndarray) -> np.ndarray:
    """Return the matrix, shape (m, rank), that maps residualised `columns` to an orthonormal basis."""
    return compute_inverse_root(columns.T @ columns, _MIN_SINGULAR_VALUE**2 * len(columns))


def orthonormalise_columns(columns: np.ndarray) -> np.ndarray:
    return columns @ compute_whitening(columns)


def remove_span(values: np.ndarray, orthonormal: np.ndarray) -> np.ndarray:
    return values - orthonormal @ (orthonormal.T @ values)


def standardise_columns(columns: np.ndarray) -> np.ndarray:
    deviations = columns.std(axis=0)
    return (columns - columns.mean(axis=0)) / np.where(deviations > 1e-9, deviations, np.inf)
