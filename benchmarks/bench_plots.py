"""Plots of a million rows, each saved as a PNG, against matplotlib's scatter plot of the same points."""

import io

from harness import make_dense_problem, print_row, time_call
from matplotlib.figure import Figure

import leastwise as lw


def render_png(figure: Figure) -> None:
    figure.savefig(io.BytesIO(), format="png")


def benchmark_million() -> None:
    x, y = make_dense_problem(1_000_000, 20)
    fit = lw.ols(x, y)
    fitted = fit.predict(x)
    scatter_timing = time_call(
        lambda: render_png(Figure((6, 4)).add_subplot().scatter(fitted, y - fitted, s=4).figure), repeats=2
    )
    for name in ("residuals", "diagnostics"):
        timing = time_call(lambda name=name: render_png(getattr(lw.plot, name)(fit)), repeats=3)
        print_row(f"`plot.{name}`, 1,000,000 × 20, to PNG", timing, "one matplotlib `scatter`", scatter_timing)


CASES = (benchmark_million,)
