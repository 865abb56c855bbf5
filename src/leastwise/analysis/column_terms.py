"""The formula term of each column: how its missing values are handled, and which of its levels are pooled."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from leastwise.analysis.columns import ColumnProfile, count_levels
from leastwise.data.block import Block
from leastwise.design.levels import find_non_numeric_values
from leastwise.design.syntax import Constant, Name, Node, build_call
from leastwise.notices import Notice

type Action = Literal["left out", "trend", "factor", "pooled", "missing level", "filled", "groups", "order", "flagged"]

_MIN_COMPLETE_FRACTION = 0.9  # of the rows, for a complete-case analysis
_MAX_MISSING_FRACTION = 0.25  # a numeric column with more is excluded rather than imputed
MAX_SHRUNK_LEVELS = 2500  # of all large factors and linear predictors together
_MAX_POOLED_FRACTION = 0.75  # of the rows
MIN_LEVEL_ROWS = 5  # also the default of `pool(min_count=)`


@dataclass(frozen=True)
class ColumnDecision:
    """One action on a column before fitting, or a warning about it."""

    column: str
    action: Action
    reason: Notice


def _has_enough_complete_rows(features: Sequence[ColumnProfile]) -> bool:
    masks = [column.is_missing for column in features if column.is_missing.any()]
    return not masks or 1 - float(np.logical_or.reduce(masks).mean()) >= _MIN_COMPLETE_FRACTION


def plan_missing_values(features: list[ColumnProfile]) -> tuple[list[ColumnProfile], list[ColumnProfile]]:
    """Return the features to exclude and those to impute.

    Complete cases are preferred. If there are too few, factors get a missing level, which adds little bias. Next the
    numeric columns with the most missing values are excluded, and only then are the others imputed.
    """
    if _has_enough_complete_rows(features):
        return [], []
    numeric = [column for column in features if column.level_counts is None]
    numeric.sort(key=lambda column: column.missing_fraction)
    excluded: list[ColumnProfile] = []
    while not _has_enough_complete_rows(numeric) and numeric[-1].missing_fraction > _MAX_MISSING_FRACTION:
        if len(excluded) + 1 == len(features):
            break
        excluded.append(numeric.pop())
    remaining = [column for column in features if column not in excluded]
    not_imputed = [] if len(remaining) > 1 and not _has_enough_complete_rows(numeric) else numeric
    # An indicator for a few missing values would be estimated from those rows alone, so they are dropped if possible.
    nearly_complete = [column for column in remaining if column.is_missing.sum() < MIN_LEVEL_ROWS]
    if _has_enough_complete_rows(not_imputed + nearly_complete):
        not_imputed += nearly_complete
    return excluded, [column for column in remaining if column.is_missing.any() and column not in not_imputed]


def _drop_single_missing_levels(
    features: list[ColumnProfile], imputed: list[ColumnProfile], row_count: int
) -> tuple[list[ColumnProfile], np.ndarray]:
    """Return `imputed` without the factors whose missing level would have one row, and the mask of the usable rows."""
    is_used = np.ones(row_count, bool)
    for column in (column for column in features if column not in imputed):
        is_used &= ~column.is_missing
    remaining = [c for c in imputed if c.level_counts is None or np.count_nonzero(c.is_missing & is_used) != 1]
    return (
        (imputed, is_used)
        if len(remaining) == len(imputed)
        else _drop_single_missing_levels(features, remaining, row_count)
    )


def build_terms(
    columns: list[ColumnProfile], imputed: list[ColumnProfile], block: Block, max_level_count: int, min_count: int = 0
) -> Iterator[tuple[ColumnProfile, Node | None, list[ColumnDecision]]]:
    """Yield each column with its term, or None if too little of it varies, and with the decisions on it.

    A level needs `min_count` rows unless it is the only rare one. No coefficient may depend on one row, which the model
    file would disclose; with one feature, a robust covariance also discloses a level of two rows.
    """
    imputed, is_used = _drop_single_missing_levels(columns, imputed, len(block))
    used_block, min_rows = block if is_used.all() else block.filter_rows(is_used), 3 if len(columns) == 1 else 2
    for column in columns:
        term: Node | None = Name(column.name)
        reasons: dict[Action, Notice] = {}
        if _is_constant_except_one(column, block, is_used):
            term, reasons = None, {"left out": Notice("column_single_row")}
        elif column.level_counts is not None:
            term, reasons = _build_factor_term(column, used_block, min_rows, min_count or min_rows, max_level_count)
        elif column.is_date:
            term = build_call("date", Name(column.name)) if column.is_compact_date else term
            reasons["trend"] = Notice("column_trend")
        if term is not None and column in imputed:
            term, parameters = build_call("fill", term), {"missing_count": int(column.is_missing.sum())}
            if column.level_counts is not None:
                reasons["missing level"] = Notice("column_missing_level", parameters)
            elif np.count_nonzero(column.is_missing & is_used) == 1:  # I() omits the indicator
                term, reasons["filled"] = build_call("I", term), Notice("column_imputed_once")
            else:
                reasons["filled"] = Notice("column_imputed", parameters)
        yield column, term, [ColumnDecision(column.name, *item) for item in reasons.items()]


def _is_constant_except_one(column: ColumnProfile, block: Block, is_used: np.ndarray) -> bool:
    """Return whether exactly one of the rows in the mask `is_used` differs from the others."""
    name, is_used = column.name, is_used & ~column.is_missing
    values = (block.get_numbers(name) if column.kind.is_numeric else block.get_labels(name).codes)[is_used]
    return len(values) > 2 and any(np.count_nonzero(values != value) == 1 for value in values[:2])


def _build_factor_term(
    column: ColumnProfile, used_block: Block, min_rows: int, min_count: int, max_level_count: int
) -> tuple[Node | None, dict[Action, Notice]]:
    level_counts = column.level_counts or {}
    counts = sorted(level_counts.values(), reverse=True)
    if len(counts) > max_level_count and (counts[0] > counts[max_level_count] or len(counts) > MAX_SHRUNK_LEVELS):
        min_count = max(min_count, counts[max_level_count] + 1)
    rare_counts = [count for count in counts if count < min_count]
    if len(rare_counts) == len(counts) or sum(rare_counts) > _MAX_POOLED_FRACTION * len(column.is_missing):
        return None, {"left out": Notice("column_high_cardinality", {"level_count": len(counts)})}
    term: Node = Name(column.name)
    if column.kind.is_numeric or find_non_numeric_values(level_counts) is not None:
        term = build_call("C", term)
    reasons: dict[Action, Notice] = {"factor": Notice("column_factor")} if column.kind.is_numeric else {}
    used_counts = level_counts if len(used_block) == len(column.is_missing) else count_levels(column, used_block)
    if len(rare_counts) <= 1 and all(count >= min_rows for count in used_counts.values()):
        return term, reasons
    # Rare levels with too few rows for a level of their own join the most frequent one.
    rare_row_count = sum(count for count in used_counts.values() if count < min_count)
    pooled_level = max(used_counts, key=used_counts.__getitem__) if 0 < rare_row_count < min_rows else None
    options = {} if min_count == MIN_LEVEL_ROWS else {"min_count": Constant(float(min_count))}
    options |= {} if pooled_level is None else {"into": Constant(pooled_level)}
    rare_levels = tuple(level for level in level_counts if used_counts.get(level, 0) < min_count)
    reasons["pooled"] = Notice("column_pooled", {"levels": rare_levels, "min_count": min_count, "into": pooled_level})
    return build_call("pool", term, **options), reasons
