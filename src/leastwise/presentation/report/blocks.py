"""The blocks of a report. A plot is a small SVG image whose text stays text, so that any script renders."""

import base64
import io
import re
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from leastwise.presentation.overview.templates import load_macros
from leastwise.presentation.page import Element, truncate_text
from leastwise.presentation.plots.style import PLAIN_TEXT, set_title

type Block = Element | Markup

widgets = load_macros("report/widgets.html")

_WIDTH, _HEIGHT, _DIGIT_WIDTH = 4.3, 3.0, 0.078  # in inches
_MAX_TICK_LABEL_LENGTH = 18

# The output is independent of the user's style, and the same fit gives the same bytes.
_RC_PARAMS: dict[Any, Any] = {
    **{key: matplotlib.rcParamsDefault[key] for key in matplotlib.rcParamsDefault if key != "backend"},
    "svg.fonttype": "none",
    "svg.hashsalt": "leastwise",
}
_FONTS = "system-ui, 'Segoe UI', Roboto, Helvetica, Arial, sans-serif"


def render_chart(
    plot: Callable[..., Any], *arguments: Any, caption: str = "", short_x_label: str = "", **options: Any
) -> Markup:
    """Render `plot(*arguments, **options)`. `caption` replaces its note, and `short_x_label` a label that overflows."""
    output = io.StringIO()
    with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser renders the glyphs
        figure = Figure((_WIDTH, _HEIGHT))
        ax = figure.add_axes((0.14, 0.16, 0.83, 0.73))
        plot(*arguments, ax=ax, **options)
        title = ax.get_title("left")
        _apply_layout(ax, short_x_label)
        figure.savefig(output, format="svg", dpi=160, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    svg = re.sub(r"'DejaVu Sans',[^;\"]*", _FONTS, output.getvalue())
    return widgets.figure(f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}", title, caption)


def _apply_layout(ax: Axes, short_x_label: str) -> None:
    """Estimate the margins from the lengths of the labels, since a layout engine would double the rendering time."""
    for note in [text for text in ax.texts if text.get_gid() == "note"]:
        note.remove()
    y_ticks, x_ticks = [label.get_text() for label in ax.get_yticklabels()], ax.get_xticklabels()
    if (y_tick_length := max(map(len, y_ticks), default=0)) > _MAX_TICK_LABEL_LENGTH:
        ax.set_yticks(ax.get_yticks(), [truncate_text(text, _MAX_TICK_LABEL_LENGTH) for text in y_ticks], **PLAIN_TEXT)
    left = 0.15 + 0.2 * bool(ax.get_ylabel()) + _DIGIT_WIDTH * min(y_tick_length, _MAX_TICK_LABEL_LENGTH)
    rotated_length = max((len(label.get_text()) for label in x_ticks if label.get_rotation()), default=0)
    newline_count = max((label.get_text().count("\n") for label in x_ticks), default=0)
    bottom = 0.48 + 0.6 * _DIGIT_WIDTH * rotated_length + 0.15 * newline_count
    set_title(ax, truncate_text(ax.get_title("left"), int((_WIDTH - left) / 0.092)), font_size=10.5, pad=8)
    x_label, max_length = ax.get_xlabel(), int((_WIDTH - left) / 0.068)
    ax.xaxis.label.set_text(
        truncate_text(x_label if len(x_label) <= max_length else short_x_label or x_label, max_length)
    )
    ax.yaxis.label.set_text(truncate_text(ax.get_ylabel(), 34))
    ax.set_position((left / _WIDTH, bottom / _HEIGHT, 1 - (left + 0.15) / _WIDTH, 1 - (bottom + 0.32) / _HEIGHT))
