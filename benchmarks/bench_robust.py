"""Quantile and robust regression, with standard errors."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from harness import (
    Timing,
    assert_agreement,
    encode_labels,
    get_estimates,
    make_dense_problem,
    print_row,
    print_worst_row,
    time_call,
)

import leastwise as lw

SHAPES = ((200_000, 20), (500_000, 4), (30_000, 60))
SPEEDUPS = {lw.fit_quantile: 9, lw.fit_robust: 10}
LABELS = {lw.fit_quantile: ("Quantile", "statsmodels QuantReg"), lw.fit_robust: ("MM", "statsmodels RLM")}


def make_heavy_tailed_problem(row_count=200_000, column_count=20):
    x, y = make_dense_problem(row_count, column_count)
    return x, y + np.random.default_rng(1).standard_t(3, row_count)


def fit_peer(model, design, y):
    is_quantile = model is lw.fit_quantile
    result = (sm.QuantReg(y, design) if is_quantile else sm.RLM(y, design, sm.robust.norms.TukeyBiweight())).fit()
    return result.params, result.bse


def time_with_peer(model, arguments, design, y):
    """Return our timing and the peer's. On large data the peer takes seconds, so it runs once."""
    timing = time_call(lambda: get_estimates(model(*arguments)), max_seconds=0.5)
    start, result = time.perf_counter(), fit_peer(model, design, y)
    if (peer_timing := Timing(time.perf_counter() - start, result)).seconds < 0.5:
        peer_timing = time_call(lambda: fit_peer(model, design, y), max_seconds=0.5)
    # RLM has another scale estimate and QuantReg stops early, so they agree only to within the sampling error.
    assert_agreement(1 + (timing.result[0] - peer_timing.result[0]) / timing.result[1], np.ones(design.shape[1]), 0.5)
    return timing, peer_timing


def compare_on_arrays(model, shapes, **target):
    def compare_shape(row_count, column_count):
        x, y = make_heavy_tailed_problem(row_count, column_count)
        return f"{row_count:,} × {column_count}", *time_with_peer(model, (x, y), sm.add_constant(x), y)

    name, peer = LABELS[model]
    print_worst_row(f"{name} regression", peer, (compare_shape(*shape) for shape in shapes), **target)


def benchmark_quantile():
    compare_on_arrays(lw.fit_quantile, SHAPES, speedup=SPEEDUPS[lw.fit_quantile])


def benchmark_mm():
    compare_on_arrays(lw.fit_robust, SHAPES, speedup=SPEEDUPS[lw.fit_robust])


def benchmark_small():
    for model in LABELS:
        compare_on_arrays(model, ((100, 3), (2000, 5), (20_000, 5)))


def benchmark_factor():
    x, y = make_heavy_tailed_problem(50_000, 1)
    codes = np.random.default_rng(2).integers(0, 50, len(y))
    data = pd.DataFrame({"x": x[:, 0], "g": encode_labels(codes, "integers"), "y": y + np.sin(codes)})
    design = np.column_stack([np.ones(len(y)), x, codes[:, None] == np.arange(1, 50)])
    for model, (name, peer) in LABELS.items():
        timing, peer_timing = time_with_peer(model, ("y ~ x + C(g)", data), design, data["y"].to_numpy())
        print_row(f"{name} regression, 50,000 rows, 50 levels", timing, peer, peer_timing, speedup=SPEEDUPS[model])


def benchmark_file():
    x, y = make_heavy_tailed_problem()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "rows.parquet")
        pd.DataFrame(x).add_prefix("x").assign(y=y).to_parquet(path)
        for model in (lw.fit_quantile, lw.fit_robust):
            timing = time_call(lambda model=model: get_estimates(model("y ~ .", path)))
            in_memory = time_call(lambda model=model: get_estimates(model(x, y)))
            assert_agreement(timing.result, in_memory.result)
            print_row(f"`{model.__name__}`, 200,000 × 20 in Parquet", timing, "the same in memory", in_memory)


CASES = (benchmark_quantile, benchmark_mm, benchmark_small, benchmark_factor, benchmark_file)
