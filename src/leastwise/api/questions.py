"""`estimate_means`, `estimate_contrasts`, `estimate_slopes` and `test_hypothesis`."""
# ruff: noqa: PT028  `test_hypothesis` is not a pytest function

from collections.abc import Mapping, Sequence
from math import isnan
from typing import Any

from leastwise.data.progress import show_progress
from leastwise.data.tables import Table
from leastwise.effects.marginal.options import Names, build_question, list_names, require_name
from leastwise.effects.marginal.questions import compute_contrasts, compute_means, compute_slopes
from leastwise.models.core.fit import FittedModel, require_fit
from leastwise.models.core.robust_view import list_classical_error_notices
from leastwise.models.estimands import EstimandTable
from leastwise.models.hypotheses import evaluate_hypotheses
lazy from leastwise.presentation.notices import format_notices


@show_progress("Estimating means")
def estimate_means(
    fit: FittedModel,
    feature: str | None = None,
    *,
    by: Names = None,
    at: Mapping[str, Any] | None = None,
    scale: str = "response",
    average: str = "rows",
    data: Any = None,
    level: float = 0.95,
) -> Table:
    """Estimate the mean prediction at each `level` of a feature, or without one the overall mean.

    The table ends in `estimate, std_error, df, p_value, conf_low, conf_high`. If a row lacks one of them, a `note`
    column says why; it also says if robust errors disagree with the classical ones shown. With three or more classes
    there is a row for each `class`.

    Args:
        fit: Any fit.
        feature: A factor or a column with two values; or any feature whose values are in `at`.
        by: Columns whose groups of rows are averaged separately.
        at: Values to set features to, such as `{"age": [30, 60]}`. Each combination gets its own rows.
        scale: `"response"` for the units of y, also after `log(y)`, or `"link"` for the linear predictor.
        average: `"rows"` averages over the training rows, with their weights. `"grid"` weights levels equally and
            sets numbers to their means, on the link scale.
        data: Other rows to average over. A loaded fit needs them for a nonlinear link.
        level: The confidence level of the intervals.
    """
    question = build_question("estimate_means", fit, level, by, at, scale, average, data)
    return _build_table(fit, compute_means(question, None if feature is None else require_name(feature), level))


@show_progress("Estimating contrasts")
def estimate_contrasts(
    fit: FittedModel,
    feature: str,
    *,
    comparison: str = "pairwise",
    measure: str = "difference",
    adjust: str | None = "auto",
    across: str | None = None,
    by: Names = None,
    at: Mapping[str, Any] | None = None,
    scale: str = "response",
    average: str = "rows",
    data: Any = None,
    level: float = 0.95,
) -> Table:
    """Compare the mean at each `level` of a feature with that at each earlier `reference`.

    The other options and the table are those of `estimate_means`.

    Args:
        comparison: `"pairwise"` for all pairs, or `"reference"` for each level against the first.
        measure: `"difference"`, or `"ratio"`, which is tested against 1.
        adjust: `"tukey"`, `"holm"` (with Bonferroni intervals) or `None`, within each group of `by` and `at`. By
            default it is Tukey's for all pairs, and otherwise Holm's.
        across: Another feature, for differences of differences (or ratios of ratios): each contrast at its
            `across_level` is compared with the same contrast at its first level, `across_reference`.
    """
    question = build_question("estimate_contrasts", fit, level, by, at, scale, average, data)
    name, other = require_name(feature), None if across is None else require_name(across)
    return _build_table(fit, compute_contrasts(question, name, level, comparison, measure, adjust, other))


@show_progress("Estimating slopes")
def estimate_slopes(
    fit: FittedModel,
    features: Names = None,
    *,
    by: Names = None,
    at: Mapping[str, Any] | None = None,
    scale: str = "response",
    average: str = "rows",
    data: Any = None,
    level: float = 0.95,
) -> Table:
    """Estimate the average derivative of the prediction in each `feature`, through every term that contains it.

    The other options and the table are those of `estimate_means`.

    Args:
        features: One numeric feature or several; by default all. The slope of a date is per day.
    """
    question = build_question("estimate_slopes", fit, level, by, at, scale, average, data)
    return _build_table(fit, compute_slopes(question, None if features is None else list_names(features), level))


def test_hypothesis(
    fit: FittedModel, hypothesis: str | Sequence[str], *, joint: bool = False, level: float = 0.95
) -> Table:
    """Test equations in the coefficients, with the fit's own standard errors and degrees of freedom.

    The table has `hypothesis, estimate, std_error, df, p_value, conf_low, conf_high`, where `estimate` is the left
    side minus the right. If a row lacks a number, a `note` column says why. Nonlinear equations use the delta method.

    Args:
        fit: A fit, also a loaded one.
        hypothesis: An equation such as `"a = 2 * b"`, or a list of them. Without `=`, the right side is 0. A name
            with signs goes in backticks.
        joint: Whether to test all equations together, in one row of `statistic, df, p_value, df_resid`. The
            statistic is F, or chi-squared where `df_resid` is infinite.
        level: The confidence level of the intervals.
    """
    require_fit(fit, "lw.test_hypothesis")
    return _build_table(fit, evaluate_hypotheses(fit, hypothesis, joint, level))


def _build_table(fit: FittedModel, result: EstimandTable) -> Table:
    error_notices, p_values = list_classical_error_notices(fit), result.columns["p_value"]
    notices = [row if isnan(p) else [*row, *error_notices] for row, p in zip(result.notices, p_values, strict=True)]
    notes = {"note": [" ".join(format_notices(row)) for row in notices]} if any(notices) else {}
    return fit.build_table({**result.labels, **notes, **result.columns})
