"""Generalized least squares with AR(1) errors, whose autocorrelation rho is estimated by REML from one pass.

For rows w_t = (z_t, y_t), the Prais-Winsten cross-products at any rho are
(1 - rho)² Σ w w' + rho Σ Δw Δw' + rho (1 - rho) (w_1 w_1' + w_n w_n'), which does not cancel as rho approaches 1.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve
lazy import scipy.optimize

from leastwise.design.dataset import Dataset
from leastwise.design.matrix import Matrix, get_ones
from leastwise.design.recipe import Rows
from leastwise.errors import LeastwiseError, Option
from leastwise.solvers.linear.basis import Basis
from leastwise.solvers.linear.cholesky import limit_blas_threads

# |rho| is at most 1 minus this over n. The first and last errors then correlate at 0.99, as good as a random walk.
_UNIT_ROOT_MARGIN = 0.01
_GRID_SIZE = 17


@dataclass(frozen=True)
class OrderRange:
    """The first and last values of an `order` column. Building and merging these verifies that it increases."""

    name: str
    first: float
    last: float
    first_row: int

    @staticmethod
    def from_rows(rows: Rows, name: str | None) -> OrderRange | None:
        if name is None:
            return None
        order, row_numbers = rows.block.get_numbers(name), rows.block.row_numbers
        if (is_unordered := order[1:] <= order[:-1]).any():
            index = int(np.argmax(is_unordered))
            raise _build_order_error(name, order[index] == order[index + 1], row_numbers[index + 1])
        return OrderRange(name, order[0], order[-1], row_numbers[0])

    def merge(self, other: OrderRange) -> OrderRange:
        if other.first <= self.last:
            raise _build_order_error(self.name, other.first == self.last, other.first_row)
        return OrderRange(self.name, self.first, other.last, self.first_row)


def _build_order_error(name: str, is_tied: bool, row: int) -> LeastwiseError:
    if is_tied:
        return LeastwiseError(
            t"Row {row} (counting from 0) has the same {name} as another, so the rows are not one series in time. "
            t"Give each row its own time, or use {Option('cluster')} for a panel."
        )
    return LeastwiseError(
        f"Row {row} (counting from 0) is out of order by {name}, and data that is not in memory cannot be sorted here. "
        "Sort it first."
    )


@dataclass(frozen=True, eq=False)
class _SeriesProducts:
    """The sufficient statistics of consecutive rows, whose last column is the response."""

    count: int
    log_weight_sum: float
    levels: np.ndarray  # Σ w w'
    differences: np.ndarray  # Σ Δw Δw'
    first: np.ndarray
    last: np.ndarray

    @staticmethod
    def from_rows(z: Matrix, y: np.ndarray, weights: np.ndarray | None) -> _SeriesProducts:
        weights = get_ones(len(y)) if weights is None else weights
        rows = z.append_columns(y[:, None]).scale_rows(np.sqrt(weights))
        sparse = None if rows.sparse is None else rows.sparse[1:] - rows.sparse[:-1]
        differences = Matrix(rows.layout, np.diff(rows.dense, axis=0), sparse).compute_gram().toarray()
        first, last = rows[np.array([0, len(y) - 1])].toarray()
        return _SeriesProducts(
            len(y), float(np.log(weights).sum()), rows.compute_gram().toarray(), differences, first, last
        )

    def merge(self, other: _SeriesProducts) -> _SeriesProducts:
        step = other.first - self.last
        return _SeriesProducts(
            self.count + other.count,
            self.log_weight_sum + other.log_weight_sum,
            self.levels + other.levels,
            self.differences + other.differences + np.outer(step, step),
            self.first,
            other.last,
        )

    @property
    def residual_df(self) -> int:
        return self.count - len(self.levels) + 1

    def combine_products(self, level_factor: float, difference_factor: float, end_factor: float) -> np.ndarray:
        ends = np.outer(self.first, self.first) + np.outer(self.last, self.last)
        return level_factor * self.levels + difference_factor * self.differences + end_factor * ends

    def compute_cholesky(self, rho: float) -> np.ndarray:
        """Return the lower Cholesky factor of the whitened cross-products. Its last entry is the root of the RSS."""
        return np.linalg.cholesky(self.combine_products((1 - rho) ** 2, rho, rho * (1 - rho)))

    def compute_deviance(self, rho: float) -> float:
        """Return -2 times the restricted log-likelihood, profiled over the variance, less a constant."""
        logs = 2 * np.log(self.compute_cholesky(rho).diagonal())
        return float(self.residual_df * logs[-1] + logs[:-1].sum() - np.log((1 - rho) * (1 + rho)))


@dataclass(frozen=True, eq=False)
class AutoregressiveSolution:
    coefficients: np.ndarray  # on the basis, shape (p,)
    rho: float
    rho_standard_error: float
    is_at_bound: bool  # whether the errors cannot be told from a random walk
    innovation_variance: float  # the errors' own variance is this over 1 - rho²
    bread: np.ndarray  # the inverse of the whitened Z'Z; times `innovation_variance`, the covariance for a known rho
    covariance: np.ndarray  # of the coefficients, allowing for the estimation of rho
    covariance_derivative: np.ndarray  # per standard error of rho, for Satterthwaite's degrees of freedom
    residual_df: int
    log_likelihood: float  # the full likelihood at `rho`, maximized over the coefficients and the variance


def fit_autoregression(dataset: Dataset, basis: Basis, initial_coefficients: np.ndarray) -> AutoregressiveSolution:
    """Fit GLS to rows that are consecutive in `recipe.order`. Row weights are precisions.

    `initial_coefficients` are those of least squares on `basis`, with a nonzero RSS. Working on their residuals
    avoids cancellation when the fit is close.
    """
    order = dataset.recipe.order

    def summarise_block(rows: Rows) -> tuple[_SeriesProducts, OrderRange | None]:
        z = basis.transform_rows(rows.x)
        products = _SeriesProducts.from_rows(z, rows.y_minus_offset - z.dot(initial_coefficients), rows.weights)
        return products, OrderRange.from_rows(rows, order)

    products, _ = dataset.sort_by_order().reduce(summarise_block)
    if products.residual_df < 2:
        raise LeastwiseError(
            t"{Option('corr', 'ar1')} needs at least {basis.rank + 2} rows for {basis.rank} coefficients, "
            t"but there are {products.count}."
        )
    with limit_blas_threads(basis.rank):
        return _solve_at_optimum(products, initial_coefficients)


def _estimate_rho(products: _SeriesProducts, bound: float) -> float:
    """Minimize the deviance on the scale of arctanh(rho), from a grid because short series can have two minima."""

    def compute_deviance(position: float) -> float:
        return products.compute_deviance(np.tanh(position))

    grid = np.linspace(-1, 1, _GRID_SIZE) * np.arctanh(bound)
    deviances = [compute_deviance(position) for position in grid]
    best = int(np.argmin(deviances))
    bracket = grid[max(best - 1, 0)], grid[min(best + 1, _GRID_SIZE - 1)]
    result = scipy.optimize.minimize_scalar(compute_deviance, bounds=bracket, options={"xatol": 1e-9})
    if best in (0, _GRID_SIZE - 1) and deviances[best] <= result.fun + 1e-6:
        return float(np.copysign(bound, grid[best]))
    return float(np.tanh(result.x))


def _solve_at_optimum(products: _SeriesProducts, initial_coefficients: np.ndarray) -> AutoregressiveSolution:
    count, df = products.count, products.residual_df
    bound = 1 - _UNIT_ROOT_MARGIN / count
    rho = _estimate_rho(products, bound)
    factor = products.compute_cholesky(rho)
    bread = cho_solve((factor[:-1, :-1], True), np.eye(len(factor) - 1))
    step, rss = bread @ (factor[:-1, :-1] @ factor[-1, :-1]), factor[-1, -1] ** 2
    # The asymptotic variance, plus the term of order 1 / n² that remains at a unit root.
    rho_error = float(np.sqrt((1 - rho**2) / df + 10 / df**2))
    derivative, residual = products.combine_products(2 * (rho - 1), 1, 1 - 2 * rho) * rho_error, np.append(-step, 1)
    coefficient_change = bread @ (derivative[:-1] @ residual)
    covariance_change = residual @ derivative @ residual * bread - rss * bread @ derivative[:-1, :-1] @ bread
    log_determinant = np.log((1 - rho) * (1 + rho)) + products.log_weight_sum
    return AutoregressiveSolution(
        coefficients=initial_coefficients + step,
        rho=rho,
        rho_standard_error=rho_error,
        is_at_bound=abs(rho) == bound,
        innovation_variance=float(rss / df),
        bread=bread,
        covariance=bread * (rss / df) + np.outer(coefficient_change, coefficient_change),
        covariance_derivative=covariance_change / df,
        residual_df=df,
        log_likelihood=float(log_determinant - count * (np.log(2 * np.pi * rss / count) + 1)) / 2,
    )
