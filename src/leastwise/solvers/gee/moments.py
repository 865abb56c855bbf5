"""The sufficient statistics of one GEE iteration, for all groups at once, and the estimates that follow from them.

A row is A = [D e]: the design columns scaled by the square root of the IRLS weight, then the Pearson residual. For each
working correlation R, AᵀR⁻¹A is a linear combination of a few sums, so one pass over the rows serves every ρ.
"""

from dataclasses import dataclass
from math import ceil, log

import numpy as np

from leastwise.data.merging import merge_results
from leastwise.design.matrix import Matrix, get_ones
from leastwise.errors import LeastwiseError, Option
from leastwise.solvers.gee.products import GroupProducts
from leastwise.solvers.group_sums import sort_by_group, sum_products_by_group

_MAX_CORRELATION = 0.999
_CORRELATION_TOLERANCE = 1e-13
_MAX_CORRELATION_ITERATIONS = 200
_UNIT_LEVERAGE = 1 - 1e-8
_MAX_SERIES_LEVERAGE = 0.01


@dataclass(frozen=True)
class OuterProducts:
    """A sum of outer products of rows, in total and optionally by group."""

    total: np.ndarray
    by_group: GroupProducts | None

    @staticmethod
    def from_rows(left: np.ndarray, right: np.ndarray, codes: np.ndarray, group_count: int | None) -> OuterProducts:
        by_group = None if group_count is None else GroupProducts.from_rows(codes, group_count, left, right)
        return OuterProducts(np.dot(left.T, right), by_group)

    def select_groups(self, groups: slice | None) -> np.ndarray:
        """Return the sum of each of `groups`, shape (g, width, width), or the total if it is None."""
        return self.total if groups is None or self.by_group is None else self.by_group.totals[groups]


@dataclass(frozen=True)
class AutocorrelationSums:
    """The sums for AR(1), with each group's first and last rows so that consecutive blocks can be merged."""

    lag_products: OuterProducts  # Σ AₜAₜ₊₁ᵀ
    has_rows: np.ndarray  # shape (groups,)
    end_rows: np.ndarray  # shape (2, groups, width): the first and last rows
    end_times: np.ndarray  # shape (2, groups)
    time_step_ranges: np.ndarray  # shape (2, groups): the minimum and maximum time between consecutive rows

    def merge(self, later: AutocorrelationSums) -> AutocorrelationSums:
        shared = np.flatnonzero(self.has_rows & later.has_rows)
        group_count = len(self.has_rows) if self.lag_products.by_group else None
        boundary_products = OuterProducts.from_rows(
            self.end_rows[1, shared], later.end_rows[0, shared], shared, group_count
        )
        (low, high), (later_low, later_high) = self.time_step_ranges, later.time_step_ranges
        ranges = np.array([np.minimum(low, later_low), np.maximum(high, later_high)])
        _extend_ranges(ranges, shared, later.end_times[0, shared] - self.end_times[1, shared])
        is_from_earlier = np.array([self.has_rows, ~later.has_rows])
        return AutocorrelationSums(
            merge_results(merge_results(self.lag_products, later.lag_products), boundary_products),
            self.has_rows | later.has_rows,
            np.where(is_from_earlier[..., None], self.end_rows, later.end_rows),
            np.where(is_from_earlier, self.end_times, later.end_times),
            ranges,
        )


@dataclass(frozen=True)
class GeeMoments:
    """Sums over rows, which merge field by field."""

    group_sizes: np.ndarray
    products: OuterProducts  # Σ AAᵀ
    group_sums: np.ndarray | None = None  # Σ A by group, for an exchangeable correlation
    autocorrelation: AutocorrelationSums | None = None

    @property
    def gram(self) -> np.ndarray:
        return self.products.total

    @property
    def min_correlation(self) -> float:
        """A value just above the minimum ρ for which every group's R is positive definite."""
        return -_MAX_CORRELATION if self.group_sums is None else -0.95 / max(self.group_sizes.max() - 1, 1)

    def compute_whitened_gram(self, rho: float, groups: slice | None = None) -> np.ndarray:
        """Return AᵀR⁻¹A up to a constant factor: in total, or for each of `groups`, shape (g, width, width)."""
        gram, selection = self.products.select_groups(groups), groups or slice(None)

        def multiply(left: np.ndarray, right: np.ndarray) -> np.ndarray:
            return np.einsum("gi,gj->gij", left, right) if groups else np.dot(left.T, right)

        if self.group_sums is not None:
            sums, sizes = self.group_sums[selection], self.group_sizes[selection]
            return gram - multiply(sums * (rho / (1 + (sizes - 1) * rho))[:, None], sums)
        if self.autocorrelation is not None:
            end_products = sum(multiply(rows, rows) for rows in self.autocorrelation.end_rows[:, selection])
            lagged = self.autocorrelation.lag_products.select_groups(groups)
            return (1 + rho**2) * gram - rho**2 * end_products - rho * (lagged + lagged.swapaxes(-1, -2))
        return gram

    def estimate_correlation(self, combination: np.ndarray) -> float:
        """Return the moment estimate of ρ from the residuals `A @ combination`: mean pair product over mean square."""
        sizes, sum_of_squares, pair_count, product_sum = self.group_sizes, combination @ self.gram @ combination, 0, 0.0
        if self.group_sums is not None:
            pair_count, product_sum = sizes @ (sizes - 1), np.sum((self.group_sums @ combination) ** 2) - sum_of_squares
        elif self.autocorrelation is not None:
            pair_count, product_sum = (
                np.sum(sizes - 1),
                combination @ self.autocorrelation.lag_products.total @ combination,
            )
        if not (pair_count and sum_of_squares > 0):
            return 0.0
        return float(product_sum / pair_count / (sum_of_squares / sizes.sum()))


def compute_moments(
    a: np.ndarray, codes: np.ndarray, group_count: int, corr: str, times: np.ndarray, *, by_group: bool
) -> GeeMoments:
    """Reduce the rows `a` of one block, with group `codes`. For AR(1), each group's rows are taken in input order."""
    products = OuterProducts.from_rows(a, a, codes, group_count if by_group else None)
    sums, table = None, None if products.by_group is None else products.by_group.table
    if corr == "exchangeable" and table is not None and (a[:, 0] == 1).all():  # the intercept's products are the sums
        return GeeMoments(table[:, 0, 0], products, table[:, 0])
    if corr == "exchangeable":
        sums = sum_products_by_group(codes, group_count, get_ones(len(a))[:, None], [Matrix.from_dense(a)])[0].T
    lag_sums = _compute_autocorrelation_sums(a, codes, group_count, times, by_group) if corr == "ar1" else None
    return GeeMoments(np.bincount(codes, minlength=group_count), products, sums, lag_sums)


def _compute_autocorrelation_sums(
    a: np.ndarray, codes: np.ndarray, group_count: int, times: np.ndarray, by_group: bool
) -> AutocorrelationSums:
    order = sort_by_group(codes, group_count)
    a, codes, times = a.take(order, axis=0), codes[order], times[order]
    is_first, is_last = np.diff(codes, prepend=-1) != 0, np.diff(codes, append=-1) != 0
    has_rows = np.zeros(group_count, bool)
    has_rows[codes] = True
    end_rows, end_times = np.zeros((2, group_count, a.shape[1])), np.zeros((2, group_count))
    end_rows[:, has_rows], end_times[:, has_rows] = (a[is_first], a[is_last]), (times[is_first], times[is_last])
    ranges = np.repeat([[np.inf], [-np.inf]], group_count, 1)
    _extend_ranges(ranges, codes[~is_last], times[~is_first] - times[~is_last])
    lag_products = OuterProducts.from_rows(
        a[~is_last], a[~is_first], codes[~is_last], group_count if by_group else None
    )
    return AutocorrelationSums(lag_products, has_rows, end_rows, end_times, ranges)


def _extend_ranges(ranges: np.ndarray, codes: np.ndarray, values: np.ndarray) -> None:
    """Extend each group's (minimum, maximum) in place to include its `values`."""
    np.minimum.at(ranges[0], codes, values)
    np.maximum.at(ranges[1], codes, values)


@dataclass(frozen=True)
class LinearisedSolution:
    """The root of the equations as linearised in one pass. It is exact for a Gaussian response."""

    step: np.ndarray  # to add to the coefficients
    rho: float
    estimated_rho: float  # differs from `rho` when it is outside the valid range
    score: np.ndarray  # DᵀR⁻¹e before the step
    information: np.ndarray  # DᵀR⁻¹D
    pearson_chi_squared: float  # Σe² after the step


def solve_linearised(moments: GeeMoments) -> LinearisedSolution:
    """Return the solution at the fixed point ρ, whose coefficients leave residuals with correlation ρ."""

    def solve_at(rho: float) -> LinearisedSolution:
        gram = moments.compute_whitened_gram(rho)
        information, score = gram[:-1, :-1], gram[:-1, -1]
        step = np.linalg.solve(information, score)
        combination = np.append(-step, 1)
        chi_squared = float(combination @ moments.gram @ combination)
        return LinearisedSolution(step, rho, moments.estimate_correlation(combination), score, information, chi_squared)

    def clip(rho: float) -> float:
        return min(max(rho, moments.min_correlation), _MAX_CORRELATION)

    # Fixed-point iteration can cycle, so this takes secant steps inside a shrinking bracket. Importing
    # scipy.optimize for its root finders would take longer than a typical fit.
    low, high, rho = moments.min_correlation, _MAX_CORRELATION, 0.0
    previous: tuple[float, float] | None = None
    for _ in range(_MAX_CORRELATION_ITERATIONS):
        solution = solve_at(rho)
        error = clip(solution.estimated_rho) - rho
        if abs(error) < _CORRELATION_TOLERANCE or high - low < _CORRELATION_TOLERANCE:
            return solution
        low, high = (rho, high) if error > 0 else (low, rho)
        slope = (error - previous[1]) / (rho - previous[0]) if previous else -1.0
        previous = rho, error
        rho = clip(rho - error / min(slope, -0.1))
        if not low <= rho <= high or rho == previous[0]:
            rho = (low + high) / 2
    raise LeastwiseError(t"The working correlation did not converge. Use {Option('corr', 'independence')}.")


def compute_sandwich(
    scores: np.ndarray, group_information: np.ndarray, information: np.ndarray, *, corrected: bool
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return these groups' term of the sandwich covariance, and the directions that one group determines.

    `scores` has shape (g, p) and `group_information` (g, p, p).
    A group's influence is its score times the inverse information. Mancl and DeRouen's correction uses the information
    of the other groups only, which makes the influence the leave-one-group-out change in the coefficients.
    """
    factor = np.linalg.cholesky(information)
    inverse_factor = np.linalg.inv(factor)
    inverse = inverse_factor.T @ inverse_factor
    # The traces of the groups' leverage matrices sum to p, so few are large, and fewer have a unit eigenvalue.
    traces = np.dot(group_information.reshape(len(scores), -1), inverse.ravel())
    is_large, candidates = traces > _MAX_SERIES_LEVERAGE, np.flatnonzero(traces > _UNIT_LEVERAGE)
    leverages, eigenvectors = np.linalg.eigh(inverse_factor @ group_information[candidates] @ inverse_factor.T)
    is_unit_leverage = leverages > _UNIT_LEVERAGE
    influences = np.dot(scores, inverse)
    if corrected:
        # Each term of the Neumann series is smaller by at least the trace.
        for _ in range(ceil(log(1e-14) / log(traces.max(where=~is_large, initial=1e-14))) - 1):
            influences = np.dot(scores + np.einsum("gij,gj->gi", group_information, influences), inverse)
        remaining_information = information - group_information[is_large]
        singular_directions = factor @ (eigenvectors * is_unit_leverage[:, None, :])
        remaining_information[traces[is_large] > _UNIT_LEVERAGE] += singular_directions @ singular_directions.mT
        scales = np.sqrt(information.diagonal())  # equilibrate, so that pivoting does not depend on units
        remaining_information /= np.outer(scales, scales)
        scaled_scores = (scores[is_large] / scales)[..., None]
        influences[is_large] = np.linalg.solve(remaining_information, scaled_scores)[..., 0] / scales
    return np.dot(influences.T, influences), list(eigenvectors.mT[is_unit_leverage] @ inverse_factor)
