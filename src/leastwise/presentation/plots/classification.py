"""ROC and calibration plots of a classifier."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from leastwise.errors import LeastwiseError, ModelFunction
from leastwise.formatting import format_fixed
from leastwise.models.core.fit import FittedModel
from leastwise.plot_data.sample import TrainingSample
from leastwise.plot_data.smoothing import QuantileBins, choose_bin_count, compute_wilson_interval
from leastwise.presentation.labels import get_response_label
from leastwise.presentation.plots.marks import draw_intervals, draw_line
from leastwise.presentation.plots.style import (
    GREY,
    add_legend,
    format_sampling_note,
    get_series_style,
    label_axes,
    plot_function,
    prepare_axes,
)
from leastwise.solvers.roc import ScoreHistogram

MAX_CLASSES = 12
_ROC_RESOLUTION = 2000


@plot_function
def roc(fit: FittedModel, *, ax: Axes | None = None) -> Figure:
    """The ROC curve of the training rows; with three or more classes, one for each class against the rest."""
    return draw_roc(load_class_sample(fit), ax)


@plot_function
def calibration(fit: FittedModel, *, ax: Axes | None = None) -> Figure:
    """The observed frequency of the event against its predicted probability, in bins, with 95% Wilson intervals."""
    return draw_calibration(load_class_sample(fit), ax)


def load_class_sample(fit: FittedModel) -> TrainingSample:
    if not fit.classes:
        raise LeastwiseError(
            t"This plot needs a classifier, such as {ModelFunction('logistic')}. Use lw.plot.predicted."
        )
    if len(fit.classes) > MAX_CLASSES:
        raise LeastwiseError(f"This plot shows at most {MAX_CLASSES} classes. See fit.confusion() for all of them.")
    return TrainingSample.from_fit(fit)


def _list_events(fit: FittedModel) -> list[tuple[int, str]]:
    """Return the code and name of each class to draw: of two classes, only the second."""
    return list(enumerate(fit.classes))[len(fit.classes) == 2 :]


def _prepare_unit_square(ax: Axes | None) -> Axes:
    ax = prepare_axes(ax, (5.0, 4.6), grid="xy")
    draw_line(ax, [0, 1], [0, 1], GREY, linewidth=0.9, linestyle="--")
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return ax


def draw_roc(sample: TrainingSample, ax: Axes | None) -> Figure:
    ax, entries, is_binary = _prepare_unit_square(ax), [], sample.eta.ndim == 1
    for index, (code, name) in enumerate(_list_events(sample.fit)):
        scores = sample.eta if is_binary else sample.get_probabilities(code)
        weights = sample.weights if sample.fit.recipe.weights else None
        rates = ScoreHistogram.from_scores(scores, sample.y == code, weights, np.inf).compute_roc_curve()
        # Draw only the points on each side of a step of 1 / `_ROC_RESOLUTION` along the curve.
        indices = np.flatnonzero(np.diff(np.floor(rates.sum(axis=0) * _ROC_RESOLUTION), prepend=-1))
        colour, _, dashes = get_series_style(index)
        x, y = rates[:, np.union1d(indices, indices[1:] - 1)]
        line = draw_line(ax, x, y, colour, linestyle=dashes)
        label = f"{get_response_label(sample.fit)} = {name}" if is_binary else name
        auc = float(np.trapezoid(rates[1], rates[0]))
        entries.append((line, f"{label} (AUC {format_fixed(auc, 3)})"))
    add_legend(ax, entries, "lower right")
    note = f"On the training rows. The diagonal is guessing.{format_sampling_note(sample.fit, sample.y)}"
    return label_axes(ax, "ROC curve", "Share of the others falsely flagged", "Share of the class found", note)


def draw_calibration(sample: TrainingSample, ax: Axes | None) -> Figure:
    ax, entries, events = _prepare_unit_square(ax), [], _list_events(sample.fit)
    for index, (code, name) in enumerate(events):
        probabilities = sample.get_probabilities(code)
        bins = QuantileBins.from_values(probabilities, choose_bin_count(len(sample.y), 10), sample.weights)
        predicted, observed = bins.compute_means(probabilities), bins.compute_means(sample.y == code)
        limits = compute_wilson_interval(observed, bins.sizes)
        colour, marker, _ = get_series_style(index)
        entries.append((draw_intervals(ax, predicted, observed, limits, colour, vertical=True, marker=marker), name))
    x_label = "Predicted probability"
    if len(events) > 1:
        add_legend(ax, entries)
    else:
        x_label += f" that {get_response_label(sample.fit)} is {name}"
        if (upper := 1.1 * max(predicted.max(), limits[1].max())) < 0.5:  # a rare event
            ax.set(xlim=(-0.02 * upper, upper), ylim=(-0.02 * upper, upper))
    note = f"Honest probabilities lie near the diagonal.{format_sampling_note(sample.fit, sample.y)}"
    return label_axes(ax, "Calibration", x_label, "Observed share", note)
