"""Build the baseline formula and the features from a raw table. Every choice is part of a formula, and is recorded."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from leastwise.analysis.column_terms import (
    MAX_SHRUNK_LEVELS,
    MIN_LEVEL_ROWS,
    ColumnDecision,
    build_terms,
    plan_missing_values,
)
from leastwise.analysis.columns import ColumnProfile, count_levels, profile_column
from leastwise.analysis.roles import detect_roles
from leastwise.analysis.task import MAX_SAMPLE_ROWS, Task
from leastwise.data.block import Block
from leastwise.data.columns import ColumnKind
from leastwise.data.placeholders import is_placeholder
from leastwise.design.algebra import expand_terms
from leastwise.design.formula import Formula, build_interaction
from leastwise.design.offsets import list_offset_columns
from leastwise.design.syntax import Chain, Name, Node, parse_expression, parse_formula
from leastwise.design.terms import Term
from leastwise.design.variables import NumericVariable
from leastwise.errors import LeastwiseError, Option
from leastwise.models.core.response_transform import get_predicted_name
from leastwise.notices import Notice

_MAX_LEVELS = 60
_MAX_COUNTED_VALUES = 4000


@dataclass(frozen=True)
class PreparedFeature:
    """A column as the recommended model reads it."""

    name: str
    operand: Node  # the column inside the calls that pool its levels and fill its missing values
    plain_term: Node | None  # its term in the baseline, if it has one
    is_factor: bool
    value_count: int  # of its levels or distinct numbers; a lower bound for a number with thousands
    is_unit: bool = False  # whether it is one of the task's groups
    decisions: tuple[ColumnDecision, ...] = ()  # those that `operand` embodies


@dataclass(frozen=True)
class Preparation:
    task: Task  # with any groups and order that were detected
    formula: Formula  # of the baseline
    features: tuple[PreparedFeature, ...]
    decisions: tuple[ColumnDecision, ...] = ()  # those that apply to every model
    baseline_decisions: tuple[ColumnDecision, ...] = ()
    fixed_terms: tuple[Node, ...] = ()  # the terms of the caller's formula that are more than a single column
    has_intercept: bool = True
    is_plain_model_complete: bool = True  # whether the baseline uses every row, column and level of the features
    private_labels: tuple[str, ...] = ()  # the groups that were given, or that identify individuals
    data_notices: tuple[Notice, ...] = ()  # on duplicate rows and sentinel values

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that any model reads, other than the target."""
        roles = *self.task.groups, *filter(None, [self.task.order])
        names = dict.fromkeys([*self.formula.column_names, *(feature.name for feature in self.features), *roles])
        return tuple(name for name in names if name != self.task.target and name in self.task.source.names)

    def list_decisions(self, is_penalised: bool) -> tuple[ColumnDecision, ...]:
        """Return the decisions that apply to the penalised model of the features, or to the plain one."""
        if not is_penalised:
            return (*self.decisions, *self.baseline_decisions)
        return (*self.decisions, *(decision for feature in self.features for decision in feature.decisions))

    def remove_term(self, term: Term, reason: Notice) -> Preparation:
        """Exclude the column of one of the baseline's terms from every model."""
        (name,) = term.columns
        return replace(
            self,
            formula=self.formula.remove_terms([self.formula.get_term_node(term)]),
            features=tuple(feature for feature in self.features if feature.name != name),
            decisions=(*self.decisions, ColumnDecision(name, "left out", reason)),
            baseline_decisions=tuple(decision for decision in self.baseline_decisions if decision.column != name),
        )


class NoFeaturesError(LeastwiseError):
    """Every column was excluded. `decisions` has the reasons."""

    def __init__(self, decisions: Sequence[ColumnDecision]) -> None:
        super().__init__("No column is left to use as a feature.")
        self.decisions = decisions


def prepare_formula(task: Task, text: str, ignored: Sequence[str]) -> Preparation:
    """Use the caller's formula, with `.` and products expanded."""
    response, right = parse_formula(text) if "~" in text else (None, parse_expression(text))
    variable = NumericVariable(response := response or Name(task.target))
    if variable.columns != (task.target,) or get_predicted_name(variable) != task.target:
        raise LeastwiseError(
            f"The formula's response must be {task.target}, or its log or square root, not {response}."
        )
    if isinstance(right, Chain) and not {"|", "~"}.isdisjoint(right.operators):
        raise LeastwiseError(
            t"An analysis takes no fixed effects or instruments after | in its formula. For an effect of each level "
            t"of g, pass {Option('groups', 'g')} instead."
        )
    expansion = expand_terms(right, _list_candidates(task, [*ignored, *list_offset_columns(right)]))
    if expansion.random_effects:
        raise LeastwiseError(t"Leave terms like (1 | g) out of the formula, and pass {Option('groups', 'g')} instead.")
    terms, features = list(map(build_interaction, expansion.terms)), []
    uses = Counter(node.name for term in terms for node in term.walk() if isinstance(node, Name))
    for term in terms:
        if isinstance(term, Name) and uses[term.name] == 1 and term.name in task.source.names:
            is_factor = not task.source.get_kind(term.name).is_numeric
            value_count = _count_values(term.name, task.block, is_factor)
            features.append(PreparedFeature(term.name, term, term, is_factor, value_count))
    fixed_terms = tuple(term for term in terms if term not in {feature.operand for feature in features})
    return Preparation(
        task,
        Formula.from_terms(response, terms, expansion.intercept),
        (*features, *(unit for unit in _build_units(task) if not uses[unit.name] and expansion.intercept)),
        fixed_terms=fixed_terms,
        has_intercept=expansion.intercept,
        private_labels=task.groups,
    )


def prepare_columns(task: Task, ignored: Sequence[str]) -> Preparation:
    """Decide the role of every column that is not `ignored`, and build the terms of each feature."""
    profiles, private_labels = _profile_candidates(task, ignored), task.groups
    decisions = [ColumnDecision(column.name, "left out", column.exclusion) for column in profiles if column.exclusion]
    columns = [column for column in profiles if not column.exclusion]
    group, order = (None, None) if task.groups or task.order is not None else detect_roles(columns, task.block)
    if group is not None:
        private_labels = tuple(column.name for column in columns if column.name == group and column.is_group_label)
        task, columns = replace(task, groups=(group,)), [column for column in columns if column.name != group]
        decisions.append(ColumnDecision(group, "groups", Notice("column_groups")))
    if order is not None:
        task = replace(task, order=order)
        decisions.append(ColumnDecision(order, "order", Notice("column_order", {"groups": group})))
    terms, baseline_decisions = _build_baseline_terms(columns, task)
    features, exclusions = _build_features(columns, task, terms)
    if not terms and not features:
        raise NoFeaturesError([*decisions, *baseline_decisions])
    is_complete = all(f.plain_term == f.operand for f in features) and not any(c.is_missing.any() for c in columns)
    excluded = {decision.column for decision in exclusions}
    return Preparation(
        task,
        Formula.from_terms(Name(task.target), terms.values()),
        (*features, *_build_units(task)),
        (*decisions, *exclusions),
        tuple(decision for decision in baseline_decisions if decision.column not in excluded),
        is_plain_model_complete=is_complete,
        private_labels=private_labels,
    )


def _build_baseline_terms(columns: list[ColumnProfile], task: Task) -> tuple[dict[str, Node], list[ColumnDecision]]:
    excluded, imputed = plan_missing_values(columns)
    decisions = [
        ColumnDecision(column.name, "left out", Notice("column_mostly_missing", {"fraction": column.missing_fraction}))
        for column in excluded
    ]
    columns, terms = [column for column in columns if column not in excluded], dict[str, Node]()
    max_level_count = max(_MAX_LEVELS, min(task.row_count, MAX_SAMPLE_ROWS) // 100)
    min_count = MIN_LEVEL_ROWS if task.row_count >= 50 else 3
    for column, term, own_decisions in build_terms(columns, imputed, task.block, max_level_count, min_count):
        terms |= {column.name: term} if term else {}
        decisions += own_decisions
    return terms, decisions


def _build_features(
    columns: list[ColumnProfile], task: Task, plain_terms: Mapping[str, Node]
) -> tuple[list[PreparedFeature], list[ColumnDecision]]:
    """Return the features, which may have rare levels and many missing values, and the exclusions of others."""
    incomplete = [column for column in columns if column.is_missing.any()]
    predictor_count = len(task.block.get_labels(task.target).levels) - 1 if task.family.is_categorical else 1
    large_factor_count = sum(len(column.level_counts or ()) > _MAX_LEVELS for column in columns)
    max_level_count = max(MAX_SHRUNK_LEVELS // predictor_count // (large_factor_count or 1), 10)
    features, exclusions = list[PreparedFeature](), list[ColumnDecision]()
    for column, operand, decisions in build_terms(columns, incomplete, task.block, max_level_count):
        if operand is None:
            exclusions.extend(decisions)
            continue
        is_factor = column.level_counts is not None
        value_count = len(column.level_counts) if column.level_counts else _count_values(column.name, task.block, False)
        feature = PreparedFeature(column.name, operand, plain_terms.get(column.name), is_factor, value_count)
        features.append(replace(feature, decisions=tuple(decisions)))
    return features, exclusions


def _build_units(task: Task) -> list[PreparedFeature]:
    """Return a factor for each column of groups that new rows can name, unless it has too many labels."""
    columns = []
    for name in (name for name in task.groups if not is_placeholder(name)):
        column = ColumnProfile(name, task.source.get_kind(name), task.block.get_labels(name).codes < 0)
        columns.append(replace(column, level_counts=count_levels(column, task.block)))
    return [replace(feature, is_unit=True, decisions=()) for feature in _build_features(columns, task, {})[0]]


def _count_values(name: str, block: Block, is_factor: bool) -> int:
    values = block.get_labels(name).codes if is_factor else block.get_numbers(name)
    distinct = np.unique(values[:_MAX_COUNTED_VALUES])
    distinct = distinct if len(distinct) > _MAX_COUNTED_VALUES / 4 else np.unique(values)
    return int(np.count_nonzero(distinct >= 0 if is_factor else ~np.isnan(distinct)))


def _list_candidates(task: Task, ignored: Sequence[str]) -> list[str]:
    """Return the columns that may be features. An `order` of dates is one of them, as a trend."""
    order = task.order if task.order and task.source.get_kind(task.order) is not ColumnKind.DATE else None
    reserved = {task.target, *task.groups, order, *ignored, "(order)"}
    return [name for name in task.source.names if name not in reserved]


def _profile_candidates(task: Task, ignored: Sequence[str]) -> list[ColumnProfile]:
    block, names = task.block, _list_candidates(task, ignored)
    if task.order and not is_placeholder(task.order) and all(profile_column(name, block).exclusion for name in names):
        names.append(task.order)  # time is the only possible feature
    return [profile_column(name, block, len(names) == 1) for name in names]
