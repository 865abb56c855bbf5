"""The lasso: cross-validated on tall data, and a whole path on wide data."""

import numpy as np
from harness import assert_agreement, make_dense_problem, print_worst_row, run_isolated_peer, time_call
from isolated_peers import time_celer_path
from sklearn.linear_model import LassoCV
from sklearn.model_selection import KFold

import leastwise as lw


def compare_cross_validated(row_count, column_count):
    x, y = make_dense_problem(row_count, column_count)
    timing = time_call(lambda: lw.lasso(x, y, standardize=False), max_seconds=0.5)
    splits = list(KFold(10, shuffle=True, random_state=0).split(x))
    fit = lw.lasso(x, y, standardize=False, cv=splits)  # the errors are comparable only on the same folds
    peer = LassoCV(alphas=fit.curve.alphas, cv=splits, precompute=True, n_jobs=2)
    peer_timing = time_call(lambda: peer.fit(x, y), 1)
    assert_agreement(fit.curve.errors, peer.mse_path_.mean(axis=1), rtol=1e-3)
    return f"{row_count:,} × {column_count}", timing, peer_timing


def compare_wide_path(row_count, column_count, order):
    x, y = make_dense_problem(row_count, column_count, nonzero_count=30)
    x, y = np.asarray(x - x.mean(axis=0), order=order), y - y.mean()  # celer requires centred, column-major data
    timing = time_call(lambda: lw.path(x, y, standardize=False), max_seconds=0.6)
    alphas, coefs = timing.result.alphas, timing.result.coefs
    peer_timing = run_isolated_peer(time_celer_path, np.asfortranarray(x), y, alphas)

    def compute_objective(coefficients):
        return ((y - coefficients @ x.T) ** 2).mean(axis=1) / 2 + alphas * np.abs(coefficients).sum(axis=1)

    if peer_timing:
        assert_agreement(compute_objective(coefs), compute_objective(peer_timing.result), rtol=1e-4)
    scores = (y - coefs @ x.T) @ x / len(y) / alphas[:, None]
    kkt_violations = np.where(coefs == 0, np.abs(scores) - 1, np.abs(scores - np.sign(coefs)))
    assert kkt_violations.max() < 1e-6
    return f"{row_count:,} × {column_count:,}", timing, peer_timing


def benchmark_cross_validated():
    comparisons = (compare_cross_validated(*shape) for shape in ((200_000, 100), (500_000, 20), (50_000, 200)))
    print_worst_row("Lasso, 10 folds × 100 alphas", "scikit-learn", comparisons, speedup=25)


def benchmark_wide_path():
    comparisons = (compare_wide_path(*shape) for shape in ((500, 20_000, "F"), (200, 30_000, "C"), (800, 8000, "C")))
    print_worst_row("Lasso path, 100 alphas", "celer", comparisons, speedup=6)


CASES = (benchmark_cross_validated, benchmark_wide_path)
