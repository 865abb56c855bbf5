"""Infer from each column's name and values whether it is a numeric feature, a factor, or unusable."""

import re
from dataclasses import dataclass, replace

import numpy as np

from leastwise.data.block import Block
from leastwise.data.columns import ColumnKind
from leastwise.data.date_numbers import detect_date_notation
from leastwise.design.levels import LevelCounts, find_non_numeric_values
from leastwise.errors import ColumnTypeError, LeastwiseError, Option
from leastwise.notices import Notice
lazy from leastwise.io.files.tokens import is_value

MIN_GROUP_COUNT = 8

_ID_WORDS = {"id", "ids", "identifier", "uuid", "guid", "key", "rownames", "rowname", "unnamed", "serial", "idx"}
_GROUP_WORDS = _ID_WORDS | {"subject", "subj", "patient", "participant", "person", "individual", "respondent"}
_LABEL_WORDS = _GROUP_WORDS | {"zip", "zipcode", "postcode", "postal", "fips", "code"}
_TIME_WORDS = {"t", "time", "day", "days", "date", "week", "month", "quarter", "year", "yr", "period", "wave", "trend"}
_COUNTER_WORDS = _TIME_WORDS | {"age", "hour", "minute", "step", "trial", "epoch"}
_INDEX_NAMES = {"index", "row", "obs", "observation", "case", "record", "no", "nr", "num", "number", "X"}
_FACTOR_NAMES = {
    "type",
    "kind",
    "category",
    "group",
    "treatment",
    "arm",
    "diet",
    "race",
    "region",
    "site",
    "species",
    "season",
    "block",
    "batch",
    "plot",
}
_MAX_NUMERIC_LEVELS = 12
_MAX_CLASSIFIED_LEVELS = 200


@dataclass(frozen=True, eq=False)
class ColumnProfile:
    """One column, on the rows that have a target."""

    name: str
    kind: ColumnKind
    is_missing: np.ndarray
    level_counts: dict[str, int] | None = None  # the row count of each level, if the column is a factor
    exclusion: Notice | None = None  # why the column cannot be a feature
    is_group_label: bool = False  # whether it identifies units, such as patients, that have several rows each
    is_compact_date: bool = False  # whether its numbers are dates such as 202101 or 20210131

    @property
    def is_date(self) -> bool:
        return self.kind is ColumnKind.DATE or self.is_compact_date

    @property
    def is_time(self) -> bool:
        has_time_name = not _TIME_WORDS.isdisjoint(split_words(self.name))
        return self.is_date or (self.kind is ColumnKind.NUMBER and has_time_name)

    @property
    def missing_fraction(self) -> float:
        return float(self.is_missing.mean())


def profile_column(name: str, block: Block, is_only_candidate: bool = False) -> ColumnProfile:
    """Classify a column. If it `is_only_candidate` for a feature, a row counter is accepted as one."""
    try:
        kind = block.store.get_column(name).kind
    except ColumnTypeError:
        return _exclude_column(
            ColumnProfile(name, ColumnKind.TEXT, np.zeros(len(block), bool)), "column_type_unsupported"
        )
    except LeastwiseError as error:  # an ambiguous column may be a main driver, so omitting it would mislead
        raise LeastwiseError(t"{error} To leave the column out, pass {Option('ignore', name)}.") from None
    if not kind.is_numeric:
        return _profile_labels(ColumnProfile(name, kind, block.get_labels(name).codes < 0), block)
    values = block.get_numbers(name)
    profile = ColumnProfile(name, kind, np.isnan(values))
    observed = values[~profile.is_missing] if profile.is_missing.any() else values
    if not len(observed) or observed.min() == observed.max():
        return _exclude_column(profile, "column_constant" if len(observed) else "column_empty")
    if kind is not ColumnKind.NUMBER or (observed[:1000] != np.round(observed[:1000])).any():
        return profile
    return _profile_integers(profile, observed, block, is_only_candidate)


def _profile_integers(
    profile: ColumnProfile, observed: np.ndarray, block: Block, is_only_candidate: bool
) -> ColumnProfile:
    name, words = profile.name, split_words(profile.name)
    if detect_date_notation(name, lambda: observed) == "compact":
        return replace(profile, is_compact_date=True)
    if words[-1] in _LABEL_WORDS or words[0] in ("id", "unnamed") or (_is_index_name(name) and not is_only_candidate):
        return _profile_integer_labels(profile, count_levels(profile, block))
    if name.lower() in _FACTOR_NAMES and 2 < len(np.unique(observed)) <= _MAX_NUMERIC_LEVELS:
        return replace(profile, level_counts=count_levels(profile, block))
    if len(name) > 1 and not is_only_candidate and _COUNTER_WORDS.isdisjoint(words) and _is_row_counter(observed):
        return _exclude_column(profile, "column_row_number")
    return profile


def _profile_integer_labels(profile: ColumnProfile, level_counts: dict[str, int]) -> ColumnProfile:
    """Integers under a name like `customer_id` are labels, but a name like `number` may also be a quantity."""
    is_ambiguous = _is_index_name(profile.name)
    first, *_, last = map(float, level_counts)
    is_dense_range = last - first < 1.5 * len(level_counts)
    if len(level_counts) > 0.9 * (~profile.is_missing).sum() and (is_dense_range or not is_ambiguous):
        return _exclude_column(profile, "column_identifier")
    return profile if is_ambiguous or len(level_counts) == 2 else _profile_factor(profile, level_counts)


def _profile_labels(profile: ColumnProfile, block: Block) -> ColumnProfile:
    level_counts = count_levels(profile, block)
    if len(level_counts) < 2:
        return _exclude_column(profile, "column_constant" if level_counts else "column_empty")
    non_numeric = find_non_numeric_values(level_counts) if profile.kind is ColumnKind.TEXT else None
    if non_numeric:
        return replace(profile, exclusion=Notice("column_mixed_types", {"examples": tuple(non_numeric[:3])}))
    if non_numeric is not None and _LABEL_WORDS.isdisjoint(split_words(profile.name)):
        return _exclude_column(profile, "column_numeric_text")
    profile = _profile_factor(profile, level_counts)
    if profile.exclusion and non_numeric is None and _are_formatted_values(list(level_counts)[:_MAX_CLASSIFIED_LEVELS]):
        pattern = re.sub(r"\d", "0", next(iter(level_counts)))  # the value may be one person's salary or date of birth
        return replace(profile, exclusion=Notice("column_formatted_text", {"pattern": pattern}))
    return profile


def _are_formatted_values(levels: list[str]) -> bool:
    """Return whether the levels are amounts or dates that a file's reader parses, such as `$1,200` or `Jan 2020`."""
    return sum(map(is_value, levels)) >= 0.9 * len(levels)


def _profile_factor(profile: ColumnProfile, level_counts: dict[str, int]) -> ColumnProfile:
    row_count, level_count = sum(level_counts.values()), len(level_counts)
    has_long_levels = level_count > 20 and np.mean([level.count(" ") for level in list(level_counts)[:200]]) >= 4
    if has_long_levels and level_count > row_count / 20:
        return _exclude_column(profile, "column_free_text")
    if level_count > 0.9 * row_count:
        return _exclude_column(profile, "column_identifier")
    if level_count > row_count / 2:
        return replace(profile, exclusion=Notice("column_high_cardinality", {"level_count": level_count}))
    is_group_label = level_count >= MIN_GROUP_COUNT and not _GROUP_WORDS.isdisjoint(split_words(profile.name))
    return replace(profile, level_counts=level_counts, is_group_label=is_group_label)


def _exclude_column(profile: ColumnProfile, code: str) -> ColumnProfile:
    return replace(profile, exclusion=Notice(code))


def count_levels(profile: ColumnProfile, block: Block) -> dict[str, int]:
    return LevelCounts.from_labels(block.get_labels(profile.name)).get_observed_counts(profile.kind)


def split_words(name: str) -> list[str]:
    """Return the lower-case words of a snake_case or CamelCase name; `PID` is `p` and `id`."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", re.sub(r"^([A-Z])ID$", r"\1_ID", name))
    return [word.lower() for word in words] or [name]


def _is_index_name(name: str) -> bool:
    return name in _INDEX_NAMES or name.lower() in _INDEX_NAMES


def _is_row_counter(values: np.ndarray) -> bool:
    """Return whether `values` are consecutive integers that start at 0, 1 or a serial number of five digits or more."""
    return len(values) >= 20 and (values[0] in (0, 1) or values[0] > 9999) and bool((np.diff(values) == 1).all())
