"""Templates for the notices of the formula and the rows used."""

from collections.abc import Sequence

from leastwise.design.row_filter import format_missing_counts
from leastwise.design.syntax import quote_name
from leastwise.errors import format_list
from leastwise.formatting import format_count
from leastwise.presentation.sentence_templates import Templates


def _format_incomplete_rows(row_count: int, total_row_count: int, missing_counts: Sequence[tuple[str, int]]) -> str:
    by_column = format_missing_counts(missing_counts)
    return f"Left out {format_count(row_count, 'row')} of {total_row_count:,} for missing values ({by_column})."


def _format_dot_exclusions(columns: Sequence[str]) -> str:
    return (
        f"'.' leaves out {format_list(columns)}, in use as weights, trials, groups or order. "
        f"To include, write '. + {quote_name(columns[0])}'."
    )


TEMPLATES: Templates = {
    "incomplete_rows_dropped": _format_incomplete_rows,
    "zero_weight_rows_dropped": "Left out {row_count:#row} with a weight of zero.",
    "dot_excludes_role_columns": _format_dot_exclusions,
    "single_level_factor": "{factor} is {level!r} in every row used, so it has no effect to estimate.",
}
