"""Method-of-moments correction of attenuation bias: the measurement error is subtracted from the Gram matrix."""

from dataclasses import dataclass

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.matrix import Gram
from leastwise.design.recipe import Rows
from leastwise.solvers.arrays import build_selection_matrix
from leastwise.solvers.linear.basis import Basis


@dataclass(frozen=True, eq=False)
class MismeasuredColumns:
    """Design columns with independent measurement error."""

    columns: np.ndarray
    means: np.ndarray
    error_squares: np.ndarray  # the measurement error's contribution to each column's sum of squares
    error_fractions: np.ndarray  # 1 - reliability where a reliability is given, and otherwise 0

    def compute_row_variances(self, rows: Rows, row_count: int) -> np.ndarray:
        """Return each row's error variances, shape (n, k). With a reliability they are estimates that vary by row."""
        selection = build_selection_matrix(rows.x.layout.width, self.columns)
        deviations = rows.x.dot(selection) - self.means
        return np.where(self.error_fractions > 0, self.error_fractions * deviations**2, self.error_squares / row_count)


def compute_reliability_matrix(mismeasured: MismeasuredColumns, basis: Basis, bread: np.ndarray) -> np.ndarray:
    """Return the reliability matrix of the mismeasured columns given the others. It must be positive definite."""
    scaled = basis.build_contrasts(mismeasured.columns) * np.sqrt(mismeasured.error_squares)[:, None]
    return np.eye(len(scaled)) - scaled @ bread @ scaled.T


def correct_attenuation(
    mismeasured: MismeasuredColumns, basis: Basis, bread: np.ndarray, coef: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the corrected coefficients and inverse Gram matrix, as a low-rank update of least squares."""
    scaled = basis.build_contrasts(mismeasured.columns) * np.sqrt(mismeasured.error_squares)[:, None]
    projected = bread @ scaled.T
    update = np.linalg.solve(compute_reliability_matrix(mismeasured, basis, bread), projected.T).T
    return coef + update @ (scaled @ coef), bread + update @ projected.T


def compute_corrected_meat(
    dataset: Dataset, mismeasured: MismeasuredColumns, basis: Basis, coef: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the Gram matrix of the scores z r + (error variance) b, and the residual sum of squares."""
    contrasts, row_count = basis.build_contrasts(mismeasured.columns), dataset.row_counts.used_count
    mismeasured_coef = contrasts @ coef

    def reducer(rows: Rows) -> tuple[Gram, np.ndarray, np.ndarray]:
        z = basis.transform_rows(rows.x)
        residual, correction = (
            rows.y - z.dot(coef),
            mismeasured.compute_row_variances(rows, row_count) * mismeasured_coef,
        )
        return z.compute_gram(residual**2), z.tdot(correction * residual[:, None]), np.dot(correction.T, correction)

    meat, products, correction = dataset.reduce(reducer)
    cross = products @ contrasts
    return meat.toarray() + cross + cross.T + contrasts.T @ correction @ contrasts, meat.total_weight
