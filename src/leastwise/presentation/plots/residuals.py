"""Plots of residuals: against fitted values, their distribution, their variance, and the influence of rows."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from leastwise.errors import LeastwiseError
from leastwise.formatting import format_short
from leastwise.models.core.fit import FittedModel
from leastwise.plot_data.sample import AxisValues, TrainingSample
from leastwise.plot_data.smoothing import QuantileBins, choose_bin_count, compute_loess
from leastwise.presentation.estimators import format_title
from leastwise.presentation.labels import get_response_label
from leastwise.presentation.plots import marks
from leastwise.presentation.plots.axes import set_date_axis, set_x_categories, to_date_coordinates
from leastwise.presentation.plots.style import (
    BLUE,
    GREY,
    ORANGE,
    format_sampling_note,
    label_axes,
    plot_function,
    prepare_axes,
)

_MAX_INFLUENCE_ROWS = 20_000_000
_MAX_QQ_POINTS = 3000


@plot_function
def residuals(fit: FittedModel, feature: str | None = None, *, ax: Axes | None = None) -> Figure:
    """Residuals against the fitted values, or against any column of the data, with their local average.

    The axis is centred on zero and includes every residual. For two classes each point is the mean of a bin of rows.
    """
    if fit.family.predictor_count > 1:
        raise LeastwiseError("With three or more classes a row has no single residual. Use lw.plot.calibration.")
    return draw_residuals(TrainingSample.from_fit(fit), feature, ax)


@plot_function
def predicted(fit: FittedModel, *, ax: Axes | None = None) -> Figure:
    """Actual against predicted values on the model's scale, with the identity line."""
    return draw_predicted(_load_numeric_sample(fit), ax)


@plot_function
def qq(fit: FittedModel, *, ax: Axes | None = None) -> Figure:
    """The standardised residuals against normal quantiles, with a pointwise 95% band.

    A GLM has randomised quantile residuals here, and in the residual and scale-location plots.
    """
    return draw_qq(_load_numeric_sample(fit), ax)


@plot_function
def scale_location(fit: FittedModel, feature: str | None = None, *, ax: Axes | None = None) -> Figure:
    """The size of the standardised residuals against the fitted values or any column, to show heteroscedasticity."""
    return draw_scale_location(_load_numeric_sample(fit), feature, ax)


@plot_function
def influence(fit: FittedModel, *, labels: int = 3, ax: Axes | None = None) -> Figure:
    """Studentized residuals against leverage. The `labels` rows of largest Cook's distance show their numbers."""
    if fit.statistics["n"] > _MAX_INFLUENCE_ROWS:
        raise LeastwiseError(
            f"An influence plot holds every row in memory, and takes at most {_MAX_INFLUENCE_ROWS:,}. "
            "lw.check names the influential rows of data of any size."
        )
    fit.require_dataset("An influence plot")
    table = fit.part.compute_row_diagnostics(fit)
    if not _has_cooks_distances(table):
        raise LeastwiseError(
            f"This fit ({format_title(fit)}) has no Cook's distances: its leverage is undefined, or its residuals "
            "are zero. Plot the influence of an unpenalised fit of the same formula."
        )
    return draw_influence(table, labels, ax)


def can_draw_influence(sample: TrainingSample) -> bool:
    """A subsample would omit the few influential rows, so the sample must be complete."""
    return sample.is_complete and _has_cooks_distances(sample.row_diagnostics)


def _has_cooks_distances(table: dict[str, np.ndarray]) -> bool:
    return bool(np.isfinite(table["cooks_distance"]).any())


def _load_numeric_sample(fit: FittedModel) -> TrainingSample:
    if fit.classes:
        raise LeastwiseError("This plot needs a numeric response. For classes use lw.plot.calibration or lw.plot.roc.")
    return TrainingSample.from_fit(fit)


def draw_predicted(sample: TrainingSample, ax: Axes | None) -> Figure:
    ax, name = prepare_axes(ax, grid="xy"), get_response_label(sample.fit)
    marks.draw_scatter(ax, sample.mean, sample.y)
    limits = [min(sample.y.min(), sample.mean.min()), max(sample.y.max(), sample.mean.max())]
    marks.draw_line(ax, limits, limits, linewidth=1.1)
    note = f"Points on the line are predicted exactly.{format_sampling_note(sample.fit, sample.y)}"
    return label_axes(ax, "Actual against predicted", f"Predicted {name}", f"Actual {name}", note)


def _read_x_values(sample: TrainingSample, feature: str | None) -> AxisValues:
    if feature is None:
        name = "probability" if sample.fit.classes else get_response_label(sample.fit)
        return AxisValues(sample.mean, f"Predicted {name}")
    if np.isnan((column := sample.read_column(feature)).values).all():
        raise LeastwiseError(f"Column {feature!r} is missing in every row that the fit used. Choose another.")
    return replace(column, values=to_date_coordinates(column.values)) if column.is_date else column


def _set_x_ticks(ax: Axes, x: AxisValues) -> None:
    if x.levels:
        set_x_categories(ax, x.levels)
    elif x.is_date:
        set_date_axis(ax)


def _draw_smoothed_scatter(
    ax: Axes, x: AxisValues, y: np.ndarray, weights: np.ndarray, negative_colour: str | None = None
) -> None:
    marks.draw_scatter(ax, marks.add_jitter(x.values) if x.levels else x.values, y, BLUE, negative_colour)
    if x.levels:
        mask = np.isfinite(x.values + y)
        bins = QuantileBins.from_values(x.values[mask], len(x.levels), weights[mask])
        marks.draw_markers(ax, bins.compute_means(x.values[mask]), bins.compute_means(y[mask]), marker="D", size=5)
    else:
        marks.draw_line(ax, *compute_loess(x.values, y, weights), linewidth=1.5)


def _get_standardised_residuals(sample: TrainingSample) -> tuple[np.ndarray, str]:
    """Return residuals that are standard normal if the model is right, and their name."""
    if sample.quantile_residuals is not None:
        return sample.quantile_residuals, "quantile residual"
    return sample.standardised_residuals, "standardised residual"


def draw_residuals(sample: TrainingSample, feature: str | None, ax: Axes | None) -> Figure:
    x, ax, fit = _read_x_values(sample, feature), prepare_axes(ax), sample.fit
    y_label = "Pearson residual" if fit.family.is_numeric_glm else "Actual − predicted"
    if fit.classes:
        limit, note = _draw_binned_residuals(ax, sample, x)
    elif (values := sample.quantile_residuals) is None:
        limit, note = _draw_row_residuals(ax, sample, x, fit.family.compute_pearson_residuals(sample.eta, sample.y))
    else:
        (limit, note), y_label = _draw_row_residuals(ax, sample, x, values, is_scaled=True), "Quantile residual"
    marks.draw_reference_line(ax)
    ax.set_ylim(-1.25 * limit, 1.25 * limit)
    marks.draw_corner_label(ax, "▲ predicted too low", BLUE, top=True)
    marks.draw_corner_label(ax, "▼ predicted too high", ORANGE, top=False)
    _set_x_ticks(ax, x)
    return label_axes(ax, "Residuals", x.label, y_label, note + format_sampling_note(sample.fit, sample.y))


def _draw_row_residuals(
    ax: Axes, sample: TrainingSample, x: AxisValues, values: np.ndarray, *, is_scaled: bool = False
) -> tuple[float, str]:
    """Return the largest magnitude and the note. `is_scaled` values do not have the units of the response."""
    y_range = np.ptp(sample.y)
    _draw_smoothed_scatter(ax, x, values, sample.weights, ORANGE)
    # The lower bounds keep the rounding error of an exact fit from looking like a pattern.
    min_limit = 1.0 if is_scaled else max(1e-6 * y_range, 1e-12 * np.abs(sample.y).max())
    limit = max(np.abs(values).max(), min_limit) or 1.0
    mean_error = np.average(np.abs(sample.residuals), weights=sample.weights)
    return limit, f"The average miss is {format_short(mean_error)}; the response spans {format_short(y_range)}."


def _draw_binned_residuals(ax: Axes, sample: TrainingSample, x: AxisValues) -> tuple[float, str]:
    """Return the largest magnitude and the note."""
    mask = ~np.isnan(x.values)
    bin_count = len(x.levels) or choose_bin_count(int(mask.sum()), 50)
    bins = QuantileBins.from_values(x.values[mask], bin_count, sample.weights[mask])
    centres, means = bins.compute_means(x.values[mask]), bins.compute_means(sample.residuals[mask])
    margin = 1.96 * np.sqrt(bins.compute_means(sample.fit.family.compute_variance(sample.mean[mask])) / bins.sizes)
    if x.levels:
        ax.vlines(centres, -margin, margin, color=GREY, alpha=0.18, linewidth=12)
    else:
        marks.draw_band(ax, centres, -margin, margin, GREY, 0.15)
    marks.draw_scatter(ax, centres, means, BLUE, ORANGE)
    return max(np.abs(means).max(), margin.max(), 1e-6), "Means of runs of rows; about 95% should lie in the grey."


def draw_qq(sample: TrainingSample, ax: Axes | None) -> Figure:
    values, name = _get_standardised_residuals(sample)
    values = np.sort(values[np.isfinite(values)])
    ax, count = prepare_axes(ax, grid="xy"), len(values)
    ranks = np.arange(count) if count <= _MAX_QQ_POINTS else _select_ranks(count, _MAX_QQ_POINTS)
    marks.draw_scatter(ax, _compute_normal_scores(ranks, count), values[ranks])
    ranks = _select_ranks(count, 80)
    low, high = special.ndtri(special.betaincinv(ranks + 1, count - ranks, [[0.025], [0.975]]))
    marks.draw_band(ax, expected := _compute_normal_scores(ranks, count), low, high, GREY, 0.15)
    marks.draw_line(ax, expected[[0, -1]], expected[[0, -1]], linewidth=1.1)
    subject = "If the family fits, the points" if sample.fit.family.is_numeric_glm else "Normal residuals"
    note = f"{subject} stay near the line.{format_sampling_note(sample.fit, sample.y)}"
    return label_axes(ax, "Shape of the residuals (QQ)", "Expected if normal", name.capitalize(), note)


def _select_ranks(count: int, max_count: int) -> np.ndarray:
    """Return ranks whose normal scores are evenly spaced, which retains every point in the tails."""
    limit = -special.ndtri(0.5 / count)
    return np.unique(np.clip(special.ndtr(np.linspace(-limit, limit, max_count)) * count, 0, count - 1).astype(int))


def _compute_normal_scores(ranks: np.ndarray, count: int) -> np.ndarray:
    return special.ndtri((ranks + 0.5) / count)


def draw_scale_location(sample: TrainingSample, feature: str | None, ax: Axes | None) -> Figure:
    values, name = _get_standardised_residuals(sample)
    x, y, ax = _read_x_values(sample, feature), np.sqrt(np.abs(values)), prepare_axes(ax)
    _draw_smoothed_scatter(ax, x, y, np.ones(len(y)))
    ax.set_ylim(bottom=0)
    _set_x_ticks(ax, x)
    note = f"Equal variance gives a level line.{format_sampling_note(sample.fit, sample.y)}"
    return label_axes(ax, "Spread of the residuals", x.label, f"√|{name}|", note)


def draw_influence(table: dict[str, np.ndarray], label_count: int, ax: Axes | None) -> Figure:
    ax, leverage, studentized = prepare_axes(ax), table["leverage"], table["studentized"]
    marks.draw_scatter(ax, leverage, studentized)
    marks.draw_reference_line(ax)
    distances = np.where(np.isfinite(studentized), np.nan_to_num(table["cooks_distance"]), 0)
    label_count = int(np.clip(label_count, 0, np.count_nonzero(distances)))
    labelled = np.argpartition(-distances, max(label_count - 1, 0))[:label_count]
    marks.draw_markers(ax, leverage[labelled], studentized[labelled], ORANGE, size=6)
    ax.set_xlim(0, x_limit := 1.08 * np.nanmax(leverage))
    line_height, label_y = 0.06 * np.ptp(ax.get_ylim()), np.inf
    for index in labelled[np.argsort(-studentized[labelled])]:
        text = f"row {table['row'][index]:,} (D = {format_short(table['cooks_distance'][index], 2)})"
        label_y = min(studentized[index], label_y - line_height)  # stacks the labels of adjacent points
        marks.draw_point_label(ax, text, leverage[index], label_y, on_left=leverage[index] >= 0.6 * x_limit)
    note = "Marked: largest Cook's distance D. Rows count from 0."
    if omitted_count := int((~np.isfinite(studentized)).sum()):
        note = f"Marked: largest Cook's D. Not shown: {omitted_count:,} with no finite residual."
    return label_axes(ax, "Influence of single rows", "Leverage", "Studentized residual", note)
