"""The sqlglot tree of each operation of a scoring graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import isinf, isnan
from typing import Any

from sqlglot import exp, parse_one

from leastwise.errors import LeastwiseError
from leastwise.serialization.scoring.expression import Expression
from leastwise.serialization.sql.dialects import SqlDialect

type Tree = Any  # a sqlglot expression

SOURCE_ALIAS = "_lw_source"
_SECONDS_PER_DAY = 86_400.0
_MAX_BRANCHES = 16  # of one CASE of a `select`; more are nested, so that a lookup takes logarithmic time
_OPERATORS = frozendict(
    add=exp.Add,
    subtract=exp.Sub,
    multiply=exp.Mul,
    divide=exp.Div,
    less=exp.LT,
    less_equal=exp.LTE,
    equal=exp.EQ,
    both=exp.And,
    either=exp.Or,
)
_FUNCTIONS = frozendict(exp=exp.Exp, log=exp.Ln, sqrt=exp.Sqrt, abs=exp.Abs, floor=exp.Floor)


def _require_no_nul(text: str) -> str:
    if "\0" in text:
        raise LeastwiseError(f"Cannot export {text!r}: SQL text cannot contain a NUL character.")
    return text


def quote_identifier(name: str) -> Tree:
    return exp.Identifier(this=_require_no_nul(name), quoted=True)


def build_column(name: str) -> Tree:
    """SQLite reads an unknown quoted name as a string unless it is qualified."""
    return exp.Column(this=quote_identifier(name), table=exp.to_identifier(SOURCE_ALIAS))


@cache
def _parse_template(template: str, dialect_name: str) -> Tree:
    return parse_one(template, dialect=dialect_name)


def _add_parentheses(tree: Tree) -> Tree:
    return exp.Paren(this=tree) if isinstance(tree, exp.Binary | exp.Not) else tree


def _build_case(branches: Sequence[tuple[Tree, Tree]], default: Tree, key: Tree = None) -> Tree:
    tests = [exp.If(this=test, true=value) for test, value in branches]
    if key is None and isinstance(default, exp.Case) and default.this is None:
        tests, default = tests + default.args["ifs"], default.args.get("default")
    return exp.Case(this=key, ifs=tests, default=None if isinstance(default, exp.Null) else default)


@dataclass(frozen=True)
class Translator:
    dialect: SqlDialect

    def _fill_template(self, template: str, argument: Tree = None) -> Tree:
        return _parse_template(template, self.dialect.name).transform(
            lambda tree: argument.copy() if isinstance(tree, exp.Column) and tree.name == "x" else tree
        )

    def cast_to_double(self, tree: Tree) -> Tree:
        return exp.Cast(this=tree, to=exp.DataType(this=exp.DataType.Type.DOUBLE))

    def build_constant(self, value: float | str) -> Tree:
        if isinstance(value, str):
            return exp.Literal.string(_require_no_nul(value))
        if isnan(value):
            return exp.Null()
        if isinf(value):
            literal = self._fill_template(self.dialect.infinity)
            return literal if value > 0 else exp.Neg(this=literal)
        text = repr(float(value))
        if self.dialect.casts_literals:
            return self.cast_to_double(exp.Literal(this=text, is_string=False))
        return exp.Literal(this=text if "e" in text else f"{text}e0", is_string=False)

    def build_operation(self, expression: Expression, operands: list[Tree]) -> Tree:
        operation = expression.operation
        if not operands:
            return self._build_leaf(operation, *expression.data)
        if operation in _OPERATORS:
            return self._build_operator(operation, *operands)
        # NULL has no type, so a function of it can be ambiguous.
        first = self.cast_to_double(operands[0]) if isinstance(operands[0], exp.Null) else operands[0]
        match operation:
            case "power":
                return exp.Anonymous(this="POWER", expressions=[first, operands[1]])
            case "is_present":
                return exp.Not(this=exp.Is(this=_add_parentheses(first), expression=exp.Null()))
            case "where":
                return _build_case([(first, operands[1])], operands[2])
            case "select":
                return self._build_search(first, expression.data, operands[1:])
            case "match":
                branches = [tuple(map(self.build_constant, entry)) for entry in expression.data.items()]
                return _build_case(branches, operands[1], first)
        return _FUNCTIONS[operation](this=first)

    def _build_operator(self, operation: str, left: Tree, right: Tree) -> Tree:
        operator = _OPERATORS[operation]
        is_chain = operation in ("add", "multiply", "both", "either") and type(left) is operator
        tree = operator(this=left if is_chain else _add_parentheses(left), expression=_add_parentheses(right))
        if operation == "divide" and self.dialect.exclusion is None:
            tree.set("typed", True)  # the operands are floats already, so sqlglot need not cast them
        return tree

    def _build_search(self, key: Tree, edges: Sequence[float], branches: Sequence[Tree]) -> Tree:
        if len(branches) == 1:
            return branches[0]
        size = -(-len(branches) // _MAX_BRANCHES)
        parts = [
            self._build_search(key, edges[start : start + size - 1], branches[start : start + size])
            for start in range(0, len(branches), size)
        ]
        tests = [
            self._build_operator("less", key.copy(), self.build_constant(edge)) for edge in edges[size - 1 :: size]
        ]
        return exp.Case(
            ifs=[exp.If(this=test, true=part) for test, part in zip(tests, parts[:-1], strict=True)], default=parts[-1]
        )

    def _build_leaf(self, operation: str, name: str, reader: str) -> Tree:
        value = self._fill_template(getattr(self.dialect, reader), build_column(name))
        if operation == "text":
            return value
        if operation == "is_missing":
            return self._fill_template(self.dialect.is_missing if reader == "number" else "x IS NULL", value)
        if reader in ("date", "zoned_time"):
            return self._build_operator("divide", value, self.build_constant(_SECONDS_PER_DAY))
        if reader == "boolean":
            return value
        # NaN also fails this test in every dialect.
        return self._fill_template(f"CASE WHEN ABS(x) < {self.dialect.infinity} THEN x END", value)
