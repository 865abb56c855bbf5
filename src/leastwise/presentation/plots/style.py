"""The colours, labels and layout that all plots share. Nothing here changes matplotlib's global state."""

import io
import math
from collections.abc import Callable, Sequence, Sized
from functools import wraps
from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import Formatter, MaxNLocator
from matplotlib.transforms import offset_copy
lazy from matplotlib import pyplot

from leastwise.data.progress import show_progress
from leastwise.errors import LeastwiseError, Option
from leastwise.models.core.fit import FittedModel, require_fit
from leastwise.presentation.page import truncate_text

# The Okabe-Ito palette, which is distinguishable under the common colour vision deficiencies.
BLUE, ORANGE, GREEN, PINK, AMBER, SKY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"
PALETTE = (BLUE, ORANGE, GREEN, PINK, AMBER, SKY)
FOREGROUND, GREY, GRID_COLOUR = "#1F2933", "#66717E", "#E6E9ED"

FONT_SIZE = 9
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # so that "$" in a name is a dollar sign

_FIGURE_SIZE = (6.0, 4.0)
_MAX_TOP = 200


class StandaloneFigure(Figure):
    """A figure that renders in a notebook, or in a window with `show()`, without being registered with pyplot."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=110)
        return image.getvalue()

    def show(self, warn: bool = True) -> None:
        if self.canvas.manager is None:
            pyplot.figure(FigureClass=lambda **_: self)  # type: ignore[arg-type]
        pyplot.show()


def plot_function[**Parameters](draw: Callable[Parameters, Figure]) -> Callable[Parameters, Figure]:
    """Make `draw(fit, ...)` public: validate the fit, and show progress on a terminal if it is slow."""

    @wraps(draw)
    @show_progress("Plotting")
    def validate_and_draw(*arguments: Parameters.args, **options: Parameters.kwargs) -> Figure:
        require_fit(arguments[0] if arguments else options.get("fit"), f"lw.plot.{draw.__name__}")
        return draw(*arguments, **options)

    return validate_and_draw


def create_figure(size: tuple[float, float]) -> Figure:
    return StandaloneFigure(figsize=size, layout=ConstrainedLayoutEngine(w_pad=0.1, h_pad=0.1), facecolor="white")


def prepare_axes(ax: Axes | None, size: tuple[float, float] = _FIGURE_SIZE, grid: str = "y") -> Axes:
    """Style `ax`, or the axes of a new figure of `size` inches. `grid` names the axes that get grid lines."""
    if ax is None:
        ax = create_figure(size).add_subplot(facecolor="white")
    elif not isinstance(ax, Axes):
        raise LeastwiseError(t"{Option('ax')} takes one matplotlib Axes, not a {type(ax).__name__}.")
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.spines["bottom"].set_color(GREY)
    ax.set_axisbelow(True)
    ax.tick_params(
        colors=GREY, labelcolor=FOREGROUND, labelsize=FONT_SIZE, length=3, left=False, grid_color=GRID_COLOUR
    )
    for axis in (ax.xaxis, ax.yaxis):
        axis.grid(axis.axis_name in grid)
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
        axis.set_major_formatter(CompactFormatter())
    return ax


def prepare_list_axes(ax: Axes | None, line_count: int) -> Axes:
    """Return axes for a plot with one horizontal line per item."""
    return prepare_axes(ax, (6.6, max(2.2, 1.3 + 0.27 * line_count)), grid="x")


def get_series_style(index: int) -> tuple[str, str, Any]:
    """Return a colour, a marker and a dash pattern, so that series also differ in greyscale."""
    dashes = ("-", (0, (5, 1.5)), (0, (1.5, 1)), (0, (5, 1.2, 1.2, 1.2)))
    return PALETTE[index % len(PALETTE)], "os^DvPX"[index % 7], dashes[index % len(dashes)]


def compute_dodge(index: int, series_count: int) -> float:
    """Return the offset that sets the marks of series `index` beside those of the other series."""
    return 0.7 * ((index + 0.5) / series_count - 0.5)


def require_top(top: int) -> None:
    if not isinstance(top, Integral) or not 1 <= int(top) <= _MAX_TOP:
        raise LeastwiseError(t"{Option('top', top)} must be an integer from 1 to {_MAX_TOP}.")


def label_axes(ax: Axes, title: str, x_label: str = "", y_label: str = "", note: str = "") -> Figure:
    """Set the title, the `note` under it and the axis labels, and return the root figure."""
    ax.set_xlabel(truncate_text(x_label, 70), color=FOREGROUND, fontsize=FONT_SIZE + 0.5, **PLAIN_TEXT)
    ax.set_ylabel(truncate_text(y_label, 44), color=FOREGROUND, fontsize=FONT_SIZE + 0.5, **PLAIN_TEXT)
    set_title(ax, truncate_text(title, 60), font_size=11, pad=8 + 13 * bool(note))
    if note:
        style: dict[str, Any] = {"xycoords": "axes fraction", "xytext": (0, 7), "textcoords": "offset points"}
        style |= {"color": GREY, "fontsize": FONT_SIZE - 0.5, "gid": "note"}
        ax.annotate(truncate_text(note, 96), (0, 1), **style, **PLAIN_TEXT).set_in_layout(False)
    return get_root_figure(ax)


def set_title(ax: Axes, title: str, font_size: float, pad: float) -> None:
    ax.set_title(title, loc="left", y=1, pad=pad, color=FOREGROUND, fontsize=font_size, fontweight="bold", **PLAIN_TEXT)


def get_root_figure(ax: Axes) -> Figure:
    return ax.figure.figure  # `ax.figure` may be a subfigure


def add_legend(ax: Axes, entries: Sequence[tuple[Artist, str]], location: str = "upper left") -> None:
    """`location` is one of matplotlib's, or "below" or "beside" the axes."""
    style: dict[str, Any] = {"loc": location, "fontsize": FONT_SIZE - 0.5, "labelcolor": FOREGROUND}
    style |= {"edgecolor": "none", "facecolor": "white", "handlelength": 1.4}
    if location == "beside":
        style |= {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
    elif location == "below":
        anchor = offset_copy(ax.transAxes, get_root_figure(ax), y=-34, units="points")
        style |= {"loc": "upper left", "bbox_to_anchor": (0, 0), "bbox_transform": anchor, "borderaxespad": 0}
    legend = ax.legend([handle for handle, _ in entries], [" "] * len(entries), **style)
    # Labels are set afterwards, since matplotlib skips those that start with an underscore.
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=truncate_text(label, {"below": 72, "beside": 22}.get(location, 40)), **PLAIN_TEXT)


def format_sampling_note(fit: FittedModel, sampled: Sized) -> str:
    return f" A random {len(sampled):,} rows." if len(sampled) < fit.statistics["n"] else ""


class CompactFormatter(Formatter):
    """Tick labels that show the whole value, such as 200k or 3e-9, with no multiplier or offset in a corner."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:.6g}"

    def format_ticks(self, values: Any) -> list[str]:
        largest, step = np.abs(values).max(initial=0), np.abs(np.diff(values)).min(initial=np.inf)
        if not 0 < step < np.inf:
            return [self(value) for value in values]
        if step < 1e-4 or largest >= 1e15:
            digits = math.ceil(math.log10(largest / step)) + 2
            labels = [f"{value:.{digits}g}".replace("e-0", "e-") for value in values]
        else:
            labels = _format_with_suffix(np.asarray(values), largest, step)
        pairs = zip(values, labels, strict=True)
        return ["0" if abs(value) < step / 1000 else label.replace("-", "−") for value, label in pairs]


def _format_with_suffix(values: np.ndarray, largest: float, step: float) -> list[str]:
    power = int(math.log10(largest)) // 3 if largest > 1e5 else 0
    while power and step < 1000**power / 10.5:
        power -= 1
    unit, suffix = 1000**power, ("", "k", "M", "bn", "tn")[power]
    decimals = max(0, -math.floor(math.log10(step / unit) + 1e-6))
    decimals += bool(np.abs(np.round(values / unit, decimals) * unit - values).max() > step / 100)
    could_be_years = values.min() >= 1500 and largest <= 2200
    return [f"{value / unit:{'' if could_be_years else ','}.{decimals}f}{suffix}" for value in values]
