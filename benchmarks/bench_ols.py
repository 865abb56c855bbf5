"""Least squares with standard errors."""

import tracemalloc
from itertools import chain

import numpy as np
import pandas as pd
import polars as pl
from harness import (
    LABEL_TYPES,
    assert_agreement,
    encode_labels,
    get_estimates,
    make_dense_problem,
    print_worst_row,
    run_isolated_peer,
    time_call,
)
from isolated_peers import time_glum_ols

import leastwise as lw

DENSE_SHAPES = ((1_000_000, 50), (2_000_000, 10), (100_000, 500))


def get_statsmodels_estimates(result):
    return np.asarray(result.params), np.asarray(result.bse)


def time_polars_ds(x, y, expected, std_err="se"):
    """Time its report, and require the `expected` coefficients and standard errors."""
    import polars_ds

    frame = pl.DataFrame(x).with_columns(y=y)
    query = polars_ds.lin_reg_report(*frame.columns[:-1], target="y", add_bias=True, std_err=std_err)
    timing = time_call(lambda: frame.select(query.alias("report")).unnest("report"))
    assert_agreement(expected, [np.roll(timing.result[:, index], 1) for index in (1, 2)])
    return timing


def benchmark_dense():
    floors, peers = [], []
    for row_count, column_count in DENSE_SHAPES:
        x, y = make_dense_problem(row_count, column_count)
        shape, timing = f"{row_count:,} × {column_count}", time_call(lambda x=x, y=y: get_estimates(lw.ols(x, y)), 9, 2)
        floors.append((shape, timing, time_call(lambda x=x: x.T @ x, 9, 2)))
        peers.append((shape, timing, time_polars_ds(x, y, timing.result)))
        tracemalloc.start()
        lw.ols(x, y)
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 4, "the fit copied X"
        tracemalloc.stop()
    print_worst_row("OLS", "`X.T @ X`", floors, max_ratio=1.1)
    print_worst_row("OLS", "polars-ds", peers, speedup=5)


def compare_small_fits(label_type):
    import statsmodels.formula.api as smf

    x, y = make_dense_problem(200, 2)
    labels = encode_labels(np.random.default_rng(0).integers(0, 4, 200), label_type)
    data = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "g": labels, "y": y})
    formula = "y ~ C(g) + a + b" if label_type == "integers" else "y ~ g + a + b"
    peer_timing = time_call(lambda: get_statsmodels_estimates(smf.ols(formula, data).fit()), 100)
    for library, frame in (("pandas", data), ("polars", pl.from_pandas(data))):
        timing = time_call(lambda frame=frame: get_estimates(lw.ols(formula, frame)), 300)
        assert_agreement(timing.result, peer_timing.result)
        yield f"{library}, {label_type}", timing, peer_timing


def benchmark_small_formula():
    comparisons = chain.from_iterable(map(compare_small_fits, LABEL_TYPES))
    print_worst_row("OLS by formula, 200 rows, one factor", "statsmodels", comparisons, speedup=5)


def benchmark_factors():
    """glum is timed once, on categories: its fastest input, which spares it the encoding of the labels."""
    rng = np.random.default_rng(0)
    x, y = make_dense_problem(1_000_000, 5)
    numbers, factor_codes = dict(zip("abcde", x.T, strict=True)), {}
    for factor, level_count in (("f", 1000), ("g", 50)):
        codes = factor_codes[factor] = rng.integers(0, level_count, len(y))
        y = y + rng.standard_normal(level_count)[codes]
    peer_timing, comparisons = run_isolated_peer(time_glum_ols, numbers, factor_codes, y), []
    for label_type in LABEL_TYPES:
        labels = {factor: encode_labels(codes, label_type) for factor, codes in factor_codes.items()}
        data = pd.DataFrame({**numbers, **labels, "y": y})
        timing = time_call(lambda data=data: get_estimates(lw.ols("y ~ a + b + c + d + e + C(f) + C(g)", data)))
        if peer_timing:  # text sorts its levels in another order
            assert_agreement(np.sort(timing.result[0][1:]), np.sort(peer_timing.result))
        comparisons.append((label_type, timing, peer_timing))
    print_worst_row("OLS, 1,000,000 rows, factors of 1,000 and 50 levels", "glum (no errors)", comparisons, speedup=2)


CASES = (benchmark_dense, benchmark_small_formula, benchmark_factors)
