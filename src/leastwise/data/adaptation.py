"""Views of a source whose column names, labels and dates are spelled as a formula or a recipe spells them."""

import datetime
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from typing import Any
from unicodedata import normalize

import numpy as np

from leastwise.data.array_conversion import parse_iso_date
from leastwise.data.block import Block, ColumnStore
from leastwise.data.calendar_columns import build_calendar_column, parse_calendar_names
from leastwise.data.columns import Column, ColumnKind, Labels, build_labels
from leastwise.data.date_numbers import DATE_CONVERTERS
from leastwise.data.formats import NO_FORMAT, ZONED_TIME, ColumnFormat
from leastwise.data.imputation import Imputation
from leastwise.data.source import MemorySource, Source
from leastwise.errors import LeastwiseError, format_list
from leastwise.notices import Notice

type _Adapter = Callable[[ColumnStore], ColumnStore]  # it holds no data, so it can be sent to a cluster's workers

_NUMBER_PATTERN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?")
_BOOLEANS = {"true": 1, "false": 0}


def match_column_names(source: Source, names: Iterable[str]) -> Source:
    """Rename each column that differs from one of `names` only in its Unicode normalization form."""
    absent = {normalize("NFC", name): name for name in names if not name.isascii() and name not in source.names}
    if not absent:
        return source
    originals = {absent[key]: name for name in source.names if (key := normalize("NFC", name)) in absent}
    return _adapt_source(source, partial(_rename_columns, originals), originals=originals) if originals else source


def match_labels(source: Source, levels: Mapping[str, Sequence[str]], kinds: Mapping[str, ColumnKind]) -> Source:
    """Replace each label with the training level of equal value: the number 7 with "007", or 1 with "True".

    `levels` and `kinds` are those of the training columns. Two texts are equal only if they are spelled alike.
    """
    matched = {
        name: (levels[name], kinds[name])
        for name in levels
        if name in source.names and (kinds[name] is ColumnKind.CATEGORY or source.get_kind(name) is not kinds[name])
    }
    return _adapt_source(source, partial(_match_labels, matched)) if matched else source


def match_date_numbers(source: Source, formats: Mapping[str, ColumnFormat]) -> Source:
    """Convert numbers such as 202101 to dates in each column where the training file had them, as `formats` shows."""
    notations = {
        name: column_format.notation
        for name, column_format in formats.items()
        if column_format.notation in DATE_CONVERTERS
        and name in source.names
        and source.get_kind(name) is ColumnKind.NUMBER
    }
    return _adapt_source(source, partial(_convert_date_numbers, notations)) if notations else source


def add_calendar_columns(source: Source, names: Iterable[str]) -> Source:
    """Add each of `names` that has the form `month(date)`, unless the source has a column of that name."""
    derived = {name: parts for name, parts in parse_calendar_names(names).items() if name not in source.names}
    for name, (_, date_name) in derived.items():
        source.require_column(date_name)
        is_zoned = source.get_format(date_name).unit == ZONED_TIME
        if is_zoned and not source.head(1000).store.get_column(date_name).get_local_days:
            raise LeastwiseError(
                f"{name} needs the local clock time, but the times in {date_name!r} were converted to UTC on reading. "
                "Store local times without a zone, or pass a data frame."
            )
    added = {name: date_name for name, (_, date_name) in derived.items()}
    return _adapt_source(source, partial(_add_calendar_columns, derived), added=added) if derived else source


def impute_source(source: Source, imputation: Imputation) -> Source:
    return _adapt_source(source, imputation.impute_store, added=dict.fromkeys(imputation.absent_columns))


def _rename_keys(originals: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    """Return each of `names`, keyed by its new name."""
    new_names = {original: name for name, original in originals.items()}
    return {new_names.get(name, name): name for name in names}


def _rename_columns(originals: Mapping[str, str], store: ColumnStore) -> ColumnStore:
    keys = _rename_keys(originals, store.keys)
    return ColumnStore(keys, store.get_column, store.row_count, pandas_index=store.pandas_index)


def _convert_date_numbers(notations: Mapping[str, str | None], store: ColumnStore) -> ColumnStore:
    for name in notations.keys() & store.keys.keys():
        numbers = store.get_column(name).get_numbers(slice(None))
        days = DATE_CONVERTERS[notations[name]](numbers)
        if len(invalid := numbers[np.isnan(days) & ~np.isnan(numbers)]):
            raise LeastwiseError(f"The fit used dates in column {name!r}, but {invalid[0]:.15g} is not one.")
        store = store.with_converted_column(name, Column(ColumnKind.DATE, days))
    return store


def _add_calendar_columns(derived: Mapping[str, tuple[str, str]], store: ColumnStore) -> ColumnStore:
    for name, (calendar_field, date_name) in derived.items():
        if date_name in store.keys:
            column = build_calendar_column(calendar_field, date_name, store.get_column(date_name))
            store = store.with_converted_column(name, column)
    return store


def _match_labels(training: Mapping[str, tuple[Sequence[str], ColumnKind]], store: ColumnStore) -> ColumnStore:
    for name in training.keys() & store.keys.keys():
        column = store.get_column(name)
        encode = partial(_match_levels, name, column, *training[name])
        store = store.with_converted_column(name, replace(column, encode=encode))
    return store


def _match_levels(name: str, column: Column, levels: Sequence[str], training_kind: ColumnKind) -> Labels:
    labels, known = column.labels, set(levels)
    if not column.kind.is_numeric and known.issuperset(labels.levels):
        return labels
    levels_by_value: dict[Hashable, list[str]] = {}
    for level in levels:
        levels_by_value.setdefault(_parse_label(level), []).append(level)

    def match_label(label: str) -> str:
        value = _parse_label(label)
        if not (column.kind.is_numeric or training_kind.is_numeric):
            # A category may hold numbers, booleans or dates, which a text file spells as 1.0, true or 2024-03-01.
            is_typed_value = not isinstance(value, Decimal) or label == repr(float(value))
            if label in known or training_kind is ColumnKind.TEXT or not is_typed_value:
                return label
        matches = levels_by_value.get(value, [label])
        if len(matches) > 1:
            raise LeastwiseError(
                f"Column {name!r} holds {label}, which could be any of the levels {format_list(matches)}. "
                "Give the column as text, spelled as in training."
            )
        return matches[0]

    return build_labels(labels.codes, [match_label(label) for label in labels.levels])


def _parse_label(label: str) -> Hashable:
    """Return the number or instant that a label denotes, or else the label."""
    if _NUMBER_PATTERN.fullmatch(text := label.strip()):
        return Decimal(text)
    if timestamp := parse_iso_date(text):
        return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=datetime.UTC)
    return _BOOLEANS.get(text.lower(), label)


def _adapt_source(source: Source, adapt: _Adapter, **names: Any) -> Source:
    if isinstance(source, MemorySource):
        return replace(source, store=adapt(source.store))
    return AdaptedSource(source, adapt, **names)


@dataclass(frozen=True, eq=False)
class AdaptedSource(Source):
    """A stream or a cluster's data, adapted one block at a time."""

    source: Source
    adapt: _Adapter
    originals: Mapping[str, str] = frozendict()  # the source's name for each renamed column
    added: Mapping[str, str | None] = frozendict()  # the column, if any, from which each new one is derived

    @property
    def names(self) -> Collection[str]:
        return _rename_keys(self.originals, [*self.source.names, *self.added]).keys()

    @property
    def notices(self) -> tuple[Notice, ...]:
        return self.source.notices

    @property
    def paths(self) -> tuple[str, ...]:
        return self.source.paths

    @property
    def open_options(self) -> dict[str, Any]:
        return self.source.open_options

    @property
    def frame_library(self) -> str:
        return self.source.frame_library

    def get_format(self, name: str) -> ColumnFormat:
        return NO_FORMAT if name in self.added else self.source.get_format(self.originals.get(name, name))

    def head(self, row_count: int) -> MemorySource:
        head = self.source.head(row_count)
        return replace(head, store=self.adapt(head.store))

    def load_columns(self, columns: Sequence[str]) -> MemorySource:
        loaded = self.source.load_columns(self._get_originals(columns))
        return replace(loaded, store=self.adapt(loaded.store))

    def with_column(self, name: str, values: Any) -> AdaptedSource:
        return replace(self, source=self.source.with_column(name, values))

    def reduce[Result](self, reducer: Callable[[Block], Result], columns: Sequence[str], block_rows: int) -> Result:
        return self.source.reduce(partial(_reduce_block, reducer, self.adapt), self._get_originals(columns), block_rows)

    def _get_originals(self, columns: Sequence[str]) -> list[str]:
        originals = (self.added.get(name, self.originals.get(name, name)) for name in columns)
        names = [name for name in dict.fromkeys(originals) if name is not None]
        return names or list(self.source.names)[:1]  # one column is needed to count the rows


def _reduce_block[Result](reducer: Callable[[Block], Result], adapt: _Adapter, block: Block) -> Result:
    return reducer(Block(adapt(block.store), block.index, block.offset, block.first_row))
