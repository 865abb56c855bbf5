"""Means and covariances of any union of row partitions, from one pass. Cross-validation then needs no more passes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.matrix import Matrix, MatrixLayout, concatenate_columns
from leastwise.design.recipe import Rows
from leastwise.errors import LeastwiseError
from leastwise.solvers.arrays import EPSILON, compute_quadratic_forms

CONSTANT_TOLERANCE = 1e-13  # a smaller variance, relative to the mean square, is rounding error
MAX_CANCELLATION = 1e4  # a larger ratio of mean square to variance loses too many digits
_MAX_UNSHIFTED_CANCELLATION = 100  # keeps rounding error below the eigenvalue that decides a covariance's rank


@dataclass(frozen=True, eq=False)
class Moments:
    """Weighted moments of the design columns, excluding the intercept, followed by y."""

    row_count: int
    weight_sum: float  # the sum of the weights
    mean: np.ndarray
    covariance: np.ndarray  # divided by the sum of the weights; exactly zero for a constant column

    def compute_rss(self, intercepts: np.ndarray, coefs: np.ndarray) -> np.ndarray:
        """Return the weighted residual sum of squares on these rows for each of `intercepts` and row of `coefs`."""
        contrasts = np.column_stack([-coefs, np.ones(len(coefs))])
        variance = compute_quadratic_forms(contrasts, self.covariance)
        return self.weight_sum * (np.maximum(variance, 0) + (np.dot(contrasts, self.mean) - intercepts) ** 2)


@dataclass(frozen=True, eq=False)
class PartitionSums:
    row_counts: np.ndarray
    products: np.ndarray  # per partition, the weighted cross-products of [1, columns - shift, y - shift]
    shift: np.ndarray

    def compute_moments(self, selected: np.ndarray | None = None) -> Moments:
        """Return the moments of the `selected` partitions (default: all). Sums are only added, so nothing cancels."""
        mask = np.ones(len(self.row_counts), bool) if selected is None else selected
        total = np.zeros(self.products.shape[1:])
        for partition in np.flatnonzero(mask):
            total += self.products[partition]
        weight_sum = float(total[0, 0])
        total /= weight_sum
        mean, covariance = total[0, 1:] + self.shift, total[1:, 1:] - np.outer(total[0, 1:], total[0, 1:])
        constant = covariance.diagonal() <= CONSTANT_TOLERANCE * total.diagonal()[1:] + (2 * EPSILON * mean) ** 2
        covariance[constant] = covariance[:, constant] = 0
        return Moments(int(self.row_counts[mask].sum()), weight_sum, mean, covariance)


def sum_partitions(
    dataset: Dataset,
    assign_partitions: Callable[[Rows], np.ndarray],
    count: int,
    columns: Callable[[Rows], Matrix] | None = None,
) -> PartitionSums:
    """Sum the cross-products of `count` partitions in one pass, or two if the pilot rows underestimate a shift."""
    get_columns = columns or (lambda rows: rows.x)
    pilot = dataset.get_pilot_rows()
    x = get_columns(pilot)
    dense_indices = np.append(x.layout.dense, x.layout.width) - x.layout.intercept
    shift = np.zeros(x.layout.width - x.layout.intercept + 1)
    if len(pilot):
        sample = np.column_stack([x.dense, pilot.y_minus_offset])
        low, high = sample.min(axis=0), sample.max(axis=0)
        shift[dense_indices] = np.where((low > high / 2) | (high < low / 2), sample[0], 0.0)
        require_float_range(np.maximum(high, -low))

    def reducer(rows: Rows, densify: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        partitions = assign_partitions(rows)
        with np.errstate(over="ignore", invalid="ignore"):  # overflow is detected in the result
            products = _compute_products(densify_columns(get_columns(rows), densify), rows, partitions, count, shift)
        return np.bincount(partitions, minlength=count), products

    sums = PartitionSums(*dataset.reduce(lambda rows: reducer(rows, np.zeros(0, bool)), with_indices=count > 1), shift)
    total = sums.products[:, 0].sum(axis=0)
    offset, squares = total[1:] / total[0], np.einsum("kii->i", sums.products)[1:] / total[0]
    require_float_range(np.sqrt(squares))
    if not (needs_shift := squares > _MAX_UNSHIFTED_CANCELLATION * (squares - offset**2)).any():
        return sums
    shift[needs_shift] += offset[needs_shift]
    densify = needs_shift[x.layout.sparse - x.layout.intercept]
    return PartitionSums(*dataset.reduce(lambda rows: reducer(rows, densify), with_indices=count > 1), shift)


def densify_columns(x: Matrix, densify: np.ndarray) -> Matrix:
    """Store the sparse columns in the mask `densify` as dense, so that they can be shifted. They are nearly full."""
    if not densify.any():
        return x
    dense_columns = np.append(x.layout.dense, x.layout.sparse[densify])
    layout = MatrixLayout(x.layout.intercept, dense_columns, x.layout.sparse[~densify])
    return Matrix(layout, concatenate_columns([x.dense, x.sparse[:, densify].toarray()]), x.sparse[:, ~densify])


def require_float_range(magnitudes: np.ndarray) -> None:
    if not ((magnitudes == 0) | ((magnitudes > 1e-140) & (magnitudes < 1e140))).all():
        raise LeastwiseError("A column has values too large or too small to square (beyond 1e±140). Change its units.")


def _compute_products(x: Matrix, rows: Rows, partitions: np.ndarray, count: int, shift: np.ndarray) -> np.ndarray:
    order = np.argsort(partitions.astype(np.min_scalar_type(count)), kind="stable")
    edges = np.searchsorted(partitions[order], np.arange(count + 1))
    size, offset = len(shift) + 1, 1 - x.layout.intercept
    layout = MatrixLayout(True, x.layout.dense + offset, x.layout.sparse + offset)
    y = rows.y_minus_offset - shift[-1]
    is_contiguous = x.sparse is None and bool((np.diff(layout.dense) == 1).all())
    is_shifted, products = shift[layout.dense - 1].any(), np.zeros((count, size, size))
    for product, start, stop in zip(products, edges, edges[1:], strict=False):
        if start == stop:
            continue
        index = order[start:stop] if count > 1 else slice(None)
        part = Matrix(layout, x.dense, x.sparse)[index]
        part = part.shift_columns(np.append(0, shift)) if is_shifted else part
        weights, part_y = None if rows.weights is None else rows.weights[index], y[index]
        gram, weighted = part.compute_gram(weights), part_y if weights is None else part_y * weights
        if is_contiguous:  # slicing is much faster than the general assembly
            product[1:-1, 1:-1] = gram.dense
            product[0, :-1] = product[:-1, 0] = gram.column_sums
        else:
            product[:-1, :-1] = gram.toarray()
        product[-1, :-1] = product[:-1, -1] = part.tdot(weighted)
        product[-1, -1] = np.dot(weighted, part_y)
    return products
