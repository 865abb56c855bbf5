"""Comparisons in a formula, such as `x > 3`, `g == "a"` and `date >= "2024-03-01"`. They evaluate to 0 or 1."""

from collections.abc import Callable
from typing import Any

import numpy as np

from leastwise.data.array_conversion import parse_iso_date
from leastwise.data.block import Block
from leastwise.data.conversion import to_column
from leastwise.design.syntax import Chain, Constant, Name, Node, is_comparison
from leastwise.errors import LeastwiseError

_COMPARISONS = frozendict(
    {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal, "==": np.equal, "!=": np.not_equal}
)
_BOOLEAN_LITERALS = frozendict({Name("True"): 1.0, Name("TRUE"): 1.0, Name("False"): 0.0, Name("FALSE"): 0.0})


def get_compared_text(node: Node) -> tuple[str, str] | None:
    """Return the column and the text of a comparison between a column and a quoted level or date."""
    match node.children if is_comparison(node) else ():
        case (Name(name), Constant(str(text))) | (Constant(str(text)), Name(name)):
            return name, text
    return None


def get_compared_level(node: Node) -> tuple[str, str] | None:
    """Return the column and the level of `g == "a"` or `g != "a"`. A full ISO date is not a level."""
    if (compared := get_compared_text(node)) and isinstance(node, Chain) and node.operators[0] in ("==", "!="):
        return None if len(compared[1]) > len("2010-11") and parse_iso_date(compared[1]) else compared
    return None


def list_numeric_operands(comparison: Node) -> tuple[Node, ...]:
    """Return the operands that are arithmetic: all but quoted text, True, False, and a column of levels."""
    if get_compared_level(comparison):
        return ()
    if compared := get_compared_text(comparison):
        if not parse_iso_date(compared[1]):
            raise LeastwiseError(
                f'In {comparison}, {compared[1]!r} is not an ISO date such as "2024-03-01". '
                "Levels are compared with == and != only."
            )
        return (Name(compared[0]),)
    return tuple(operand for operand in comparison.children if operand not in _BOOLEAN_LITERALS)


def evaluate_comparison(comparison: Chain, block: Block, evaluate: Callable[[Node, Block], np.ndarray]) -> np.ndarray:
    """Return 0 or 1 for each row, or NaN where an operand is missing, shape (n,)."""
    compare = _COMPARISONS[comparison.operators[0]]
    if compared := get_compared_level(comparison):
        labels = block.get_labels(compared[0])
        is_level = np.array([level == compared[1] for level in labels.levels], bool)
        return np.append(compare(is_level, True), np.nan)[labels.codes]

    def evaluate_operand(operand: Node) -> Any:
        if isinstance(operand, Constant) and isinstance(operand.value, str):
            return to_column("date", [parse_iso_date(operand.value)]).get_numbers(slice(1))[0]
        return _BOOLEAN_LITERALS[operand] if operand in _BOOLEAN_LITERALS else evaluate(operand, block)

    left, right = map(evaluate_operand, comparison.operands)
    return np.where(np.isnan(left) | np.isnan(right), np.nan, compare(left, right))
