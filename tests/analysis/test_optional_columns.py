"""New rows that lack a group column, or the value of an offset."""

import duckdb
import numpy as np
import pandas as pd
import pytest

import leastwise as lw


def build_table(seed=0):
    rng = np.random.default_rng(seed)
    stores, years = np.divmod(np.arange(240), 20)
    x, exposure = rng.uniform(1, 10, (2, 240))
    y = 2 * x + 3 * np.sin(stores) + 0.2 * years + rng.normal(size=240)
    columns = {"x": x, "store": np.array(list("abcdefghijkl"))[stores], "year": 2000 + years, "y": y}
    return pd.DataFrame(columns | {"exposure": exposure, "count": rng.poisson(exposure * x / 4)})


def run_query(fit, data, **options):
    return duckdb.sql(lw.export_sql(fit, allow_disclosure=True, **options)).df()["prediction"].to_numpy()


@pytest.mark.parametrize("columns", [["x", "store", "y"], ["x", "store", "year", "y"]])
def test_code_query_and_evaluation_need_no_group_column(columns, tmp_path):
    data, new = build_table()[columns], build_table(1)[columns].assign(store="unseen")
    analysis = lw.analyze(data, "y", groups="store", order="year" if "year" in columns else None)
    namespace = {"data": data}
    exec(analysis.code, namespace)
    expected, reduced = analysis.fit.predict(new), new.drop(columns="store")
    assert namespace["fit"].predict(reduced) == pytest.approx(expected)
    assert run_query(analysis.fit, reduced, ignore_optional=True) == pytest.approx(expected)
    reduced.to_csv(tmp_path / "new.csv", index=False)
    for rows in (reduced, tmp_path / "new.csv"):
        evaluation = lw.evaluate_model(analysis.fit, rows)
        assert evaluation.metrics["rmse"] == pytest.approx(lw.metrics.rmse(new.y, expected))
        assert "store" not in list(evaluation.drift["feature"])


def test_an_absent_unit_follows_the_common_forecast():
    data = build_table()
    fit = lw.ols("y ~ trend(year, store) + shrink(store) + x", data, optional_columns="store")
    new = pd.DataFrame({"x": [2.0, 5.0], "year": [2010, 2023]})
    expected = fit.predict(new.assign(store="unseen"))
    assert fit.predict(new) == pytest.approx(expected)
    assert run_query(fit, new, ignore_optional=True) == pytest.approx(expected)


def test_optional_columns_must_be_factors():
    for names, message in (("x", "number"), ("shop", "shop"), ([1], "column names")):
        with pytest.raises(lw.LeastwiseError, match=message):
            lw.ols("y ~ x + store", build_table(), optional_columns=names)
    with pytest.raises(lw.LeastwiseError, match="no optional_columns"):
        lw.export_sql(lw.ols("y ~ x", build_table()), ignore_optional=True)


def test_a_missing_exposure_takes_the_training_mean(tmp_path):
    data = build_table()
    fit = lw.fit_glm("count ~ x + offset(log(exposure))", data, family="poisson", impute=True)
    fit.save(tmp_path / "model.json")
    new = pd.DataFrame({"x": [2.0, 2.0], "exposure": [np.nan, data.exposure.mean()]})
    table = lw.load(tmp_path / "model.json").intervals(new)
    assert table["estimate"][0] == pytest.approx(table["estimate"][1])
    assert list(table["extrapolated"]) == [True, False]
    assert run_query(fit, new) == pytest.approx(list(table["estimate"]))
