"""Whatever a file holds, reading it gives a table or a LeastwiseError."""

import gzip
import io
from compression import zstd
from contextlib import suppress

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

import leastwise as lw

TABLE = pl.DataFrame({"city": ["Oslo", "Zürich", None], "area": [61, 1200, 48], "price": [1250.5, None, -310.0]})
CELLS = [
    *("", " ", "a", "A", "x y", "é", "²", "٣", "１２", "NA", "None", "-", "true", "Total", "Mean", "# note", "(m2)"),
    *("0", "1", "2", "2020", "-3", "1.5", "1,5", "1,234", "1.234", "1e999", "inf", "nan", "9" * 25, "(5)", "5-"),
    *("$5", "5 €", "5%", "5 kg", "2024-01-31", "03/04/2024", "31 Feb 2024", "2024-01-31 25:00", "1/2/24 1:30 PM"),
    *("007", "3.10", "$1.2m", "2021-01", "2021Q1", "date", "45292", "1/2/39", "-999", "***", "#", "%", "1,2,4"),
    *('"', '"a', '"a""b"', '"1\n2"', "\0", "\0line", "\ufeff", "\r", "```", "sep=;", "^a.*$", "*", "column_1"),
]
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "header": st.integers(0, 3),
        "footer": st.integers(0, 3),
        "ragged": st.sampled_from(["skip", "fill"]),
        "decimal": st.sampled_from(".,"),
        "dates": st.sampled_from(["dmy", "ymd"]),
        "separator": st.sampled_from([",", "space"]),
        "quote": st.sampled_from(["none", "'"]),
        "missing": st.just(["1"]),
    },
)
ROWS = st.integers(1, 4).flatmap(
    lambda width: st.lists(
        st.lists(st.sampled_from(CELLS), min_size=width, max_size=width) | st.lists(st.sampled_from(CELLS), max_size=5),
        max_size=7,
    )
)


def write_to_bytes(write):
    write(file := io.BytesIO())
    return file.getvalue()


VALID = {
    "csv": TABLE.write_csv().encode(),
    "utf-16": TABLE.write_csv().encode("utf-16"),
    "gzip": gzip.compress(TABLE.write_csv().encode(), mtime=0),
    "parquet": write_to_bytes(TABLE.write_parquet),
    "zstd": zstd.compress(TABLE.write_csv().encode()),
    "json lines": TABLE.write_ndjson().encode(),
    "xlsx": write_to_bytes(TABLE.write_excel),
}


@pytest.fixture(scope="module")
def try_read(tmp_path_factory):
    path = tmp_path_factory.mktemp("malformed") / "table"

    def try_read(content, **options):
        path.write_bytes(content)
        with suppress(lw.LeastwiseError):
            assert isinstance(lw.read(path, **options), pl.DataFrame)

    return try_read


@settings(max_examples=100)
@given(st.binary(max_size=60))
def test_arbitrary_bytes_parse_or_raise(try_read, content):
    try_read(content)


@settings(max_examples=300)
@given(ROWS, st.sampled_from(",;\t "), st.just({}) | OPTIONS)
def test_arbitrary_text_rows_parse_or_raise(try_read, rows, separator, options):
    try_read("".join(separator.join(row) + "\n" for row in rows).encode(), **options)


@given(ROWS, st.just({}) | OPTIONS)
def test_arbitrary_sheet_rows_parse_or_raise(try_read, rows, options):
    def write_workbook(file):
        with xlsxwriter.Workbook(file, {"in_memory": True}) as book:
            sheet = book.add_worksheet()
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, [int(cell) if cell in ("0", "1", "2") else cell for cell in row])

    try_read(write_to_bytes(write_workbook), **options)


@pytest.mark.parametrize("kind", VALID)
@settings(max_examples=80)
@given(st.integers(0, 10**6), st.integers(0, 4) | st.just(10**6), st.binary(max_size=4))
def test_a_corrupt_file_parses_or_raises(try_read, kind, offset, length, patch):
    start = offset % len(VALID[kind])
    try_read(VALID[kind][:start] + patch + VALID[kind][start + length :])


@settings(max_examples=60)
@given(st.text("ab é±§€Ãµ°", max_size=20), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
def test_encoding_round_trip(tmp_path_factory, text, encoding):
    path = tmp_path_factory.mktemp("encoded") / "t.csv"
    path.write_bytes(f"n,word\n1,x{text}ü".encode(encoding))
    assert lw.read(path).rows() == [(1, f"x{text}ü")]
