"""The schema of a whole fit: the value of a model file's `model` key."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from leastwise.design.variables import Factor, NumericVariable
from leastwise.inference.estimate import Estimate
from leastwise.models.core.classes import get_class_values
from leastwise.models.core.dispersion import DispersionModel
from leastwise.models.core.estimators import Mixed
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.lazy import get_persisted_properties
from leastwise.models.core.residual_variance import (
    HeldOutError,
    ResidualVarianceModel,
)
from leastwise.models.core.training_scores import TrainingScores, list_score_names
from leastwise.models.core.training_summary import TrainingDataSummary
from leastwise.resampling.stability import Stability
from leastwise.serialization.codec import SCHEMAS, Conversion, define_schema, encode_value
from leastwise.serialization.schema.parts.registry import (
    PART_VALIDATORS,
    decode_part,
    get_fit_type,
)
from leastwise.serialization.schema.predicates import has_shape, is_finite, is_in_range
lazy from leastwise.inference.satterthwaite import Satterthwaite

_MAX_SD = 1.3e154  # whose square is still a float


def encode_fit(fit: FittedModel) -> dict[str, Any]:
    return msgspec.to_builtins(SCHEMAS[FittedModel].encode(fit) | {"type": get_fit_type(fit)})


def decode_fit(model: Any) -> FittedModel:
    return SCHEMAS[FittedModel].decode_json(model)


def _build_fit(**attributes: Any) -> FittedModel:
    stated_type, part = attributes.pop("type"), attributes["part"]
    persisted = {name: attributes.pop(name) for name in get_persisted_properties(FittedModel)}
    if SCHEMAS[type(part)].tag == "random_effects":
        attributes["estimate"] = replace(attributes["estimate"], df_approximation=Satterthwaite(part.equations))
    fit = FittedModel(**attributes)
    fit.cache.update(persisted)
    if stated_type != (expected := get_fit_type(fit)):
        raise ValueError(f"its type is {stated_type!r}, but its fields are those of a {expected}")
    return fit


# `type`, `origin`, `recipe`, `estimate`, `figures`, `notes`, `survey` and `noise` are documented keys.
@define_schema(
    None,
    FittedModel,
    "type origin recipe estimate column_means figures notes frame_library covariance_spec part bread "
    "predictor_basis is_heteroscedastic survey training_scores term_sds noise held_out_error stability "
    "robust_estimate dispersion_model held_out_scores reference",
    renamed={
        "origin": "spec",
        "figures": "statistics",
        "notes": "notices",
        "survey": "training_summary",
        "noise": "residual_variance",
    },
    types={
        "type": str,
        "part": Conversion(dict[str, Any], encode_value, decode_part),
        "survey": TrainingDataSummary,
        "training_scores": TrainingScores,
        "term_sds": np.ndarray | None,
        "noise": ResidualVarianceModel | None,
        "held_out_error": HeldOutError | None,
        "stability": Stability | None,
        "robust_estimate": Estimate | None,
        "dispersion_model": DispersionModel | None,
    },
    omitted=("dataset", "model_path"),
    extract=lambda fit: {"type": ""},
    build=_build_fit,
)
def _validate_fit(fit: FittedModel) -> Iterable[bool]:
    design, basis, statistics = fit.recipe.design, fit.basis, fit.statistics
    yield is_finite(fit.column_means, design.width) and len(basis.shift) == design.width > 0
    yield has_shape(fit.bread, basis.rank, basis.rank) and has_shape(fit.term_sds, len(design.terms))
    yield (fit.term_sds is None) != (fit.estimate.covariance is None)
    yield 1 <= statistics["n"] < 2**63 and 0 <= statistics["n_dropped"] < 2**63
    yield "f_statistic" not in statistics or statistics.keys() >= {"df_model", "f_p_value"}
    yield bool(fit.recipe.random_effects) == isinstance(fit.spec.estimator, Mixed)
    yield isinstance(fit.recipe.response, Factor if fit.spec.family.is_categorical else NumericVariable)
    predictor_count = fit.family.predictor_count
    yield (fit.predictor_basis is None) == (predictor_count == 1)
    yield len(fit.estimate.coef) == predictor_count * basis.rank
    yield len(fit.estimate.design_coef) == predictor_count * design.width
    yield from _validate_persisted_properties(fit)
    yield from _validate_residual_variance(fit)
    if fit.family.is_categorical:
        class_count = len(fit.classes)
        yield len(get_class_values(fit.recipe)) == class_count >= 2
        yield is_finite(fit.training_scores.confusion, class_count, class_count)
    tag = SCHEMAS[type(fit.part)].tag
    yield (fit.spec.penalty is not None) == (tag == "penalised") and design.has_smooths == (tag == "smooths")
    if validate_part := PART_VALIDATORS.get(type(fit.part)):
        yield from validate_part(fit, fit.part)


def _validate_persisted_properties(fit: FittedModel) -> Iterable[bool]:
    design, summary = fit.recipe.design, fit.training_summary
    numeric_columns = {name for v in design.variables if isinstance(v, NumericVariable) for name in v.numeric_columns}
    yield summary.features.keys() == numeric_columns
    for factor in design.factors:
        yield is_in_range(summary.level_counts[factor.label], np.inf, len(factor.levels))
    yield fit.training_scores.values.keys() >= set(list_score_names(fit.family))
    if (robust := fit.robust_estimate) is not None:
        yield robust.covariance is not None and np.array_equal(robust.design_coef, fit.estimate.design_coef)
        yield np.array_equal(robust.coef, fit.estimate.coef)
    if (stability := fit.stability) is not None:
        arrays = stability.selected, stability.same_sign, stability.low, stability.high
        yield all(has_shape(array, len(fit.estimate.design_coef)) for array in arrays)
        yield has_shape(stability.term_selected, len(design.terms))


def _validate_residual_variance(fit: FittedModel) -> Iterable[bool]:
    model, transform = fit.residual_variance, fit.response_transform
    yield (model is not None) == fit.family.has_additive_errors
    if model is not None:
        yield "df_resid" in fit.statistics and not abs(fit.statistics["sigma"]) > _MAX_SD
        yield transform.is_identity or not transform.rate * model.variance > _MAX_SD
        if model.log_variance is not None:
            yield set(model.log_variance.features.design.variables) <= set(
                (fit.recipe.variance_design or fit.recipe.design).variables
            )
