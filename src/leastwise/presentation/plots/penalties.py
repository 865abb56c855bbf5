"""Plots of the regularisation path and of the cross-validation curve."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from leastwise.data.progress import show_progress
from leastwise.errors import LeastwiseError, Option
from leastwise.formatting import format_short
from leastwise.models.components.result import ComponentsPart
from leastwise.models.core.fit import FittedModel, require_fit
from leastwise.models.linear.selected import CurvePart
from leastwise.models.penalised.fit import PenaltyPart
from leastwise.models.penalised.path import CoefficientPath
from leastwise.presentation.estimators import format_title
from leastwise.presentation.plots.axes import set_log_axis
from leastwise.presentation.plots.marks import draw_band, draw_line, draw_markers, draw_reference_line
from leastwise.presentation.plots.style import (
    BLUE,
    GREY,
    ORANGE,
    PALETTE,
    add_legend,
    label_axes,
    plot_function,
    prepare_axes,
)

_MAX_LINES = 200
_ALPHA_LABEL = "Penalty (alpha)"


@show_progress("Plotting")
def path(result: CoefficientPath | FittedModel, *, ax: Axes | None = None) -> Figure:
    """Standardised coefficients against alpha, from `lw.path` or a fit that chose its alpha. The largest are named."""
    coef_path = _require_path(result)
    order = np.argsort(coef_path.alphas)[np.sum(coef_path.alphas == 0) :]  # a log axis cannot show zero
    alphas, coefs = coef_path.alphas[order], coef_path.coefs[order] * coef_path.column_sds
    ranking = np.argsort(-np.abs(coefs).sum(axis=0), kind="stable")[:_MAX_LINES]
    draw_reference_line(ax := prepare_axes(ax, (6.8, 4.0)))
    if len(unnamed := ranking[len(PALETTE) :]):  # as one line with NaN separators
        y = np.vstack([coefs[:, unnamed], np.full(len(unnamed), np.nan)]).T.ravel()
        draw_line(ax, np.tile(np.append(alphas, np.nan), len(unnamed)), y, GREY, linewidth=0.7, alpha=0.45)
    entries = [
        (draw_line(ax, alphas, coefs[:, index], colour), coef_path.terms[index])
        for index, colour in zip(ranking, PALETTE, strict=False)
    ]
    note = "A stronger penalty draws the coefficients towards zero."
    if isinstance(result, FittedModel):
        draw_reference_line(ax, x=result.statistics["alpha"], dashed=True)
        note += " Dashed: the chosen alpha."
    add_legend(ax, entries, "beside")
    set_log_axis(ax, "x")
    return label_axes(ax, "Coefficients along the penalty", _ALPHA_LABEL, "Standardised coefficient", note)


def _require_path(result: CoefficientPath | FittedModel) -> CoefficientPath:
    coef_path: CoefficientPath | None
    if isinstance(result, CoefficientPath):
        coef_path = result
    else:
        require_fit(result, "A path plot")
        coef_path = result.part.path if isinstance(result.part, PenaltyPart) else None
    if coef_path is None or np.count_nonzero(coef_path.alphas) < 2:
        raise LeastwiseError("There is no path to plot. Pass the result of lw.path, or a fit that chose its own alpha.")
    return coef_path


@plot_function
def cv(fit: FittedModel, *, ax: Axes | None = None) -> Figure:
    """The held-out error for each candidate alpha, number of components or degree, and the one chosen."""
    if (curve := get_tuning_curve(fit)) is None:
        raise LeastwiseError(
            t"This fit ({format_title(fit)}) has no cross-validation curve. A penalised or component model has one "
            t"when {Option('alpha')} or {Option('components')} is omitted."
        )
    ax, x, errors, note = prepare_axes(ax), curve.candidates, curve.errors, "Lower is better."
    if curve.standard_errors is not None:
        draw_band(ax, x, errors - curve.standard_errors, errors + curve.standard_errors, BLUE)
        note += " The band is one standard error each side."
    draw_line(ax, x, errors, BLUE, marker="o" if len(x) <= 20 else "", markersize=3.5)
    marker = draw_markers(ax, x[x == curve.chosen], errors[x == curve.chosen], ORANGE, size=8)
    add_legend(ax, [(marker, f"chosen: {format_short(curve.chosen)}")], "upper center")
    if isinstance(fit.part, PenaltyPart):
        set_log_axis(ax, "x")
    else:
        ax.locator_params("x", integer=True)
    loss = "log-loss" if fit.classes else "mean squared error" if fit.family.has_additive_errors else "loss"
    return label_axes(ax, "Cross-validation", curve.label, f"Held-out {loss}", note)


@dataclass(frozen=True, eq=False)
class TuningCurve:
    """The cross-validated error of each candidate value of a hyperparameter."""

    label: str
    candidates: np.ndarray
    errors: np.ndarray
    standard_errors: np.ndarray | None
    chosen: float


def get_tuning_curve(fit: FittedModel) -> TuningCurve | None:
    part = fit.part
    if isinstance(part, PenaltyPart) and (curve := part.curve) is not None:
        mask, alpha = curve.alphas > 0, fit.statistics["alpha"]
        return TuningCurve(_ALPHA_LABEL, curve.alphas[mask], curve.errors[mask], curve.standard_errors[mask], alpha)
    if isinstance(part, ComponentsPart) and (validation := part.validation) is not None:
        counts = np.arange(len(validation.error)) + 1
        return TuningCurve("Components", counts, validation.error, validation.std_error, len(part.axes.rotation))
    if isinstance(part, CurvePart) and len(part.degrees) > 1:
        return TuningCurve("Degree", np.array(part.degrees), part.held_out_rmse**2, None, fit.statistics["degree"])
    return None
