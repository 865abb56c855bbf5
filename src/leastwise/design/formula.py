"""A parsed formula. A refit edits its nodes; nothing edits formula text."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

from leastwise.design.algebra import TermExpansion, expand_terms
from leastwise.design.functions import FACTOR_FUNCTIONS, resolve_calendar_call
from leastwise.design.smooth_options import is_smooth_call
from leastwise.design.smooths.term import SmoothTerm
from leastwise.design.syntax import Call, Chain, Constant, Dot, Name, Node, Unary, build_call, parse_formula
from leastwise.design.terms import Term
from leastwise.design.variables import NumericVariable, Variable
from leastwise.errors import LeastwiseError

type SignedPart = tuple[str, Node]  # "+" or "-", and one operand of the top-level sum

_ZERO, _ONE = Constant(0.0), Constant(1.0)
_NO_INTERCEPT_PARTS = (("+", _ZERO), ("-", _ONE), ("+", Unary("-", _ONE)))


@dataclass(frozen=True)
class Formula:
    """`response ~ right`. `str` gives text that parses back to it.

    An edit returns a new formula, without `text` and `is_positional`. An edit that changes nothing returns `self`.
    """

    response: Node
    right: tuple[SignedPart, ...] = (("+", Dot()),)  # empty for the intercept-only model
    is_positional: bool = False  # the caller passed X and y, not a formula
    absorbed: Node | None = None  # the `f` of `y ~ x | f`
    endogenous: Node | None = None  # this and `instruments` are the `e` and `z` of `y ~ x | e ~ z`
    instruments: Node | None = None
    text: str = field(default="", init=False, compare=False)  # as the user wrote it; `replace` resets it

    def __post_init__(self) -> None:
        # Normalise to what the parser returns for this formula's text, where a leading minus is a unary operator.
        match self.right:
            case (("+", Constant(1.0)),):
                object.__setattr__(self, "right", ())
            case (("-", first), *rest):
                negated = Unary("-", Unary("(", first) if isinstance(first, Chain) else first)
                object.__setattr__(self, "right", (("+", negated), *rest))

    @staticmethod
    @lru_cache(maxsize=256)
    def parse(text: str) -> Formula:
        response, right = parse_formula(text)
        if response is None:
            raise LeastwiseError(f"The formula {text!r} has no response. Name one before the ~.")
        right, absorbed, endogenous, instruments = _split_parts(right)
        formula = Formula(response, _split_sum(right), False, absorbed, endogenous, instruments)
        object.__setattr__(formula, "text", text)
        return formula

    @staticmethod
    def from_terms(response: Node, terms: Iterable[Node], intercept: bool = True) -> Formula:
        return Formula(response, () if intercept else (("+", _ZERO),)).add_terms(terms)

    def __str__(self) -> str:
        parts = " | ".join(str(part) for part in (self.right_node, self.absorbed, self.endogenous) if part is not None)
        return self.text or f"{self.response} ~ {parts}{'' if self.instruments is None else f' ~ {self.instruments}'}"

    @cached_property
    def later_parts(self) -> tuple[Node, ...]:
        """The absorbed factors, endogenous terms and instruments that the formula has."""
        return tuple(part for part in (self.absorbed, self.endogenous, self.instruments) if part is not None)

    @cached_property
    def right_node(self) -> Node:
        """The right side as one syntax tree."""
        if len(self.right) < 2:
            return self.right[0][1] if self.right else _ONE
        signs, operands = zip(*self.right, strict=True)
        return Chain(operands, signs[1:])

    @cached_property
    def has_smooths(self) -> bool:
        return any(map(is_smooth_call, self.right_node.walk()))

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        """Every column that the formula names, including derived ones such as `month(date)`."""
        nodes = (node for part in (self.response, self.right_node, *self.later_parts) for node in part.walk())
        return tuple(node.name for node in map(resolve_calendar_call, nodes) if isinstance(node, Name))

    @cached_property
    def expansion(self) -> TermExpansion | None:
        """The terms of the right side, or None if it has a `.`, whose terms depend on the data."""
        return None if Dot() in self.right_node.walk() else expand_terms(self.right_node)

    def add_terms(self, nodes: Iterable[Node]) -> Formula:
        return self._with_right([*self.right, *(part for node in nodes for part in _split_sum(node))])

    def remove_terms(self, nodes: Iterable[Node]) -> Formula:
        """Delete each term that is a top-level part, and subtract any that `.` or a product may also generate."""
        terms = list(nodes)
        remaining = [(sign, node) for sign, node in self.right if sign == "-" or node not in terms]
        may_generate = any(_may_generate_terms(node) for _, node in remaining)
        subtracted = [("-", term) for term in terms if may_generate or ("+", term) not in self.right]
        return self._with_right([*remaining, *subtracted])

    def with_intercept(self) -> Formula:
        return self._with_right([part for part in self.right if part not in _NO_INTERCEPT_PARTS])

    def without_random_effects(self) -> Formula:
        return self._with_right([(sign, node) for sign, node in self.right if not _is_random_effect(node)])

    def transform_response(self, function_name: str) -> Formula:
        return replace(self, response=build_call(function_name, self.response), is_positional=False)

    def get_variable_node(self, variable: Variable) -> Node:
        """Return a learned variable as this formula writes it: a factor keeps its `C`, `pool` and `fill` calls."""
        if isinstance(variable, NumericVariable):
            return variable.expression
        column = Name(variable.columns[0])
        nodes = (node for part in (self.right_node, *self.later_parts) for node in part.walk())
        candidates = [node for node in nodes if _strip_factor_calls(node) == column]
        return max(candidates, key=lambda node: len(str(node)), default=column)

    def get_term_node(self, term: Term) -> Node:
        """Return a learned term as this formula writes its variables."""
        if isinstance(term, SmoothTerm):
            return term.call
        return build_interaction([self.get_variable_node(variable) for variable in term.variables])

    def _with_right(self, parts: Sequence[SignedPart]) -> Formula:
        return self if tuple(parts) == self.right else replace(self, right=tuple(parts), is_positional=False)


def build_interaction(variables: Sequence[Node]) -> Node:
    """Return the node `a:b:c` for one or more variables."""
    return variables[0] if len(variables) == 1 else Chain(tuple(variables), (":",) * (len(variables) - 1))


def _split_parts(right: Node) -> tuple[Node, Node | None, Node | None, Node | None]:
    """Return the exogenous terms, absorbed factors, endogenous terms and instruments of a right side."""
    left, instruments = right.operands if isinstance(right, Chain) and right.operators == ("~",) else (right, None)
    first, *later = left.operands if isinstance(left, Chain) and set(left.operators) == {"|"} else (left,)
    endogenous = later.pop() if later and instruments is not None else None
    if len(later) > 1 or (endogenous is None) != (instruments is None):
        raise LeastwiseError(
            f"The formula parts {str(right)!r} are not in a known form. Write y ~ x | firm + year for fixed effects, "
            "y ~ x | price ~ tax for instruments, or y ~ x | firm | price ~ tax for both."
        )
    return first, later[0] if later else None, endogenous, instruments


def _split_sum(node: Node) -> tuple[SignedPart, ...]:
    if isinstance(node, Chain) and node.operators[0] in "+-":
        return (("+", node.operands[0]), *node.steps)
    return (("+", node),)


def _strip_factor_calls(node: Node) -> Node:
    while isinstance(node, Call) and node.function in FACTOR_FUNCTIONS and node.children:
        node = node.children[0]
    return resolve_calendar_call(node)


def _is_random_effect(part: Node) -> bool:
    return any(isinstance(node, Chain) and "|" in node.operators[0] for node in part.walk())


def _may_generate_terms(part: Node) -> bool:
    return not (isinstance(part, Name | Call | Constant) or _is_random_effect(part))
