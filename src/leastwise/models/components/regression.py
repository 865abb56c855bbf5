"""Regression on principal components, and partial least squares."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.one_hot import OneHotCoding
from leastwise.errors import LeastwiseError
from leastwise.families.gaussian import Gaussian
from leastwise.formatting import format_count
from leastwise.inference.estimate import Estimate
from leastwise.models.components.result import (
    ComponentAxes,
    ComponentsPart,
    ComponentValidation,
    require_cell_limit,
    require_component_count,
    require_features,
    select_component_count,
)
from leastwise.models.core.estimators import ComponentModel
from leastwise.models.core.fit import FittedModel, create_fit
from leastwise.models.core.fit_statistics import compute_fit_statistics
from leastwise.models.core.linear_predictor import LinearPredictor
from leastwise.models.core.residual_variance import HeldOutError
from leastwise.models.core.spec import ModelSpec
from leastwise.notices import Notice
from leastwise.resampling.cross_validation import CrossValidationResult, FoldScore, cross_validate
from leastwise.resampling.folds import Folds, build_folds, build_half_samples, build_single_partition
from leastwise.resampling.partitions import PartitionedGram, PartitionedMatrix, Partitions
from leastwise.resampling.stability import Stability
from leastwise.solvers.arrays import invert_positive
from leastwise.solvers.components import ComponentExtractor, Components, compute_pca, compute_pls
from leastwise.solvers.linear.basis import Basis
from leastwise.solvers.penalised.problems import CentredProblem, LeastSquaresProblem

_MAX_NARROW_WIDTH = 100  # up to this width, cross-products are used without first counting the rows
_MIN_RSS_FRACTION = 1e-6  # of the TSS; below it cancellation loses digits, so the RSS is summed from the rows


@dataclass(frozen=True)
class _Method:
    extract: ComponentExtractor
    max_components: int  # that cross-validation tries


_METHODS = {"pcr": _Method(compute_pca, 1000), "pls": _Method(compute_pls, 50)}


@dataclass(frozen=True, eq=False)
class ComponentRegressionPart(ComponentsPart):
    def compute_held_out_error(self, fit: FittedModel) -> HeldOutError:
        count = len(self.axes.rotation)
        if (validation := self.validation) is None:
            dataset = fit.require_dataset("The held-out error")
            folds = build_folds(dataset, fit.spec.cross_validation)
            partitions = _load_partitions(dataset, OneHotCoding.from_design(dataset.recipe.design), folds)
            result = _cross_validate(partitions, folds, _get_method(fit.spec).extract, count)
            validation = ComponentValidation.from_result(result, "mse")
        return HeldOutError.from_cross_validation(float(validation.error[count - 1]), fit.statistics["n"])

    def compute_stability(self, fit: FittedModel) -> Stability:
        """Refit the same number of components to random halves of the rows."""
        dataset, design, count = fit.require_dataset("Resampling"), fit.recipe.design, len(self.axes.rotation)
        sizes = (100, 20) if design.width <= _MAX_NARROW_WIDTH else (20, 10)
        halves = build_half_samples(dataset, *sizes, fit.spec.cross_validation.seed)
        coding, extract = OneHotCoding.from_design(design), _get_method(fit.spec).extract
        refits = []
        for problem in map(_load_partitions(dataset, coding, halves).build_problem, halves.train):
            slopes = extract(problem, count).compute_coefficients(problem, count)[-1]
            refits.append(coding.to_contrasts(np.append(problem.compute_intercepts(slopes), slopes)))
        return Stability.from_refits(np.array(refits), fit.estimate.design_coef, design)

    def get_lazy_statistics(self, fit: FittedModel) -> Mapping[str, Callable[[], float]]:
        return {"cv_rmse": lambda: self.estimate_error_variance(fit).variance ** 0.5}


def _get_method(spec: ModelSpec) -> _Method:
    assert isinstance(spec.estimator, ComponentModel)
    return _METHODS[spec.estimator.method]


def _load_partitions(dataset: Dataset, coding: OneHotCoding, folds: Folds) -> Partitions:
    width = coding.full_design.width
    if width <= _MAX_NARROW_WIDTH or width <= dataset.row_counts.used_count:
        require_cell_limit(folds.partition_count * width**2, f"The cross-products of {width:,} columns")
        return PartitionedGram.from_dataset(dataset, coding, folds)
    require_cell_limit(dataset.row_counts.used_count * width, f"A dense table of {width:,} columns")
    return PartitionedMatrix.from_dataset(dataset, coding, folds)


def _cross_validate(
    partitions: Partitions, folds: Folds, extract: ComponentExtractor, max_count: int
) -> CrossValidationResult:
    """Return the held-out MSE with 1 to `max_count` components. Each fold learns its own scaling and components."""

    def score_fold(index: int) -> FoldScore:
        problem = partitions.build_problem(folds.train[index])
        coef = extract(problem, max_count).compute_coefficients(problem, max_count)
        return partitions.score_candidates(folds.test[index], problem.compute_intercepts(coef), coef)

    return cross_validate(score_fold, range(len(folds)), folds.scheme)


def fit_component_regression(spec: ModelSpec, options: ComponentModel, dataset: Dataset) -> FittedModel:
    require_features(dataset, options.method)
    method, coding, requested = _get_method(spec), OneHotCoding.from_design(dataset.recipe.design), options.components
    is_fixed = requested is not None and spec.cross_validation.folds is None
    folds = build_single_partition() if is_fixed else build_folds(dataset, spec.cross_validation)
    partitions = _load_partitions(dataset, coding, folds)
    problem = partitions.build_problem(np.ones(folds.partition_count, bool))
    row_count = dataset.row_counts.used_count
    if not problem.sd.any():
        raise LeastwiseError(f"Every feature is constant in the {format_count(row_count, 'row')} used. Add another.")
    max_count = min(coding.full_design.width, row_count) - 1
    require_component_count(requested, max_count, "no more than the columns, and fewer than the rows")
    candidate_count = max(min(max_count, method.max_components), requested or 1)
    validation = _cross_validate(partitions, folds, method.extract, candidate_count) if len(folds) else None
    components = method.extract(problem, select_component_count(options, validation, spec.cross_validation.rule))
    if not len(components.slopes):
        raise LeastwiseError("The response is constant, or uncorrelated with every feature, so there is no component.")
    means = np.append(1, problem.mean)[coding.reported_indices]
    axes = _build_axes(dataset, coding, problem, components, means)
    coef = components.slopes @ axes.rotation
    coef[0] += problem.y_centre
    estimate = Estimate(axes.basis, coef, axes.basis.to_design_coef(coef))
    return create_fit(
        spec,
        dataset,
        estimate,
        _list_notices(coding, problem, len(components.slopes), requested),
        column_means=means,
        statistics=_compute_statistics(dataset, estimate, problem, components),
        part=ComponentRegressionPart(axes, ComponentValidation.from_result(validation, "mse") if validation else None),
    )


def _build_axes(
    dataset: Dataset, coding: OneHotCoding, problem: LeastSquaresProblem, components: Components, means: np.ndarray
) -> ComponentAxes:
    """Express the components in the design columns. Dense columns are centred, to avoid cancellation."""
    shift, dense = np.zeros(len(means)), dataset.get_pilot_rows().x.layout.dense
    shift[dense] = means[dense]
    rotation = coding.to_contrasts(np.pad(components.rotation * invert_positive(problem.sd), ((0, 0), (1, 0))))
    rotation[:, 0] = -rotation[:, 1:] @ (means - shift)[1:]
    ratios = {
        "feature_variance": (components.loadings**2).sum(axis=1) / np.count_nonzero(problem.sd),
        "response_variance": components.slopes**2 / (problem.y_mean_square or np.nan),
    }
    return ComponentAxes(Basis.from_shift(shift), rotation, coding.full_design.names[1:], components.loadings, ratios)


def _compute_statistics(
    dataset: Dataset, estimate: Estimate, problem: LeastSquaresProblem, components: Components
) -> dict[str, float]:
    row_count, component_count = dataset.row_counts.used_count, len(components.slopes)
    tss = row_count * problem.y_mean_square
    rss = row_count * (problem.y_mean_square - float(components.slopes @ components.slopes))
    if isinstance(problem, CentredProblem):
        slopes = components.compute_coefficients(problem, component_count)[-1]
        rss = row_count * float(np.square(problem.compute_residuals(slopes)).sum())
    elif rss < _MIN_RSS_FRACTION * tss:
        predictor = LinearPredictor(estimate, Gaussian(), estimate.basis)
        rss = dataset.reduce(lambda rows: float(np.square(rows.y - predictor.compute_fitted(rows)).sum()))
    return compute_fit_statistics(dataset, rss, tss, row_count, component_count + 1) | {"components": component_count}


def _list_notices(
    coding: OneHotCoding, problem: LeastSquaresProblem, used: int, requested: int | None
) -> Iterator[Notice]:
    if len(constant := np.flatnonzero(problem.sd == 0)):
        yield Notice("zero_coefficient_columns", {"columns": tuple(coding.full_design.names[k] for k in constant + 1)})
    if requested is not None and used < requested:
        yield Notice("fewer_components", {"used": used, "requested": int(requested)})
    yield Notice("no_tests_after_reduction")
