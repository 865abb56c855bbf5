"""Near-duplicate columns in the what-if panel.

A model's prediction is arbitrary for a row in which two near-duplicates disagree. A numeric column that the adjustable
ones nearly determine therefore has no input: it takes the value of its linear regression on them.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from leastwise.diagnostics.collinearity import compute_coordinates
from leastwise.errors import LeastwiseError
from leastwise.models.core.fit import FittedModel
from leastwise.plot_data.sample import map_sampled_rows
from leastwise.plot_data.what_if.inputs import Control, DependentColumn, Dropdown, Slider

_MIN_DUPLICATE_R2 = 0.9
_MIN_RESIDUAL_DF = 8
_SAMPLE_ROWS = 2000

type Columns = Mapping[str, np.ndarray]


def select_controls(
    fit: FittedModel,
    controls: Mapping[str, Control],
    ranked: Sequence[Control],
    groups: Sequence[Sequence[str]],
    max_count: int,
) -> tuple[list[Control], dict[str, DependentColumn]]:
    """Return the first `max_count` of `ranked` that duplicate no earlier ones, and the columns that depend on those.

    `groups` are known sets of near-duplicates. One with a factor has no linear relation, so it is held constant.
    """
    held = {*group for group in groups if group[1:] and any(isinstance(controls.get(name), Dropdown) for name in group)}
    features = fit.training_summary.features
    names = [name for name in features if isinstance(control := controls.get(name), Slider) and control.is_adjustable]
    columns = _sample_columns(fit, names) if len(names) > 1 else {}
    adjustable: dict[str, Control] = {}
    for control in ranked:
        if len(adjustable) == max_count:
            break
        if control.name not in held and not _regress_column(fit, columns, control.name, list(adjustable)):
            adjustable[control.name] = control
    others = (name for name in columns if name not in adjustable)
    dependent = {name: column for name in others if (column := _regress_column(fit, columns, name, list(adjustable)))}
    return list(adjustable.values()), dependent


def _sample_columns(fit: FittedModel, names: list[str]) -> Columns:
    """Return a sample of the training rows or, for a loaded fit, rows with the same means and correlations."""
    if fit.dataset is not None:
        blocks = map_sampled_rows(
            fit.dataset, lambda rows: np.array([rows.block.get_numbers(name) for name in names]), _SAMPLE_ROWS
        )
        return dict(zip(names, np.hstack(blocks), strict=True))
    try:
        centred = compute_coordinates(fit)[1][1:]
    except LeastwiseError:  # the model file has no cross-products
        return {}
    design = fit.recipe.design
    return {
        term.raw_column: fit.column_means[span[0]] + np.append(centred[:, span[0]], -centred[:, span[0]])
        for term, span in zip(design.terms, design.spans, strict=True)
        if term.raw_column in names
    }


def _regress_column(fit: FittedModel, columns: Columns, name: str, inputs: list[str]) -> DependentColumn | None:
    """Return the regression of the column `name` on the numeric `inputs`, if its adjusted R² makes it a duplicate."""
    inputs = [other for other in inputs if other in columns]
    if name not in columns or not inputs:
        return None
    values = np.column_stack([columns[other] for other in (*inputs, name)])
    is_complete = ~np.isnan(values).any(axis=1)
    values, row_count = values[is_complete], fit.statistics["n"] * is_complete.mean()
    if (residual_df := row_count - len(inputs) - 1) < _MIN_RESIDUAL_DF or not np.ptp(values[:, -1]):
        return None
    means, sds = values.mean(axis=0), np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), np.inf)
    x, y = np.hsplit((values - means) / sds, [-1])
    coef = np.linalg.lstsq(x, y)[0]
    if np.mean((y - x @ coef) ** 2) * (row_count - 1) / residual_df > 1 - _MIN_DUPLICATE_R2:
        return None
    slopes, statistics = coef[:, 0] * sds[-1] / sds[:-1], fit.training_summary.features[name]
    intercept = float(means[-1] - means[:-1] @ slopes)
    slope_by_input = dict(zip(inputs, slopes.tolist(), strict=True))
    return DependentColumn(intercept, slope_by_input, float(statistics.minimum), float(statistics.maximum))
