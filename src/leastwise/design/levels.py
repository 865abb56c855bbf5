"""Learning a factor's levels from the usable rows."""

import re
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from leastwise.data.columns import ColumnKind, Labels, factorize_values
from leastwise.data.integer_levels import IntegerLevels, Levels, build_integer_levels
from leastwise.design.syntax import quote_name
from leastwise.design.variables import Factor
from leastwise.errors import LeastwiseError, format_list, suggest_name

MAX_LEVELS = 10_000

_NUMBER_PATTERN = re.compile(r"\s*[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?\s*")


@dataclass(frozen=True)
class FactorOptions:
    """The options that the formula gives for a factor."""

    reference: str | None = None
    min_count: int | None = None  # from pool()
    pooled_level: str | None = None  # from pool(into=): the level that absorbs the rare ones, in place of "other"
    fill: bool = False
    is_explicit: bool = False  # from C(): skips the check for numbers stored as text
    is_feature: bool = True  # groups and responses get no columns, so they may have any number of levels


@dataclass(frozen=True, eq=False)
class LevelCounts:
    """The number of rows at each level, and the number of missing values."""

    levels: Levels
    counts: np.ndarray
    missing_count: int
    is_ordered: bool = True  # false after merging blocks with different levels

    @staticmethod
    def from_labels(labels: Labels) -> LevelCounts:
        counts = np.bincount(np.add(labels.codes, 1, dtype=np.intp), minlength=len(labels.levels) + 1)
        return LevelCounts(labels.levels, counts[1:], int(counts[0]))

    def merge(self, other: LevelCounts) -> LevelCounts:
        missing_count = self.missing_count + other.missing_count
        if self.levels is other.levels or self.levels == other.levels:
            return LevelCounts(
                self.levels, self.counts + other.counts, missing_count, self.is_ordered and other.is_ordered
            )
        if isinstance(self.levels, IntegerLevels) and isinstance(other.levels, IntegerLevels):
            values, indices = factorize_values(np.concatenate([self.levels.values, other.levels.values]))
            counts = np.bincount(indices, np.concatenate([self.counts, other.counts])).astype(np.intp)
            return LevelCounts(IntegerLevels(values), counts, missing_count, is_ordered=False)
        total = Counter(dict(zip(self.levels, self.counts.tolist(), strict=True)))
        total.update(dict(zip(other.levels, other.counts.tolist(), strict=True)))
        return LevelCounts(tuple(total), np.array(list(total.values()), np.intp), missing_count, is_ordered=False)

    def get_observed_counts(self, kind: ColumnKind) -> dict[str, int]:
        """Return the row count of each level that occurs, in level order."""
        used = {level: count for level, count in zip(self.levels, self.counts.tolist(), strict=True) if count}
        if self.is_ordered:
            return used
        return {level: used[level] for level in sorted(used, key=Decimal if kind is ColumnKind.NUMBER else str)}


@dataclass(frozen=True, eq=False)
class LevelCounter:
    """The level counts of one factor during a pass. `merge` raises as soon as there are more than `MAX_LEVELS`."""

    name: str
    options: FactorOptions
    counts: LevelCounts

    def merge(self, other: LevelCounter) -> LevelCounter:
        counts, options = self.counts.merge(other.counts), self.options
        is_capped = options.is_feature and not options.min_count and not counts.is_ordered
        if is_capped and np.count_nonzero(counts.counts) > MAX_LEVELS:
            if not options.is_explicit:
                _reject_numbers_as_text(self.name, counts.get_observed_counts(ColumnKind.TEXT))
            raise LeastwiseError(
                f"Column {self.name!r} has more than {MAX_LEVELS:,} levels, the maximum for a factor. Exclude it, "
                f"merge the rare ones with pool({quote_name(self.name)}, min_count=...), or use a mixed model."
            )
        return LevelCounter(self.name, options, counts)


def learn_factor(
    columns: tuple[str, ...], options: FactorOptions, level_counts: LevelCounts, kind: ColumnKind
) -> Factor:
    if isinstance(levels := level_counts.levels, IntegerLevels) and not options.is_feature and not options.reference:
        return Factor(columns, build_integer_levels(levels.values[level_counts.counts > 0]))
    if not (options.is_feature or options.reference) and level_counts.is_ordered and level_counts.counts.all():
        return Factor(columns, levels)
    name, counts = ":".join(columns), level_counts.get_observed_counts(kind)
    if not options.is_feature:
        return Factor(columns, _move_reference_first(name, counts, options.reference))
    if kind is ColumnKind.TEXT and not options.is_explicit:
        _reject_numbers_as_text(name, counts)
    synthetic_levels = {purpose: _make_unique_level(purpose, counts) for purpose in ("other", "missing")}
    if options.min_count:
        if options.pooled_level is not None:
            _require_level(name, counts, options.pooled_level)
            synthetic_levels["other"] = options.pooled_level
        counts = _pool_levels(counts, options.min_count, synthetic_levels["other"])
    counts |= {synthetic_levels["missing"]: level_counts.missing_count} if level_counts.missing_count else {}
    _reject_identifier(name, counts)
    # If the training data has no missing values or rare levels, new ones map to the most frequent level.
    substitutes = {
        purpose: level if level in counts else max(counts, key=counts.__getitem__)
        for purpose, level in synthetic_levels.items()
    }
    missing = substitutes["missing"] if options.fill else None
    unseen = substitutes["other"] if options.min_count else None
    return Factor(columns, _move_reference_first(name, counts, options.reference), missing, unseen)


def _pool_levels(counts: dict[str, int], min_count: int, pooled_level: str) -> dict[str, int]:
    pooled = Counter[str]({level: 0 for level, count in counts.items() if count >= min_count})
    for level, count in counts.items():
        pooled[level if count >= min_count else pooled_level] += count
    return dict(pooled)


def _require_level(name: str, counts: dict[str, int], level: str) -> None:
    if level not in counts:
        raise LeastwiseError(f"{name} has no level {level!r} in the rows used. {suggest_name(level, counts)}")


def _move_reference_first(name: str, counts: dict[str, int], reference: str | None) -> tuple[str, ...]:
    if reference is None:
        return tuple(counts)
    _require_level(name, counts, reference)
    return tuple(sorted(counts, key=lambda level: level != reference))


def _make_unique_level(level: str, counts: dict[str, int]) -> str:
    while level in counts:
        level = f"({level})"
    return level


def find_non_numeric_values(counts: dict[str, int]) -> list[str] | None:
    """If a text column is mostly numbers, return its non-numeric values; otherwise return None.

    A few distinct integers, such as "1", "2" and "3", count as labels.
    """
    non_numeric = [level for level in counts if not _NUMBER_PATTERN.fullmatch(level)]
    numeric_level_count = len(counts) - len(non_numeric)
    numeric_fraction = 1 - sum(counts[level] for level in non_numeric) / max(sum(counts.values()), 1)
    if not non_numeric:
        are_labels = numeric_level_count <= min(20, sum(counts.values()) / 2) and all(
            level.isdigit() for level in counts
        )
        return None if are_labels or not numeric_level_count else []
    return (
        non_numeric
        if numeric_fraction >= 0.75 or (numeric_level_count > 4 * len(non_numeric) and numeric_fraction >= 0.25)
        else None
    )


def _reject_numbers_as_text(name: str, counts: dict[str, int]) -> None:
    if (non_numeric := find_non_numeric_values(counts)) is None:
        return
    problem = f"holds numbers, but also {format_list(non_numeric)}" if non_numeric else "holds numbers stored as text"
    remedy = "Correct those or make them missing" if non_numeric else "Convert it to numbers"
    raise LeastwiseError(f"Column {name!r} {problem}. {remedy}, or write C({quote_name(name)}) to use it as a factor.")


def _reject_identifier(name: str, counts: dict[str, int]) -> None:
    row_count = sum(counts.values())
    if len(counts) > max(0.9 * row_count, 2):
        raise LeastwiseError(
            f"Column {name!r} has {len(counts):,} distinct values in {row_count:,} rows, so it looks like an "
            f"identifier, which cannot be a factor. Exclude it, as in 'y ~ . - {quote_name(name)}'."
        )
    if len(counts) > MAX_LEVELS:
        raise LeastwiseError(
            f"Column {name!r} has {len(counts):,} levels, and a factor may have {MAX_LEVELS:,}. "
            f"Merge the rare ones with pool({quote_name(name)}, min_count=...), or use a mixed model."
        )
