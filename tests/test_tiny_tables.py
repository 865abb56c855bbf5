"""Fits of tiny and degenerate tables.

Each model states, in NumPy alone, a sufficient condition for its estimate to exist, and the equations that the estimate
satisfies. Where the condition holds the fit must succeed and satisfy them. Elsewhere it may raise LeastwiseError.
No fit or operation may raise another exception, emit a NumPy warning, or print NaN in a sentence.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

import numpy as np
import pytest
from scipy.linalg import eigh
from scipy.special import expit, softmax

import leastwise as lw

ROW_COUNTS = (3, 4, 5, 7, 12, 20)
TERMS = ("a", "a + b", "a * f", "0 + a", "a + I(a^2)")
RELIABILITY = 0.9


@dataclass(frozen=True)
class Case:
    terms: str
    data: dict[str, np.ndarray]

    @property
    def has_intercept(self):
        return not self.terms.startswith("0")

    @property
    def x(self):
        """The treatment-coded design matrix, shape (n, p). A factor with one level gives a zero column."""
        a, ones = self.data["a"], np.ones(len(self.data["a"]))
        dummies = list(build_indicators(self.data["f"]).T[1:]) or [0 * ones]
        columns = {
            "a": [ones, a],
            "a + b": [ones, a, self.data["b"]],
            "a * f": [ones, a, *dummies, *(a * dummy for dummy in dummies)],
            "0 + a": [a],
            "a + I(a^2)": [ones, a, a**2],
        }
        return np.column_stack(columns[self.terms])

    def drop_zero_weights(self):
        return Case(self.terms, {name: column[self.data["w"] > 0] for name, column in self.data.items()})


def make_table(row_count, rng):
    last_row_indicator, indices = np.eye(row_count)[-1], np.arange(row_count)

    def make_column():
        continuous = [rng.normal(size=row_count), rng.lognormal(0, 3, row_count)]
        return rng.choice([*continuous, rng.integers(0, 3, row_count), last_row_indicator, indices])

    a, b, f = make_column(), make_column(), rng.choice(list("pqr"), row_count, p=[0.6, 0.3, 0.1])
    y = rng.choice([make_column(), 2 * a + 1, a + rng.normal(size=row_count)])
    c = rng.choice([rng.integers(0, 2, row_count), rng.integers(0, 3, row_count), last_row_indicator])
    return {"y": y, "c": c, "a": a, "b": b, "f": f, "g": indices // 3, "t": indices, "w": indices % 3}


def build_indicators(labels):
    return (labels[:, None] == np.unique(labels)).astype(float)


def has_full_rank(*blocks):
    """Return whether the columns of `blocks` are linearly independent, with a condition number under 1e4."""
    matrix = np.column_stack(blocks)
    norms = np.linalg.norm(matrix, axis=0)
    return len(matrix) >= matrix.shape[1] and norms.all() and np.linalg.cond(matrix / norms) < 1e4


def compute_leverages(x):
    return np.diag(x @ np.linalg.pinv(x))


def has_robust_errors(x, y):
    """A sandwich estimator needs the rows with nonzero residuals to determine every coefficient."""
    residuals = y - x @ np.linalg.lstsq(x, y)[0]
    return has_full_rank(x[np.abs(residuals) > 1e-6 * np.abs(y).max()]) and compute_leverages(x).max() < 0.999


def center_within(labels, matrix):
    indicators = build_indicators(labels)
    centered = matrix - indicators @ (indicators.T @ matrix / indicators.sum(axis=0)[:, None])
    return np.where(np.abs(centered) < 1e-12, 0, centered)


def get_coefficients(fit):
    return np.array(list(fit.coef.values()))


def assert_close(actual, expected, tolerance=1e-6):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * max(np.abs(expected).max(), 1e-3))


def assert_gls_solution(fit, x, y, covariance):
    cholesky_factor = np.linalg.cholesky(covariance)
    expected = np.linalg.lstsq(np.linalg.solve(cholesky_factor, x), np.linalg.solve(cholesky_factor, y))[0]
    assert_close(get_coefficients(fit), expected)


def assert_kkt_conditions(fit, x, residuals, l1, l2):
    """Assert the elastic net's optimality conditions on the standardised columns of `x`, which has an intercept."""
    scales = x[:, 1:].std(axis=0)
    coefficients = get_coefficients(fit)[1:] * scales
    scores = (x[:, 1:] - x[:, 1:].mean(axis=0)).T @ residuals / len(x) / scales - l2 * coefficients
    assert_close(scores, np.where(coefficients == 0, np.clip(scores, -l1, l1), l1 * np.sign(coefficients)), 1e-5)
    assert abs(residuals.mean()) <= 1e-6 * np.abs(residuals).max()


def is_ols_defined(case):
    """Least squares needs independent columns, one residual degree of freedom, and a response that varies."""
    return has_full_rank(case.x) and len(case.x) > case.x.shape[1] and np.ptp(case.data["y"]) > 0


def check_weighted(fit, case):
    case = case.drop_zero_weights()
    assert_gls_solution(fit, case.x, case.data["y"], np.diag(1 / case.data["w"]))


def check_hc3(fit, case):
    x, y = case.x, np.log1p(np.abs(case.data["y"]))
    assert_gls_solution(fit, x, y, np.eye(len(y)))
    if has_robust_errors(x, y):
        inverse = np.linalg.pinv(x)
        deleted_residuals = (y - x @ inverse @ y) / (1 - compute_leverages(x))
        assert_close(list(fit.se.values()), np.linalg.norm(inverse * deleted_residuals, axis=1))


def check_hac(fit, case):
    x, y, (n, p) = case.x, case.data["y"], case.x.shape
    assert_gls_solution(fit, x, y, np.eye(n))
    if has_robust_errors(x, y):
        kernel = np.maximum(0, 1 - np.abs(np.subtract.outer(np.arange(n), np.arange(n))) / 2)
        influence = np.linalg.pinv(x) * (y - x @ np.linalg.lstsq(x, y)[0])
        assert_close(np.square(list(fit.se.values())), np.diag(influence @ kernel @ influence.T) * n / (n - p))


def has_valid_features(case):
    """A penalty needs no full rank: only that every column varies, and that a factor is not a row identifier."""
    is_identifier = "f" in case.terms and len(set(case.data["f"])) == len(case.x)
    return np.ptp(case.x[:, case.has_intercept :], axis=0).all() and not is_identifier


def is_lasso_defined(case):
    return has_valid_features(case) and np.ptp(case.data["y"]) > 0


def check_lasso(fit, case):
    residuals = case.data["y"] - case.x @ get_coefficients(fit)
    assert_close(fit.predict(case.data), case.data["y"] - residuals)
    if case.has_intercept and "f" not in case.terms:  # factors are penalised in another coding
        assert_kkt_conditions(fit, case.x, residuals, l1=fit.alpha, l2=0)


def is_firth_defined(case):
    """Firth's estimate is finite for every design of full rank, with or without separation."""
    return len(set(case.data["c"])) == 2 and has_full_rank(case.x) and len(case.x) > case.x.shape[1]


def check_firth(fit, case):
    x, y = case.x, build_indicators(case.data["c"])[:, 1]
    probabilities = expit(x @ get_coefficients(fit))
    leverages = compute_leverages(x * np.sqrt(probabilities * (1 - probabilities))[:, None])
    modified_score = x.T @ (y - probabilities + leverages * (0.5 - probabilities))
    assert np.abs(modified_score / np.linalg.norm(x, axis=0)).max() < 1e-6


def is_penalised_logistic_defined(case):
    return len(set(case.data["c"])) > 1 and has_valid_features(case)


def check_penalised_logistic(fit, case):
    residuals = build_indicators(case.data["c"]) - fit.probabilities(case.data)
    if case.has_intercept:
        assert np.abs(residuals.mean(axis=0)).max() < 1e-6  # the intercepts' scores are not penalised
        if residuals.shape[1] == 2 and "f" not in case.terms:
            assert_kkt_conditions(fit, case.x, residuals[:, 1], l1=0.05, l2=0.05)


def is_mixed_defined(case):
    """Both variances are identified if residual variation remains within groups and between them."""
    groups, x = case.data["g"], case.x
    within = center_within(groups, np.column_stack([x[:, case.has_intercept :], case.data["y"]]))
    return len(set(groups)) > 1 and has_full_rank(x) and has_full_rank(within)


def check_mixed(fit, case):
    indicators = build_indicators(case.data["g"])
    group_variance, residual_variance = fit.variance_components()["variance"]
    covariance = group_variance * indicators @ indicators.T + residual_variance * np.eye(len(indicators))
    assert_gls_solution(fit, case.x, case.data["y"], covariance)


def is_gee_defined(case):
    """The sandwich needs more groups than coefficients, and the working correlation needs residuals."""
    return len(set(case.data["g"])) > case.x.shape[1] and has_full_rank(case.x, case.data["y"])


def check_gee(fit, case):
    indicators, correlation = build_indicators(case.data["g"]), fit.stats["working_correlation"]
    covariance = correlation * indicators @ indicators.T + (1 - correlation) * np.eye(len(indicators))
    assert_gls_solution(fit, case.x, case.data["y"], covariance)


def is_lda_defined(case):
    """LDA needs two classes and a nonsingular pooled within-class covariance."""
    classes = case.data["c"]
    return case.has_intercept and len(set(classes)) > 1 and has_full_rank(center_within(classes, case.x[:, 1:]))


def check_lda(fit, case):
    x, indicators = case.x[:, 1:], build_indicators(case.data["c"])
    within, counts = center_within(case.data["c"], x), indicators.sum(axis=0)
    means = indicators.T @ x / counts[:, None]
    between = indicators @ means - x.mean(axis=0)
    _, directions = eigh(between.T @ between, within.T @ within / (len(x) - len(counts)))
    discriminants = directions[:, -len(fit.components()) :]  # cross-validation chooses their number
    distances = np.square((x[:, None] - means) @ discriminants).sum(axis=2)
    assert_close(fit.probabilities(case.data), softmax(np.log(counts) - distances / 2, axis=1))


def compute_corrected_gram(case):
    """Return X'X less the sum of squares that measurement error adds to the column `a`."""
    gram, index = case.x.T @ case.x, int(case.has_intercept)
    gram[index, index] -= (1 - RELIABILITY) * len(case.x) * case.data["a"].var()
    return gram


def is_errors_in_variables_defined(case):
    """The error must be additive, so `a` is in one term, and the corrected X'X must be positive definite."""
    if case.terms not in ("a", "a + b") or not is_ols_defined(case):
        return False
    norms = np.linalg.norm(case.x, axis=0)
    return np.linalg.eigvalsh(compute_corrected_gram(case) / np.outer(norms, norms)).min() > 1e-3


def check_errors_in_variables(fit, case):
    assert_close(get_coefficients(fit), np.linalg.solve(compute_corrected_gram(case), case.x.T @ case.data["y"]))


@dataclass(frozen=True)
class Model:
    function: Callable
    formula: str
    options: dict
    is_defined: Callable[[Case], bool]
    check_values: Callable[[lw.Fit, Case], None]


MODELS = {
    "weighted": Model(
        lw.ols, "y ~ {}", {"weights": "w"}, lambda case: is_ols_defined(case.drop_zero_weights()), check_weighted
    ),
    "hc3": Model(lw.ols, "log1p(abs(y)) ~ {}", {"se": "HC3"}, is_ols_defined, check_hc3),
    "hac": Model(lw.ols, "y ~ {}", {"se": "HAC", "lags": 1}, is_ols_defined, check_hac),
    "lasso": Model(lw.lasso, "y ~ {}", {}, is_lasso_defined, check_lasso),
    "firth": Model(lw.logistic, "c ~ {}", {"firth": True}, is_firth_defined, check_firth),
    "penalised_logistic": Model(
        lw.logistic, "c ~ {}", {"alpha": 0.1}, is_penalised_logistic_defined, check_penalised_logistic
    ),
    "mixed": Model(lw.mixed, "y ~ {} + (1 | g)", {}, is_mixed_defined, check_mixed),
    "gee": Model(lw.gee, "y ~ {}", {"groups": "g"}, is_gee_defined, check_gee),
    "lda": Model(lw.lda, "c ~ {}", {}, is_lda_defined, check_lda),
    "errors_in_variables": Model(
        lw.errors_in_variables,
        "y ~ {}",
        {"reliability": {"a": RELIABILITY}},
        is_errors_in_variables_defined,
        check_errors_in_variables,
    ),
}
CASES = [
    Case(terms, make_table(row_count, np.random.default_rng(seed)))
    for seed, (row_count, terms) in enumerate(product(ROW_COUNTS, TERMS))
]


def check_operations(fit, data):
    assert len(fit.predict(data)) == len(fit.rows()) == fit.stats["n"] == len(data["y"])
    for operation in (fit.anova, lambda: fit.intervals(data), lambda: fit.intervals(data, "confidence")):
        with suppress(lw.LeastwiseError):
            operation()
    text = f"{lw.check(fit, groups='g', order='t')} {lw.explain(fit)}"
    assert not re.search(r"\b(nan|inf)\b", text)


def check_case(model, case):
    is_defined = model.is_defined(case)
    try:
        fit = model.function(model.formula.format(case.terms), case.data, **model.options)
    except lw.LeastwiseError:
        if is_defined:
            raise
        return
    if is_defined:
        model.check_values(fit, case)
    check_operations(fit, case.drop_zero_weights().data if "weights" in model.options else case.data)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", MODELS)
def test_defined_fits_are_correct_and_others_fail_cleanly(name):
    model = MODELS[name]
    assert sum(map(model.is_defined, CASES)) >= 5
    for case in CASES:
        print(f"{case.terms}, {len(case.x)} rows")  # identifies the failing case in the captured output
        check_case(model, case)
