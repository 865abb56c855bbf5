"""What the time and unit columns add to the model."""

from dataclasses import dataclass, replace

import numpy as np

from leastwise.analysis.preparation import Preparation
from leastwise.analysis.task import Task, encode_classes
from leastwise.analysis.time.axis import TimeAxis, build_time_axis
from leastwise.analysis.time.seasons import detect_seasons, generate_season_terms
from leastwise.design.formula import Formula
from leastwise.design.syntax import Call, Constant, Name, Node, build_call
from leastwise.design.variables import NumericVariable
from leastwise.inference.covariance import CovarianceSpec
from leastwise.models.core.spec import ModelSpec
from leastwise.notices import Notice

_MAX_TESTED_CLASSES = 3


@dataclass(frozen=True)
class TimeStructure:
    terms: tuple[Node, ...] = ()  # part of every candidate model, the plain one included
    replaced_columns: frozenset[str] = frozenset()  # features that `terms` model instead
    covariance: CovarianceSpec | None = None  # for dependence that no term models
    order: str | None = None  # the time column that `covariance` needs
    remedies: tuple[tuple[Notice, Notice], ...] = ()  # each change to the model, and its reason
    axis: TimeAxis | None = None  # of the trend, if there is one
    units: tuple[str, ...] = ()  # the columns of groups that are features, which new rows may omit

    def finalize_spec(self, spec: ModelSpec) -> ModelSpec:
        if self.axis is not None:
            spec = replace(spec, formula=_substitute_trend(spec.formula, self.axis))
        names = {node.name for _, term in spec.formula.right for node in term.walk() if isinstance(node, Name)}
        spec = replace(spec, optional_columns=tuple(unit for unit in self.units if unit in names))
        return spec if self.covariance is None else replace(spec, covariance=self.covariance, order=self.order)


def _substitute_trend(formula: Formula, axis: TimeAxis) -> Formula:
    """`trend()` fits the training rows as `shrink()` does, so it replaces the time's term only after the selection."""
    terms, options = [], None
    for _, term in formula.right:
        match term:
            case Call("shrink", ((None, operand), *rest)) if operand == axis.node and all(key for key, _ in rest):
                options = {key: value for key, value in rest if key}
            case _ if term == axis.node:
                options = {"k": Constant(2.0)}
            case _:
                terms.append(term)
    if options is None:
        return formula
    trend = build_call("trend", axis.node, *filter(None, [axis.unit]), **options)
    return Formula.from_terms(formula.response, [trend, *terms])


def build_time_structure(preparation: Preparation, task: Task) -> TimeStructure:
    """Return the structure for the training rows `task`, which in validation are a part of `preparation.task`."""
    structure, axis = _build_error_structure(preparation, task), build_time_axis(preparation, task)
    if axis is None or not preparation.has_intercept:
        return structure
    if task.family.is_categorical:
        responses = encode_classes(task.block.get_labels(task.target).codes, _MAX_TESTED_CLASSES)
    else:
        responses = [task.block.get_numbers(task.target)]
    seasons = max((detect_seasons(axis, y) for y in responses), key=len)
    has_weekdays = any(season.name == "weekly" for season in seasons)
    terms = [*generate_season_terms(axis, season, has_weekdays) for season in seasons]
    replaced = axis.redundant_columns
    if axis.has_subperiod:
        columns = NumericVariable(axis.node).columns if seasons else (axis.feature.name,)
        terms, replaced = [build_call("shrink", axis.node), *terms], replaced | set(columns)
    unit = next((node.name for node in axis.unit.walk() if isinstance(node, Name)), None) if axis.unit else None
    has_trend = len(responses) == 1  # three or more classes keep their latest level, which `shrink()` gives
    remedies = [(Notice("remedy_trend", {"unit": unit}), Notice("reason_forecast"))] * has_trend
    if names := tuple(season.name for season in reversed(seasons)):
        remedies.append((Notice("remedy_seasons", {"seasons": names}), Notice("reason_seasonal_target")))
    return replace(
        structure,
        terms=tuple(terms),
        replaced_columns=replaced,
        remedies=(*remedies, *structure.remedies),
        axis=axis if has_trend else None,
    )


def _build_error_structure(preparation: Preparation, task: Task) -> TimeStructure:
    if task.groups:
        units = tuple(feature.name for feature in preparation.features if feature.is_unit)
        reason = Notice("reason_grouped_rows", {"groups": task.groups})
        if units == task.groups:
            return TimeStructure(remedies=((Notice("remedy_unit_levels", {"groups": units}), reason),), units=units)
        remedy = Notice("remedy_clustered_errors", {"clusters": task.groups})
        covariance = CovarianceSpec.from_options(None, task.groups, None)
        return TimeStructure(covariance=covariance, remedies=((remedy, reason),), units=units)
    if task.order is None or not task.family.has_additive_errors:
        return TimeStructure()
    if len(np.unique(task.block.get_numbers(task.order))) < task.row_count:
        return TimeStructure()
    remedy, reason = Notice("remedy_hac_errors"), Notice("reason_ordered_rows")
    return TimeStructure(covariance=CovarianceSpec("HAC"), order=task.order, remedies=((remedy, reason),))
