"""Rank detection, and the choice of a basis in which the design's cross-products are accurate.

The Gram matrix squares the condition number. A column that is nearly collinear with earlier ones is therefore replaced
by its residual on them, and the cross-products are recomputed. The residual's norm in that pass decides whether the
column is aliased. A well-conditioned design takes one pass.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.errors import LeastwiseError, ModelFunction
from leastwise.solvers.arrays import EPSILON, build_selection_matrix
from leastwise.solvers.linear.basis import Basis
from leastwise.solvers.linear.cholesky import (
    factor_independent_columns,
    invert_upper,
    limit_blas_threads,
    solve_transposed,
)
from leastwise.solvers.linear.cross_products import (
    CrossProducts,
    build_range_error,
    choose_shifts,
    compute_cross_products,
    require_max_width,
)
from leastwise.solvers.linear.gram_inverse import GramInverse, eliminate_diagonal_block

_MAX_GROWTH = 1e4  # the error growth factor above which a column is orthogonalised
_MIN_PIVOT = 1e-9
_ALIASING_TOLERANCE = 1e-12  # a smaller residual, relative to the columns that cancel in it, is rounding error
_NULL_TOLERANCE = 1e-7
_MAX_PASSES = 10


@dataclass(frozen=True, eq=False)
class NormalEquations:
    """A basis Z and the normal equations in it, for the response minus `y_shift`."""

    basis: Basis
    y_shift: float
    cross_products: CrossProducts  # from the last pass, for the row count and the sums of y
    gram: np.ndarray
    zty: np.ndarray
    inverse: GramInverse
    error_growth: float  # the largest factor by which a column amplifies rounding error
    means: np.ndarray  # the weighted mean of each design column
    norms: np.ndarray  # the weighted norm of each shifted design column

    @cached_property
    def inverse_factor(self) -> np.ndarray:
        """The upper triangular U such that U U' is the inverse of the Gram matrix."""
        if self.inverse.diagonal is None:
            return self.inverse.factor
        with limit_blas_threads(self.basis.rank):
            return invert_upper(factor_independent_columns(self.gram, 0)[1])


def build_normal_equations(
    dataset: Dataset, noise: np.ndarray | float = 0.0, sums: CrossProducts | None = None
) -> NormalEquations:
    """`noise` is the norm of the error that each design column has from an earlier computation.

    `sums` replaces the first pass: the cross-products of the columns minus `choose_shifts`.
    """
    require_max_width(dataset)
    shift, y_shift = choose_shifts(dataset)
    basis = Basis.from_shift(shift)
    sums = sums or _reduce_rows(dataset, basis, y_shift)
    gram = sums.gram.toarray()
    if not (magnitudes := np.append(gram.diagonal(), sums.yty)).max() < 1e290:
        raise build_range_error(dataset, int(np.argmin(magnitudes < 1e290)))
    weight_sum, norms = sums.gram.total_weight, np.sqrt(gram.diagonal())
    means = sums.gram.column_sums / weight_sum + shift
    design = dataset.recipe.design
    widest_span = max(design.spans, key=len) if design.derived_terms else range(0)
    for _ in range(_MAX_PASSES):
        zty, is_current = sums.xty, True
        if (aliased := _find_aliased(basis, gram, norms + noise / _ALIASING_TOLERANCE, weight_sum)).any():
            basis, is_current = _drop_columns(basis, aliased, norms + noise / _NULL_TOLERANCE * 10, weight_sum)
            gram, zty = gram[np.ix_(~aliased, ~aliased)], zty[~aliased]
        if not basis.rank:
            raise LeastwiseError("Every column of the design is zero. Add an intercept or another feature.")
        if is_current:
            with limit_blas_threads(basis.rank):
                new_basis, inverse, growth = _orthogonalise_columns(basis, gram, norms, widest_span)
            if new_basis is basis:
                return NormalEquations(basis, y_shift, sums, gram, zty, inverse, growth, means, norms)
            basis = new_basis
        sums = _reduce_rows(dataset, basis, y_shift)
        gram = sums.gram.toarray()
    raise LeastwiseError(t"The columns are too collinear. Remove some, or use poly() or {ModelFunction('ridge')}.")


def _reduce_rows(dataset: Dataset, basis: Basis, y_shift: float) -> CrossProducts:
    return dataset.reduce(
        lambda rows: compute_cross_products(
            basis.transform_rows(rows.x),
            rows.y_minus_offset - y_shift if y_shift else rows.y_minus_offset,
            rows.weights,
        )
    )


def _sum_magnitudes(basis: Basis, magnitudes: np.ndarray) -> np.ndarray:
    """Return, for each column of Z, the summed `magnitudes` of the design columns that it combines."""
    if not len(basis.orthogonalised):
        return magnitudes[basis.retained]
    return replace(basis, combinations=np.abs(basis.combinations)).transform_sums(magnitudes)


def _find_aliased(basis: Basis, gram: np.ndarray, norms: np.ndarray, weight_sum: float) -> np.ndarray:
    """Return the mask of columns of Z whose norm is within the rounding error of forming or storing them."""
    tolerance = _ALIASING_TOLERANCE * norms + 2 * EPSILON * weight_sum**0.5 * np.abs(basis.shift)
    return np.sqrt(gram.diagonal()) <= _sum_magnitudes(basis, tolerance)


def _drop_columns(basis: Basis, aliased: np.ndarray, norms: np.ndarray, weight_sum: float) -> tuple[Basis, bool]:
    """Return the basis without the `aliased` columns of Z, and whether the remaining columns are unchanged."""
    dropped, selection = basis.retained[aliased], build_selection_matrix(basis.rank, np.flatnonzero(aliased))
    tolerance = _NULL_TOLERANCE * norms / weight_sum**0.5 + 64 * EPSILON * np.abs(basis.shift)
    null = np.hstack([basis.null_space, basis.to_shifted_coef(selection)])
    order = np.argsort(np.concatenate([basis.aliased, dropped]))
    is_retained = ~np.isin(basis.orthogonalised, dropped)
    combinations = basis.combinations[:, is_retained]
    is_current = not combinations[dropped].any()
    combinations[dropped] = 0
    null, retained = null[:, order], basis.retained[~aliased]
    null_tolerance, replaced = tolerance @ np.abs(null), basis.orthogonalised[is_retained]
    reduced = Basis(basis.shift, retained, replaced, combinations, null, null_tolerance, basis.needs_extended_precision)
    return reduced, is_current


def _orthogonalise_columns(
    basis: Basis, gram: np.ndarray, norms: np.ndarray, widest_span: range
) -> tuple[Basis, GramInverse, float]:
    """Return the basis with collinear columns orthogonalised, or else `basis`, the inverse of `gram` and its growth."""
    z_norms = np.sqrt(gram.diagonal())
    if not basis.needs_extended_precision and (_sum_magnitudes(basis, norms) > _MAX_GROWTH * z_norms).any():
        basis = replace(basis, needs_extended_precision=True)
    block = slice(*basis.retained.searchsorted([widest_span.start, widest_span.stop]).tolist())
    if (eliminated := eliminate_diagonal_block(gram, block, _MIN_PIVOT)) and eliminated[1] <= _MAX_GROWTH:
        return basis, *eliminated
    scaled = gram / z_norms
    scaled /= z_norms[:, None]
    independent, factor = factor_independent_columns(scaled, _MIN_PIVOT)
    inverse = invert_upper(factor)
    growth = np.full(basis.rank, np.inf)
    growth[independent] = np.einsum("ij,ij->j", inverse, inverse)
    if not len(collinear := np.flatnonzero(growth > _MAX_GROWTH)):
        inverse /= z_norms[:, None]
        return basis, GramInverse(inverse), float(growth.max())
    # Regress each collinear column on the independent columns before it.
    projections = solve_transposed(factor, scaled[np.ix_(independent, collinear)]) * (independent[:, None] < collinear)
    residuals = np.zeros((basis.rank, len(collinear)))
    residuals[independent] = -np.dot(inverse, projections) * z_norms[collinear] / z_norms[independent, None]
    residuals[collinear, np.arange(len(collinear))] = 1
    others = ~np.isin(basis.orthogonalised, basis.retained[collinear])
    replaced = np.concatenate([basis.orthogonalised[others], basis.retained[collinear]])
    combinations = np.hstack([basis.combinations[:, others], basis.to_shifted_coef(residuals)])
    return replace(basis, orthogonalised=replaced, combinations=combinations), GramInverse(inverse), np.inf
