"""Plots of marginal means, contrasts and slopes, with one series for each group."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from leastwise.data.columns import ColumnKind
from leastwise.effects.features import Value
from leastwise.effects.marginal.averaging import Question
from leastwise.effects.marginal.options import Names, build_question, list_names
from leastwise.effects.marginal.questions import compute_contrasts, compute_means, compute_slopes
from leastwise.effects.scale import ResponseScale
from leastwise.errors import LeastwiseError, Option
from leastwise.formatting import format_percent
from leastwise.models.core.fit import FittedModel
from leastwise.models.estimands import EstimandTable
from leastwise.presentation.explanations.scales import build_scale_labels, format_mean_label
from leastwise.presentation.phrases import format_label
from leastwise.presentation.plots import marks, style
from leastwise.presentation.plots.axes import set_date_axis, set_x_categories, set_y_categories, to_date_coordinates
from leastwise.presentation.plots.style import plot_function

_CURVE_POINTS = 30
_MAX_SERIES = 12
_MAX_LINES = 200


@plot_function
def means(
    fit: FittedModel, feature: str | None = None, *, level: float = 0.95, ax: Axes | None = None, **options: Any
) -> Figure:
    """The mean at each level of a feature, or across its range. `options`, such as `by`, go to `estimate_means`."""
    question = build_question("A plot of means", fit, level, **options)
    name = _choose_feature(question, feature)
    if (column := question.features[name]).discrete_values or name in question.at:
        values = question.list_values(name)
    else:
        values = column.build_grid(_CURVE_POINTS).tolist()
        question = replace(question, at={**question.at, name: values})
    result = compute_means(question, name, level)
    ax = style.prepare_axes(ax)
    if column.discrete_values:
        _draw_series(ax, result, ["level"], np.arange(len(result.notices)) % len(values), "dodged")
        set_x_categories(ax, [column.format_value(value) for value in values])
    else:
        _draw_curves(ax, question, result, name, ["level"], np.resize(values, len(result.notices)))
    return style.label_axes(ax, f"Means by {name}", name, _format_outcome(question), _format_note(result, level))


@plot_function
def contrasts(
    fit: FittedModel,
    feature: str | None = None,
    *,
    comparison: str = "pairwise",
    measure: str = "difference",
    adjust: str | None = "auto",
    across: str | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
    **options: Any,
) -> Figure:
    """The comparisons of a feature's levels; for a continuous one, by default, of its mean ± 1 SD.

    The arguments, such as `by`, are those of `estimate_contrasts`.
    """
    question = build_question("A plot of contrasts", fit, level, **options)
    name = _choose_feature(question, feature)
    if not ((column := question.features[name]).discrete_values or name in question.at):
        statistics = column.require_statistics()
        values = [column.round_value(statistics.mean + sign * statistics.sd) for sign in (-1, 1)]
        question = replace(question, at={**question.at, name: values})
    result = compute_contrasts(question, name, level, comparison, measure, adjust, across)
    sign, null_value = ("/", 1) if measure == "ratio" else ("−", 0)
    pairs = zip(result.labels["level"], result.labels["reference"], strict=True)
    lines = [f"{format_label(first)} {sign} {format_label(second)}" for first, second in pairs]
    if across is not None:
        others = zip(lines, result.labels["across_level"], result.labels["across_reference"], strict=True)
        lines = [f"{line}: {format_label(first)} {sign} {format_label(second)}" for line, first, second in others]
    ax = _draw_list(ax, result, ["level", "reference", "across_level"], lines, null_value)
    note = _format_note(result, level, is_adjusted=adjust is not None and len(set(lines)) > 1)
    return style.label_axes(
        ax,
        f"Contrasts of {name}" + f" across {across}" * (across is not None),
        f"{measure} {'of' if measure == 'ratio' else 'in'} {_format_outcome(question)}",
        note=note,
    )


@plot_function
def slopes(
    fit: FittedModel, features: Names = None, *, level: float = 0.95, ax: Axes | None = None, **options: Any
) -> Figure:
    """The average slope of each feature, or a curve across a continuous feature that has several values in `at`.

    `options`, such as `by` and `at`, go to `estimate_slopes`.
    """
    question = build_question("A plot of slopes", fit, level, **options)
    result = compute_slopes(question, None if features is None else list_names(features), level)
    label, note = f"change in {_format_outcome(question)} per unit", _format_note(result, level)
    names = dict.fromkeys(result.labels["feature"])
    title = f"Average slope of {next(iter(names))}" if len(names) == 1 else "Average slopes"
    for name, values in question.at.items():
        if len(values) > 2 and name in result.labels and not (column := question.features[name]).discrete_values:
            x = np.array([column.parse_value(value) for value in result.labels[name]])
            marks.draw_reference_line(ax := style.prepare_axes(ax))
            _draw_curves(ax, question, result, name, [name], x)
            return style.label_axes(ax, title, name, label, note)
    return style.label_axes(_draw_list(ax, result, ["feature"], result.labels["feature"], 0), title, label, note=note)


@plot_function
def event_study(
    fit: FittedModel,
    feature: str | None = None,
    *,
    across: str | None = None,
    reference: Any = None,
    adjust: str | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
    **options: Any,
) -> Figure:
    """The effect in each period of the factor `feature` against the `reference` period, by default its first level.

    For `y ~ C(event_time, ref=-1) | unit + year`, name `event_time`. For `y ~ treated * C(year) | unit + year`, name
    `year` with `across="treated"`. The other arguments are those of `estimate_contrasts`, on the link scale by default.
    """
    question = build_question("An event study", fit, level, **{"scale": "link", **options})
    name = _choose_feature(question, feature)
    column, values = question.features[name], question.list_values(name)
    periods = values if name in question.at else _sort_periods(values)
    baseline = values[0] if reference is None else column.parse_value(reference)
    if baseline not in periods:
        raise LeastwiseError(t"{Option('reference', reference)} is not among the periods of {name!r}.")
    compared = [period for period in periods if period != baseline]
    question = replace(question, at={**question.at, name: [baseline, *compared]})
    result = compute_contrasts(question, name, level, "reference", "difference", adjust, across)
    ax, positions = style.prepare_axes(ax), {period: index for index, period in enumerate(periods)}
    marks.draw_reference_line(ax)
    marks.draw_reference_line(ax, x=positions[baseline], dashed=True)
    x = np.resize([positions[period] for period in compared], len(result.notices))
    _draw_series(ax, result, ["level", "reference"], x, "dodged")
    marks.draw_markers(ax, [positions[baseline]], [0], markerfacecolor="white", gid="reference")
    set_x_categories(ax, [column.format_value(period) for period in periods])
    note = f"Against {name} = {column.format_value(baseline)}. {_format_note(result, level, adjust is not None)}"
    title = f"Event study{_format_across_label(result, across)}"
    return style.label_axes(ax, title, name, f"difference in {_format_outcome(question)}", note)


def _sort_periods(levels: Sequence[Value]) -> list[Value]:
    """Return a factor's levels in time order, in which its reference level need not be the first."""
    try:
        return sorted(levels, key=float)
    except ValueError:  # text or ISO dates, unless an ordered category gave them another order
        return sorted(levels) if list(levels[1:]) == sorted(levels[1:]) else list(levels)


def _format_across_label(result: EstimandTable, across: str | None) -> str:
    if across is None:
        return ""
    levels = " or ".join(dict.fromkeys(map(format_label, result.labels["across_level"])))
    return f": {across} = {levels} against {format_label(result.labels['across_reference'][0])}"


def _choose_feature(question: Question, feature: str | None) -> str:
    """Return `feature`, or by default the first with levels, or else the first."""
    if feature is not None:
        return feature
    if not (names := [name for name in question.fit.recipe.design.columns if name not in question.by]):
        raise LeastwiseError("This fit has no feature to plot.")
    return next((name for name in names if len(question.features[name].discrete_values) > 1), names[0])


def _draw_curves(
    ax: Axes, question: Question, result: EstimandTable, name: str, axis: list[str], x: np.ndarray
) -> None:
    is_date = question.features[name].kind is ColumnKind.DATE
    _draw_series(ax, result, axis, to_date_coordinates(x) if is_date else x, "curve")
    if is_date:
        set_date_axis(ax)


def _draw_list(
    ax: Axes | None, result: EstimandTable, axis: list[str], lines: Sequence[str], null_value: float
) -> Axes:
    if len(lines) > _MAX_LINES:
        raise LeastwiseError(t"A plot shows at most {_MAX_LINES} estimates. Choose values with {Option('at')}.")
    positions = {line: index for index, line in enumerate(dict.fromkeys(lines))}
    ax = style.prepare_list_axes(ax, min(len(lines), 3 * len(positions)) + 2)
    marks.draw_reference_line(ax, x=null_value)
    _draw_series(ax, result, axis, np.array([positions[line] for line in lines]), "list")
    set_y_categories(ax, list(positions))
    return ax


def _draw_series(ax: Axes, result: EstimandTable, axis: list[str], positions: np.ndarray, layout: str) -> None:
    """Draw one series for each combination of the label columns that are not on the `axis`."""
    series, entries = _split_series(result.labels, axis, len(positions)), []
    for index, (label, rows) in enumerate(series.items()):
        rows.sort(key=positions.__getitem__)
        estimate, low, high = (result.columns[name][rows] for name in ("estimate", "conf_low", "conf_high"))
        (colour, marker, dashes), x = style.get_series_style(index), positions[rows]
        if layout == "curve" and len(rows) > 1:
            marks.draw_band(ax, x, low, high, colour, alpha=0.18)
            artist = marks.draw_line(ax, x, estimate, colour, linestyle=dashes)
        else:
            x, is_vertical = x + style.compute_dodge(index, len(series)) * 0.6 * (layout != "curve"), layout != "list"
            artist = marks.draw_intervals(ax, x, estimate, (low, high), colour, vertical=is_vertical, marker=marker)
        entries.append((artist, label))
    if len(series) > 1:
        style.add_legend(ax, entries, "beside")


def _split_series(labels: Mapping[str, Sequence[Any]], axis: list[str], row_count: int) -> dict[str, list[int]]:
    names = [name for name, values in labels.items() if name not in axis and len(set(values)) > 1]
    series: dict[str, list[int]] = {}
    for row in range(row_count):
        series.setdefault(", ".join(f"{name} = {format_label(labels[name][row])}" for name in names), []).append(row)
    if len(series) > _MAX_SERIES:
        raise LeastwiseError(t"A plot shows at most {_MAX_SERIES} series. Choose fewer with {Option('at')}.")
    return series


def _format_outcome(question: Question) -> str:
    if question.classes:
        return "probability" if question.scale == "response" else f"log-odds against {question.fit.classes[0]}"
    if question.scale == "response":
        return format_mean_label(question.fit)
    return build_scale_labels(replace(ResponseScale.from_fit(question.fit), offsets=())).linear


def _format_note(result: EstimandTable, level: float, is_adjusted: bool = False) -> str:
    note = f"With {format_percent(level, 6)} intervals{', adjusted for multiplicity' * is_adjusted}."
    has_interval, missing_count = np.isfinite(result.columns["conf_low"]), np.isnan(result.columns["estimate"]).sum()
    if not has_interval.any():
        note = "No estimate has a valid, bounded interval."
    elif unbounded_count := (~has_interval).sum() - missing_count:
        note += f" Without a bounded interval: {unbounded_count:,}."
    return f"{note} Not estimable, so not drawn: {missing_count:,}." if missing_count else note
