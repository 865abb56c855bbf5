"""What every model returns: a record of the fit, its estimator's own part, and results computed on first use."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from leastwise.data.adaptation import impute_source
from leastwise.data.imputation import Imputation
from leastwise.data.source import Source
from leastwise.design.dataset import Dataset
from leastwise.design.scans import Scan, run_scans
from leastwise.errors import LeastwiseError
from leastwise.inference.estimate import Estimate
from leastwise.models.core.dispersion import DispersionModel, compute_dispersion_df, fit_dispersion_model
from leastwise.models.core.fit_record import FitRecord
from leastwise.models.core.fit_statistics import list_response_notices
from leastwise.models.core.intervals import AdditivePredictor, LinkPredictor, PredictionOptions, Predictor, RowPredictor
from leastwise.models.core.lazy import LazyStatistics, get_persisted_properties, persisted_property, scanned_property
from leastwise.models.core.linear_predictor import LinearPredictor
from leastwise.models.core.new_data import open_new_source
from leastwise.models.core.prediction_rules import build_imputation
from leastwise.models.core.residual_variance import (
    HeldOutError,
    ResidualVarianceModel,
    detect_sampling_weights,
    fit_heteroscedasticity,
    fit_smearing,
)
from leastwise.models.core.row_diagnostics import compute_row_diagnostics
from leastwise.models.core.spec import ModelSpec
from leastwise.models.core.training_scores import TrainingScores, list_score_names, score_training_rows
from leastwise.models.core.training_summary import TrainingDataSummary, compute_term_sds, summarise_training_data
from leastwise.notices import Notice
from leastwise.resampling.spec import ExplicitSplits
from leastwise.resampling.stability import Stability
lazy from leastwise.inference.robust_comparison import compute_differing_estimate

_MIN_MEAN_LEVERAGE = 0.003


@dataclass(frozen=True, eq=False)
class ModelPart:
    """What an estimator adds to a fit, such as a penalty path or random effects. The defaults suit least squares."""

    def build_linear_predictor(self, fit: FittedModel) -> LinearPredictor:
        return LinearPredictor(fit.estimate, fit.family, fit.basis, fit.bread)

    def build_predictor(self, fit: FittedModel, options: PredictionOptions) -> Predictor:
        """Return what gives the means and intervals of new rows, on the response's scale."""
        if not fit.family.has_additive_errors:
            dispersion = fit.dispersion_model if options.needs_variance else None
            return LinkPredictor(fit.linear_predictor, dispersion, fit.precision_column and options.weight_column)
        variance = (options.needs_variance and fit.residual_variance) or ResidualVarianceModel(0.0, np.inf)
        return AdditivePredictor(fit.linear_predictor, fit.response_transform, variance, options.weight_column)

    def estimate_error_variance(self, fit: FittedModel) -> ResidualVarianceModel:
        """Return the error variance of a new row, before any model of heteroscedasticity."""
        if (held_out := fit.held_out_error) is not None:
            return ResidualVarianceModel(held_out.variance, held_out.df)
        return ResidualVarianceModel(fit.statistics["sigma"] ** 2, fit.statistics["df_resid"])

    def fit_residual_variance(self, fit: FittedModel) -> ResidualVarianceModel:
        dataset, predictor = fit.require_dataset("The residual variance model"), fit.linear_predictor
        model = self.estimate_error_variance(fit)
        if not fit.has_precision_weights:
            model = replace(model, ignores_weights=True)
        elif fit.recipe.weights and fit.spec.weight_type is None and not fit.spec.covariance.is_classical:
            model = detect_sampling_weights(model, dataset, predictor.compute_fitted)
        if fit.is_heteroscedastic:
            # Every iteration recomputes the leverages, which for a smooth's many columns dominates a long table's fit.
            is_negligible = fit.statistics.get("edf", np.inf) < _MIN_MEAN_LEVERAGE * dataset.row_counts.used_count
            compute_leverage = None if predictor.bread is None or is_negligible else predictor.compute_leverage
            model = fit_heteroscedasticity(model, dataset, predictor.compute_fitted, compute_leverage)
        return fit_smearing(model, dataset, predictor.compute_fitted, fit.response_transform)

    def compute_row_diagnostics(self, fit: FittedModel) -> dict[str, np.ndarray]:
        """Return the columns of `rows()`."""
        sigma, df = (fit.statistics.get(name, np.nan) for name in ("sigma", "df_resid"))
        if not fit.family.has_additive_errors:
            sigma = fit.statistics.get("dispersion", np.nan) ** 0.5
        return compute_row_diagnostics(
            fit.require_dataset("rows()"), fit.linear_predictor, sigma, df, fit.spec.weight_type
        )

    def compute_log_likelihood(self, fit: FittedModel) -> tuple[float, int]:
        """Return the log-likelihood that `lw.test` may compare, NaN if there is none, and its parameter count."""
        return fit.statistics.get("log_likelihood", np.nan), fit.estimate.basis.rank

    def compute_held_out_error(self, fit: FittedModel) -> HeldOutError | None:
        """Return the error variance on held-out rows, where the residuals would understate it."""
        return None

    def compute_stability(self, fit: FittedModel) -> Stability | None:
        return None

    def get_lazy_statistics(self, fit: FittedModel) -> Mapping[str, Callable[[], float]]:
        return {}

    def get_weak_columns(self) -> tuple[int, ...]:
        """Return the endogenous design columns whose instruments are weak."""
        return ()

    def adjust_term_table(self, columns: dict[str, Any], level: float) -> dict[str, Any]:
        """Return the coefficient table with any tests that replace Wald's."""
        return columns

    def open_new_data(self, fit: FittedModel, new: Any) -> Source:
        return open_new_source(new, fit.recipe, by_position=fit.spec.formula.is_positional)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FittedModel(FitRecord):
    """What needs another pass over the rows is computed on first use."""

    part: ModelPart = field(default_factory=ModelPart)
    cache: dict[str, Any] = field(default_factory=dict, init=False)

    @property
    def linear_predictor(self) -> LinearPredictor:
        return self.part.build_linear_predictor(self)

    @cached_property
    def predictor_cache(self) -> dict[PredictionOptions, RowPredictor]:
        """Building a predictor and its recipe takes longer than predicting a row."""
        return {}

    @property
    def stats(self) -> LazyStatistics:
        """Statistics of the whole fit, such as `n`, `r2` and `aic`."""
        names = (name for name in list_score_names(self.family) if name not in self.statistics)
        scores = {name: partial(self._get_score, name) for name in names}
        return LazyStatistics({**self.statistics, **scores, **self.part.get_lazy_statistics(self)})

    @scanned_property
    def training_summary(self) -> Scan[TrainingDataSummary]:
        return summarise_training_data(self.require_dataset("The range of the features"), self.basis, self.bread)

    @scanned_property
    def training_scores(self) -> Scan[TrainingScores]:
        return score_training_rows(self.require_dataset("Scoring the training rows"), self.linear_predictor)

    @persisted_property
    def term_sds(self) -> np.ndarray | None:
        """The standard deviation of each term's part of the prediction, for a fit that has no tests to rank them."""
        if self.estimate.covariance is not None:
            return None
        dataset = self.require_dataset("Standardising the coefficients")
        return compute_term_sds(dataset, self.estimate.design_coef, self.column_means)

    @persisted_property
    def residual_variance(self) -> ResidualVarianceModel | None:
        """None where the family's variance function takes its place."""
        return self.part.fit_residual_variance(self) if self.family.has_additive_errors else None

    @persisted_property
    def dispersion_model(self) -> DispersionModel | None:
        """The variance of a new response in a GLM that has prediction intervals, and otherwise None."""
        if not self.family.is_numeric_glm:
            return None
        dataset, predictor = self.require_dataset("The dispersion"), self.linear_predictor
        if (df := compute_dispersion_df(self.estimate, dataset.observation_count, self.statistics)) is None:
            return None
        return fit_dispersion_model(dataset, self.family, predictor.compute_fitted, df, self.precision_column)

    @persisted_property
    def held_out_error(self) -> HeldOutError | None:
        return self.part.compute_held_out_error(self)

    @persisted_property
    def stability(self) -> Stability | None:
        """How often refits on half the rows select each term, and how far each coefficient moves."""
        return self.part.compute_stability(self)

    @persisted_property
    def robust_estimate(self) -> Estimate | None:
        """The estimate with HC2 errors, where the fit has classical ones by default and the two differ materially."""
        is_default = self.spec.covariance.kind == "auto" and self.covariance_spec.is_classical
        is_least_squares = self.spec.is_unpenalised_regression and self.family.has_additive_errors
        if not (is_default and is_least_squares and self.statistics["sigma"] > 0) or self.estimate.covariance is None:
            return None
        if self.bread is None:
            return None
        return compute_differing_estimate(self.require_dataset("Robust standard errors"), self.estimate, self.bread)

    def require_part[Part: ModelPart](self, part_type: type[Part]) -> Part:
        assert isinstance(self.part, part_type)
        return self.part

    def open_new_data(self, new: Any) -> Source:
        source = self.part.open_new_data(self, new)
        return impute_source(source, imputation) if (imputation := self.get_imputation(source.names)) else source

    def get_imputation(self, column_names: Collection[str]) -> Imputation | None:
        """Return the replacements for new rows that have these columns, or None if the fit does not impute."""
        if not self.spec.impute:
            return None
        optional = (name for name in self.spec.optional_columns if name in self._imputation.labels)
        return replace(self._imputation, absent_columns=tuple(name for name in optional if name not in column_names))

    @cached_property
    def _imputation(self) -> Imputation:
        return build_imputation(self.recipe, self.training_summary)

    def run_with_summaries(self, *scans: Scan[Any]) -> list[Any]:
        """Return the results of `scans`, whose first pass also computes any scanned property that is not yet known."""
        members = get_persisted_properties(FittedModel).values()
        summaries = [member.fill_cache(self) for member in members if isinstance(member, scanned_property)]
        return run_scans(self.dataset, *summaries, *scans)[len(summaries) :]

    def copy_with(self, **changes: Any) -> Self:
        """Return the fit with other fields, keeping the persisted properties that have been computed."""
        copy = replace(self, **changes)
        copy.cache.update(self.cache)
        return copy

    def build_view(self, **changes: Any) -> Self:
        """Return the fit with other inference, to which `robust_estimate` does not apply."""
        view = self.copy_with(**changes)
        view.cache["robust_estimate"] = None
        return view

    def detach(self) -> Self:
        """Return the fit without its data, splits or group labels, having computed every persisted property."""
        if self.dataset is None:
            return self
        self.run_with_summaries()
        spec = self.spec
        if isinstance(spec.cross_validation.folds, ExplicitSplits):
            spec = replace(spec, cross_validation=replace(spec.cross_validation, folds=ExplicitSplits()))
        detached = replace(self, spec=spec, dataset=None, recipe=replace(self.recipe, groups=()))
        detached.cache.update({name: getattr(self, name) for name in get_persisted_properties(FittedModel)})
        return detached

    def _get_score(self, name: str) -> float:
        return self.training_scores.values[name]

    def __getstate__(self) -> dict[str, Any]:
        detached = self.detach()
        return {member.name: getattr(detached, member.name) for member in fields(detached)}

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: Any) -> Self:
        return self


def create_fit(
    spec: ModelSpec, dataset: Dataset, estimate: Estimate, notices: Iterable[Notice], **parts: Any
) -> FittedModel:
    """Return a fit of `dataset`, with the notices of its rows and its response around the estimator's own."""
    return FittedModel(
        spec=spec,
        recipe=dataset.recipe,
        estimate=estimate,
        notices=(*dataset.notices, *notices, *list_response_notices(spec, dataset)),
        frame_library=dataset.source.frame_library,
        dataset=dataset,
        **parts,
    )


def require_fit(fit: Any, function: str) -> None:
    if not isinstance(fit, FittedModel):
        hint = " Pass its .fit." if isinstance(getattr(fit, "fit", None), FittedModel) else ""
        raise LeastwiseError(
            f"{function} takes a fit, such as lw.ols('y ~ x', data), not a {type(fit).__name__}.{hint}"
        )
