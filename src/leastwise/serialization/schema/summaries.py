"""The schemas of a fit's notices, its persisted properties and its training distributions."""

from collections.abc import Iterable
from math import isfinite

import numpy as np

from leastwise.design.statistics import ColumnStatistics
from leastwise.models.core.dispersion import DispersionModel
from leastwise.models.core.reference import FeatureReference, TrainingReference
from leastwise.models.core.residual_variance import (
    HeldOutError,
    LogVarianceModel,
    ResidualVarianceModel,
    VarianceFeatures,
)
from leastwise.models.core.training_scores import TrainingScores
from leastwise.models.core.training_summary import TrainingDataSummary
from leastwise.notices import Notice
from leastwise.resampling.stability import Stability
from leastwise.serialization.codec import define_schema
from leastwise.serialization.schema.predicates import has_shape, is_finite, is_in_range

type _Scalar = str | bool | float | None

define_schema(
    "notice",
    Notice,
    "code parameters",
    types={"parameters": dict[str, _Scalar | tuple[_Scalar | tuple[_Scalar, ...], ...]]},
)
define_schema("training_summary", TrainingDataSummary, "features level_counts max_leverage offset_means")
define_schema("training_scores", TrainingScores, "values confusion")
define_schema("variance_features", VarianceFeatures, "design basis powers minimum maximum")
define_schema("stability", Stability, "refit_count term_selected selected same_sign low high")


@define_schema("column_statistics", ColumnStatistics, "count mean sum_of_squares minimum maximum")
def _validate_column_statistics(column: ColumnStatistics) -> Iterable[bool]:
    yield column.count > 0 and column.sum_of_squares >= 0 and column.minimum <= column.maximum
    yield all(map(isfinite, (column.mean, column.sum_of_squares, column.maximum - column.minimum)))


@define_schema("log_variance_model", LogVarianceModel, "features coef bread minimum maximum")
def _validate_log_variance_model(model: LogVarianceModel) -> Iterable[bool]:
    features = model.features
    width = features.basis.rank + len(features.powers)
    yield features.design.width == len(features.basis.shift) and set(features.powers) <= {1, 2}
    yield has_shape(model.coef, width) and has_shape(model.bread, width, width)


@define_schema(
    "residual_variance",
    ResidualVarianceModel,
    "variance df log_variance_model smearing max_variance typical_weight ignores_weights",
    renamed={"log_variance_model": "log_variance", "typical_weight": "harmonic_mean_weight"},
)
def _validate_residual_variance(model: ResidualVarianceModel) -> Iterable[bool]:
    # Negated, so that NaN passes.
    yield not (model.variance < 0 or model.df <= 0 or model.smearing <= 0 or model.harmonic_mean_weight <= 0)


@define_schema("dispersion_model", DispersionModel, "constant slope df has_trials boundary_shares")
def _validate_dispersion_model(model: DispersionModel) -> Iterable[bool]:
    yield len(model.boundary_shares) == 2 and model.df > 0


@define_schema("held_out_error", HeldOutError, "variance df mean_weight")
def _validate_held_out_error(error: HeldOutError) -> Iterable[bool]:
    yield not error.variance < 0 and error.df > 0 and error.mean_weight > 0


@define_schema("feature_reference", FeatureReference, "counts edges levels missing_share unseen_share")
def _validate_feature_reference(feature: FeatureReference) -> Iterable[bool]:
    yield _is_increasing(feature.edges) and not (len(feature.edges) and feature.levels)
    yield is_in_range(feature.counts, np.inf, len(feature.edges) + len(feature.levels) + 1)
    yield 0 <= feature.missing_share <= 1 and 0 <= feature.unseen_share <= 1


@define_schema(
    "training_reference",
    TrainingReference,
    "features prediction_edges expected_loss is_held_out mean_inverse_precision",
)
def _validate_training_reference(reference: TrainingReference) -> Iterable[bool]:
    yield _is_increasing(reference.prediction_edges) and not reference.expected_loss < 0
    yield reference.mean_inverse_precision is None or reference.mean_inverse_precision > 0


def _is_increasing(edges: np.ndarray) -> bool:
    return is_finite(edges, len(edges)) and bool((np.diff(edges) >= 0).all())
