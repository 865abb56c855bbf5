"""Plots of each feature's contribution to the linear predictor: over all rows, and for one."""

from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from leastwise.data.block import Block
from leastwise.data.columns import ColumnKind
from leastwise.data.source import MemorySource
from leastwise.effects.contributions import Decomposer, decompose_row
from leastwise.effects.scale import ResponseScale
from leastwise.errors import LeastwiseError, Option
from leastwise.formatting import format_percent, format_short
from leastwise.models.core.fit import FittedModel
from leastwise.plot_data.sample import map_sampled_rows
from leastwise.presentation.explanations.scales import build_scale_labels
from leastwise.presentation.plots.axes import set_y_categories
from leastwise.presentation.plots.marks import draw_markers, draw_point_label, draw_reference_line
from leastwise.presentation.plots.style import (
    BLUE,
    GREY,
    ORANGE,
    format_sampling_note,
    label_axes,
    plot_function,
    prepare_list_axes,
    require_top,
)

_MAX_ROWS = 200_000
_MAX_CELLS = 20_000_000


@plot_function
def effects(
    fit: FittedModel,
    row: Any = None,
    *,
    baseline: Any = "mean",
    top: int = 20,
    event: Any = None,
    ax: Axes | None = None,
) -> Figure:
    """Box plots of each feature's coefficient × value over the training rows, the widest first.

    Args:
        fit: Any fit that holds its data.
        row: A table of one row, or the index of a training row, to mark.
        baseline: What the values are measured from, as in `lw.contributions`. `"zero"` gives coefficient × value.
        top: The number of features to show.
        event: With three or more classes, the one whose log-odds against the first are drawn.
        ax: The axes to draw on.
    """
    dataset = fit.require_dataset("An effect plot")
    require_top(top)
    decomposer = Decomposer.from_fit(fit, baseline, event)
    if not (feature_count := len(decomposer.names)):
        raise LeastwiseError("The fit has only an intercept, so there are no effects to plot.")
    values = np.concatenate(
        map_sampled_rows(dataset, decomposer.decompose, min(_MAX_ROWS, _MAX_CELLS // feature_count))
    )
    indices = np.argsort(-values.std(axis=0), kind="stable")[:top]
    names = [decomposer.names[index] for index in indices]
    marked = None if row is None else decompose_row(fit, _resolve_row(fit, row), baseline, event=event).contributions
    _draw_box_plots(ax := prepare_list_axes(ax, len(names)), values.T[indices])
    note = "Boxes hold the middle half of the rows, lines all of them."
    if marked is not None:
        x = [marked[name] for name in names]
        draw_markers(ax, x, range(len(names)), ORANGE, "X", 8, mec="white", mew=0.6, zorder=3)
        note += " Crosses: the chosen row."
    set_y_categories(ax, names)
    title = "Effects" if len(names) == feature_count else f"The {len(names)} largest of {feature_count:,} effects"
    suffixes = {"mean": ", from the average", "zero": " (coefficient × value)"}
    suffix = suffixes[baseline] if isinstance(baseline, str) else ", from the baseline row"
    x_label = format_effect_label(decomposer.scale) + suffix
    return label_axes(ax, title, x_label, note=note + format_sampling_note(fit, values))


def format_effect_label(scale: ResponseScale) -> str:
    return f"Effect on {build_scale_labels(scale).linear}"


def _draw_box_plots(ax: Axes, values: np.ndarray) -> None:
    """Draw one horizontal box for each row of `values`."""
    minimum, lower, median, upper, maximum = np.quantile(values, [0, 0.25, 0.5, 0.75, 1], axis=1)
    positions = np.arange(len(values))
    draw_reference_line(ax, x=0)
    ax.hlines(positions, minimum, maximum, color=BLUE, linewidth=1.1)
    ax.barh(positions, upper - lower, 0.56, lower, color="#BBD9EC", edgecolor=BLUE, linewidth=1, zorder=2.1)
    ax.vlines(median, positions - 0.28, positions + 0.28, color=BLUE, linewidth=2.2, zorder=2.2)
    ax.use_sticky_edges = False


@plot_function
def waterfall(
    fit: FittedModel, row: Any, *, baseline: Any = "mean", top: int = 10, event: Any = None, ax: Axes | None = None
) -> Figure:
    """One prediction, built up from the baseline by each feature's contribution, on the model's linear scale.

    Args:
        fit: Any fit.
        row: A table of one row, or the index of a training row.
        baseline: `"mean"`, `"zero"` or a table of one row, as in `lw.contributions`.
        top: The number of features to show; the rest are summed.
        event: With three or more classes, the one whose log-odds against the first are drawn.
        ax: The axes to draw on.
    """
    decomposition = decompose_row(fit, row := _resolve_row(fit, row), baseline, top=top, event=event)
    steps, scale = np.array(list(decomposition.contributions.values())), decomposition.scale
    ax = prepare_list_axes(ax, round(1.2 * len(steps)) + 2)
    _draw_steps(ax, decomposition.baseline, steps, decomposition.prediction)
    block, columns = fit.open_new_data(row).head(1).get_block(), fit.recipe.prediction_recipe.columns
    names = [_format_cell(block, name) if name in columns else name for name in decomposition.contributions]
    baseline_name = {"mean": "Average", "zero": "Intercept"}[baseline] if isinstance(baseline, str) else "Baseline row"
    set_y_categories(ax, [baseline_name, *names, "Prediction"])
    labels, note = build_scale_labels(scale), ""
    if not scale.is_identity:
        endpoints = scale.invert(np.array([decomposition.baseline, decomposition.prediction]))
        start, end = map(format_percent if scale.is_probability else format_short, endpoints)
        note = f"The {labels.inverted} goes from {start} to {end}."
    return label_axes(ax, "How one prediction comes about", labels.linear, note=note)


def _draw_steps(ax: Axes, baseline: float, steps: np.ndarray, prediction: float) -> None:
    totals, positions = baseline + np.append(0, np.cumsum(steps)), np.arange(len(steps) + 2)
    ax.barh(positions[1:-1], steps, 0.62, totals[:-1], color=np.where(steps >= 0, BLUE, ORANGE).tolist(), zorder=2.1)
    ax.vlines(totals, positions[:-1], positions[1:], color=GREY, linewidth=0.8)
    draw_markers(ax, totals[[0, -1]], positions[[0, -1]], marker="D", size=6)
    span = np.ptp(totals) or abs(totals[0]) or 1.0
    digits = int(np.clip(np.log10(np.abs(totals).max() / span + 1) + 3.7, 3, 9))
    for index, step in enumerate(steps):
        text = f"{'−' if step < 0 else '+'}{format_short(abs(step))}"
        draw_point_label(ax, text, max(totals[index : index + 2]), index + 1)
    for value, position in ((baseline, 0), (prediction, len(steps) + 1)):
        draw_point_label(ax, f" {format_short(value, digits)}".replace("-", "−"), value, position)
    ax.set_xlim(totals.min() - 0.05 * span, totals.max() + 0.18 * span)


def _format_cell(block: Block, name: str) -> str:
    """Return `name = value` for the first row of `block`."""
    if block.store.get_column(name).kind is ColumnKind.NUMBER:
        return f"{name} = {'missing' if np.isnan(number := block.get_numbers(name)[0]) else format(number, '.6g')}"
    labels = block.get_labels(name)
    return f"{name} = {labels.levels[labels.codes[0]] if labels.codes[0] >= 0 else 'missing'}"


def _resolve_row(fit: FittedModel, row: Any) -> Any:
    """Return a table of one row, for such a table or for the index of a training row."""
    if not isinstance(row, Integral):
        return row
    source = fit.require_dataset("A row given by its index").source
    if not isinstance(source, MemorySource):
        raise LeastwiseError(t"The data is not in memory, so {Option('row')} must be a table of one row.")
    if not 0 <= int(row) < source.store.row_count:
        raise LeastwiseError(f"There is no row {row}: the data has {source.store.row_count:,}, counting from 0.")
    return MemorySource(source.store, np.array([row]))
