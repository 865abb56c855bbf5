"""Date axes at the ends of the calendar, and under matplotlib's settings."""

import datetime as dt
import io
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import leastwise as lw

DATES = {
    "open end": [dt.date(2020, 1, 1), dt.date(2021, 5, 1), dt.date(9999, 12, 31)],
    "open start": [dt.date(1, 1, 1), dt.date(2020, 1, 1), dt.date(2021, 5, 1)],
    "both": [dt.date(1, 1, 1), dt.date(2020, 1, 1), dt.date(9999, 12, 31)],
    "last days": [dt.date(9999, 12, day) for day in (20, 25, 31)],
    "first days": [dt.date(1, 1, day) for day in (1, 5, 9)],
    "last seconds": [dt.datetime(9999, 12, 31, 23, 59, second) for second in (0, 30, 59)],
    "first hours": [dt.datetime(1, 1, 1, hour) for hour in (0, 3, 7)],
}


def fit_dates(dates):
    return lw.ols("y ~ day", pl.DataFrame({"day": dates * 10, "y": np.sin(np.arange(30))}))


@pytest.mark.parametrize("name", DATES)
@pytest.mark.parametrize("plot", [lw.plot.line, lw.plot.residuals])
def test_extreme_dates_get_ticks(plot, name):
    figure = plot(fit_dates(DATES[name]), "day")
    figure.savefig(io.BytesIO(), format="svg")
    ticks, (low, high) = figure.axes[0].get_xticks(), figure.axes[0].get_xlim()
    assert ((low <= ticks) & (ticks <= high)).sum() >= 2


def test_report_shows_extreme_dates(tmp_path):
    lw.report(fit_dates(DATES["both"]), path := tmp_path / "report.html")
    assert "0001-01-01 to 9999-12-31" in path.read_text(encoding="utf-8")


def test_dates_are_placed_and_labelled_under_another_epoch_and_time_zone():
    program = """
import matplotlib, numpy as np
matplotlib.rcParams.update({"date.epoch": "0000-12-31T00:00:00", "timezone": "America/Denver"})
from matplotlib.dates import date2num
import leastwise as lw

days = np.datetime64("2018-01-01") + 40 * np.arange(40)
fit = lw.ols("y ~ day", {"day": days, "y": np.sin(np.arange(40))})
for plot in (lw.plot.line, lw.plot.residuals):
    ax = plot(fit, "day").axes[0]
    ticks = {label.get_text(): label.get_position()[0] for label in ax.get_xticklabels()}
    assert ticks["2020"] == date2num(np.datetime64("2020-01-01")), ticks
    np.testing.assert_allclose(ax.dataLim.intervalx, date2num(days[[0, -1]]), rtol=0, atol=1e-6)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
