"""Workbooks, typed formats, patterns and partitioned directories."""

import csv
import datetime as dt
import gzip
import io
import os
import sys
import uuid
from pathlib import Path

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

import leastwise as lw
from leastwise.io import scanning
from leastwise.io.files import read_with_notices

CLEAN = pl.DataFrame(
    {
        "city": ["Oslo", "São Paulo", "New York", "Oslo", "Zürich"],
        "area": [61, 1200, 48, 75, 90],
        "price": [1250.5, 98000.25, -310.0, 2200.75, 15.5],
    }
)
TEXT = CLEAN.write_csv()


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet for cell in row if cell.value == "#SPILL!"):
            cell.data_type = "e"
    workbook.active = len(sheets) - 1
    workbook.save(path)
    return path


def test_paths_and_patterns_are_resolved(tmp_path, monkeypatch):
    for name, rows in (("p2.csv", CLEAN[:2]), ("p10.csv", CLEAN[2:].select("price", "city", "area"))):
        rows.write_csv(tmp_path / name)
    assert_frame_equal(lw.read(tmp_path / "p*.csv"), CLEAN)
    CLEAN.write_parquet(tmp_path / "a[1].parquet")
    assert_frame_equal(lw.read(tmp_path / "a[1].parquet"), CLEAN)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TEXT.encode())))
    assert_frame_equal(lw.read("-"), CLEAN)
    with pytest.raises(lw.LeastwiseError, match=r"p3\.csv.*'p2\.csv'"):
        lw.read(tmp_path / "p3.csv")


def test_codes_keep_their_zeros_when_a_later_file_has_letters(tmp_path):
    (tmp_path / "1.csv").write_text("zip,y\n01234,1\n00501,2\n")
    (tmp_path / "2.csv").write_text("zip,y\nK1A,3\nH2X,4.5\n")
    assert lw.read(tmp_path / "*.csv").rows() == [("01234", 1), ("00501", 2), ("K1A", 3), ("H2X", 4.5)]


def test_workbook(tmp_path):
    values = [k / 7e9 for k in range(1500)]
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        book.add_worksheet("About").write(0, 0, "Read me first")
        sheet, day = book.add_worksheet("Data"), book.add_format({"num_format": "dd/mm/yyyy"})
        sheet.write(0, 1, "Title")
        sheet.write_row(2, 1, ["x", "late", "day", "flag"])
        for index, value in enumerate(values):
            sheet.write_row(3 + index, 1, [value, index if index < 1499 else "oops"])
            sheet.write_datetime(3 + index, 3, dt.date(2024, 3, 4), day)
            sheet.write_boolean(3 + index, 4, index % 2 == 1)
        sheet.write_formula(4, 1, "=1/0", None, "#DIV/0!")
        sheet.write_row(1503, 1, ["Total", 5])
    frame, notices = read_with_notices(tmp_path / "t.xlsx")
    assert frame["x"].to_list() == [0, None, *(float(f"{value:.16G}") for value in values[2:])]  # as the writer rounds
    assert frame.row(-1)[1:] == ("oops", dt.date(2024, 3, 4), True)
    assert [notice.code for notice in notices] == ["sheet_chosen", "preamble_skipped", "footer_skipped"]
    assert_frame_equal(lw.read(tmp_path / "t.xlsx", sheet=2), frame)
    with pytest.raises(lw.LeastwiseError, match=r"'data'.*'Data'\?"):
        lw.read(tmp_path / "t.xlsx", sheet="data")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([1.125, "1,2", 3], [1.125, 1.2, 3]),
        ([1.125, "1.200,5", 0.001], [1.125, 1200.5, 0.001]),
        ([1.125, "oops", 2], ["1.125", "oops", "2"]),
        ([1.5, "#SPILL!", "***", 2], [1.5, None, None, 2]),
        (["007", "012", 130], ["007", "012", "130"]),
        ([dt.timedelta(hours=30), None, dt.time(6)], [dt.timedelta(hours=30), None, dt.timedelta(hours=6)]),
        ([dt.date(2024, 3, 4), "14/03/2024"], [dt.date(2024, 3, 4), dt.date(2024, 3, 14)]),
    ],
)
def test_workbook_cells_keep_their_values(tmp_path, cells, expected):
    path = write_workbook(tmp_path / "t.xlsx", data=[["id", "v"], *zip([5, 1, 9, 2], cells, strict=False)])
    assert lw.read(path)["v"].to_list() == expected


def test_dates_transposed_by_a_spreadsheet_are_rejected(tmp_path):
    cells = [dt.date(2024, 11, 3), dt.date(2024, 12, 3), "13/03/2024"]
    with pytest.raises(lw.LeastwiseError, match=r"'v'.*day.*month.*text="):
        lw.read(write_workbook(tmp_path / "t.xlsx", data=[["id", "v"], *enumerate(cells)]))


def test_hidden_sheet_is_read_only_by_name(tmp_path):
    path = write_workbook(tmp_path / "t.xlsx", hidden=[["x", "y"], [1, 2]], final=[["x", "y"], [3, 4]])
    assert (lw.read(path).rows(), lw.read(path, sheet="hidden").rows()) == ([(3, 4)], [(1, 2)])


WRITERS = {
    "parquet": lambda frame, path: frame.to_pandas().set_axis([7, 2, 40, 3, 11]).to_parquet(path),
    "arrow": pl.DataFrame.write_ipc,
    "arrow stream": pl.DataFrame.write_ipc_stream,
    "json lines": pl.DataFrame.write_ndjson,
    "gzipped json lines": lambda frame, path: path.write_bytes(gzip.compress(frame.write_ndjson().encode())),
    "stata": pyreadstat.write_dta,
    "old stata": lambda frame, path: frame.to_pandas().to_stata(path, write_index=False, version=114),
    "spss": pyreadstat.write_sav,
    "sas transport": pyreadstat.write_xport,
}


@pytest.mark.parametrize("name", WRITERS)
def test_typed_format_round_trip(tmp_path, name):
    frame = CLEAN.with_columns(
        city=pl.Series(["Oslo", "007", "NA", "Oslo", "Rome"]), area=pl.Series([61, None, 8, 5, 9])
    )
    WRITERS[name](frame, tmp_path / "table")
    assert_frame_equal(lw.read(tmp_path / "table"), frame, check_dtypes=False)


@pytest.mark.parametrize("writer", [pd.DataFrame.to_parquet, pd.DataFrame.to_feather])
def test_pandas_logical_types(tmp_path, writer):
    frequencies = ["M", "Q", "Q-MAR", "Y", "Y-JUN", "W", "W-WED", "D", "h"]
    periods = {name: pd.period_range("1969-11-20", periods=3, freq=name) for name in frequencies}
    ordered = pd.Categorical(["high", "low", "high"], ["low", "mid", "high"], ordered=True)
    timezone_aware = pd.date_range("2020-01-01", periods=3, tz=dt.timezone(dt.timedelta(hours=5, minutes=30)))
    writer(
        pd.DataFrame({**periods, "o": ordered, "i": pd.Categorical([10, 2, 2]), "z": timezone_aware}),
        tmp_path / "table",
    )
    frame = lw.read(tmp_path / "table")
    assert (frame["o"].dtype, frame["i"].dtype) == (pl.Enum(["low", "mid", "high"]), pl.Enum(["2", "10"]))
    assert frame["z"].to_list() == list(timezone_aware)
    for name, index in periods.items():
        assert frame[name].cast(pl.Datetime).to_list() == list(index.start_time), name


@pytest.mark.parametrize("stream_above_bytes", [0, 1 << 30])
def test_parts_with_different_categories(tmp_path, monkeypatch, stream_above_bytes):
    monkeypatch.setattr(scanning, "STREAM_ABOVE_BYTES", stream_above_bytes)
    for index, levels in enumerate([["low", "high"], ["low", "high", "extra"]]):
        part = {"g": pd.Categorical(levels * 2, levels), "y": [1.0, 3, 7][: len(levels)] * 2}
        pd.DataFrame(part).to_parquet(tmp_path / f"{index}.parquet")
    assert dict(lw.ols("y ~ g", tmp_path).coef) == pytest.approx({"Intercept": 1, "g[high]": 2, "g[extra]": 6})


@pytest.mark.parametrize("pattern", ["sales", "sales/**/*.parquet"])
def test_partition_columns(tmp_path, pattern):
    frame = CLEAN.with_columns(year=pl.Series([2020, 2021, 2021, None, 2020]), site=pl.lit("007"))
    frame.to_pandas(use_pyarrow_extension_array=True).to_parquet(
        tmp_path / "sales", partition_cols=["city", "year", "site"]
    )
    (tmp_path / "sales" / "_SUCCESS").touch()
    assert_frame_equal(lw.read(tmp_path / pattern), frame, check_row_order=False, check_column_order=False)


def test_directory_of_unrelated_files_is_rejected(tmp_path):
    CLEAN.write_csv(tmp_path / "t.csv")
    with pytest.raises(lw.LeastwiseError, match="directory"):
        lw.read(tmp_path)


def test_value_labels_and_declared_missing_values(tmp_path):
    labels = {"arm": {1: "placebo", 2: "low", 3: "high", 9: "refused"}, "pain": {0: "none", 10: "worst"}}
    frame = pd.DataFrame({"arm": [3.0, 1, 2, 9], "pain": [0.0, 4, 10, 99]})
    pyreadstat.write_sav(frame, tmp_path / "t", variable_value_labels=labels, missing_ranges={"arm": [9], "pain": [99]})
    actual, notices = read_with_notices(tmp_path / "t")
    assert actual.rows() == [("high", 0), ("placebo", 4), ("low", 10), (None, None)]
    assert actual["arm"].dtype == pl.Enum(["placebo", "low", "high"])
    assert [(notice.code, notice.parameters["column"]) for notice in notices] == [("value_labels_ignored", "pain")]
    assert lw.read(tmp_path / "t", numeric="arm")["arm"].to_list() == [3, 1, 2, None]


def test_arff(read_content):
    header = (
        "% A trial\n@RELATION trial\n@attribute 'body mass' real\n@ATTRIBUTE arm {1,2}\n@attribute note string\n@data\n"
    )
    frame, _ = read_content(header + "1.125,1,'a, b'\n% checked\n?,2,'it\\'s'\n3,?,c\n%\n%\n")
    assert frame.to_dict(as_series=False) == {
        "body mass": [1.125, None, 3],
        "arm": ["1", "2", None],
        "note": ["a, b", "it's", "c"],
    }


def test_json_lines_with_nan(read_content):
    frame, _ = read_content('{"x": NaN, "g": "a \\" NaN"}\n{"x": 1.5, "g": "NaN"}\n')
    assert frame.rows() == [(None, 'a " NaN'), (1.5, "NaN")]


def test_spss_portable_file(tmp_path):
    pyreadstat.write_por(pd.DataFrame({"X": [1.5, 2.0]}), str(tmp_path / "t.por"))
    assert lw.read(tmp_path / "t.por").rows() == [(1.5,), (2.0,)]


def test_boolean_partition_column(tmp_path):
    pd.DataFrame({"x": [1, 2], "flag": [False, True]}).to_parquet(tmp_path / "parts", partition_cols=["flag"])
    assert lw.read(tmp_path / "parts").rows() == [(1, False), (2, True)]


def test_uuids_in_parquet_are_labels(tmp_path):
    keys = [uuid.UUID(int=2**127 + index % 2) for index in range(6)]
    table = pa.table({"key": pa.array([key.bytes for key in keys], pa.uuid()), "y": [1, 4, 2, 5, 3, 6]})
    pq.write_table(table, tmp_path / "t.parquet")
    assert lw.read(tmp_path / "t.parquet")["key"].to_list() == list(map(str, keys))
    for data in (tmp_path / "t.parquet", pl.read_parquet(tmp_path / "t.parquet")):
        assert dict(lw.ols("y ~ key", data).coef) == pytest.approx({"Intercept": 2, f"key[{keys[1]}]": 3})


def test_reading_leaves_no_process_wide_setting(tmp_path, read_content):
    field_limit = csv.field_size_limit(1000)
    try:
        assert read_content(f'x,g\n1,"{"a" * 2000}"\n2,"b"" , c"\n\n3,d\n')[0]["g"][:2].to_list() == [
            "a" * 2000,
            'b" , c',
        ]
        assert csv.field_size_limit() == 1000
    finally:
        csv.field_size_limit(field_limit)
    time = dt.datetime(2024, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=5, minutes=30)))
    for writer in (pd.DataFrame.to_parquet, pd.DataFrame.to_feather):
        writer(pd.DataFrame({"t": [time]}), tmp_path / "t")
        assert lw.read(tmp_path / "t").item() == time
    assert "POLARS_IGNORE_TIMEZONE_PARSE_ERROR" not in os.environ


def test_sas_dataset():
    """pyreadstat cannot write this format, so ReadStat's command line converted these rows from a Stata file."""
    frame = lw.read(Path(__file__).with_name("sample.sas7bdat.gz"))
    assert frame["x", "g"].rows() == [(1.125, "007"), (None, None), (3.0, "b")]
