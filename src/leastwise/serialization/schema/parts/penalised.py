"""The schemas of a penalised fit's validation curve and coefficient path."""

from collections.abc import Iterable

import numpy as np

from leastwise.models.core.fit import FittedModel
from leastwise.models.penalised.fit import PenaltyPart
from leastwise.models.penalised.path import CoefficientPath
from leastwise.models.penalised.tuning import ValidationCurve
from leastwise.serialization.codec import define_schema
from leastwise.serialization.schema.parts.registry import define_part
from leastwise.serialization.schema.predicates import has_shape, is_finite, is_in_range


@define_schema("validation_curve", ValidationCurve, "alphas fold_errors fold_weights row_count scheme")
def _validate_validation_curve(curve: ValidationCurve) -> Iterable[bool]:
    alpha_count, fold_count = len(curve.alphas), len(curve.fold_weights)
    yield is_finite(curve.alphas, alpha_count) and has_shape(curve.fold_errors, fold_count, alpha_count)
    yield curve.fold_weights.shape == (fold_count,) and curve.fold_weights.sum() > 0
    yield alpha_count > 0 and curve.row_count > 0


@define_schema("coefficient_path", CoefficientPath, "alphas terms coefs intercepts column_sds nonzero kkt_violation")
def _validate_coefficient_path(path: CoefficientPath) -> Iterable[bool]:
    alpha_count, term_count = len(path.alphas), len(path.terms)
    yield is_finite(path.alphas, alpha_count) and is_finite(path.coefs, alpha_count, term_count)
    yield is_finite(path.column_sds, term_count)
    yield len(path.intercepts) == alpha_count > 0 and is_in_range(path.nonzero, np.inf, alpha_count)


@define_part("penalised", PenaltyPart, "column_sds curve path")
def _validate_penalised_part(fit: FittedModel, part: PenaltyPart) -> Iterable[bool]:
    yield has_shape(part.column_sds, len(fit.estimate.design_coef)) and fit.estimate.covariance is None
    yield fit.stability is not None and (fit.held_out_error is not None) == fit.family.has_additive_errors
