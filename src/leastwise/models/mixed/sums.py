"""The passes of a linear mixed model: least squares, and the cross-products of its residuals by group."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.matrix import Matrix
from leastwise.design.recipe import Rows
from leastwise.errors import LeastwiseError
from leastwise.models.core.rank import build_full_rank_system
from leastwise.models.mixed.structure import GroupingFactor
from leastwise.solvers.linear.basis import Basis
from leastwise.solvers.linear.conditioning import NormalEquations
from leastwise.solvers.linear.cross_products import CrossProducts, choose_shifts, compute_cross_products
from leastwise.solvers.linear.least_squares import LeastSquaresSolution, solve_least_squares
from leastwise.solvers.mixed.cross_products import GroupCrossProducts, compute_group_blocks

_MAX_ONE_PASS_WIDTH = 500
MAX_CANCELLATION = 1e3  # of a sum of squares, in each of the two subtractions that one pass needs


def sum_in_one_pass(
    dataset: Dataset, factors: tuple[GroupingFactor, ...]
) -> tuple[NormalEquations, LeastSquaresSolution, GroupCrossProducts | None]:
    """Return the least-squares fit, and its residuals' cross-products if those of y determine them accurately."""
    if dataset.recipe.design.width > _MAX_ONE_PASS_WIDTH:
        system = build_full_rank_system(dataset)
        return system, solve_least_squares(dataset, system), None
    shift, y_shift = choose_shifts(dataset)
    totals, *blocks = dataset.reduce(partial(_sum_block, Basis.from_shift(shift), y_shift, None, factors))
    system = build_full_rank_system(dataset, totals)
    ols = solve_least_squares(dataset, system)
    if system.cross_products is not totals or len(system.basis.aliased):
        return system, ols, None
    to_residuals = np.eye(len(shift) + 1)
    to_residuals[:-1, -1] = -(coef := _shift_intercept(system, ols))
    if not totals.yty + np.dot(coef**2, system.gram.diagonal()) < MAX_CANCELLATION * ols.rss:
        return system, ols, None
    sums = _assemble_sums(totals, *blocks)
    for within in sums.within:
        within[:, :, -1] -= np.tensordot(within[:, :, -len(coef) - 1 : -1], coef, 1)
    return system, ols, replace(sums, gram=to_residuals.T @ sums.gram @ to_residuals)


def sum_residuals(
    dataset: Dataset, factors: tuple[GroupingFactor, ...], system: NormalEquations, ols: LeastSquaresSolution
) -> GroupCrossProducts:
    """Return the cross-products with least-squares residuals as y, which avoids cancellation at a high R²."""
    reducer = partial(_sum_block, system.basis, system.y_shift, _shift_intercept(system, ols), factors)
    return _assemble_sums(*dataset.reduce(reducer))


def _shift_intercept(system: NormalEquations, ols: LeastSquaresSolution) -> np.ndarray:
    return np.append(ols.coef[0] - system.y_shift, ols.coef[1:])


def _sum_block(
    basis: Basis, y_shift: float, coef: np.ndarray | None, factors: tuple[GroupingFactor, ...], rows: Rows
) -> tuple[CrossProducts, Any, Any]:
    z, y = basis.transform_rows(rows.x), rows.y_minus_offset - y_shift
    if coef is not None:
        y -= z.dot(coef)
    groupings = [factor.build_grouping(rows.block) for factor in factors]
    if any(grouping.codes.min() < 0 for grouping in groupings):
        raise LeastwiseError("The data changed while the model was fitted: it has a new group. Fit to a copy.")
    return compute_cross_products(z, y, None), *compute_group_blocks([z, Matrix.from_dense(y[:, None])], groupings)


def _assemble_sums(totals: CrossProducts, within: Any, between: Any) -> GroupCrossProducts:
    gram = np.pad(totals.gram.toarray(), (0, 1))
    gram[-1] = gram[:, -1] = np.append(totals.xty, totals.yty)
    return GroupCrossProducts(totals.row_count, gram, within, between)
