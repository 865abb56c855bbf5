"""Each linear predictor of a fit, and the confidence interval of any linear combination of its coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.data.columns import format_level
from leastwise.effects.features import Feature, FeatureSet, Setting, Value
from leastwise.effects.scale import ResponseScale
from leastwise.errors import LeastwiseError, Option, require_choice
from leastwise.inference.estimand import Estimand
from leastwise.models.core.fit import FittedModel
from leastwise.models.estimands import evaluate_estimand


@dataclass(frozen=True, eq=False)
class Equation:
    """The linear predictor `index` of a fit. An interval array has estimates, lower and upper limits, shape (3, k)."""

    fit: FittedModel
    index: int
    level: float

    @cached_property
    def scale(self) -> ResponseScale:
        return ResponseScale.from_fit(self.fit, self.index)

    @property
    def design_coef(self) -> np.ndarray:
        return self._select_part(self.fit.estimate.design_coef)

    def estimate_prediction(self, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `estimate_combinations` for eta at one design row, shape (p,)."""
        return self.estimate_combinations(np.arange(0), np.empty((1, 0)), row - self.fit.basis.shift)

    def estimate_curve(
        self, features: FeatureSet, feature: Feature, values: Sequence[Value], setting: Setting
    ) -> np.ndarray:
        """Return the intervals of eta where `feature` takes each of `values`; NaN where it is not estimable."""
        row = (features.build_design_row(setting) if setting else features.typical_row).copy()
        row[features.list_columns(feature.term_indices)] = 0
        row -= self.fit.basis.shift
        columns, x = features.evaluate_terms(feature.term_indices, [{**setting, feature.name: v} for v in values])
        x, row[columns] = x + row[columns], 0  # shifted before any product, to keep the precision
        intervals, is_estimable = self.estimate_combinations(columns, x, row)
        return np.where(is_estimable, intervals, np.nan)

    def estimate_combinations(
        self, columns: np.ndarray, values: np.ndarray, common: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the intervals of k combinations of the coefficients, and the mask of those that are estimable.

        Each has a row of `values`, shape (k, len(columns)), at the shifted design `columns`, and `common` elsewhere.
        """
        basis, estimate = self.fit.basis, self.fit.estimate
        coef = basis.to_shifted_coef(self._select_part(estimate.coef))
        common, intervals = np.zeros(len(coef)) if common is None else common, np.full((3, len(values)), np.nan)
        intervals[0] = values @ coef[columns] + common @ coef
        if estimate.covariance is not None:  # then the design is narrow enough for dense rows
            shifted = np.repeat(common[:, None], len(values), axis=1)
            shifted[columns] = values.T
            jacobian = np.kron(np.eye(self.fit.family.predictor_count)[self.index], basis.transform_sums(shifted).T)
            is_undefined = self._select_part(np.isin(range(len(estimate.design_coef)), estimate.undefined_columns))
            extra_variance = np.where(shifted[is_undefined].any(axis=0), np.nan, 0)
            estimand = Estimand(intervals[0], jacobian, extra_variance=extra_variance, is_linear=True)
            table = evaluate_estimand(self.fit, estimand, self.level).columns
            intervals[1:] = table["conf_low"], table["conf_high"]
        violations = np.abs(values @ basis.null_space[columns] + common @ basis.null_space)
        return intervals, (violations <= 2 * basis.null_tolerance).all(axis=1) & ~np.isnan(intervals[0])

    def _select_part(self, stacked: np.ndarray) -> np.ndarray:
        return stacked.reshape(self.fit.family.predictor_count, -1)[self.index]


def build_equations(fit: FittedModel, level: float = 0.95) -> tuple[Equation, ...]:
    return tuple(Equation(fit, index, level) for index in range(fit.family.predictor_count))


def select_equation(equations: Sequence[Equation], event: Any) -> Equation:
    """Return the equation of the class `event`, or the first if `event` is None."""
    if event is None:
        return equations[0]
    by_event = {equation.scale.event: equation for equation in equations if equation.scale.event}
    if not by_event:
        raise LeastwiseError(t"{Option('event')} names a class, but the response of this fit is numeric. Remove it.")
    require_choice("event", format_level(event), by_event)
    return by_event[format_level(event)]
