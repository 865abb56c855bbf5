"""The `offset(...)` terms of a formula, which enter the linear predictor with a coefficient of 1."""

from dataclasses import replace

from leastwise.data.source import Source
from leastwise.design.algebra import TermExpansion
from leastwise.design.recipe import Recipe
from leastwise.design.resolution import resolve_variable
from leastwise.design.syntax import Call, Name, Node
from leastwise.design.variables import NumericVariable
from leastwise.errors import LeastwiseError, ModelFunction


def split_offsets(expansion: TermExpansion, source: Source) -> tuple[TermExpansion, tuple[NumericVariable, ...]]:
    """Return the expansion without its offsets, and the argument of each offset."""
    products = [product for product in expansion.terms if any(map(_is_offset, product))]
    if not products:
        return expansion, ()
    terms = tuple(product for product in expansion.terms if product not in products)
    return replace(expansion, terms=terms), tuple(_resolve_offset(product, source) for product in products)


def list_offset_columns(right: Node) -> list[str]:
    """Return the columns that the offsets read. `.` excludes them, since a term in one would cancel its offset."""
    return [node.name for call in filter(_is_offset, right.walk()) for node in call.walk() if isinstance(node, Name)]


def _is_offset(node: Node) -> bool:
    return isinstance(node, Call) and node.function == "offset"


def _resolve_offset(product: tuple[Node, ...], source: Source) -> NumericVariable:
    call = next(filter(_is_offset, product))
    if len(product) > 1:
        raise LeastwiseError(f"{call} cannot be part of an interaction. Add it as a term by itself.")
    if len(call.children) == 1 and str(call) == f"offset({call.children[0]})":
        variable = resolve_variable(call.children[0], source)
        if isinstance(variable, NumericVariable) and len(variable.names) == 1:
            return variable
    raise LeastwiseError(f"{call} must be given one numeric column or expression, as in offset(log(exposure)).")


def build_offset_error(recipe: Recipe) -> LeastwiseError:
    """Return the error of a model that has no offset."""
    return LeastwiseError(
        t"This model does not support offset({recipe.offsets[0].label}). Remove it, make it an ordinary term, or use "
        t"{ModelFunction('ols')} or {ModelFunction('fit_glm')}."
    )
