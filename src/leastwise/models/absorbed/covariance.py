"""Sandwich estimators for the slopes of a regression on within-transformed columns.

The slopes' scores are those of the regression with indicators. Only the small-sample corrections involve the effects:
HC1, HAC and CR1 count them, HC2 and HC3 add their leverage, and CR2 needs their block of each cluster's hat matrix.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from leastwise.design.dataset import Dataset
from leastwise.design.recipe import Rows
from leastwise.design.transformed import TransformedDataset
from leastwise.design.variables import Factor
from leastwise.inference.covariance import CovarianceSpec, apply_sandwich, restrict_notices
from leastwise.inference.degrees_of_freedom import DegreesOfFreedom, VarianceBounds, VarianceMoments
from leastwise.inference.estimate import Estimate
from leastwise.inference.scores import Scores
from leastwise.inference.undefined_directions import UndefinedDirections
from leastwise.models.absorbed.scores import SlopeScores
from leastwise.models.absorbed.within import WithinColumns, sort_factors
from leastwise.notices import Notice
from leastwise.solvers.linear.basis import Basis

_MAX_INDICATOR_COLUMNS = 500
_MAX_INDICATOR_OPERATIONS = 1e10  # rows times squared columns

type _Result = tuple[Estimate, CovarianceSpec, list[Notice]]


def apply_within_sandwich(
    estimate: Estimate, dataset: Dataset, scores: Scores, bread: np.ndarray, spec: CovarianceSpec, within: WithinColumns
) -> _Result:
    """Like `apply_sandwich`, on a dataset of `within`. With effects, the intercept keeps its model-based variance."""
    if within.equations is None:
        return apply_sandwich(estimate, dataset, scores, bread, spec)
    if estimate.basis.rank == 1:
        return estimate, CovarianceSpec(), []
    slopes = SlopeScores(scores, bread[1:, 1:], sort_factors(dataset.recipe), within.equations)
    if spec.kind in ("HC0", "HC1", "HAC", "CR1", "auto"):
        df = dataset.observation_count - len(slopes.bread)
        scale = (df / max(df - _count_effects(dataset, slopes, spec.kind), 1)) ** 0.5
        result = _apply_estimator(estimate, dataset, slopes.bread, spec, partial(slopes.compute_scaled, scale))
        if (spec := result[1]).kind != "CR2":  # which "auto" may choose
            return result
    adjusted, indicator_count, is_approximate = _adjust_for_leverage(dataset, slopes, spec.kind)
    estimate, spec, notices = _apply_estimator(estimate, dataset, slopes.bread, spec, adjusted, indicator_count)
    return estimate, spec, notices + [Notice("approximate_effect_leverage")] * is_approximate


def _count_effects(dataset: Dataset, slopes: SlopeScores, kind: str) -> int:
    """Return the number of parameters that the correction n / (n - p) counts beside the slopes."""
    if kind not in ("CR1", "auto"):
        return 0 if kind == "HC0" else slopes.equations.rank
    crossed = [f for f in slopes.factors if not any(_is_nested(dataset, f, group) for group in dataset.recipe.groups)]
    return min(1 + sum(len(factor.levels) - 1 for factor in crossed), slopes.equations.rank)


def _adjust_for_leverage(dataset: Dataset, slopes: SlopeScores, kind: str) -> tuple[Scores, int, bool]:
    """Return the scores, their number of indicator columns, and whether the effects' leverage is approximate.

    Bell-McCaffrey degrees of freedom are those of the regression with indicators, if it is small. Effects that are
    nested in the clusters change neither them nor CR2, unless the row weights are sampling weights.
    """
    recipe, equations, first = dataset.recipe, slopes.equations, slopes.factors[0]
    pairs = [(k, g) for k, f in enumerate(slopes.factors) for g in recipe.groups if not _is_nested(dataset, f, g)]
    is_nested = bool(recipe.groups) and all(index for index, _ in pairs)
    is_sampling = recipe.weights is not None and recipe.weight_type == "sampling"
    first_counts = ([len(first.levels)] if is_sampling or not is_nested else []) + ([0] if is_nested else [])
    for first_count in first_counts if equations.is_direct and kind not in ("HC2", "HC3") else ():
        count = equations.rank - len(first.levels) + first_count
        if count <= _MAX_INDICATOR_COLUMNS and dataset.row_counts.used_count * count**2 <= _MAX_INDICATOR_OPERATIONS:
            return partial(slopes.append_indicators, first_count > 0), count, is_sampling and not first_count
    if recipe.groups:
        return slopes.adjust_cells(dataset, pairs), 0, True
    power = 1 if kind == "HC3" else 0.5
    return partial(slopes.add_leverage, power, recipe.weight_type == "frequency"), 0, not equations.is_direct


def _apply_estimator(
    estimate: Estimate, dataset: Dataset, bread: np.ndarray, spec: CovarianceSpec, scores: Scores, count: int = 0
) -> _Result:
    """`bread` is that of the slopes. `scores` has their columns, and then `count` orthonormal ones."""
    assert estimate.covariance is not None
    names, dispersion = dataset.recipe.design.names[1:], estimate.covariance[1, 1] / bread[0, 0]
    bread, basis = block_diag(bread, np.eye(count)), _build_slope_basis(estimate.basis, count)
    slopes = Estimate(basis, np.zeros(basis.rank), np.zeros(len(basis.shift)), dispersion * bread, estimate.df)
    all_names = [*names, *(f"(effect {k})" for k in range(count))]
    dataset = TransformedDataset.from_dataset(dataset, False, all_names, lambda rows: rows)
    slopes, spec, notices = apply_sandwich(slopes, dataset, scores, bread, spec)
    return _embed_inference(estimate, slopes), spec, restrict_notices(notices, set(names))


@dataclass(frozen=True, eq=False)
class _Membership:
    """The cluster of each level, -1 until the level is seen; None once a level has two clusters."""

    clusters: np.ndarray | None

    @staticmethod
    def from_rows(factor: Factor, group: Factor, rows: Rows) -> _Membership:
        levels, codes = factor.get_codes(rows.block), group.get_codes(rows.block)
        clusters = np.full(len(factor.levels), -1)
        clusters[levels] = codes
        return _Membership(clusters if np.array_equal(clusters[levels], codes) else None)

    def merge(self, other: _Membership) -> _Membership:
        first, second = self.clusters, other.clusters
        if first is None or second is None or ((first != second) & (np.minimum(first, second) >= 0)).any():
            return _Membership(None)
        return _Membership(np.maximum(first, second))


def _is_nested(dataset: Dataset, factor: Factor, group: Factor) -> bool:
    """Return whether each level of `factor` lies within one cluster of `group`."""
    while isinstance(dataset, TransformedDataset):
        dataset = dataset.base
    return set(group.columns) <= set(factor.columns) or (
        len(group.levels) <= len(factor.levels)
        and dataset.reduce(partial(_Membership.from_rows, factor, group)).clusters is not None
    )


def _build_slope_basis(basis: Basis, indicator_count: int) -> Basis:
    """Return the basis without its intercept, and with `indicator_count` further columns."""
    width, padding = len(basis.shift) - 1, ((0, indicator_count), (0, 0))
    return replace(
        basis,
        shift=np.zeros(width + indicator_count),
        retained=np.concatenate([basis.retained[1:] - 1, width + np.arange(indicator_count)]),
        orthogonalised=basis.orthogonalised - 1,
        combinations=np.pad(basis.combinations[1:], padding),
        null_space=np.pad(basis.null_space[1:], padding),
    )


def _embed_inference(estimate: Estimate, slopes: Estimate) -> Estimate:
    """Return `estimate` with the covariance and degrees of freedom of the leading columns of `slopes`."""
    assert estimate.covariance is not None
    assert slopes.covariance is not None
    count, width = estimate.basis.rank - 1, len(estimate.design_coef) - 1

    def embed_matrix(matrix: np.ndarray, corner: float = 0.0) -> np.ndarray:
        return block_diag(corner, matrix[:count, :count])

    def embed_component(component: Any) -> Any:
        if isinstance(component, VarianceMoments):
            moments = component.restrict_to_leading(count)
            return replace(moments, projection=np.pad(moments.projection, ((1, 0), (0, 0))))
        means = map(embed_matrix, (component.mean, component.leverage_weighted_mean))
        return VarianceBounds(np.append(slopes.df, component.basis_df[:count]), *means)

    df, undefined = slopes.df_approximation, slopes.undefined_directions
    if isinstance(df, DegreesOfFreedom):
        coefficient_df = np.append(slopes.df, df.coefficient_df[:width])
        df = replace(df, coefficient_df=coefficient_df, components=tuple(map(embed_component, df.components)))
    if undefined is not None:
        directions = undefined.directions[:, :count]
        shares = np.vecdot(np.linalg.solve(undefined.bread[:count, :count], directions.T).T, directions)
        directions = np.pad(directions[shares > 1e-12], ((0, 0), (1, 0)))
        undefined = UndefinedDirections(directions, embed_matrix(undefined.bread)) if len(directions) else None
    return replace(
        estimate,
        covariance=embed_matrix(slopes.covariance, estimate.covariance[0, 0]),
        df=slopes.df,
        undefined_columns=tuple(column + 1 for column in slopes.undefined_columns if column < width),
        df_approximation=df,
        undefined_directions=undefined,
    )
