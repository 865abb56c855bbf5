"""Render a table of formatted cells as a Word document, with horizontal rules only."""

import io
from collections.abc import Sequence
from typing import Any

from leastwise.errors import LeastwiseError
from leastwise.presentation.page import Grid, escape_control_characters

_FONT_POINTS = 10
_CELL_PADDING_CHARACTERS = 3


def render_word_table(grid: Grid, note: str, rules: Sequence[int]) -> bytes:
    """Return a .docx file with the table and `note`, and a horizontal rule above each row index in `rules`."""
    try:
        import docx.enum.text
        import docx.oxml.ns
        import docx.shared
    except ImportError:
        raise LeastwiseError("A Word file needs python-docx. Install it with: pip install 'leastwise[docx]'.") from None
    document: Any = docx.Document()
    document.core_properties.author = document.core_properties.comments = ""
    document.styles["Normal"].font.size = docx.shared.Pt(_FONT_POINTS)
    rows = [grid.header, *grid.rows]
    table = document.add_table(len(rows), len(grid.header))
    lengths = [max(map(len, texts)) + _CELL_PADDING_CHARACTERS for texts in zip(*rows, strict=True)]
    page_width = sum(column.width for column in table.columns)
    character_width = min(docx.shared.Pt(0.6 * _FONT_POINTS), page_width // sum(lengths))
    for column, length in zip(table.columns, lengths, strict=True):
        column.width = length * character_width
    for row_index, (row, texts) in enumerate(zip(table.rows, rows, strict=True)):
        edges = ["top"] * (row_index < 2 or row_index - 1 in rules) + ["bottom"] * (row_index == len(grid.rows))
        borders = "".join(f'<w:{edge} w:val="single" w:sz="6"/>' for edge in edges)
        for column_index, (cell, text) in enumerate(zip(row.cells, texts, strict=True)):
            cell.width, cell.text = lengths[column_index] * character_width, escape_control_characters(text)
            cell.paragraphs[0].paragraph_format.space_after = 0
            if column_index >= grid.label_column_count:
                cell.paragraphs[0].alignment = docx.enum.text.WD_ALIGN_PARAGRAPH.RIGHT
            # python-docx has no interface for borders.
            element = docx.oxml.parse_xml(f"<w:tcBorders {docx.oxml.ns.nsdecls('w')}>{borders}</w:tcBorders>")
            cell._tc.get_or_add_tcPr().append(element)
    document.add_paragraph().add_run(escape_control_characters(note)).font.size = docx.shared.Pt(_FONT_POINTS - 2)
    document.save(output := io.BytesIO())
    return output.getvalue()
