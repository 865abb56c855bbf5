"""Resolution of the absorbed factors and the instruments of a multi-part formula."""

from dataclasses import replace

from leastwise.data.source import Source
from leastwise.design.algebra import Product, TermExpansion, expand_terms
from leastwise.design.formula import Formula
from leastwise.design.recipe import Recipe
from leastwise.design.resolution import resolve_design, resolve_group
from leastwise.design.syntax import Call, Dot, Name, Node
from leastwise.design.terms import Design
from leastwise.errors import LeastwiseError, ModelFunction


def require_single_part(formula: Formula) -> None:
    """Raise if the formula has absorbed effects or instruments."""
    if formula.later_parts and formula.has_smooths:
        raise LeastwiseError("Smooths cannot be combined with fixed effects or instruments. Use a spline: ns(x, df=4).")
    if formula.instruments is not None:
        raise LeastwiseError(
            t"This model cannot use the instruments {str(formula.instruments)!r}. "
            t"Two-stage least squares needs {ModelFunction('ols')} with its default estimator."
        )
    if formula.absorbed is not None:
        raise LeastwiseError(
            t"This model cannot absorb the fixed effects {str(formula.absorbed)!r}: only {ModelFunction('ols')} and "
            t"Poisson {ModelFunction('fit_glm')} can, with their default estimator. Add them as terms, such as C(g), "
            t"or write a random effect in parentheses for {ModelFunction('mixed')}: y ~ x + (1 | g)."
        )


def list_part_columns(formula: Formula) -> list[str]:
    """Return the columns that the parts after the first read, which `.` excludes."""
    return [node.name for part in formula.later_parts for node in part.walk() if isinstance(node, Name)]


def add_formula_parts(draft: Recipe, formula: Formula, exogenous: TermExpansion, source: Source) -> Recipe:
    """Return the draft recipe with the formula's absorbed factors, endogenous terms and excluded instruments."""
    if formula.absorbed is not None:
        columns = [tuple(map(_get_column_name, product)) for product in _expand_part(formula.absorbed)]
        exogenous = replace(exogenous, intercept=True)  # the effects span it, so factors are coded against it
        absorbed = tuple(resolve_group(names, source) for names in columns)
        draft = replace(draft, design=resolve_design(exogenous, source), absorbed=absorbed)
    if formula.endogenous is not None and formula.instruments is not None:
        exogenous = replace(exogenous, intercept=draft.design.intercept)
        endogenous, instruments = _expand_part(formula.endogenous), _expand_part(formula.instruments)
        products = [frozenset(product) for product in (*exogenous.terms, *endogenous)]
        for product in endogenous:
            if products.count(frozenset(product)) > 1 or frozenset(product) in map(frozenset, instruments):
                label = ":".join(map(str, product))
                raise LeastwiseError(f"{label} is endogenous, so it cannot also be an exogenous term or an instrument.")
        excluded = tuple(product for product in instruments if frozenset(product) not in products)
        exogenous_labels = {term.label for term in draft.design.terms}
        design, first_stage = (_extend_design(exogenous, terms, source) for terms in (endogenous, excluded))
        draft = replace(
            draft,
            design=design,
            endogenous=tuple(term.label for term in design.terms if term.label not in exogenous_labels),
            instruments=Design(False, tuple(term for term in first_stage.terms if term.label not in exogenous_labels)),
        )
    variables = [node for part in formula.later_parts for product in _expand_part(part) for node in product]
    if draft.response is not None and draft.response.label in map(str, variables):
        raise LeastwiseError(f"{draft.response.label} is on both sides of the formula. Remove it from the right.")
    return draft


def _extend_design(exogenous: TermExpansion, terms: tuple[Product, ...], source: Source) -> Design:
    return resolve_design(replace(exogenous, terms=tuple(sorted((*exogenous.terms, *terms), key=len))), source)


def _expand_part(part: Node) -> tuple[Product, ...]:
    expansion = None if any(isinstance(node, Dot) for node in part.walk()) else expand_terms(part)
    if expansion is None or expansion.random_effects or not (expansion.terms and expansion.intercept):
        raise LeastwiseError(
            f"The formula part {str(part)!r} must list terms by name, as in y ~ x | firm + year or y ~ x | price ~ tax."
        )
    return expansion.terms


def _get_column_name(node: Node) -> str:
    inner = node.children[0] if isinstance(node, Call) and node.function == "C" and node.children else node
    if not isinstance(inner, Name):
        raise LeastwiseError(f"Fixed effects are named by columns, as in y ~ x | firm + firm:year, not by {node}.")
    return inner.name
