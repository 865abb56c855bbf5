"""`analyze`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from leastwise.analysis.pipeline import run_analysis
from leastwise.analysis.preparation import NoFeaturesError
from leastwise.api.fits import wrap_model
from leastwise.data.source import MemorySource
from leastwise.design.roles import attach_roles
from leastwise.errors import LeastwiseError
from leastwise.io.sources import open_table
from leastwise.presentation.analysis.result import Analysis
from leastwise.presentation.analysis.views import Decision


def analyze(
    data: Any,
    target: str,
    formula: str | None = None,
    groups: Any = None,
    order: Any = None,
    ignore: str | Iterable[str] = (),
) -> Analysis:
    """Prepare a table, fit a plain and a penalised additive model, validate both, and report what they show.

    The same input always gives the same result.

    Args:
        data: A table, a dict of columns or a file's path. It is held in memory.
        target: The column to explain. Text, booleans and numbers with two values are classes.
        formula: The plain model, such as `"price ~ area + region"`; by default every usable column.
        groups: Labels of rows that belong together: a column's name, an array, or a list of two.
        order: The time of each row: a column's name or an array.
        ignore: Columns to leave out.
    """
    table, target, ignored = open_table(data), str(target), [ignore] if isinstance(ignore, str) else list(ignore)
    for name in (target, *ignored):
        table.require_column(name)
    unused = set(ignored) - {target, *_list_column_names(groups), *_list_column_names(order)}
    loaded = table.load_columns([name for name in table.names if name not in unused])
    source, roles = attach_roles(loaded, groups=groups, order=order)
    assert isinstance(source, MemorySource)
    group_names = tuple(group.label for group in roles["groups"])
    try:
        result = run_analysis(source, target, formula, group_names, roles["order"], ignored)
    except NoFeaturesError as error:
        reasons = "; ".join(str(Decision.from_record(decision)) for decision in error.decisions[:8])
        raise LeastwiseError(t"{error}{reasons and f' {reasons}.'} To choose them yourself, give a formula.") from None
    baseline, recommended = wrap_model(result.baseline), wrap_model(result.recommended)
    return Analysis.from_result(replace(result, baseline=baseline, recommended=recommended))


def _list_column_names(option: Any) -> list[str]:
    """Return the names in the value of `groups` or `order`. A longer list than two holds a value for each row."""
    return [value for value in (option[:2] if isinstance(option, list | tuple) else [option]) if isinstance(value, str)]
