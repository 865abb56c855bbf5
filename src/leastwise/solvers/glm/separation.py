"""Proof that the likelihood has no maximum: a direction that improves the fit of some rows and worsens none.

`Family.generate_margins` measures that improvement. Newton steps on separated data approach such a direction, but
slowly. A step is therefore projected so that the margins it barely increases are exactly zero, and the result is
verified on every row. Large but finite effects, and distant outliers, fail the verification.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.matrix import Gram
from leastwise.design.recipe import Rows
from leastwise.families.family import Family, compute_linear_predictor
from leastwise.solvers.linear.basis import Basis

_MIN_SEPARATED_MARGIN = 0.01  # a Newton step increases the margins of separated rows by about 1 or more
_NULL_EIGENVALUE = 1e-12  # an eigenvalue of the scaled Gram matrix below this may be zero
_RELATIVE_TOLERANCE = 1e-11


@dataclass(frozen=True, eq=False)
class Separation:
    direction: np.ndarray  # on the basis
    row_count: int  # the number of rows whose likelihood increases along `direction`


def find_separation(dataset: Dataset, basis: Basis, family: Family, step: np.ndarray) -> Separation | None:
    """Return the proof of separation obtained by projecting `step`, or None if that fails. It takes two passes."""
    gram, constraint_count = _compute_constraint_gram(dataset, basis, family, step)
    norms = np.sqrt(gram.diagonal())
    direction, nonzero = step.copy(), np.flatnonzero(norms)
    eigenvalues, eigenvectors = np.linalg.eigh(gram[np.ix_(nonzero, nonzero)] / norms[nonzero] / norms[nonzero, None])
    null_space = eigenvectors[:, eigenvalues < _NULL_EIGENVALUE]
    direction[nonzero] = np.dot(null_space, np.dot(step[nonzero] * norms[nonzero], null_space)) / norms[nonzero]
    if not direction.any():
        return None
    tolerance = _RELATIVE_TOLERANCE * float(np.dot(np.abs(direction), norms)) / max(constraint_count, 1) ** 0.5

    def count_rows(rows: Rows) -> tuple[int, int]:
        eta = compute_linear_predictor(basis.transform_rows(rows.x), direction)
        is_violated, is_separated = np.zeros((2, len(rows)), bool)
        for margins in family.generate_margins(eta, rows.y):
            is_violated |= margins < -tolerance
            is_separated |= margins > tolerance + _MIN_SEPARATED_MARGIN / 2
        return int(is_violated.sum()), int(is_separated.sum())

    violated_count, separated_count = dataset.reduce(count_rows)
    return Separation(direction, separated_count) if separated_count and not violated_count else None


def _compute_constraint_gram(
    dataset: Dataset, basis: Basis, family: Family, step: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the sum of squares of the margins that `step` does not increase, as a quadratic form, and their count."""

    def reducer(rows: Rows) -> tuple[Gram, ...]:
        z = basis.transform_rows(rows.x)
        margins_by_pair = family.generate_margins(compute_linear_predictor(z, step), rows.y)
        return tuple(z[margins < _MIN_SEPARATED_MARGIN].compute_gram() for margins in margins_by_pair)

    grams, quadratic_form = dataset.reduce(reducer), np.zeros((len(step), len(step)))
    selectors = np.eye(family.predictor_count + 1)[:, 1:]  # zero, then each linear predictor
    for (first, second), gram in zip(combinations(selectors, 2), grams, strict=True):
        quadratic_form += np.kron(np.outer(first - second, first - second), gram.toarray())
    return quadratic_form, sum(gram.total_weight for gram in grams)


def find_separating_columns(dataset: Dataset, class_count: int) -> np.ndarray:
    """Return the indices of the design columns on which a single threshold separates one class from the others."""
    low, negated_high = np.min(dataset.reduce(lambda rows: [_compute_class_minima(rows, class_count)]), axis=0)
    high, is_separating = -negated_high, np.zeros(low.shape[1], bool)
    for k in range(class_count):
        others_low, others_high = np.delete(low, k, 0).min(axis=0), np.delete(high, k, 0).max(axis=0)
        for below, above in ((high[k], others_low), (others_high, low[k])):
            is_separating |= below <= above if dataset.recipe.design.intercept else (below <= 0) & (above >= 0)
    return np.flatnonzero(is_separating & (low.min(axis=0) < high.max(axis=0)))


def _compute_class_minima(rows: Rows, class_count: int) -> np.ndarray:
    """Return each class's minimum of each design column and of its negation, shape (2, class_count, width)."""
    layout = rows.x.layout
    minima = np.full((2, class_count, layout.width), np.inf)
    for k in np.unique(rows.y).astype(np.intp):
        x = rows.x[rows.y == k]
        minima[:, k, layout.dense] = x.dense.min(axis=0), -x.dense.max(axis=0)
        if x.sparse is not None:
            minima[:, k, layout.sparse] = [part.min(axis=0).toarray().ravel() for part in (x.sparse, -x.sparse)]
    return minima
