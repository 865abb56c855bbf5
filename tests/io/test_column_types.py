"""Each column's type and values, as inferred from its text."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from helpers import capture_cli_output

import leastwise as lw
from leastwise.io import scanning


def format_column(cells, separator=";"):
    return f"id{separator}v\n" + "".join(f"{7 * index % 5}{separator}{cell}\n" for index, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "NA", "n/a", "?", ".", "#DIV/0!", "None", "-", "2"], [1, *[None] * 7, 2]),
        (["None", "Big", "NA", "-"], ["None", "Big", None, "-"]),
        (["TRUE", "false", ""], [True, False, None]),
        (["1,234", "5,5"], [1.234, 5.5]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1,23,456.5", "2"], [123456.5, 2]),
        (["1.5", "2.5", "oops", "3"], ["1.5", "2.5", "oops", "3"]),
        (["1,5", "2,5", "oops", "3,5"], ["1.5", "2.5", "oops", "3.5"]),
        (["1st", "2nd", "3rd"], ["1st", "2nd", "3rd"]),
        (["18-25", "26-35", "65+"], ["18-25", "26-35", "65+"]),
        (["50-", "55-", "60-"], ["50-", "55-", "60-"]),
        (["5.5-", "2"], [-5.5, 2]),
        ([" $5.50 ", " $-   ", " $(2.25)"], [5.5, 0, -2.25]),
        (["5.5%", "(2.5)%"], [5.5, -2.5]),
        (["1,5", "NaN", "2", "-1,5e3"], [1.5, None, 2, -1500]),
        (["1,5", "2.000", "3"], [1.5, 2000, 3]),
        (["1", ".a", "2", "3"], [1, None, 2, 3]),
        (["15jan2020", "01MAR2021"], [dt.date(2020, 1, 15), dt.date(2021, 3, 1)]),
        (["15JAN2020:10:30:00"], [dt.datetime(2020, 1, 15, 10, 30)]),
        (["15/01/55", "15/01/39"], [dt.date(1955, 1, 15), dt.date(1939, 1, 15)]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["9007199254740993", "9007199254740992"], [9007199254740993, 9007199254740992]),
        (["1" * 20 + "1", "1" * 20 + "2"], ["1" * 20 + "1", "1" * 20 + "2"]),
        (['5" nail', "screw", '7" nail'], ['5" nail', "screw", '7" nail']),
        (["03/04/2024", "13/04/2024"], [dt.date(2024, 4, 3), dt.date(2024, 4, 13)]),
        (["3/4/24", "3/14/24"], [dt.date(2024, 3, 4), dt.date(2024, 3, 14)]),
        (["Mar 4, 2024", "5 April 2024"], [dt.date(2024, 3, 4), dt.date(2024, 4, 5)]),
        (
            ["3/14/2024 1:30 PM", "3/14/2024 12:05 AM"],
            [dt.datetime(2024, 3, 14, 13, 30), dt.datetime(2024, 3, 14, 0, 5)],
        ),
        (
            ["2024-03-04T10:00:00+02:00", "2024-03-04T09:00:00Z"],
            [dt.datetime(2024, 3, 4, hour, tzinfo=dt.UTC) for hour in (8, 9)],
        ),
        (["1", "***", "#SPILL!", "####", "2"], [1, None, None, None, 2]),
        (["*", "***", "ns"], ["*", "***", "ns"]),
        (["007", "012", "NA", "130"], ["007", "012", None, "130"]),
        (["007.5", "012"], [7.5, 12]),
        (["3.1", "3.9", "3.10"], ["3.1", "3.9", "3.10"]),
        (["2.5", "2.50", "3.25"], [2.5, 2.5, 3.25]),
        (["1,2", "1,2,4", "3", "2,3"], ["1,2", "1,2,4", "3", "2,3"]),
        (["$1.2m", "$900,000", "$4.1M", "$750k", "($2bn)"], [1.2e6, 9e5, 4.1e6, 7.5e5, -2e9]),
        (["1,2 Mio. €", "900 €"], [1.2e6, 900]),
        (["1.2M", "900K", "50"], [1.2e6, 9e5, 50]),
        (["1.2m", "1.5m"], [1.2, 1.5]),
        (["1.200 €", "950 €"], [1200, 950]),
        (["2,400", "950"], [2400, 950]),
        (["TRUE", "0", "1", "false"], [True, False, True, False]),
        (["4 Sept 2024", "Mon, 2nd September 2024"], [dt.date(2024, 9, 4), dt.date(2024, 9, 2)]),
        (["2021-01", "2021-02"], [dt.date(2021, 1, 1), dt.date(2021, 2, 1)]),
        (["Jan 2021", "02/2021", "2021M03", "2021Q2", "Q3 2021"], [dt.date(2021, m, 1) for m in (1, 2, 3, 4, 7)]),
        (["Dec-20", "Jan-21", "Feb-21"], [dt.date(2020, 12, 1), dt.date(2021, 1, 1), dt.date(2021, 2, 1)]),
        (["Jan-98", "Jan-99"], [dt.date(1998, 1, 1), dt.date(1999, 1, 1)]),
        (["Jan-30", "Jan-31", "Feb-01"], ["Jan-30", "Jan-31", "Feb-01"]),
        (["01:30:00", "-0:45:00", "25:00:00"], [dt.timedelta(hours=hours) for hours in (1.5, -0.75, 25)]),
        (["-1 days +23:00:00", "2 days, 0:00:00.25"], [dt.timedelta(hours=-1), dt.timedelta(2, 0.25)]),
        (["1:30:00", "2:00:00", "22:07"], ["1:30:00", "2:00:00", "22:07"]),
        (["1:30", "2:45"], ["1:30", "2:45"]),
        (["1.5", "#VALEUR!", "#¡DIV/0!", "#N/D", "Err:502"], [1.5, None, None, None, None]),
        (["2010-11", "2011-12"], ["2010-11", "2011-12"]),
        (["2024-05-31 23:00", "2024-05-31 24:00"], [dt.datetime(2024, 5, 31, 23), dt.datetime(2024, 6, 1)]),
        (["2021年1月5日", "2021. 2. 6."], [dt.date(2021, 1, 5), dt.date(2021, 2, 6)]),
        (["1.2.10.", "1.2.11."], ["1.2.10.", "1.2.11."]),
        (["1/31/2024, 2:05:09\u202fPM", "31-JAN-24 02.05.09.000 PM"], [dt.datetime(2024, 1, 31, 14, 5, 9)] * 2),
        (
            ["2024/01/31 2:00:00 PM GMT+1", "2024/01/31 6:30:00 PM GMT+5:30", "2024/01/31 3:00 AM GMT-10"],
            [dt.datetime(2024, 1, 31, 13, tzinfo=dt.UTC)] * 3,
        ),
        (["3/14/38", "3/14/41"], [dt.date(1938, 3, 14), dt.date(1941, 3, 14)]),
        (["3/14/98", "3/14/02"], [dt.date(1998, 3, 14), dt.date(2002, 3, 14)]),
        (["3/14/50", "3/14/21"], [dt.date(1950, 3, 14), dt.date(2021, 3, 14)]),
    ],
)
def test_cells_are_parsed_to_the_expected_type(read_content, cells, expected):
    assert read_content(format_column(cells))[0]["v"].to_list() == expected


@pytest.mark.parametrize(
    ("content", "message", "options", "expected"),
    [
        (format_column(["812", "1,234"]), "'1,234' on line 3.*decimal=", {"decimal": "."}, [812, 1234]),
        (format_column(["812", "1.234"]), "'1.234' on line 3.*decimal=", {"decimal": "."}, [812, 1.234]),
        (format_column(["03/04/2024"]), "line 2.*dates=", {"dates": "mdy"}, [dt.date(2024, 3, 4)]),
        (format_column(["a", "b", "A"]), "'A'.*line 4.*case=", {"case": "lower"}, ["a", "b", "a"]),
        (
            format_column(["24/01/15", "24/01/16", "24/01/17"]),
            "year first",
            {"dates": "ymd"},
            [dt.date(2024, 1, day) for day in (15, 16, 17)],
        ),
        (format_column(["AA", "Aa"]), "case=", {"case": "keep"}, ["AA", "Aa"]),
        (format_column(["1", "2;3", "4", "5"]), "Line 3 has 3 fields.*ragged=", {"ragged": "skip"}, [1, 4, 5]),
        ("id,v\n1,2\n3\n4,5\n", "Line 3 has 1 field.*ragged=", {"ragged": "fill"}, [2, None, 5]),
        (format_column(["$5", "€6"]), "'€6' on line 3", {"text": "v"}, ["$5", "€6"]),
        (format_column(["15%", "0.2"]), "'0.2' on line 3", {"text": "v"}, ["15%", "0.2"]),
        (format_column(["1.5", "2,5", "3.5"]), "'2,5' on line 3", {"text": "v"}, ["1.5", "2,5", "3.5"]),
        (format_column(["é", "b"]).encode("utf-16-le"), "encoding=", {"encoding": "utf-16-le"}, ["é", "b"]),
        ("firm,v\nBP,4\nShell,9\nTotal,5\n", "footer=0", {"footer": 0}, [4, 9, 5]),
        (format_column(["1.2m", "900000"]), "'900000' on line 3", {"text": "v"}, ["1.2m", "900000"]),
        (format_column(["$6 lb", "$7 kg"]), "'.7 kg'.*line 3", {"text": "v"}, ["$6 lb", "$7 kg"]),
        (format_column(["812", "1.234"], "\t"), "'1.234' on line 3.*decimal=", {"decimal": ","}, [812, 1234]),
    ],
)
def test_ambiguity_is_rejected_and_an_option_resolves_it(read_content, content, message, options, expected):
    with pytest.raises(lw.LeastwiseError, match=message):
        read_content(content)
    assert read_content(content, **options)[0]["v"].to_list() == expected


def test_other_columns_resolve_the_decimal_mark(read_content):
    assert read_content("a;b\n1.234;0,5\n2.000;1,5\n")[0]["a"].to_list() == [1234, 2000]
    assert read_content('a,b\n"1,234",0.5\n"2,000",1.5\n')[0]["a"].to_list() == [1234, 2000]
    assert read_content("a,b\n1.234,1\n2.000,3\n")[0]["a"].to_list() == [1.234, 2]


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_option_lists_are_no_evidence_of_a_decimal_comma(read_content, separator):
    content = separator.join(["a", 'b\n"1,2"', '"2,412"\n3', '"3,155"\n'])
    with pytest.raises(lw.LeastwiseError, match=r"'b'.*decimal="):
        read_content(content)


def test_quoted_na_is_text_only_where_numbers_are_unquoted(read_content):
    assert read_content('"g","y"\n"NA",1\n"EU",NA\nNA,3\n')[0].rows() == [("NA", 1), ("EU", None), (None, 3)]
    frame, notices = read_content('"g","y"\n"NA","1"\n"EU","NA"\n')
    assert frame.rows() == [(None, 1), ("EU", None)]
    assert "na_code_read_as_missing" in notices


def test_zero_padding_is_kept_when_it_starts_late(read_content):
    frame, notices = read_content("zip,y\n" + "90210,1\n" * 1000 + "02139,2\n" + "90210,1\n")
    assert (frame["zip"].unique().sort().to_list(), frame["y"].dtype) == (["02139", "90210"], pl.Int64)
    assert notices["numbers_read_as_labels"] == {"column": "zip"}


def test_two_digit_years_that_span_a_century_are_rejected(read_content):
    with pytest.raises(lw.LeastwiseError, match=r"'v'.*century"):
        read_content(format_column(f"3/14/{year:02}" for year in range(100)))


@pytest.mark.parametrize(
    ("name", "cell", "expected"),
    [
        ("sale_date", "45292", dt.date(2024, 1, 1)),
        ("SaleDate", "45292.5", dt.datetime(2024, 1, 1, 12)),
        ("month", "202102", dt.date(2021, 2, 1)),
        ("Date", "20210228", dt.date(2021, 2, 28)),
        ("date", "20210230", 20210230),
        ("salary", "45292", 45292),
        ("cost_per_day", "45292", 45292),
        ("sales to date", "45292", 45292),
    ],
)
def test_numbers_are_dates_only_in_a_column_named_as_one(read_content, name, cell, expected):
    content = f"{name},y\n{cell},1\n"
    assert read_content(content)[0][name].item() == expected
    assert read_content(content, numeric=name)[0][name].item() == float(cell)


@pytest.mark.parametrize(
    "codes", [[-200, -200], [-9999], [999, 999, 998], [-99, -99, -77], [-999.9, -999.9], [1000] * 2]
)
def test_sentinel_is_rejected_until_declared(read_content, codes):
    values = [*range(20, 32), *codes, 25]
    content = format_column(values, ",")
    with pytest.raises(lw.LeastwiseError, match=rf"'v', {codes[0]} .*missing="):
        read_content(content)
    assert read_content(content, missing=codes)[0]["v"].null_count() == len(codes)
    assert read_content(content, missing=[])[0]["v"].to_list() == values


@pytest.mark.parametrize(
    "values", [[0, 1, 10, 100, 1000] * 5, [*range(18, 90), 99, 99], [*range(-90, 90, 7), -100, -100], [*range(9), 999]]
)
def test_plausible_extreme_value_is_not_a_sentinel(read_content, values):
    assert read_content(format_column(values, ","))[0]["v"].to_list() == values


def test_late_sentinel_in_a_stream_is_rejected(tmp_path, monkeypatch):
    for name, size in (("STREAM_ABOVE_BYTES", 0), ("_HEAD_BYTES", 1 << 13), ("BATCH_BYTES", 1 << 15)):
        monkeypatch.setattr(scanning, name, size)
    frame = pl.DataFrame({"x": np.arange(20_000) % 13, "y": np.arange(20_000) % 7})
    frame[15_000, "x"] = -9999
    frame.write_csv(tmp_path / "t.csv")
    with pytest.raises(lw.LeastwiseError, match="'x', -9999"):
        lw.ols("y ~ x", tmp_path / "t.csv")


@pytest.mark.parametrize("rows", [[7, 2500], range(1000), range(2000, 3000)], ids=["once per file", "first", "last"])
def test_sentinel_is_found_across_the_files_of_a_stream(tmp_path, monkeypatch, rows):
    monkeypatch.setattr(scanning, "STREAM_ABOVE_BYTES", 0)
    frame = pl.DataFrame({"x": np.arange(3000) % 13, "y": np.arange(3000) % 7})
    frame[list(rows), "x"] = 9999
    for index, part in enumerate(frame.iter_slices(1000)):
        part.write_csv(tmp_path / f"{index}.csv")
    with pytest.raises(lw.LeastwiseError, match="'x', 9999"):
        lw.ols("y ~ x", tmp_path / "*.csv")


@pytest.mark.parametrize("code", ["9999-12-31", "0001-01-01", "1900-01-01"])
def test_sentinel_date_is_rejected_until_declared(read_content, code):
    dates = [dt.date(2024, month, 1) for month in range(1, 13)]
    content = format_column([*dates, code])
    with pytest.raises(lw.LeastwiseError, match=f"'v', '{code}' on line 14.*missing="):
        read_content(content)
    assert read_content(content, missing=[code])[0]["v"].to_list() == [*dates, None]
    assert read_content(content, missing=[])[0]["v"].to_list() == [*dates, dt.date.fromisoformat(code)]


def test_first_date_of_a_series_is_not_a_sentinel(read_content):
    dates = [dt.date(year, 1, 1) for year in range(1970, 1990)]
    assert read_content(format_column(dates))[0]["v"].to_list() == dates


def test_predict_command_parses_by_the_training_type(tmp_path):
    data = {"hour": [8, 9, 10, 12], "site": ["01", "x", "x", "01"], "y": [8, 11, 12, 12]}
    lw.ols("y ~ hour + site", data).save(tmp_path / "m.json")
    (tmp_path / "t.csv").write_text("hour,site\n07,01\n")
    capture_cli_output(
        "predict", str(tmp_path / "m.json"), str(tmp_path / "t.csv"), "--output", str(tmp_path / "p.csv")
    )
    row = (tmp_path / "p.csv").read_text().splitlines()[1].split(",")
    assert (row[:2], float(row[2])) == (["07", "01"], pytest.approx(7))


def test_predict_command_rejects_another_unit(tmp_path):
    (tmp_path / "t.csv").write_text("mass,y\n1 kg,2\n2 kg,4\n4 kg,8.5\n")
    lw.ols("y ~ mass", tmp_path / "t.csv").save(tmp_path / "m.json")
    (tmp_path / "t.csv").write_text("mass\n1800 g\n")
    with pytest.raises(lw.LeastwiseError, match=r"'mass'.*'kg'.*1800 g"):
        capture_cli_output(
            "predict", str(tmp_path / "m.json"), str(tmp_path / "t.csv"), "--output", str(tmp_path / "p.csv")
        )


def test_options_for_codes(read_content):
    assert read_content(format_column(["-999", "1.5", "-999.0"]), missing=[-999])[0]["v"].to_list() == [None, 1.5, None]
    assert read_content(format_column(["007", "NA"]), text=["v"])[0]["v"].to_list() == ["007", "NA"]
    assert read_content(format_column(["007", "12"]), numeric="v")[0]["v"].to_list() == [7, 12]
    with pytest.raises(TypeError):
        read_content("x\n1\n", delimiter=",")


@pytest.mark.parametrize(
    ("name", "cell", "expected"),
    [
        ("Month", "07", 7),
        ("start_hour", "07", 7),
        ("state", "07", "07"),
        ("YearMonth", "202102", dt.date(2021, 2, 1)),
        ("obs_dt", "20240229", dt.date(2024, 2, 29)),
        ("obs_dt", "20230229", 20230229),
        ("saleDate", "45292", dt.date(2024, 1, 1)),
        ("period", "45292", 45292),
        ("monthly_update", "45292", 45292),
        ("days_since_date", "45292", 45292),
    ],
)
def test_column_name_determines_number_label_or_date_type(read_content, name, cell, expected):
    assert read_content(f"{name},g\n{cell},a\n{cell},b\n")[0][name].to_list() == [expected] * 2


def test_a_missing_value_code_is_no_evidence_of_a_thousands_separator(read_content):
    frame, _ = read_content(format_column(["12.340", "-999", "15.125"], ","), missing=[-999.0])
    assert frame["v"].to_list() == [12.34, None, 15.125]


@pytest.mark.parametrize(
    ("cells", "remedy"),
    [
        (["1.250", "250", "3.375"], "decimal="),
        (["1.5", "-999", "2.5"], "missing="),
        (["2024-05-31 10:00+02:00", "2024-05-31 11:00"], "time zone"),
    ],
)
def test_ambiguous_column_in_a_comma_separated_file(read_content, cells, remedy):
    with pytest.raises(lw.LeastwiseError, match=f"'v'.*{remedy}"):
        read_content(format_column(cells, ","))


@pytest.mark.parametrize("stream_above_bytes", [0, 1 << 30])
def test_prediction_rejects_times_without_the_training_zone(tmp_path, monkeypatch, stream_above_bytes):
    monkeypatch.setattr(scanning, "STREAM_ABOVE_BYTES", stream_above_bytes)
    for name, zone in (("zoned", "+02:00"), ("naive", "")):
        (tmp_path / name).write_text("t,y\n" + "".join(f"2024-05-0{day} 10:00{zone},{day}\n" for day in (1, 2, 4)))
    for training, other in (("zoned", "naive"), ("naive", "zoned")):
        fit = lw.ols("y ~ t", tmp_path / training)
        assert fit.predict(lw.read(tmp_path / training)) == pytest.approx([1, 2, 4])
        with pytest.raises(lw.LeastwiseError, match=r"'t'.*time zone"):
            fit.predict(tmp_path / other)


@pytest.mark.parametrize("numbers", [[20240228, 20240301, 20240303], [45350, 45352, 45354]])
def test_a_frame_may_hold_dates_as_the_training_file_wrote_them(tmp_path, numbers):
    frame = pl.DataFrame({"date": numbers, "y": [0, 2, 4]})
    frame.write_csv(tmp_path / "t.csv")
    fit = lw.ols("y ~ date", tmp_path / "t.csv")
    for data in (frame, frame.lazy()):
        assert fit.predict(data) == pytest.approx([0, 2, 4], abs=1e-6)
    with pytest.raises(lw.LeastwiseError, match=r"'date'.*17"):
        fit.predict({"date": [17]})


def test_analyze_fits_compact_dates_in_a_frame_as_days():
    dates = np.datetime64("2023-11-01") + 3 * np.arange(50)
    y = np.arange(50) + np.arange(50) * 7 % 11 / 20
    data = {"date": [int(str(date).replace("-", "")) for date in dates], "y": y}
    expected = np.polyval(np.polyfit(np.arange(50), y, 1), np.arange(50))
    assert lw.analyze(data, "y").baseline.predict(data) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["TRUE", "", "FALSE"], [True, None, False]),
        (["true", "NA", " False"], [True, None, False]),
        (["True", "False", "Maybe"], ["True", "False", "Maybe"]),
    ],
)
def test_booleans_in_one_or_several_spellings(read_content, cells, expected):
    frame, _ = read_content("id,flag\n" + "".join(f"{index},{cell}\n" for index, cell in enumerate(cells)))
    assert frame["flag"].to_list() == expected
