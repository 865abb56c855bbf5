"""The scikit-learn adapters against the estimators that they replace, at equal accuracy and at the default `tol`."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse
import sklearn.linear_model
from harness import assert_agreement, make_dense_problem, print_row, print_worst_row, time_call
from threadpoolctl import threadpool_limits

import leastwise.sklearn

ESTIMATORS = {
    "LinearRegression": {},
    "Ridge": {},
    "Lasso": {"alpha": 0.01},
    "RidgeCV": {},
    "LassoCV": {},
    "LogisticRegression": {},
}
MIN_LARGE_ROWS = 10_000


def find_peer_options(name, x, y, weights, expected):
    """Return the options with the largest `tol` at which scikit-learn gives the `expected` coefficients."""
    for exponent in (4, 6, 7, 8, 9, 10, 12):
        options = {"tol": 10.0**-exponent, "max_iter": 100_000} if exponent > 4 else {}
        peer = getattr(sklearn.linear_model, name)(**ESTIMATORS[name], **options).fit(x, y, weights)
        if np.abs(peer.coef_ - expected).max() <= 1e-5 * np.abs(expected).max():
            break
    # L-BFGS also stops on a fixed relative change in the loss, so it may not reach that accuracy at any `tol`.
    assert_agreement(peer.coef_ + np.abs(expected).max() * 2, expected + np.abs(expected).max() * 2, rtol=1e-3)
    return options


def compare_estimators(shape, x, y, names=ESTIMATORS, weights=None, labels=None):
    repeats, speedup = (50, 1) if len(y) < MIN_LARGE_ROWS else (3, 2)
    time_briefly, predictions = partial(time_call, repeats=repeats, max_seconds=0.3, delay=0.1), []
    labels = y + np.random.default_rng(0).logistic(size=len(y)) > 0 if labels is None else labels
    for name in names:
        target = labels if name.startswith("Logistic") else y
        estimator, peer = (
            getattr(module, name)(**ESTIMATORS[name]) for module in (leastwise.sklearn, sklearn.linear_model)
        )
        with warnings.catch_warnings(action="ignore"):
            timing, peer_timing = (time_briefly(partial(model.fit, x, target, weights)) for model in (estimator, peer))
            if options := find_peer_options(name, x, target, weights, estimator.coef_):
                print_row(f"`{name}`, {shape}", timing, "scikit-learn, default tol", peer_timing)
                peer_timing = time_briefly(partial(peer.set_params(**options).fit, x, target, weights))
        label = f"scikit-learn, tol={options['tol']:g}" if options else "scikit-learn"
        print_row(f"`{name}`, {shape}", timing, label, peer_timing, speedup=speedup)
        calls = (partial(model.predict, x) for model in (estimator, peer))
        predictions.append((f"`{name}`", *(time_briefly(call, delay=0) for call in calls)))
    print_worst_row(f"`predict`, {shape}", "scikit-learn", predictions, speedup=1)


def benchmark_small():
    compare_estimators("100 × 7", *make_dense_problem(100, 7))


def benchmark_medium():
    compare_estimators("10,000 × 20", *make_dense_problem(10_000, 20))


def benchmark_tall():
    compare_estimators("100,000 × 30", *make_dense_problem(100_000, 30))


def benchmark_wide():
    compare_estimators(
        "300 × 3,000", *make_dense_problem(300, 3000), [name for name in ESTIMATORS if name != "LassoCV"]
    )


def benchmark_mid_width():
    with threadpool_limits(1):  # scikit-learn's L-BFGS is several times slower with two BLAS thread pools
        compare_estimators("1,000 × 700", *make_dense_problem(1000, 700), ("LogisticRegression",))


def benchmark_multinomial():
    (x, y), rng = make_dense_problem(1800, 64), np.random.default_rng(0)
    labels = (x @ rng.normal(scale=0.4, size=(64, 10)) + rng.gumbel(size=(len(y), 10))).argmax(axis=1)
    with threadpool_limits(1):
        compare_estimators("1,800 × 64, 10 classes", x, y, ("LogisticRegression",), labels=labels)


def benchmark_weighted_frame():
    x, y = make_dense_problem(10_000, 20)
    frame, weights = pd.DataFrame(x).add_prefix("x"), np.random.default_rng(0).uniform(0.5, 2, len(y))
    compare_estimators("weighted frame, 10,000 × 20", frame, pd.Series(y), ("Ridge", "Lasso"), weights)


def make_sparse_problem(shape, density, storage):
    rng = np.random.default_rng(0)
    x = scipy.sparse.random_array(shape, density=density, format=storage, rng=rng) * 10
    return x, x @ (rng.standard_normal(shape[1]) * (rng.random(shape[1]) < 0.02)) + rng.standard_normal(shape[0])


def benchmark_sparse():
    x, y = make_sparse_problem((20_000, 20_000), 0.002, "csr")
    compare_estimators("sparse, 20,000 × 20,000", x, y, ("Ridge", "Lasso", "LogisticRegression"))


def benchmark_sparse_shapes():
    shapes = ((100_000, 200), 0.02, "csr"), ((100_000, 2000), 0.003, "csc"), ((2000, 30_000), 0.002, "csr")
    for shape, density, storage in shapes:
        label = f"{storage.upper()}, {shape[0]:,} × {shape[1]:,}"
        compare_estimators(label, *make_sparse_problem(shape, density, storage), ("Ridge", "Lasso"))


CASES = (
    benchmark_small,
    benchmark_medium,
    benchmark_weighted_frame,
    benchmark_tall,
    benchmark_wide,
    benchmark_mid_width,
    benchmark_multinomial,
    benchmark_sparse,
    benchmark_sparse_shapes,
)
