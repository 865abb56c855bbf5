"""Term selection: best-subset search at its limit of 40 terms, and forward selection by cross-validation."""

from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
from harness import assert_agreement, encode_labels, make_dense_problem, print_row, time_call
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import LinearRegression

import leastwise as lw


def benchmark_best() -> None:
    """No peer searches 2^40 subsets, so the reference is one fit of the selected subset."""
    x, y = make_dense_problem(100_000, 40)
    timing = time_call(lambda: lw.select(x, y, method="best"))
    design = sm.add_constant(x[:, [int(name[1:]) - 1 for name in timing.result.chosen]])
    peer_timing = time_call(lambda: sm.OLS(y, design).fit().params)
    assert_agreement(list(timing.result.coef.values()), peer_timing.result)
    print_row("Best subset by BIC, 100,000 × 40", timing, "statsmodels, one fit of the winner", peer_timing)


def benchmark_forward() -> None:
    x, y = make_dense_problem(5_000, 30)
    timing = time_call(lambda: lw.select(x, y, method="forward", criterion="cv", cv=5, max_terms=5))
    selector = SequentialFeatureSelector(LinearRegression(), n_features_to_select=5, cv=5)
    peer_timing = time_call(lambda: np.flatnonzero(selector.fit(x, y).get_support()))
    assert_agreement([int(name[1:]) - 1 for name in timing.result.chosen], peer_timing.result)
    print_row("Forward selection of 5, 5 folds, 5,000 × 30", timing, "scikit-learn", peer_timing, speedup=2)


def benchmark_factor() -> None:
    """The reference is our own fit of all the candidates."""
    x, y = make_dense_problem(50_000, 5)
    codes = np.random.default_rng(0).integers(0, 2000, len(y))
    data = pd.DataFrame(x).add_prefix("x").assign(g=encode_labels(codes, "text"), y=y + np.sin(codes))
    timing, reference = (time_call(partial(model, "y ~ .", data), 1) for model in (lw.select, lw.ols))
    print_row("Forward selection, 50,000 rows, 2,000 levels", timing, "`ols` on every term", reference)


CASES = (benchmark_best, benchmark_forward, benchmark_factor)
