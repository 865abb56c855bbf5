"""The inverse of a Gram matrix in factored form, in quadratic time where one large factor dominates the design."""

from dataclasses import dataclass

import numpy as np

from leastwise.solvers.linear.cholesky import factor_independent_columns, invert_upper, multiply_by_transpose

_MIN_DIAGONAL_BLOCK_SIZE = 200


@dataclass(frozen=True, eq=False)
class GramInverse:
    """The matrix F F' + diag(`diagonal`). Without a `diagonal`, the `factor` F is square and upper triangular."""

    factor: np.ndarray
    diagonal: np.ndarray | None = None

    def solve_system(self, right_side: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the solution, and the effects: a vector whose squared norm is `right_side @ solution`."""
        effects = np.dot(right_side, self.factor)
        solution = np.dot(self.factor, effects)
        if self.diagonal is None:
            return solution, effects
        return solution + self.diagonal * right_side, np.append(effects, np.sqrt(self.diagonal) * right_side)

    def toarray(self) -> np.ndarray:
        if self.diagonal is None:
            return multiply_by_transpose(self.factor)
        full = np.dot(self.factor, self.factor.T)
        np.fill_diagonal(full, full.diagonal() + self.diagonal)
        return full


def eliminate_diagonal_block(gram: np.ndarray, block: slice, min_pivot: float) -> tuple[GramInverse, float] | None:
    """Return the inverse by the Schur complement of `block`, and a bound on its norm at unit column norms.

    Return None unless the block is diagonal and has most columns, and every squared pivot exceeds `min_pivot`.
    """
    size = block.stop - block.start
    if (
        not max(_MIN_DIAGONAL_BLOCK_SIZE, len(gram) / 2) <= size < len(gram)
        or np.count_nonzero(gram[block, block]) > size
    ):
        return None
    others, norms = np.r_[: block.start, block.stop : len(gram)], np.sqrt(gram.diagonal())
    scaled = gram[others] / norms / norms[others, None]
    coupling = scaled[:, block]
    independent, upper = factor_independent_columns(scaled[:, others] - np.dot(coupling, coupling.T), min_pivot)
    if len(independent) < len(others):
        return None
    factor, diagonal = np.empty((len(gram), len(others))), np.zeros(len(gram))
    factor[others] = invert_upper(upper)
    factor[block], diagonal[block] = -np.dot(coupling.T, factor[others]), 1 / gram.diagonal()[block]
    return GramInverse(factor / norms[:, None], diagonal), 1 + float(np.square(factor).sum())
