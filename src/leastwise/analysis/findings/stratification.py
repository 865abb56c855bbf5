"""Split the features into strata whose errors can be modelled.

Features that vary within groups are tested given the groups' fixed effects. The others are tested on the groups' means,
since the groups are their only independent observations. The periods of a panel are groups, and their means a series.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from leastwise.analysis.columns import MIN_GROUP_COUNT
from leastwise.analysis.findings.adjustment import AdjustmentModel, fit_full_model
from leastwise.analysis.findings.groups import Grouping, fit_group_effects
from leastwise.analysis.findings.layout import MIN_SERIES_LENGTH, DataLayout
from leastwise.analysis.findings.variables import Variable


def fit_strata(layout: DataLayout) -> list[AdjustmentModel]:
    """Return the model of the rows, and then those of the groups' means."""
    groupings = sorted(layout.groupings, key=lambda grouping: -grouping.count)
    variables = [variable for variable in layout.modelled_variables if len(variable.distinct) > 1]
    assigned = {
        v.name: grouping for grouping in groupings for v in variables if grouping.is_constant(v)
    }  # the coarsest
    rows = fit_full_model(_build_row_stratum(layout, assigned))
    return [rows, *map(fit_full_model, _generate_group_strata(layout, assigned, rows) if assigned else ())]


def _build_row_stratum(layout: DataLayout, assigned: dict[str, Grouping]) -> DataLayout:
    """Return the stratum for the features that vary within every grouping."""
    variables = {v: replace(v, is_tested=False) if v.name in assigned else v for v in layout.modelled_variables}
    units, time, positions = layout.get_grouping(layout.unit_name), layout.time, None
    periods = layout.get_grouping(time.name) if time else None
    if time and units:
        if units.sizes.mean() >= MIN_SERIES_LENGTH:
            positions = np.arange(len(units.codes)) - np.searchsorted(units.codes, units.codes)
    elif time and not periods and len(time.distinct) >= MIN_SERIES_LENGTH:
        positions = np.arange(len(time.values))
    clusters = layout.clusters or _choose_clusters(layout.groupings)
    if units and units.count >= MIN_GROUP_COUNT and clusters and not units.is_nested_in(clusters):
        clusters = units
    elif positions is not None and clusters is not units:
        clusters = None
    trend = variables[time] if time and not periods else None
    return DataLayout(
        tuple(variables.values()), layout.response, layout.groupings, trend, clusters=clusters, positions=positions
    )


def _choose_clusters(groupings: Sequence[Grouping]) -> Grouping | None:
    return min((g for g in groupings if g.count >= MIN_GROUP_COUNT), key=lambda g: g.count, default=None)


def _generate_group_strata(
    layout: DataLayout, assigned: dict[str, Grouping], rows: AdjustmentModel
) -> Iterator[DataLayout]:
    """Yield a stratum of group means for each grouping that has features, net of the effects that `rows` estimates."""
    is_within = np.array([bool(names) and assigned.keys().isdisjoint(names) for names in rows.column_features])
    coef = rows.projection.solve(rows.y)[is_within] if rows.residual_df >= 1 else np.zeros((is_within.sum(), 1))
    adjusted = layout.response.values - rows.x[:, is_within] @ coef
    effects = dict(zip(layout.groupings, fit_group_effects(adjusted, layout.groupings)[1], strict=True))
    for grouping in dict.fromkeys(assigned.values()):
        others = [other for other in layout.groupings if other is not grouping]
        coarser = [other for other in others if grouping.is_nested_in(other)]
        crossed = [other for other in others if other not in coarser and not other.is_nested_in(grouping)]
        means = grouping.compute_means(adjusted - sum(effects[other][other.codes] for other in crossed))
        variables, optional = _aggregate_variables(layout, assigned, grouping, coarser)
        time = next((v for v in variables if layout.time and v.name == layout.time.name == grouping.name), None)
        first_rows = np.unique(grouping.codes, return_index=True)[1]
        clusters = _choose_clusters([Grouping(other.name, other.codes[first_rows]) for other in coarser])
        positions = np.arange(grouping.count) if time else None
        response = replace(layout.response, values=means)
        yield DataLayout(variables, response, time=time, clusters=clusters, positions=positions, optional=optional)


def _aggregate_variables(
    layout: DataLayout, assigned: dict[str, Grouping], grouping: Grouping, coarser: Sequence[Grouping]
) -> tuple[tuple[Variable, ...], frozenset[str]]:
    """Return the group-level variables, and the names of the means of the others if there are too many to require."""
    variables, means = [], []
    for variable in layout.modelled_variables:
        own, values = assigned.get(variable.name), grouping.aggregate_values(variable)
        if own is grouping or own in coarser:
            variables.append(replace(variable, values=values, is_tested=variable.is_tested and own is grouping))
        elif not (variable.levels or np.isnan(values).all()) and np.nanstd(values) > 1e-6 * np.nanstd(variable.values):
            means.append(replace(variable, values=values, is_tested=False))
    has_enough_groups = 6 * (len(variables) + len(means)) <= grouping.count
    return (*variables, *means), frozenset() if has_enough_groups else frozenset(variable.name for variable in means)
