"""The what-if panel: an HTML fragment whose script evaluates the fit's scoring graph."""

import json
from collections.abc import Sequence
from importlib.resources import files
from math import floor, isfinite, log10
from typing import Any

import numpy as np
from markupsafe import Markup

from leastwise.data.columns import format_date
from leastwise.errors import LeastwiseError
from leastwise.formatting import format_short
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.response_transform import get_predicted_name
from leastwise.models.prediction import predict_mean
from leastwise.plot_data.what_if.duplicates import select_controls
from leastwise.plot_data.what_if.inputs import Control, Dropdown, PanelInputs, build_controls, rank_controls
from leastwise.plot_data.what_if.intervals import IntervalModel, WidthTable
from leastwise.presentation.labels import format_quantile
from leastwise.presentation.overview.templates import render_template
from leastwise.presentation.phrases import join_names
from leastwise.serialization.scoring.expression import Expression, Value, walk_expressions
from leastwise.serialization.scoring.prediction import build_scoring

SCRIPT = (files(__package__) / "what_if.js").read_text(encoding="utf-8")

_MAX_CONTROLS = 8  # the script evaluates every subset of the changed ones
_MAX_COLUMNS, _MAX_CLASSES, _MAX_LISTED_CONSTANTS = 2000, 10, 100
_MAX_JSON_LENGTH = 1_000_000


def format_what_if(fit: FittedModel, groups: Sequence[Sequence[str]] = ()) -> Markup | None:
    """Return the panel, without a heading, or None if the fit has none.

    `groups` has the columns to show first, in order, each followed by its near-duplicates.
    """
    if not 0 < len(fit.recipe.design.columns) <= _MAX_COLUMNS or len(fit.classes) > _MAX_CLASSES:
        return None
    try:
        if not (controls := build_controls(fit)):
            return None
        ranked = rank_controls(fit, controls, [group[0] for group in groups])
        adjustable, dependent = select_controls(fit, controls, ranked, groups, _MAX_CONTROLS)
        return _render_panel(PanelInputs(fit, controls, adjustable, dependent)) if adjustable else None
    except LeastwiseError:  # a term has no scoring expression, or values within the ranges are outside its domain
        return None


def _render_panel(inputs: PanelInputs) -> Markup | None:
    fit, start_row = inputs.fit, inputs.build_rows({}, 1)
    intervals = IntervalModel(fit)
    estimates = predict_mean(fit, start_row).ravel()
    if not np.isfinite(estimates).all():
        return None
    limits = intervals.predict_intervals(start_row)[:, 0].T if intervals.kind else np.empty((len(estimates), 0))
    scale = 100 if fit.classes else 1
    decimals = _choose_decimals(scale * estimates[0], scale * limits[0])
    data = _encode_model(inputs, intervals) | {"scale": scale, "decimals": decimals}
    # It holds only numbers and the names of operations: the user's text is in the escaped HTML alone.
    text = json.dumps(data, separators=(",", ":"), allow_nan=False)
    if len(text) > _MAX_JSON_LENGTH:
        return None

    def format_value(value: float) -> str:
        return f"{round(scale * value, decimals):z,.{max(decimals, 0)}f}{'%' * bool(fit.classes)}"

    outputs = [
        (label, format_value(estimate), " to ".join(map(format_value, pair)) if np.isfinite(pair).all() else "none")
        for label, estimate, pair in zip(_list_output_labels(fit), estimates, limits, strict=True)
    ]
    varying = {*inputs.dependent, *(control.name for control in inputs.adjustable)}
    constants = [control for name, control in inputs.controls.items() if name not in varying]
    return render_template(
        "report/what_if.html",
        controls=inputs.adjustable,
        dependent_names=join_names(list(inputs.dependent), 10),
        constants=constants[:_MAX_LISTED_CONSTANTS],
        constant_count=len(constants),
        outputs=outputs,
        interval_kind=intervals.kind,
        data=text,
        script=SCRIPT,
        format_start=_format_start,
    )


def _format_start(control: Control) -> str:
    if isinstance(control, Dropdown):
        names = {"level": control.labels[control.start], "rare_level": "one of its levels", "new_group": "a new group"}
        return names[control.start_kind]
    start, divisor = control.start, control.divisor
    if control.is_date:
        return format_date(start / divisor).replace("T", " ") + ":00" * bool(start % divisor)
    return f"{start:.{control.decimals}f}" if control.is_adjustable else format_short(start)


def _choose_decimals(estimate: float, limits: np.ndarray) -> int:
    """Show two digits of the interval's width, or else three of the estimate; one more where that rounds to tens."""
    width = float(np.ptp(limits)) if len(limits) else 0.0
    size = width if isfinite(width) and width > 1e-6 * abs(estimate) else abs(estimate) / 10
    decimals = 1 - floor(log10(size or 1))
    return min(decimals + (decimals < 0), 20)


def _list_output_labels(fit: FittedModel) -> list[str]:
    assert fit.recipe.response is not None
    name = get_predicted_name(fit.recipe.response) if fit.family.has_additive_errors else fit.recipe.response.label
    if fit.classes:
        return [f"Probability that {name} is {level}" for level in fit.classes[len(fit.classes) == 2 :]]
    if quantile := getattr(fit.spec.estimator, "quantile", None):
        return [f"Predicted {format_quantile(quantile)} of {name}"]
    return [f"Predicted {name}" + f" / {fit.recipe.trials}" * bool(fit.recipe.trials)]


def _encode_model(inputs: PanelInputs, intervals: IntervalModel) -> dict[str, Any]:
    """The graph's inputs are the position of each control, and then the width term of each output."""
    scoring = build_scoring(inputs.fit, inputs)
    outputs = [[mean] for mean in scoring.means]
    if intervals.kind:
        for index, (eta, output) in enumerate(zip(scoring.linear_predictors, outputs, strict=True)):
            output += intervals.build_limits(eta, output[0], Expression("number", data=len(inputs.adjustable) + index))
    nodes: list[Any] = []
    indices: dict[Value, int] = {}

    def get_index(value: Value) -> int:
        if not isinstance(value, Expression) and value not in indices:
            indices[value] = len(nodes)
            nodes.append(_encode_number(value))
        return indices[value]

    for expression in walk_expressions(value for output in outputs for value in output):
        operands, data = list(map(get_index, expression.operands)), expression.data
        if expression.operation == "match":
            data = [[key, _encode_number(value)] for key, value in data.items()]
        indices[expression] = len(nodes)
        nodes.append([expression.operation, operands] + [data] * (data is not None))
    return {
        "outputs": [list(map(get_index, output)) for output in outputs],
        "nodes": nodes,
        "tables": list(map(_encode_table, intervals.build_tables(inputs))) if intervals.kind else [],
    }


def _encode_number(value: float) -> float | str:
    """JSON has no NaN or infinity, and JavaScript's `Number` reads these spellings."""
    return float(value) if isfinite(value) else json.dumps(value)


def _encode_table(table: WidthTable) -> dict[str, Any]:
    control_indices, grids, values = table
    by_output = values.reshape(-1, values.shape[-1]).T.tolist()
    rounded = [[_encode_number(float(f"{value:.5g}")) for value in output] for output in by_output]
    return {"controls": control_indices, "grids": [grid.tolist() for grid in grids], "values": rounded}
