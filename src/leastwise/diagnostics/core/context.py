"""The intermediate results that the checks of one fit share. Each is computed on first use."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leastwise.data.columns import ColumnKind
from leastwise.data.source import MemorySource, Source
from leastwise.design.dataset import Dataset
from leastwise.design.variables import Factor
from leastwise.diagnostics.core.added_terms import TermSearch, search_terms
from leastwise.diagnostics.core.dependence import Dependence, TimeIndex
from leastwise.diagnostics.core.heteroscedasticity import ScaleTest, fit_scale_model, run_scale_tests
from leastwise.diagnostics.core.influential_rows import InfluenceCandidates, find_influence_candidates
from leastwise.diagnostics.core.quantile_residuals import FittedResponses
from leastwise.diagnostics.core.remedies import resolve_spec, to_robust
from leastwise.diagnostics.core.residuals import MAX_COLUMNS, AuxiliaryDesign, Residuals, SampleFunction, ScalarResponse
from leastwise.diagnostics.core.response_summary import ResponseSummary
from leastwise.diagnostics.records import Diagnosis
from leastwise.errors import LeastwiseError
from leastwise.families.categorical import Binomial
from leastwise.families.gaussian import Gaussian
from leastwise.inference.covariance import CovarianceSpec
from leastwise.models.core.estimators import Quantile, Robust
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.spec import ModelSpec
from leastwise.models.fitting import fit_model
from leastwise.models.sample import RowSample, sample_rows
from leastwise.notices import Notice

_MAX_CLASSES = 10
_MAX_OBSERVATIONS = 50_000  # into which frequency weights are expanded
_MIN_TRIAL_ROWS, _MAX_TRIAL_ROWS = 4_000, 20_000
_TRIAL_ROWS_PER_COEFFICIENT = 200


@dataclass(frozen=True, eq=False)
class DiagnosticContext:
    fit: FittedModel
    dataset: Dataset
    tested_dataset: Dataset  # with the groups and order to test; it lacks the rows where those are missing

    @cached_property
    def spec(self) -> ModelSpec:
        """The spec that remedies edit."""
        return resolve_spec(self.fit)

    def run_check(self, name: str, diagnose: Callable[[DiagnosticContext], Diagnosis]) -> Diagnosis:
        """Return the diagnosis of one check. A subclass overrides this to adapt the checks to its estimator."""
        return diagnose(self)

    def fit_trial(self, spec: ModelSpec) -> DiagnosticContext | None:
        """Fit a remedy to the sample, with the cheapest errors. Return its context, or None if the fit fails."""
        if spec not in self._trials:
            cheapest = replace(
                spec,
                covariance=CovarianceSpec("classical"),
                order=None if spec.covariance.kind == "HAC" else spec.order,
            )
            try:
                fit = fit_model(cheapest, self._trial_source)
            except LeastwiseError:
                self._trials[spec] = None
            else:
                dataset = fit.require_dataset("lw.check")
                context_class = type(self) if spec.estimator == self.spec.estimator else DiagnosticContext
                self._trials[spec] = context_class(fit, dataset, dataset)
        return self._trials[spec]

    def build_robust_spec(self, estimator: Robust | Quantile) -> ModelSpec | None:
        """Return None if few rows or many tied responses would let the fit pass exactly through half of the rows."""
        y = self.sample.y
        largest_tie = np.unique(y, return_counts=True)[1].max()
        if largest_tie + self.fit.basis.rank > len(y) / 2:
            return None
        return to_robust(replace(self.spec, family=Gaussian()), estimator)

    @cached_property
    def _trials(self) -> dict[ModelSpec, DiagnosticContext | None]:
        return {}

    @cached_property
    def _trial_source(self) -> Source:
        source = self.tested_dataset.source
        if self.dataset.row_counts.used_count <= _MAX_TRIAL_ROWS:
            return source
        if not isinstance(source, MemorySource):
            return source.head(_MAX_TRIAL_ROWS)
        size = max(_MIN_TRIAL_ROWS, _TRIAL_ROWS_PER_COEFFICIENT * self.fit.basis.rank)
        step = 1 if self.modelled_groups or self.fit.recipe.absorbed else max(len(self.sample) // size, 1)
        return source.take(self.sample.row_numbers[::step])

    @cached_property
    def response_summary(self) -> ResponseSummary:
        return self.dataset.reduce(ResponseSummary.from_rows)

    @property
    def has_binary_response(self) -> bool:
        return len(np.unique(self.sample.y)) == 2

    @cached_property
    def observation_indices(self) -> np.ndarray:
        """The index in `sample` of each observation. Frequency weights repeat it."""
        sample, recipe = self.sample, self.fit.recipe
        if sample.weights is None:
            return np.arange(len(sample))
        if recipe.weight_type != "frequency" or recipe.trials:
            return np.flatnonzero(sample.weights)  # a weighted fit keeps the rows that have no trials
        totals = np.cumsum(sample.weights) * min(_MAX_OBSERVATIONS / sample.weights.sum(), 1)
        return np.repeat(np.arange(len(sample)), np.diff(totals.round(), prepend=0).astype(np.intp))

    @property
    def observation_leverage(self) -> np.ndarray:
        """The leverage of each observation, or their mean if the fit does not give them."""
        indices, statistics = self.observation_indices, self.fit.statistics
        mean = 1 - statistics.get("df_resid", statistics["n"]) / statistics["n"]
        leverage = self.sample.leverage[indices] / np.bincount(indices)[indices]
        return np.where(np.isnan(leverage), mean, leverage)

    @cached_property
    def fitted_responses(self) -> FittedResponses:
        """The observations of the sample, for a numeric GLM."""
        return FittedResponses.from_sample(self.fit, self.sample, self.observation_indices)

    @cached_property
    def quantile_context(self) -> DiagnosticContext:
        """The context with quantile residuals, whose variance is constant if the variance function is right."""
        if self.degeneracy:
            return self
        values, context = np.zeros(len(self.sample)), DiagnosticContext(self.fit, self.dataset, self.tested_dataset)
        values[self.observation_indices] = self.fitted_responses.quantile_residuals
        residuals = replace(self.residuals, sqrt_weights=np.ones(len(values)), pearson=values)
        vars(context).update(sample=self.sample, residual_sets=(residuals,))  # fills the cached properties
        return context

    @property
    def coarsest_group(self) -> Factor:
        """The grouping of the random effects that has the fewest levels."""
        return min((effect.group for effect in self.fit.recipe.random_effects), key=lambda group: len(group.levels))

    @property
    def has_standard_errors(self) -> bool:
        return self.fit.estimate.covariance is not None

    @cached_property
    def modelled_groups(self) -> tuple[Factor, ...]:
        """The groupings of the fit's clusters, folds and random effects."""
        recipe = self.fit.recipe
        return tuple(dict.fromkeys([*recipe.groups, *(effect.group for effect in recipe.random_effects)]))

    @cached_property
    def sample(self) -> RowSample:
        sample = sample_rows(self.fit, dataset=self._sampled_dataset)
        variance = None if sample.weights is None else self.fit.residual_variance
        # Only precisions standardise the residuals: other weights would make them look heteroscedastic.
        return replace(sample, weights=None) if variance and variance.ignores_weights else sample

    @cached_property
    def responses(self) -> tuple[ScalarResponse, ...]:
        """The response or, with several linear predictors, each of the most frequent classes."""
        fit = self.fit
        if fit.family.predictor_count == 1:
            return (ScalarResponse(fit.family, fixed_effects=fit.estimate if fit.recipe.random_effects else None),)
        by_frequency = np.argsort(-np.bincount(self.sample.y.astype(np.intp)), kind="stable")
        return tuple(ScalarResponse(Binomial(), int(index)) for index in by_frequency[:_MAX_CLASSES])

    @cached_property
    def residual_sets(self) -> tuple[Residuals, ...]:
        """The sample's residuals for each of `responses`."""
        return tuple(
            self._build_residuals(response, response.select_sample(self.sample)) for response in self.responses
        )

    @property
    def residuals(self) -> Residuals:
        return self.residual_sets[0]

    @cached_property
    def degeneracy(self) -> Notice | None:
        """The reason why the residuals allow no test, if there is one."""
        statistics = self.fit.statistics
        if statistics.get("sigma", statistics.get("dispersion")) == 0 or not self.sample.residual.any():
            return Notice("zero_residuals")
        if self.residuals.projection.df < 3:
            return Notice("too_few_residual_df")
        return Notice("negligible_residuals") if self.residuals.is_degenerate else None

    @cached_property
    def term_searches(self) -> tuple[TermSearch, ...]:
        return tuple(map(search_terms, self.residual_sets))

    @cached_property
    def group_level_searches(self) -> tuple[TermSearch, ...]:
        """Random effects absorb any curve in a group-level feature, so those are sought in the marginal residuals."""
        if not self.fit.recipe.random_effects:
            return ()
        groupings = tuple(self.sample.codes[group.label] for group in self.modelled_groups)
        marginal = replace(self.marginal_residuals, dependence=Dependence(groupings, None))
        return tuple(search_terms(replace(marginal, group_codes=codes)) for codes in groupings)

    @cached_property
    def marginal_residuals(self) -> Residuals:
        """The working residuals with any random effects added to them."""
        residuals, recipe = self.residuals, self.fit.recipe
        if not recipe.random_effects:
            return residuals
        offset = 0.0 if self.sample.offset is None else self.sample.offset
        effects = self.sample.fitted - residuals.sample.fitted - offset
        working = residuals.pearson / residuals.sqrt_weights + effects
        # A GLM's IRLS weights depend on the effects, which would correlate them with these residuals.
        ones = np.ones(len(working))
        return replace(
            residuals, sample=replace(residuals.sample, residual=working), sqrt_weights=ones, pearson=working
        )

    @cached_property
    def scale_tests(self) -> list[ScaleTest]:
        return run_scale_tests(self.residuals)

    @cached_property
    def influence_candidates(self) -> InfluenceCandidates | Notice:
        return find_influence_candidates(self.fit, self.dataset)

    # One violation can mimic another, so a failed check is repeated after adjusting for outliers, nonlinearity and
    # heteroscedasticity, in that order.

    @cached_property
    def outliers(self) -> tuple[int, ...]:
        """The row numbers of the outliers that can shift a coefficient materially."""
        if not self.fit.family.has_additive_errors or isinstance(candidates := self.influence_candidates, Notice):
            return ()
        return tuple(candidates.sample.row_numbers[candidates.find_influential_outliers()].tolist())

    @cached_property
    def trimmed_searches(self) -> tuple[TermSearch, ...]:
        """The term searches without the outliers."""
        if not (is_outlier := np.isin(self.sample.row_numbers, self.outliers)).any():
            return self.term_searches
        full, is_kept = self.residuals, ~is_outlier
        return (search_terms(replace(full, sqrt_weights=full.sqrt_weights * is_kept, pearson=full.pearson * is_kept)),)

    @property
    def is_trimmed(self) -> bool:
        return self.trimmed_searches is not self.term_searches

    @property
    def is_nonlinear(self) -> bool:
        return any(search.is_material for search in self.trimmed_searches)

    @property
    def adjustments(self) -> tuple[str, ...]:
        """The violations that `adjusted` excludes: "nonlinearity", "outliers", both or neither."""
        return ("nonlinearity",) * self.is_nonlinear + ("outliers",) * self.is_trimmed

    @property
    def adjusted_degeneracy(self) -> Notice:
        """The finding of a check for which `adjusted` allows no test."""
        return Notice("negligible_adjusted_residuals", {"adjustments": self.adjustments})

    @cached_property
    def adjusted_sets(self) -> tuple[Residuals, ...]:
        """The residuals without the outliers, and with the curves and interactions found projected out."""
        return tuple(
            search.project_out_accepted() if search.is_material else search.residuals
            for search in self.trimmed_searches
        )

    @property
    def adjusted(self) -> Residuals:
        return self.adjusted_sets[0]

    @cached_property
    def adjusted_scale_tests(self) -> list[ScaleTest]:
        if self.adjusted is self.residuals:
            return self.scale_tests
        return [] if self.adjusted.is_degenerate else run_scale_tests(self.adjusted)

    @cached_property
    def scale_model(self) -> SampleFunction | None:
        """The relative scale of any rows' adjusted residuals; None if they are homoscedastic."""
        return fit_scale_model(self.adjusted, self.adjusted_scale_tests)

    @cached_property
    def _sampled_dataset(self) -> Dataset:
        tested, dataset = self.tested_dataset, self.dataset
        return tested if tested is dataset or tested.row_counts.used_count == dataset.row_counts.used_count else dataset

    def _build_residuals(self, response: ScalarResponse, sample: RowSample) -> Residuals:
        fit = self.fit
        absolute_coef = np.abs(fit.estimate.design_coef).reshape(-1, sample.design.width).sum(axis=0)
        has_frequencies = fit.family.is_categorical or fit.recipe.weight_type == "frequency"
        is_counted = has_frequencies and not (fit.family.has_dispersion or fit.recipe.trials)
        frequencies = sample.weights if fit.covariance_spec.is_classical and is_counted else None
        design = self._build_design(sample, absolute_coef)
        sqrt_weights, pearson = response.compute_pearson(sample)
        recipe = self._sampled_dataset.recipe
        names = dict.fromkeys([*sample.design.raw_columns, *sample.numeric_columns])
        dates = tuple(name for name in names if recipe.kinds.get(name) is ColumnKind.DATE)
        return Residuals(
            response, sample, design, sqrt_weights, pearson, absolute_coef, self._dependence, frequencies, None, dates
        )

    def _build_design(self, sample: RowSample, absolute_coef: np.ndarray) -> AuxiliaryDesign:
        """Use the model's columns or, if they are too many, those with non-zero coefficients and the fitted value."""
        basis = self.fit.basis
        max_rank = MAX_COLUMNS if self.has_standard_errors else min(MAX_COLUMNS, len(sample) // 2)
        if basis.rank <= max_rank:
            return AuxiliaryDesign(basis)
        active = np.flatnonzero(absolute_coef)
        columns = np.union1d(np.arange(sample.design.intercept), active if len(active) <= max_rank else active[:0])
        basis = replace(basis, retained=columns, orthogonalised=columns[:0], combinations=basis.combinations[:, :0])
        return AuxiliaryDesign(basis, float(sample.fitted.mean()))

    @cached_property
    def _dependence(self) -> Dependence:
        recipe, sample = self._sampled_dataset.recipe, self.sample
        groupings = tuple(sample.codes[group.label] for group in recipe.groups)
        if recipe.order is None and not self.fit.covariance_spec.is_serial:
            return Dependence(groupings, None)
        panel = [*groupings, *(sample.codes[effect.group.label] for effect in recipe.random_effects), None][0]
        times = sample.numeric_columns[recipe.order] if recipe.order else sample.row_numbers
        return Dependence(groupings, TimeIndex.from_order(times, panel))
