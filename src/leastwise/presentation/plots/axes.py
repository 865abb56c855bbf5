"""Categorical, date and logarithmic axes."""

import math
from collections.abc import Sequence
from datetime import UTC
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num, num2date
from matplotlib.ticker import LogLocator, NullLocator

from leastwise.presentation.page import truncate_text
from leastwise.presentation.plots.style import PLAIN_TEXT

_CHARACTERS_PER_INCH = 12
_DATE_RANGE = np.array(["0001-01-01", "9999-12-31T23:59:59"], "datetime64[s]")


def set_y_categories(ax: Axes, names: Sequence[str]) -> None:
    """Label the positions 0, 1, ... from the top down."""
    ax.set_yticks(range(len(names)), [truncate_text(name) for name in names], **PLAIN_TEXT)
    ax.set_ylim(len(names) - 0.4, -0.6)


def set_x_categories(ax: Axes, names: Sequence[str]) -> None:
    """Label at most 16 of the positions 0, 1, ..., wrapping or rotating the labels if they would overlap."""
    step = math.ceil(len(names) / 16)
    width = int(_CHARACTERS_PER_INCH * ax.bbox.width / ax.figure.dpi / math.ceil(len(names) / step)) - 1
    labels = [_wrap_label(name, width) if width >= 9 else truncate_text(name, 16) for name in names[::step]]
    is_rotated = width < min(9, max(map(len, labels)))
    rotation: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_rotated else {}
    ax.set_xticks(range(0, len(names), step), labels, **rotation, **PLAIN_TEXT)
    ax.set_xlim(-0.6, len(names) - 0.4)


def _wrap_label(name: str, width: int) -> str:
    """Return `name` on at most two lines of `width` characters, broken after a separator if possible."""
    if len(name := truncate_text(name, 2 * width)) <= width:
        return name
    candidates = range(max(len(name) - width - 1, 0), width)
    split = max((index + 1 for index in candidates if name[index] in " /_-:"), default=width)
    return f"{name[:split].rstrip()}\n{name[split:]}"


def to_date_coordinates(days: Any) -> Any:
    """Convert days since 1970 to days since matplotlib's epoch, which the `date.epoch` setting can move."""
    return days + date2num(np.datetime64(0, "D"))


def set_date_axis(ax: Axes) -> None:
    """Label the x axis, whose values come from `to_date_coordinates`, with dates in UTC."""
    ax.xaxis.set_major_locator(locator := _BoundedDateLocator(UTC, minticks=2, maxticks=6))
    ax.xaxis.set_major_formatter(ConciseDateFormatter(locator, UTC))


class _BoundedDateLocator(AutoDateLocator):
    """Places ticks only in the years 1 to 9999, which `datetime` can hold. An axis's margins may extend past them."""

    def __call__(self) -> Any:
        assert self.axis is not None
        first, last = date2num(_DATE_RANGE)
        low, high = np.clip(sorted(self.axis.get_view_interval()), first, last)
        if low == high:
            return []
        try:
            ticks = np.asarray(self.tick_values(num2date(low, UTC), num2date(high, UTC)))
        except OverflowError, ValueError:  # the locator also generates a tick beyond each limit
            return [low, high]
        return ticks[(first <= ticks) & (ticks <= last)]


def set_log_axis(ax: Axes, axis_name: str) -> None:
    """Use plain tick labels, since the default ones load matplotlib's slow mathtext parser."""
    ax.set(**{f"{axis_name}scale": "log"})
    axis = ax.xaxis if axis_name == "x" else ax.yaxis
    axis.set_major_locator(_AdaptiveLogLocator(numticks=7))
    axis.set_major_formatter(lambda value, _: f"{value:,.0f}" if 1 <= value < 1e7 else f"{value:g}")
    axis.set_minor_locator(NullLocator())


class _AdaptiveLogLocator(LogLocator):
    def tick_values(self, vmin: float, vmax: float) -> Any:
        self.set_params(subs=(1.0, 2.0, 5.0) if vmax < 200 * vmin else (1.0,))
        return super().tick_values(vmin, vmax)
