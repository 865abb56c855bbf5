"""The exact elastic net from a Gram matrix, for one alpha or a path.

Every penalised solver minimises  b'Gb/2 - c'b + alpha * sum(l1 * |b| + l2 * b**2 / 2)  where G = X'X/n and c = X'y/n
on centred data. Nothing depends on the columns' units, so standardising is a choice of `Penalty`, not a copy of X.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from leastwise.errors import LeastwiseError, Option
from leastwise.solvers.arrays import Floats, Indices, invert_positive
lazy from leastwise.solvers.penalised.kernels import minimise_active_set

MAX_KKT_VIOLATION = 1e-9
_MIN_LAPACK_SIZE = 128  # for fewer columns, the kernel's own factorisation is faster


@dataclass(frozen=True)
class Penalty:
    """Each column's penalty per unit of alpha. Zero in both arrays leaves a column unpenalised."""

    l1: Floats
    l2: Floats

    @classmethod
    def from_l1_ratio(cls, l1_ratio: float, scale: Floats) -> Penalty:
        """Return the elastic net penalty on `scale * b`. Standard deviations as `scale` standardise the columns."""
        return cls(l1_ratio * scale, (1 - l1_ratio) * scale**2)

    def take(self, columns: Indices) -> Penalty:
        """Return the penalty on a subset of the columns."""
        return Penalty(self.l1[columns], self.l2[columns])


@dataclass(frozen=True)
class SolutionPath:
    """The minimisers for a sequence of alphas, with their KKT violations."""

    coefs: Floats  # alphas × columns
    kkt_violations: Floats  # per alpha, the largest relative KKT violation
    degrees_of_freedom: Floats | None = None  # per alpha, if the solver computes them as a by-product


def solve_elastic_net(
    gram: Floats, xty: Floats, penalty: Penalty, alphas: ArrayLike, start: Floats | None = None
) -> SolutionPath:
    """Solve for each alpha and verify the KKT conditions. The arguments are those of `minimise_elastic_net`."""
    alphas = np.atleast_1d(np.asarray(alphas, dtype=float))
    coefs = minimise_elastic_net(gram, xty, penalty, alphas, start)
    return certify_solutions(coefs, compute_gram_violations(gram, xty, penalty, alphas, coefs))


def minimise_elastic_net(
    gram: Floats, xty: Floats, penalty: Penalty, alphas: Floats, start: Floats | None = None
) -> Floats:
    """Return the coefficients, shape (alphas, p), each warm-started from the last. Decreasing `alphas` are fastest.

    `gram` is any positive semi-definite matrix, so this is also the inner step of a proximal Newton method: pass the
    Hessian H, `H @ b - gradient`, and `start=b`. A column with a zero diagonal gets a zero coefficient.
    """
    start = np.zeros(len(xty)) if start is None else start
    gram, ranks = np.ascontiguousarray(gram, dtype=float), np.arange(len(xty))
    return ActiveSetSolver(len(xty)).minimise(gram, np.array(xty, dtype=float), penalty, alphas, start, ranks)


class ActiveSetSolver:
    """Holds the Cholesky factor of the non-zero coefficients' block, which a later call for the lasso may reuse."""

    def __init__(self, capacity: int) -> None:
        self._factor, self._active, self._size = np.empty((capacity, capacity)), np.empty(capacity, np.intp), 0

    def minimise(
        self, gram: Floats, xty: Floats, penalty: Penalty, alphas: Floats, start: Floats, ranks: Indices
    ) -> Floats:
        """Solve on the leading block of `gram`. Of duplicate columns, the lasso selects the one of lowest rank."""
        coefs, has_l2 = np.vstack([start, np.empty((len(alphas), len(xty)))]), penalty.l2.any()
        is_current = not has_l2 and np.array_equal(np.sort(self._active[: self._size]), np.flatnonzero(start))
        for first in range(0, len(alphas), step := 1 if has_l2 else len(alphas)):  # a change of l2 changes the factor
            l1_rows, l2 = np.outer(alphas[first : first + step], penalty.l1), alphas[first] * penalty.l2
            size = self._size if is_current else self._factor_active_block(gram, l2, coefs[first])
            self._size = minimise_active_set(
                gram, xty, l1_rows, l2, coefs[first:], ranks, self._factor, self._active, size
            )
        return coefs[1:]

    def _factor_active_block(self, gram: Floats, l2: Floats, coef: Floats) -> int:
        """Factor the block with LAPACK if it is large and well-conditioned. Return its size, or else 0."""
        if (size := int(np.count_nonzero(coef))) < _MIN_LAPACK_SIZE:
            return 0
        block = take_submatrix(gram, active := np.flatnonzero(coef))
        block.flat[:: size + 1] += l2[active]
        try:
            upper = np.linalg.cholesky(block.T).T
        except np.linalg.LinAlgError:
            return 0
        self._factor[:size, :size], self._active[:size] = upper, active
        return size if (upper.diagonal() ** 2 >= 1e-10 * block.diagonal()).all() else 0


def take_submatrix(gram: Floats, columns: Indices) -> Floats:
    """Return a copy of the principal submatrix of `gram` on `columns`."""
    return gram.take(columns, axis=0).take(columns, axis=1)


def compute_max_alpha(xty: Floats, l1: Floats) -> float:
    """Return the alpha above which every penalised coefficient is zero, given the negative gradient `xty` there."""
    return float(np.max(np.abs(xty[l1 > 0]) / l1[l1 > 0], initial=0.0))


def compute_min_penalty_shift(coefs: Floats, l1_ratio: float) -> Floats:
    """Return the shift of each column of `coefs` that minimises the penalty: the mean for ridge, a median for lasso."""
    count = len(coefs)
    if l1_ratio == 1:
        return np.sort(coefs, axis=0)[(count - 1) // 2]
    # The penalty's subgradient contains zero at one of the coefficients or at one of these stationary points.
    stationary = coefs.mean(axis=0) + l1_ratio / (1 - l1_ratio) * np.linspace(-1, 1, count + 1)[:, None]
    return np.median(np.vstack([coefs, stationary]), axis=0)


def compute_gradient_scale(xty: Floats, std: Floats) -> float:
    """Return the largest standardised gradient at b = 0. Adding `|b| @ std` gives the scale of a KKT violation."""
    return float((np.abs(xty) * invert_positive(std)).max(initial=0.0))


def compute_max_violations(
    neg_gradient: Floats, coefs: Floats, penalty: Penalty, alphas: Floats, std: Floats, scale: Floats | float
) -> Floats:
    """Return each alpha's largest KKT violation, relative to `scale + |b| @ std`. Rounding error is about 1e-15."""
    l1, scale = alphas[:, None] * penalty.l1, scale + np.abs(coefs) @ std
    violations = np.abs(neg_gradient - alphas[:, None] * penalty.l2 * coefs - l1 * np.sign(coefs)) - l1 * (coefs == 0)
    return (violations * invert_positive(std)).max(axis=1, initial=0.0) / np.where(scale > 0, scale, 1.0)


def compute_gram_violations(gram: Floats, xty: Floats, penalty: Penalty, alphas: Floats, coefs: Floats) -> Floats:
    """Return the largest relative KKT violation for each alpha, with the gradient recomputed from `gram`."""
    std = np.sqrt(gram.diagonal())
    return compute_max_violations(xty - coefs @ gram, coefs, penalty, alphas, std, compute_gradient_scale(xty, std))


def certify_solutions(coefs: Floats, max_violations: Floats) -> SolutionPath:
    """Return the solutions, or raise if a KKT violation exceeds `MAX_KKT_VIOLATION`."""
    if not (max_violations <= MAX_KKT_VIOLATION).all():
        raise LeastwiseError(
            t"The penalised fit did not converge (KKT violation {max_violations.max():.1e}). The columns are too "
            t"collinear for so small a penalty: use a larger {Option('alpha')} or a smaller {Option('l1_ratio')}."
        )
    return SolutionPath(coefs, max_violations)
