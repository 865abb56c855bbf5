"""What PCR, PLS and LDA share: the components, their scores, and the selection of their number."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.errors import LeastwiseError, ModelFunction, Option
from leastwise.models.core.estimators import ComponentModel
from leastwise.models.core.fit import FittedModel, ModelPart
from leastwise.models.core.new_data import map_rows
from leastwise.resampling.cross_validation import CrossValidationResult
from leastwise.resampling.spec import FoldScheme
from leastwise.solvers.linear.basis import Basis

_MAX_CELLS = 200_000_000


@dataclass(frozen=True, eq=False)
class ComponentAxes:
    """The retained components. Each array has one row for each."""

    basis: Basis
    rotation: np.ndarray  # from the basis, its intercept included, to scores
    names: tuple[str, ...]
    loadings: np.ndarray  # the correlation of each named column with the scores
    variance_ratios: Mapping[str, np.ndarray]  # the fraction that each explains, by the table's column name


@dataclass(frozen=True, eq=False)
class ComponentValidation:
    """The held-out error with 1, 2, ... components."""

    scheme: FoldScheme
    metric: str
    error: np.ndarray
    std_error: np.ndarray

    @staticmethod
    def from_result(result: CrossValidationResult, metric: str) -> ComponentValidation:
        return ComponentValidation(result.scheme, metric, result.errors, result.standard_errors)


@dataclass(frozen=True, eq=False)
class ComponentsPart(ModelPart):
    axes: ComponentAxes
    validation: ComponentValidation | None  # None when the number of components was not cross-validated

    def compute_scores(self, fit: FittedModel, new: Any) -> np.ndarray:
        """Return the component scores of new rows, shape (n, components)."""
        basis, rotation, recipe = self.axes.basis, self.axes.rotation.T, fit.recipe.prediction_recipe
        return map_rows(
            recipe, fit.open_new_data(new), lambda rows: basis.transform_rows(rows.x).dot(rotation), rotation.shape[1]
        )


def select_component_count(options: ComponentModel, result: CrossValidationResult | None, rule: str) -> int:
    """Return the number that `options` fixes, or else the fewest that tie with the minimum held-out error."""
    if options.components is not None:
        return int(options.components)
    return 1 if result is None else result.select_candidate(rule, tolerance=1e-9 * result.errors.max()) + 1


def require_component_count(count: Any, max_count: int, reason: str) -> None:
    if count is not None and (
        not isinstance(count, Integral) or isinstance(count, bool) or not 1 <= int(count) <= max_count
    ):
        raise LeastwiseError(
            t"{Option('components', count)} must be an integer from 1 to {max_count:,} ({reason}), "
            t"or left out for cross-validation to choose."
        )


def require_features(dataset: Dataset, function: str) -> None:
    design = dataset.recipe.design
    if not design.intercept:
        raise LeastwiseError(
            t"{ModelFunction(function)} centres its columns, so it needs an intercept. Remove the '0 +' or '- 1'."
        )
    if design.width == 1:
        raise LeastwiseError(
            t"{ModelFunction(function)} needs at least one feature that varies. Add one to the formula."
        )


def require_cell_limit(cell_count: int, subject: str) -> None:
    if cell_count > _MAX_CELLS:
        raise LeastwiseError(
            t"{subject} would take {cell_count:,} numbers, and the limit is {_MAX_CELLS:,}. "
            t"Use fewer columns, or {ModelFunction('ridge')}."
        )
