"""The panel's intervals, as lookup tables of `predict_intervals`.

The covariance matrix can be far larger than a report. The squared half-width is a quadratic form of the design row, so
in an additive model it is a sum of functions of at most two inputs: one table for each input and one for each pair.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from leastwise.families.links import LOG, LOGIT
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.new_data import map_rows
from leastwise.models.prediction import predict_intervals
from leastwise.plot_data.what_if.inputs import PanelInputs
from leastwise.serialization.scoring.expression import Value
from leastwise.serialization.scoring.functions import (
    INVERSE_LINKS,
    compute_exp,
    compute_log,
    compute_sqrt,
    divide_values,
)
from leastwise.serialization.scoring.prediction import clip_to_bounds, invert_transform

# The indices of some controls, a grid for each, and the values on it, shape (*grid sizes, outputs).
type WidthTable = tuple[tuple[int, ...], list[np.ndarray], np.ndarray]

_GRID_SIZES = frozendict({1: 33, 2: 9})  # by the number of inputs of a table


@dataclass(frozen=True, eq=False)
class IntervalModel:
    """An interval is symmetric on some scale. Its *width term* is the square or the logarithm of its half-width."""

    fit: FittedModel

    @property
    def kind(self) -> str | None:
        """The quantiles of a count are steps, which a sum of tables cannot follow."""
        if self.fit.family.has_additive_errors and not self.fit.spec.is_robust:
            return "prediction"
        return None if self.fit.estimate.covariance is None else "confidence"

    @property
    def _is_centred_on_eta(self) -> bool:
        family = self.fit.family
        return family.has_additive_errors or not (self.fit.recipe.random_effects or family.predictor_count > 1)

    @property
    def _is_logarithmic(self) -> bool:
        variance = self.fit.residual_variance
        return not self._is_centred_on_eta or bool(variance and variance.log_variance)

    def build_limits(self, eta: Value, mean: Value, width_term: Value) -> list[Value]:
        fit, link = self.fit, self.fit.family.link
        margin = compute_exp(width_term) if self._is_logarithmic else compute_sqrt(width_term)
        if not self._is_centred_on_eta:
            link, eta = (LOG, compute_log(mean)) if link == LOG else (LOGIT, compute_log(divide_values(mean, 1 - mean)))
        limits = (INVERSE_LINKS[link.name](limit) for limit in (eta - margin, eta + margin))
        return [clip_to_bounds(fit, invert_transform(fit.response_transform, limit)) for limit in limits]

    def predict_intervals(self, rows: Mapping[str, Any], is_bounded: bool = True) -> np.ndarray:
        """Return the low and high limits at the typical row weight, shape (2, n, outputs)."""
        fit, variance = self.fit, self.fit.residual_variance
        weights = variance.harmonic_mean_weight if variance and fit.recipe.weights else None
        if not is_bounded and fit.spec.bounds:
            fit = fit.build_view(spec=replace(fit.spec, bounds=None))
        assert self.kind is not None
        table = predict_intervals(fit, rows, self.kind, 0.95, weights)
        output_count = len(fit.classes) if fit.family.predictor_count > 1 else 1
        return np.array([table["low"], table["high"]]).reshape(2, -1, output_count)

    def _compute_width_terms(self, rows: Mapping[str, Any]) -> np.ndarray:
        fit, limits = self.fit, self.predict_intervals(rows, is_bounded=False)
        with np.errstate(all="ignore"):
            low, high = self._get_scale()(limits)
            margins = (high - low) / 2
            if self._is_centred_on_eta:  # one limit may be clipped at 0, or round to 1
                eta = map_rows(fit.recipe.prediction_recipe, fit.open_new_data(rows), fit.linear_predictor.predict, 1)
                margins = np.where(fit.family.has_additive_errors | (eta < 0), high - eta, eta - low)
            terms = np.log(margins) if self._is_logarithmic else margins**2
        return np.where(np.isfinite(terms), terms, np.nan)

    def _get_scale(self) -> Callable[[np.ndarray], np.ndarray]:
        transform, link = self.fit.response_transform, self.fit.family.link
        if transform.rate:
            return lambda values: np.log(values + transform.offset) / transform.rate
        if transform.is_sqrt:
            return np.sqrt
        return link.apply if self._is_centred_on_eta or link == LOG else LOGIT.apply

    def build_tables(self, inputs: PanelInputs) -> list[WidthTable]:
        """Return tables whose sum is the width term of each output."""
        adjustable = inputs.adjustable
        subsets = [subset for size in range(3) for subset in combinations(range(len(adjustable)), size)]
        grids = [[adjustable[index].build_grid(_GRID_SIZES[len(subset)]) for index in subset] for subset in subsets]
        edges = np.cumsum([0, *(np.prod(list(map(len, axes)), dtype=int) for axes in grids)])
        positions = {control.name: np.full(edges[-1], float(control.start)) for control in adjustable}
        for subset, axes, start, stop in zip(subsets, grids, edges, edges[1:], strict=False):
            for index, values in zip(subset, np.meshgrid(*axes, indexing="ij"), strict=True):
                positions[adjustable[index].name][start:stop] = values.ravel()
        terms, tables = self._compute_width_terms(inputs.build_rows(positions, edges[-1])), []
        for subset, axes, values in zip(subsets, grids, np.split(terms, edges[1:-1]), strict=True):
            values = values.reshape(*map(len, axes), -1)
            for axis, (index, grid) in enumerate(zip(subset, axes, strict=True)):
                values = values - values.take([np.searchsorted(grid, adjustable[index].start)], axis)
            tables.append((subset, axes, values))
        return tables
