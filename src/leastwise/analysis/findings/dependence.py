"""Detect the groups and panels that the columns imply."""

from dataclasses import replace

import numpy as np

from leastwise.analysis.columns import MIN_GROUP_COUNT, ColumnProfile
from leastwise.analysis.findings.adjustment import fit_simple_model
from leastwise.analysis.findings.groups import Grouping
from leastwise.analysis.findings.layout import MIN_SERIES_LENGTH, DataLayout
from leastwise.analysis.findings.projection import orthonormalise_columns, remove_span
from leastwise.analysis.findings.row_order import add_row_order
from leastwise.analysis.findings.variables import FeatureBasis, Variable

_MAX_DUMMY_LEVELS = 60  # a larger factor is absorbed
_MIN_NESTING_LEVELS = 4  # a feature that is nested in fewer levels is a near-duplicate of them
_MAX_LABEL_CURVE_WIDTH = 6
_MIN_CLUSTERS_PER_FEATURE = 25
_MAX_SCREENED_FEATURES = 30
_MIN_CLUSTERED_SHARE = 0.1  # of a feature's variance, between the values of a label


def detect_dependence(layout: DataLayout) -> DataLayout:
    """Add the groupings that the columns imply and, if the residuals are autocorrelated, the row order as a time."""
    layout = _detect_panel(layout)
    is_repeated = (time := layout.time) and _MIN_NESTING_LEVELS <= len(time.distinct) <= layout.row_count / 2
    if time and is_repeated and (len(time.distinct) >= MIN_GROUP_COUNT or _has_nested(layout, time)):
        layout = layout.add_grouping(time)
    for variable in layout.variables:
        if variable.levels and len(variable.distinct) > _MAX_DUMMY_LEVELS and not layout.get_grouping(variable.name):
            layout = layout.add_grouping(variable)
    if not layout.groupings and (label := _find_group_label(layout)):
        # A repeated measurement names no group that could confound, and fixed effects for so many would cost power.
        has_many = len(label.distinct) >= _MIN_CLUSTERS_PER_FEATURE * max(len(layout.variables), 4)
        if has_many and layout.time is None and (label.values % 1 > 0).any():
            return replace(layout, clusters=Grouping(label.name, label.codes))
        layout = layout.add_grouping(label)
    has_series = layout.time is not None and len(layout.time.distinct) >= MIN_SERIES_LENGTH
    return (layout if has_series or layout.groupings else add_row_order(layout)).sort_rows()


def _detect_panel(layout: DataLayout) -> DataLayout:
    """Find a repeated time that the task does not name, and a factor that has one row at each time."""
    row_count = layout.row_count
    named = [v for v in layout.variables if not v.levels and ColumnProfile(v.name, v.kind, v.is_missing).is_time]
    for time in [layout.time] if layout.time else named:
        if time.is_missing.any() or not MIN_GROUP_COUNT <= len(time.distinct) <= row_count / 1.5:
            continue
        factors = [v for v in layout.variables if v.levels and layout.unit_name is None]
        for unit in (v for v in factors if len(v.distinct) * len(time.distinct) < 2 * row_count):
            if len(np.unique(unit.codes * row_count + time.codes)) == row_count:
                return replace(layout.add_grouping(unit), time=time, unit_name=unit.name)
        if _has_nested(layout, time):
            return replace(layout, time=time)
    return layout


def _has_nested(layout: DataLayout, label: Variable) -> bool:
    """Return whether another variable is constant wherever `label` is, and is not a recoding of its levels."""
    grouping = Grouping(label.name, label.codes)
    others = (v for v in layout.variables if v is not label and 1 < len(v.distinct) <= grouping.count - bool(v.levels))
    # A variable with about one observed value in each group is constant there by chance.
    return any(v.counts.sum() >= 2 * grouping.count and grouping.is_constant(v, is_exact=True) for v in others)


def _find_group_label(layout: DataLayout) -> Variable | None:
    """Return a factor in which a feature is nested, or a repeated number whose rows share more than its curve."""
    residuals = None
    repeated = [v for v in layout.variables if _MIN_NESTING_LEVELS <= len(v.distinct) <= layout.row_count / 2]
    for variable in sorted(repeated, key=lambda v: (not v.levels, -len(v.distinct)))[:20]:
        grouping, has_nested = Grouping(variable.name, variable.codes), _has_nested(layout, variable)
        if variable.levels and has_nested:
            return variable
        if variable.levels or grouping.count < MIN_GROUP_COUNT:
            continue
        if has_nested or _has_clustered_feature(layout, variable):
            residuals = fit_simple_model(layout).residuals[:, 0] if residuals is None else residuals
            if grouping.compute_difference_test(residuals)[0] < 0.05:
                return variable
    return None


def _has_clustered_feature(layout: DataLayout, label: Variable) -> bool:
    """Return whether another variable differs between the values of `label`, far more than a curve in it explains."""
    grouping, basis = Grouping(label.name, label.codes), FeatureBasis.from_variable(label)
    curve = orthonormalise_columns(basis.columns[:, : min(grouping.count // 3, _MAX_LABEL_CURVE_WIDTH)])
    for other in [v for v in layout.variables if v is not label and len(v.distinct) > 1][:_MAX_SCREENED_FEATURES]:
        residuals = remove_span(np.nan_to_num(other.values - np.nanmean(other.values)), curve)
        p_value, deviation = grouping.compute_difference_test(residuals / np.nanstd(other.values))
        if p_value < 1e-4 and deviation**2 > _MIN_CLUSTERED_SHARE:
            return True
    return False
