"""A formula's random terms, gathered by grouping factor, and the checks that they can be estimated."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from leastwise.data.block import Block
from leastwise.design.dataset import Dataset
from leastwise.design.recipe import RandomEffect, Recipe
from leastwise.design.terms import INTERCEPT
from leastwise.design.variables import Factor
from leastwise.errors import LeastwiseError, ModelFunction, Option, format_list
from leastwise.solvers.mixed.cross_products import GroupCrossProducts, Grouping
from leastwise.solvers.mixed.likelihood import RandomTerm

MAX_EFFECTS_PER_LEVEL = 16
_MAX_GROUP_SUMS = 100_000_000


@dataclass(frozen=True, eq=False)
class GroupingFactor:
    """The columns whose coefficients vary by one grouping factor."""

    parts: tuple[RandomEffect, ...]
    shift: np.ndarray  # subtracted from each column, to avoid cancellation

    @property
    def group(self) -> Factor:
        return self.parts[0].group

    @cached_property
    def names(self) -> tuple[str, ...]:
        return _list_effect_names(self.parts)

    def build_grouping(self, block: Block, *, unseen: bool = False) -> Grouping:
        """Return the block's level codes and shifted columns. With `unseen`, every code is -1."""
        columns = np.ones((len(self.names), len(block)))
        for design in (part.design for part in self.parts if part.design.terms):
            values = design.build_matrix(block).toarray(order="F").T
            for index, column in zip(map(self.names.index, design.names), values, strict=True):
                np.subtract(column, self.shift[index], out=columns[index])
        codes = np.full(len(block), -1) if unseen else self.group.lookup_codes(block)
        return Grouping(codes, columns.T, len(self.group.levels))

    def build_unshift_matrix(self, names: tuple[str, ...]) -> np.ndarray:
        """Return the columns `names` as combinations of the shifted columns, shape (len(self.names), len(names))."""
        columns = np.eye(len(self.names))
        columns[0] += self.shift
        return columns[:, [self.names.index(name) for name in names]]


@dataclass(frozen=True)
class CorrelatedEffects:
    """Effects that share one covariance matrix."""

    group: Factor
    names: tuple[str, ...]

    def __str__(self) -> str:
        effects = ["1" if name == INTERCEPT else name for name in self.names]
        return f"({' + '.join(effects if INTERCEPT in self.names else ['0', *effects])} | {self.group.label})"


def list_correlated_effects(recipe: Recipe) -> list[CorrelatedEffects]:
    """`|` makes one set of a term's columns, and `||` a set of each."""
    return [
        CorrelatedEffects(part.group, names)
        for part in recipe.random_effects
        for names in ([part.design.names] if part.correlated else [(name,) for name in part.design.names])
    ]


def group_random_effects(recipe: Recipe) -> list[tuple[RandomEffect, ...]]:
    groups = dict.fromkeys(part.group for part in recipe.random_effects)
    return [tuple(part for part in recipe.random_effects if part.group == group) for group in groups]


def _list_effect_names(parts: tuple[RandomEffect, ...]) -> tuple[str, ...]:
    names = dict.fromkeys(name for part in parts for name in part.design.names)
    return tuple(sorted(names, key=lambda name: name != INTERCEPT))


def build_random_structure(dataset: Dataset) -> tuple[tuple[GroupingFactor, ...], tuple[RandomTerm, ...]]:
    """Return the grouping factors, and the solver's term for each of `list_correlated_effects`."""
    recipe, pilot, factors = dataset.recipe, dataset.get_pilot_rows().block, []
    if not recipe.random_effects:
        raise LeastwiseError(
            t"The formula has no random term. Add one, as in 'y ~ x + (1 | g)', or use {ModelFunction('ols')}."
        )
    for parts in group_random_effects(recipe):
        names = _list_effect_names(parts)
        _require_size_limits(parts[0].group, len(names), recipe.design.width)
        factor = GroupingFactor(parts, np.zeros(len(names)))
        if names[0] == INTERCEPT and len(names) > 1 and len(pilot):
            factor = GroupingFactor(parts, np.append(0, np.median(factor.build_grouping(pilot).columns[:, 1:], axis=0)))
        factors.append(factor)
    factor_indices = {factor.group: index for index, factor in enumerate(factors)}
    terms = (
        RandomTerm(index := factor_indices[term.group], factors[index].build_unshift_matrix(term.names))
        for term in list_correlated_effects(recipe)
    )
    return tuple(factors), tuple(terms)


def _require_size_limits(group: Factor, effect_count: int, width: int) -> None:
    if effect_count > MAX_EFFECTS_PER_LEVEL:
        raise LeastwiseError(
            f"{effect_count:,} coefficients vary by {group.label}, and the limit is {MAX_EFFECTS_PER_LEVEL}. "
            f"To let a factor f vary, write (1 | {group.label}/f)."
        )
    if len(group.levels) * effect_count * width > _MAX_GROUP_SUMS:
        raise LeastwiseError(
            t"{len(group.levels) * effect_count:,} effects of {group.label} times {width:,} fixed columns is over the "
            t"limit of {_MAX_GROUP_SUMS:,}. Make a large fixed factor f a random term, (1 | f), "
            t"or use {ModelFunction('ols')} with {Option('cluster')}."
        )


def build_unidentified_error(recipe: Recipe, term_index: int) -> LeastwiseError:
    return LeastwiseError(
        f"The variances of {list_correlated_effects(recipe)[term_index]} cannot be estimated: "
        "it repeats another term, fixed or random, or has a slope that never changes within a group. "
        "Remove or simplify it."
    )


def require_estimable(
    recipe: Recipe, factors: tuple[GroupingFactor, ...], sums: GroupCrossProducts, *, allow_row_effects: bool = False
) -> None:
    """Raise an error if counts or moments show that a variance is not identified. The solver detects other cases.

    `allow_row_effects` permits one effect for each row, which a response with a known variance identifies.
    """
    for index, factor in enumerate(factors):
        label, moments = factor.group.label, sums.compute_moments(index)
        if len(factor.group.levels) < 2:
            raise LeastwiseError(f"Every row has the same {label}, so it has no variance. Remove its random term.")
        if not np.isfinite(moments).all():
            raise LeastwiseError(f"A slope that varies by {label} is too large to square. Change its units.")
        if constant := [name for name, moment in zip(factor.names, moments.diagonal(), strict=True) if not moment]:
            raise LeastwiseError(f"{constant[0]} is constant in the rows used, so its slope cannot vary by {label}.")
        for term in (term for term in list_correlated_effects(recipe) if term.group == factor.group):
            indices = [factor.names.index(name) for name in term.names]
            _require_identifiable(term, moments[np.ix_(indices, indices)], sums.row_count, allow_row_effects)
    for (index, first), (other_index, second) in combinations(enumerate(factors), 2):
        if first.names[0] == second.names[0] == INTERCEPT and len(first.group.levels) == len(second.group.levels):
            pair_count = sums.get_block(index, other_index)[:: len(first.names), :: len(second.names)].nnz
            if pair_count == len(first.group.levels):
                raise LeastwiseError(
                    f"{first.group.label} and {second.group.label} split the rows into the same groups, so their "
                    "variances are confounded. Keep one of them."
                )


def _require_identifiable(
    term: CorrelatedEffects, moments: np.ndarray, row_count: int, allow_row_effects: bool
) -> None:
    effect_count = len(term.group.levels) * len(term.names)
    if effect_count >= row_count + allow_row_effects:
        remedy = t"Group by a column that repeats, or use {ModelFunction('ols')}"
        raise LeastwiseError(
            t"{term} has {effect_count:,} effects for {row_count:,} rows, so it is confounded with the residual. "
            t"{'Drop a slope' if len(term.names) > 1 else remedy}."
        )
    scale = np.sqrt(moments.diagonal())
    if np.linalg.eigvalsh(moments / np.outer(scale, scale))[0] < 1e-12:
        raise LeastwiseError(f"In {term}, one of {format_list(term.names)} is a combination of the others. Remove it.")
