"""Sums that involve no column of the design, and the intercept-only model with an offset."""

from collections.abc import Callable

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.matrix import Matrix
from leastwise.design.recipe import Rows
from leastwise.errors import LeastwiseError
from leastwise.families.family import Family
from leastwise.families.links import IDENTITY
from leastwise.solvers.glm.loss_sums import LossBlock, LossRequest, LossSums, reduce_exact_hessian, sum_losses
from leastwise.solvers.glm.newton import LossEvaluation, iterate_newton

_MAX_TABLE_ENTRIES_PER_ROW = 16


def sum_over_responses(function: Callable[[np.ndarray], np.ndarray], rows: Rows) -> np.ndarray:
    """Return the weighted sum of `function(y)` over its last axis. A count that repeats is evaluated only once."""
    y = rows.y
    if y.min() >= 0 and y.max() < _MAX_TABLE_ENTRIES_PER_ROW * len(y) and ((counts := y.astype(np.intp)) == y).all():
        values = np.flatnonzero(totals := np.bincount(counts, rows.weights))
        return np.dot(function(values.astype(float)), totals[values])
    return rows.apply_weights(function(y)).sum(axis=-1)


def compute_response_mean(dataset: Dataset) -> float:
    total, weight = dataset.reduce(lambda rows: rows.apply_weights(np.stack([rows.y, np.ones(len(rows))])).sum(axis=1))
    return float(total / weight)


def fit_offset_intercept(dataset: Dataset, family: Family, mean_eta: float) -> tuple[float, float]:
    """Return the null model's intercept and loss. `mean_eta` is the link of the response's mean, and is finite."""

    def evaluate_loss(coef: np.ndarray, with_hessian: bool) -> LossEvaluation:
        def reducer(rows: Rows) -> tuple[LossSums, ...]:
            block = LossBlock(Matrix.from_dense(np.empty((len(rows), 0)), True), rows.y, rows.weights, rows.offset)
            return sum_losses(family.compute_newton_derivatives, [LossRequest(coef, reduce_exact_hessian)], block)

        return dataset.reduce(reducer)[0].to_evaluation(coef)

    offsets = dataset.reduce(lambda rows: [np.quantile(rows.add_offset(np.zeros(len(rows))), [0, 0.5, 1])])
    candidates = np.min(offsets), np.median(offsets), np.max(offsets)  # one keeps every mean in the link's range
    start = min((evaluate_loss(np.array([mean_eta - offset]), True) for offset in candidates), key=lambda e: e.loss)
    scales = np.array([1 / (abs(mean_eta) or 1) if family.link == IDENTITY else 1.0])
    if start.loss < np.inf:
        for iterate in iterate_newton(evaluate_loss, start, start.hessian, scales, 1e-7):
            if iterate.converged:
                return float(iterate.point.coef[0] + iterate.step[0]), iterate.point.loss - iterate.predicted_decrease
    raise LeastwiseError(
        f"The intercept cannot be estimated with offset({dataset.recipe.offsets[0].label}), which ranges from "
        f"{candidates[0]:g} to {candidates[2]:g}. An offset is on the scale of the {family.link.name} link: "
        "for an exposure n and the log link, write offset(log(n))."
    )


def compute_offset_shift(dataset: Dataset, family: Family) -> float:
    """Return the constant to subtract from the offset so that the null intercept is the link of the response's mean."""
    if not (dataset.recipe.offsets and dataset.recipe.design.intercept):
        return 0.0
    with np.errstate(divide="ignore", invalid="ignore"):
        mean_eta = float(family.link.apply(np.array(compute_response_mean(dataset))))
    return mean_eta - fit_offset_intercept(dataset, family, mean_eta)[0] if np.isfinite(mean_eta) else 0.0
