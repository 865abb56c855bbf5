"""Goodness-of-fit statistics from sums of squares, by R's conventions."""

from math import log, nan, pi

from leastwise.design.dataset import Dataset
from leastwise.design.variables import NumericVariable
from leastwise.models.core.response_transform import get_predicted_name, get_response_transform
from leastwise.models.core.spec import ModelSpec
from leastwise.notices import Notice


def compute_fit_statistics(
    dataset: Dataset, rss: float, tss: float, weight_sum: float, rank: float, weight_type: str | None = None
) -> dict[str, float]:
    """`rank` includes the intercept, and may be an effective number of coefficients.

    The scale of sampling weights is arbitrary, so for that `weight_type` sigma is at a mean weight of 1.
    """
    row_count = dataset.observation_count
    df, unexplained = row_count - rank, rss / tss if tss else nan
    sigma_scale = (row_count / weight_sum) ** 0.5 if weight_type == "sampling" else 1
    return {
        "n": row_count,
        "n_dropped": dataset.row_counts.dropped_count,
        "df_resid": df,
        "sigma": (rss / df) ** 0.5 * sigma_scale if df > 0 else nan,
        "r2": 1 - unexplained,
        "adjusted_r2": 1 - unexplained * (row_count - dataset.recipe.design.intercept) / df if df > 0 else nan,
        "mse": rss / weight_sum,
        "rmse": (rss / weight_sum) ** 0.5,
    }


def compute_normal_log_likelihood(rss: float, row_count: int, log_weight_sum: float) -> float:
    return (log_weight_sum - row_count * (log(2 * pi * rss / row_count) + 1)) / 2 if rss else nan


def compute_information_criteria(log_likelihood: float, parameter_count: float, row_count: int) -> dict[str, float]:
    deviance = -2 * log_likelihood
    return {
        "log_likelihood": log_likelihood,
        "aic": deviance + 2 * parameter_count,
        "bic": deviance + log(row_count) * parameter_count,
    }


def compute_normal_criteria(dataset: Dataset, rss: float, log_weight_sum: float, rank: float) -> dict[str, float]:
    """Return the log-likelihood, AIC and BIC of least squares, where sigma is a parameter besides the `rank`."""
    row_count, is_frequency = dataset.observation_count, dataset.recipe.weight_type == "frequency"
    log_likelihood = compute_normal_log_likelihood(rss, row_count, 0.0 if is_frequency else log_weight_sum)
    return compute_information_criteria(log_likelihood, rank + 1, row_count)


def list_response_notices(spec: ModelSpec, dataset: Dataset) -> list[Notice]:
    response = dataset.recipe.response
    if not isinstance(response, NumericVariable) or get_response_transform(response).is_identity:
        return []
    if not spec.family.has_additive_errors:
        return [Notice("response_not_back_transformed", {"response": response.label})]
    code = "transformed_location" if spec.is_robust else "transformed_response"
    return [Notice(code, {"response": response.label, "predicted": get_predicted_name(response)})]
