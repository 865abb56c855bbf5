"""The size and shape of a feature's partial effect, and its effect over a step inside the data."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from leastwise.analysis.feature_tests import SIGNIFICANCE
from leastwise.analysis.findings.adjustment import Moderator
from leastwise.analysis.findings.components import INTERACTING_WIDTH, FeatureTest
from leastwise.analysis.findings.records import Condition, Finding, Shape, StepEffect
from leastwise.analysis.findings.variables import Variable
from leastwise.data.columns import ColumnKind
from leastwise.effects.features import Value
from leastwise.formatting import count_decimals
from leastwise.inference.estimate import compute_critical_value

_MAX_TERM_P_VALUE = 0.005  # for a curve or an interaction to be described
_QUANTILES = [0.05, 0.15, 0.25, 0.375, 0.5, 0.625, 0.75, 0.85, 0.95]
_MIN_REVERSAL_SHARE = 0.2  # of a curve's range; a smaller reversal is approximation error
_MIN_SHRINKAGE = 0.5  # of the importance of a feature whose test rejects
_MIN_LEVEL_ROWS = 5  # for a level's effect to be described


def describe_test(test: FeatureTest) -> Finding:
    """Return the finding with its unadjusted p-value."""
    variable, response = test.basis.variable, test.model.layout.response
    finding = Finding((variable.name,), variable.kind, test.p_value, is_collinear=test.is_collinear)
    if not test.components:
        return finding
    is_rejected = test.p_value < SIGNIFICANCE
    best = min(test.components, key=lambda component: component.p_value / component.weight)
    terms = [c for c in test.components if is_rejected and (c is best or c.p_value < _MAX_TERM_P_VALUE)]
    curve = max((c for c in terms if c.curve_width > 1), key=lambda c: c.curve_width, default=None)
    moderator = next((c.moderator for c in terms if c.moderator), None)
    width = max(curve.curve_width, test.model.curve_width) if curve else 1
    has_seasons = any(component.is_seasonal for component in terms)
    effect = _PartialEffect(test, test.basis.list_indices(width), moderator, has_seasons)
    event = response.events[effect.response_index] if response.events else ""
    finding = replace(finding, importance=effect.compute_importance(is_rejected), event=event)
    if not is_rejected:
        return finding
    shape, steps = effect.describe_levels() if variable.levels else effect.describe_curve()
    if moderator and not steps:
        shape, steps = "interaction", effect.describe_interaction(moderator)
    shape = "seasonal" if has_seasons and not steps else shape
    return replace(finding, shape=shape, steps=steps, moderator=moderator.basis.name if moderator else None)


class _PartialEffect:
    """The fit of a feature's basis columns `indices`, its interaction with `moderator`, and any seasons."""

    def __init__(self, test: FeatureTest, indices: list[int], moderator: Moderator | None, has_seasons: bool) -> None:
        model, basis, variable = test.model, test.basis, test.basis.variable
        self.model, self.basis, self.indices, self.response = model, basis, indices, model.layout.response
        self.interacting_width = min(basis.main_width, INTERACTING_WIDTH) if moderator else 0
        columns = self._build_rows(basis.columns, moderator.values if moderator else 0.0)
        columns = np.hstack([columns, model.seasons]) if has_seasons and model.seasons is not None else columns
        is_main = columns.shape[1] == basis.main_width
        directions = test.main_directions if is_main else test.residualise(model.transform(columns))
        scores = directions.T @ (test.partial_model.residuals * self.response.scales)
        self.response_index = int(np.sum(scores**2, axis=0).argmax())  # the class whose probability changes most
        self.scale = float(self.response.scales[self.response_index])
        self.fit = test.partial_model.fit_columns(directions, self.response_index)
        is_described = ~variable.is_missing
        if variable.levels and variable.counts.max() >= _MIN_LEVEL_ROWS:
            is_described = np.isin(variable.values, variable.distinct[variable.counts >= _MIN_LEVEL_ROWS])
        self.columns = columns[is_described]
        self.row_effects = self.fit.compute_effects(self.columns) * self.scale

    def _build_rows(self, basis_rows: np.ndarray, moderator_values: np.ndarray | float) -> np.ndarray:
        """Return the effect's columns apart from the seasons. A moderator's mean is 0."""
        products = basis_rows[:, : self.interacting_width] * np.reshape(moderator_values, (-1, 1))
        return np.hstack([basis_rows[:, self.indices], products])

    def _convert_effects(self, effects: np.ndarray, row_effects: np.ndarray) -> np.ndarray:
        """Map effects on the scale of the tests to the target's units, up to a constant.

        The exponential would magnify a few imprecise effects, so none may exceed the target's own extremes.
        """
        if self.response.log_mean is None:
            return effects
        limit, centre = np.ptp(self.response.values) * self.scale, np.median(row_effects)
        ratios, row_ratios = (np.exp((e - centre).clip(-limit, limit)) for e in (effects, row_effects))
        return self.response.log_mean * ratios / row_ratios.mean()

    def compute_importance(self, is_rejected: bool) -> float:
        """Return the standard deviation of the effect over the rows, less the part that sampling error adds.

        It is at most the target's standard deviation, and positive if the test `is_rejected`.
        """
        response, variable = self.response, self.basis.variable
        if is_rejected and self.model.serial_filter and variable is self.model.layout.time:
            effects = self.model.compute_time_effects()[:, self.response_index] * self.scale
        else:
            effects = self.row_effects
            errors = self.fit.compute_standard_errors(self.columns - self.columns.mean(axis=0)) * self.scale
            signal_share = max(1 - np.mean(errors**2) / (effects.var() + 1e-300), 0)
            effects = effects * max(signal_share**0.5, _MIN_SHRINKAGE * is_rejected)
        if response.log_mean is None or not effects.any():
            return min(float(effects.std()), self.scale)
        if not variable.levels and len(variable.distinct) > 20:
            effects = effects.clip(*np.quantile(effects, [0.01, 0.99]))
        target_sd = self._convert_effects(*[response.values[:, 0] * self.scale] * 2).std()
        return float(min(self._convert_effects(effects, effects).std(), target_sd))

    def _list_points(self, probabilities: list[float]) -> list[Value]:
        """Return the levels, or rounded quantiles."""
        if (variable := self.basis.variable).levels:
            return [variable.get_level(index) for index in range(len(variable.distinct))]
        return list(_round_quantiles(variable, probabilities).tolist())

    def _estimate_steps(
        self, values: list[Value], pairs: list[tuple[int, int]], comparison_count: int = 1, moderator_value: float = 0.0
    ) -> list[StepEffect]:
        """Return the effect between each of `pairs` of indices into the `values` that `_list_points` gave."""
        basis, fit, (starts, ends) = self.basis, self.fit, np.transpose(pairs)
        basis_rows = basis.table if basis.variable.levels else basis.evaluate(np.array(values))
        rows = self._build_rows(basis_rows, moderator_value) * self.scale
        critical = compute_critical_value(1 - SIGNIFICANCE / comparison_count, fit.df)
        margins = np.outer(fit.compute_standard_errors(rows[ends] - rows[starts]), [0, -1, 1]) * critical
        effects = fit.compute_effects(rows)[:, None]
        after, before = (self._convert_effects(e, self.row_effects) for e in (effects[ends] + margins, effects[starts]))
        intervals = (after - before).clip(-1, 1) if self.response.events else after - before
        return [StepEffect(values[a], values[b], *row) for (a, b), row in zip(pairs, intervals.tolist(), strict=True)]

    def _list_level_pairs(self) -> list[tuple[int, int]]:
        counts = self.basis.variable.counts
        reference = int(counts.argmax()) if len(counts) > 2 else 0
        pairs = [(reference, index) for index in range(len(counts)) if index != reference]
        return [pair for pair in pairs if counts[pair[1]] >= _MIN_LEVEL_ROWS] or pairs

    def describe_levels(self) -> tuple[Shape, tuple[StepEffect, ...]]:
        """Return the two clearest differences from the most frequent level, with simultaneous intervals."""
        steps = self._estimate_steps(self._list_points([]), pairs := self._list_level_pairs(), len(pairs))
        return "levels", tuple(sorted((step for step in steps if step.margin > 0), key=lambda step: -step.margin)[:2])

    def describe_curve(self) -> tuple[Shape, tuple[StepEffect, ...]]:
        """Return the steps to and from a turning point, or else the step between the quartiles."""
        values = self._list_points(_QUANTILES)
        steps = self._estimate_steps(values, list(combinations(range(len(values)), 2)))
        min_size = _MIN_REVERSAL_SHARE * max(abs(step.estimate) for step in steps)
        significant = [step for step in steps if step.margin > 0 and abs(step.estimate) >= min_size]
        significant.sort(key=lambda step: -step.margin)
        rise, fall = (next((step for step in significant if step.estimate * sign > 0), None) for sign in (1, -1))
        if rise and fall:
            first, second = sorted((rise, fall), key=lambda step: float(step.start))
            earlier = [s.estimate * first.estimate for s in significant if float(s.end) <= float(first.start)]
            later = [s.estimate * second.estimate for s in significant if float(s.start) >= float(second.end)]
            has_more_turns = min(earlier + later, default=0) < 0
            return "irregular" if has_more_turns else "peak" if first is rise else "trough", (first, second)
        if (strongest := rise or fall) is None:
            return "irregular", ()
        (central,) = self._estimate_steps(self._list_points([0.25, 0.75]), [(0, -1)])
        is_typical = central.margin > 0 and central.estimate * strongest.estimate > 0
        return "increasing" if rise else "decreasing", (central if is_typical else strongest,)

    def describe_interaction(self, moderator: Moderator) -> tuple[StepEffect, ...]:
        """Return the step whose effect differs most between two values of the moderator, at each of them."""
        values = self._list_points([0.25, 0.75])
        pairs = self._list_level_pairs() if self.basis.variable.levels else [(0, -1)]
        first, second = (
            [replace(step, condition=condition) for step in self._estimate_steps(values, pairs, moderator_value=value)]
            for condition, value in _list_conditions(moderator)
        )
        return max(zip(first, second, strict=True), key=lambda steps: abs(steps[0].estimate - steps[1].estimate))


def _list_conditions(moderator: Moderator) -> list[tuple[Condition, float]]:
    """Return two conditions on the moderator's feature, each with the moderator's value under it."""
    variable, column = moderator.basis.variable, moderator.basis.table[:, moderator.index]
    if not variable.levels:
        points = _round_quantiles(variable, [0.25, 0.75])[[0, -1]]
        values = moderator.basis.evaluate(points)[:, 0]
        return [(Condition(variable.name, float(p), variable.kind), v) for p, v in zip(points, values, strict=True)]
    level, other = (
        Condition(variable.name, variable.get_level(int(i)), variable.kind) for i in (column.argmax(), column.argmin())
    )
    return [(level, column.max()), (other if len(column) == 2 else replace(level, is_negated=True), column.min())]


def _round_quantiles(variable: Variable, probabilities: list[float]) -> np.ndarray:
    """Return two or more distinct values with few digits, inside the range, near the quantiles."""
    limits = variable.distinct[[0, -1]]
    choices = (variable.compute_quantiles(probabilities), variable.compute_quantiles([0.05, 0.95]), limits)
    points = next(np.unique(choice) for choice in choices if np.ptp(choice) > 0)
    if len(variable.distinct) <= 20 or variable.kind is ColumnKind.DATE:
        return points
    return np.unique(points.round(count_decimals(np.ptp(points) / 10)).clip(*limits))
