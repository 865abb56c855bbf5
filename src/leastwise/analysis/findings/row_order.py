"""Decide whether the rows of a table without a time column are a series, or only sorted."""

from dataclasses import replace

import numpy as np
from scipy import special

from leastwise.analysis.findings.adjustment import fit_simple_model
from leastwise.analysis.findings.groups import Grouping
from leastwise.analysis.findings.layout import MIN_SERIES_LENGTH, DataLayout, StandardisedResponse
from leastwise.analysis.findings.projection import Projection
from leastwise.analysis.findings.variables import FeatureBasis, Variable
from leastwise.data.columns import ColumnKind
from leastwise.notices import Notice

_MIN_ROW_ORDER_Z = 3.0  # of the lag-one autocorrelation in a table without a time column
_MAX_BOUNDARY_SHARE = 0.3  # of the rows, at which a sort key changes its value
_TREND_WIDTH = 8
_CLOSE_PROXY_SHARE, _LOOSE_PROXY_SHARE = 0.3, 0.8  # of the variance of the positions, that the target leaves
_CLASS_PROXY_SHARE = 0.6
_MIN_REMAINING_RATIO = 0.7  # of that share, once the features are added


def add_row_order(layout: DataLayout) -> DataLayout:
    """Return `layout` with the row order as its time, if neighbouring errors are correlated."""
    if not _has_autocorrelated_rows(layout):
        return layout
    time = Variable("(order)", ColumnKind.NUMBER, np.arange(layout.row_count, dtype=float), is_tested=False)
    if _is_sorted_by_proxy(layout, time):
        return replace(layout, notices=(Notice("findings_sorted_rows"),))
    return replace(layout, variables=(*layout.variables, time), time=time, notices=(Notice("findings_row_order"),))


def _has_autocorrelated_rows(layout: DataLayout) -> bool:
    """Return whether neighbouring residuals are alike for another reason than a sort by the columns of the table."""
    if _is_sorted_by_target(layout):
        return False
    model = fit_simple_model(layout)
    # A sort by a feature turns the error in its curve into autocorrelation, so that feature gets its whole basis.
    for basis in (basis for basis in model.bases if _is_monotonic(np.diff(basis.variable.values))):
        is_repeated = len(basis.variable.distinct) <= len(model.x) / 4
        if is_repeated and not basis.variable.levels:
            model = replace(model, layout=replace(model.layout, groupings=(Grouping("", basis.variable.codes),)))
        else:
            model = model.add_columns(basis.columns, [(basis.name,)] * basis.width)
    return _is_autocorrelated(model.residuals)


def _is_autocorrelated(residuals: np.ndarray) -> bool:
    products = residuals[1:] * residuals[:-1]
    return bool((products.sum(axis=0) > _MIN_ROW_ORDER_Z * np.sqrt(np.sum(products**2, axis=0)) + 1e-6).any())


def _is_sorted_by_proxy(layout: DataLayout, order: Variable) -> bool:
    """Return whether the rows seem to be sorted by an absent column that tracks the target.

    Adjusting for such an order would remove the effects. Unlike in a series, the target is then independent around its
    trend, and the features say little more about a row's position than the target does.
    """
    y, row_count = layout.response.values, len(order.values)
    positions = special.ndtri((order.values + 0.5) / row_count)[:, None]
    curves = FeatureBasis.from_variable(order).columns[:, :_TREND_WIDTH]
    if _is_autocorrelated(Projection(np.column_stack([np.ones(row_count), positions, curves])).residualise(y)):
        return False
    targets = tuple(Variable(str(index), ColumnKind.NUMBER, column) for index, column in enumerate(y.T))
    alone, joint = (
        fit_simple_model(DataLayout(variables, StandardisedResponse.from_columns(positions)))
        for variables in (targets, (*targets, *layout.variables))
    )
    if (added_df := alone.residual_df - joint.residual_df) < 0.5 or joint.residual_df < MIN_SERIES_LENGTH:
        return False
    unexplained, remaining = (np.sum(model.residuals**2) / model.residual_df for model in (alone, joint))
    statistic = (unexplained * alone.residual_df / remaining - joint.residual_df) / added_df
    if layout.response.events and unexplained < _CLASS_PROXY_SHARE:  # the features refine what a coarse class says
        return True
    if unexplained < _CLOSE_PROXY_SHARE:
        return bool(remaining > _MIN_REMAINING_RATIO * unexplained)
    return bool(unexplained < _LOOSE_PROXY_SHARE and special.fdtrc(added_df, joint.residual_df, statistic) > 0.01)


def _is_sorted_by_target(layout: DataLayout) -> bool:
    """Return whether the target is sorted, in the whole table or within runs of equal feature values."""
    y = layout.response.values
    steps = np.diff(y, axis=0)
    if all(map(_is_monotonic, steps.T)):
        return True
    changes = (np.diff(variable.codes) != 0 for variable in layout.variables)
    is_boundary = np.zeros(len(steps), bool)
    for is_changed in sorted(changes, key=np.count_nonzero):
        if (is_boundary | is_changed).mean() <= _MAX_BOUNDARY_SHARE:
            is_boundary |= is_changed
    if y.shape[1] == 1:
        return _is_monotonic(steps[~is_boundary, 0])
    # The classes may be sorted in any order, so each pair of them is compared in its more frequent direction.
    codes, counts = y.argmax(axis=1), np.zeros((y.shape[1], y.shape[1]))
    transitions = codes[:-1][~is_boundary], codes[1:][~is_boundary]
    np.add.at(counts, transitions, 1 + 1e-9 * np.sign(np.subtract(*transitions)))  # ties go to one direction
    return _is_monotonic((counts - counts.T)[transitions])


def _is_monotonic(steps: np.ndarray) -> bool:
    """Return whether nearly all the nonzero `steps` have one sign."""
    counts = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(min(counts) <= 0.1 * max(counts) + 1)
