"""The expressions of `fit.predict`."""

from dataclasses import dataclass
from functools import reduce
from math import inf, log

import numpy as np

from leastwise.data.imputation import Imputation
from leastwise.design.preparation import open_features
from leastwise.design.terms import Design
from leastwise.models.absorbed.result import MIN_EFFECT, AbsorbedPredictor
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.linear_predictor import LinearPredictor
from leastwise.models.core.residual_variance import EXTRAPOLATION_MARGIN, LogVarianceModel
from leastwise.models.core.response_transform import ResponseTransform
from leastwise.models.mixed.prediction import MixedLinearPredictor
from leastwise.serialization.scoring.expression import (
    Value,
    apply_operation,
    choose_value,
    is_less,
    look_up_value,
    require_conditions,
    sum_products,
    sum_values,
)
from leastwise.serialization.scoring.functions import (
    INVERSE_LINKS,
    clip_value,
    compute_abs,
    compute_exp,
    compute_expm1,
    compute_power,
)
from leastwise.serialization.scoring.groups import RandomPart
from leastwise.serialization.scoring.terms import TermBuilder
from leastwise.serialization.scoring.variables import ExportError, RowInputs, VariableBuilder
from leastwise.solvers.absorbed.equations import NULL_EFFECT_TOLERANCE

_MAX_RELATIVE_ERROR = 1e-9
_NEGLIGIBLE_FRACTION = 1e-3  # of a null-space tolerance


@dataclass(frozen=True, eq=False)
class ScoringExpressions:
    """Each list has one entry, or with three or more classes one for each class."""

    linear_predictors: list[Value]
    means: list[Value]


def build_scoring(
    fit: FittedModel, inputs: RowInputs, weight_column: str | None = None, has_optional_columns: bool = True
) -> ScoringExpressions:
    """Return the prediction for a row of `inputs`. `weight_column` holds the row's weight, if it has one."""
    imputation = fit.get_imputation(fit.spec.optional_columns if has_optional_columns else ()) or Imputation({}, {})
    terms, predictor = TermBuilder(VariableBuilder(fit.recipe, inputs, imputation)), fit.linear_predictor
    etas = _build_linear_predictors(fit, predictor, terms)
    if len(etas) > 1:
        return ScoringExpressions([0.0, *etas], _build_class_probabilities([0.0, *etas]))
    if fit.family.link.name not in INVERSE_LINKS:
        raise ExportError.from_term(f"the {fit.family.link.name} link", "it has no scoring expression")
    random_part = RandomPart.from_predictor(predictor, terms) if isinstance(predictor, MixedLinearPredictor) else None
    eta = etas[0] + random_part.build_effects() if random_part else etas[0]
    if not fit.family.has_additive_errors:
        mean = random_part.build_marginal_mean(eta) if random_part else INVERSE_LINKS[fit.family.link.name](eta)
    elif fit.response_transform.is_identity or fit.spec.is_robust:
        mean = invert_transform(fit.response_transform, eta)
    else:
        variance = (
            random_part.build_outcome_variance()
            if random_part
            else _build_residual_variance(fit, terms, eta, weight_column)
        )
        mean = _build_transformed_mean(fit, eta, variance)
    return ScoringExpressions([eta], [clip_to_bounds(fit, mean)])


def clip_to_bounds(fit: FittedModel, value: Value) -> Value:
    low, high = fit.spec.bounds or (None, None)
    return clip_value(value, -inf if low is None else low, inf if high is None else high)


def invert_transform(transform: ResponseTransform, value: Value) -> Value:
    if transform.rate:
        exponent = transform.rate * value
        return compute_expm1(exponent) if transform.offset == 1 else compute_exp(exponent) - transform.offset
    return compute_power(clip_value(value, low=0.0), 2.0) if transform.is_sqrt else value


def _build_linear_predictors(fit: FittedModel, predictor: LinearPredictor, terms: TermBuilder) -> list[Value]:
    design, basis = fit.recipe.design, predictor.basis
    coef = basis.to_shifted_coef(predictor.estimate.coef.reshape(fit.family.predictor_count, basis.rank).T)
    _require_double_precision(fit, coef)
    null_space = _prune_null_space(design, basis.null_space, basis.null_tolerance)
    residuals = [terms.build_linear_form(design, vector, basis.shift, validate=False) for vector in null_space.T]
    extras, conditions = [terms.variables.build_number(offset) for offset in fit.recipe.offsets], []
    if isinstance(predictor, AbsorbedPredictor):
        absorbed, codes = predictor.absorbed, [terms.variables.build_code(factor) for factor in predictor.factors]

        def sum_effects(tables: list[np.ndarray]) -> Value:
            return sum_values(map(look_up_value, codes, tables, strict=True))

        extras.append(sum_effects([effects.clip(MIN_EFFECT) for effects in absorbed.effects]))
        conditions += [apply_operation("is_present", code) for code in codes]
        residuals = [
            residual - sum_effects([effects @ vector[1:] for effects in absorbed.column_effects])
            for residual, vector in zip(residuals, null_space.T, strict=True)
        ]
        if not absorbed.equations.is_connected:
            null_effect = sum_effects(list(absorbed.equations.null_effects))
            conditions.append(is_less(compute_abs(null_effect), NULL_EFFECT_TOLERANCE))
    conditions += [
        apply_operation("less_equal", compute_abs(residual), tolerance)
        for residual, tolerance in zip(residuals, basis.null_tolerance.tolist(), strict=True)
    ]
    # Every class probability depends on the first linear predictor, so only that one validates the row.
    first, *others = (
        sum_values([terms.build_linear_form(design, vector, basis.shift, validate=not index), *extras])
        for index, vector in enumerate(coef.T)
    )
    return [require_conditions(conditions, first), *others]


def _prune_null_space(design: Design, null_space: np.ndarray, tolerances: np.ndarray) -> np.ndarray:
    """Zero the rounding noise on indicator columns, which would make each aliased column cost a whole design."""
    if not null_space.size:
        return null_space
    is_indicator = [len(term.factors) == len(term.variables) for term in design.terms]
    mask = np.repeat([True, *is_indicator], [int(design.intercept), *map(len, design.spans)])
    return np.where(mask[:, None] & (np.abs(null_space) < _NEGLIGIBLE_FRACTION * tolerances), 0, null_space)


def _build_class_probabilities(etas: list[Value]) -> list[Value]:
    maximum = _build_maximum(etas)
    odds = [compute_exp(eta - maximum) for eta in etas]
    total = sum_values(odds)
    return [value / total for value in odds]


def _build_maximum(values: list[Value]) -> Value:
    halves = map(_build_maximum, (values[::2], values[1::2])) if len(values) > 2 else values
    return reduce(lambda left, right: choose_value(is_less(left, right), right, left), halves)


def _build_transformed_mean(fit: FittedModel, eta: Value, variance: Value) -> Value:
    transform, model = fit.response_transform, fit.residual_variance
    assert model is not None
    if transform.is_sqrt:
        return invert_transform(transform, eta) + variance
    return invert_transform(transform, eta + (transform.rate * variance / 2 + log(model.smearing) / transform.rate))


def _build_residual_variance(fit: FittedModel, terms: TermBuilder, eta: Value, weight_column: str | None) -> Value:
    model = fit.residual_variance
    assert model is not None
    weight: Value = model.harmonic_mean_weight
    if weight_column is not None and not model.ignores_weights:
        weight = terms.variables.inputs.read_number(weight_column)
        weight = choose_value(is_less(0.0, weight), weight)
    ratio = _build_variance_ratio(model.log_variance, terms, eta) if model.log_variance else 1.0
    return clip_value(model.variance * ratio / weight, high=model.max_variance)


def _build_variance_ratio(model: LogVarianceModel, terms: TermBuilder, eta: Value) -> Value:
    features, rank = model.features, model.features.basis.rank
    coef = features.basis.to_shifted_coef(model.coef[:rank])
    scaled = clip_value((eta - features.minimum) / (features.maximum - features.minimum), 0.0, 1.0) * 2.0 - 1.0
    powers = (compute_power(scaled, float(power)) for power in features.powers)
    log_ratio = terms.build_linear_form(features.design, coef, features.basis.shift)
    log_ratio += sum_products(powers, model.coef[rank:].tolist())
    low, high = model.minimum - EXTRAPOLATION_MARGIN, model.maximum + EXTRAPOLATION_MARGIN
    return apply_operation("exp", clip_value(log_ratio, low, high))


def _require_double_precision(fit: FittedModel, shifted_coef: np.ndarray) -> None:
    """Refuse a term whose rounding error in a database is too large. `shifted_coef` has shape (p, predictors)."""
    if not fit.basis.needs_extended_precision:
        return
    design, shift, features = fit.recipe.design, fit.basis.shift, fit.training_summary.features
    block = open_features({name: [c.minimum, c.mean, c.maximum] for name, c in features.items()}).head(3).get_block()
    mean_eta = np.abs((fit.column_means - shift) @ shifted_coef).max()
    scale = max(mean_eta, fit.statistics.get("sigma", 1.0))
    for term, span in zip(design.terms, design.spans, strict=True):
        if term.is_smooth or not all(name in features for name in term.columns) or term.factors:
            continue
        magnitudes = np.abs(term.build_dense(block) - shift[span]) @ np.abs(shifted_coef[span])
        if np.finfo(float).eps * magnitudes.max() > _MAX_RELATIVE_ERROR * scale:
            raise ExportError.from_term(
                term.label, "its columns are so collinear that they need extended precision. Use poly() or center()"
            )
