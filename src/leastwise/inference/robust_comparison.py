"""Whether heteroscedasticity-robust (HC2) standard errors differ materially from classical ones."""

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.terms import Design
from leastwise.families.gaussian import Gaussian
from leastwise.inference.covariance import replace_covariance
from leastwise.inference.estimate import Estimate, compute_critical_value
from leastwise.inference.heteroscedastic import compute_leverage_meat
from leastwise.inference.scores import SandwichProblem, Scores, build_scores
from leastwise.solvers.arrays import compute_quadratic_forms
from leastwise.solvers.linear.basis import Basis
from leastwise.solvers.linear.cholesky import limit_blas_threads

_SIGNIFICANCE = 0.05
_LARGE_RATIO = 1.25  # between two standard errors, in either direction
_NOTICEABLE_RATIO = 1.1  # below it, a p-value that crosses the threshold was borderline anyway
_MIN_Z_FOR_SMALLER_ERROR = 2.58
_MAX_TERM_COLUMNS = 12  # among the many levels of a large factor, some would differ by chance
_MIN_DF = 4  # with fewer, the robust error depends on very few rows
_SCREEN_ROWS = 50_000
_SCREEN_MARGIN = 1.03  # for the sampling error of a ratio in those rows
_MAX_SAMPLE_VARIANCE_RATIO = 1.5


def compute_differing_estimate(dataset: Dataset, estimate: Estimate, bread: np.ndarray) -> Estimate | None:
    """Return a least-squares estimate with HC2 errors if `find_differing_columns` finds any column; otherwise None."""
    scores = build_scores(Gaussian(), estimate.basis, estimate.coef)
    columns = _list_compared_columns(dataset.recipe.design, estimate.basis)
    if not len(columns) or (
        not dataset.is_in_memory and _is_sample_homoscedastic(dataset, estimate, scores, bread, columns)
    ):
        return None
    assert estimate.covariance is not None
    dispersion = float(estimate.covariance[0, 0] / bread[0, 0])
    problem = SandwichProblem(dataset, scores, bread, estimate.basis, model_df=estimate.df, dispersion=dispersion)

    def apply_hc2(adjust_df: bool) -> Estimate:
        # Exact degrees of freedom would add p⁴ / 4 numbers to a model file.
        with limit_blas_threads(problem.rank):
            meat = compute_leverage_meat(problem, 1, adjust_df, max_exact_df_rows=0)[1]
            return replace_covariance(estimate, meat.build_covariance(problem), dispersion)

    ratios = apply_hc2(adjust_df=False).standard_errors[columns] / estimate.standard_errors[columns]
    if not ((ratios > _NOTICEABLE_RATIO) | (ratios < 1 / _NOTICEABLE_RATIO)).any():
        return None
    robust = apply_hc2(adjust_df=True)
    return robust if len(find_differing_columns(dataset.recipe.design, estimate, robust)) else None


def find_differing_columns(design: Design, classical: Estimate, robust: Estimate) -> np.ndarray:
    """Return the design columns whose two standard errors differ materially, or whose significance differs."""
    columns = _list_compared_columns(design, classical.basis)
    first, second = (
        {name: values[columns] for name, values in estimate.compute_coefficient_table().items()}
        for estimate in (classical, robust)
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        log_ratios = np.log(second["std_error"] / first["std_error"])
    changes_conclusion = (first["p_value"] < _SIGNIFICANCE) != (second["p_value"] < _SIGNIFICANCE)
    is_material = np.abs(log_ratios) > np.log(np.where(changes_conclusion, _NOTICEABLE_RATIO, _LARGE_RATIO))
    # Preferring an error that is smaller by chance would cost coverage. Its log has a variance of 1 / (2 df).
    is_credible = (log_ratios > 0) | (-log_ratios * np.sqrt(2 * second["df"]) > _MIN_Z_FOR_SMALLER_ERROR)
    return columns[(second["df"] >= _MIN_DF) & is_material & is_credible]


def _list_compared_columns(design: Design, basis: Basis) -> np.ndarray:
    columns = [column for span in design.spans if len(span) <= _MAX_TERM_COLUMNS for column in span]
    return np.intersect1d(np.array(columns, np.intp), basis.retained)


def _is_sample_homoscedastic(
    dataset: Dataset, estimate: Estimate, scores: Scores, bread: np.ndarray, columns: np.ndarray
) -> bool:
    """Whether a sample of a long stream is typical of it and shows no difference, so that no pass is needed.

    An atypical sample, such as the start of a sorted file, holds too much or too little of the information.
    """
    recipe, row_count = dataset.recipe, dataset.row_counts.used_count
    if recipe.weights or row_count < 4 * _SCREEN_ROWS:
        return False
    sample = recipe.row_filter.apply(dataset.source.preview_rows(_SCREEN_ROWS, recipe.columns).get_block())[0]
    if 2 * len(sample) < _SCREEN_ROWS:
        return False
    z, residuals, _ = scores(recipe.build_rows(sample))
    contrasts = estimate.basis.build_contrasts(columns)
    loadings, variances = contrasts @ bread, compute_quadratic_forms(contrasts, bread)
    information = compute_quadratic_forms(loadings, z.compute_gram().toarray())
    mean_square, errors = np.mean(residuals**2), estimate.standard_errors[columns]
    is_typical = _is_ratio_within(information / variances * row_count / len(sample), _NOTICEABLE_RATIO)
    if not (is_typical & _is_ratio_within(mean_square * variances / errors**2, _MAX_SAMPLE_VARIANCE_RATIO)).all():
        return False
    meat = compute_quadratic_forms(loadings, z.compute_gram(residuals**2).toarray())
    max_ratios = np.exp(np.abs(np.log(meat / (mean_square * information))) / 2) * _SCREEN_MARGIN
    critical_value = compute_critical_value(1 - _SIGNIFICANCE, estimate.df)
    is_borderline = _is_ratio_within(np.abs(estimate.design_coef[columns]) / errors / critical_value, max_ratios)
    return bool((max_ratios < np.where(is_borderline, _NOTICEABLE_RATIO, _LARGE_RATIO)).all())


def _is_ratio_within(ratios: np.ndarray, factor: float | np.ndarray) -> np.ndarray:
    return (ratios < factor) & (ratios > 1 / factor)
