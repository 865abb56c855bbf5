"""The formula grammar and its syntax tree. Formula text is never evaluated as Python."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any
from unicodedata import category

lazy from lark import Lark, UnexpectedInput

from leastwise.data.columns import format_level
from leastwise.errors import LeastwiseError

MAX_DEPTH = 60
COMPARISON_OPERATORS = ("<", "<=", ">", ">=", "==", "!=")

# `re` has no class for combining marks, so this admits any non-ASCII character, and `_find_symbol` checks them.
_NAME_PATTERN = r"\.?[^\W\d](?:[\w.]|[^\s -~])*"
_JOINERS = "\u200c\u200d"  # part of the spelling of Persian and Indic words
_GRAMMAR = rf"""
    formula: [bar] "~" right
    expression: bar
    equation: bar ["=" bar]
    ?right: bar | bar "~" bar -> instrumented
    ?bar: comparison (BAR comparison)*
    ?comparison: sum (COMPARISON sum)?
    ?sum: product ((PLUS | MINUS) product)*
    ?product: colon (TIMES colon)*
    ?colon: signed (COLON signed)*
    ?signed: power | (PLUS | MINUS) signed -> sign
    ?power: atom (POWER signed)?
    ?atom: NUMBER -> number | STRING -> text | NAME -> name | QUOTED -> quoted | "." -> dot
         | "(" bar ")" -> parentheses | NAME "(" [argument ("," argument)*] ")" -> call
         | "[" [sum ("," sum)*] "]" -> list_literal
    argument: [NAME "="] bar
    BAR: "||" | "|"
    COMPARISON: /[<>=!]=|[<>]/
    PLUS: "+"
    MINUS: "-"
    POWER.2: "^" | "**"
    TIMES: "*" | "/"
    COLON: ":"
    NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?/
    NAME: /{_NAME_PATTERN}/
    QUOTED: /`(\\.|[^`\\])*`/s
    STRING: /"(\\.|[^"\\])*"|'(\\.|[^'\\])*'/s
    %ignore /\s+/
"""


class Node:
    """A node of the syntax tree. `str` gives text that parses back to it."""

    @property
    def children(self) -> tuple[Node, ...]:
        return ()

    def walk(self) -> Iterator[Node]:
        """Yield the subtree in post-order."""
        for child in self.children:
            yield from child.walk()
        yield self


@dataclass(frozen=True)
class Name(Node):
    name: str

    def __str__(self) -> str:
        return quote_name(self.name)


@dataclass(frozen=True)
class Constant(Node):
    value: float | str

    def __str__(self) -> str:
        return _add_quotes(self.value, '"') if isinstance(self.value, str) else format_level(self.value)


@dataclass(frozen=True)
class Dot(Node):
    def __str__(self) -> str:
        return "."


@dataclass(frozen=True)
class Unary(Node):
    """A unary `+` or `-`, or parentheses when `operator` is "("."""

    operator: str
    operand: Node

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.operand,)

    def __str__(self) -> str:
        return f"({self.operand})" if self.operator == "(" else f"{self.operator}{self.operand}"


@dataclass(frozen=True)
class Chain(Node):
    """Operands joined, left to right, by operators of equal precedence. It is flat, so a long sum has depth 1."""

    operands: tuple[Node, ...]
    operators: tuple[str, ...]

    @property
    def children(self) -> tuple[Node, ...]:
        return self.operands

    @property
    def steps(self) -> Iterator[tuple[str, Node]]:
        return zip(self.operators, self.operands[1:], strict=True)

    def __str__(self) -> str:
        rest = (
            f"{operator}{operand}" if operator in "^:/" else f" {operator} {operand}"
            for operator, operand in self.steps
        )
        return f"{self.operands[0]}{''.join(rest)}"


@dataclass(frozen=True)
class Call(Node):
    function: str
    arguments: tuple[tuple[str | None, Node], ...]

    @property
    def children(self) -> tuple[Node, ...]:
        return tuple(value for _, value in self.arguments)

    def __str__(self) -> str:
        arguments = (f"{keyword}={value}" if keyword else str(value) for keyword, value in self.arguments)
        return f"{self.function}({', '.join(arguments)})"


@dataclass(frozen=True)
class ListLiteral(Node):
    elements: tuple[Node, ...]

    @property
    def children(self) -> tuple[Node, ...]:
        return self.elements

    def __str__(self) -> str:
        return f"[{', '.join(map(str, self.elements))}]"


def is_comparison(node: Node) -> bool:
    return isinstance(node, Chain) and node.operators[0] in COMPARISON_OPERATORS


def build_call(function: str, *arguments: Node, **options: Node) -> Call:
    """Return the node `function(argument, ..., name=value, ...)`."""
    return Call(function, (*((None, argument) for argument in arguments), *options.items()))


def quote_name(name: str) -> str:
    """Return a column name as formula text, in backticks unless it is an identifier."""
    return name if re.fullmatch(_NAME_PATTERN, name) and not _find_symbol(name) else _add_quotes(name, "`")


def _find_symbol(name: str) -> str | None:
    """Return the first character that is not a letter, digit, combining mark, joiner, period or underscore."""
    others = re.findall(r"[^\w.]", name)
    return next((other for other in others if category(other)[0] != "M" and other not in _JOINERS), None)


def _build_name(parts: list[Any]) -> Name:
    name = str(parts[0])
    if symbol := _find_symbol(name):
        raise LeastwiseError(
            f"The formula has a syntax error at {symbol!r} in {name!r}. "
            "Join terms with +, and put a name that has symbols in backticks, like `price ($)`."
        )
    return Name(name)


def _add_quotes(text: str, delimiter: str) -> str:
    return delimiter + text.replace("\\", "\\\\").replace(delimiter, "\\" + delimiter) + delimiter


def _strip_quotes(token: str) -> str:
    return re.sub(r"""\\([\\`"'])""", r"\1", token[1:-1])


def _build_chain(parts: list[Any]) -> Chain:
    return Chain(tuple(parts[::2]), tuple("^" if operator == "**" else str(operator) for operator in parts[1::2]))


def _build_number(parts: list[Any]) -> Constant:
    if float(parts[0]) == float("inf"):
        raise LeastwiseError(f"The number {parts[0]} in the formula is too large.")
    return Constant(float(parts[0]))


class _NodeBuilder:
    """The lark transformer: one node constructor per grammar rule."""

    formula = equation = staticmethod(tuple)
    expression = staticmethod(lambda parts: parts[0])
    bar = comparison = sum = product = colon = power = staticmethod(_build_chain)
    instrumented = staticmethod(lambda parts: Chain(tuple(parts), ("~",)))
    list_literal = staticmethod(lambda parts: ListLiteral(tuple(filter(None, parts))))
    sign = staticmethod(lambda parts: Unary(str(parts[0]), parts[1]))
    parentheses = staticmethod(lambda parts: Unary("(", parts[0]))
    number = staticmethod(_build_number)
    text = staticmethod(lambda parts: Constant(_strip_quotes(parts[0])))
    name = staticmethod(_build_name)
    quoted = staticmethod(lambda parts: Name(_strip_quotes(parts[0])))
    dot = staticmethod(lambda parts: Dot())
    argument = staticmethod(lambda parts: (parts[0] and str(parts[0]), parts[1]))
    call = staticmethod(lambda parts: Call(str(parts[0]), tuple(filter(None, parts[1:]))))


@cache
def _get_parser(start: str) -> Any:
    return Lark(_GRAMMAR, parser="lalr", start=start, transformer=_NodeBuilder())


def _parse_text(text: str, start: str) -> Any:
    try:
        tree = _get_parser(start).parse(text)
    except UnexpectedInput as error:
        raise LeastwiseError(_format_syntax_error(text, start, error)) from None
    level = [node for node in ([tree] if start == "expression" else tree) if node]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in node.children]
    if level:
        raise LeastwiseError(f"The formula is nested more than {MAX_DEPTH} deep. Compute the column beforehand.")
    if start == "formula":
        _reject_bare_comparison(tree[1])
    return tree


def _reject_bare_comparison(node: Node) -> None:
    if is_comparison(node):
        raise LeastwiseError(f"{node} is not a term. A comparison goes inside I(), as in y ~ z + I(x > 3).")
    for child in () if isinstance(node, Call) else node.children:
        _reject_bare_comparison(child)


def _format_syntax_error(text: str, start: str, error: Any) -> str:
    if start == "formula" and "~" not in text:
        return f"The formula {text[:80]!r} has no '~'. Write it as 'response ~ feature + feature'."
    subject = "hypothesis" if start == "equation" else "formula"
    if getattr(getattr(error, "token", None), "type", "") == "$END":
        return f"The {subject} {text[-80:]!r} ends unexpectedly: a term or a closing parenthesis is missing."
    position = error.pos_in_stream
    return (
        f"The {subject} has a syntax error at {text[position : position + 20]!r} (character {position + 1}). "
        "Join terms with +, and put a name that has spaces or symbols in backticks, like `price ($)`."
    )


def parse_formula(text: str) -> tuple[Node | None, Node]:
    """Parse `response ~ terms` into its two sides. The response is None if omitted.

    `a | b` is a `Chain` of "|", and the right side of `y ~ a | b ~ z` is a `Chain` of "~" between `a | b` and `z`.
    """
    return _parse_text(text, "formula")


def parse_expression(text: str) -> Node:
    """Parse one side of a formula, or one variable."""
    return _parse_text(text, "expression")


def parse_equation(text: str) -> tuple[Node, Node | None]:
    """Parse `left = right`, or `left == right`, into its two sides. The right side is None if omitted."""
    match _parse_text(text, "equation"):
        case Chain((left, right), ("==",)), None:
            return left, right
        case sides:
            return sides
