"""The geometry of the inline SVG charts. Positions are percentages, so text keeps its size at any width."""

from typing import Any

import numpy as np
from markupsafe import Markup

from leastwise.analysis.overview.forecast import SeriesForecast
from leastwise.analysis.overview.performance import Gains
from leastwise.analysis.overview.profiles import PredictionProfile
from leastwise.data.columns import ColumnKind
from leastwise.presentation.overview.axes import Axis
from leastwise.presentation.overview.templates import load_macros
from leastwise.presentation.overview.units import TargetUnits
from leastwise.presentation.page import truncate_text

_MAX_LABEL_LENGTH = 15
_charts = load_macros("overview/charts.html")


def build_profile_chart(profile: PredictionProfile, units: TargetUnits) -> Markup:
    feature, observed = profile.feature, {value: mean.value for value, mean in profile.observed}
    means = np.where(np.isfinite(profile.means), profile.means, profile.means[0])
    description, style = f"Chart of {units.quantity} by {feature.name}", "share" if units.is_share else "number"
    axis = Axis.from_values([*means.ravel(), *observed.values()], style, is_vertical=not feature.discrete_values)
    if feature.discrete_values:
        is_sorted = len(profile.values) > 2 and feature.kind is ColumnKind.TEXT and not feature.name.endswith(")")
        rows = []
        for index in np.argsort(-means[0], kind="stable") if is_sorted else range(len(profile.values)):
            position = axis.compute_positions(observed[value]) if (value := profile.values[index]) in observed else None
            label, interval = feature.format_value(value), axis.compute_positions(means[:, index])
            rows.append((truncate_text(label, _MAX_LABEL_LENGTH), label, interval, position))
        return _charts.level_chart(description, units.quantity.removeprefix("the "), axis, rows)
    x_axis = Axis.from_values(profile.values, "date" if feature.kind is ColumnKind.DATE else "number", padding=0.02)
    points = zip(x_axis.compute_positions(list(observed)), axis.compute_positions(list(observed.values())), strict=True)
    line, band = _format_curve(x_axis, axis, profile.values, means)
    return _charts.line_chart(description, feature.name, x_axis, axis, line, band, points=points)


def build_gains_chart(gains: Gains, event: str) -> Markup:
    axes = Axis(0, 1, "share"), Axis(0, 1, "share", is_vertical=True)
    description = f"Chart of the share of “{event}” cases found, by the share of all cases taken"
    line, diagonal = _format_points(*axes, gains.fractions, gains.recalls), _format_points(*axes, [0, 1], [0, 1])
    return _charts.line_chart(description, "cases taken, most likely first", *axes, line, "", diagonal, height=240)


def build_forecast_chart(forecast: SeriesForecast, units: TargetUnits) -> Markup:
    times, style = forecast.times, "date" if forecast.is_date else "number"
    x_axis = Axis(float(forecast.past_times[0]), float(times[-1]), style)
    y_axis = Axis.from_values([*forecast.past_values, *forecast.intervals.ravel()], "number", is_vertical=True)
    description = f"Chart of the history and the forecast of {units.target}"
    line, band = _format_curve(x_axis, y_axis, times, forecast.intervals)
    history = _format_points(x_axis, y_axis, forecast.past_times, forecast.past_values)
    return _charts.line_chart(description, forecast.time_name, x_axis, y_axis, line, band, history, height=220)


def _format_points(x_axis: Axis, y_axis: Axis, x: Any, y: Any) -> str:
    pairs = zip(x_axis.compute_positions(x), y_axis.compute_positions(y), strict=True)
    return " ".join(f"{left:g},{top:g}" for left, top in pairs)


def _format_curve(x_axis: Axis, y_axis: Axis, x: Any, intervals: np.ndarray) -> tuple[str, str]:
    """Return the points of a line and of its band. `intervals` has estimates, lower and upper limits, shape (3, n)."""
    band = _format_points(x_axis, y_axis, [*x, *x[::-1]], [*intervals[1], *intervals[2, ::-1]])
    return _format_points(x_axis, y_axis, x, intervals[0]), band
