"""Separators, quotes and unreadable files."""

import csv
import gzip
from compression import zstd

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import leastwise as lw
from leastwise.io import scanning


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"x,y\n", "no rows"),
        (b"\0\1\2" * 99, "supported format.*encoding="),
        (b'x,y\n1,"a\n2,b\n3,c\n', "Line 2 .*quote="),
        (b"x,y\n1,5,2\n2,5,3\n", "Line 2 has 3 fields"),
        (b'[{"x": 1}]', "JSON"),
        (b"<stata_dta><header>", "Stata"),
        (gzip.compress(b"X\n\0\0\0\3", mtime=0), "R's own"),
        (gzip.compress(b"x,y\n1,2\n" * 9, mtime=0)[:-12], "gzip"),
        (zstd.compress(b"x,y\n1,2\n" * 9)[:-4], "zstd"),
        (b"@relation r\n@attribute x real\n@data\n{0 1}\n", "sparse"),
        (b"PAR1 cut off", "Cannot read"),
        (b"PK\3\4 cut off", "workbook"),
    ],
)
def test_malformed_files_raise(read_content, content, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        read_content(content)


UNBALANCED = 'remark,age,price\n"as new,1,92\nboxed,3,77\nscreen 24",4,61\nworn,5,55\n'


def test_unbalanced_quotes_never_merge_rows(read_content):
    remarks = ['"as new', "boxed", 'screen 24"', "worn"]
    assert read_content(UNBALANCED.replace(",", "\t"))[0]["remark"].to_list() == remarks
    with pytest.raises(lw.LeastwiseError, match=r"line 2.*quote='none'"):
        read_content(UNBALANCED)
    assert read_content(UNBALANCED, quote="none")[0]["remark"].to_list() == remarks
    assert read_content(UNBALANCED, quote='"')[0]["age"].to_list() == [4, 5]


def test_quotes_within_a_tab_separated_field_are_text(read_content):
    assert read_content('who\ty\n"Al" Smith\t1\nBo\t2\n')[0]["who"].to_list() == ['"Al" Smith', "Bo"]


@pytest.mark.parametrize("separator", [" ", ",", "\t"])
def test_backslash_escapes(read_content, separator):
    rows = [['"item"', '"y"'], ['"1"', r'"panel 24\""', "5"], ['"2"', r'"the \"pro\" arm"', "4"]]
    content = "".join(separator.join(row) + "\n" for row in rows)
    assert read_content(content)[0].rows() == [('panel 24"', 5), ('the "pro" arm', 4)]


def test_row_numbers_of_a_single_column_are_not_thousands(read_content):
    assert read_content("height\n1 171.5\n2 164\n3 180\n")[0].rows() == [(171.5,), (164,), (180,)]


def test_trailing_backslash_is_no_escape(read_content):
    assert read_content('path,y\n"C:\\",1\n"D:\\",2\n')[0]["path"].to_list() == ["C:\\", "D:\\"]


@pytest.mark.parametrize("is_streamed", [False, True])
def test_long_field_with_many_lines(tmp_path, monkeypatch, is_streamed):
    for name, size in (("STREAM_ABOVE_BYTES", 0), ("_HEAD_BYTES", 1 << 13), ("BATCH_BYTES", 1 << 15)) * is_streamed:
        monkeypatch.setattr(scanning, name, size)
    comments = ["fine"] * 10 + ['a "word", and\n' * 20_000] + ["fine"] * 9
    pl.DataFrame({"x": range(20), "comment": comments, "y": range(0, 40, 2)}).write_csv(tmp_path / "t.csv")
    fit = lw.ols("y ~ x", tmp_path / "t.csv")
    assert (fit.stats["n"], fit.coef["x"]) == (20, pytest.approx(2))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(
            st.integers(-(10**12), 10**12),
            st.text('ab,;"\n é', max_size=6).map(lambda text: f"x{text}x"),
            st.floats(allow_nan=False, allow_infinity=False),
        ),
        min_size=1,
        max_size=8,
    ),
    st.sampled_from(",;\t|"),
)
def test_csv_module_round_trip(tmp_path_factory, rows, separator):
    path = tmp_path_factory.mktemp("csv") / "t.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("n", "word", "x"), *rows])
    assert lw.read(path, decimal=".").rows() == rows
