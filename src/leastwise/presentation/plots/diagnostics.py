"""The diagnostic plots in one figure."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from leastwise.errors import LeastwiseError, Option
from leastwise.models.core.fit import FittedModel
from leastwise.plot_data.sample import TrainingSample
from leastwise.presentation.plots import classification, residuals
from leastwise.presentation.plots.style import create_figure, get_root_figure, plot_function


@plot_function
def diagnostics(fit: FittedModel, *, ax: Axes | Sequence[Axes] | None = None) -> Figure:
    """Residuals, QQ, scale-location and influence; for classes, residuals, calibration, ROC and influence.

    A plot that does not apply to the model is replaced or omitted. `ax` is four axes, or one to divide.
    """
    load_sample = classification.load_class_sample if fit.classes else TrainingSample.from_fit
    panels = list(_generate_panels(load_sample(fit)))
    axes = _create_grid(ax, (len(panels) + 1) // 2)
    for draw_panel, panel_axes in zip(panels, axes, strict=False):
        draw_panel(panel_axes)
    for unused in axes[len(panels) :]:
        unused.set_axis_off()
    return get_root_figure(axes[0])


def _generate_panels(sample: TrainingSample) -> Iterator[Callable[[Axes], Figure]]:
    fit, has_residuals = sample.fit, sample.fit.family.predictor_count == 1
    if has_residuals:
        yield partial(residuals.draw_residuals, sample, None)
    if fit.classes:
        yield partial(classification.draw_calibration, sample)
        yield partial(classification.draw_roc, sample)
    elif fit.statistics.get("sigma", 1):
        yield partial(residuals.draw_qq, sample)
        yield partial(residuals.draw_scale_location, sample, None)
    if has_residuals and residuals.can_draw_influence(sample):
        yield partial(residuals.draw_influence, sample.row_diagnostics, 3)
    elif not fit.classes:
        yield partial(residuals.draw_predicted, sample)


def _create_grid(ax: Any, row_count: int) -> list[Axes]:
    """Return the axes of a grid with two columns."""
    if ax is None:
        return list(np.ravel(create_figure((10, 3.7 * row_count)).subplots(row_count, 2)))
    if isinstance(ax, Axes):
        ax.set_axis_off()
        corners = [(0.57 * column, 1 - (row + 0.72) / row_count) for row, column in np.ndindex(row_count, 2)]
        return [ax.inset_axes((*corner, 0.43, 0.68 / row_count)) for corner in corners]
    if len(axes := list(np.ravel(ax))) < 2 * row_count:
        raise LeastwiseError(
            t"{Option('ax')} must be one Axes to divide, or {2 * row_count} of them, "
            t"as from plt.subplots({row_count}, 2)."
        )
    return axes
