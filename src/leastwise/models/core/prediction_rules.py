"""The options that apply only to new rows: `impute`, `optional_columns` and `bounds`."""

from math import inf
from numbers import Real
from typing import Any

from leastwise.data.imputation import Imputation, LabelRule
from leastwise.design.recipe import Recipe
from leastwise.design.smooths.term import SmoothTerm
from leastwise.design.terms import Design, Term
from leastwise.errors import LeastwiseError, Option
from leastwise.models.core.training_summary import TrainingDataSummary

type Bounds = tuple[float | None, float | None]


def parse_bounds(given: Any) -> Bounds | None:
    """Validate the option `bounds`. An infinite limit becomes None."""
    if given is None:
        return None
    if isinstance(given, list | tuple) and len(given) == 2 and all(v is None or isinstance(v, Real) for v in given):
        low, high = (
            default if value is None else float(value) for value, default in zip(given, (-inf, inf), strict=True)
        )
        if low < high:
            return None if low == -inf else low, None if high == inf else high
    raise LeastwiseError(t"{Option('bounds', given)} must be a lower and a higher number; either may be None.")


def parse_imputation_options(impute: Any, optional_columns: Any) -> dict[str, Any]:
    """Return the two options as fields of a spec. Optional columns imply imputation."""
    names = optional_columns if isinstance(optional_columns, list | tuple) else [optional_columns]
    names = [] if optional_columns is None else names
    if not all(isinstance(name, str) for name in names):
        raise LeastwiseError(t"{Option('optional_columns', optional_columns)} must be one or more column names.")
    return {"impute": bool(impute or names), "optional_columns": tuple(names)}


def build_imputation(recipe: Recipe, summary: TrainingDataSummary) -> Imputation:
    """Replace with the training mean or the most frequent level, unless the column's terms have a rule of their own."""
    design, row_filter = recipe.design, recipe.prediction_recipe.row_filter
    means = {**summary.offset_means, **{name: float(column.mean) for name, column in summary.features.items()}}
    numbers = {
        name: (recipe.kinds[name], None if name in row_filter.imputed_columns else mean) for name, mean in means.items()
    }
    # A penalised factor has a column for unseen levels, so any label that is not a level selects that column.
    parametric = find_parametric_factors(design)
    labels = {}
    for factor in design.factors:
        modal_level = factor.levels[summary.level_counts[factor.label].argmax()]
        replacement = modal_level if factor.label in parametric else f"not {max(factor.levels, key=len)}"
        unseen_level = factor.unseen_level or replacement
        labels[factor.label] = LabelRule(frozenset(factor.levels), unseen_level, factor.missing_level or unseen_level)
    return Imputation(numbers, labels)


def find_parametric_factors(design: Design) -> set[str]:
    """Return the labels of the factors that a term other than a penalised one codes, which rejects unseen levels."""
    return {factor.label for term in design.derived_terms if not _accepts_unseen(term) for factor in term.factors}


def _accepts_unseen(term: Term) -> bool:
    return isinstance(term, SmoothTerm) and term.options.by is None
