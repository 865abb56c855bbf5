"""Poisson regression with its default robust standard errors, and small GLMs."""

from functools import partial

import numpy as np
import pandas as pd
from harness import (
    assert_agreement,
    get_estimates,
    make_dense_problem,
    print_worst_row,
    time_call,
    time_fastest_logistic_solver,
)

import leastwise as lw


def compare_poisson_fits(row_count, column_count):
    from sklearn.linear_model import PoissonRegressor

    x, signal = make_dense_problem(row_count, column_count)
    y = np.random.default_rng(1).poisson(np.exp(signal / signal.std() / 2)).astype(float)
    timing = time_call(lambda: get_estimates(lw.fit_glm(x, y, family="poisson")))
    build_estimator = partial(PoissonRegressor, alpha=0)
    peer_timing = time_fastest_logistic_solver(build_estimator, ("newton-cholesky",), x, y, timing.result[0])
    return f"{row_count:,} × {column_count}", timing, peer_timing


def benchmark_poisson():
    comparisons = (compare_poisson_fits(*shape) for shape in [(500_000, 50), (2_000_000, 10), (50_000, 300)])
    print_worst_row("Poisson with HC2 errors", "scikit-learn (no errors)", comparisons, speedup=3.5)


def benchmark_small():
    """statsmodels has no HC2 for a GLM, so its Poisson fit has the cheaper HC0."""
    import statsmodels.api as sm

    (x, signal), rng = make_dense_problem(100, 3), np.random.default_rng(1)
    mean, formula, design = np.exp(signal / signal.std() / 2), "y ~ a + b + c", sm.add_constant(x)
    models = {
        "binomial": (rng.binomial(1, mean / (1 + mean)), sm.families.Binomial(), "nonrobust"),
        "poisson": (rng.poisson(mean), sm.families.Poisson(), "HC0"),
        "gamma": (rng.gamma(2, mean), sm.families.Gamma(sm.families.links.Log()), "nonrobust"),
    }

    def compare_fits(name, by_formula):
        y, family, cov_type = models[name]
        data = pd.DataFrame(x, columns=list("abc")).assign(y=y)
        build_peer = partial(sm.GLM.from_formula, formula, data) if by_formula else partial(sm.GLM, y, design)

        def fit_peer():
            result = build_peer(family=family).fit(cov_type=cov_type)
            return result.params, result.bse

        arguments = (formula, data) if by_formula else (x, y)
        timing = time_call(lambda: get_estimates(lw.fit_glm(*arguments, family=name)), 100)
        peer_timing = time_call(fit_peer, 100)
        assert_agreement(timing.result[0], peer_timing.result[0], rtol=1e-3)
        return name, timing, peer_timing

    for by_formula in (True, False):
        workload = f"GLM {'by formula' if by_formula else 'on arrays'}, 100 × 3"
        print_worst_row(workload, "statsmodels", (compare_fits(name, by_formula) for name in models), speedup=1)


CASES = (benchmark_poisson, benchmark_small)
