"""One block's contribution to a family's loss (half the deviance) and its derivatives, at several points at once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np

from leastwise.design.matrix import Matrix
from leastwise.families.family import RowDerivatives, compute_linear_predictors
from leastwise.solvers.glm.hessian import HessianBlocks, assemble_hessian, compute_hessian_blocks
from leastwise.solvers.glm.newton import LossEvaluation

# From the design, the linear predictors without any offset, shape (predictor_count, n), and the IRLS weights.
type HessianReducer = Callable[[Matrix, np.ndarray, Iterable[np.ndarray]], HessianBlocks]
type Differentiator = Callable[[np.ndarray, np.ndarray], RowDerivatives]  # a family's method of eta and y

_MAX_LOSS = 1e290  # above this the derivatives may overflow
_MAX_BATCH_CELLS = 1 << 19  # values of the linear predictors held at a time


@dataclass(frozen=True, eq=False)
class LossBlock:
    x: Matrix
    y: np.ndarray
    weights: np.ndarray | None = None
    offset: np.ndarray | None = None
    partitions: np.ndarray | None = None  # each row's partition index, for cross-validation

    def __getitem__(self, rows: slice) -> LossBlock:
        optional = (None if values is None else values[rows] for values in (self.weights, self.offset, self.partitions))
        return LossBlock(self.x[rows], self.y[rows], *optional)

    def select_weights(self, mask: np.ndarray | None) -> np.ndarray | None:
        """Return the row weights, with zero outside the partitions in `mask`. None stands for all ones."""
        if mask is None or self.partitions is None or mask.all():
            return self.weights
        return _apply_weights(mask.astype(float).take(self.partitions), self.weights)


@dataclass(frozen=True, eq=False)
class LossRequest:
    coef: np.ndarray  # shape (predictor_count, p), or flat
    reduce_hessian: HessianReducer | None
    train: np.ndarray | None = None  # a mask of the partitions to fit on; None for all
    test: np.ndarray | None = None  # a mask of the partitions to score; None for none


@dataclass(frozen=True, eq=False)
class LossSums:
    """Weighted sums over some rows, which merge by addition. Where the loss is infinite the gradient is NaN."""

    loss: float
    gradient: np.ndarray  # shape (predictor_count, p)
    hessian_blocks: HessianBlocks | None = None
    held_out_loss: float = 0.0

    @property
    def hessian(self) -> np.ndarray | None:
        return assemble_hessian(self.hessian_blocks) if self.hessian_blocks is not None and self.loss < np.inf else None

    def to_evaluation(self, coef: np.ndarray) -> LossEvaluation:
        return LossEvaluation(coef, self.loss, self.gradient.ravel(), self.hessian)


def reduce_exact_hessian(x: Matrix, etas: np.ndarray, row_weights: Iterable[np.ndarray]) -> HessianBlocks:
    return compute_hessian_blocks(x, row_weights, len(etas))


@np.errstate(all="ignore")  # a trial step may overflow the mean; the infinite loss then rejects it
def sum_losses(
    differentiate: Differentiator, requests: Sequence[LossRequest], block: LossBlock
) -> tuple[LossSums, ...]:
    """Answer each request for the rows of `block`."""
    predictor_count = requests[0].coef.size // block.x.layout.width
    batches = batched(requests, max(1, _MAX_BATCH_CELLS // (len(block.y) * predictor_count)), strict=False)
    return tuple(sums for batch in batches for sums in _sum_batch(differentiate, batch, block))


def _sum_batch(differentiate: Differentiator, requests: Sequence[LossRequest], block: LossBlock) -> Iterator[LossSums]:
    """All requests share one product with the block for their linear predictors, and one for their gradients."""
    x, count = block.x, len(requests)
    buffer = compute_linear_predictors(x, np.concatenate([request.coef for request in requests]))
    partial_sums = []
    for request, etas in zip(requests, buffer.reshape(count, -1, len(x)), strict=True):
        eta, weights = etas[0] if len(etas) == 1 else etas.T, block.select_weights(request.train)
        losses, scores, curvatures = differentiate(eta if block.offset is None else eta + block.offset, block.y)
        held_out_loss = 0.0 if request.test is None else _sum_weighted(losses, block.select_weights(request.test))
        if not (loss := _sum_weighted(losses, weights)) < _MAX_LOSS:
            loss, etas[:], hessian_blocks = np.inf, np.nan, None
        else:
            row_weights = (_apply_weights(curvature, weights) for curvature in curvatures)
            hessian_blocks = None if request.reduce_hessian is None else request.reduce_hessian(x, etas, row_weights)
            np.multiply(scores.T, 1 if weights is None else weights, out=etas)  # the buffer now holds the scores
        partial_sums.append((loss, hessian_blocks, held_out_loss))
    gradients = -x.tdot(buffer.T).T.reshape(count, -1, x.layout.width)
    for (loss, hessian_blocks, held_out_loss), gradient in zip(partial_sums, gradients, strict=True):
        yield LossSums(loss, gradient, hessian_blocks, held_out_loss)


def _apply_weights(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    return values if weights is None else values * weights


def _sum_weighted(values: np.ndarray, weights: np.ndarray | None) -> float:
    return float(values.sum() if weights is None else np.dot(values, weights))
