"""One pass over new data, and the verdicts on its errors and its features."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from math import isnan, log, nan, sqrt
from typing import Any

import numpy as np
from scipy.special import ndtr

from leastwise.data.adaptation import impute_source, match_labels
from leastwise.data.block import Block, ColumnStore
from leastwise.data.imputation import Imputation
from leastwise.data.source import MemorySource, Source
from leastwise.design.recipe import Recipe
from leastwise.design.terms import Design
from leastwise.errors import LeastwiseError
from leastwise.io.sources import apply_training_types
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.new_data import require_training_kinds
from leastwise.models.core.reference import NO_REFERENCE, FeatureReference, TrainingReference
from leastwise.monitoring.drift import FeatureDrift, assess_drift
from leastwise.monitoring.features import FeatureCounts, MonitoredFeature, count_feature, list_features
from leastwise.monitoring.reference import MAX_BINNED_FEATURES, attach_reference
from leastwise.monitoring.scoring import LEVEL, BlockScorer, MetricSums
from leastwise.notices import Notice

FALSE_ALARM_RATE = 0.01  # of all the drift tests together, and again of the tests of the errors
MIN_LOSS_RATIO = 1.25
MIN_COVERAGE = 0.90
MIN_BIAS = 0.25  # as a fraction of the root mean squared error
_AUXILIARY_SCORES = ("squared_loss", "inverse_precision")  # not metrics


class Alarm(StrEnum):
    ERROR = "error"
    COVERAGE = "coverage"
    CALIBRATION = "calibration"


@dataclass(frozen=True, eq=False, repr=False)
class ModelEvaluation:
    row_count: int
    metrics: Mapping[str, float]  # the errors on the new rows; empty if they have no response
    calibration_columns: Mapping[str, np.ndarray]
    feature_drifts: tuple[FeatureDrift, ...]
    alarms: tuple[Alarm, ...]
    is_expectation_held_out: bool
    notices: tuple[Notice, ...]
    frame_library: str

    @property
    def passed(self) -> bool:
        """Whether no feature has drifted, and the errors are as expected."""
        return not (self.alarms or any(drift.causes for drift in self.feature_drifts))


@dataclass(frozen=True, eq=False)
class _Evaluator:
    recipe: Recipe  # of the columns that a prediction reads
    features: list[MonitoredFeature]
    references: Mapping[str, FeatureReference]
    scorer: BlockScorer | None  # None if the rows have no response
    imputation: Imputation | None
    imputed_store: ColumnStore | None  # of an in-memory source, whose blocks share one store

    def __call__(self, block: Block) -> tuple[int, dict[str, FeatureCounts], MetricSums | None]:
        require_training_kinds(self.scorer.recipe if self.scorer else self.recipe, block)
        complete, _ = self.recipe.row_filter.apply(block)
        counts = {f.name: count_feature(f, self.references.get(f.name), block, complete) for f in self.features}
        if self.scorer and self.imputation:
            store = self.imputed_store or self.imputation.impute_store(block.store)
            complete, _ = self.recipe.row_filter.apply(Block(store, block.index, block.offset, block.first_row))
        return len(block), counts, self.scorer.sum_scores(complete) if self.scorer else None


def evaluate_fit(fit: FittedModel, new: Any, y: Any = None) -> ModelEvaluation:
    """Compare the rows of `new` with the fit's training rows, in one pass."""
    fit = attach_reference(fit)
    source = fit.part.open_new_data(fit, new)
    reference, features = fit.reference or NO_REFERENCE, list_features(fit, fit.training_summary.features)
    if (rules := fit.get_imputation(source.names)) and (absent := rules.absent_columns):
        # Imputing the other columns here would hide their drift.
        source = impute_source(source, Imputation({}, {name: rules.labels[name] for name in absent}, absent))
        features = [feature for feature in features if feature.name not in absent]
    source, response_recipe = _attach_response(fit, source, y)
    scorer = BlockScorer.from_fit(fit, response_recipe, source.names) if response_recipe else None
    recipe = scorer.scorer.predictor.recipe if scorer else fit.recipe.prediction_recipe
    imputation = fit.get_imputation(source.names) if scorer else None
    imputed_store = imputation.impute_store(source.store) if imputation and isinstance(source, MemorySource) else None
    evaluator = _Evaluator(recipe, features, reference.features, scorer, imputation, imputed_store)
    for name in (columns := (scorer.recipe if scorer else recipe).columns):
        source.require_column(name)
    row_count, counts, sums = source.reduce(evaluator, columns, recipe.block_rows)
    if not row_count:
        raise LeastwiseError("The data has no rows. Check the file, or the filter that made it.")
    significance = FALSE_ALARM_RATE / (3 * max(len(features), 1))
    row_counts = fit.statistics["n"], row_count
    drifts = tuple(
        assess_drift(feature, reference.features.get(feature.name), counts[feature.name], row_counts, significance)
        for feature in features
    )
    reference = _rescale_expected_loss(fit, sums, reference) if sums else reference
    metrics = _compute_metrics(fit, sums, reference) if sums else {}
    return ModelEvaluation(
        row_count,
        metrics,
        _build_calibration_columns(sums.calibration_sums if sums else np.zeros((4, 0))),
        drifts,
        _find_alarms(fit, sums, metrics, reference) if sums else (),
        reference.is_held_out,
        (*source.notices, *_list_notices(fit, response_recipe, row_count - (sums.row_count if sums else 0))),
        source.frame_library,
    )


def _build_response_recipe(fit: FittedModel, has_weights: bool) -> Recipe:
    """Return a recipe that reads only the response, its trials and its row weights."""
    recipe = fit.recipe
    weights = recipe.weights if has_weights else None
    return Recipe(Design(True, ()), recipe.response, weights, trials=recipe.trials, kinds=recipe.kinds)


def _attach_response(fit: FittedModel, source: Source, y: Any) -> tuple[Source, Recipe | None]:
    """Return the new rows, with the recipe of their response if they have one."""
    for name in fit.recipe.prediction_recipe.columns:
        source.require_column(name)
    recipe = _build_response_recipe(fit, fit.recipe.weights in source.names)
    if y is not None:
        source = source.with_column(recipe.columns[0], y)
    if not all(name in source.names for name in recipe.columns):
        return source, None
    kinds = fit.recipe.input_kinds | {name: recipe.kinds[name] for name in recipe.columns if name in recipe.kinds}
    source = apply_training_types(source, kinds, fit.recipe.formats)
    source = match_labels(source, dict.fromkeys(recipe.columns[:1], fit.classes) if fit.classes else {}, recipe.kinds)
    return source, replace(recipe, formats=fit.recipe.formats)


def _rescale_expected_loss(fit: FittedModel, sums: MetricSums, reference: TrainingReference) -> TrainingReference:
    """Return `reference` with the loss expected at the new rows' precision weights or trials; NaN if they have none."""
    if reference.mean_inverse_precision is None:
        return reference
    mean = sums.score_sums.get("inverse_precision", nan) / float(sums.calibration_sums[1].sum())
    ratio = mean / reference.mean_inverse_precision
    if ratio < 1 and not fit.family.has_additive_errors:  # overdispersion does not decrease with more trials
        return reference
    return replace(reference, expected_loss=reference.expected_loss * ratio)


def _compute_metrics(fit: FittedModel, sums: MetricSums, reference: TrainingReference) -> dict[str, float]:
    _, weight_sum, predicted_sum, observed_sum = sums.calibration_sums.sum(axis=1).tolist()
    means = {name: total / weight_sum for name, total in sums.score_sums.items() if name not in _AUXILIARY_SCORES}
    p, y = (total / weight_sum - reference.typical_prediction for total in (predicted_sum, observed_sum))
    p_variance, covariance, y_variance = (sums.centred_moments / weight_sum - [p * p, p * y, y * y]).tolist()
    loss, metrics = means.pop("loss"), {"n": float(sums.row_count)}
    if fit.classes:
        if sums.ranking:
            metrics["auc"] = sums.ranking.compute_auc() if 0 < observed_sum < weight_sum else nan
        metrics |= {"log_loss": loss, "expected_log_loss": reference.expected_loss, **means}
    else:
        metrics |= {"rmse": sqrt(loss), "expected_rmse": sqrt(reference.expected_loss), "mse": loss}
        metrics |= {"r2": 1 - loss / y_variance if y_variance > 1e-12 * y * y else nan, "interval_coverage": nan}
        metrics |= means
    slope = covariance / p_variance if p_variance > 1e-12 * p * p else nan
    return metrics | {"mean_error": y - p, "calibration_slope": slope}


def _build_calibration_columns(sums: np.ndarray) -> dict[str, np.ndarray]:
    row_counts, weights, predicted, observed = sums[:, sums[0] > 0]
    return {"rows": row_counts.astype(np.int64), "predicted": predicted / weights, "observed": observed / weights}


def _find_alarms(
    fit: FittedModel, sums: MetricSums, metrics: Mapping[str, float], reference: TrainingReference
) -> tuple[Alarm, ...]:
    """Each test allows for the sampling error of the training rows as well as that of the new rows."""
    weight_sum = float(sums.calibration_sums[1].sum())
    error_scale = sqrt(sums.squared_weight_sum / weight_sum**2 + 1 / fit.statistics["n"])
    loss, squared_loss = (sums.score_sums[name] / weight_sum for name in ("loss", "squared_loss"))

    def is_significant(difference: float, sd: float) -> bool:
        return bool(ndtr(-difference / (sd * error_scale)) < FALSE_ALARM_RATE / 4) if sd > 0 else False

    alarms = []
    if loss > MIN_LOSS_RATIO * reference.expected_loss > 0:
        relative_variance = max(squared_loss / loss**2 - 1, 2)  # 2 for squared normal errors
        if is_significant(log(loss / reference.expected_loss), sqrt(relative_variance)):
            alarms.append(Alarm.ERROR)
    coverage = metrics.get("interval_coverage", nan)
    if coverage < MIN_COVERAGE:  # on the arcsine scale, where a share of n rows has the variance 1 / 4n
        alarms += [Alarm.COVERAGE] * is_significant(np.arcsin(sqrt(LEVEL)) - np.arcsin(sqrt(coverage)), 0.6)
    if not fit.spec.is_robust:  # a quantile is not meant to equal the mean
        predicted_squares, products, observed_squares = sums.centred_moments / weight_sum
        error_sd = sqrt(max(observed_squares - 2 * products + predicted_squares, 0))
        bias = abs(metrics["mean_error"])
        alarms += [Alarm.CALIBRATION] * (bias > MIN_BIAS * error_sd and is_significant(bias, error_sd))
    return tuple(alarms)


def _list_notices(fit: FittedModel, response_recipe: Recipe | None, unscored_count: int) -> list[Notice]:
    notices = []
    if response_recipe is None:
        notices.append(Notice("response_absent", {"columns": _build_response_recipe(fit, False).columns}))
    elif unscored_count:
        notices.append(Notice("rows_not_scored", {"row_count": unscored_count}))
    if fit.reference is None:
        notices.append(Notice("reference_absent", {}))
    elif len(fit.recipe.design.columns) > MAX_BINNED_FEATURES:
        notices.append(Notice("features_not_binned", {"limit": MAX_BINNED_FEATURES}))
    if response_recipe is None or fit.reference is None:
        return notices
    if isnan(fit.reference.expected_loss):
        notices.append(Notice("expected_error_absent", {}))
    elif fit.reference.mean_inverse_precision and fit.precision_column not in response_recipe.columns:
        notices.append(Notice("precision_weights_absent", {}))
    return notices
