"""Construction of a `Dataset` from the arguments of a model function."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from leastwise.data.adaptation import add_calendar_columns, match_column_names
from leastwise.data.calendar_columns import parse_calendar_names
from leastwise.data.columns import ColumnKind
from leastwise.data.formats import NO_FORMAT
from leastwise.data.placeholders import is_placeholder
from leastwise.data.source import MemorySource, Source
from leastwise.design.algebra import TermExpansion, expand_terms
from leastwise.design.dataset import Dataset
from leastwise.design.formula import Formula
from leastwise.design.formula_parts import add_formula_parts, list_part_columns, require_single_part
from leastwise.design.learning import learn_recipe
from leastwise.design.offsets import list_offset_columns, split_offsets
from leastwise.design.recipe import RandomEffect, Recipe
from leastwise.design.resolution import require_numeric_column, resolve_design, resolve_group, resolve_response
from leastwise.design.roles import attach_roles
from leastwise.design.syntax import Call, Dot, Name, Node, parse_expression, parse_formula
from leastwise.design.terms import Design
from leastwise.design.variables import Factor
from leastwise.errors import LeastwiseError, ModelFunction, Option, format_list
from leastwise.io.sources import get_series_name, is_table, open_matrix, open_table
from leastwise.notices import Notice

MAX_COLUMNS = 1_000_000


def prepare_dataset(
    formula: Any,
    data: Any,
    *,
    intercept: bool = True,
    weights: Any = None,
    groups: Any = None,
    order: Any = None,
    trials: Any = None,
    spread: str | None = None,
    extra_columns: Sequence[str] = (),
    categorical_response: bool = False,
    allow_random_effects: bool = False,
    allow_smooths: bool = False,
    allow_formula_parts: bool = False,
) -> Dataset:
    """Open a formula (text or `Formula`) and data, or X and y, and learn the recipe.

    `categorical_response` reads the response as a factor; `allow_random_effects` accepts `(x | g)` terms;
    `allow_smooths` accepts `s()` and `te()`; `allow_formula_parts` accepts absorbed effects and instruments;
    `extra_columns` names further numeric columns that the model needs.
    """
    parsed, source = open_model_data(formula, data)
    if not allow_formula_parts:
        require_single_part(parsed)
    source, roles = attach_roles(source, weights=weights, groups=groups, order=order, trials=trials)
    for name in extra_columns:
        require_numeric_column(name, source, "The model needs numbers")
    draft = Recipe(
        Design(bool(intercept), ()),
        resolve_response(parsed.response, source, categorical_response),
        variance_design=_resolve_variance_design(spread, source),
        extra_columns=tuple(extra_columns),
        **roles,
    )
    if parsed.is_positional and (array_columns := _get_array_features(source, draft)):
        return Dataset(source, _learn_array_recipe(draft, array_columns, source))
    expansion, notices = (parsed.expansion, []) if parsed.expansion else _expand_dot(parsed, source, draft)
    for node in _find_bare_names(parsed.right_node):
        source.require_column(node.name)  # including subtracted terms, where a typo would be silently ignored
    if expansion.random_effects and not allow_random_effects:
        raise LeastwiseError(
            t"Terms like (1 | g) are random effects: "
            t"fit them with {ModelFunction('mixed')}, or use {Option('cluster', 'g')}."
        )
    recipe = _learn_with_kinds(_add_terms(draft, parsed, expansion, source, allow_smooths), source)
    _validate_design(recipe.design)
    return Dataset(source, recipe, (*notices, *_find_single_level_factors(recipe.design)))


def _add_terms(
    draft: Recipe, formula: Formula, expansion: TermExpansion, source: Source, allow_smooths: bool
) -> Recipe:
    """Return the draft with the fixed terms, offsets, random effects and later parts of the formula."""
    expansion, offsets = split_offsets(expansion, source)
    fixed = TermExpansion(expansion.intercept and draft.design.intercept, expansion.terms)
    design = resolve_design(fixed, source, allow_smooths)
    if draft.response and draft.response.label in (term.label for term in design.terms):
        raise LeastwiseError(f"{draft.response.label} is on both sides of the formula. Remove it from the right.")
    random_effects = tuple(
        RandomEffect(resolve_design(part.effects, source), resolve_group(part.group, source), part.correlated)
        for part in expansion.random_effects
    )
    draft = replace(draft, design=design, offsets=offsets, random_effects=random_effects)
    return add_formula_parts(draft, formula, expansion, source)


def _learn_array_recipe(draft: Recipe, columns: tuple[str, ...], source: Source) -> Recipe:
    """Use the `columns` of an X array as the terms, without the cost of a formula expansion."""
    attached_kinds = {name: source.get_kind(name) for name in list(source.names)[len(columns) :]}
    kinds = dict.fromkeys(columns, ColumnKind.NUMBER) | attached_kinds
    return learn_recipe(
        replace(draft, design=Design.from_columns(draft.design.intercept, columns), kinds=kinds), source
    )


def _list_role_columns(draft: Recipe) -> list[str]:
    return [*draft.role_columns, *(name for factor in draft.groups for name in factor.columns)]


def _learn_with_kinds(draft: Recipe, source: Source) -> Recipe:
    date_columns = [name for _, name in parse_calendar_names(draft.columns).values() if name in source.names]
    kinds = {name: source.get_kind(name) for name in (*draft.columns, *date_columns)}
    formats = {name: column_format for name in kinds if (column_format := source.get_format(name)) != NO_FORMAT}
    return learn_recipe(replace(draft, kinds=kinds, formats=formats | dict(draft.formats or {})), source)


def _get_array_features(source: Source, draft: Recipe) -> tuple[str, ...]:
    """Return the columns of a numeric X array if none has a role, and otherwise ()."""
    if not isinstance(source, MemorySource) or source.store.backing_array is None:
        return ()
    has_role = any(source.store.keys[name] is not None for name in _list_role_columns(draft))
    return () if has_role else source.store.backing_array.names


def with_roles(dataset: Dataset, *, groups: Any = None, order: Any = None) -> Dataset:
    """Return the dataset with other `groups` or another `order`. Rows where those are missing are dropped."""
    source, roles = attach_roles(dataset.source, groups=groups, order=order)
    draft = replace(dataset.recipe, **{role: value for role, value in roles.items() if value})
    return replace(dataset, source=source, recipe=_learn_with_kinds(draft, source))


def open_model_data(formula_or_x: Any, data_or_y: Any) -> tuple[Formula, Source]:
    """Return the parsed formula and its source. For X and y, that is the positional `y ~ .` and X with y attached."""
    if isinstance(formula_or_x, str | Formula):
        formula = Formula.parse(formula_or_x) if isinstance(formula_or_x, str) else formula_or_x
        names = formula.column_names
        return formula, add_calendar_columns(match_column_names(open_table(data_or_y), names), names)
    if isinstance(data_or_y, str | Formula):
        raise LeastwiseError("Give the formula first and the data second, as in lw.ols('y ~ x', data).")
    source = open_features(formula_or_x)
    name = source.make_unique_name(get_series_name(data_or_y) or "y")
    return Formula(Name(name), is_positional=True), source.with_column(name, data_or_y)


def open_features(x: Any) -> Source:
    """Return a source for the X of `fit(X, y)`: a table, a named series or an array."""
    if name := get_series_name(x):
        return open_table({name: x})
    return open_table(x) if is_table(x) else open_matrix(x)


def _expand_dot(formula: Formula, source: Source, draft: Recipe) -> tuple[TermExpansion, list[Notice]]:
    """Expand a right side with `.`, which is every column that is not the response and has no role."""
    right = formula.right_node
    grouping = [name for part in expand_terms(right, ["", " "]).random_effects for name in part.group]
    response = [*(draft.response.columns if draft.response else ()), *list_part_columns(formula)]
    roles = dict.fromkeys([*_list_role_columns(draft), *grouping, *list_offset_columns(right)])
    reserved = [name for name in roles if name not in response]
    derived = [name for name, parts in parse_calendar_names(source.names).items() if parts[1] in source.names]
    excluded = {*response, *reserved, *derived}
    expansion = expand_terms(right, [name for name in source.names if name not in excluded])
    omitted = [name for name in reserved if not is_placeholder(name) and Name(name) not in right.walk()]
    return expansion, [Notice("dot_excludes_role_columns", {"columns": tuple(omitted)})] if omitted else []


def _find_bare_names(node: Node) -> list[Name]:
    if isinstance(node, Name):
        return [node]
    return [] if isinstance(node, Call) else [name for child in node.children for name in _find_bare_names(child)]


def _resolve_variance_design(formula: str | None, source: Source) -> Design | None:
    if formula is None:
        return None
    if not isinstance(formula, str):
        raise LeastwiseError(
            t"{Option('spread')} takes a formula such as 'x + g', or '1' for a constant variance, not {formula!r}."
        )
    side = parse_formula(formula)[1] if "~" in formula else parse_expression(formula)
    if (expansion := expand_terms(side)).random_effects or any(isinstance(node, Dot) for node in side.walk()):
        raise LeastwiseError(t"{Option('spread', formula)} must name its columns, as in 'x + g'.")
    return resolve_design(replace(expansion, intercept=True), source)


def _validate_design(design: Design) -> None:
    if not design.width:
        raise LeastwiseError("The model has no terms and no intercept. Add a feature, or write 'y ~ 1'.")
    if design.width > MAX_COLUMNS + len(design.raw_columns):
        widest = max(design.terms, key=lambda term: term.width)
        raise LeastwiseError(
            f"The formula makes {design.width:,} columns, {widest.width:,} of them for {widest.label}, "
            f"and the limit is {MAX_COLUMNS:,}. Use fewer interactions, or pool rare levels."
        )
    if len(set(design.names)) < design.width:
        duplicates = [name for name, count in Counter(design.names).items() if count > 1]
        raise LeastwiseError(f"Two terms would both be named {format_list(duplicates)}. Remove or rename one.")


def _find_single_level_factors(design: Design) -> list[Notice]:
    return [
        Notice("single_level_factor", {"factor": variable.label, "level": variable.levels[0]})
        for variable in design.variables
        if isinstance(variable, Factor) and len(variable.levels) == 1
    ]
