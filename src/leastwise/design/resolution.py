"""Resolution of formula nodes against the columns of a source."""

from collections.abc import Sequence
from dataclasses import replace
from string.templatelib import Template

from leastwise.data.columns import ColumnKind
from leastwise.data.source import Source
from leastwise.design.algebra import TermExpansion
from leastwise.design.comparisons import get_compared_level, get_compared_text
from leastwise.design.functions import FACTOR_FUNCTIONS, FUNCTIONS, parse_arguments, resolve_calendar_call
from leastwise.design.learning import UnlearnedFactor
from leastwise.design.levels import FactorOptions, LevelCounts, find_non_numeric_values
from leastwise.design.smooth_options import build_unsupported_error, is_smooth_call
from leastwise.design.smooths.term import resolve_smooth
from leastwise.design.smooths.trend import resolve_trends
from leastwise.design.syntax import Call, Chain, Constant, Name, Node, Unary, is_comparison, quote_name
from leastwise.design.terms import Design, build_coded_terms
from leastwise.design.variables import Factor, NumericVariable, Variable, require_arithmetic
from leastwise.errors import LeastwiseError, format_list, suggest_name

_SAMPLE_ROWS = 100_000


def resolve_design(expansion: TermExpansion, source: Source, allow_smooths: bool = False) -> Design:
    nodes = dict.fromkeys(node for product in expansion.terms for node in product)
    if smooth := next(filter(is_smooth_call, nodes), None):
        if not allow_smooths:
            raise build_unsupported_error(str(smooth))
        return _resolve_additive_design(expansion, source)
    variables = {node: resolve_variable(node, source) for node in nodes}
    products = [tuple(variables[node] for node in product) for product in expansion.terms]
    return Design(expansion.intercept, build_coded_terms(products, expansion.intercept))


def _resolve_additive_design(expansion: TermExpansion, source: Source) -> Design:
    smooths = {}
    for product in expansion.terms:
        if call := next(filter(is_smooth_call, product), None):
            if len(product) > 1:
                alternatives = "s(x, by=g) or te(x, z)"  # formula syntax, not the option of the same name
                raise LeastwiseError(f"{call} cannot be part of an interaction. Write {alternatives}.")
            smooths[product] = resolve_smooth(call, lambda node: resolve_variable(node, source))
    smooths = resolve_trends(smooths)
    others = replace(expansion, terms=tuple(product for product in expansion.terms if product not in smooths))
    parametric = iter(resolve_design(others, source).terms)
    return Design(expansion.intercept, tuple(smooths.get(product) or next(parametric) for product in expansion.terms))


def resolve_variable(node: Node, source: Source) -> Variable:
    """Return a factor if the column is not numeric or is wrapped in `C` or `pool`, else a `NumericVariable`."""
    inner, wrappers = node, {}
    while isinstance(inner, Call) and inner.function in FACTOR_FUNCTIONS:
        function, (inner, options) = inner.function, parse_arguments(inner)
        wrappers[function] = options
    inner = resolve_calendar_call(inner)
    if isinstance(inner, Name):
        source.require_column(inner.name)
        if wrappers.keys() - {"fill"} or not source.get_kind(inner.name).is_numeric:
            reference, pooling = wrappers.get("C", {}).get("ref"), wrappers.get("pool", {})
            return UnlearnedFactor(
                (inner.name,),
                options=FactorOptions(
                    reference, pooling.get("min_count"), pooling.get("into"), "fill" in wrappers, "C" in wrappers
                ),
            )
        if not wrappers:
            return NumericVariable(node)
    elif wrappers.keys() - {"fill"}:
        raise LeastwiseError(f"{node} must be given a column, such as C(region). Compute {inner} beforehand.")
    return _resolve_numeric(node, source, f"{node} needs numbers")


def resolve_response(node: Node, source: Source, is_categorical: bool) -> Variable:
    if is_categorical:
        node, options = parse_arguments(node) if isinstance(node, Call) and node.function == "C" else (node, {})
        if not isinstance(node, Name):
            raise LeastwiseError(f"The response must be a column of classes, not {node}. Compute it beforehand.")
        source.require_column(node.name)
        return UnlearnedFactor((node.name,), options=FactorOptions(options.get("ref"), is_feature=False))
    if isinstance(node, Chain | Unary):
        raise LeastwiseError(f"A model has one response. For arithmetic on it, write I({node}).")
    response = _resolve_numeric(
        node, source, "The response must be numeric (to predict classes, use logistic regression)"
    )
    for call in node.walk():
        if isinstance(call, Call) and (call.function == "fill" or FUNCTIONS[call.function].width):
            raise LeastwiseError(f"{call} cannot be part of the response. Use it on the right of the ~ only.")
    return response


def resolve_group(columns: Sequence[str], source: Source) -> Factor:
    for name in columns:
        source.require_column(name)
    return UnlearnedFactor(tuple(columns), options=FactorOptions(is_feature=False))


def _resolve_numeric(node: Node, source: Source, requirement: str) -> NumericVariable:
    require_arithmetic(node)
    variable = NumericVariable(node)
    if not variable.columns:
        raise LeastwiseError(f"{node} uses no column of the data. Name one, in `backticks` if it starts with a digit.")
    for name in variable.numeric_columns:
        require_numeric_column(name, source, requirement)
    for comparison in filter(is_comparison, node.walk()):
        _validate_comparison(comparison, source)
    return variable


def _validate_comparison(comparison: Node, source: Source) -> None:
    """Raise if a column is compared with a constant of another type, or with a level that does not occur."""
    if compared := get_compared_text(comparison):
        name, text = compared
        source.require_column(name)
        kind, is_level = source.get_kind(name), bool(get_compared_level(comparison))
        if kind.is_numeric if is_level else kind is not ColumnKind.DATE:
            expected = 'a date such as "2024-03-01"' if kind is ColumnKind.DATE else "a value without quotes"
            raise LeastwiseError(f"In {comparison}, column {name!r} is of type {kind}. Compare it with {expected}.")
        if is_level:
            counts = source.reduce(lambda block: LevelCounts.from_labels(block.get_labels(name)), [name], _SAMPLE_ROWS)
            if text not in (levels := counts.get_observed_counts(kind)):
                raise LeastwiseError(f"In {comparison}, {name} has no level {text!r}. {suggest_name(text, levels)}")
    match comparison.children:
        case (Name(name), Constant(float())) | (Constant(float()), Name(name)) if name in source.names:
            if source.get_kind(name) is ColumnKind.DATE:
                raise LeastwiseError(f'In {comparison}, {name} holds dates. Compare it with one such as "2024-03-01".')


def require_numeric_column(name: str, source: Source, requirement: str | Template) -> None:
    """Raise if a column is absent or not numeric. The message starts with `requirement` and quotes the text."""
    source.require_column(name)
    if (kind := source.get_kind(name)).is_numeric:
        return
    counts = LevelCounts.from_labels(source.head(_SAMPLE_ROWS).get_block().get_labels(name)).get_observed_counts(kind)
    non_numeric = find_non_numeric_values(counts)
    if kind is ColumnKind.CATEGORY:
        problem = f"is categorical, with levels such as {format_list(list(counts)[:3])}. Convert it or use another."
    elif non_numeric:
        problem = f"holds {format_list(non_numeric)} among its numbers. Correct those or make them missing."
    else:
        examples = format_list(list(counts)[:3])
        problem = f"holds text, such as {examples}. Convert {quote_name(name)} to numbers or use another."
    raise LeastwiseError(t"{requirement}, but column {name!r} {problem}")
