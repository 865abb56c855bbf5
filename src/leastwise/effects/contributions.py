"""The decomposition of a linear predictor into a baseline and one additive contribution per feature."""

from dataclasses import dataclass
from math import prod
from numbers import Integral
from typing import Any, Self

import numpy as np
import scipy.sparse

from leastwise.data.progress import show_progress
from leastwise.data.tables import Table
from leastwise.design.recipe import Rows
from leastwise.design.terms import Design
from leastwise.design.variables import NumericVariable
from leastwise.effects.equations import build_equations, select_equation
from leastwise.effects.scale import ResponseScale
from leastwise.errors import LeastwiseError, Option, require_choice
from leastwise.models.core.fit import FittedModel, require_fit
from leastwise.models.core.linear_predictor import LinearPredictor
from leastwise.models.core.new_data import map_rows
from leastwise.models.mixed.structure import group_random_effects


@dataclass(frozen=True, eq=False)
class Decomposer:
    """Computes contributions for blocks of rows. It holds no data, so reducers may refer to it."""

    names: tuple[str, ...]  # the features, then the grouping factors of a mixed model
    allocation: Any  # sparse, shape (p, features): each coefficient divided equally among its term's features
    baseline_row: np.ndarray  # shape (p,)
    baseline_group_effects: np.ndarray | float
    baseline: float
    predictor: LinearPredictor
    scale: ResponseScale
    offsets: tuple[NumericVariable, ...] = ()  # each contributes its own value, after the groups

    @classmethod
    def from_fit(cls, fit: FittedModel, baseline: Any = "mean", event: Any = None) -> Self:
        design, offsets, equation = fit.recipe.design, fit.recipe.offsets, select_equation(build_equations(fit), event)
        factors = (*(effects[0].group for effects in group_random_effects(fit.recipe)), *fit.recipe.absorbed)
        groups = [_make_unique(factor.label, set(design.columns)) for factor in factors]
        row, group_effects = _build_baseline(fit, baseline, len(groups))
        return cls(
            names=(*design.columns, *groups, *(f"offset({offset.label})" for offset in offsets)),
            allocation=_allocate_coefficients(design, equation.design_coef),
            baseline_row=row,
            baseline_group_effects=group_effects,
            baseline=float(equation.estimate_prediction(row)[0][0, 0] + np.sum(group_effects)),
            predictor=fit.linear_predictor,
            scale=equation.scale,
            offsets=offsets,
        )

    def decompose(self, rows: Rows) -> np.ndarray:
        """Return coefficient × (value − baseline value), summed by feature, shape (n, len(names))."""
        x, allocation = rows.x, self.allocation
        values = (x.dense - self.baseline_row[x.layout.dense]) @ allocation[x.layout.dense]
        if x.sparse is not None:
            sparse_allocation = allocation[x.layout.sparse]
            values += (x.sparse @ sparse_allocation).toarray() - self.baseline_row[x.layout.sparse] @ sparse_allocation
        if len(self.names) == allocation.shape[1]:
            return values
        group_effects = self.predictor.compute_group_effects(rows) - self.baseline_group_effects
        return np.hstack([values, group_effects, *(offset.compute_columns(rows.block) for offset in self.offsets)])


@dataclass(frozen=True, eq=False)
class Decomposition:
    """The contributions for many rows. A row that has no prediction is NaN."""

    events: list[str]  # the class of each linear predictor
    names: list[str]
    baselines: np.ndarray  # shape (n, events)
    contributions: np.ndarray  # shape (n, events, names)
    predictions: np.ndarray  # shape (n, events)


@dataclass(frozen=True, eq=False)
class RowDecomposition:
    """One linear predictor: `prediction` is `baseline` plus the `contributions`, which are in descending magnitude."""

    baseline: float
    contributions: dict[str, float]
    prediction: float
    scale: ResponseScale


@show_progress("Computing contributions")
def contributions(
    fit: FittedModel, new: Any, baseline: Any = "mean", *, top: int | None = None, event: Any = None
) -> Table:
    """Split each prediction into a baseline and one contribution per feature, on the model's linear scale.

    Args:
        fit: Any fit, with or without its data.
        new: The rows to explain, as for `predict`.
        baseline: `"mean"` compares with the mean of each design column, `"zero"` with the intercept alone, and a
            table of one row with that row.
        top: The number of features to keep, those with the largest contributions. The rest are summed as `other`.
        event: With three or more classes, the one whose log-odds against the first are split. By default the
            table has a line for each `row` and `class`.

    Returns:
        A table of `baseline`, one column per feature, and `prediction`, which is their sum. An interaction is
        divided equally among its features, and a mixed model adds a column for each grouping factor. A row that
        cannot be predicted is NaN.
    """
    require_fit(fit, "contributions")
    result = decompose_rows(fit, new, baseline, event)
    events, names = result.events, result.names
    values = result.contributions.reshape(result.predictions.size, len(names))
    if top is not None:
        names, values = _select_largest(names, values, top)
    row_count = len(result.predictions)
    keys = {"row": np.arange(row_count).repeat(len(events)), "class": events * row_count} if len(events) > 1 else {}
    reserved = {*keys, "baseline", "prediction"}
    names = [_make_unique(name, {*names, *reserved}) if name in reserved else name for name in names]
    columns = {"baseline": result.baselines.ravel(), **dict(zip(names, values.T, strict=True))}
    return fit.build_table({**keys, **columns, "prediction": result.predictions.ravel()})


def decompose_rows(fit: FittedModel, new: Any, baseline: Any = "mean", event: Any = None) -> Decomposition:
    """Return the contributions to every linear predictor, or to that of `event`, for each row of `new`."""
    equations = build_equations(fit)
    equations = equations if event is None else (select_equation(equations, event),)
    events, indices = [equation.scale.event for equation in equations], [equation.index for equation in equations]
    decomposers, predictor = [Decomposer.from_fit(fit, baseline, name or None) for name in events], fit.linear_predictor
    shape = len(decomposers), len(names := list(decomposers[0].names)) + 1

    def decompose_block(rows: Rows) -> np.ndarray:
        eta, values = predictor.predict(rows).reshape(len(rows), -1), np.empty((*shape, len(rows)))
        for table, decomposer, index in zip(values, decomposers, indices, strict=True):
            table[:-1], table[-1] = decomposer.decompose(rows).T, eta[:, index]
            table[:, np.isnan(table[-1])] = np.nan
        return values.reshape(-1, len(rows)).T

    values = map_rows(fit.recipe.prediction_recipe, fit.open_new_data(new), decompose_block, prod(shape))
    values = values.reshape(-1, *shape)
    baselines = np.where(np.isnan(values[..., -1]), np.nan, [decomposer.baseline for decomposer in decomposers])
    return Decomposition(events, names, baselines, values[..., :-1], values[..., -1])


def decompose_row(
    fit: FittedModel, row: Any, baseline: Any = "mean", *, top: int | None = None, event: Any = None
) -> RowDecomposition:
    """Return the contributions for a table of one row. The arguments are those of `contributions`."""
    result, scale = decompose_rows(fit, row, baseline, event), select_equation(build_equations(fit), event).scale
    _require_one_prediction(result.predictions[:, 0], "The row to explain")
    names, values = _select_largest(
        result.names, result.contributions[:, 0], len(result.names) or 1 if top is None else top
    )
    by_name = dict(zip(names, values[0].tolist(), strict=True))
    return RowDecomposition(float(result.baselines[0, 0]), by_name, float(result.predictions[0, 0]), scale)


def _allocate_coefficients(design: Design, coef: np.ndarray) -> Any:
    feature_indices = {name: index for index, name in enumerate(design.columns)}
    entries = [
        (column, feature_indices[name], coef[column] / len(term.columns))
        for term, span in zip(design.terms, design.spans, strict=True)
        for name in term.columns
        for column in span
    ]
    columns, features, values = np.array(entries).reshape(-1, 3).T
    shape = design.width, len(feature_indices)
    return scipy.sparse.csr_array((values, (columns.astype(int), features.astype(int))), shape)


def _build_baseline(fit: FittedModel, baseline: Any, group_count: int) -> tuple[np.ndarray, np.ndarray | float]:
    """Return the baseline's design row and its group effects."""
    width, predictor, basis = fit.recipe.design.width, fit.linear_predictor, fit.basis
    if isinstance(baseline, str):
        require_choice("baseline", baseline, ("mean", "zero"))
        return fit.column_means if baseline == "mean" else np.eye(1, width)[0] * fit.recipe.design.intercept, 0.0

    def stack_columns(rows: Rows) -> np.ndarray:
        columns = np.hstack([rows.x.toarray(), predictor.compute_group_effects(rows)])
        return np.where(basis.is_estimable(rows.x)[:, None], columns, np.nan)

    source = fit.open_new_data(baseline).head(2)
    values = map_rows(fit.recipe.prediction_recipe, source, stack_columns, width + group_count)
    _require_one_prediction(values[:, 0], "The baseline")
    return values[0, :width], values[0, width:]


def _require_one_prediction(predictions: np.ndarray, subject: str) -> None:
    if len(predictions) != 1:
        raise LeastwiseError(f"{subject} must be a table of exactly one row, such as data.head(1).")
    if np.isnan(predictions[0]):
        raise LeastwiseError(f"{subject} has no prediction: a feature is missing, or the row is not estimable.")


def _select_largest(names: list[str], values: np.ndarray, top: int) -> tuple[list[str], np.ndarray]:
    """Return the `top` features in descending order of mean absolute contribution, then the sum of the rest."""
    if not isinstance(top, Integral) or isinstance(top, bool) or top < 1:
        raise LeastwiseError(t"{Option('top', top)} must be an integer of 1 or more.")
    order = np.argsort(-np.nansum(np.abs(values), axis=0), kind="stable")
    selected = [names[index] for index in order[:top]]
    if top >= len(names):
        return selected, values[:, order]
    remainder = values[:, order[top:]].sum(axis=1)
    return [*selected, _make_unique("other", set(names))], np.column_stack([values[:, order[:top]], remainder])


def _make_unique(name: str, reserved: set[str]) -> str:
    while name in reserved:
        name += "_"
    return name
