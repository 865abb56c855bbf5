"""Templates for the notices of the file readers."""

from collections.abc import Sequence

from leastwise.errors import format_list
from leastwise.presentation.sentence_templates import Templates

_SKIP_REASONS = {
    "blank": "blank",
    "comment": "a comment",
    "header": "the header again",
    "ragged": "the wrong number of fields",
    "title": "a title",
    "total": "a total",
}
_DATE_NOTATIONS = {"serial": "a spreadsheet's day numbers", "compact": "dates such as 202401 or 20240131"}


def _format_option(name: str, value: object) -> str:
    """A note is read both in Python and on the command line, so it gives both spellings."""
    return f"{name}={value!r} (--{name} {value if str(value).isalnum() else repr(value)})"


def _format_skipped_lines(reason: str, count: int, first_line: int) -> str:
    lines = f"line {first_line:,}" if count == 1 else f"{count:,} lines, the first at line {first_line:,}"
    return f"Skipped {lines}: {_SKIP_REASONS[reason]}."


def _format_skipped_text(position: str, lines: Sequence[str], count: int) -> str:
    return f"Skipped {position} the table: {format_list([*lines, *[''] * (count - len(lines))], 2)}."


TEMPLATES: Templates = {
    "lines_skipped": _format_skipped_lines,
    "preamble_skipped": lambda lines, count: _format_skipped_text("above", lines, count),
    "footer_skipped": lambda lines, count: _format_skipped_text("below", lines, count),
    "subheader_skipped": lambda line, cells: (
        f"Skipped line {line}, which holds units or labels: {format_list(cells, 3)}."
    ),
    "margin_skipped": "Skipped column {position}, which holds notes beside the table: {cells:list}.",
    "row_numbers_skipped": "Skipped the first column, which has no name and counts the rows.",
    "pandas_index_skipped": "Skipped pandas' index, which has no name.",
    "header_not_found": lambda line: (
        f"Line {line} looks like data, so the columns are called column_1, column_2 and so on. "
        f"If it holds their names, pass {_format_option('header', line)}."
    ),
    "numeric_header": lambda line: (
        f"Line {line} was taken for the columns' names. If it is data, pass {_format_option('header', 0)}."
    ),
    "header_rows_joined": "The columns' names were joined from lines {first_line} and {last_line}.",
    "column_renamed": "Column {position} was renamed {name!r}.",
    "duplicate_column_renamed": "More than one column is called {original!r}: column {position} was renamed {name!r}.",
    "total_rows_kept": "Column {column!r} has rows labelled {label!r}. They were kept: remove them if they are sums.",
    "sheet_chosen": lambda sheet, other: f"Read sheet {sheet!r}. For another, pass {_format_option('sheet', other)}.",
    "unit_removed": "Column {column!r} was read in {unit!r}, without the sign and without rescaling.",
    "numbers_read_as_dates": lambda column, notation: (
        f"Column {column!r} was read as {_DATE_NOTATIONS[notation]}. "
        f"For plain numbers, pass {_format_option('numeric', column)}."
    ),
    "numbers_read_as_labels": lambda column: (
        f"Column {column!r} was read as labels, to keep zeros as in 007 or 3.10. "
        f"For numbers, pass {_format_option('numeric', column)}."
    ),
    "na_code_read_as_missing": lambda column: (
        f"In column {column!r}, any 'NA' was read as missing. If it is a code, pass {_format_option('text', column)}."
    ),
    "merged_labels": (
        "Column {column!r} has each label once, with blanks below it. Those were read as missing: "
        "if the cells were merged, write the label in every row."
    ),
    "value_labels_ignored": (
        "Column {column!r} was read as numbers, since only some of its values have labels: {labels:list}."
    ),
    "values_far_out_of_range": (
        "In {count:#row}, {column!r} is far outside its training range, so the prediction is unreliable. "
        "Check the units."
    ),
    "unseen_levels_predicted": (
        "In {count:#row}, {column!r} has a level without an effect of its own in the fit, so the prediction uses a "
        "default."
    ),
    "rows_without_prediction": (
        "{count:,} of {row_count:,} rows have no prediction: an input is missing, or not estimable."
    ),
}
