"""What quantile and MM fits share: their preparation, their sandwich covariance and their result."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from leastwise.design.dataset import Dataset
from leastwise.errors import LeastwiseError, Option
from leastwise.inference.covariance import CovarianceSpec, apply_sandwich
from leastwise.inference.degrees_of_freedom import DegreesOfFreedom
from leastwise.inference.estimate import Estimate, compute_wald_f_statistics
from leastwise.inference.heteroscedastic import UNIT_LEVERAGE_THRESHOLD
from leastwise.inference.scores import Scores
from leastwise.inference.undefined_directions import UndefinedDirections
from leastwise.models.core.estimators import Quantile
from leastwise.models.core.fit import FittedModel, ModelPart, create_fit
from leastwise.models.core.intervals import PredictionOptions, Predictor
from leastwise.models.core.rank import build_full_rank_system, list_alias_notices
from leastwise.models.core.residual_variance import ResidualVarianceModel
from leastwise.models.core.spec import ModelSpec
from leastwise.models.robust.errors import ErrorDistribution, LocationPredictor, compute_normal_density
from leastwise.notices import Notice
from leastwise.solvers.linear.conditioning import NormalEquations
from leastwise.solvers.robust.bisquare import M_TUNING, compute_complements
from leastwise.solvers.robust.problem import RobustProblem

_MAX_COLUMNS = 500
MAX_CORRECTED_LEVERAGE = 0.5
_MIN_ASYMPTOTIC_ROWS = 2000  # per column of the row of highest leverage; leverage corrections are then negligible


@dataclass(frozen=True, eq=False)
class RobustPart(ModelPart):
    errors: ErrorDistribution
    zero_tolerance: float  # the largest residual that is rounding error

    def build_predictor(self, fit: FittedModel, options: PredictionOptions) -> Predictor:
        return LocationPredictor(fit.linear_predictor, fit.response_transform, self.errors)

    def fit_residual_variance(self, fit: FittedModel) -> ResidualVarianceModel:
        """A `max_variance` of zero back-transforms a response without the correction that a mean needs."""
        return replace(self.estimate_error_variance(fit), max_variance=0.0, ignores_weights=True)

    def compute_row_diagnostics(self, fit: FittedModel) -> dict[str, np.ndarray]:
        """Return the row diagnostics: residuals over the robust scale, and Cook's distance of the bounded scores."""
        columns, sigma = super().compute_row_diagnostics(fit), fit.statistics["sigma"] or np.nan
        residuals, leverage = columns["residual"], columns["leverage"]
        complements = np.where(leverage > UNIT_LEVERAGE_THRESHOLD, np.nan, 1 - leverage)
        scores = self.compute_working_residuals(fit, residuals) / sigma
        columns["studentized"] = residuals / (sigma * np.sqrt(complements))
        columns["cooks_distance"] = (scores / complements) ** 2 * leverage / fit.basis.rank
        if isinstance(fit.spec.estimator, Quantile):
            return columns
        return columns | {"robustness_weight": self._compute_robustness_weights(fit, residuals)}

    def compute_working_residuals(self, fit: FittedModel, residuals: np.ndarray) -> np.ndarray:
        """Return the bounded scores that the fit makes orthogonal to its columns, in the units of the response."""
        if not isinstance(estimator := fit.spec.estimator, Quantile):
            return residuals * self._compute_robustness_weights(fit, residuals)
        quantile = estimator.quantile
        scores = (quantile - (residuals < 0)) * (np.abs(residuals) > self.zero_tolerance)
        return np.asarray(scores * (fit.statistics["sigma"] / compute_normal_density(special.ndtri(quantile))))

    def _compute_robustness_weights(self, fit: FittedModel, residuals: np.ndarray) -> np.ndarray:
        if not (sigma := fit.statistics["sigma"]):
            return (np.abs(residuals) <= M_TUNING * self.zero_tolerance) * 1.0
        return compute_complements(residuals, M_TUNING * sigma) ** 2


@dataclass(frozen=True, eq=False)
class Sandwich:
    """The covariance is H⁻¹ M H⁻¹, where M is the covariance of the total score."""

    scores: Scores  # with non-negative working weights, from which leverages and degrees of freedom are computed
    working_gram: np.ndarray  # Z'WZ for those weights
    hessian: np.ndarray  # H
    dispersion: float  # the typical squared score
    meat: np.ndarray | None = None  # M, if it is known without the scores
    max_df: float = np.inf
    omitted_meat: np.ndarray | None = None  # the part of M that the scores do not show


def build_problem(spec: ModelSpec, dataset: Dataset) -> tuple[RobustProblem, NormalEquations]:
    if spec.weight_type == "precision":
        raise LeastwiseError(
            t"Row weights multiply this fit's loss, so {Option('weight_type', 'precision')} cannot be used. "
            t"Use 'sampling' or 'frequency'."
        )
    if (width := dataset.recipe.design.width) > _MAX_COLUMNS:
        raise LeastwiseError(
            f"A quantile or robust fit takes at most {_MAX_COLUMNS} columns, but the design has {width:,}. "
            "Remove terms, or merge rare levels with pool()."
        )
    if dataset.recipe.weights is not None:
        dataset = dataset.with_weight_type(spec.weight_type or "sampling")
    system = build_full_rank_system(dataset)
    return RobustProblem.from_system(dataset, system), system


def _add_covariance(
    estimate: Estimate, problem: RobustProblem, sandwich: Sandwich | None, requested: CovarianceSpec
) -> tuple[Estimate, CovarianceSpec, list[Notice]]:
    """Without a `sandwich`, no coefficient has a standard error."""
    metric, used, notices = problem.metric, CovarianceSpec("sandwich"), list[Notice]()
    if sandwich is None:
        undefined, columns = UndefinedDirections(metric.whitening.T, metric.precision), problem.basis.retained.tolist()
        estimate = replace(estimate, covariance=np.zeros_like(metric.precision), undefined_columns=tuple(columns))
        return replace(estimate, undefined_directions=undefined), used, notices
    gram, meat, limit = sandwich.working_gram, sandwich.meat, sandwich.max_df
    if meat is None or not (is_asymptotic(problem) or _bound_df(problem, sandwich) > limit):
        bread, spec = _invert_symmetric(gram), requested
        if requested.is_default:
            spec = CovarianceSpec("HC1" if is_asymptotic(problem) else "design")
        estimate = replace(estimate, covariance=sandwich.dispersion * bread)
        estimate, spec, notices = apply_sandwich(estimate, problem.dataset, sandwich.scores, bread, spec)
        used = used if requested.is_default else spec
    inverse = _invert_symmetric(sandwich.hessian)
    factor, middle = (inverse @ gram, estimate.covariance) if meat is None else (inverse, meat)
    covariance = factor @ middle @ factor.T
    if sandwich.omitted_meat is not None:
        covariance += inverse @ sandwich.omitted_meat @ inverse
    if isinstance(df := estimate.df_approximation, DegreesOfFreedom):
        df = replace(df, coefficient_df=np.minimum(df.coefficient_df, limit), max_df=min(df.max_df, limit))
    estimate = replace(estimate, df=min(estimate.df, limit), df_approximation=df)
    return replace(estimate, covariance=(covariance + covariance.T) / 2), used, notices


def _bound_df(problem: RobustProblem, sandwich: Sandwich) -> float:
    """Return a lower bound on every Bell-McCaffrey df, from the largest inflation of the known meat by leverage."""
    if problem.metric.has_sampling_weights:
        return 0.0
    whitening = problem.metric.whitening
    inflations = np.linalg.eigvalsh(whitening.T @ sandwich.meat @ whitening) / problem.total_weight
    return float(1 / max(inflations[-1] / sandwich.dispersion - 1, 1e-12))


def is_asymptotic(problem: RobustProblem) -> bool:
    """Whether no row has much leverage. The sample holds every row of very high leverage."""
    return bool(problem.metric.compute_leverages(problem.selection.rows).max() * _MIN_ASYMPTOTIC_ROWS < 1)


def _invert_symmetric(matrix: np.ndarray) -> np.ndarray:
    scales = np.sqrt(matrix.diagonal())[:, None]
    eigenvalues, vectors = np.linalg.eigh(matrix / scales / scales.T)
    root = vectors / scales / np.sqrt(np.maximum(eigenvalues, 1e-16))
    return np.asarray(root @ root.T)


def create_robust_fit(
    spec: ModelSpec,
    problem: RobustProblem,
    system: NormalEquations,
    coef: np.ndarray,
    sandwich: Sandwich | None,
    part: RobustPart,
    statistics: dict[str, float],
    notices: Iterable[Notice],
) -> FittedModel:
    """`coef` is for the centred response."""
    dataset, basis, uncentred = problem.dataset, problem.basis, np.append(coef[0] + problem.y_centre, coef[1:])
    df = dataset.observation_count - basis.rank
    estimate = Estimate(basis, uncentred, basis.to_design_coef(uncentred), df=df)
    estimate, covariance_spec, covariance_notices = _add_covariance(estimate, problem, sandwich, spec.covariance)
    mse = problem.reduce(lambda rows: float(np.dot(rows.weights, rows.compute_residuals(coef) ** 2)))
    mse /= problem.total_weight
    return create_fit(
        spec,
        dataset,
        estimate,
        [*list_alias_notices(dataset, system), *covariance_notices, *notices],
        column_means=system.means,
        statistics={
            "n": dataset.observation_count,
            "n_dropped": dataset.row_counts.dropped_count,
            "df_resid": df,
            **statistics,
            "mse": mse,
            "rmse": mse**0.5,
            **compute_wald_f_statistics(estimate, dataset.recipe.design.intercept),
        },
        covariance_spec=covariance_spec,
        part=part,
        bread=problem.metric.precision / problem.total_weight,
    )
