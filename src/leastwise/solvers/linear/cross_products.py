"""Mergeable weighted cross-products: the sufficient statistics of a linear model."""

from dataclasses import dataclass

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.matrix import Gram, Matrix
from leastwise.errors import LeastwiseError, ModelFunction
from leastwise.solvers.arrays import compute_next_power_of_two

MAX_WIDTH = 12_000


@dataclass(frozen=True, eq=False)
class CrossProducts:
    """Weighted cross-products of X and y. Those of disjoint rows add up."""

    row_count: int
    gram: Gram
    xty: np.ndarray
    yty: float
    y_sum: float
    log_weight_sum: float


def compute_cross_products(x: Matrix, y: np.ndarray, weights: np.ndarray | None) -> CrossProducts:
    with np.errstate(over="ignore", invalid="ignore"):  # the caller detects overflow in the result
        y = np.ascontiguousarray(y)
        weighted_y = y if weights is None else y * weights
        log_weights = 0.0 if weights is None else float(np.log(weights).sum())
        # BLAS computes X'w and X'Wy two to four times faster separately than as one matrix product.
        gram, xty = x.compute_gram(weights), x.tdot(weighted_y)
        y_sum = float(xty[0] if x.layout.intercept else weighted_y.sum())
        return CrossProducts(len(x), gram, xty, float(np.dot(weighted_y, y)), y_sum, log_weights)


def choose_shifts(dataset: Dataset) -> tuple[np.ndarray, float]:
    """Return the shift of each design column, and of y, that prevents cancellation in the cross-products.

    Only a column far from zero is shifted, by a rounded midrange, which makes the subtraction exact. Other columns are
    used without a copy.
    """
    pilot, design = dataset.get_pilot_rows(), dataset.recipe.design
    shift = np.zeros(design.width)
    if not len(pilot):
        return shift, 0.0
    sample = np.concatenate([pilot.x.dense.T, pilot.y_minus_offset[None]])
    low, high = sample.min(axis=1), sample.max(axis=1)
    if ((largest := np.maximum(high, -low)) < 1e-140).any() and (
        underflows := (largest > 0) & (largest < 1e-140)
    ).any():
        raise build_range_error(dataset, np.append(pilot.x.layout.dense, design.width)[np.argmax(underflows)])
    if not design.intercept or not (needs_shift := (low > high / 2) | (high < low / 2)).any():
        return shift, 0.0
    unit = compute_next_power_of_two(high - low) / 4
    midrange = np.where(low == high, low, np.round((low / 2 + high / 2) / unit) * unit)
    offsets = np.where(needs_shift, midrange, 0.0)
    shift[pilot.x.layout.dense] = offsets[:-1]
    return shift, float(offsets[-1])


def build_range_error(dataset: Dataset, column: int) -> LeastwiseError:
    """Return the error for a design `column` whose squares are outside float64's range. Index p is the response."""
    recipe = dataset.recipe
    name = (*recipe.design.names, recipe.response.label if recipe.response else "")[column]
    return LeastwiseError(f"{name} has values too large or too small to square (beyond 1e±140). Change its units.")


def require_max_width(dataset: Dataset) -> None:
    """Raise if the design has more than `MAX_WIDTH` columns, before its Gram matrix is allocated."""
    design = dataset.recipe.design
    if design.width > MAX_WIDTH:
        widest = max(design.terms, key=lambda term: term.width)
        detail = f" ({widest.width:,} of them for {widest.label})" if widest.width > 1 else ""
        raise LeastwiseError(
            t"The design has {design.width:,} columns{detail}, and this model takes at most {MAX_WIDTH:,}. "
            t"Use fewer terms, or {ModelFunction('lasso')} or {ModelFunction('ridge')}."
        )
