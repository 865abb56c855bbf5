"""The pass of HC2 and HC3 for one linear predictor: leverages, the meat and large-sample degrees of freedom.

The meat is always summed in double precision. Small leverages only perturb it, and many rows give large degrees of
freedom, so a large problem computes both of those in single precision, except in blocks where a leverage is not small.
"""

from dataclasses import dataclass

import numpy as np

from leastwise.design.matrix import Gram, Matrix, get_ones
from leastwise.design.recipe import Rows
from leastwise.inference.degrees_of_freedom import (
    DegreesOfFreedom,
    VarianceBounds,
    build_coefficient_contrasts,
    compute_satterthwaite_df,
)
from leastwise.inference.scores import SandwichProblem, Scores
from leastwise.inference.undefined_directions import UndefinedDirections
from leastwise.inference.working_model import MIN_RESIDUAL_VARIANCE, WorkingModel
from leastwise.solvers.glm.newton import invert_hessian

_HIGH_LEVERAGE = 1 - 1e-4  # above this, 1 - leverage loses too many digits
_MAX_SMALL_LEVERAGE = 0.05
_MAX_LEVERAGE_FLOOR = 0.01
_MAX_INFLUENCE_CELLS = 1 << 20
_LARGE_PROBLEM_CELLS = 5_000_000  # rows times coefficients
_PANEL_WIDTH = 64
_MAX_SINGLE_PRECISION_INFLATION = 100  # of a coefficient's variance by the other columns
_MAX_SINGLE_PRECISION_SCALE = 1e20  # of a diagonal entry of the bread at unit row weights, or of its reciprocal

# The fourth moments of the rows' influences on each coefficient, and Z'WZ weighted by leverage above the floor.
type InfluenceSums = tuple[np.ndarray, Gram]


@dataclass(frozen=True, eq=False)
class LeverageSums:
    meat: Gram  # of the rows that are not in `high_rows`
    high_rows: list[np.ndarray]  # the weighted rows of leverage near 1: at most about p, since leverages sum to p
    high_residuals: list[np.ndarray]  # their weighted residuals
    large_count: int  # of the rows whose leverage is not small
    influence_sums: InfluenceSums | None


@dataclass(frozen=True, eq=False)
class InfluenceModel:
    """The bound of `BoundSums` for clusters of one row, with each row's share of the score variance as its leverage.

    The two are equal unless there are sampling weights, and both vanish as rows are added.
    """

    covariance: np.ndarray  # of the coefficients under the working model
    score_precision: np.ndarray | None  # None where it equals the bread, as it does without sampling weights
    loadings: np.ndarray  # the bread times each contrast over its standard error, so that no fourth power overflows
    leverage_floor: float  # `VarianceBounds` rounds smaller leverages up to it, so that few rows need another product

    @staticmethod
    def from_problem(problem: SandwichProblem) -> InfluenceModel:
        bread, model, count = problem.bread, WorkingModel.from_problem(problem), problem.data.observation_count
        covariance, precision = bread, None
        if model.has_sampling_weights:
            covariance = -model.hat_form[: len(bread), : len(bread)]
            precision = model.extract_score_block(model.score_precision)
        contrasts = build_coefficient_contrasts(problem.basis)[0]
        loadings = bread @ contrasts.T / np.sqrt(np.vecdot(contrasts @ covariance, contrasts))
        floor = min(2 * problem.rank / count, _MAX_LEVERAGE_FLOOR) * (count * problem.rank >= _LARGE_PROBLEM_CELLS)
        return InfluenceModel(covariance, precision, loadings, floor)

    def sum_rows(
        self, z: Matrix, bread: np.ndarray, variances: np.ndarray, counts: np.ndarray | None, dtype: type
    ) -> tuple[np.ndarray, InfluenceSums]:
        """Return z' bread z for each row, and the sums, with the products of a dense `z` in `dtype`.

        `variances` are those of one observation's score factor, and `counts` are the observations in each row.
        """
        unit = float(variances.mean()) or 1.0  # keeps single precision in range
        loadings = (self.loadings * unit**0.5).astype(dtype)
        errors = np.sqrt(self.covariance.diagonal() / unit).astype(dtype)
        forms = np.empty(len(z)) if z.sparse is None else z.compute_quadratic_forms(bread)
        fourth_moments, excesses = np.zeros(loadings.shape[1]), np.empty(len(z))
        step = max(_MAX_INFLUENCE_CELLS // len(fourth_moments), 256)
        for part in (slice(start, start + step) for start in range(0, len(z), step)):
            rows = z[part] if z.sparse is not None else Matrix.from_dense(z[part].toarray(dtype, "K"))
            relative_variances, share_forms = variances[part] / unit, forms[part]
            if self.score_precision is not None:
                share_forms = rows.compute_quadratic_forms((self.score_precision * unit).astype(dtype)) / unit
            if z.sparse is None:  # the first loadings are the bread over the standard errors
                values = rows.dense
                influences = np.dot(values, loadings) if values.flags.c_contiguous else np.dot(loadings.T, values.T).T
                forms[part] = np.dot(np.multiply(values, influences[:, : len(bread)], out=values), errors)
            else:
                influences = rows.dot(loadings)
            inflations = 1 / (1 - variances[part] * share_forms).clip(MIN_RESIDUAL_VARIANCE, 1)
            totals = relative_variances if counts is None else relative_variances * counts[part]
            np.square(np.square(influences, out=influences), out=influences)
            fourth_moments += np.dot((totals * relative_variances * inflations).astype(dtype), influences)
            excesses[part] = totals * (inflations - (1 + self.leverage_floor))
        above_floor = np.flatnonzero(excesses > 0)
        return forms, (fourth_moments, z[above_floor].compute_gram(excesses[above_floor] * unit))

    def compute_df(
        self, problem: SandwichProblem, sums: InfluenceSums, undefined: UndefinedDirections
    ) -> DegreesOfFreedom:
        basis, bread, (fourth_moments, excess) = problem.basis, problem.bread, sums
        is_undefined = undefined.find_undefined(build_coefficient_contrasts(basis)[0])
        df = np.where(is_undefined, np.inf, compute_satterthwaite_df(1, 2 * fourth_moments))
        weighted_mean = 2 * (self.leverage_floor * self.covariance + bread @ excess.toarray() @ bread)
        bounds = VarianceBounds(df[: basis.rank], self.covariance, weighted_mean)
        return DegreesOfFreedom.from_bounds(basis, df, bounds, problem.data.observation_count)


@dataclass(frozen=True, eq=False)
class LeverageModel:
    """Computes a block's leverages, and with an `influence_model` also the sums for the degrees of freedom."""

    scores: Scores
    bread: np.ndarray
    has_frequency_weights: bool
    root: np.ndarray | None  # upper triangular R with R'R = bread; None unless the problem allows single precision
    influence_model: InfluenceModel | None

    def sum_squares(self, power: int, rows: Rows) -> LeverageSums:
        """Sum each squared score divided by (1 - leverage) ** `power`."""
        z, factors, weights = self.scores(rows)
        leverages, influence_sums = self._compute_leverages(z, weights, rows)
        large = np.flatnonzero(leverages > _MAX_SMALL_LEVERAGE)
        high, divisors = large[leverages[large] > _HIGH_LEVERAGE], (1 - leverages) ** power
        divisors[high] = np.inf
        meat = z.compute_gram(factors**2 / (rows.apply_weights(divisors) if self.has_frequency_weights else divisors))
        if not len(high):
            return LeverageSums(meat, [], [], len(large), influence_sums)
        roots = np.ones(len(high)) if weights is None else np.sqrt(weights[high])
        high_rows = z[high].toarray() * roots[:, None]
        return LeverageSums(meat, [high_rows], [factors[high] / roots], len(large), influence_sums)

    def sum_hat_entries(self, loadings: np.ndarray, rows: Rows) -> np.ndarray:
        """Sum the hat matrix's squared entries, and its entries times the residuals, over rows not of high leverage.

        `loadings` is the bread times the m rows of high leverage, shape (p, m). The result has shape (2, m).
        """
        z, factors, weights = self.scores(rows)
        is_low = self._compute_leverages(z, weights, rows)[0] <= _HIGH_LEVERAGE
        weights, factors = is_low * (1.0 if weights is None else weights), is_low * factors
        sums = np.zeros((2, loadings.shape[1]))
        for part in (slice(start, start + 2048) for start in range(0, len(z), 2048)):
            entries = z[part].dot(loadings)
            sums += np.dot(weights[part], entries**2), np.dot(factors[part], entries)
        return sums

    def _compute_leverages(
        self, z: Matrix, weights: np.ndarray | None, rows: Rows
    ) -> tuple[np.ndarray, InfluenceSums | None]:
        """Return the leverage of one observation of each row, shape (n,), and any sums for the degrees of freedom."""
        counts = rows.weights if self.has_frequency_weights else None
        weights = get_ones(len(z)) if weights is None else weights if counts is None else weights / counts
        model, unit = self.influence_model, float(weights.mean())
        variances = weights if model is None or model.score_precision is None else rows.apply_weights(weights)
        if self.root is not None and z.sparse is None and _is_in_single_range(self.bread.diagonal() * unit):
            with np.errstate(all="ignore"):
                if model is None:
                    norms, sums = _compute_squared_norms(self.root * unit**0.5, z.toarray(np.float32, "K")), None
                    leverages = weights / unit * norms
                else:
                    forms, sums = model.sum_rows(z, self.bread, variances, counts, np.float32)
                    leverages = weights * forms
            if leverages.max() < _MAX_SMALL_LEVERAGE and (sums is None or np.isfinite(sums[0]).all()):
                return leverages, sums
        if model is None:
            return weights * z.compute_quadratic_forms(self.bread), None
        forms, sums = model.sum_rows(z, self.bread, variances, counts, np.float64)
        return weights * forms, sums


def _compute_squared_norms(upper: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return |R z|² for upper triangular R and each z in `rows`, shape (n,). Panels of R skip most of its zeros."""
    upper, norms = upper.astype(rows.dtype), np.zeros(len(rows), rows.dtype)
    for start in range(0, len(upper), _PANEL_WIDTH):
        products = rows[:, start:] @ upper[start : start + _PANEL_WIDTH, start:].T
        norms += np.einsum("ij,ij->i", products, products)
    return norms


def factor_single_precision_bread(problem: SandwichProblem) -> np.ndarray | None:
    """Return the bread's upper Cholesky factor if the problem gains from single precision and is well conditioned."""
    if problem.data.row_counts.used_count * problem.rank < _LARGE_PROBLEM_CELLS or problem.predictor_count > 1:
        return None
    if problem.data.recipe.design.has_smooths or problem.data.get_pilot_rows().x.sparse is not None:
        return None
    inversion = invert_hessian(bread := problem.bread)
    if inversion is None or (inversion[0].diagonal() * bread.diagonal()).max() >= _MAX_SINGLE_PRECISION_INFLATION:
        return None
    return np.linalg.cholesky(bread).T  # Fortran-ordered, as BLAS reads it


def _is_in_single_range(scales: np.ndarray) -> bool:
    return bool(1 / _MAX_SINGLE_PRECISION_SCALE < scales.min() <= scales.max() < _MAX_SINGLE_PRECISION_SCALE)
