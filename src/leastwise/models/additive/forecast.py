"""The forecast of a `trend()` term, from what the rest of the fit leaves of each unit's history."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.design.recipe import Rows
from leastwise.design.smooths.term import SmoothTerm
from leastwise.design.smooths.trend import Forecast, TrendTerm
from leastwise.design.syntax import Chain, Constant
from leastwise.design.terms import Design
from leastwise.errors import LeastwiseError
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.linear_predictor import LinearPredictor
from leastwise.solvers.arrays import compute_group_means
from leastwise.solvers.forecast.averaging import SeriesForecasts, SeriesSet, forecast_series

_FIRST_HORIZONS = (0.25, 1.0, 2.0)  # in steps; the others grow geometrically
_HORIZON_RATIO = 1.5
_MAX_HORIZON_SPANS = 8
_MIN_TIME_COUNT = 3
_MIN_WEIGHT = 1e-9
_CENTRING_SWEEPS = 5


def _fix_time(term: SmoothTerm, trend: TrendTerm, time: float) -> SmoothTerm:
    """Return `term` with the trend's time variable held at `time`."""
    expression = Chain((Chain((trend.time.expression, Constant(0.0)), ("*",)), Constant(time)), ("+",))
    fixed = replace(trend.time, expression=expression)
    return replace(term, variables=tuple(fixed if v.label == trend.time.label else v for v in term.variables))


def _list_time_curves(design: Design, trend: TrendTerm) -> list[tuple[SmoothTerm, range]]:
    """Return the terms of the time and the unit alone that are flat after the last time, and their columns."""
    labels = {variable.label for variable in trend.variables}
    return [
        (term, span)
        for term, span in zip(design.terms, design.spans, strict=True)
        if isinstance(term, SmoothTerm) and not term.options.cyclic and term.options.by is None
        if trend.time.label in (own := {variable.label for variable in term.variables}) and own <= labels
    ]


def _collect_deviations(
    predictor: LinearPredictor, trend: TrendTerm, curves: list[tuple[SmoothTerm, range]], rows: Rows
) -> list[np.ndarray]:
    """Return each row's unit, time, deviation and weight, and its working residual, shape (n, 5).

    The deviation is the working residual from the prediction for a row with the same features after the last time.
    """
    spline = trend.splines[0]
    assert spline is not None
    eta = predictor.compute_fitted(rows)
    _, scores, (curvatures,) = predictor.family.compute_derivatives(eta, rows.y)
    curvatures = np.maximum(curvatures * np.ones(len(rows)), _MIN_WEIGHT)
    deviations = (residuals := scores / curvatures).copy()
    for term, span in curves:
        for sign, variant in ((1, term), (-1, _fix_time(term, trend, spline.knots[-1]))):
            indices, values = variant.build_sparse_entries(rows.block)
            deviations += sign * (predictor.estimate.design_coef[span][indices] * values).sum(axis=1)
    units, times = trend.lookup_unit_codes(rows.block), trend.compute_times(rows.block)
    return [np.column_stack([units, times, deviations, rows.apply_weights(curvatures), residuals])]


@dataclass(frozen=True, eq=False)
class _Cells:
    """The weighted mean of the rows of each unit at each time, sorted by both. Each array has shape (cells,)."""

    units: np.ndarray
    periods: np.ndarray  # indices of the distinct times
    values: np.ndarray
    weights: np.ndarray

    def compute_period_means(self) -> np.ndarray:
        """Return the time effects of a two-way model, which units that enter or leave do not shift."""
        effects, units = np.zeros(self.periods.max() + 1), self.units - self.units.min()
        for _ in range(_CENTRING_SWEEPS):
            levels = compute_group_means(units, self.values - effects[self.periods], self.weights)
            effects = compute_group_means(self.periods, self.values - levels[units], self.weights)
        return effects

    def forecast(self, steps: np.ndarray, horizons: np.ndarray) -> SeriesForecasts:
        edges = np.append(np.unique(self.units, return_index=True)[1], len(self.units))
        observations = np.column_stack([steps[self.periods], self.values, self.weights / self.weights.mean()])
        return forecast_series(SeriesSet(edges, observations), horizons)


def _forecast_panel(cells: _Cells, level_count: int, steps: np.ndarray, horizons: np.ndarray) -> SeriesForecasts:
    """Forecast the common series, and each unit's difference from it. An unseen unit follows the common series."""
    effects = cells.compute_period_means()
    periods, weights = np.arange(len(steps)), np.bincount(cells.periods, cells.weights)
    common = _Cells(0 * periods, periods, effects, weights).forecast(steps, horizons)
    own = replace(cells, values=cells.values - effects[cells.periods]).forecast(steps, horizons)

    def add_units(shared: np.ndarray, values: np.ndarray) -> np.ndarray:
        table = np.repeat(values.mean(axis=0, keepdims=True), level_count + 1, axis=0)
        table[np.unique(cells.units)] = values
        return shared + table

    return SeriesForecasts(
        add_units(common.means, own.means),
        add_units(common.variances, own.variances),
        add_units(common.noise_variances, own.noise_variances),
    )


def _build_forecast(trend: TrendTerm, history: np.ndarray, has_additive_errors: bool) -> Forecast:
    units, row_times, deviations, weights, residuals = history[history[:, 3] > 0].T
    times, periods = np.unique(row_times, return_inverse=True)
    if len(times) < _MIN_TIME_COUNT:
        raise LeastwiseError(f"{trend.label} needs at least {_MIN_TIME_COUNT} different times, not {len(times)}.")
    step = float(np.median(np.diff(times)))
    steps, horizons = (times - times[-1]) / step, list(_FIRST_HORIZONS)
    while horizons[-1] < -_MAX_HORIZON_SPANS * steps[0]:
        horizons.append(horizons[-1] * _HORIZON_RATIO // 1)
    keys, codes = np.unique(units.astype(np.int64) * len(times) + periods, return_inverse=True)
    means = compute_group_means(codes, deviations, weights)
    cells = _Cells(keys // len(times), keys % len(times), means, np.bincount(codes, weights))
    if trend.unit is None:
        result = cells.forecast(steps, np.array(horizons))
    else:
        result = _forecast_panel(cells, len(trend.unit.levels), steps, np.array(horizons))
    noises = result.noise_variances + np.average((deviations - means[codes]) ** 2, weights=weights)
    residual_variance, noise = np.average(residuals**2, weights=weights), np.median(noises)
    ratio, excess = 1.0, np.zeros(len(noises))
    if has_additive_errors and residual_variance > 0:
        ratio = min(float(noise / residual_variance), 1.0)
        excess = np.maximum(noises - ratio * residual_variance, 0)
    tables = (np.pad(table, ((0, 0), (1, 0))) for table in (result.means, result.variances + excess[:, None]))
    return Forecast(times[-1] + step * np.array([0, *horizons]), next(tables), next(tables), ratio, step)


def attach_forecast(fit: FittedModel, trend: TrendTerm) -> FittedModel:
    """Return `fit` with the forecast of its term `trend`. No fitted value changes."""
    if fit.family.predictor_count > 1:
        raise LeastwiseError(f"{trend.label} cannot forecast three or more classes. Use shrink() or s() instead.")
    dataset, design, estimate = fit.require_dataset("The forecast"), fit.recipe.design, fit.estimate
    reducer = partial(_collect_deviations, fit.linear_predictor, trend, _list_time_curves(design, trend))
    forecast = _build_forecast(trend, np.concatenate(dataset.reduce(reducer)), fit.family.has_additive_errors)
    terms = tuple(replace(trend, forecast=forecast) if term is trend else term for term in design.terms)
    recipe = replace(fit.recipe, design=replace(design, terms=terms))
    column = design.spans[design.terms.index(trend)][-1]
    coef, design_coef = estimate.coef.copy(), estimate.design_coef.copy()
    coef[np.searchsorted(fit.basis.retained, column)] = design_coef[column] = 1
    estimate = replace(estimate, coef=coef, design_coef=design_coef)
    return replace(fit, recipe=recipe, estimate=estimate, dataset=replace(dataset, recipe=recipe))
