"""Bell-McCaffrey degrees of freedom: the moments of an adjusted sandwich under its working model.

For a contrast, cluster g adds (a_g' e_g)² to the variance estimate. With P_gh = Cov(a_g' e_g, a_h' e_h), the estimate
has mean tr(P) and variance 2 sum(P²). Off the diagonal P_gh = -b_g' J b_h for b_g = F_g' a_g, so sums over clusters
are enough and P is never formed.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from leastwise.inference.cluster_sums import BoundSums
from leastwise.inference.degrees_of_freedom import (
    DegreesOfFreedom,
    VarianceBounds,
    VarianceMoments,
    build_coefficient_contrasts,
    compute_satterthwaite_df,
    expand_to_design,
    get_triangle_indices,
)
from leastwise.inference.scores import SandwichProblem
from leastwise.inference.undefined_directions import UndefinedDirections
from leastwise.inference.working_model import AdjustedBatch, WorkingModel

# Applies a function to iterables of batches that together hold every cluster, and adds the results.
type BatchReduction = Callable[[Callable[[Iterable[AdjustedBatch]], Any]], Any]

_MAX_MOMENT_DIRECTIONS = 16
_MAX_EXACT_CELLS = 1 << 23
_MAX_EXACT_OPERATIONS = 1e10
_MAX_EXACT_INFLUENCES = 1e7  # the values in every b_g together
# The terms g = h are added and then subtracted. Limiting the adjustment in them limits the cancellation.
_MAX_CROSS_ADJUSTMENT = 300.0


def compute_bell_mccaffrey_df(
    problem: SandwichProblem,
    model: WorkingModel,
    reduce_batches: BatchReduction,
    cluster_count: int,
    undefined: UndefinedDirections,
    bound_sums: BoundSums | None = None,
) -> DegreesOfFreedom:
    """Return exact degrees of freedom where they are affordable, and otherwise a lower bound on them.

    A caller that already has the `BoundSums` of every cluster passes them.
    """
    basis, rank = problem.basis, problem.rank
    direction_count = rank - len(undefined.directions)
    if direction_count <= 0:
        return DegreesOfFreedom.from_constant(basis, np.nan, is_wishart=True)
    max_influences = _MAX_EXACT_INFLUENCES
    if bound_sums is not None:  # where the bound is nearly exact, only a short second traversal is worth its time
        max_influences *= 0 if bound_sums.wide_count else 1 if bound_sums.influential_count else 0.1
    is_affordable = partial(_is_affordable, model.width, cluster_count, max_influences)
    if _can_store_moments(problem, direction_count) and is_affordable(1, direction_count):
        moments = _compute_moments(model, reduce_batches, undefined)
        df = np.minimum(moments.compute_contrast_df(basis.build_contrasts(basis.retained)), cluster_count)
        return DegreesOfFreedom(expand_to_design(basis, df), float(cluster_count), (moments,), is_wishart=True)
    is_defined = ~undefined.find_undefined(build_coefficient_contrasts(basis)[0])
    loadings = model.compute_loadings(basis)
    sums = bound_sums or reduce_batches(lambda batches: BoundSums.from_batches(model, loadings, batches))
    variance = sums.variance.copy()
    if is_affordable(int(is_defined.sum()), 1):
        squares = _sum_squared_covariances(model, reduce_batches, loadings[:, is_defined, None])[1]
        variance[is_defined] = 2 * squares.ravel()
    df = np.where(is_defined, compute_satterthwaite_df(sums.mean, variance), np.inf)
    mean, weighted_mean = (
        model.bread @ model.extract_score_block(meat) @ model.bread for meat in (sums.meat, sums.weighted_meat)
    )
    return DegreesOfFreedom.from_bounds(basis, df, VarianceBounds(df[:rank], mean, weighted_mean), cluster_count)


def _can_store_moments(problem: SandwichProblem, direction_count: int) -> bool:
    """Fourth moments can identify rows, so the design must have at least twice as many values as they do."""
    entry_count = direction_count * (direction_count + 1) // 2
    return (
        direction_count <= _MAX_MOMENT_DIRECTIONS
        and entry_count * (entry_count + 1) <= problem.data.row_counts.used_count * direction_count
    )


def _is_affordable(width: int, cluster_count: int, max_influences: float, set_count: int, set_size: int) -> bool:
    cell_count = set_count * (width * set_size) ** 2
    return (
        0 < cell_count <= _MAX_EXACT_CELLS
        and (cluster_count + width) * cell_count <= _MAX_EXACT_OPERATIONS
        and cluster_count * width * set_count * set_size <= max_influences
    )


def _compute_moments(
    model: WorkingModel, reduce_batches: BatchReduction, undefined: UndefinedDirections
) -> VarianceMoments:
    projection = np.linalg.cholesky(model.bread)
    if count := len(undefined.directions):
        whitened = np.linalg.solve(projection, undefined.directions.T)
        projection = projection @ np.linalg.qr(whitened, mode="complete")[0][:, count:]
    mean, squares = _sum_squared_covariances(model, reduce_batches, model.pad_loadings(projection)[:, None, :])
    covariance = np.einsum("sutv->stuv", squares[0]) + np.einsum("svtu->stuv", squares[0])
    first, second = get_triangle_indices(projection.shape[1])
    return VarianceMoments(projection, mean[0], covariance[first, second][:, first, second])


def _sum_squared_covariances(
    model: WorkingModel, reduce_batches: BatchReduction, loadings: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sums of P_gg[s, t] and of P_gh[s, t] P_gh[u, v], for each of n sets of j contrasts.

    `loadings` is the bread times the contrasts, shape (q, n, j). The shapes are (n, j, j) and (n, j, j, j, j).
    """
    width, set_count, size = loadings.shape
    mean, diagonal, products = reduce_batches(partial(_sum_cluster_terms, model, loadings))
    products = products.reshape(set_count, width, size, width, size).transpose(0, 2, 4, 1, 3)
    left = (model.hat_form @ products).reshape(set_count, size**2, -1)
    right = (products @ model.hat_form).reshape(set_count, size**2, -1)
    shape = (set_count, size, size, size, size)
    return mean.reshape(shape[:3]), diagonal.reshape(shape) + (left @ right.mT).reshape(shape).swapaxes(2, 3)


def _sum_cluster_terms(
    model: WorkingModel, loadings: np.ndarray, batches: Iterable[AdjustedBatch]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the sums of P_gg, of its squares less those of b_g' J b_g, and of b_g b_g'."""
    width, set_count, size = loadings.shape
    mean, diagonal = np.zeros((set_count, size**2)), np.zeros((set_count, size**2, size**2))
    products = np.zeros((set_count, width * size, width * size))
    sizes = set_count * size, width * set_count * size, products.size
    for batch in (part for whole in batches for part in whole.split(*sizes)):
        count, frequencies = len(batch.frequencies), batch.frequencies[:, None]
        influences = batch.rows.multiply(loadings.reshape(width, -1))
        adjusted = batch.adjust(influences, _MAX_CROSS_ADJUSTMENT)
        own = _sum_row_products(influences, set_count, batch.adjustments**2 * batch.variances)
        if batch.hat is None:
            cross = _sum_row_products(adjusted, set_count, 1 - batch.variances)
        else:  # H (I - H)⁻¹ = (I - H)⁻¹ - I
            cross = _sum_row_products(adjusted, set_count, np.ones_like(batch.variances)) - own
        mean += (own * frequencies).sum(axis=1)
        diagonal += (own * frequencies).mT @ own - (cross * frequencies).mT @ cross
        sums = batch.rows.combine_rows(adjusted, width).reshape(count, width, set_count, size).transpose(2, 0, 1, 3)
        sums = np.multiply(sums, np.sqrt(frequencies)[..., None], order="C").reshape(set_count, count, -1)
        products += sums.mT @ sums
    return mean, diagonal, products


def _sum_row_products(values: np.ndarray, set_count: int, factors: np.ndarray) -> np.ndarray:
    """Return V' diag(factors) V for each of n sets of j columns of `values`, shape (g, r, n j), as shape (n, g, j²)."""
    if set_count == 1:
        return ((values * factors[..., None]).mT @ values).reshape(1, len(values), -1)
    assert values.shape[2] == set_count  # several sets have one contrast each
    return np.einsum("gr,grn->gn", factors, np.square(values)).T[..., None]
