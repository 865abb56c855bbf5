"""What `save` does about a disclosure: it withholds the cross-products where that suffices, and otherwise raises."""

from dataclasses import replace

from leastwise.errors import LeastwiseError, Option
from leastwise.inference.estimate import Estimate
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.training_summary import compute_term_sds
from leastwise.notices import Notice
from leastwise.serialization.disclosure.record import Cause, Disclosure

_MAX_LISTED = 5

# The description and the remedy of each cause.
_MESSAGES: dict[Cause, tuple[str, str]] = {
    "cell": (
        "{term} has too few rows{levels}",
        "Merge levels with pool(g, min_count=..., into=...), or drop the term or rows",
    ),
    "class": ("the response has one row{levels}", "Merge that class with another, or drop its row"),
    "weight": ("one row has nearly all the weight{levels}", "Cap the weights, or drop that row"),
    "column": ("{term} is constant, or nearly so, except in one row", "Drop the term or that row"),
    "response": ("the response {term} is constant, or nearly so, except in one row", "Drop that row"),
    "leverage": ("{row} alone determines a coefficient of {term}{levels}", "Pool or drop that term, or drop the row"),
    "crossing": ("the random slopes of {term} have a sum over one row{levels}", "Drop the random slopes"),
    "row_count": ("the fit has at most 2 rows", "Fit to more rows"),
    "interpolation": ("the fit reproduces every training response", "Use a stronger penalty or fewer components"),
    "folds": ("each cross-validation fold stores the error of one row", "Use fewer folds"),
    "group_labels": ("it holds the labels of the groups in {term}", "Fit a model without a term for {term}"),
}


def remove_disclosures(fit: FittedModel, found: list[Disclosure], subject: str) -> FittedModel:
    """Return the fit without what discloses the items `found`, or else raise an error that starts with `subject`."""
    if not found:
        return fit
    shrunk = {term.label for term in fit.recipe.design.terms if term.is_shrunk}
    if not (disclosures := [item for item in found if not (item.cause == "leverage" and item.term in shrunk)]):
        return _withhold_cross_products(fit)
    messages = [_format_disclosure(disclosure) for disclosure in disclosures[:_MAX_LISTED]]
    causes = "; ".join(cause for cause, _ in messages)
    if unlisted_count := len(disclosures) - len(messages):
        causes += f"; and {unlisted_count:,} more"
    remedies = ". ".join(dict.fromkeys(remedy for _, remedy in messages))
    raise LeastwiseError(
        t"{subject} would disclose training data: {causes}. {remedies}. "
        t"If the data is not private, pass {Option('allow_disclosure', True)}."
    )


def _format_disclosure(disclosure: Disclosure) -> tuple[str, str]:
    levels = " and ".join(f"{factor} = {level!r}" for factor, level in disclosure.levels)
    fields = {
        "term": disclosure.term or "the formula",
        "levels": levels and f" where {levels}",
        "row": "one row" if disclosure.row_number is None else f"row {disclosure.row_number} (counting from 0)",
    }
    cause, remedy = _MESSAGES[disclosure.cause]
    return cause.format_map(fields), remedy.format_map(fields)


def _withhold_cross_products(fit: FittedModel) -> FittedModel:
    """Return the detached fit without its covariance. It has the same predictions, and no confidence intervals.

    A `shrink()` term has many columns for its effective degrees of freedom, so one row can be alone in a direction
    that the penalty all but removes. Only the covariance and the inverse of X'WX + S let a reader undo that penalty.
    """
    detached, full = fit.detach(), fit.estimate
    estimate = Estimate(full.basis, full.coef, full.design_coef, None, full.df)
    result = replace(detached, estimate=estimate, bread=None, notices=(*fit.notices, Notice("covariance_withheld")))
    term_sds = compute_term_sds(fit.require_dataset("Saving"), full.design_coef, fit.column_means)
    result.cache.update(detached.cache, term_sds=term_sds)
    return result
