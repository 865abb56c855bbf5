"""Labels that start with a number stay labels."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import leastwise as lw
from leastwise.data.conversion import to_column


def read_column(directory, cells):
    path = directory / "data.csv"
    path.write_text("label,y\n" + "".join(f"{cell},{index}\n" for index, cell in enumerate(cells)))
    return lw.read(path)["label"].to_list()


@pytest.mark.parametrize(
    "cells",
    [["1. White"] * 8 + ["2. Black", "3. Asian"], ["1 Low"] * 5 + ["2 High"], ["1. Yes"] * 3, ["2 door"] * 5 + ["van"]],
)
def test_numbered_labels_are_not_parsed_as_numbers(tmp_path, cells):
    assert read_column(tmp_path, cells) == cells


def test_suffix_shared_by_all_numbers_is_a_unit(tmp_path):
    assert read_column(tmp_path, ["3 days", "12 days", "", "4.5 days"]) == [3, 12, None, 4.5]


@pytest.mark.parametrize("library", ["pandas", "pandas chunks", "pandas category", "polars", "polars category"])
def test_long_text_columns_have_sorted_levels_and_missing_values(library):
    names = np.array(["b", "é", None, "", "Z", "a", "\U0001f600", "\uffff"], object)
    values = [*names[np.random.default_rng(0).integers(0, len(names), 60_000)], "only last"]
    series = {
        "pandas": lambda: pd.Series(values, dtype="str"),
        "pandas chunks": lambda: pd.concat([pd.Series(part, dtype="str") for part in (values[:7], values[7:])]),
        "pandas category": lambda: pd.Series(values, dtype="category"),
        "polars": lambda: pl.Series(values),
        "polars category": lambda: pl.Series(values, dtype=pl.Categorical),
    }[library]()
    labels = to_column("g", series).labels
    assert list(labels.levels) == sorted(set(values) - {None})
    assert np.array([*labels.levels, None], object)[labels.codes].tolist() == values
