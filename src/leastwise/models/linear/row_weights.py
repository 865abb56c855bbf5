"""What the row weights of an unpenalised regression mean, and which covariance it has, when the user has not said."""

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.recipe import Recipe, Rows
from leastwise.inference.covariance import CovarianceSpec
from leastwise.models.core.spec import ModelSpec


def resolve_weight_type(spec: ModelSpec, dataset: Dataset) -> Dataset:
    """Return the dataset with its recipe's `weight_type` set."""
    if dataset.recipe.weights is None:
        return dataset
    if spec.weight_type is not None:
        return dataset.with_weight_type(spec.weight_type)
    if not spec.family.has_dispersion and spec.trials is None:
        fractional_weight_count, fractional_response_count = dataset.reduce(_count_fractions)
        if fractional_response_count or spec.family.accepts_trials:  # the exposure of a rate, or trials
            return dataset.with_weight_type("precision")
        if not fractional_weight_count:
            return dataset.with_weight_type("frequency")
    # The design-based estimators hold for precisions too. Any other was chosen explicitly, and has its textbook form.
    return dataset.with_weight_type("sampling" if spec.covariance.kind in ("auto", "CR2") else "precision")


def resolve_covariance(spec: ModelSpec, recipe: Recipe) -> CovarianceSpec:
    """Return the spec's covariance estimator, with the default resolved for the family and the weights."""
    if spec.covariance.is_default and spec.family.has_robust_default:
        return CovarianceSpec("design")
    return spec.covariance.resolve_default(recipe)


def _count_fractions(rows: Rows) -> tuple[int, int]:
    assert rows.weights is not None
    return int(np.count_nonzero(rows.weights % 1)), int(np.count_nonzero(rows.y % 1))
