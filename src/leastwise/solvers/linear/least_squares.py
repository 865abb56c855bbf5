"""Least squares from the normal equations, with iterative refinement in extended precision where they lose digits."""

from dataclasses import dataclass

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.recipe import Rows
from leastwise.solvers.arrays import EPSILON
from leastwise.solvers.linear.basis import Basis
from leastwise.solvers.linear.cholesky import limit_blas_threads
from leastwise.solvers.linear.conditioning import NormalEquations
from leastwise.solvers.linear.extended_precision import DoubleDouble, SplitMatrix

# Refine above these error growth factors. The extra pass is cheap for small problems, so their limit is stricter.
_SMALL_PROBLEM_SIZE = 100_000
_MAX_GROWTH_SMALL, _MAX_GROWTH_LARGE = 1e3, 1e5


@dataclass(frozen=True, eq=False)
class LeastSquaresSolution:
    coef: np.ndarray  # on the basis
    design_coef: np.ndarray  # on the design's columns; zero where aliased
    bread: np.ndarray  # the inverse of Z'WZ
    rss: float  # exactly zero when the fit is perfect to within rounding
    tss: float  # about the mean, or about zero without an intercept


def solve_least_squares(dataset: Dataset, system: NormalEquations) -> LeastSquaresSolution:
    basis, sums, intercept = system.basis, system.cross_products, dataset.recipe.design.intercept
    with limit_blas_threads(basis.rank):
        bread = system.inverse.toarray()
        coef, effects = system.inverse.solve_system(system.zty)
    rss = sums.yty - float(np.dot(effects, effects))
    magnitude = sums.yty + float(np.dot(coef * system.gram.diagonal(), coef))
    max_growth = _MAX_GROWTH_SMALL if sums.row_count * basis.rank < _SMALL_PROBLEM_SIZE else _MAX_GROWTH_LARGE
    coef[0] += system.y_shift
    shifted = basis.to_shifted_coef(coef)
    if len(basis.orthogonalised) or system.error_growth > max_growth or magnitude > max_growth * rss:
        gradient, rss = _compute_precise_gradient(dataset, basis, shifted)
        step = np.dot(bread, gradient)
        coef, shifted, rss = coef + step, shifted + basis.to_shifted_coef(step), rss - float(np.dot(gradient, step))
    tolerance = EPSILON**2 * (sums.yty + system.y_shift**2 * sums.gram.total_weight)
    rss = rss if rss > tolerance else 0.0
    if not rss:  # in a perfect fit, a coefficient within rounding error of zero is zero
        shifted[np.abs(shifted) * system.norms <= tolerance**0.5] = 0
    if system.inverse.diagonal is None:  # the first effect is then that of the intercept
        tss = rss + float(np.dot(effects[intercept:], effects[intercept:]))
    else:
        tss = rss + max(float(np.dot(effects, effects) - intercept * system.zty[0] ** 2 / system.gram[0, 0]), 0)
    return LeastSquaresSolution(coef, basis.unshift_coef(shifted), bread, rss, tss if tss > tolerance else 0.0)


def _compute_precise_gradient(dataset: Dataset, basis: Basis, shifted: np.ndarray) -> tuple[np.ndarray, float]:
    """Return Z'Wr and r'Wr, where the residuals r of the `shifted` coefficients are computed in extended precision."""

    def reducer(rows: Rows) -> tuple[DoubleDouble, float]:
        x = SplitMatrix.from_matrix(basis.shift_rows(rows.x))
        fitted = x.dot(shifted)
        difference = DoubleDouble.from_sum(rows.y_minus_offset, -fitted.high)
        residual = DoubleDouble.from_sum(difference.high, difference.low - fitted.low)
        weighted = DoubleDouble(rows.apply_weights(residual.high), rows.apply_weights(residual.low))
        return x.tdot(weighted), float(np.dot(weighted.high, residual.high))

    gradient, rss = dataset.reduce(reducer)
    return basis.transform_sums(gradient.to_float64()), rss
