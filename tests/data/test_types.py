"""A column means the same in every container and file format, in fitting and in prediction."""

import datetime as dt
import unicodedata
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import approx
from hypothesis import given, settings
from hypothesis import strategies as st

import leastwise as lw
from leastwise.io import scanning

ROW_COUNT = 36
INDEX = np.arange(ROW_COUNT)
CODES = INDEX % 3
Y = 2.0 * CODES + np.random.default_rng(0).standard_normal(ROW_COUNT)
OFFSET = dt.timezone(dt.timedelta(hours=5, minutes=30))
EPOCH = dt.datetime(1970, 1, 1)
DAY = dt.timedelta(days=1)


def build_triple_strategy(elements):
    return st.lists(elements, min_size=3, max_size=3, unique=True)


def format_iso(values):
    return [value.isoformat() for value in values]


INTEGERS = st.integers(-50, 50)
TIMES = st.integers(0, 10**5).map(lambda hours: dt.datetime(2001, 1, 1) + dt.timedelta(hours=hours))
LABELS = st.sampled_from([["007", "07", "7"], ["3.1", "3.10", "3.9"], ["EU", "NA", "US"], ["a b", "a,b", "é"]])
# For each logical type: its three distinct values, its pandas dtype, and each value's number (None for a factor).
LOGICAL_TYPES = {
    "integer": (build_triple_strategy(INTEGERS), "Int64", float),
    "float": (build_triple_strategy(INTEGERS.map(lambda value: value / 4)), "Float64", float),
    "decimal": (build_triple_strategy(INTEGERS.map(lambda value: Decimal(value).scaleb(-2))), object, float),
    "boolean": (st.just([True, False, True]), "boolean", float),
    "date": (
        build_triple_strategy(st.dates(dt.date(1900, 1, 1), dt.date(2100, 1, 1))),
        object,
        lambda value: (value - EPOCH.date()).days,
    ),
    "time": (build_triple_strategy(TIMES), "datetime64[us]", lambda value: (value - EPOCH) / DAY),
    "zoned_time": (
        build_triple_strategy(TIMES.map(lambda value: value.replace(tzinfo=OFFSET))),
        pd.DatetimeTZDtype("us", OFFSET),
        lambda value: value.timestamp() / 86_400,
    ),
    "period": (
        build_triple_strategy(st.integers(0, 99).map(lambda months: pd.Period("2015-01", "M") + months)),
        "period[M]",
        lambda value: (dt.datetime(value.year, value.month, 1) - EPOCH).days,
    ),
    "duration": (
        build_triple_strategy(INTEGERS.map(lambda hours: dt.timedelta(hours=hours))),
        "timedelta64[us]",
        lambda value: value / DAY,
    ),
    "time_of_day": (
        build_triple_strategy(st.integers(0, 23).map(dt.time)),
        object,
        lambda value: value.hour / 24,
    ),
    "identifier": (build_triple_strategy(st.integers(2**60, 2**60 + 9)).map(sorted), "Int64", None),
    "text": (LABELS, "str", None),
    "category": (LABELS.flatmap(st.permutations), "category", None),
}


def iter_containers(frame, logical_type, directory):
    """Yield the name and the value of each container that can hold the column `v` of a pandas frame."""
    table = pa.Table.from_pandas(frame, preserve_index=False)
    yield "pandas", frame
    yield "arrow", table
    yield "chunked arrow", pa.concat_tables([table[:10], table[10:]])
    if logical_type not in ("date", "decimal", "time_of_day"):  # Dask converts objects to text
        yield "dask", dd.from_pandas(frame, npartitions=2)
    pq.write_table(table, directory / "data.parquet")
    yield "parquet", directory / "data.parquet"
    if logical_type != "period":
        yield "pandas on arrow", table.to_pandas(types_mapper=pd.ArrowDtype)
    if logical_type == "category":
        polars_frame = pl.DataFrame(table).cast({"v": pl.Enum(list(frame.v.cat.categories))})
    elif logical_type == "zoned_time":
        polars_frame = pl.DataFrame(frame.assign(v=frame.v.dt.tz_convert("Asia/Kolkata")))
    else:
        polars_frame = pl.DataFrame(table)
    yield "polars", polars_frame
    yield "lazy polars", polars_frame.lazy()
    if logical_type != "category":
        yield "lists", {name: list(frame[name]) for name in frame}
    if logical_type not in ("category", "duration", "period"):
        polars_frame.write_csv(directory / "data.csv", quote_style="non_numeric")
        yield "csv", directory / "data.csv"
    # A sheet stores no zone, level order or long integer, and does not quote the label NA.
    if (
        logical_type not in ("category", "zoned_time", "identifier", "period")
        and "NA" not in polars_frame["v"].to_list()
    ):
        workbook = openpyxl.Workbook()
        for row in (polars_frame.columns, *polars_frame.rows()):
            workbook.active.append(row)
        workbook.save(directory / "data.xlsx")
        yield "sheet", directory / "data.xlsx"


@pytest.mark.parametrize("logical_type", LOGICAL_TYPES)
@settings(max_examples=3, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_every_container_gives_the_same_fit_and_predictions(tmp_path_factory, logical_type, data):
    strategy, dtype, to_number = LOGICAL_TYPES[logical_type]
    distinct, missing_rows = data.draw(strategy), data.draw(st.sets(st.integers(0, ROW_COUNT - 1), max_size=3))
    cells = [None if row in missing_rows else distinct[code] for row, code in enumerate(CODES)]
    dtype = pd.CategoricalDtype(distinct, ordered=data.draw(st.booleans())) if dtype == "category" else dtype
    frame = pd.DataFrame({"v": pd.Series(cells, dtype=dtype), "y": Y})

    is_present = ~np.isin(INDEX, list(missing_rows))
    if to_number:
        formula, names = "y ~ v", ["v"]
        columns = np.array([to_number(value) for value in distinct], float)[CODES]
    else:
        formula, names = "y ~ C(v)", [f"v[{level}]" for level in distinct[1:]]
        columns = np.eye(3)[CODES, 1:]
    design = np.column_stack([np.ones(ROW_COUNT), columns - columns.mean(axis=0)])
    coefficients = np.linalg.lstsq(design[is_present], Y[is_present])[0]
    expected = np.where(is_present, design @ coefficients, np.nan)

    reference = lw.ols(formula, frame)
    for name, container in iter_containers(frame, logical_type, tmp_path_factory.mktemp("containers")):
        fit = lw.ols(formula, container)
        assert list(fit.coef)[1:] == names, name
        assert list(fit.coef.values())[1:] == approx(coefficients[1:], 1e-7), name
        assert fit.predict(frame) == approx(expected, abs=1e-7), name
        assert reference.predict(container) == approx(expected, abs=1e-7), name


@pytest.mark.parametrize(
    "values",
    [
        pd.Series(CODES, dtype=pd.SparseDtype(int, 0)),
        pd.Series(CODES, dtype=pd.SparseDtype(float, np.nan)),
        pd.Series(CODES, dtype="Float32"),
        pd.Index(CODES),
        pl.Series(CODES).cast(pl.UInt128),
        pl.Series(CODES).cast(pl.Int128),
        pl.Series(CODES).cast(pl.Float16),
        pa.array([Decimal(int(code)) for code in CODES], pa.decimal256(40, 2)),
        pa.RunEndEncodedArray.from_arrays(INDEX + 1, CODES),
    ],
    ids=lambda values: str(getattr(values, "dtype", None) or values.type),
)
def test_numeric_storage_does_not_matter(values):
    assert lw.ols("y ~ v", {"v": values, "y": Y}).coef["v"] == approx(np.polyfit(CODES, Y, 1)[0])
    assert list(lw.ols("y ~ C(v)", {"v": values, "y": Y}).coef) == ["Intercept", "v[1]", "v[2]"]


@pytest.mark.parametrize(
    "convert",
    [
        lambda values: pl.Series(values, dtype=pl.Int128),
        lambda values: pl.Series(values, dtype=pl.UInt64),
        lambda values: [np.nan, *values[1:]],
        lambda values: [None, *map(Decimal, values[1:])],
        lambda values: np.ma.masked_equal([0, *values[1:]], 0),
    ],
)
def test_long_integers_are_distinct_groups_and_classes(convert):
    labels = convert([None, *(2**60 + int(code) for code in CODES[1:])])
    data = {"g": labels, "y": Y, "x": INDEX}
    expected = lw.ols("y ~ x", {"g": CODES[1:], "y": Y[1:], "x": INDEX[1:]}, cluster="g")
    assert lw.ols("y ~ x", data, cluster="g").se["x"] == approx(expected.se["x"])
    assert [int(label) - 2**60 for label in lw.logistic("g ~ x", data).classes] == [0, 1, 2]


def test_masked_dates_are_missing():
    dates = np.ma.masked_where(INDEX == 0, INDEX.astype("datetime64[D]").astype("datetime64[ns]"))
    assert lw.ols("y ~ t", {"t": dates, "y": Y}).coef["t"] == approx(np.polyfit(INDEX[1:], Y[1:], 1)[0])


@pytest.mark.parametrize(
    "values",
    [
        INDEX.astype("timedelta64[M]"),
        pa.array([(int(index), 0, 0) for index in INDEX], pa.month_day_nano_interval()),
        [dt.datetime(2020, 1, 1 + code, tzinfo=OFFSET if code else None) for code in CODES],
    ],
    ids=["months", "intervals", "mixed zones"],
)
def test_ambiguous_values_are_rejected(values):
    with pytest.raises(lw.LeastwiseError, match="'when'"):
        lw.ols("y ~ when", {"when": values, "y": Y})


def test_only_an_ordered_category_is_an_order():
    weeks = [f"week {index}" for index in INDEX]
    frame = pd.DataFrame({"x": CODES, "y": Y, "t": pd.Categorical(weeks, weeks, ordered=True)})
    expected, shuffled = lw.ols("y ~ x", frame, se="HAC", lags=3).se["x"], frame.sample(frac=1, random_state=0)
    enum_frame = pl.DataFrame(frame).cast({"t": pl.Enum(weeks)})
    for data in (shuffled, pa.table(shuffled), enum_frame.sample(fraction=1, shuffle=True, seed=0), enum_frame.lazy()):
        assert lw.ols("y ~ x", data, se="HAC", lags=3, order="t").se["x"] == approx(expected)
    scores = [lw.compare("y ~ x", data, "ols", order="t").scores["ols"] for data in (enum_frame.lazy(), frame)]
    assert scores[0] == approx(scores[1])
    with pytest.raises(lw.LeastwiseError, match="'t'"):
        lw.ols("y ~ x", frame.assign(t=frame.t.cat.as_unordered()), se="HAC", order="t")


def test_dates_are_not_weights():
    with pytest.raises(lw.LeastwiseError, match="'t'"):
        lw.ols("y ~ x", {"x": CODES, "y": Y, "t": INDEX.astype("datetime64[D]")}, weights="t")


def test_a_polars_categorical_stays_sorted_in_arrow():
    frame = pl.DataFrame({"g": pl.Series(np.array(["z", "m", "a"])[CODES], dtype=pl.Categorical), "y": Y})
    assert list(lw.ols("y ~ g", frame.to_arrow()).coef) == ["Intercept", "g[m]", "g[z]"]


@pytest.mark.parametrize(
    ("training", "new"),
    [
        (["007", "008", "009"], [7, 8, 9]),
        ([7, 8, 9], ["007", "8.0", "9"]),
        ([True, False, False], [1, 0, 0]),
        (["2020-01-01", "2020-01-02 10:00", "never"], [dt.datetime(2020, 1, 1), dt.datetime(2020, 1, 2, 10)]),
        (["é", "ñ", "z"], [unicodedata.normalize("NFD", label) for label in ("é", "ñ", "z")]),
    ],
)
def test_levels_match_by_value_across_types(training, new):
    data = {"g": [training[code] for code in CODES], "y": Y}
    for fit in (lw.ols("y ~ C(g)", data), lw.mixed("y ~ (1 | g)", data)):
        for container in ({"g": new}, pl.LazyFrame({"g": new})):
            assert fit.predict(container) == approx(fit.predict(data)[: len(new)])


def test_crossed_groups_match_by_value():
    data = {"a": np.array(["01", "02", "0:3"])[CODES], "b": np.array(["07", "x:y"])[INDEX % 2], "y": Y}
    fit = lw.mixed("y ~ (1 | a:b)", data)
    assert fit.predict({"a": 1, "b": 7}) == approx(fit.predict(data)[:1])


@pytest.mark.parametrize("values", [pd.cut(INDEX, 3), pd.Categorical(pd.period_range("2020", periods=3)[CODES])])
def test_categories_of_pandas_types_keep_their_names_in_arrow(values):
    frame = pd.DataFrame({"v": values, "y": Y})
    assert dict(lw.ols("y ~ v", pa.table(frame)).coef) == approx(dict(lw.ols("y ~ v", frame).coef))


def test_periods_are_dates_in_arrow_without_their_extension_type():
    metadata = {"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": '{"freq": "W-SUN"}'}
    schema = pa.schema([pa.field("v", pa.int64(), metadata=metadata), ("y", pa.float64())])
    assert lw.ols("y ~ v", pa.table([INDEX, Y], schema=schema)).coef["v"] == approx(np.polyfit(7 * INDEX, Y, 1)[0])


def test_durations_in_a_sheet_match_durations_in_a_frame(tmp_path):
    durations, workbook = [dt.timedelta(hours=int(index) + 1) for index in INDEX], openpyxl.Workbook()
    for row in [("v", "y"), *zip(durations, Y, strict=True)]:
        workbook.active.append(row)
    workbook.save(path := tmp_path / "laps.xlsx")
    expected = np.polyval(np.polyfit(INDEX, Y, 1), INDEX)
    assert lw.ols("y ~ v", path).predict({"v": durations}) == approx(expected)
    assert lw.ols("y ~ v", {"v": durations, "y": Y}).predict(path) == approx(expected)


@pytest.mark.parametrize("dtype", ["str", "category"])
@pytest.mark.parametrize("new", [3.1, "3.100"])
def test_a_label_never_matches_a_different_string(new, dtype):
    fit = lw.ols("y ~ C(g)", {"g": pd.Series(np.array(["3.1", "3.10", "3.9"])[CODES], dtype=dtype), "y": Y})
    with pytest.raises(lw.LeastwiseError, match=r"3\.10"):
        fit.predict({"g": new})


@pytest.mark.parametrize(
    ("training", "new"),
    [
        (INDEX, dt.timedelta(hours=3)),
        (pd.date_range("2020-01-01", periods=ROW_COUNT, tz=OFFSET), dt.datetime(2020, 1, 5)),
        (pd.date_range("2020-01-01", periods=ROW_COUNT), dt.datetime(2020, 1, 5, tzinfo=OFFSET)),
        (INDEX, [None] * 2000 + [dt.date(2020, 1, 5)]),
    ],
    ids=["duration", "naive", "zoned", "late date"],
)
def test_new_data_in_another_unit_is_refused(tmp_path, training, new):
    lw.ols("y ~ when", {"when": training, "y": Y}).save(tmp_path / "model.json")
    with pytest.raises(lw.LeastwiseError, match="'when'"):
        lw.load(tmp_path / "model.json").predict({"when": new})


@pytest.mark.parametrize("dtype", [pl.String, pl.Date, pl.Null, pl.Categorical])
def test_an_empty_column_of_any_type_is_missing(dtype):
    fit = lw.ols("y ~ fill(x)", {"x": INDEX, "y": Y})
    assert fit.predict(pl.DataFrame({"x": pl.Series([None], dtype=dtype)})) == approx([Y.mean()])


def write_column(path, cells, response=Y):
    path.write_text("v;y\n" + "".join(f"{cell};{round(10 * y)}\n" for cell, y in zip(cells, response, strict=False)))
    return path


@pytest.mark.parametrize("stream_above_bytes", [0, 1 << 30], ids=["streamed", "in memory"])
@pytest.mark.parametrize(
    ("term", "cells"),
    [
        ("v", ["03/04/2024", "25/04/2024", "01/05/2024"]),
        ("v", ["1.200", "950,5", "1.450,25"]),
        ("v", ["3/14/44", "7/22/38", "11/30/41"]),
        ("v", ["2 kg", "3.5 kg", "1 kg"]),
        ("C(v)", ["3.10", "3.1", "3.9"]),
    ],
)
def test_a_new_file_is_parsed_as_the_training_file(tmp_path, monkeypatch, stream_above_bytes, term, cells):
    monkeypatch.setattr(scanning, "STREAM_ABOVE_BYTES", stream_above_bytes)
    fit = lw.ols(f"y ~ {term}", write_column(tmp_path / "training.csv", np.array(cells)[CODES]))
    fit.save(tmp_path / "model.json")
    predictions = lw.load(tmp_path / "model.json").predict(write_column(tmp_path / "new.csv", cells[:1]))
    assert predictions == approx([fit.rows()["fitted"][0]])


@pytest.mark.parametrize(
    ("cells", "new", "pattern"),
    [(["2 kg", "3.5 kg", "1 kg"], "1800 g", "'v'.*kg"), (["1.200", "950,5", "1.450,25"], "1.250", "'v'.*decimal")],
)
def test_a_new_file_that_contradicts_the_training_file_is_refused(tmp_path, cells, new, pattern):
    fit = lw.ols("y ~ v", write_column(tmp_path / "training.csv", np.array(cells)[CODES]))
    (tmp_path / "new.csv").write_text(f"v,other\n{new},1.5\n")
    with pytest.raises(lw.LeastwiseError, match=pattern):
        fit.predict(tmp_path / "new.csv")


@pytest.mark.parametrize("name", ["name", "columns", "shape", "array"])
def test_a_column_named_like_an_attribute(name):
    frame = pd.DataFrame({name: CODES, "y": Y})
    expected = np.polyval(np.polyfit(CODES, Y, 1), CODES)
    for fit in (lw.ols(f"y ~ {name}", frame), lw.ols(frame[[name]], frame[["y"]].set_axis([name], axis=1))):
        assert fit.predict(frame) == approx(expected)
        assert fit.predict(frame.iloc[1]) == approx(expected[[1]])


@pytest.mark.parametrize("name", ["आयु", "น้ำหนัก", "âge", "한글", "می‌رود"])
@pytest.mark.parametrize(("formula_form", "data_form"), [("NFC", "NFD"), ("NFD", "NFC"), ("NFD", "NFD")])
def test_names_with_combining_marks(name, formula_form, data_form):
    written, stored = (unicodedata.normalize(form, name) for form in (formula_form, data_form))
    frame = pl.DataFrame({stored: Y, "x": CODES})
    for data in (frame, frame.lazy()):
        assert lw.ols(f"{written} ~ .", data).coef["x"] == approx(np.polyfit(CODES, Y, 1)[0])
        fit = lw.ols(f"x ~ center({written})", data)
        assert fit.coef[f"center({written})"] == approx(np.polyfit(Y, CODES, 1)[0])
        assert fit.predict(data) == approx(np.polyval(np.polyfit(Y, CODES, 1), Y))


def test_a_symbol_is_not_part_of_a_bare_name():
    with pytest.raises(lw.LeastwiseError, match="−"):
        lw.ols("y ~ a−b", {"a−b": CODES, "y": Y})


def test_structured_array_is_predicted_by_column_name():
    records = np.rec.fromarrays([Y, INDEX, CODES], names="y,x,z")
    expected = np.linalg.lstsq(design := np.column_stack([np.ones(ROW_COUNT), CODES, INDEX]), Y)[0]
    assert lw.ols("y ~ z + x", records).predict(records) == approx(design @ expected)


@pytest.mark.parametrize("dtype", [pl.Int16, pl.Float32, pl.Float64])
def test_nulls_in_a_long_polars_column_are_missing(dtype):
    x = np.where(np.arange(40_000) % 97, np.arange(40_000) % 13, np.nan)
    frame = pl.DataFrame({"x": pl.Series(x, nan_to_null=True).cast(dtype), "z": np.arange(40_000) % 7})
    y = 1 + 2 * x - frame["z"].to_numpy()
    np.testing.assert_allclose(lw.ols("y ~ x + z", frame.with_columns(y=np.nan_to_num(y))).predict(frame), y, atol=1e-9)
