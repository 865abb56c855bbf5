"""Comparisons and calendar factors, against columns that pandas computes."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import leastwise as lw
from leastwise.design.syntax import parse_formula

RNG = np.random.default_rng(5)
DATA = pd.DataFrame(
    {
        "t": pd.Timestamp("1969-06-01") + pd.to_timedelta(RNG.integers(0, 20_000, 600), unit="h"),
        "x": RNG.integers(0, 8, 600).astype(float),
        "g": RNG.choice(["north", "south", "west"], 600),
        "flag": RNG.random(600) < 0.4,
        "y": RNG.normal(size=600),
    }
)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("x > 3", DATA.x > 3),
        ("2 * x <= 6", DATA.x <= 3),
        ("x != 2", DATA.x != 2),
        ("x < y", DATA.x < DATA.y),
        ('g == "south"', DATA.g == "south"),
        ('"west" != g', DATA.g != "west"),
        ("flag == False", ~DATA.flag),
        ('t >= "1970-03-01"', DATA.t >= "1970-03-01"),
        ('(x > 3) * (g == "west")', (DATA.x > 3) & (DATA.g == "west")),
    ],
)
def test_comparison_equals_indicator(term, expected):
    fit = lw.ols(f"y ~ I({term})", DATA)
    assert fit.coef[f"I({term})"] == pytest.approx(DATA.y[expected].mean() - DATA.y[~expected].mean())


def test_missing_operand_drops_row():
    data = DATA.assign(x=DATA.x.mask(DATA.index < 3), g=DATA.g.mask(DATA.index > 597))
    fit = lw.ols('y ~ I(x > 3) + I(g != "west")', data)
    assert fit.stats["n"] == 595
    assert np.isnan(fit.predict(data)).sum() == 5


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ('I(g == "soth")', "south"),
        ('I(g < "west")', "ISO"),
        ('I(x == "3")', "quotes"),
        ("I(t > 2020)", "dates"),
        ('I(x > "2020-01-01")', "quotes"),
        ("x > 3", "inside I"),
        ("month(x)", "dates"),
        ("log(month(t))", "factor"),
        ("bs(x, knots=[9])", "range"),
        ("ns(x, df=3, knots=[2])", "not both"),
        ("ns(x, knots=[])", "list"),
    ],
)
def test_invalid_term_is_refused(term, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.ols(f"y ~ {term}", DATA)


@pytest.mark.parametrize("text", ["y ~ x | f", "y ~ x | f | e ~ z + w", "y ~ bs(x, knots=[-1, 2.5]) + I(x >= 3)"])
def test_formula_round_trips_through_text(text):
    assert " ~ ".join(map(str, parse_formula(text))) == text


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_calendar_factors_use_local_time(convert, zone):
    data = DATA.assign(t=DATA.t.dt.tz_localize(zone))
    fields = DATA.assign(m=DATA.t.dt.month, w=DATA.t.dt.day_of_week, h=DATA.t.dt.hour)
    fit = lw.ols("y ~ month(t) + weekday(t) + hour(t)", convert(data))
    assert list(fit.coef.values()) == pytest.approx(list(lw.ols("y ~ C(m) + C(w) + C(h)", fields).coef.values()))


@pytest.mark.parametrize(
    "right", ['x * C(weekday(t), ref="Sun")', 'x * I(g == "west")', 'g + x:I(g == "west")', ". + month(t)"]
)
def test_functions_support_every_operation(right, tmp_path):
    DATA.to_csv(path := tmp_path / "data.csv", index=False)
    fit = lw.ols(f"y ~ {right}", DATA)
    expected = fit.predict(DATA)
    fit.save(tmp_path / "model.json")
    assert lw.load(tmp_path / "model.json").predict(lw.scan(path)) == pytest.approx(expected)
    assert lw.ols(f"y ~ {right}", lw.scan(path)).predict(DATA) == pytest.approx(expected)
    assert "x" in str(lw.explain(fit))
    assert "linearity" in lw.check(fit)
    assert len(lw.contributions(fit, DATA)) == len(DATA)
