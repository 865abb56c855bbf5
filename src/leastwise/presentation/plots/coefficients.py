"""Plots of coefficients with their intervals: of one fit, of several fits, and of a mixed model's random effects."""

from collections.abc import Sequence
from math import isnan, nan
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from leastwise.data.progress import show_progress
from leastwise.design.statistics import compute_column_statistics
from leastwise.effects.linear_summaries import compute_linear_summaries
from leastwise.effects.scale import ResponseScale
from leastwise.errors import LeastwiseError, Option, require_choice
from leastwise.formatting import format_count, format_fixed, format_percent
from leastwise.models.core.fit import FittedModel, require_fit
from leastwise.models.mixed.tables import compute_random_effects
from leastwise.models.penalised.fit import PenaltyPart
from leastwise.models.term_tests import compute_design_table
from leastwise.presentation.estimators import format_title
from leastwise.presentation.explanations.scales import build_scale_labels
from leastwise.presentation.plots import marks, style
from leastwise.presentation.plots.axes import set_y_categories
from leastwise.presentation.plots.style import BLUE, GREY, label_axes, plot_function, prepare_list_axes
from leastwise.presentation.statistics import get_displayed_statistics

_MAX_FITS = 12
_MAX_LABELLED_LEVELS = 40
_LINES_PER_INCH = 8.5
_SUMMARY_NOTE = " A curve is shown as its best-fitting slope."
_INTERVAL_COLUMNS = ("estimate", "conf_low", "conf_high")


@plot_function
def weights(
    fit: FittedModel, *, level: float = 0.95, standardize: bool = False, top: int = 30, ax: Axes | None = None
) -> Figure:
    """Each coefficient but the intercept, with its confidence interval. A hollow marker's interval includes zero.

    Args:
        fit: Any fit.
        level: The confidence level of the intervals.
        standardize: Multiply each coefficient by its column's standard deviation, so that they are comparable.
        top: The number of coefficients to show: those with the largest |t|, or standardised value after a penalty.
        ax: The axes to draw on.
    """
    table = _compute_table(fit, level)
    indices = _select_largest(fit, table, top)
    estimate, low, high = _compute_intervals(fit, table, indices, standardize)
    marks.draw_reference_line(ax := prepare_list_axes(ax, len(indices)), x=0)
    has_no_error = np.isnan(low) & (fit.estimate.covariance is not None)
    includes_zero = (low <= 0) & (high >= 0) | (estimate == 0) | has_no_error
    for mask, colour, fill in ((~includes_zero, BLUE, BLUE), (includes_zero, GREY, "white")):
        marks.draw_intervals(ax, np.flatnonzero(mask), estimate[mask], (low[mask], high[mask]), colour, mfc=fill)
    for position in np.flatnonzero(np.isnan(estimate)).tolist():
        marks.draw_point_label(ax, "not estimable", 0, position, colour=GREY)
    for position in np.flatnonzero(has_no_error & ~np.isnan(estimate)).tolist():
        marks.draw_point_label(ax, "no standard error", estimate[position], position, colour=GREY)
    set_y_categories(ax, [table["term"][index] for index in indices])
    note = f"Lines are {format_percent(level, 6)} intervals; hollow where they include zero."
    note = note if np.isfinite(low).any() else "This model has no valid intervals."
    note += _SUMMARY_NOTE * ("column_sd" in table)
    total = len(table["slope_indices"])
    title = "Coefficients" if len(indices) == total else f"The {len(indices):,} strongest of {total:,} coefficients"
    x_label = f"{_format_scale(fit)} per {'standard deviation' if standardize else 'unit'} of the term"
    return label_axes(ax, title, x_label, note=note)


@show_progress("Plotting")
def coefficients(
    *fits: FittedModel,
    names: Sequence[str] | None = None,
    level: float = 0.95,
    standardize: bool = False,
    top: int = 20,
    ax: Axes | None = None,
) -> Figure:
    """The coefficients of several fits side by side, with each fit's R² (or AUC) in the legend. See `weights`."""
    labels = _build_legend_labels(fits, names)
    tables = [_compute_table(fit, level) for fit in fits]
    pairs = list(zip(fits, tables, strict=True))
    terms = list(
        dict.fromkeys(table["term"][index] for fit, table in pairs for index in _select_largest(fit, table, top))
    )
    ax = prepare_list_axes(ax, round(len(terms) * max(1, 0.4 * len(fits)) + 0.7 * len(fits)))
    marks.draw_reference_line(ax, x=0)
    handles = []
    for fit_index, (fit, table) in enumerate(pairs):
        term_indices = {term: index for index, term in enumerate(table["term"])}
        indices = np.array([term_indices[term] for term in terms if term in term_indices])
        estimate, *limits = _compute_intervals(fit, table, indices, standardize)
        positions = np.flatnonzero([term in term_indices for term in terms]) + style.compute_dodge(fit_index, len(fits))
        colour, marker, _ = style.get_series_style(fit_index)
        handles.append(marks.draw_intervals(ax, positions, estimate, limits, colour, marker=marker, size=4.5))
    for position in range(1, len(terms), 2):
        ax.axhspan(position - 0.5, position + 0.5, color=GREY, alpha=0.06, linewidth=0)
    set_y_categories(ax, terms)
    style.add_legend(ax, list(zip(handles, labels, strict=True)), "below")
    note = f"Lines are {format_percent(level, 6)} intervals, where a model has them."
    if len({(_format_scale(fit), fit.statistics["n"]) for fit in fits}) > 1:
        note = "The fits differ in their rows or response: compare with care."
    note += _SUMMARY_NOTE * any("column_sd" in table for table in tables)
    is_truncated = any(len(table["slope_indices"]) > top for table in tables)
    title = f"The strongest {top} coefficients of each fit" if is_truncated else "Coefficients of each fit"
    return label_axes(ax, title, "Coefficient" + " per standard deviation" * standardize, note=note)


@plot_function
def group_effects(
    fit: FittedModel, group: str | None = None, term: str | None = None, *, level: float = 0.95, ax: Axes | None = None
) -> Figure:
    """The random effect of each group in a mixed model, in descending order, with its interval.

    `group` and `term` choose among several; by default the first grouping factor and its first effect.
    """
    if not fit.recipe.random_effects:
        raise LeastwiseError(
            f"This fit ({format_title(fit)}) has no random effects. Fit lw.mixed('y ~ x + (1 | g)', data)."
        )
    table = {name: np.asarray(values) for name, values in compute_random_effects(fit, level).items()}
    table = _filter_table(_filter_table(table, "group", group), "term", term)
    order = np.argsort(-table["estimate"], kind="stable")
    estimate, low, high = (table[name][order] for name in _INTERVAL_COLUMNS)
    title, effect_label = f"Effects of {table['group'][0]}", f"{table['term'][0]}: departure from the population"
    note = f"With {format_percent(level, 6)} intervals. Small groups are drawn towards zero."
    max_lines = _LINES_PER_INCH * ax.bbox.height / ax.figure.dpi if isinstance(ax, Axes) else _MAX_LABELLED_LEVELS
    if len(order) <= max_lines:
        marks.draw_reference_line(ax := prepare_list_axes(ax, round(0.8 * len(order))), x=0)
        marks.draw_intervals(ax, np.arange(len(order)), estimate, (low, high), BLUE, size=4.5)
        set_y_categories(ax, table["level"][order].tolist())
        return label_axes(ax, title, effect_label, note=note)
    ranks = np.unique(np.linspace(0, len(order) - 1, 2000).astype(int))
    marks.draw_reference_line(ax := style.prepare_axes(ax))
    marks.draw_band(ax, ranks + 1, low[ranks], high[ranks], BLUE).set_rasterized(True)
    marks.draw_line(ax, ranks + 1, estimate[ranks], BLUE)
    return label_axes(ax, title, f"{format_count(len(order), 'level')}, highest first", effect_label, note)


def _filter_table(table: dict[str, np.ndarray], column: str, value: str | None) -> dict[str, np.ndarray]:
    """Return the rows in which `column` equals `value`, by default its first value."""
    value = str(table[column][0]) if value is None else value
    require_choice(column, value, dict.fromkeys(table[column].tolist()))
    mask = table[column] == value
    return {name: values[mask] for name, values in table.items()}


def _get_slope_indices(fit: FittedModel) -> np.ndarray:
    """Return the indices of all coefficients except each linear predictor's intercept and those of smooths."""
    design = fit.recipe.design
    is_slope = (np.arange(design.width) >= design.intercept) & ~design.is_smooth_column
    return np.flatnonzero(np.tile(is_slope, fit.family.predictor_count))


def _compute_table(fit: FittedModel, level: float) -> dict[str, Any]:
    """Return the coefficient table with its `slope_indices`; without any slope, that of the `shrink()` terms' lines."""
    if len(indices := _get_slope_indices(fit)) or not fit.recipe.design.has_smooths:
        return compute_design_table(fit, level) | {"slope_indices": indices}
    table = compute_linear_summaries(fit, level)
    return table | {"statistic": table["estimate"] * table["column_sd"], "slope_indices": np.arange(len(table["term"]))}


def _select_largest(fit: FittedModel, table: dict[str, Any], top: int) -> np.ndarray:
    """Return the sorted indices of the `top` slopes, by test statistic or else by standardised coefficient."""
    style.require_top(top)
    if not len(slopes := table["slope_indices"]):
        if fit.recipe.design.has_smooths:
            raise LeastwiseError("The fit has only smooth terms, which have curves. Plot them with lw.plot.effects.")
        raise LeastwiseError("The fit has only an intercept, so there are no coefficients to plot.")
    scores = table["statistic"]
    if np.isnan(scores).all():
        column_sds = fit.part.column_sds if isinstance(fit.part, PenaltyPart) else 1.0
        scores = table["estimate"] * np.resize(column_sds, len(scores))
    return np.sort(slopes[np.argsort(-np.nan_to_num(np.abs(scores[slopes])), kind="stable")[:top]])


def _compute_intervals(fit: FittedModel, table: dict[str, Any], indices: np.ndarray, standardize: bool) -> np.ndarray:
    """Return the estimates and confidence limits, shape (3, len(indices))."""
    intervals = np.array([table[name][indices] for name in _INTERVAL_COLUMNS])
    if not standardize:
        return intervals
    if "column_sd" in table:
        return intervals * table["column_sd"][indices]
    width, dataset = fit.recipe.design.width, fit.require_dataset("standardize=True")
    selection = (np.arange(width)[:, None] == indices % width) * 1.0
    return intervals * dataset.reduce(lambda rows: compute_column_statistics(rows.x.dot(selection))).sd


def _format_scale(fit: FittedModel) -> str:
    scale = ResponseScale.from_fit(fit)
    if scale.reference_class:
        return f"log-odds against {scale.reference_class}"
    if scale.event and scale.is_odds:
        return f"log-odds of {scale.response.label} = {scale.event}"
    return build_scale_labels(scale).linear


def _build_legend_labels(fits: Sequence[FittedModel], names: Sequence[str] | None) -> list[str]:
    """Validate the arguments of `coefficients`, and return each fit's name with its score."""
    if not 1 <= len(fits) <= _MAX_FITS:
        raise LeastwiseError(f"Pass from 1 to {_MAX_FITS} fits, as in lw.plot.coefficients(first, second).")
    for fit in fits:
        require_fit(fit, "A coefficient plot")
    labels = [format_title(fit) for fit in fits] if names is None else list(names)
    if isinstance(names, str) or len(labels) != len(fits):
        raise LeastwiseError(t"{Option('names')} must be a list with one name for each of the {len(fits)} fits.")
    if names is None and len(set(labels)) < len(labels):
        labels = [f"({number}) {label}" for number, label in enumerate(labels, 1)]
    return [f"{label}{_format_score(fit)}" for label, fit in zip(labels, fits, strict=True)]


def _format_score(fit: FittedModel) -> str:
    statistics = get_displayed_statistics(fit)
    for name, label in (("marginal_r2", "marginal R²"), ("r2", "R²"), ("auc", "AUC")):
        if not isnan(statistics.get(name, nan)):
            return f": {label} = {format_fixed(statistics[name], 3)}"
    return ""
