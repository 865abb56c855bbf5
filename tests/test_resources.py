"""Memory and work grow no faster than the result needs, with many classes, design columns or folds."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import approx
from scipy import special, stats

import leastwise as lw
from leastwise.models.penalised import proximal_backend
from leastwise.resampling.fold_sums import SegmentTreeSums
from leastwise.resampling.folds import build_folds
from leastwise.resampling.spec import CrossValidationSpec
from leastwise.solvers.linear.moments import PartitionSums
from leastwise.solvers.proximal.partitioned_reader import PartitionedReader

MEGABYTE = 1 << 20


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def make_table(row_count, level_count=2):
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, row_count))
    g, h = (np.char.add("level", (rng.permutation(row_count) % level_count).astype(str)) for _ in range(2))
    return pd.DataFrame({"x": x, "z": z, "g": g, "h": h, "y": x + noise})


def test_class_intervals_take_memory_linear_in_the_classes():
    fit, new = lw.logistic("g ~ x", make_table(2000, 60)), make_table(4000)
    fit.intervals(new.head(1))
    output_bytes = 4000 * 60 * 5 * 8
    assert measure_peak_bytes(lambda: fit.intervals(new)) < 6 * output_bytes  # one covariance per row takes 12


def test_class_intervals_keep_their_precision_beside_a_nearly_certain_class():
    data = make_table(600)
    codes = np.digitize(data.y, [-1, 0, 1])
    fit, x = lw.logistic("c ~ x", data.assign(c=np.array(list("abcd"))[codes])), np.array([-25, -1, 0.3, 25])
    reference = sm.MNLogit(codes, sm.add_constant(data.x.to_numpy())).fit(disp=False, tol=1e-12)
    expected = []
    for row in sm.add_constant(x):
        eta = np.append(0, row @ reference.params)
        for index in range(4):
            others = np.where(np.arange(4) == index, -np.inf, eta)
            gradient = np.kron((np.eye(4)[index] - special.softmax(others))[1:], row)
            margin = stats.norm.ppf(0.975) * np.sqrt(gradient @ reference.cov_params() @ gradient)
            expected.append(special.expit(eta[index] - special.logsumexp(others) - margin))
    assert np.asarray(fit.intervals({"x": x})["low"]) == approx(expected, 1e-6)


@pytest.mark.parametrize(
    "operation",
    [
        lambda fit: lw.explain(fit).about("g"),
        lambda fit: lw.explain(fit).about("x"),
        lambda fit: lw.explain(fit).curve("g"),
        lambda fit: lw.plot.curve(fit, "x"),
    ],
    ids=["levels", "slope", "curve", "plot"],
)
def test_effects_of_a_wide_interaction_are_not_stored_densely(operation):
    operation(lw.ridge("y ~ x * g * h", make_table(100), alpha=1.0))  # imports
    fit = lw.ridge("y ~ x * g * h", make_table(2000, 150), alpha=1.0)
    assert measure_peak_bytes(lambda: operation(fit)) < 20 * MEGABYTE  # 150 dense rows take 51 MB


@pytest.mark.parametrize("order", [None, "x"])
def test_fold_masks_take_memory_linear_in_the_folds(order):
    dataset = lw.ridge("y ~ x", make_table(6000), alpha=1.0, order=order).dataset
    spec = CrossValidationSpec(4000)
    build_folds(dataset)
    assert measure_peak_bytes(lambda: build_folds(dataset, spec)) < 16 * MEGABYTE  # two dense masks take 30 MB


class CountingArray(np.ndarray):
    """Counts the partitions that are read by indexing."""

    read_count = 0

    def __getitem__(self, index):
        values = np.asarray(self)[index]
        CountingArray.read_count += len(values) if values.ndim == 3 else 1
        return values


def test_a_fold_reads_few_partition_sums_and_excludes_an_outlier_exactly():
    x = np.random.default_rng(0).normal(size=10_000)
    x[4321] = 1e12
    rows = np.column_stack([np.ones(len(x)), x])
    products = (rows[:, :, None] * rows[:, None]).view(CountingArray)
    sums = SegmentTreeSums.from_sums(PartitionSums(np.ones(len(x), int), products, np.zeros(1)))
    CountingArray.read_count = 0
    moments = sums.compute_moments(mask := np.arange(len(x)) != 4321)
    assert 0 < CountingArray.read_count < 200
    assert (moments.row_count, *moments.mean, *moments.covariance[0]) == approx((9999, x[mask].mean(), x[mask].var()))


def test_leave_one_out_matches_the_closed_form():
    data = make_table(300)
    x = np.column_stack([np.ones(300), data.x, data.z])
    expected = []
    for alpha in (50.0, 1.0):
        hat = x @ np.linalg.solve(x.T @ x + alpha * np.diag([0, 1, 1]), x.T)
        expected.append(np.mean(((data.y - hat @ data.y) / (1 - hat.diagonal())) ** 2))
    assert lw.ridge("y ~ x + z", data, alpha=[50, 1], standardize=False, cv=300).curve.errors == approx(expected)


@pytest.mark.parametrize(
    ("operation", "limit"),
    [
        (lambda data: lw.ridge("y ~ x", data, cv=100_001), "100,000"),
        (lambda data: lw.compare("y ~ x", data, cv=10_000), "2,500"),
        (lambda data: lw.logistic("g ~ x", data, alpha="cv", cv=10_000), "2,500"),
        (lambda data: lw.ridge("y ~ poly(x, 10) * poly(z, 10)", data, cv=10_000), "2,500"),
    ],
    ids=["any model", "compare", "logistic", "many columns"],
)
def test_too_many_folds_raise_before_allocating(operation, limit):
    data = make_table(10_000)

    def assert_raises():
        with pytest.raises(lw.LeastwiseError, match=limit):
            operation(data)

    assert_raises()  # imports
    assert measure_peak_bytes(assert_raises) < 40 * MEGABYTE


def test_folds_of_a_penalised_classifier_are_solved_in_batches(monkeypatch):
    batch_sizes, run_solvers = [], PartitionedReader.run_solvers

    def record_batch(reader, family, solvers):
        batch_sizes.append(len(solvers))
        return run_solvers(reader, family, solvers)

    data, options = make_table(150), {"alpha": [0.1, 0.01], "cv": 150}
    monkeypatch.setattr(PartitionedReader, "run_solvers", record_batch)
    errors = lw.logistic("g ~ x", data, **options).curve.fold_errors
    assert max(batch_sizes) == 128
    monkeypatch.setattr(proximal_backend, "_MAX_CONCURRENT_SOLVERS", 1000)
    assert errors == approx(lw.logistic("g ~ x", data, **options).curve.fold_errors, 1e-7)


@pytest.mark.parametrize("row_count", [120, 360], ids=["wide", "separated"])
def test_analyze_solves_few_problems_with_many_classes(monkeypatch, row_count):
    rng, solver_counts, run_solvers = np.random.default_rng(0), [], PartitionedReader.run_solvers

    def record_batch(reader, family, solvers):
        solver_counts.append(len(solvers))
        return run_solvers(reader, family, solvers)

    codes = np.arange(row_count + 600) % 12
    data = pd.DataFrame(rng.normal(size=(len(codes), 6)) + 4 * rng.normal(size=(12, 6))[codes], columns=list("abcdef"))
    data["label"] = np.char.add("class", codes.astype(str))
    monkeypatch.setattr(PartitionedReader, "run_solvers", record_batch)
    fit, new = lw.analyze(data[:row_count], "label").fit, data[row_count:]
    assert sum(count > 1 for count in solver_counts) <= 1  # the half samples, but no path on ten folds
    assert np.mean(fit.classify(new) == new.label) > 0.95
