"""The input and the result of stage 4, which decides each column's type."""

from dataclasses import dataclass
from string.templatelib import Template
from typing import Literal

import polars as pl

from leastwise.errors import LeastwiseError, Option
from leastwise.io.files.options import FileOptions
from leastwise.io.files.tokens import TYPED_PREFIX

type InferredKind = Literal["empty", "number", "boolean", "date", "duration", "text"]


class AmbiguityError(LeastwiseError):
    """The values seen so far have two interpretations. Later rows may rule one out."""


@dataclass(frozen=True)
class ColumnType:
    """How a column is parsed. Once inferred, it binds every later batch."""

    kind: InferredKind
    notation: str | None = None  # if the values depend on one: a decimal mark, a date order, "serial" or "compact"
    unit: str = ""  # as written beside numbers; for dates, whether they have a time zone
    last_year: int | None = None  # the end of the century in which two-digit years lie
    levels: tuple[str, ...] = ()  # of a categorical column, in order


@dataclass(frozen=True)
class Conventions:
    """What the rest of a file shows about its numbers. It applies only to a column that is ambiguous by itself."""

    separator: str = ""
    decimal_marks: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Cells:
    """A column as text, with the line number of each cell."""

    text: pl.Series
    lines: pl.Series
    options: FileOptions
    conventions: Conventions

    def describe_first(self, mask: pl.Series) -> str:
        index = mask.arg_true()[0]
        return f"{self.text[index].removeprefix(TYPED_PREFIX)[:60]!r} on line {self.lines[index]:,}"

    def build_error(self, problem: str | Template) -> LeastwiseError:
        name = self.text.name
        return LeastwiseError(
            t"Column {name!r} {problem}. Correct the file, or pass {Option('text', name)} to read the column as text."
        )


def set_null(values: pl.Series, mask: pl.Series) -> pl.Series:
    return values.set(mask.fill_null(False), None) if mask.any() else values
