import datetime

import duckdb
import numpy as np
import polars as pl
import pytest
import sqlglot
from catalogue import MODELS, get_fit, simulate_table
from helpers import run_cli
from hypothesis import given, settings
from hypothesis import strategies as st
from sql_engines import assert_sql_matches, execute_query, predict_in_sql

import leastwise as lw

TRAINING = simulate_table()
DIALECTS = ("duckdb", "sqlite")


def build_edge_case_rows():
    """Return new rows with values out of range, and in each column a NULL and either a NaN or an unseen level."""
    data = simulate_table(64, seed=1).with_columns(pl.col("x", "z") * 1.5, pl.col("size") * 1.3 - 1.5)
    data = data.with_columns(twice=pl.when(pl.col("flag")).then(2 * pl.col("x") + 1).otherwise("twice"))
    columns = [column.clone().scatter(index, None) for index, column in enumerate(data)]
    for index, column in enumerate(columns):
        if column.dtype in (pl.Float64, pl.String):
            column.scatter(data.width + index, np.nan if column.dtype == pl.Float64 else "unseen")
    return pl.DataFrame(columns)


NEW = build_edge_case_rows()
MORE_MODELS = {
    "heteroscedastic_log": lambda d: lw.ols("log(cost) ~ size * colour + x", d, se="HC3"),
    "spread_sqrt": lambda d: lw.ols("sqrt(cost) ~ size", d, spread="x + colour"),
    "weighted_log1p": lambda d: lw.ols("log1p(visits) ~ size + x", d, weights="w"),
    "log10_offset": lambda d: lw.ols("log10(visits + 3) ~ log2(size) + log1p(w) + sqrt(size) + abs(x) + exp(z)", d),
    "arithmetic": lambda d: lw.ols("y ~ I(tries / wins) + I(size^0.5) + I(-(x - z)^3) + I(w^x) + I(1 / visits^0)", d),
    "filled_log": lambda d: lw.ols("y ~ fill(log(size)) + fill(gappy):fill(colour) + poly(x, 3, raw=True)", d),
    "bases": lambda d: lw.ols("y ~ bs(x, knots=[0, 0], degree=2):colour + ns(z, df=3):poly(w, 2) + poly(size, 7)", d),
    "calendar": lambda d: lw.ols("y ~ month(day) + weekday(day):x", d),
    "comparisons": lambda d: lw.ols('y ~ I(x > 0) + I(colour != "red"):z + I(day >= "2021-01-01") + I(tries == 20)', d),
    "typed_levels": lambda d: lw.ols("y ~ pool(tries, min_count=6) + C(flag) * colour", d),
    "empty_cells": lambda d: lw.ols("y ~ site * rater + x", d),
    "no_intercept": lambda d: lw.ols("y ~ 0 + colour + x", d),
    "intercept_only": lambda d: lw.ols("y ~ 1", d),
    "tensors": lambda d: lw.ols("y ~ te(x, colour, k=4) + te(fill(gappy), z, k=3) + s(day, period=365.25, k=5)", d),
    "smooth_by_number": lambda d: lw.logistic("grade ~ s(x, by=w, k=4) + s(site)", d),
    "imputed": lambda d: lw.ols("y ~ x + log(w) + colour + s(site) + month(day)", d, impute=True, bounds=(-1, 2)),
    "cloglog": lambda d: lw.fit_glm("sold ~ x + z", d, family="binomial", link="cloglog"),
    "slopes_log": lambda d: lw.mixed("log(exp_y) ~ x + (x | site) + (1 | rater)", d.with_columns(exp_y=d["y"].exp())),
    "mixed_slopes": lambda d: lw.mixed("wins ~ z + (x | site)", d, family="binomial", trials="tries"),
    "mixed_probit": lambda d: lw.mixed("wins ~ z + (1 | site)", d, family="binomial", trials="tries", link="probit"),
    "disconnected": lambda d: lw.ols("y ~ x | site + rater", d.filter((d["site"] < "s4") == (d["rater"] < "r2"))),
    "trend": lambda d: lw.ols("y ~ x + trend(time) + season(day, period=7)", d.with_columns(pl.col("time") - 90)),
    "unit_trends": lambda d: lw.ols(
        "y ~ trend(time, site) + shrink(site)", d.with_columns(time=d["time"] // 12, y=d["y"] + d["time"] * d["u"][0])
    ),
    "absorbed_term": lambda d: lw.ols("y ~ x + colour | site:colour", d),
}


@pytest.mark.parametrize("name", [*MODELS, *MORE_MODELS])
def test_query_equals_predict(name):
    fit = get_fit(name) if name in MODELS else MORE_MODELS[name](TRAINING)
    assert_sql_matches(fit, NEW.with_columns(x1="x", x2="z", x3="u"))


@pytest.mark.parametrize("dialect", ["postgresql", "bigquery", "snowflake"])
@pytest.mark.parametrize("name", ["ols_functions", "multinomial", "analyze"])
def test_other_dialects_parse_as_one_query_of_the_table(name, dialect):
    table = "a`b\"c'; --"
    query = lw.export_sql(get_fit(name), table, dialect, schema="warehouse.sales", allow_disclosure=True)
    (tree,) = sqlglot.parse(query, dialect=dialect.removesuffix("ql"))
    assert ("warehouse", "sales", table) in {(t.catalog, t.db, t.name) for t in tree.find_all(sqlglot.exp.Table)}


TEXT = st.text(st.sampled_from("'\"`\\;-%?:$ \n/*{}é日aB"), min_size=1, max_size=6)
TERMS = ["{x}", "ns({x}, df=3)", "poly({x}, 2):{g}", "fill({x})", "pool({g})", "I({x} > 0)", "bs(z, df=4):{x}", "{g}"]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    names=st.lists(TEXT, min_size=3, max_size=3, unique=True),
    levels=st.lists(TEXT, min_size=3, max_size=3, unique=True),
    terms=st.lists(st.sampled_from(TERMS), min_size=1, max_size=3, unique=True),
    response=st.sampled_from(["y", "log(cost)", "sqrt(cost)"]),
    scale=st.sampled_from([1e-6, 1.0, 1e8]),
)
def test_any_names_levels_and_terms_match_predict(names, levels, terms, response, scale):
    table, x, g = names

    def rename_columns(data):
        colours = pl.col("colour").replace(["red", "green", "blue"], levels)
        return data.select("y", "cost", "z", (pl.col("x") * scale).alias(x), colours.alias(g))

    x_name, g_name = ("`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`" for name in (x, g))
    fit = lw.ols(f"{response} ~ {' + '.join(terms).format(x=x_name, g=g_name)}", rename_columns(TRAINING))
    assert_sql_matches(fit, rename_columns(NEW), table=table)


@pytest.mark.parametrize("name", ["logistic", "multinomial", "probit", "poisson"])
def test_extreme_inputs_do_not_overflow(name):
    data = TRAINING.head(6).with_columns(x=pl.Series([-1e5, -15, 15, 1e5, np.inf, 0]))
    with np.errstate(over="ignore"):
        assert_sql_matches(get_fit(name), data)


def test_probit_tails_keep_their_relative_accuracy():
    fit, data = get_fit("probit"), pl.DataFrame({"x": np.linspace(-35, 10, 200), "z": 0.0})
    np.testing.assert_allclose(predict_in_sql(fit, data, "sqlite"), fit.predict(data), rtol=1e-10)


def test_calendar_fields_and_compact_dates_over_two_centuries():
    rng = np.random.default_rng(0)
    times = np.datetime64("1890-01-01", "us") + rng.integers(0, 24 * 365 * 205, 3000).astype("timedelta64[h]")
    data = pl.DataFrame({"y": rng.normal(size=3000), "t": times})
    data = data.with_columns(n=pl.col("t").dt.strftime("%Y%m%d").cast(int))
    fit = lw.ols("y ~ month(t) + weekday(t) + hour(t) + date(n)", data)
    assert_sql_matches(fit, data)
    assert_sql_matches(fit, data.head(6).with_columns(n=pl.Series([20000229, 19000229, 202113, 202112, 20210431, 5])))


@pytest.mark.parametrize(
    "levels",
    [
        pl.Series([0.1, 0.7, 2.0], dtype=pl.Float32),
        pl.Series([2**60, 2**60 + 1, 3]),
        pl.Series([datetime.date(2020, 1, day) for day in (1, 2, 3)]),
        pl.Series(["1", "01", "é"], dtype=pl.Categorical),
    ],
)
def test_levels_of_any_type(levels):
    data = pl.DataFrame({"y": TRAINING["y"], "g": levels.gather(np.arange(120) % 3)})
    assert_sql_matches(lw.ols("y ~ C(g)", data), data)


def test_thousands_of_levels_give_a_query_of_linear_size():
    rng, sizes = np.random.default_rng(0), []
    for count in (1000, 3000):
        data = pl.DataFrame({"g": [f"g{k % count}" for k in range(3 * count)], "x": rng.normal(size=3 * count)})
        fit = lw.ols("y ~ x | g", data.with_columns(y=rng.normal(size=3 * count)))
        sizes.append(len(lw.export_sql(fit, allow_disclosure=True)))
    assert sizes[1] < 3.2 * sizes[0]
    assert_sql_matches(fit, data[::40])


def test_a_wide_model_stays_within_depth_and_column_limits():
    rng = np.random.default_rng(0)
    data = pl.DataFrame(rng.normal(size=(20, 1100)), schema=["y", *(f"v{k}" for k in range(1099))])
    fit = lw.ridge("y ~ " + " + ".join(f"log(abs({name}))" for name in data.columns[1:]), data, alpha=1)
    assert_sql_matches(fit, data.head(2), ["sqlite"])


def test_a_table_that_already_has_a_prediction_column():
    fit, data = get_fit("ols"), TRAINING.with_columns(Prediction=0.0)
    names, rows = execute_query(lw.export_sql(fit), data, "duckdb")
    assert names == [*TRAINING.columns, "prediction"]
    np.testing.assert_allclose([row[-1] for row in rows], fit.predict(data), rtol=1e-9)
    stacked = lw.ols("y ~ prediction", data := TRAINING.rename({"x": "prediction"}))
    with pytest.raises(lw.LeastwiseError, match="column"):
        lw.export_sql(stacked)
    assert_sql_matches(stacked, data, column="score")


def test_a_table_without_the_weights():
    fit, data = MORE_MODELS["weighted_log1p"](TRAINING), NEW.drop("w")
    assert_sql_matches(fit, data, ignore_weights=True)


def test_sqlite_does_not_read_text_or_an_absent_column_as_zero():
    fit, data = lw.ols("y ~ x", TRAINING), pl.DataFrame({"x": ["1.5", "", "n/a"]})
    np.testing.assert_allclose(predict_in_sql(fit, data, "sqlite"), fit.predict({"x": [1.5, None, None]}))
    with pytest.raises(Exception, match="no such column"):
        predict_in_sql(fit, TRAINING.drop("x"), "sqlite")


def test_an_export_error_names_the_unsupported_term():
    data = TRAINING.with_columns(X="z", wait=pl.duration(days="tries"))
    data = data.with_columns(zoned=pl.col("day").cast(pl.Datetime).dt.replace_time_zone("Asia/Tokyo"))
    for terms, name in [("x + X", "'X'"), ("wait", "wait"), ("month(zoned)", r"month\(zoned\)")]:
        with pytest.raises(lw.LeastwiseError, match=name):
            lw.export_sql(lw.ols(f"y ~ {terms}", data))
    with pytest.raises(lw.LeastwiseError, match="dialect"):
        lw.export_sql(get_fit("ols"), dialect="oracle")


def test_collinear_powers_are_exact_or_refused():
    data = TRAINING.with_columns(year=2000 + pl.col("size"))
    assert_sql_matches(lw.ols("cost ~ year + I(year^2)", data), data)
    with pytest.raises(lw.LeastwiseError, match=r"poly\(year.*extended precision"):
        lw.export_sql(lw.ols("cost ~ poly(year, 4, raw=True)", data))


def test_a_disclosing_model_is_refused():
    with pytest.raises(lw.LeastwiseError, match="allow_disclosure"):
        lw.export_sql(lw.ols("y ~ brand", TRAINING))


def test_the_command_exports_a_saved_model(tmp_path):
    fit = get_fit("multinomial")
    fit.save(tmp_path / "model.json")
    process = run_cli("export", tmp_path / "model.json", "--dialect", "sqlite", "--table", "my table")
    names, rows = execute_query(process.stdout, TRAINING, "sqlite", "my table")
    assert names[-3:] == [f"prediction_{name}" for name in fit.classes]
    np.testing.assert_allclose([row[-3:] for row in rows], fit.predict(TRAINING), rtol=1e-9)


@pytest.mark.parametrize("term", ["member", "pool(member)", 'I(member == "Yes")'])
def test_yes_and_no_match_the_booleans_that_duckdb_reads_from_csv(term, tmp_path):
    data = TRAINING.select("y", member=pl.when("flag").then(pl.lit("Yes")).otherwise(pl.lit("No")))
    data.write_csv(path := tmp_path / "new.csv")
    fit, table = lw.ols(f"y ~ {term}", data), duckdb.read_csv(str(path)).pl()
    assert table["member"].dtype == pl.Boolean
    np.testing.assert_allclose(np.ravel(predict_in_sql(fit, table, "duckdb")), fit.predict(data), rtol=1e-9)
