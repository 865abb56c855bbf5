"""Logistic regression with standard errors."""

from functools import partial

import numpy as np
from harness import (
    assert_agreement,
    get_estimates,
    make_dense_problem,
    print_row,
    print_worst_row,
    run_isolated_peer,
    time_call,
    time_fastest_logistic_solver,
)
from isolated_peers import time_sklearnex_logistic

import leastwise as lw

WORKLOAD = "Logistic, 500,000 × 50"
SHAPES = ((500_000, 50), (2_000_000, 10), (50_000, 300))


def make_binary_problem(row_count=500_000, column_count=50):
    x, signal = make_dense_problem(row_count, column_count)
    return x, (signal + np.random.default_rng(1).logistic(size=row_count) > 0).astype(int)


def compare_with_scikit_learn(solver, row_count, column_count):
    from sklearn.linear_model import LogisticRegression

    x, y = make_binary_problem(row_count, column_count)
    timing = time_call(lambda: get_estimates(lw.logistic(x, y)))
    build_estimator = partial(LogisticRegression, alpha=0)
    peer_timing = time_fastest_logistic_solver(build_estimator, (solver,), x, y, timing.result[0])
    return f"{row_count:,} × {column_count}", timing, peer_timing


def benchmark_scikit_learn():
    for solver, speedup in (("newton-cholesky", 3.5), ("lbfgs", 0)):
        comparisons = (compare_with_scikit_learn(solver, *shape) for shape in SHAPES)
        print_worst_row("Logistic", f"scikit-learn's {solver} (no errors)", comparisons, speedup=speedup)


def benchmark_anova():
    x, y = make_binary_problem(1_000_000, 17)
    timing = time_call(lambda: lw.logistic(x, y))
    print_row("Logistic `anova()`, 1,000,000 × 17", time_call(timing.result.anova, 3), "the fit", timing)


def benchmark_sklearnex():
    x, y = make_binary_problem()
    timing = time_call(lambda: get_estimates(lw.logistic(x, y)))
    peer_timing = run_isolated_peer(time_sklearnex_logistic, x, y, timing.result[0])
    print_row(WORKLOAD, timing, "sklearnex (no errors)", peer_timing, speedup=2)


def benchmark_statsmodels():
    import statsmodels.api as sm

    def fit_peer():
        result = sm.Logit(y, design, check_rank=False).fit(disp=False)
        return result.params, result.bse

    x, y = make_binary_problem()
    design = sm.add_constant(x)
    timing, peer_timing = time_call(lambda: get_estimates(lw.logistic(x, y))), time_call(fit_peer, 1)
    assert_agreement(timing.result, peer_timing.result)
    print_row(WORKLOAD, timing, "statsmodels", peer_timing)


CASES = (benchmark_scikit_learn, benchmark_anova, benchmark_sklearnex, benchmark_statsmodels)
