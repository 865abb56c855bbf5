"""Levels, interaction cells and classes that depend on one row."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np

from leastwise.design.recipe import Rows
from leastwise.design.variables import Factor
from leastwise.models.core.fit import FittedModel
from leastwise.serialization.disclosure.record import Disclosure

type Crossing = tuple[Factor, ...]  # its cells are the combinations of levels; the empty crossing has one cell

_MAX_WEIGHT_SHARE = 0.999  # above it, a cell's weighted means equal one row's values to three digits


@dataclass(frozen=True, eq=False)
class CellTotals:
    """Each array has shape (cells,). The weights are None in an unweighted or loaded fit."""

    row_counts: np.ndarray
    weight_sums: np.ndarray | None = None
    max_weights: np.ndarray | None = None

    @staticmethod
    def from_rows(rows: Rows, crossing: Crossing) -> CellTotals:
        codes, cell_count = np.zeros(len(rows), np.intp), prod(len(factor.levels) for factor in crossing)
        for factor in crossing:
            codes = codes * len(factor.levels) + factor.get_codes(rows.block)
        row_counts = np.bincount(codes, minlength=cell_count)
        if rows.weights is None:
            return CellTotals(row_counts)
        np.maximum.at(max_weights := np.zeros(cell_count), codes, rows.weights)
        return CellTotals(row_counts, np.bincount(codes, rows.weights, cell_count), max_weights)

    def merge(self, other: CellTotals) -> CellTotals:
        row_counts = self.row_counts + other.row_counts
        if self.max_weights is None or other.max_weights is None:
            return CellTotals(row_counts)
        weight_sums = self.weight_sums + other.weight_sums  # type: ignore[operator]
        return CellTotals(row_counts, weight_sums, np.maximum(self.max_weights, other.max_weights))


def count_cell_coefficients(fit: FittedModel) -> dict[Crossing, int]:
    """Return each crossing by whose cells the file holds sums, with the number of coefficients per cell."""
    recipe, counts = fit.recipe, Counter[Crossing]()
    for term in recipe.design.derived_terms:
        factors = sorted(term.factors, key=lambda factor: factor.label)
        counts[tuple(factors)] += prod(len(v.names) for v in term.variables if not isinstance(v, Factor))
    variance_variables = recipe.variance_design.variables if recipe.variance_design else ()
    singles = {(v,): 1 for v in (*variance_variables, recipe.response) if isinstance(v, Factor)}
    return singles | counts | {(): 1}


def get_stored_cell_totals(fit: FittedModel) -> dict[Crossing, CellTotals]:
    """Return the row counts that a loaded fit holds: those of each factor's levels and, unweighted, of the classes."""
    counts, response = fit.training_summary.level_counts, fit.recipe.response
    factors = fit.recipe.design.factors
    totals: dict[Crossing, CellTotals] = {(factor,): CellTotals(counts[factor.label]) for factor in factors}
    if isinstance(response, Factor) and fit.recipe.weights is None:
        totals[(response,)] = CellTotals(fit.training_scores.confusion.sum(axis=1))
    return totals


def find_cell_disclosures(
    fit: FittedModel, crossing: Crossing, totals: CellTotals, coefficient_count: int
) -> Iterator[Disclosure]:
    """Yield the cells with at most `coefficient_count` rows, and those with one dominant weight."""
    recipe, label = fit.recipe, ":".join(factor.label for factor in crossing)
    is_only_predictor = {name for factor in crossing for name in factor.columns} == set(recipe.design.columns)
    if is_only_predictor and fit.covariance_spec.kind.startswith("HC") and recipe.weights is None:
        coefficient_count += 1  # the robust covariance adds the cell's sum of squared residuals
    is_small = (totals.row_counts > 0) & (totals.row_counts <= coefficient_count)
    is_dominated = np.zeros_like(is_small)
    if totals.max_weights is not None and totals.weight_sums is not None:
        is_dominated = totals.max_weights > _MAX_WEIGHT_SHARE * totals.weight_sums
    for index in np.flatnonzero(is_small | is_dominated):
        codes = np.unravel_index(index, [len(factor.levels) for factor in crossing])
        levels = tuple((factor.label, factor.levels[code]) for factor, code in zip(crossing, codes, strict=True))
        if not is_small[index]:
            yield Disclosure("weight", label, levels)
        elif crossing:
            yield Disclosure("class" if crossing == (recipe.response,) else "cell", label, levels)
