"""Expansion of the right side of a formula into a list of terms, by R's rules."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from leastwise.design.syntax import Call, Chain, Constant, Dot, Name, Node, Unary
from leastwise.errors import LeastwiseError

MAX_TERMS = 200_000

type Product = tuple[Node, ...]  # the variables that one term multiplies
type _Terms = dict[frozenset[Node], Product]  # keyed so that a:b and b:a are one term


@dataclass(frozen=True)
class TermExpansion:
    """The fixed terms, sorted by interaction order, and the `(x | g)` random effects."""

    intercept: bool
    terms: tuple[Product, ...]
    random_effects: tuple[RandomExpansion, ...] = ()


@dataclass(frozen=True)
class RandomExpansion:
    """Random effects grouped by the level combinations of the `group` columns."""

    effects: TermExpansion
    group: tuple[str, ...]
    correlated: bool


def expand_terms(side: Node, dot_columns: Sequence[str] = ()) -> TermExpansion:
    """Expand one side of a formula, where `.` stands for `dot_columns`."""
    expander = _Expander(dot_columns)
    terms = sorted(expander.expand_node(side).values(), key=len)
    return TermExpansion(expander.intercept, tuple(terms), tuple(dict.fromkeys(expander.random)))


@dataclass
class _Expander:
    dot_columns: Sequence[str]
    intercept: bool = True
    random: list[RandomExpansion] = field(default_factory=list)

    def expand_node(self, node: Node, is_added: bool = True) -> _Terms:
        match node:
            case Call("offset") if not is_added:
                raise LeastwiseError(f"{node} cannot be subtracted. For a coefficient of -1, write + offset(-x).")
            case Name() | Call():
                return _deduplicate_terms([(node,)])
            case Dot():
                return _deduplicate_terms((Name(name),) for name in self.dot_columns)
            case Constant(0.0 | 1.0 as value):
                self.intercept = bool(value) == is_added
                return {}
            case Unary("(", Chain((effects, group), ("|" | "||" as bar,))) if is_added:
                self.random += [
                    RandomExpansion(self._expand_random_effects(effects), grouping, bar == "|")
                    for grouping in _expand_groupings(group)
                ]
                return {}
            case Unary("-", operand):
                self.expand_node(operand, not is_added)
                return {}
            case Unary(_, operand):
                return self.expand_node(operand, is_added)
            case Chain((base, exponent), ("^",)):
                return self._expand_power(node, base, exponent)
            case Chain(operators=("+" | "-", *_)):
                return self._expand_sum(node, is_added)
            case Chain(operators=("*" | "/" | ":", *_)):
                return self._expand_product(node)
            case Chain():
                raise LeastwiseError(f"Put the random effect {str(node)!r} in its own parentheses: y ~ x + (1 | g).")
        raise LeastwiseError(
            f"{node} is not a term. Arithmetic goes inside I(), as in I(2 * x), and column names in `backticks`."
        )

    def _expand_sum(self, node: Chain, is_added: bool) -> _Terms:
        result = self.expand_node(node.operands[0], is_added)
        for operator, operand in node.steps:
            terms = self.expand_node(operand, is_added == (operator == "+"))
            for key, product in terms.items():
                if operator == "+":
                    result.setdefault(key, product)
                else:
                    result.pop(key, None)
        return result

    def _expand_product(self, node: Chain) -> _Terms:
        result = self._expand_operand(node, node.operands[0])
        for operator, operand in node.steps:
            terms = self._expand_operand(node, operand)
            if operator == "*" and terms == result and len(terms) == 1:
                raise LeastwiseError(f"In a formula {node} is just {operand}. For the square, write I({node}).")
            left = _deduplicate_terms([sum(result.values(), ())]) if operator == "/" else result
            retained = {"*": [*result.values(), *terms.values()], "/": [*result.values()], ":": []}[operator]
            result = _deduplicate_terms([*retained, *_cross_terms(left, terms)])
        return result

    def _expand_operand(self, interaction: Node, node: Node) -> _Terms:
        expander = _Expander(self.dot_columns)
        terms = expander.expand_node(node)
        if not terms or expander.random or not expander.intercept:
            raise LeastwiseError(
                f"{node} cannot be part of the interaction {interaction}. For arithmetic, write I({interaction})."
            )
        return terms

    def _expand_power(self, node: Node, base: Node, exponent: Node) -> _Terms:
        terms = self._expand_operand(node, base)
        order = exponent.value if isinstance(exponent, Constant) else None
        if len(terms) < 2 or not isinstance(order, float) or not order.is_integer() or order < 1:
            raise LeastwiseError(
                f"In a formula ^ crosses terms, as in (a + b)^2, so {node} is not a power. Write I({node}) for that."
            )
        result = terms
        for _ in range(min(int(order), len(terms)) - 1):
            result = _deduplicate_terms([*result.values(), *_cross_terms(result, terms)])
        return result

    def _expand_random_effects(self, node: Node) -> TermExpansion:
        effects = expand_terms(node)
        if effects.random_effects or not (effects.terms or effects.intercept):
            raise LeastwiseError(f"{str(node)!r} cannot vary by group. Write (1 | g) or (x | g).")
        return effects


def _deduplicate_terms(products: Iterable[Product]) -> _Terms:
    terms: _Terms = {}
    for product in products:
        terms.setdefault(frozenset(product), tuple(dict.fromkeys(product)))
    return terms


def _cross_terms(left: _Terms, right: _Terms) -> list[Product]:
    if len(left) * len(right) > MAX_TERMS:
        raise LeastwiseError(f"The formula expands to more than {MAX_TERMS:,} terms. Use fewer interactions.")
    return [a + b for a in left.values() for b in right.values()]


def _expand_groupings(node: Node) -> list[tuple[str, ...]]:
    """Return the grouping columns of each random effect: `a/b` gives `(a,)` and `(a, b)`."""
    products = expand_terms(node).terms
    if not products or not all(isinstance(variable, Name) for product in products for variable in product):
        raise LeastwiseError(f"Groups are named by columns, as in (1 | g) or (1 | a/b), not by {str(node)!r}.")
    return [tuple(variable.name for variable in product if isinstance(variable, Name)) for product in products]
