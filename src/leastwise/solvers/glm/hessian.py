"""The Hessian of a likelihood, as one weighted Gram matrix for each pair j <= k of linear predictors."""

from collections.abc import Iterable
from itertools import batched
from math import isqrt

import numpy as np

from leastwise.design.matrix import Gram, Matrix, MatrixLayout

type HessianBlocks = tuple[Gram, ...] | np.ndarray  # as an array, shape (pairs, p, p)

_MIN_BATCHED_PREDICTORS = 6
_MAX_PRODUCT_CELLS = 1 << 21
_PAIRS_PER_BATCH = 64


def compute_hessian_blocks(z: Matrix, row_weights: Iterable[np.ndarray], predictor_count: int) -> HessianBlocks:
    """Return Z'WZ for each pair's row weights. Many pairs of a narrow design share one matrix product."""
    width = z.layout.width
    if predictor_count < _MIN_BATCHED_PREDICTORS or width > predictor_count:
        return tuple(map(z.compute_gram, row_weights))
    columns, (first, second) = np.ascontiguousarray(z.toarray().T), np.triu_indices(width)
    step, batch_sums = max(_MAX_PRODUCT_CELLS // len(first), 1), []
    for batch in batched(row_weights, _PAIRS_PER_BATCH, strict=False):
        weights, chunks = np.array(batch), (slice(start, start + step) for start in range(0, len(z), step))
        batch_sums.append(
            sum(np.dot(weights[:, rows], (columns[first, rows] * columns[second, rows]).T) for rows in chunks)
        )
    triangles = np.concatenate(batch_sums)
    blocks = np.empty((len(triangles), width, width))
    blocks[:, first, second] = blocks[:, second, first] = triangles
    return blocks


def assemble_hessian(blocks: HessianBlocks) -> np.ndarray:
    """Return the whole Hessian, in which the block of each pair j != k is negated."""
    if len(blocks) == 1:
        return blocks[0].toarray()
    stacked = blocks if isinstance(blocks, np.ndarray) else np.array([gram.toarray() for gram in blocks])
    width, predictor_count = stacked.shape[1], isqrt(2 * len(stacked))
    first, second = np.triu_indices(predictor_count)
    hessian = np.empty((predictor_count, width, predictor_count, width))
    hessian[first, :, second] = hessian[second, :, first] = stacked
    hessian *= 2 * np.eye(predictor_count)[:, None, :, None] - 1
    return hessian.reshape(predictor_count * width, -1)


def reduce_sampled_hessian(
    columns: np.ndarray, stride: int, x: Matrix, etas: np.ndarray, row_weights: Iterable[np.ndarray]
) -> HessianBlocks:
    """Estimate the Hessian from one row in `stride`, on the sorted `columns`, which include any intercept."""
    if stride > 1:
        x, row_weights = x[::stride], (weights[::stride] * stride for weights in row_weights)
    return compute_hessian_blocks(_take_columns(x, columns), row_weights, len(etas))


def _take_columns(x: Matrix, columns: np.ndarray) -> Matrix:
    if len(columns) == x.layout.width:
        return x
    new_index = np.full(x.layout.width, -1)
    new_index[columns] = np.arange(len(columns))
    dense, sparse = (np.flatnonzero(new_index[stored] >= 0) for stored in (x.layout.dense, x.layout.sparse))
    layout = MatrixLayout(x.layout.intercept, new_index[x.layout.dense[dense]], new_index[x.layout.sparse[sparse]])
    return Matrix(layout, x.dense[:, dense], x.sparse[:, sparse] if len(sparse) else None)
