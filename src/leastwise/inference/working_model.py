"""The error covariance under which CR2 is unbiased and Bell-McCaffrey degrees of freedom are computed.

The rows U are those of Z, scaled so that the working errors are independent with equal variance. The residuals then
have covariance I - F J F'. Ordinarily F = U and J is the bread. Sampling weights S say nothing of a row's variance,
so they stay out of U; then F = [U, SU]. In both cases the last p columns of F times the residuals are the scores.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
lazy import scipy.sparse

from leastwise.design.matrix import Gram, Matrix, get_ones
from leastwise.design.recipe import Rows
from leastwise.inference.cluster_batches import ClusterBatch, slice_batches
from leastwise.inference.degrees_of_freedom import build_coefficient_contrasts
from leastwise.inference.scores import SandwichProblem, Scores, repeat_per_predictor
from leastwise.solvers.arrays import EPSILON
from leastwise.solvers.linear.basis import Basis
from leastwise.solvers.linear.pseudo_inverse import invert_gram

# A smaller eigenvalue of a cluster's residual covariance is leverage 1, to within the rounding of its cross-products.
MIN_RESIDUAL_VARIANCE = 1e-7
_MAX_SERIES_LEVERAGE = 0.02  # up to this, the series has at most nine terms and is faster than eigenvectors


@dataclass(frozen=True, eq=False)
class AdjustedBatch:
    """Clusters with their CR2 adjustment (I - H)^(-1/2), which is diagonal or else a binomial series in `hat`.

    For a diagonal adjustment the rows are rotated, so that their residuals are uncorrelated under the working model.
    For a series they are not, and `variances` and `adjustments` are bounds: those of a leverage equal to the norm of H.
    """

    rows: ClusterBatch
    variances: np.ndarray  # of the rotated residuals, shape (g, r)
    adjustments: np.ndarray  # the factor on each residual, zero for leverage 1, shape (g, r)
    frequencies: np.ndarray  # how many times each cluster occurs, shape (g,)
    hat: np.ndarray | None = None  # shape (g, r, r)
    influences: np.ndarray | None = None  # the rows times the bread, where `hat` was computed from that product

    def adjust(self, values: np.ndarray, max_factor: float = np.inf) -> np.ndarray:
        """Return the adjustment times `values`, shape (g, r, j), with its eigenvalues limited to `max_factor`."""
        if self.hat is None:
            return values * np.minimum(self.adjustments, max_factor)[..., None]
        total, max_leverage = values, max(1 - self.variances[:, 0].min(), EPSILON)
        for order in range(int(np.log(2 * EPSILON) / np.log(max_leverage)), 0, -1):  # Horner's rule
            total = self.hat @ total
            total *= 1 - 0.5 / order
            total += values
        return total

    def compute_squared_influences(self, loadings: np.ndarray) -> np.ndarray:
        """Return the squares of the rows times the result of `WorkingModel.compute_loadings`, shape (g, r, j)."""
        if self.influences is None:
            return np.square(self.rows.multiply(loadings))
        if loadings.shape[1] == len(loadings):
            return np.square(self.influences)
        return np.square(np.dstack([self.influences, self.rows.multiply(loadings[:, len(loadings) :])]))

    def split(self, cells_per_row: int, cells_per_cluster: int, min_cell_count: int) -> Iterator[AdjustedBatch]:
        """Yield batches small enough for temporary arrays of these sizes. See `slice_batches`."""
        count, size, local_width = self.rows.values.shape
        if self.rows.columns is not None:
            size = local_width  # a product gathers a row of its other operand for each column
        arrays = self.variances, self.adjustments, self.frequencies, self.hat, self.influences
        cell_count = max(size * max(cells_per_row, local_width), cells_per_cluster)
        for part in slice_batches(count, cell_count, min_cell_count):
            selected: list[Any] = [None if values is None else values[part] for values in arrays]
            yield AdjustedBatch(self.rows.select(part), *selected)


def diagonalise_batch(batch: ClusterBatch, hat: np.ndarray) -> AdjustedBatch:
    """Rotate each cluster's rows to the eigenvectors of its block of the hat matrix, shape (g, r, r)."""
    leverages = hat[:, 0]
    if hat.shape[1] > 1:
        leverages, vectors = np.linalg.eigh(hat)
        batch = ClusterBatch(vectors.mT @ batch.values, np.vecmat(batch.residuals, vectors), batch.columns)
    return AdjustedBatch(batch, 1 - leverages, compute_inverse_sds(1 - leverages), np.ones(len(leverages)))


def compute_inverse_sds(variances: np.ndarray) -> np.ndarray:
    """Return the pseudo-inverse square root of each residual variance."""
    return np.where(variances > MIN_RESIDUAL_VARIANCE, variances, np.inf) ** -0.5


@dataclass(frozen=True, eq=False)
class WorkingModel:
    scores: Scores
    bread: np.ndarray  # shape (p, p)
    hat_form: np.ndarray  # J, shape (q, q)
    score_precision: np.ndarray  # the inverse covariance of the total score, padded to shape (q, q)

    @staticmethod
    def from_problem(problem: SandwichProblem) -> WorkingModel:
        scores, bread = problem.scores, problem.bread
        if not problem.has_sampling_weights:
            return WorkingModel(scores, bread, bread, bread)

        def sum_score_variance(rows: Rows) -> Gram:
            z, _, weights = scores(rows)
            return z.compute_gram(repeat_per_predictor(rows.apply_weights(get_ones(len(rows))), z) * weights)

        variance, rank = problem.data.reduce(sum_score_variance).toarray(), len(bread)
        hat_form, precision = np.zeros((2, 2 * rank, 2 * rank))
        hat_form[:rank, :rank] = -bread @ variance @ bread
        hat_form[:rank, rank:] = hat_form[rank:, :rank] = bread
        is_singular = problem.data.recipe.design.has_smooths
        precision[rank:, rank:] = invert_gram(variance, 1e-10) if is_singular else np.linalg.inv(variance)
        return WorkingModel(scores, bread, hat_form, precision)

    @property
    def width(self) -> int:
        """The number of columns of F."""
        return len(self.hat_form)

    def pad_loadings(self, loadings: np.ndarray) -> np.ndarray:
        """Return a matrix with p rows as one that multiplies the score columns of F, with q rows."""
        return np.vstack([np.zeros_like(loadings), loadings]) if self.has_sampling_weights else loadings

    def compute_loadings(self, basis: Basis) -> np.ndarray:
        """Return the matrix that turns a row of F into its influence on each coefficient, shape (q, p or more)."""
        return self.pad_loadings(np.dot(self.bread, build_coefficient_contrasts(basis)[0].T))

    def extract_score_block(self, matrix: np.ndarray) -> np.ndarray:
        """Return the (p, p) block of a (q, q) matrix that belongs to the score columns."""
        return matrix[-len(self.bread) :, -len(self.bread) :]

    @property
    def has_sampling_weights(self) -> bool:
        return self.width > len(self.bread)

    def build_rows(self, rows: Rows, order: Literal["C", "F"] | None = None) -> Any:
        """Return [F e] for working residuals e, shape (n, q + 1): a CSR array if Z is sparse and `order` is None."""
        (z, residuals, weights), rank = self.scores(rows), len(self.bread)
        multipliers = list[np.ndarray]()
        if weights is not None:  # an IRLS weight can underflow where its score does not
            multipliers = [roots := np.sqrt(weights.clip(1e-200))]
            if self.has_sampling_weights:
                sampling_roots = repeat_per_predictor(np.sqrt(rows.apply_weights(get_ones(len(rows)))), z)
                multipliers = [roots / sampling_roots, roots * sampling_roots]
            residuals = residuals / multipliers[-1]
        if z.sparse is not None and order is None:
            return _stack_sparse_columns(z, multipliers, residuals)
        values = np.empty((len(z), self.width + 1), order=order or "C")
        values[:, -1], first_copy = residuals, z.write_to(values[:, :rank])
        for index, factors in reversed(list(enumerate(multipliers))):
            np.multiply(first_copy, factors[:, None], out=values[:, index * rank : (index + 1) * rank])
        return values

    def adjust_batches(self, batches: Iterable[ClusterBatch]) -> Iterator[AdjustedBatch]:
        """Yield the clusters with the adjustments of CR2: by a series where their leverage is small."""
        for batch in batches:
            hat = (transformed := batch.transform(self.hat_form)) @ batch.values.mT
            norms = _compute_frobenius_norms(hat)
            is_small = (norms <= _MAX_SERIES_LEVERAGE) & (hat.shape[1] > 1)
            if is_small.any():
                small = slice(None) if is_small.all() else is_small
                bounds = 1 - norms[small, None]
                variances, adjustments = (np.repeat(values, hat.shape[1], 1) for values in (bounds, bounds**-0.5))
                influences = transformed[small] if batch.columns is None and not self.has_sampling_weights else None
                yield AdjustedBatch(
                    batch.select(small), variances, adjustments, np.ones(len(bounds)), hat[small], influences
                )
            if not is_small.all():
                yield diagonalise_batch(batch.select(~is_small), hat[~is_small])

    def bound_relative_variances(self, batch: AdjustedBatch) -> np.ndarray:
        """Return the sum of each cluster's adjusted shares of the score variance plus the largest, shape (g,)."""
        rows = batch.rows
        if batch.hat is None:
            shares = np.vecdot(rows.transform(self.score_precision), rows.values).clip(0) * batch.adjustments**2
            return shares.sum(axis=1) + shares.max(axis=1)
        # The shares are the eigenvalues of this matrix, and its Frobenius norm bounds the largest.
        shares = rows.transform(self.score_precision) @ rows.values.mT if self.has_sampling_weights else batch.hat
        return (np.einsum("gii->g", shares).clip(0) + _compute_frobenius_norms(shares)) / batch.variances[:, 0]

    def compute_weighted_leverages(self, batch: ClusterBatch) -> np.ndarray:
        """Return the diagonal of the hat matrix under sampling weights, shape (g, r)."""
        form = self.hat_form.copy()
        form[:, : len(self.bread)] = 0
        return np.vecdot(batch.transform(form), batch.values)

    def find_undefined_directions(self, batch: AdjustedBatch) -> np.ndarray:
        """Return a normalized change of the coefficients for each rotated row of leverage 1, shape (m, p)."""
        clusters, indices = np.nonzero(batch.adjustments == 0)
        columns = None if batch.rows.columns is None else batch.rows.columns[clusters]
        selected = ClusterBatch(batch.rows.values[clusters, indices, None], np.empty(0), columns)
        rows = selected.combine_rows(np.ones((len(clusters), 1, 1)), self.width)[:, : len(self.bread), 0]
        directions = np.dot(rows, self.bread)
        return directions / np.sqrt(np.vecdot(directions, rows))[:, None]


def _compute_frobenius_norms(matrices: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(flat := matrices.reshape(len(matrices), -1), flat))


def _stack_sparse_columns(z: Matrix, multipliers: list[np.ndarray], residuals: np.ndarray) -> Any:
    """Return a CSR array of Z, or of its copies with the rows times each of `multipliers`, and then the residuals."""
    layout, row_count = z.layout, len(z)
    blocks = [*[get_ones(row_count)[:, None]] * layout.intercept, z.dense, z.sparse]
    sparse = scipy.sparse.hstack([scipy.sparse.csr_array(block) for block in blocks], format="csr")
    columns = np.argsort(np.concatenate([np.arange(int(layout.intercept)), layout.dense, layout.sparse]))
    sparse = sparse if (np.diff(columns) > 0).all() else sparse[:, columns]
    copies = [scipy.sparse.diags_array(factors) @ sparse for factors in multipliers] or [sparse]
    last = scipy.sparse.csr_array((residuals, np.zeros(row_count, np.int32), np.arange(row_count + 1, dtype=np.int32)))
    return scipy.sparse.hstack([*copies, last], format="csr")
