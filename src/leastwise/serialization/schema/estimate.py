"""The schemas of an estimate, with what a covariance estimator adds to it."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from leastwise.inference.degrees_of_freedom import (
    DegreesOfFreedom,
    VarianceBounds,
    VarianceMoments,
    VarianceSensitivity,
)
from leastwise.inference.estimate import Estimate
from leastwise.inference.undefined_directions import UndefinedDirections
from leastwise.serialization.codec import define_schema
from leastwise.serialization.schema.predicates import has_shape, is_finite, is_in_range, is_unique
from leastwise.solvers.linear.basis import Basis


@define_schema(
    "basis", Basis, "shift retained orthogonalised combinations null_space null_tolerance needs_extended_precision"
)
def _validate_basis(basis: Basis) -> Iterable[bool]:
    width, aliased_count = len(basis.shift), len(basis.shift) - basis.rank
    yield is_finite(basis.shift, width)
    yield is_in_range(basis.retained, width) and is_unique(basis.retained.tolist())
    yield is_in_range(basis.orthogonalised, width) and bool(np.isin(basis.orthogonalised, basis.retained).all())
    yield is_finite(basis.combinations, width, len(basis.orthogonalised))
    yield is_finite(basis.null_space, width, aliased_count) and has_shape(basis.null_tolerance, aliased_count)


define_schema("variance_moments", VarianceMoments, "projection mean covariance")
define_schema("variance_bounds", VarianceBounds, "basis_df mean leverage_weighted_mean")
define_schema("variance_sensitivity", VarianceSensitivity, "covariance derivative residual_df")
define_schema("degrees_of_freedom", DegreesOfFreedom, "coefficient_df max_df components is_wishart")
define_schema("undefined_directions", UndefinedDirections, "directions bread")


def _extract_df_approximation(estimate: Estimate) -> dict[str, Any]:
    """Any other approximation refers to the fit's part, from which loading restores it."""
    return {} if isinstance(estimate.df_approximation, DegreesOfFreedom) else {"df_approximation": None}


@define_schema(
    "estimate",
    Estimate,
    "basis coef weights covariance df undefined_columns df_approximation undefined_directions",
    renamed={"weights": "design_coef"},
    types={"df_approximation": DegreesOfFreedom | None},
    extract=_extract_df_approximation,
)
def _validate_estimate(estimate: Estimate) -> Iterable[bool]:
    width, rank = len(estimate.basis.shift), estimate.basis.rank
    yield is_finite(estimate.coef, rank) and is_finite(estimate.design_coef, width)
    yield has_shape(estimate.covariance, rank, rank)
    yield estimate.df > 0 and all(0 <= column < width for column in estimate.undefined_columns)
    yield from _validate_inference(estimate)


def _validate_inference(estimate: Estimate) -> Iterable[bool]:
    """Yield the conditions on the shapes of the degrees of freedom and undefined directions."""
    rank = estimate.basis.rank
    if (undefined := estimate.undefined_directions) is not None:
        yield is_finite(undefined.directions, len(undefined.directions), rank)
        yield is_finite(undefined.bread, rank, rank)
    if not isinstance(df := estimate.df_approximation, DegreesOfFreedom):
        return
    yield has_shape(df.coefficient_df, len(estimate.design_coef)) and not df.max_df <= 0
    for component in df.components:
        match component:
            case VarianceMoments(projection, mean, covariance):
                size = len(mean)
                yield has_shape(projection, rank, size) and has_shape(mean, size, size)
                yield has_shape(covariance, *[size * (size + 1) // 2] * 2)
            case VarianceBounds(basis_df, mean, leverage_weighted_mean):
                yield has_shape(basis_df, rank) and has_shape(mean, rank, rank)
                yield has_shape(leverage_weighted_mean, rank, rank)
            case VarianceSensitivity(covariance, derivative, residual_df):
                yield has_shape(covariance, rank, rank) and has_shape(derivative, rank, rank) and residual_df > 0
