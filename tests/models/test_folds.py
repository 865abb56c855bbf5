import numpy as np
import pytest

from leastwise import LeastwiseError
from leastwise.design.preparation import prepare_dataset
from leastwise.resampling.folds import build_folds, build_half_samples
from leastwise.resampling.spec import CrossValidationSpec


def simulate_table(rows, seed=0):
    rng = np.random.default_rng(seed)
    school = rng.integers(0, 12, rows)
    columns = {"x": rng.standard_normal(rows), "y": rng.standard_normal(rows), "t": rng.integers(0, 40, rows)}
    return columns | {"school": school, "room": school * 3 + rng.integers(0, 3, rows), "w": rng.random(rows) + 0.1}


def test_folds_are_balanced_seeded_and_follow_the_index_among_used_rows():
    data = simulate_table(150_003)
    with_missing = {name: np.insert(values.astype(float), [5, 70_000], np.nan) for name, values in data.items()}
    complete, dropped = prepare_dataset("y ~ x", data), prepare_dataset("y ~ x", with_missing)
    tests = [test for _, test in build_folds(complete).compute_splits(complete)]
    assert sorted(map(len, tests)) == [15_000] * 7 + [15_001] * 3
    np.testing.assert_array_equal(np.sort(np.concatenate(tests)), np.arange(150_003))
    np.testing.assert_array_equal(build_folds(dropped).compute_splits(dropped)[3][1], tests[3])
    assert (
        np.isin(build_folds(complete, CrossValidationSpec(seed=1)).compute_splits(complete)[0][1], tests[0]).mean()
        < 0.15
    )


@pytest.mark.parametrize(
    ("groups", "whole"), [("school", "school"), (["room", "school"], "school"), (["t", "room"], "t")]
)
def test_groups_are_held_out_whole(groups, whole):
    data = simulate_table(400)
    dataset = prepare_dataset("y ~ x", data, groups=groups)
    for folds in build_folds(dataset), build_half_samples(dataset, 5, 20):
        for train, test in folds.compute_splits(dataset):
            assert len(test)
            assert not set(data[whole][train]) & set(data[whole][test])


@pytest.mark.parametrize("times", [2, 3, 40])
def test_ordered_folds_never_train_on_the_future(times):
    data = simulate_table(300)
    data["t"] %= times
    dataset = prepare_dataset("y ~ x", data, order="t")
    splits = build_folds(dataset).compute_splits(dataset)
    assert all(data["t"][train].max() < data["t"][test].min() for train, test in splits)
    assert sum(map(len, splits[-1])) == 300


def test_small_tables_and_invalid_fold_counts():
    dataset = prepare_dataset("y ~ x", simulate_table(7))
    assert [len(test) for _, test in build_folds(dataset).compute_splits(dataset)] == [1] * 7
    for cv, message in [(8, "more folds than the 7 rows"), (1, "cv=1"), (2.5, "cv=2.5"), ([([0], [9])], "0 to 6")]:
        with pytest.raises(LeastwiseError, match=message):
            build_folds(dataset, CrossValidationSpec.from_options(cv))


def test_explicit_splits_count_rows_in_the_data_given():
    data = simulate_table(8)
    data["x"][1] = np.nan
    dataset = prepare_dataset("y ~ x", data)
    splits = build_folds(
        dataset, CrossValidationSpec.from_options([([0, 1, 2, 3], [4, 5]), ([2, 3, 4], [0, 7])])
    ).compute_splits(dataset)
    assert [[side.tolist() for side in split] for split in splits] == [[[0, 1, 2], [3, 4]], [[1, 2, 3], [0, 6]]]


def test_fold_moments_match_numpy_even_when_the_first_rows_hide_a_large_mean():
    data = simulate_table(3000)
    data["x"] = np.where(np.arange(3000) < 300, np.nan, 1e9 + data["x"])
    dataset = prepare_dataset("y ~ x + C(room)", data, weights="w")
    folds = build_folds(dataset, CrossValidationSpec(4))
    moments = folds.sum_cross_products(dataset).compute_moments(folds.train[2])
    train = folds.compute_splits(dataset)[2][0] + 300
    columns = np.column_stack([data["x"] - 1e9, data["room"][:, None] == np.arange(1, 36), data["y"]])[train]
    np.testing.assert_allclose(moments.covariance, np.cov(columns.T, aweights=data["w"][train], ddof=0), atol=1e-12)
    assert moments.row_count == len(train)
