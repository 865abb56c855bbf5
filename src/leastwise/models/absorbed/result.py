"""What absorbed effects and instruments add to a fit.

The design keeps its intercept, which `coef` and `terms()` omit, and each factor's effects have mean zero. A prediction
from the design alone is therefore that of the average level.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.design.matrix import Matrix
from leastwise.design.recipe import Rows
from leastwise.design.variables import Factor
from leastwise.errors import LeastwiseError
from leastwise.inference.anderson_rubin import AndersonRubinTest
from leastwise.inference.estimate import compute_critical_value
from leastwise.models.absorbed.within import get_level_codes, get_slope_columns, sort_factors, sum_effects
from leastwise.models.core.fit import FittedModel, ModelPart
from leastwise.models.core.intervals import AdditivePredictor, PredictionOptions, Predictor
from leastwise.models.core.linear_predictor import LinearPredictor
from leastwise.solvers.absorbed.equations import EffectEquations

MIN_EFFECT = -230.0  # stands for the minus infinity of a level whose counts are all zero


@dataclass(frozen=True, eq=False)
class AbsorbedEffects:
    """Each tuple has one array for each factor, in the order of `sort_factors`."""

    effects: tuple[np.ndarray, ...]  # on the linear predictor, shape (levels,)
    column_effects: tuple[np.ndarray, ...]  # on the design columns other than the intercept, shape (levels, p - 1)
    level_row_counts: tuple[np.ndarray, ...]
    equations: EffectEquations
    bread: np.ndarray  # of the within-transformed design
    dispersion: float  # the error variance that the effects' uncertainty assumes


@dataclass(frozen=True, eq=False, kw_only=True)
class AbsorbedPredictor(LinearPredictor):
    """The design's part of the linear predictor plus each row's effects."""

    factors: tuple[Factor, ...]  # sorted
    formula_order: tuple[int, ...]  # the index in `factors` of each factor of the formula
    absorbed: AbsorbedEffects

    def compute_fitted(self, rows: Rows) -> np.ndarray:
        return super().compute_fitted(rows) + self.compute_group_effects(rows).sum(axis=1)

    def compute_group_effects(self, rows: Rows) -> np.ndarray:
        codes = get_level_codes(self.factors, rows.block)
        return np.array([self.absorbed.effects[k][codes[k]].clip(MIN_EFFECT) for k in self.formula_order]).T

    def predict(self, rows: Rows) -> np.ndarray:
        """Return eta: NaN for a combination of levels, or a value of an absorbed term, that is not identified."""
        return np.where(self._is_estimable(rows), self.compute_fitted(rows), np.nan)

    def compute_variance(self, rows: Rows) -> tuple[Any, Any]:
        variance, df = super().compute_variance(self.transform_within(rows))
        effect_variance, is_estimable = np.full(len(rows), np.nan), self._is_estimable(rows)
        codes = [level_codes[is_estimable] for level_codes in get_level_codes(self.factors, rows.block)]
        effect_variance[is_estimable] = self._compute_effect_variances(codes, is_exact=True)
        is_bounded = self.compute_group_effects(rows).min(axis=1) > MIN_EFFECT
        return variance + self.absorbed.dispersion * np.where(is_bounded, effect_variance, np.nan), df

    def compute_leverage(self, rows: Rows) -> np.ndarray:
        if self.bread is None:
            return super().compute_leverage(rows)
        slopes = self.basis.transform_rows(self.transform_within(rows).x).compute_quadratic_forms(self.bread)
        effects = self._compute_effect_variances(get_level_codes(self.factors, rows.block), is_exact=False)
        (curvature,) = self.family.compute_derivatives(self.compute_fitted(rows), rows.y).curvatures
        return np.clip(rows.apply_weights((slopes + effects) * curvature), 0, 1)

    def transform_within(self, rows: Rows) -> Rows:
        """Return the rows with each design column minus its effects."""
        effects = sum_effects(self.absorbed.column_effects, get_level_codes(self.factors, rows.block))
        return replace(rows, x=Matrix.from_dense(get_slope_columns(rows.x) - effects, intercept=True))

    def _compute_effect_variances(self, codes: list[np.ndarray], is_exact: bool) -> np.ndarray:
        """Return the unit variance of each row's sum of effects, less that of the intercept."""
        equations = self.absorbed.equations
        return np.maximum(equations.compute_variances(codes, is_exact) - 1 / equations.totals[0].sum(), 0)

    def _is_estimable(self, rows: Rows) -> np.ndarray:
        is_estimable = self.absorbed.equations.is_estimable(get_level_codes(self.factors, rows.block))
        if len(self.basis.aliased):
            is_estimable &= self.basis.is_estimable(self.transform_within(rows).x)
        return is_estimable


@dataclass(frozen=True, eq=False)
class WithinPart(ModelPart):
    """The part of a fit with absorbed effects, instruments or both. The fit has no `bread`."""

    absorbed: AbsorbedEffects | None = None
    weak_columns: tuple[int, ...] = ()  # the endogenous design columns whose instruments are weak
    anderson_rubin: AndersonRubinTest | None = None  # of the only endogenous column, if it is one of those
    allows_wald: bool = False  # for the quantities that `anderson_rubin` cannot test, as the weakness is mild

    def build_linear_predictor(self, fit: FittedModel) -> LinearPredictor:
        if self.absorbed is None:
            return super().build_linear_predictor(fit)
        factors = sort_factors(fit.recipe)
        labels = [factor.label for factor in factors]
        return AbsorbedPredictor(
            fit.estimate,
            fit.family,
            fit.basis,
            None if fit.recipe.endogenous else self.absorbed.bread,
            factors=factors,
            formula_order=tuple(labels.index(factor.label) for factor in fit.recipe.absorbed),
            absorbed=self.absorbed,
        )

    def build_predictor(self, fit: FittedModel, options: PredictionOptions) -> Predictor:
        predictor = super().build_predictor(fit, options)
        return WeakInstrumentPredictor(**vars(predictor), part=self) if self.weak_columns else predictor

    def compute_row_diagnostics(self, fit: FittedModel) -> dict[str, np.ndarray]:
        columns = super().compute_row_diagnostics(fit)
        return columns | {"cooks_distance": columns["cooks_distance"] * fit.basis.rank / _count_parameters(fit)}

    def compute_log_likelihood(self, fit: FittedModel) -> tuple[float, int]:
        return fit.statistics.get("log_likelihood", np.nan), _count_parameters(fit)

    def get_weak_columns(self) -> tuple[int, ...]:
        return self.weak_columns

    def adjust_term_table(self, columns: dict[str, Any], level: float) -> dict[str, Any]:
        """Replace the Wald test of a weakly identified coefficient by `anderson_rubin`, or else by NaN."""
        test = self.anderson_rubin
        for column in self.weak_columns:
            values = (test.compute_p_value(0.0), *test.compute_interval(level)) if test else (np.nan,) * 3
            for name, value in zip(("p_value", "conf_low", "conf_high"), values, strict=True):
                columns[name][column] = value
        return columns


@dataclass(frozen=True, eq=False)
class WeakInstrumentPredictor(AdditivePredictor):
    """Confidence intervals for the mean response when the instruments are weak."""

    part: WithinPart

    def compute_confidence_limits(
        self, rows: Rows, eta: np.ndarray, eta_variance: Any, df: Any, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return limits that allow for the endogenous coefficient's Anderson-Rubin interval; NaN if it has none.

        The error of eta is a multiple of that coefficient's error plus an uncorrelated rest. The margins of the two
        are added in quadrature on each side, which gives the t interval where the coefficient has a t interval.
        """
        predictor, test = self.predictor, self.part.anderson_rubin
        if test is None:
            variance = eta_variance if self.part.allows_wald else np.full(len(eta), np.nan)
            return super().compute_confidence_limits(rows, eta, variance, df, level)
        assert predictor.estimate.covariance is not None
        (contrast,) = predictor.basis.build_contrasts(np.array(self.part.weak_columns[:1]))
        centred = predictor.transform_within(rows) if isinstance(predictor, AbsorbedPredictor) else rows
        covariances = predictor.estimate.covariance @ contrast
        slopes = predictor.basis.transform_rows(centred.x).dot(covariances) / (contrast @ covariances)
        rest = compute_critical_value(level, df) * np.sqrt(
            (eta_variance - slopes**2 * (contrast @ covariances)).clip(0)
        )
        margins = np.subtract(test.compute_interval(level), test.estimate)
        low, high = np.sort(slopes * np.where(slopes == 0, 0, margins[:, None]), axis=0)
        return eta - np.hypot(low, rest), eta + np.hypot(high, rest)


def _count_parameters(fit: FittedModel) -> int:
    return int(fit.statistics["n"] - fit.statistics["df_resid"])


def compute_fixed_effects(fit: FittedModel) -> dict[str, Any]:
    """Return the columns `factor, level, estimate, row_count`, in the coding of a regression with indicators."""
    predictor = fit.linear_predictor
    if not isinstance(predictor, AbsorbedPredictor):
        raise LeastwiseError("This fit has no absorbed fixed effects. Name them after a bar: y ~ x | firm + year.")
    factors, absorbed = fit.recipe.absorbed, predictor.absorbed
    first, *others = (absorbed.effects[k] for k in predictor.formula_order)
    references = [effects[np.isfinite(effects)][0] for effects in others]
    estimates = [
        first + fit.estimate.design_coef[0] + sum(references),
        *map(np.subtract, others, references, strict=True),
    ]
    return {
        "factor": [factor.label for factor in factors for _ in factor.levels],
        "level": [level for factor in factors for level in factor.levels],
        "estimate": np.concatenate(estimates),
        "row_count": np.concatenate([absorbed.level_row_counts[k] for k in predictor.formula_order]),
    }
