"""The graphical primitives: scatter, lines, bands, intervals and text labels."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D

from leastwise.presentation.plots.style import BLUE, FONT_SIZE, FOREGROUND, GREY, PLAIN_TEXT

_MAX_POINTS = 5000  # more are drawn as a two-dimensional histogram
_BIN_INCHES = 0.03


def draw_scatter(
    ax: Axes, x: np.ndarray, y: np.ndarray, colour: str = BLUE, negative_colour: str | None = None, opacity: float = 1
) -> None:
    """Draw the points, or their density, in which a single point stays visible. Set any log scale first."""
    if not (is_finite := np.isfinite(x) & np.isfinite(y)).all():
        x, y = x[is_finite], y[is_finite]
    if len(x) > _MAX_POINTS:
        return _draw_density(ax, x, y, colour, negative_colour)
    size, alpha = np.interp(np.log10(len(x) + 1), [1.5, 3.7], [5.5, 2.2]), np.interp(len(x), [50, 2000], [0.8, 0.4])
    style: dict[str, Any] = {"ms": size, "alpha": alpha * opacity, "mew": 0, "rasterized": len(x) > 400}
    subsets = [(y >= 0, colour), (y < 0, negative_colour)] if negative_colour else [(slice(None), colour)]
    for subset, subset_colour in subsets:
        ax.plot(x[subset], y[subset], "o", color=subset_colour, zorder=1.8, **style)


def _draw_density(ax: Axes, x: np.ndarray, y: np.ndarray, colour: str, negative_colour: str | None) -> None:
    width, height = (max(int(pixels / ax.figure.dpi / _BIN_INCHES), 20) for pixels in ax.bbox.size)
    columns, x_edges = _assign_bins(x, width, ax.get_xscale())
    rows, y_edges = _assign_bins(y, height, ax.get_yscale())
    counts = np.bincount(rows * width + columns, minlength=width * height).reshape(height, width)
    image = np.empty((height, width, 4))
    image[..., :3] = to_rgb(colour)
    if negative_colour:
        image[y_edges[:-1] + y_edges[1:] < 0, :, :3] = to_rgb(negative_colour)
    density = np.log(np.maximum(counts, 1)) / np.log(max(int(counts.max()), 8))
    image[..., 3] = (counts > 0) * (0.3 + 0.7 * density**1.5)
    ax.use_sticky_edges = False
    ax.pcolormesh(x_edges, y_edges, image, rasterized=True, zorder=1.8)


def _assign_bins(values: np.ndarray, bin_count: int, scale: str) -> tuple[np.ndarray, np.ndarray]:
    """Return each value's bin index, and the bin edges, which are evenly spaced on `scale`."""
    if scale == "log":
        indices, edges = _assign_bins(np.log(np.maximum(values, values[values > 0].min())), bin_count, "linear")
        return indices, np.exp(edges)
    low, high = float(values.min()), float(values.max())
    if low == high:
        low, high = low - 0.5, high + 0.5
    indices = np.minimum(((values - low) * (bin_count / (high - low))).astype(np.intp), bin_count - 1)
    return indices, np.linspace(low, high, bin_count + 1)


def add_jitter(positions: np.ndarray, width: float = 0.5) -> np.ndarray:
    """Add uniform noise with a fixed seed."""
    return positions + width * (np.random.default_rng(0).random(len(positions)) - 0.5)


def draw_band(ax: Axes, x: np.ndarray, low: np.ndarray, high: np.ndarray, colour: str, alpha: float = 0.22) -> Artist:
    return ax.fill_between(x, low, high, color=colour, alpha=alpha, linewidth=0, zorder=1.9)


def draw_line(ax: Axes, x: Any, y: Any, colour: str = FOREGROUND, **style: Any) -> Line2D:
    return ax.plot(x, y, color=colour, **{"linewidth": 1.8, **style})[0]


def draw_markers(
    ax: Axes, x: Any, y: Any, colour: str = FOREGROUND, marker: str = "o", size: float = 5.5, **style: Any
) -> Line2D:
    return draw_line(ax, x, y, colour, marker=marker, markersize=size, linestyle="none", **style)


def draw_reference_line(ax: Axes, *, x: float | None = None, dashed: bool = False) -> Line2D:
    """Draw a vertical line at `x`, or by default a horizontal line at zero."""
    style: dict[str, Any] = {"color": GREY, "linewidth": 0.9, "linestyle": "--" if dashed else "-", "zorder": 1.95}
    return ax.axhline(0, **style) if x is None else ax.axvline(x, **style)


def draw_intervals(
    ax: Axes, positions: Any, estimates: Any, limits: Any, colour: str, *, vertical: bool = False, **style: Any
) -> Line2D:
    """Draw a marker for each estimate, and a line between its `limits`, shape (2, n), unless they are None."""
    if limits is not None:  # one line with NaN separators is much faster than many lines
        x, y = np.column_stack([*limits, np.full(len(positions), np.nan)]).ravel(), np.repeat(positions, 3)
        draw_line(ax, y if vertical else x, x if vertical else y, colour, solid_capstyle="butt")
    x, y = (positions, estimates) if vertical else (estimates, positions)
    return draw_markers(ax, x, y, colour, **style)


def draw_point_label(ax: Axes, text: str, x: float, y: float, on_left: bool = False, colour: str = FOREGROUND) -> None:
    style: dict[str, Any] = {"xytext": (-5 if on_left else 5, 0), "textcoords": "offset points", "va": "center"}
    style |= {"ha": "right" if on_left else "left", "annotation_clip": False}
    ax.annotate(text, (x, y), fontsize=FONT_SIZE - 1, color=colour, **style, **PLAIN_TEXT)


def draw_corner_label(ax: Axes, text: str, colour: str, *, top: bool) -> None:
    style: dict[str, Any] = {"va": "top" if top else "bottom", "fontsize": FONT_SIZE - 0.5, "zorder": 1.7}
    background = {"facecolor": "white", "edgecolor": "none", "pad": 1.5}
    ax.text(0.01, 0.985 if top else 0.02, text, transform=ax.transAxes, color=colour, bbox=background, **style)
