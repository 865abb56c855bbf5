"""The error for a likelihood without a finite maximum, which names the terms that cause it."""

from collections.abc import Sequence
from functools import partial
from math import prod

import numpy as np

from leastwise.design.recipe import Rows
from leastwise.design.variables import Factor
from leastwise.errors import Option, SeparationError, format_list
from leastwise.families.family import Family
from leastwise.families.links import IDENTITY, LOG
from leastwise.formatting import format_count, format_short
from leastwise.models.core.classes import get_classes
from leastwise.solvers.glm.maximum_likelihood import Divergence, LikelihoodProblem
from leastwise.solvers.glm.separation import Separation, find_separating_columns


def get_separation_remedy(family: Family) -> Option:
    return Option("firth", True) if family.is_binary_logistic else Option("alpha", "cv")


def build_separation_error(problem: LikelihoodProblem, result: Separation | Divergence) -> SeparationError:
    response = problem.dataset.recipe.response
    assert response is not None
    name, subject = response.label, _name_separating_terms(problem, result)
    remedy = (
        t"Use {get_separation_remedy(problem.family)} for finite coefficients, or merge rare levels or remove the term."
    )
    family = problem.family
    is_bounded = family.link == IDENTITY or (family.link == LOG and np.isfinite(family.maximum))
    if isinstance(result, Divergence) and is_bounded:
        return SeparationError(
            t"The fit did not converge: with {Option('link', family.link.name)} a fitted mean of {name} reaches the "
            t"boundary of its range. Use the default link."
        )
    if isinstance(result, Divergence):
        size = format_short(float(np.abs(result.direction * problem.column_scales).max()))
        remedy = t"Use {Option('alpha')} for a stronger penalty." if problem.firth else remedy
        return SeparationError(
            t"The fit did not converge: the linear predictor reached about {size}. {subject} {name} almost perfectly "
            t"(separation). {remedy}"
        )
    extent = (
        "in every row"
        if result.row_count == problem.dataset.row_counts.used_count
        else f"in at least {format_count(result.row_count, 'row')}"
    )
    claim = f"{name} perfectly {extent}"
    if not family.is_categorical:
        claim += f", where it is always {'0 or at its maximum' if np.isfinite(family.maximum) else 0}"
    if family.predictor_count > 1:
        claim = f"a class of {name} perfectly in some rows"
    levels = _describe_constant_levels(problem, name) if family.predictor_count == 1 else ""
    return SeparationError(t"Separation: {subject} {claim}, so the best coefficients are infinite.{levels} {remedy}")


def _describe_constant_levels(problem: LikelihoodProblem, name: str) -> str:
    """Return a sentence on the first factor, or product of factors, with levels whose response is always extreme."""
    recipe, classes = problem.dataset.recipe, get_classes(problem.dataset.recipe)
    maximum = problem.family.maximum
    for term in recipe.design.terms:
        if term.is_smooth or not term.factors or len(term.factors) < len(term.variables):
            continue
        totals, *counts = problem.dataset.reduce(partial(_count_extremes, tuple(term.factors), maximum))
        values = [repr(level) for level in classes] or ["0", "at its maximum"]
        clauses = [
            f"{value} where {term.label} is {format_list(_format_cell(term.factors, cell) for cell in cells.tolist())}"
            for value, count in zip(values, counts, strict=True)
            if len(cells := np.flatnonzero((count == totals) & (totals > 0)))
        ]
        if clauses:
            return f" {name} is always {', and '.join(clauses)}."
    return ""


def _format_cell(factors: Sequence[Factor], cell: int) -> str:
    codes = np.unravel_index(cell, [len(factor.levels) for factor in factors])
    return ":".join(factor.levels[code] for factor, code in zip(factors, codes, strict=True))


def _count_extremes(factors: tuple[Factor, ...], maximum: float, rows: Rows) -> np.ndarray:
    """Count each cell's rows, its responses of 0 and its responses of `maximum`, shape (3, cells)."""
    shape = [len(factor.levels) for factor in factors]
    cells = np.ravel_multi_index([factor.lookup_codes(rows.block) for factor in factors], shape)
    return np.stack([np.bincount(cells, mask, prod(shape)) for mask in (rows.y >= 0, rows.y == 0, rows.y == maximum)])


def _name_separating_terms(problem: LikelihoodProblem, result: Separation | Divergence) -> str:
    design = problem.dataset.recipe.design
    system = problem.system
    class_count = len(get_classes(problem.dataset.recipe))
    if (
        class_count
        and isinstance(result, Separation)
        and len(columns := find_separating_columns(problem.dataset, class_count))
    ):
        names = format_list(design.names[k] for k in columns)
        return f"{names} predicts" if len(columns) == 1 else f"Each of {names} predicts"
    direction = system.basis.to_shifted_coef(result.direction.reshape(problem.family.predictor_count, -1).T)
    column_sizes = np.abs(direction).max(axis=1) * system.norms
    term_sizes = np.array([column_sizes[span].max(initial=0) for span in design.spans])
    ranked = [k for k in np.argsort(-term_sizes, kind="stable") if term_sizes[k] > 1e-6 * term_sizes.max()]
    names = format_list(design.terms[k].label for k in ranked)
    return f"{names} predicts" if len(ranked) == 1 else f"A combination of {names} predicts"
