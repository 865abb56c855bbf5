"""A table of means, contrasts, slopes or hypotheses, as text and as JSON."""

from typing import Any

from leastwise.data.tables import Table
from leastwise.formatting import format_number, format_p_value, format_short
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.robust_view import list_classical_error_notices
from leastwise.presentation.json_values import to_json_records
from leastwise.presentation.labels import format_formula
from leastwise.presentation.notices import format_notices
from leastwise.presentation.page import Bullets, Grid, Heading, Page
from leastwise.presentation.phrases import format_label

_FORMATTERS = frozendict(p_value=format_p_value, df=lambda df: format_short(df, 4))


def build_question_page(fit: FittedModel, table: Table) -> Page:
    columns = _list_columns(table)
    notes = [*dict.fromkeys(filter(None, columns.pop("note", ()))), *format_notices(fit.notices)]
    label_count = list(columns).index("estimate") if "estimate" in columns else 0
    cells = [
        list(map(format_label if index < label_count else _FORMATTERS.get(name, format_number), values))
        for index, (name, values) in enumerate(columns.items())
    ]
    grid = Grid(list(columns), list(zip(*cells, strict=True)), label_count)
    return Page([Heading(format_formula(fit)), grid, *[Bullets(notes)] * bool(notes)])


def build_question_json(fit: FittedModel, table: Table) -> dict[str, Any]:
    rows = to_json_records(_list_columns(table))
    notes = format_notices([*list_classical_error_notices(fit), *fit.notices])
    return {"formula": format_formula(fit), "rows": rows, "notes": list(notes)}


def _list_columns(table: Table) -> dict[str, list[Any]]:
    return {name: table[name].to_list() for name in table.columns}
