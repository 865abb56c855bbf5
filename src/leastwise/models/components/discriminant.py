"""Linear discriminant analysis, reported as log-odds on the user's columns."""

from functools import partial

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.recipe import Rows
from leastwise.errors import LeastwiseError, ModelFunction, Option, format_list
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
from leastwise.models.core.classes import get_response_factor
from leastwise.models.core.estimators import ComponentModel
from leastwise.models.core.fit import FittedModel, create_fit
from leastwise.models.core.rank import build_full_rank_system, list_alias_notices
from leastwise.models.core.spec import ModelSpec
from leastwise.notices import Notice
from leastwise.resampling.cross_validation import CrossValidationResult, FoldScore, combine_scores, map_folds
from leastwise.resampling.fold_sums import SegmentTreeSums
from leastwise.resampling.folds import Folds, build_folds, build_single_partition
from leastwise.solvers.arrays import invert_positive
from leastwise.solvers.components import choose_signs
from leastwise.solvers.discriminant import DiscriminantStatistics
from leastwise.solvers.linear.basis import Basis
from leastwise.solvers.linear.moments import PartitionSums, sum_partitions


def fit_discriminants(spec: ModelSpec, options: ComponentModel, dataset: Dataset) -> FittedModel:
    cross_validation = spec.cross_validation
    require_features(dataset, "lda")
    system, levels = build_full_rank_system(dataset), get_response_factor(dataset.recipe).levels
    basis, class_count = system.basis, len(levels)
    if not (max_count := min(class_count, basis.rank) - 1):
        raise LeastwiseError("Every feature is constant in the rows used. Add another.")
    require_component_count(options.components, max_count, "fewer than the classes, and no more than the columns")
    needs_folds = cross_validation.folds is not None or (options.components is None and max_count > 1)
    folds = build_folds(dataset, cross_validation) if needs_folds else build_single_partition()
    sums = _sum_by_class(dataset, basis, folds, class_count)
    statistics = _compute_class_statistics(sums, np.ones(folds.partition_count, bool))
    _require_within_class_variance(dataset, basis, statistics)
    validation = _cross_validate(dataset, basis, folds, sums, max_count) if len(folds) else None
    count = select_component_count(options, validation, cross_validation.rule)
    axes, between_variances = statistics.compute_axes(max_count)
    coef, stacked = statistics.compute_coefficients(axes[:, :count]).ravel(), basis.stack_copies(class_count - 1)
    ratios = between_variances[:count] / (between_variances.sum() or np.nan)
    retained_axes = _build_axes(dataset, basis, statistics, axes[:, :count], ratios)
    curve = ComponentValidation.from_result(validation, "log_loss") if validation else None
    covariance = statistics.compute_coefficient_covariance() if count == max_count else None
    notice = Notice("lda_assumptions" if count == max_count else "no_tests_after_dropping_discriminants")
    row_counts = dataset.row_counts
    return create_fit(
        spec,
        dataset,
        Estimate(stacked, coef, stacked.to_design_coef(coef), covariance),
        [*list_alias_notices(dataset, system), notice],
        column_means=system.means,
        statistics={"n": row_counts.used_count, "n_dropped": row_counts.dropped_count, "components": count},
        part=ComponentsPart(retained_axes, curve),
        predictor_basis=None if class_count == 2 else basis,
    )


def _sum_by_class(dataset: Dataset, basis: Basis, folds: Folds, class_count: int) -> list[PartitionSums]:
    """Return each class's cross-products by partition."""
    matrix_count = class_count * max(folds.partition_count, class_count)
    require_cell_limit(matrix_count * basis.rank**2, f"The cross-products of {class_count} classes")

    def assign_cells(rows: Rows) -> np.ndarray:
        return folds.assign_partitions(rows) * class_count + rows.y.astype(np.intp)

    cell_count = folds.partition_count * class_count
    sums = sum_partitions(dataset, assign_cells, cell_count, lambda rows: basis.transform_rows(rows.x))
    cells = (slice(code, None, class_count) for code in range(class_count))
    return [SegmentTreeSums.from_sums(PartitionSums(sums.row_counts[k], sums.products[k], sums.shift)) for k in cells]


def _compute_class_statistics(class_sums: list[PartitionSums], partitions: np.ndarray) -> DiscriminantStatistics:
    with np.errstate(invalid="ignore"):  # a class without rows has no mean
        moments = [sums.compute_moments(partitions) for sums in class_sums]
    return DiscriminantStatistics.from_class_moments(moments)


def _require_within_class_variance(dataset: Dataset, basis: Basis, statistics: DiscriminantStatistics) -> None:
    if statistics.whitening.shape[1] == len(statistics.within_covariance):
        return
    constant = basis.retained[1:][statistics.within_covariance.diagonal() == 0]
    subject = format_list(dataset.recipe.design.names[column] for column in constant) or "A combination of the features"
    raise LeastwiseError(
        t"{subject} differs between the classes but never within one, so the coefficients would be infinite. "
        t"Remove it, add rows, or use {ModelFunction('logistic')} with {Option('alpha', 'cv')}."
    )


def _cross_validate(
    dataset: Dataset, basis: Basis, folds: Folds, sums: list[PartitionSums], max_count: int
) -> CrossValidationResult:
    """Return the held-out log loss with 1 to `max_count` discriminants. One pass scores all folds."""
    models = map_folds(partial(_compute_class_statistics, sums), folds.train)
    fold_axes = [model.compute_axes(max_count)[0] for model in models]

    def score_block(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        z, partitions, classes = basis.transform_rows(rows.x), folds.assign_partitions(rows), rows.y.astype(np.intp)
        loss_sums, row_counts = np.zeros((len(folds), max_count)), np.zeros(len(folds), np.intp)
        for index, (model, axes) in enumerate(zip(models, fold_axes, strict=True)):
            # A class without training rows has the same loss for any number of components, so it is not scored.
            test = np.flatnonzero(folds.test[index].take(partitions))
            if row_count := len(test := test[model.class_counts[classes[test]] > 0]):
                scores = z[test].dot(np.vstack([-model.grand_mean @ axes, axes]))
                loss_sums[index], row_counts[index] = model.compute_log_losses(axes, scores, classes[test]), row_count
        return loss_sums, row_counts

    loss_sums, row_counts = dataset.reduce(score_block, with_indices=True)
    if not row_counts.any():
        raise LeastwiseError(t"No held-out row has a class that its fold was trained on. Give {Option('components')}.")
    return combine_scores(map(FoldScore, loss_sums, row_counts, row_counts, strict=True), folds.scheme)


def _build_axes(
    dataset: Dataset, basis: Basis, statistics: DiscriminantStatistics, axes: np.ndarray, ratios: np.ndarray
) -> ComponentAxes:
    """Loadings are within-class correlations with the design columns, so the basis is inverted first."""
    inverse_basis = np.linalg.inv(basis.to_shifted_coef(np.eye(basis.rank))[basis.retained])[1:, 1:]
    covariances = statistics.within_covariance @ inverse_basis
    loadings = axes.T @ covariances * invert_positive(np.sqrt(np.einsum("ij,ij->j", inverse_basis, covariances)))
    signs, names = choose_signs(loadings), tuple(dataset.recipe.design.names[column] for column in basis.retained[1:])
    rotation = np.column_stack([-statistics.grand_mean @ axes, axes.T]) * signs
    return ComponentAxes(basis, rotation, names, loadings * signs, {"separation": ratios})
