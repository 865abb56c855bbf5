"""The normal equations D'WD of the indicators of several factors, with the first factor eliminated exactly.

The first factor has the most levels. The m levels of the others, concatenated, are the *reduced* levels. Their Schur
complement S is diagonalised if it is small, and otherwise solved by conjugate gradients. A row's reduced indicators
minus their mean within its level of the first factor are its *reduced row* t, so that S is the sum of w t t'.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, islice
from typing import Any

import numpy as np
lazy import scipy.sparse

from leastwise.data.threads import get_cpu_count, single_threaded_blas
from leastwise.errors import LeastwiseError
from leastwise.solvers.absorbed.complement import SchurComplement, concatenate_tables
from leastwise.solvers.absorbed.tables import count_components
from leastwise.solvers.linear.cholesky import limit_blas_threads
from leastwise.solvers.linear.conjugate_gradients import iterate_conjugate_gradients
from leastwise.solvers.linear.pseudo_inverse import compute_inverse_root

MAX_DIRECT_LEVELS = 1000
MAX_ITERATIVE_VARIANCES = 2000  # rows of a block, each of which takes one solve
NULL_EFFECT_TOLERANCE = 1e-6
_MIN_EIGENVALUE = 1e-11  # of S scaled by the level weights
_TOLERANCE = 1e-11  # of the preconditioned residual norm
_VERIFIED_TOLERANCE = 1e-8  # of the recomputed residual, which has the rounding error of every iteration
_MAX_DENSE_CELLS = 1 << 20


@dataclass(frozen=True, eq=False)
class EffectEquations:
    totals: tuple[np.ndarray, ...]  # the summed weights of each level, by factor
    tables: tuple[Any, ...]  # from `PairSums.build_table`, for each pair of factors

    @cached_property
    def offsets(self) -> np.ndarray:
        """The index of each reduced factor's first level, and then m."""
        return np.cumsum([0, *map(len, self.totals[1:])])

    @property
    def is_direct(self) -> bool:
        """Whether S is diagonalised, which makes the rank and the leverages exact."""
        return bool(self.offsets[-1] <= MAX_DIRECT_LEVELS)

    @property
    def _first_tables(self) -> tuple[Any, ...]:
        return self.tables[: len(self.totals) - 1]

    @cached_property
    def _shares(self) -> Any:
        """The fraction of each first-factor level's weight at each reduced level, as a CSR array."""
        crossing = concatenate_tables(self._first_tables, len(self.totals[0]))
        data = crossing.data / np.repeat(self.totals[0], np.diff(crossing.indptr))
        return scipy.sparse.csr_array((data, crossing.indices, crossing.indptr), crossing.shape)

    @cached_property
    def _reduced_totals(self) -> np.ndarray:
        return np.concatenate([np.empty(0), *self.totals[1:]])

    @cached_property
    def _complement(self) -> SchurComplement:
        return SchurComplement.from_tables(self.totals, self.tables)

    @cached_property
    def _inverse_diagonal(self) -> np.ndarray:
        """Of S; zero for a level that the first factor spans."""
        diagonal = self._complement.compute_diagonal()
        return 1 / np.where(diagonal > _MIN_EIGENVALUE * self._reduced_totals, diagonal, np.inf)

    @cached_property
    def inverse_root(self) -> np.ndarray:
        """R such that R R' is a generalised inverse of S, shape (m, rank of S). It requires `is_direct`."""
        scales = self._reduced_totals[:, None] ** -0.5
        with limit_blas_threads(len(scales)):
            return scales * compute_inverse_root(self._complement.toarray() * scales * scales.T, _MIN_EIGENVALUE)

    def _solve_reduced(self, right: np.ndarray, scales: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return a solution of S x = `right`, shape (m, k), and its residual."""
        if self.is_direct:
            multiply, root = self._complement.multiply, self.inverse_root
            solution = np.dot(root, np.dot(root.T, right))
            solution += np.dot(root, np.dot(root.T, right - multiply(solution)))
            return solution, right - multiply(solution)
        defaults = np.dot(self._inverse_diagonal, np.square(right))  # computed once, before the threads share it
        scales = defaults if scales is None else scales
        # With one more thread than cores, an odd number of columns leaves no core idle.
        with single_threaded_blas(), ThreadPoolExecutor(get_cpu_count() + 1) as pool:
            solutions, residuals = zip(*pool.map(self._solve_iteratively, right.T, scales), strict=True)
        return np.column_stack(solutions), np.column_stack(residuals)

    def _solve_iteratively(self, right: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
        """Solve for one column, until the squared preconditioned residual norm is negligible beside `scale`."""
        multiply, preconditioner = self._complement.multiply, self._inverse_diagonal
        iterates = islice(iterate_conjugate_gradients(multiply, right, preconditioner), 1001 + 4 * len(right))
        initial_norm = np.dot(preconditioner, np.square(right))
        for solution, _, relative_norm in iterates:  # noqa: B007
            if not relative_norm**2 * initial_norm > _TOLERANCE**2 * scale:
                break
        residual = right - multiply(solution)
        if not np.dot(preconditioner, np.square(residual)) <= _VERIFIED_TOLERANCE**2 * scale:
            raise LeastwiseError(
                "The fixed effects did not converge: their levels are too weakly connected, or the weights too "
                "unequal. Absorb fewer factors, or merge levels."
            )
        return solution, residual

    def solve(self, sums: Sequence[np.ndarray], squares: np.ndarray) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
        """Return each factor's least-squares effects on k columns, shape (levels, k), and the fitted columns' Gram.

        `sums` is the columns' weighted sums by level, shaped alike, and `squares` their sums of squares, shape (k,).
        """
        means = sums[0] / self.totals[0][:, None]
        if len(sums) == 1:
            return (means,), np.dot(means.T, sums[0])
        with ThreadPoolExecutor(1) as pool:
            complement = pool.submit(lambda: self._complement)  # meanwhile, on the other core
            gram = np.dot(means.T, sums[0])
            right = np.vstack(sums[1:]) - np.vstack([table.T @ means for table in self._first_tables])
            complement.result()
        reduced, residual = self._solve_reduced(right, squares)
        gram += np.dot(right.T, reduced) + np.dot(reduced.T, residual)  # its error is of second order in the effects'
        effects = np.split(reduced, self.offsets[1:-1])
        for table, values in zip(self._first_tables, effects, strict=True):
            means -= (values.T @ table.T).T / self.totals[0][:, None]  # column-major, like `means`, for a dense table
        return (means, *effects), gram

    @cached_property
    def rank(self) -> int:
        """The rank of D. Without `is_direct`, it counts connected components: an upper bound beyond two factors."""
        if self.is_direct:
            return len(self.totals[0]) + self.inverse_root.shape[1]
        component_counts = [0] * len(self.totals)
        for (_, k), table in zip(combinations(range(len(self.totals)), 2), self.tables, strict=True):
            component_counts[k] = max(component_counts[k], count_components(table))
        return sum(map(len, self.totals)) - sum(component_counts)

    @cached_property
    def null_effects(self) -> tuple[np.ndarray, ...]:
        """A generic vector in the null space of D, by factor: effects whose sum is zero in every training row."""
        generic = np.random.default_rng(0).standard_normal((self.offsets[-1], 1))
        null = (generic - self._solve_reduced(self._complement.multiply(generic))[0])[:, 0]
        return -(self._shares @ null), *np.split(null, self.offsets[1:-1])

    @property
    def is_connected(self) -> bool:
        """Whether every combination of levels is known to be estimable."""
        full_rank = len(self.totals[0]) + self.offsets[-1] - len(self.totals) + 1
        return len(self.totals) == 1 or bool(self.rank == full_rank and self.is_direct)

    def is_estimable(self, codes: Sequence[np.ndarray]) -> np.ndarray:
        """Return whether the data identifies the sum of each row's effects, shape (n,)."""
        if self.is_connected:
            return np.ones(len(codes[0]), bool)
        effects = sum(null[indices] for null, indices in zip(self.null_effects, codes, strict=True))
        return np.abs(effects) < NULL_EFFECT_TOLERANCE

    def build_reduced_rows(self, codes: Sequence[np.ndarray]) -> Any:
        """Return the reduced rows as a CSR array, shape (n, m)."""
        shares, count = self._shares[codes[0]], len(codes) - 1
        if not count:
            return shares
        indices = (np.column_stack(codes[1:]) + self.offsets[:-1]).ravel()
        starts = np.arange(0, len(indices) + 1, count)
        return scipy.sparse.csr_array((np.ones(len(indices)), indices, starts), shares.shape) - shares

    def get_level_variances(self) -> list[np.ndarray]:
        """Return the unit variance of each level's effect given the other reduced levels' effects, by factor."""
        return [1 / self.totals[0], *np.split(self._inverse_diagonal, self.offsets[1:-1])][: len(self.totals)]

    def compute_linked_variances(self, codes: Sequence[np.ndarray]) -> np.ndarray:
        """Return the part of the approximate `compute_variances` from reduced levels other than the row's own."""
        return self.build_reduced_rows(codes).minimum(0).power(2) @ self._inverse_diagonal

    def compute_variances(self, codes: Sequence[np.ndarray], is_exact: bool) -> np.ndarray:
        """Return d' (D'WD)⁻ d for the indicators d of estimable rows, shape (n,).

        With neither `is_direct` nor `is_exact`, S is replaced by its diagonal, which preserves the total leverage.
        """
        variances, row_count = 1 / self.totals[0][codes[0]], len(codes[0])
        if len(codes) == 1:
            return variances
        is_iterative = is_exact and not self.is_direct
        if is_iterative and row_count > MAX_ITERATIVE_VARIANCES:
            raise LeastwiseError(
                f"With {self.offsets[-1]:,} levels outside the largest absorbed factor, each interval takes an "
                f"iterative solve, so at most {MAX_ITERATIVE_VARIANCES:,} rows can have one. Pass fewer rows."
            )
        width = self.offsets[-1] if is_exact or self.is_direct else np.diff(self._shares.indptr).mean()
        step = max(int(_MAX_DENSE_CELLS / width), 1)
        for part in (slice(start, start + step) for start in range(0, row_count, step)):
            rows = self.build_reduced_rows([factor_codes[part] for factor_codes in codes])
            if is_iterative:
                right = rows.T.toarray()
                variances[part] += np.einsum("ij,ij->j", right, self._solve_reduced(right)[0])
            elif self.is_direct:
                variances[part] += np.square(rows @ self.inverse_root).sum(axis=1)
            else:
                variances[part] += rows.power(2) @ self._inverse_diagonal
        return variances
