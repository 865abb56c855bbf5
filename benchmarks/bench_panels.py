"""Absorbed fixed effects with clustered standard errors."""

import numpy as np
import pandas as pd
from harness import assert_agreement, encode_labels, get_estimates, print_worst_row, run_isolated_peer, time_call
from isolated_peers import time_fereg

import leastwise as lw

FORMULA = "y ~ x1 + x2 | worker + firm + year"


def make_panel(move_probability, worker_count=200_000, firm_count=10_000, year_count=10, seed=0):
    """Return columns in which each worker changes firms with this probability each year."""
    rng = np.random.default_rng(seed)
    jobs = (rng.random((worker_count, year_count)) < move_probability).cumsum(axis=1)
    firm = np.take_along_axis(rng.integers(0, firm_count, (worker_count, year_count + 1)), jobs, axis=1).ravel()
    worker, year = np.divmod(np.arange(len(firm)), year_count)
    effects = rng.standard_normal(worker_count)[worker] + rng.standard_normal(firm_count)[firm] + year / 10
    x1, x2, errors = rng.standard_normal((3, len(firm)))
    x1 += effects / 2
    return {"worker": worker, "firm": firm, "year": year, "x1": x1, "x2": x2, "y": x1 - x2 + effects + errors}


def compare_with_peer(label, move_probability):
    comparisons = []
    for shape, label_type in (
        ("sorted", None),
        ("shuffled, integers", "integers"),
        ("shuffled, categories", "categories"),
    ):
        columns = make_panel(move_probability)
        if label_type:
            order = np.random.default_rng(1).permutation(len(columns["y"]))
            columns = {name: values[order] for name, values in columns.items()}
            columns |= {name: encode_labels(columns[name], label_type) for name in ("worker", "firm")}
        data = pd.DataFrame(columns)
        timing = time_call(lambda: get_estimates(lw.ols(FORMULA, data, cluster="worker", se="CR1")), 5)  # noqa: B023
        # pandas objects may not unpickle in another environment, so the peer is given the categories' codes.
        arrays = {name: (c.cat.codes if c.dtype == "category" else c).to_numpy() for name, c in data.items()}
        if peer_timing := run_isolated_peer(time_fereg, FORMULA, arrays, "worker"):
            assert_agreement(timing.result, peer_timing.result, 1e-3)
        comparisons.append((shape, timing, peer_timing))
    print_worst_row(f"Absorbed effects, 2,000,000 rows, {label}, CR1", "fereg", comparisons, speedup=2)


def benchmark_many_movers():
    compare_with_peer("many movers", 0.2)


def benchmark_few_movers():
    compare_with_peer("few movers", 0.01)


CASES = (benchmark_many_movers, benchmark_few_movers)
