"""The replacement of missing values and unseen levels in new rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.data.block import ColumnStore
from leastwise.data.columns import Column, ColumnKind, Labels

INCOMPLETE_COLUMN = "(incomplete)"  # 1 in a row that had a missing value or an unseen level, and otherwise 0


@dataclass(frozen=True)
class LabelRule:
    levels: frozenset[str]  # those of the training rows
    unseen_level: str  # the replacement for any other label
    missing_level: str

    def replace_labels(self, labels: Labels) -> Labels:
        replaced = [
            *(label if label in self.levels else self.unseen_level for label in labels.levels),
            self.missing_level,
        ]
        levels, codes = np.unique(np.array(replaced, object), return_inverse=True)
        return Labels(codes[labels.codes], tuple(levels))


@dataclass(frozen=True)
class Imputation:
    """The replacement for each column."""

    numbers: Mapping[str, tuple[ColumnKind, float | None]]  # None where `fill` makes the replacement
    labels: Mapping[str, LabelRule]
    absent_columns: tuple[str, ...] = ()  # keys of `labels` that the new rows lack; every row gets the unseen level

    def impute_store(self, store: ColumnStore) -> ColumnStore:
        """Return `store` with the replacements, and with `INCOMPLETE_COLUMN`."""
        is_incomplete = np.full(store.row_count, bool(self.absent_columns))
        for name in self.labels.keys() & store.keys.keys():
            rule, labels = self.labels[name], store.get_labels(name)
            is_unknown = np.array([*(label not in rule.levels for label in labels.levels), True])[labels.codes]
            if is_unknown.any():
                is_incomplete |= is_unknown
                column = replace(store.get_column(name), encode=partial(rule.replace_labels, labels))
                store = store.with_converted_column(name, column)
        for name in self.absent_columns:
            encode = partial(Labels, np.zeros(store.row_count, np.intp), (self.labels[name].unseen_level,))
            store = store.with_converted_column(name, Column(ColumnKind.TEXT, None, encode))
        for name in self.numbers.keys() & store.keys.keys():
            (kind, value), column = self.numbers[name], store.get_column(name)
            if not column.kind.is_numeric and (column.labels.codes >= 0).any():
                continue  # prediction raises an error that names the column
            if not np.count_nonzero(is_missing := np.isnan(values := column.get_numbers(slice(None)))):
                continue
            is_incomplete |= is_missing
            if value is not None:
                values = np.where(is_missing, value, values)
                filled = Column(kind, values) if is_missing.all() else replace(column, values=values)
                store = replace(store.with_converted_column(name, filled), backing_array=None)
        return store.with_converted_column(INCOMPLETE_COLUMN, Column(ColumnKind.BOOLEAN, is_incomplete))
