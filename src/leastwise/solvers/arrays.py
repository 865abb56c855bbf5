"""Array types and operations that the solvers share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Indices = NDArray[np.intp]

EPSILON = float(np.finfo(np.float64).eps)


def invert_positive(values: Floats) -> Floats:
    """Return 1 / `values` where they are positive, and zero elsewhere."""
    return np.divide(1, values, out=np.zeros(len(values)), where=values > 0)


def build_selection_matrix(size: int, indices: Indices) -> Floats:
    """Return the columns `indices` of the identity matrix, shape (size, len(indices))."""
    selection = np.zeros((size, len(indices)))
    selection[indices, np.arange(len(indices))] = 1
    return selection


def compute_quadratic_forms(vectors: Floats, matrix: Floats) -> Floats:
    """Return v' matrix v for each row v of `vectors`, shape (k,)."""
    return np.einsum("ij,ij->i", np.dot(vectors, matrix), vectors)


def compute_next_power_of_two(values: Any) -> Any:
    """Return the smallest power of two above each magnitude, and 1 for zero. Scaling by it rounds nothing."""
    return np.ldexp(1.0, np.frexp(values)[1])


def compute_group_means(codes: Indices, values: Floats, weights: Floats | None = None, min_count: int = 0) -> Floats:
    """Return the weighted mean of `values` at each code, at least `min_count` of them; 0 for a code without rows."""
    sums = np.bincount(codes, values if weights is None else values * weights, min_count)
    return sums / np.maximum(np.bincount(codes, weights, min_count), 1e-300)
