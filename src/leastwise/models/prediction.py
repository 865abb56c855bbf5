"""Predictions and intervals for new data, with one result for each row given."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from leastwise.data.imputation import INCOMPLETE_COLUMN
from leastwise.data.placeholders import is_placeholder
from leastwise.data.source import MemorySource, Source
from leastwise.design.recipe import Recipe, Rows
from leastwise.design.resolution import require_numeric_column
from leastwise.design.smooths.term import find_unseen_levels
from leastwise.design.variables import Factor
from leastwise.errors import LeastwiseError, Option, require_choice
from leastwise.families.categorical import compute_class_probabilities
from leastwise.inference.estimate import Estimate, compute_critical_value
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.intervals import PredictionOptions, RowPredictor
from leastwise.models.core.linear_predictor import LinearPredictor
from leastwise.models.core.new_data import map_rows


def predict_mean(fit: FittedModel, new: Any, weights: Any = None, population: bool = False) -> np.ndarray:
    """Return the mean response, shape (n,); with three or more classes, their probabilities, shape (n, classes)."""
    source, weight_column = _attach_weights(fit, _open_new_rows(fit, new, population), weights)
    predictor = get_mean_predictor(fit, weight_column, population)
    means = map_rows(predictor.recipe, source, predictor.predict_mean, _count_outputs(fit))
    return means[:, 0] if means.shape[1] == 1 else means


def predict_probabilities(fit: FittedModel, new: Any) -> np.ndarray:
    """Return every class's probability, shape (n, classes)."""
    compute = partial(compute_row_probabilities, fit.linear_predictor)
    return map_rows(fit.recipe.prediction_recipe, fit.open_new_data(new), compute, len(fit.classes))


def compute_row_probabilities(predictor: LinearPredictor, rows: Rows) -> np.ndarray:
    return compute_class_probabilities(predictor.family.compute_class_log_odds(predictor.predict(rows)))


def predict_intervals(
    fit: FittedModel, new: Any, kind: str, level: float, weights: Any = None, population: bool = False
) -> dict[str, Any]:
    """Return the columns `estimate, low, high, extrapolated`; with three or more classes, by `row` and `class`."""
    source, weight_column = _attach_weights(fit, _open_new_rows(fit, new, population), weights)
    predictor, summary = get_interval_predictor(fit, kind, level, weight_column, population), fit.training_summary
    basis, bread, output_count, is_imputed = fit.basis, fit.bread, _count_outputs(fit), fit.spec.impute

    def predict_block(rows: Rows) -> np.ndarray:
        intervals = predictor.predict_intervals(rows, kind, level).reshape(len(rows), -1)
        is_incomplete = is_imputed and rows.block.get_numbers(INCOMPLETE_COLUMN) > 0
        is_incomplete = is_incomplete | find_unseen_levels(predictor.recipe.design, rows.block)
        return np.column_stack([intervals, summary.is_extrapolated(rows, basis, bread) | is_incomplete])

    results = map_rows(predictor.recipe, source, predict_block, 3 * output_count + 1)
    columns: dict[str, Any] = dict(zip(("estimate", "low", "high"), results[:, :-1].reshape(-1, 3).T, strict=True))
    if output_count > 1:
        keys = {"row": np.arange(len(results)).repeat(output_count), "class": [*fit.classes] * len(results)}
        columns = keys | columns
    return columns | {"extrapolated": np.repeat(results[:, -1] == 1, output_count)}


def get_mean_predictor(fit: FittedModel, weight_column: str | None, population: bool = False) -> RowPredictor:
    """`weight_column` holds the weights of the new rows, if they have any."""
    needs_variance = not fit.response_transform.is_identity
    return _get_predictor(fit, PredictionOptions(needs_variance, weight_column if needs_variance else None, population))


def get_interval_predictor(
    fit: FittedModel, kind: str, level: float, weight_column: str | None, population: bool = False
) -> RowPredictor:
    """Raise if the fit has no such intervals, or if they need weights and there is no `weight_column`."""
    _require_intervals(fit, kind, level)
    if kind == "confidence":
        return get_mean_predictor(fit, weight_column, population)
    if needs_new_weights(fit) and (column := fit.precision_column) and weight_column is None:
        alternative = "" if is_placeholder(column) else f", or add {column!r}"
        subject = "has trials" if fit.recipe.trials else "is weighted"
        raise LeastwiseError(
            t"This fit {subject}, so the width of a prediction interval depends on the new row's weight. "
            t"Pass {Option('weights')}{alternative}."
        )
    return _get_predictor(fit, PredictionOptions(True, weight_column, population, is_outcome=True))


def find_weight_column(fit: FittedModel, column_names: Collection[str]) -> str | None:
    """Return the fit's column of weights or trials, if it is among `column_names` and can affect a prediction."""
    name = fit.recipe.trials or fit.recipe.weights
    return name if name in column_names and (fit.family.has_dispersion or fit.precision_column) else None


def needs_new_weights(fit: FittedModel) -> bool:
    """Whether the error variance of a weighted fit's new row depends on its weight."""
    variance = fit.residual_variance
    return fit.precision_column is not None and not (variance and variance.ignores_weights)


def _build_outcome_view(fit: FittedModel) -> FittedModel:
    """Return the fit with the inference that the interval of a new response uses."""
    if fit.recipe.random_effects:
        return fit
    estimate, is_weighted = fit.estimate, fit.covariance_spec.kind == "design" and needs_new_weights(fit)
    if is_weighted and not fit.is_heteroscedastic and fit.family.has_additive_errors and fit.bread is not None:
        # Where the weights are precisions, the textbook interval is exact.
        covariance, df = fit.bread * fit.statistics["sigma"] ** 2, fit.statistics["df_resid"]
        return fit.build_view(estimate=Estimate(estimate.basis, estimate.coef, estimate.design_coef, covariance, df))
    # The degrees of freedom are those of the error variance, and each row's own would be expensive.
    return fit.build_view(estimate=replace(estimate, df_approximation=None))


def _count_outputs(fit: FittedModel) -> int:
    return 1 if fit.family.predictor_count == 1 else len(fit.classes)


def _require_intervals(fit: FittedModel, kind: str, level: float) -> None:
    require_choice("kind", kind, ("prediction", "confidence"))
    compute_critical_value(level, 1)
    if kind == "prediction" and fit.classes:
        raise LeastwiseError(
            t"A new outcome is a class, so it has no prediction interval. Use {Option('kind', 'confidence')}."
        )
    if kind == "prediction" and fit.family.is_numeric_glm and fit.dispersion_model is None:
        raise LeastwiseError(
            t"This fit has fewer than 2 rows for each non-zero coefficient, so its residuals give no valid prediction "
            t"intervals. Use a larger {Option('alpha')} or {Option('l1_ratio')}."
        )
    if fit.estimate.covariance is None and fit.recipe.design.has_smooths:
        if kind == "confidence":
            raise LeastwiseError(
                t"This model was saved without its covariance, so it has no valid confidence intervals. "
                t"If the data is not private, save it with {Option('allow_disclosure', True)}."
            )
    elif fit.estimate.covariance is None and kind == "confidence":
        remedy = "predict" if fit.classes else Option("kind", "prediction")
        raise LeastwiseError(
            t"A penalised, reduced or selected fit has no valid confidence intervals. Use {remedy} instead."
        )


def _open_new_rows(fit: FittedModel, new: Any, population: bool) -> Source:
    source = fit.open_new_data(new)
    for effect in () if population else fit.recipe.random_effects:
        for name in (name for name in effect.group.columns if name not in source.names):
            raise LeastwiseError(t"The new rows have no column {name!r}. Add it, or pass {Option('population', True)}.")
    return source


def _get_predictor(fit: FittedModel, options: PredictionOptions) -> RowPredictor:
    if options not in fit.predictor_cache:
        predictor = fit.part.build_predictor(_build_outcome_view(fit) if options.is_outcome else fit, options)
        fit.predictor_cache[options] = RowPredictor(_build_recipe(fit, options), predictor, fit.spec.bounds)
    return fit.predictor_cache[options]


def _build_recipe(fit: FittedModel, options: PredictionOptions) -> Recipe:
    recipe = fit.recipe.prediction_recipe
    if options.population:
        effects = tuple(replace(effect, group=Factor(())) for effect in recipe.random_effects)
        recipe = replace(recipe, random_effects=effects)
    if options.weight_column:
        recipe = replace(recipe, passthrough_columns=(options.weight_column,))
    variance = fit.residual_variance if options.needs_variance else None
    if variance and variance.log_variance and fit.recipe.variance_design:
        recipe = replace(recipe, variance_design=fit.recipe.variance_design)
    return recipe


def _attach_weights(fit: FittedModel, source: Source, weights: Any) -> tuple[Source, str | None]:
    """Return the source, and its column of new row weights if it has one."""
    if weights is None:
        name = find_weight_column(fit, source.names)
    elif not (fit.recipe.trials or fit.recipe.weights):
        raise LeastwiseError(t"This fit has no row weights, so {Option('weights')} does not apply to new rows.")
    elif isinstance(weights, str):
        name = weights
    else:
        if isinstance(weights, Real) and isinstance(source, MemorySource):
            weights = np.full(len(source), weights)
        source = source.with_column(name := source.make_unique_name("(weights)"), weights)
    if name is not None:
        require_numeric_column(name, source, "Weights must be numbers")
    return source, name
