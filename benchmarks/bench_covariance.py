"""Least squares with robust, clustered and HAC standard errors."""

from functools import partial

import numpy as np
from bench_ols import get_statsmodels_estimates, time_polars_ds
from harness import (
    LABEL_TYPES,
    assert_agreement,
    encode_labels,
    get_estimates,
    make_dense_problem,
    print_row,
    print_worst_row,
    time_call,
)

import leastwise as lw


def time_ols(x, y, **options):
    return time_call(lambda: get_estimates(lw.ols(x, y, **options)), 5, 1.5)


def time_statsmodels(x, y, cov_type, **cov_kwds):
    import statsmodels.api as sm

    model = partial(sm.OLS, y, sm.add_constant(x), hasconst=True)
    return time_call(lambda: get_statsmodels_estimates(model().fit("qr", cov_type, cov_kwds)), 1)


def draw_clusters(row_count, *cluster_counts):
    rng = np.random.default_rng(0)
    return [rng.integers(0, count, row_count) for count in cluster_counts]


def benchmark_hc2():
    def compare_shape(row_count, column_count):
        x, y = make_dense_problem(row_count, column_count)
        timing = time_ols(x, y, se="HC2")
        return f"{row_count:,} × {column_count}", timing, time_polars_ds(x, y, timing.result, "hc2")

    shapes = [(1_000_000, 50), (2_000_000, 10), (50_000, 300)]
    print_worst_row("OLS with HC2", "polars-ds", (compare_shape(*shape) for shape in shapes), speedup=3)


def benchmark_default_comparisons():
    """The defaults that need HC2: row weights, and the summary's comparison with classical errors."""
    x, y = make_dense_problem(1_000_000, 17)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    default, classical = (time_ols(x, y, weights=weights, se=se) for se in (None, "classical"))
    print_row("Weighted OLS, 1,000,000 × 17, default errors", default, "our classical errors", classical)
    print_row("OLS and its summary, 1,000,000 × 17", time_call(lambda: str(lw.ols(x, y))), "our fit", time_ols(x, y))


def benchmark_clustered():
    """Time CR1 against statsmodels, and CR2, which statsmodels lacks, against CR1."""
    x, y = make_dense_problem(1_000_000, 5)
    workload, (codes,), comparisons = "OLS, 1,000,000 × 5, 1,000 clusters", draw_clusters(len(y), 1000), []
    for label_type in LABEL_TYPES:
        labels = encode_labels(codes, label_type)
        comparisons.append((label_type, *(time_ols(x, y, cluster=labels, se=se) for se in ("CR2", "CR1"))))
    cr1, peer_timing = comparisons[0][2], time_statsmodels(x, y, "cluster", groups=codes)
    assert_agreement(cr1.result, peer_timing.result)
    print_row(f"{workload}, CR1", cr1, "statsmodels", peer_timing, speedup=5)
    print_worst_row(f"{workload}, CR2", "our CR1", comparisons, max_ratio=2)


def benchmark_cluster_sizes():
    def compare_shape(row_count, column_count, cluster_count):
        x, y = make_dense_problem(row_count, column_count)
        timings = (time_ols(x, y, cluster=draw_clusters(row_count, cluster_count), se=se) for se in ("CR2", "CR1"))
        return f"{row_count:,} × {column_count}, {cluster_count:,} clusters", *timings

    shapes = [(1_000_000, 17, 20), (1_000_000, 17, 20_000), (1_000_000, 17, 200_000), (200_000, 100, 4000)]
    print_worst_row("OLS with CR2", "our CR1", (compare_shape(*shape) for shape in shapes), max_ratio=2)


def benchmark_two_way():
    x, y = make_dense_problem(1_000_000, 5)
    workload, codes = "OLS, 1,000,000 × 5, 1,000 × 50 clusters", draw_clusters(len(y), 1000, 50)
    cr1, cr2, default = (time_ols(x, y, cluster=codes, se=se) for se in ("CR1", "CR2", None))
    peer_timing = time_statsmodels(x, y, "cluster", groups=np.column_stack(codes))
    assert_agreement(cr1.result, peer_timing.result)
    print_row(f"{workload}, CR1", cr1, "statsmodels", peer_timing)
    print_row(f"{workload}, CR2", cr2, "our CR1", cr1)
    print_row(f"{workload}, default errors", default, "our CR1", cr1)


def benchmark_hac():
    """statsmodels has no cosine estimator, so only Newey-West's standard errors can be required to agree."""
    x, y = make_dense_problem(1_000_000, 5)
    peer_timing = time_statsmodels(x, y, "HAC", maxlags=30, use_correction=True)
    newey_west = time_ols(x, y, se="HAC", lags=30)
    assert_agreement(newey_west.result, peer_timing.result)
    print_row("OLS, 1,000,000 × 5, Newey-West with 30 lags", newey_west, "statsmodels", peer_timing)
    print_row("OLS, 1,000,000 × 5, cosine HAC", time_ols(x, y, se="HAC"), "statsmodels (Newey-West)", peer_timing)


CASES = (
    benchmark_hc2,
    benchmark_default_comparisons,
    benchmark_clustered,
    benchmark_cluster_sizes,
    benchmark_two_way,
    benchmark_hac,
)
