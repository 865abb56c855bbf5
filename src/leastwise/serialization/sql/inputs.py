"""The columns of a database table, read as the kinds that they had in training."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from unicodedata import normalize

import numpy as np

from leastwise.data.array_conversion import parse_iso_date
from leastwise.data.columns import ColumnKind
from leastwise.data.formats import DURATION_UNIT, NO_FORMAT, ZONED_TIME
from leastwise.design.recipe import Recipe
from leastwise.serialization.scoring.expression import Expression, Value, match_key
from leastwise.serialization.scoring.functions import compute_floor
from leastwise.serialization.scoring.variables import ExportError, parse_days

_MILLISECONDS_PER_DAY = 86_400_000
# DuckDB reads a CSV column of these words as booleans, whose text is the key.
_BOOLEAN_WORDS = frozendict(true=("true", "t", "yes"), false=("false", "f", "no"))
_BOOLEAN_LEVELS = frozendict({"False": 0.0, "True": 1.0})


@dataclass(frozen=True, eq=False)
class TableInputs:
    """The `data` of each leaf is the column's name and the field of `Dialect` that reads it."""

    recipe: Recipe
    leaves: dict[tuple[str, str], Expression] = field(default_factory=dict)

    def _get_leaf(self, operation: str, name: str) -> Expression:
        kind = self.recipe.kinds.get(name, ColumnKind.NUMBER)
        unit = (self.recipe.formats or {}).get(name, NO_FORMAT).unit
        if unit == DURATION_UNIT:
            raise ExportError.from_term(name, "databases store durations in different units. Fit on a number of days")
        reader = "text" if operation == "text" or not kind.is_numeric else kind.value
        leaf = Expression(operation, data=(name, "zoned_time" if unit == ZONED_TIME else reader))
        return self.leaves.setdefault((operation, name), leaf)

    def read_number(self, name: str) -> Value:
        return self._get_leaf("number", name)

    def is_missing(self, name: str) -> Value:
        return self._get_leaf("is_missing", name)

    def match_label(self, name: str, table: Mapping[str, float], default: float) -> Value:
        """Return the entry of `table` for the column `name`. A numeric column omits levels from `fill` and `pool`."""
        kind = self.recipe.kinds[name]
        if kind is ColumnKind.DATE:
            times = {level: parse_days(level) for level in table if parse_iso_date(level)}
            by_time = {float(round(days * _MILLISECONDS_PER_DAY)): table[level] for level, days in times.items()}
            return match_key(compute_floor(self.read_number(name) * _MILLISECONDS_PER_DAY + 0.5), by_time, default)
        numbers = {level: number for level in table if (number := _parse_number(level)) is not None}
        if kind.is_numeric and all(abs(number) < 2**53 or "e" in level for level, number in numbers.items()):
            # The label of a float32 is its shortest spelling, which is another number in float64.
            with np.errstate(over="ignore"):
                singles = {level: np.float32(number) for level, number in numbers.items()}
            aliases = {float(single): table[level] for level, single in singles.items() if str(single) == level}
            exact = {number: table[level] for level, number in numbers.items()}
            return match_key(self.read_number(name), aliases | exact, default)
        spellings = {text: value for level, value in table.items() for text in _list_spellings(level, kind)}
        for text, words in _BOOLEAN_WORDS.items():
            if len(values := {value for level, value in table.items() if level.lower() in words}) == 1:
                spellings[text] = values.pop()
        return match_key(self._get_leaf("text", name), spellings | dict(table), default)


def _parse_number(level: str) -> float | None:
    try:
        return _BOOLEAN_LEVELS[level] if level in _BOOLEAN_LEVELS else float(level)
    except ValueError:
        return None


def _list_spellings(level: str, kind: ColumnKind) -> Iterator[str]:
    """Yield other texts of the same value. A category may hold numbers, booleans or dates."""
    yield from (normalize("NFC", level), normalize("NFD", level))
    if kind is ColumnKind.TEXT:
        return
    if level in _BOOLEAN_LEVELS:
        yield from (level.lower(), str(int(_BOOLEAN_LEVELS[level])))
    elif level.removeprefix("-").isdecimal():
        yield f"{level}.0"
    elif timestamp := parse_iso_date(level):
        yield str(timestamp)
