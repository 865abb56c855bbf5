"""The FILE argument, and the flags that control how it is read."""

import re
from argparse import ArgumentParser, Namespace
from typing import Any

from leastwise.cli.flags import Flag, add_flags, get_keyword_arguments
lazy from leastwise.io.scanning import FileStream, scan

FILE_FLAGS = {
    "sheet": Flag(str, "The workbook's sheet, by name or counted from 1.", "NAME"),
    "separator": Flag(str, "The field separator: one character, tab or space.", "CHAR"),
    "quote": Flag(str, "The character that encloses fields, or none.", "CHAR"),
    "decimal": Flag(str, "The decimal mark: '.' or ','.", "MARK"),
    "dates": Flag(str, "The order in a date such as 03/04/2024: dmy, mdy or ymd.", "ORDER"),
    "header": Flag(int, "The line of the column names; 0 if there is none.", "LINE"),
    "footer": Flag(int, "The number of trailing lines that are not data.", "N"),
    "ragged": Flag(str, "For rows with the wrong number of fields: skip them, or fill the short ones.", "POLICY"),
    "case": Flag(str, "For levels that differ only in case: lower merges them, keep does not.", "POLICY"),
    "missing": Flag(list, "A missing-value code, or '' if there is none; may be repeated.", "TEXT"),
    "text": Flag(list, "A column to keep as written; may be repeated.", "COLUMN"),
    "numeric": Flag(list, "A column of numbers that look like labels or dates; may be repeated.", "COLUMN"),
    "encoding": Flag(str, "For text that is not UTF-8, UTF-16 or Windows-1252.", "NAME"),
    "scheduler": Flag(str, "A Dask scheduler, whose workers read and reduce the files.", "ADDRESS"),
}


def add_file_argument(parser: ArgumentParser) -> None:
    help_text = "A table, a quoted pattern such as 'parts/*.csv', a partitioned directory, or - for standard input."
    parser.add_argument("file", metavar="FILE", help=help_text)


def add_file_flags(parser: ArgumentParser, *, can_use_cluster: bool) -> None:
    flags = {name: flag for name, flag in FILE_FLAGS.items() if can_use_cluster or name != "scheduler"}
    add_flags(parser.add_argument_group("Reading the file"), flags)


def prefetch_columns(data: Any, arguments: Namespace) -> None:
    """Parse a large file's start while the model is imported. Mispredicted columns only waste that work."""
    if not isinstance(data, FileStream):
        return
    names = {word.strip("`") for word in re.findall(r"`[^`]*`|[\w.]+", arguments.formula)}
    if "." in names:
        names = set(data.names).difference(re.findall(r"-\s*([\w.]+)", arguments.formula))
    names.update(
        [arguments.weights, arguments.order, arguments.trials], arguments.groups or (), arguments.cluster or ()
    )
    if columns := [name for name in data.names if name in names]:
        data.prefetch_columns(columns)


def open_file(arguments: Namespace) -> Any:
    return scan(arguments.file, **get_keyword_arguments(arguments, FILE_FLAGS))
