"""Plots of the prediction as a function of one feature, with the data or the partial residuals."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from leastwise.data.columns import ColumnKind
from leastwise.effects.features import Feature, Setting
from leastwise.effects.fit_effects import FitEffects
from leastwise.errors import LeastwiseError, Option
from leastwise.formatting import format_percent
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.linear_predictor import LinearPredictor
from leastwise.models.core.response_transform import get_predicted_name
from leastwise.plot_data.sample import TrainingSample, load_optional_sample
from leastwise.plot_data.series import MIN_LOG_AXIS_RATIO, AxisGrid, Series, compute_series
from leastwise.plot_data.smoothing import QuantileBins, choose_bin_count
from leastwise.presentation.explanations.scales import format_exposure
from leastwise.presentation.plots import marks, style
from leastwise.presentation.plots.axes import set_date_axis, set_log_axis, set_x_categories, to_date_coordinates
from leastwise.presentation.plots.style import format_sampling_note, plot_function

type Points = tuple[np.ndarray, np.ndarray]

_NO_POINTS = np.empty(0), np.empty(0)
_MAX_LINES = len(style.PALETTE)


@plot_function
def line(
    fit: FittedModel, feature: str | None = None, *, by: str | None = None, level: float = 0.95, ax: Axes | None = None
) -> Figure:
    """The data with the fitted line, its confidence band, and the prediction band for a new row.

    With one feature, or two of which one has a few levels, the points are the observed data. With more, the others
    are fixed at typical values and the points are adjusted to match. The arguments are those of `curve`.
    """
    # The line of a mixed model is the population's, so the residuals include the group effects.
    predictor = LinearPredictor(fit.estimate, fit.family, fit.basis) if fit.recipe.random_effects else None
    return _draw_curve(FitEffects(fit, level), feature, load_optional_sample(fit, predictor), by, ax, for_new_rows=True)


@plot_function
def curve(
    fit: FittedModel, feature: str | None = None, *, by: str | None = None, level: float = 0.95, ax: Axes | None = None
) -> Figure:
    """One feature's curve with the others at typical values, and the partial residuals.

    Args:
        fit: Any fit. Without its data there are no points. For classes each point is the mean of a bin of rows.
        feature: A column that the model reads; by default the most important numeric one.
        by: A feature with at most six levels, to get one curve for each; by default one that it interacts with.
        level: The confidence level of the band.
        ax: The axes to draw on.
    """
    return _draw_curve(FitEffects(fit, level), feature, load_optional_sample(fit), by, ax)


def _draw_curve(
    effects: FitEffects,
    name: str | None,
    sample: TrainingSample | None,
    by: str | None,
    ax: Axes | None,
    for_new_rows: bool = False,
) -> Figure:
    fit, feature = effects.fit, _select_feature(effects, name)
    grouping = _select_grouping(effects, feature, by, for_new_rows)
    grid = AxisGrid.from_feature(fit, feature, to_date_coordinates(0))
    settings: list[Setting] = (
        [{}] if grouping is None else [{grouping.name: value} for value in grouping.discrete_values]
    )
    lines = [*compute_series(effects, grid, setting, for_new_rows) for setting in settings]
    shows_all_features = len(effects.features.by_name) == len(settings[0]) + 1 and not (
        fit.recipe.offsets or fit.recipe.absorbed
    )
    is_adjusted = not (shows_all_features and (for_new_rows or not fit.recipe.random_effects))
    points = list(_generate_points(sample, grid, grouping, lines, is_adjusted)) if sample else [_NO_POINTS] * len(lines)
    ax = style.prepare_axes(ax)
    _set_scales(ax, effects, grid, np.concatenate([*(y for _, y in points), *(series.estimate for series in lines)]))
    handles = [_draw_series(ax, grid, lines[index], points[index], index, len(lines)) for index in range(len(lines))]
    if len(lines) > 1:
        _add_legend(ax, handles, lines, fit.classes if grouping is None else _format_levels(grouping))
    return _label_curve(
        ax,
        effects,
        grid,
        _format_note(effects, lines[0], is_adjusted) + (format_sampling_note(sample.fit, sample.y) if sample else ""),
    )


def _select_feature(effects: FitEffects, name: str | None) -> Feature:
    if name is not None:
        return effects.features[name]
    if not (features := [effects.features[name] for name in effects.feature_names]):
        raise LeastwiseError("The fit has only an intercept, so there is no feature to plot.")
    return min(features, key=lambda feature: bool(feature.discrete_values))


def _select_grouping(effects: FitEffects, feature: Feature, by: str | None, for_new_rows: bool) -> Feature | None:
    """Return the feature that gets one line per level."""
    has_line_per_class = len(effects.equations) > 1
    if by is None:
        others = [other for other in effects.features.by_name.values() if other is not feature]
        candidates = others if for_new_rows and len(others) == 1 else effects.features.list_moderators(feature)
        suitable = (other for other in candidates if 2 <= len(other.discrete_values) <= _MAX_LINES)
        return None if has_line_per_class else next(suitable, None)
    if has_line_per_class:
        raise LeastwiseError(t"With three or more classes each class has its own line, so omit {Option('by')}.")
    if (grouping := effects.features[by]) is feature or not 1 <= len(grouping.discrete_values) <= _MAX_LINES:
        raise LeastwiseError(
            t"{Option('by', by)} must be another feature: a factor of at most {_MAX_LINES} levels, or binary."
        )
    return grouping


def _generate_points(
    sample: TrainingSample, grid: AxisGrid, grouping: Feature | None, lines: Sequence[Series], is_adjusted: bool
) -> Iterator[Points]:
    """Yield the points that belong to each line."""
    positions = grid.locate_rows(sample)
    groups = None if grouping is None else AxisGrid.from_feature(sample.fit, grouping).locate_rows(sample)
    for index, series in enumerate(lines):
        mask = ~np.isnan(positions) if groups is None else ~np.isnan(positions) & (groups == index)
        if not len(x := positions[mask]):
            yield _NO_POINTS
        elif series.class_index is not None:
            residuals = (sample.y[mask] == series.class_index) - sample.get_probabilities(series.class_index)[mask]
            bin_count = len(grid.feature.discrete_values) or choose_bin_count(len(x), 20)
            bins = QuantileBins.from_values(x, bin_count, sample.weights[mask])
            y = bins.compute_means(np.interp(x, grid.x, series.estimate) + residuals)
            yield bins.compute_means(x), np.clip(y, 0, 1)
        else:
            assert series.eta is not None
            y = _adjust_responses(sample, mask, np.interp(x, grid.x, series.eta)) if is_adjusted else sample.y[mask]
            x = marks.add_jitter(x, 0.5 / len(lines)) if grid.feature.discrete_values else x
            yield x, sample.fit.response_transform.invert(y)


def _adjust_responses(sample: TrainingSample, mask: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """Return the responses that the rows would have at `eta`, given the same working residuals."""
    link = sample.fit.family.link
    return link.invert(eta) + sample.residuals[mask] * link.differentiate(eta) / link.differentiate(sample.eta[mask])


def _set_scales(ax: Axes, effects: FitEffects, grid: AxisGrid, y: np.ndarray) -> None:
    y = y[np.isfinite(y)]
    if grid.is_log:
        set_log_axis(ax, "x")
    elif grid.feature.kind is ColumnKind.DATE and not grid.feature.discrete_values:
        set_date_axis(ax)
    if effects.fit.classes:
        ax.yaxis.set_major_formatter(lambda probability, _: f"{100 * probability:.6g}%")
    elif effects.equations[0].scale.log_rate and len(y) and 0 < MIN_LOG_AXIS_RATIO * y.min() < y.max():
        set_log_axis(ax, "y")


def _draw_series(ax: Axes, grid: AxisGrid, series: Series, points: Points, index: int, series_count: int) -> Artist:
    (x, y), (colour, marker, dashes) = points, style.get_series_style(index)
    line_colour = style.FOREGROUND if series_count == 1 and len(x) else colour
    offset = style.compute_dodge(index, series_count) if grid.feature.discrete_values else 0
    marks.draw_scatter(ax, x + offset, y, colour, opacity=0.7)
    if grid.feature.discrete_values:
        if series.prediction_band is not None:
            ax.vlines(grid.x + offset, *series.prediction_band, color=line_colour, linewidth=0.7)
        return marks.draw_intervals(
            ax, grid.x + offset, series.estimate, series.confidence_band, line_colour, vertical=True, marker=marker
        )
    span = slice(None)
    if series_count > 1 and len(x) and series.class_index is None:  # a level's line covers only its own rows
        start, stop = np.searchsorted(grid.x, [x.min(), x.max()])
        span = slice(max(start - 1, 0), stop + 1)
    for band, alpha in ((series.prediction_band, 0.1), (series.confidence_band, 0.22)):
        if band is not None:
            marks.draw_band(ax, grid.x[span], band[0, span], band[1, span], colour, alpha / series_count**0.5)
    return marks.draw_line(ax, grid.x[span], series.estimate[span], line_colour, linestyle=dashes)


def _format_levels(feature: Feature) -> list[str]:
    return [f"{feature.name} = {feature.format_value(value)}" for value in feature.discrete_values]


def _add_legend(ax: Axes, handles: Sequence[Artist], lines: Sequence[Series], labels: Sequence[str]) -> None:
    is_increasing = np.nansum([series.estimate[-1] - series.estimate[0] for series in lines]) > 0
    style.add_legend(ax, list(zip(handles, labels, strict=True))[:12], "upper left" if is_increasing else "upper right")


def _label_curve(ax: Axes, effects: FitEffects, grid: AxisGrid, note: str) -> Figure:
    feature, scale = grid.feature, effects.equations[0].scale
    x_label = feature.name
    response = get_predicted_name(scale.response)
    y_label = response + format_exposure(scale)
    if scale.event:
        ax.set_ylim(bottom=-0.03 * ax.get_ylim()[1])
        y_label = f"Probability that {scale.response.label} is {scale.event}" if scale.is_probability else "Probability"
    if feature.discrete_values:
        set_x_categories(ax, [feature.format_value(value) for value in grid.values])
        x_label += f" (the {len(grid.values)} commonest)" * (len(grid.values) < len(feature.discrete_values))
    return style.label_axes(ax, f"{response} by {feature.name}", x_label, y_label, note)


def _format_note(effects: FitEffects, series: Series, is_adjusted: bool) -> str:
    bands = {"the mean": series.confidence_band, "a new row": series.prediction_band}
    sentences = []
    if targets := [target for target, band in bands.items() if band is not None]:
        plural = "s" * (len(targets) > 1)
        sentences.append(f"{format_percent(effects.level, 6)} interval{plural} for {' and for '.join(targets)}.")
    if is_adjusted:
        sentences.append("All else typical" + ("; points adjusted." if effects.fit.dataset else "."))
    return " ".join(sentences)
