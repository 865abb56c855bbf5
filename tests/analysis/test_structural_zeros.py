"""Rows that share a structural zero or another point mass are separate observations, not copies."""

import numpy as np
import pandas as pd
import pytest

import leastwise as lw


def test_analyze_keeps_rows_with_zero_feature_and_zero_target():
    rng = np.random.default_rng(0)
    minutes = np.where(np.arange(90) % 3 == 0, 0, rng.uniform(1, 9, 90))
    table = pd.DataFrame({"minutes": minutes, "spend": minutes * rng.lognormal(0, 0.6, 90)})
    assert lw.analyze(table, "spend").baseline.stats["n"] == 90


def test_analyze_keeps_rows_at_a_floor_a_cap_and_a_flat_fee():
    rng = np.random.default_rng(0)
    hours = np.concatenate([np.repeat([0, 5, 10], 50), rng.uniform(0, 10, 150)])
    fee = np.concatenate([np.repeat([0, 45, 100], 50), rng.normal(10 * hours[150:], 15)])
    assert lw.analyze({"hours": hours, "fee": fee}, "fee").baseline.stats["n"] == 300


@pytest.mark.parametrize("is_binary", [False, True])
def test_analyze_keeps_structural_zeros_that_differ_in_another_feature(is_binary):
    rng = np.random.default_rng(0)
    minutes, age = np.where(np.arange(3000) % 3 == 0, 0, rng.uniform(1, 9, 3000)), rng.integers(20, 60, 3000)
    spend = minutes * rng.lognormal(0, 0.6, 3000)
    table = {"minutes": minutes, "age": age, "y": spend > 4 if is_binary else spend}
    assert lw.analyze(table, "y").baseline.stats["n"] == 3000


def test_analyze_drops_the_copies_of_a_few_oversampled_rows():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["a", "b"])
    table["y"] = table.index < 12
    assert lw.analyze(pd.concat([table, *[table[:12]] * 14]), "y").baseline.stats["n"] == 200


def test_analyze_keeps_rows_whose_class_follows_a_threshold_in_the_only_feature():
    rng = np.random.default_rng(0)
    age = rng.integers(18, 70, 300)
    table = {"age": age, "is_eligible": (age > 40) ^ (np.arange(300) > 297)}
    assert lw.analyze(table, "is_eligible").baseline.stats["n"] == 300
