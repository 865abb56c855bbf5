"""Levene-type tests of heteroscedasticity along each feature, and a model of the residual scale."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from leastwise.design.variables import Factor
from leastwise.diagnostics.core.features import MAX_COMPARED_LEVELS, FeatureKey, compress_tails
from leastwise.diagnostics.core.projection import normalise_rows, orthonormalise_rows
from leastwise.diagnostics.core.residuals import Residuals, SampleFunction
from leastwise.diagnostics.core.thresholds import ONE_SIDED_Z
from leastwise.models.sample import RowSample

_MODELLING_LEVEL = 0.05
_BIN_COUNT = 5
_MAX_TESTS = 6

type _Labels = tuple[str | int, ...]


@dataclass(frozen=True)
class ScaleTest:
    """The change in the residual scale along one feature, or along the fitted values."""

    variable: FeatureKey
    p_value: float  # Bonferroni-adjusted
    ratio: float  # of the largest scale to the smallest
    upper_bound: float
    binning: str  # "levels", "quintiles" or "values"
    # The bins of the largest and smallest scale: level names, or ranks where -1 is the last. Empty for many levels.
    extreme_bins: _Labels


def run_scale_tests(residuals: Residuals) -> list[ScaleTest]:
    """Return the most significant tests, in order. They use sqrt(|deviation|), which has no heavy tail."""
    informative, deviations = residuals.informative, _compute_deviations(residuals)
    sqrt_deviations = np.sqrt(deviations)
    sqrt_deviations = np.minimum(sqrt_deviations, sqrt_deviations.mean() + 3.5 * sqrt_deviations.std())
    sqrt_deviations -= sqrt_deviations.mean()
    if not np.dot(sqrt_deviations, sqrt_deviations) > 1e-12 * len(sqrt_deviations):
        return []
    feature_values = residuals.feature_values if informative.all() else residuals.feature_values[:, informative]
    codes = {factor: residuals.sample.codes[factor.label][informative] for factor in residuals.features.factors}
    gains, counts = _compute_explained_squares(feature_values, list(codes.values()), sqrt_deviations)
    df = min(len(sqrt_deviations) - 1, residuals.projection.df + 1) - counts
    with np.errstate(divide="ignore", invalid="ignore"):
        statistics = gains / counts / (np.maximum(np.dot(sqrt_deviations, sqrt_deviations) - gains, 1e-12) / df)
    p_values = np.where((counts > 0) & (df > 1), special.fdtrc(counts, df, statistics), np.inf)
    variables: list[FeatureKey] = [*range(len(feature_values)), *range(len(feature_values)), *codes]
    test_count, tests = np.isfinite(p_values).sum(), dict[FeatureKey, ScaleTest]()
    for k in np.lexsort((-statistics, p_values))[:test_count]:
        if len(tests) == _MAX_TESTS or (len(tests) > 1 and test_count * p_values[k] > _MODELLING_LEVEL):
            break
        if (variable := variables[k]) in tests:
            continue
        bins, binning, labels = (
            (codes[variable], "levels", variable.levels)
            if isinstance(variable, Factor)
            else _assign_bins(feature_values[variable])
        )
        inflation, corrected_df = _compute_inflation(residuals, bins, sqrt_deviations, df[k])
        p_value = min(test_count * float(special.fdtrc(counts[k], corrected_df, statistics[k] / inflation)), 1.0)
        ratio, upper_bound, extremes = _compare_bins(bins, deviations, inflation)
        tests[variable] = ScaleTest(
            variable, p_value, ratio, upper_bound, binning, tuple(labels[index] for index in extremes)
        )
    return list(tests.values())


def _compute_deviations(residuals: Residuals) -> np.ndarray:
    """Return absolute deviations from the median. About the mean, skewed errors would show a spurious trend."""
    values = residuals.standardised
    return np.abs(values - np.median(values))


def _compute_explained_squares(
    feature_values: np.ndarray, factors: list[np.ndarray], sqrt_deviations: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the explained sum of squares and df of each linear trend, each quadratic trend and each factor."""
    trend = compress_tails(feature_values)
    trend -= trend.mean(axis=1, keepdims=True)
    quadratic, rows = trend * trend, len(sqrt_deviations)
    second = quadratic.sum(axis=1)
    third = np.einsum("ij,ij->i", quadratic, trend)
    fourth = np.einsum("ij,ij->i", quadratic, quadratic)
    varies = second > 1e-12 * rows
    second = np.where(varies, second, np.inf)
    trend_scores = np.dot(trend, sqrt_deviations)
    length = np.where(varies, fourth - third**2 / second - np.minimum(second, 4 * rows) ** 2 / rows, 0)
    has_quadratic = length > 1e-9 * fourth
    linear_gain = trend_scores**2 / second
    quadratic_scores = np.dot(quadratic, sqrt_deviations) - trend_scores * third / second
    quadratic_gain = linear_gain + quadratic_scores**2 / np.where(has_quadratic, length, np.inf)
    level_counts = [np.bincount(codes) for codes in factors]
    between = [
        np.sum(np.bincount(c, sqrt_deviations) ** 2 / np.maximum(n, 1))
        for c, n in zip(factors, level_counts, strict=True)
    ]
    counts = np.concatenate([varies, 2 * has_quadratic, [np.count_nonzero(n) - 1 for n in level_counts]])
    return np.concatenate([linear_gain, quadratic_gain, between]), counts


def _assign_bins(values: np.ndarray) -> tuple[np.ndarray, str, _Labels]:
    """Return each row's bin, the kind of binning and the bins' labels. Midranks keep tied values in one quintile."""
    _, inverse, counts = np.unique(values.astype(np.float32), return_inverse=True, return_counts=True)
    if len(counts) <= _BIN_COUNT:
        return inverse, "values", (*range(len(counts) - 1), -1)
    midranks = (np.cumsum(counts) - counts / 2) / len(values)
    quintiles = _BIN_COUNT // 2 + np.round((midranks - 0.5) * _BIN_COUNT).astype(np.intp)
    return quintiles[inverse], "quintiles", tuple(range(_BIN_COUNT))


def _compute_inflation(
    residuals: Residuals, bins: np.ndarray, sqrt_deviations: np.ndarray, df: float
) -> tuple[float, float]:
    dependence, informative = residuals.dependence, residuals.informative
    if not (dependence.groupings or dependence.time_index):
        return 1.0, df
    means = (np.bincount(bins, sqrt_deviations) / np.maximum(np.bincount(bins), 1))[bins]
    pattern, before = np.zeros((2, len(informative)))
    pattern[informative], before[informative] = means, sqrt_deviations
    basis = orthonormalise_rows(normalise_rows(pattern[None]))
    return dependence.compute_inflation(basis, before, before - pattern, df) if len(basis) else (1.0, df)


def _compare_bins(bins: np.ndarray, deviations: np.ndarray, inflation: float) -> tuple[float, float, list[int]]:
    """Return the shrunken ratio of the largest mean deviation to the smallest, its upper bound, and those bins."""
    counts = np.bincount(bins)
    means = np.bincount(bins, deviations) / np.maximum(counts, 1)
    used = np.flatnonzero(counts)
    relative = means[used] / deviations.mean()
    relative_variance = (
        np.sum((deviations - means[bins]) ** 2) / np.mean(means[bins] ** 2) / max(len(deviations) - len(used), 1)
    )
    variances = relative_variance * inflation / counts[used]
    if len(used) > MAX_COMPARED_LEVELS:
        # The extremes of many levels are mostly sampling error, so compare their 10th and 90th percentiles.
        excess = max(np.average((relative - 1) ** 2 - variances, weights=counts[used]), 0)
        error = np.average(variances, weights=counts[used]) * (2 / len(used)) ** 0.5
        ratio, upper_bound = np.exp(2 * 1.28 * np.sqrt(np.log1p([excess, excess + ONE_SIDED_Z * error])))
        return float(ratio), float(upper_bound), []
    logs = np.log(np.maximum(relative, 1e-3))
    logs *= np.maximum(1 - variances / np.maximum(logs**2, 1e-300), 0)
    low, high = np.lexsort((relative, logs))[[0, -1]]
    error = (variances[low] + variances[high]) ** 0.5
    ratio, upper_bound = np.exp(logs[high] - logs[low] + np.array([0, ONE_SIDED_Z * error]))
    return float(ratio), float(upper_bound), used[[high, low]].tolist()


def fit_scale_model(residuals: Residuals, tests: list[ScaleTest]) -> SampleFunction | None:
    """Return the residual scale of any rows relative to the sample's, or None if no test suggests that it varies."""
    variables = [test.variable for test in tests if test.p_value < _MODELLING_LEVEL]
    if not variables:
        return None
    features, sample, informative = residuals.features, residuals.sample, residuals.informative
    indices = [variable for variable in variables if isinstance(variable, int)]

    def build_regressors(feature_values: np.ndarray) -> np.ndarray:
        bounded = compress_tails(feature_values[indices])
        return np.concatenate(
            [np.ones((1, feature_values.shape[1])), np.clip(feature_values[indices], -6, 6), bounded, bounded**2]
        )

    x, deviations = build_regressors(residuals.feature_values)[:, informative], np.abs(residuals.standardised)
    inverse = np.linalg.pinv(np.dot(x, x.T), 1e-8, hermitian=True)
    coef = np.dot(inverse, np.dot(x, np.log(deviations + 0.02 * deviations.mean())))
    for _ in range(4):  # scoring steps of a gamma regression, capped so that outliers do not explain themselves
        coef += np.dot(inverse, np.dot(x, np.minimum(deviations * np.exp(-np.dot(coef, x)), 4) - 1))
    deviations = deviations * np.exp(-np.dot(coef, x))
    levels = {}
    for factor in (variable for variable in variables if isinstance(variable, Factor)):
        codes, count = sample.codes[factor.label][informative], len(factor.levels)
        levels[factor.label] = (np.bincount(codes, deviations, count) + 1) / (np.bincount(codes, minlength=count) + 1)
        deviations = deviations / levels[factor.label][codes]
    unit = np.sqrt(np.mean(deviations**2))

    def compute_scale(rows: RowSample) -> np.ndarray:
        scale = unit * np.exp(np.dot(coef, build_regressors(features.standardise_values(rows))).clip(-50, 50))
        return scale * np.prod([scales[rows.codes[label]] for label, scales in levels.items()], axis=0)

    return compute_scale
