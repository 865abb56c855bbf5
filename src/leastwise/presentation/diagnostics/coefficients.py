"""The sentences on the coefficients: their standard errors, collinearity, attenuation and influential rows."""

from collections.abc import Sequence

from leastwise.formatting import format_percent, format_short
from leastwise.presentation.diagnostics.residuals import VIOLATIONS
from leastwise.presentation.phrases import format_rows, join_names
from leastwise.presentation.sentence_templates import Templates


def format_shift(shift: float) -> str:
    return format_short(shift, 2) if shift < 1000 else "over 1,000"


def _format_standard_error_bias(term: str, ratio: float, includes_outliers: bool) -> str:
    bias = f"{format_short(max(ratio, 1 / ratio), 2)} times too {'small' if ratio > 1 else 'large'}"
    return f"The standard error of {term} is about {bias}{', with those rows included' * includes_outliers}."


def _format_high_inflation(feature: str, partners: Sequence[str], inflation: float, others: Sequence[str]) -> str:
    also_inflated = f" Also inflated: {join_names(others)}." if others else ""
    return (
        f"{feature} overlaps {join_names(partners)}: only {format_percent(1 / inflation, 2)} of its variation is its "
        f"own, so its standard error is {format_short(inflation**0.5, 2)} times what it would be alone, and its "
        f"coefficient is unstable.{also_inflated} Predictions for similar rows are not affected."
    )


TEMPLATES: Templates = {
    "standard_errors_agree": "Even so, the standard errors are within 10% of robust ones.",
    "standard_error_biased": _format_standard_error_bias,
    "standard_errors_doubtful": "The standard errors may be too small.",
    "standard_errors_too_small": "The standard errors are probably too small.",
    # Collinearity
    "single_feature": "With fewer than two features, none can repeat another.",
    "too_many_columns": "Inflation is computed only with more rows than columns, and at most {max_columns:,} columns.",
    "low_inflation": (
        "Each feature has enough variation of its own: the largest variance inflation is {inflation:brief}."
    ),
    "high_inflation": _format_high_inflation,
    "aliased_feature": (
        "{feature} exactly repeats {partners:names}, so the data cannot say which of them matters, and "
        "one coefficient is left out. Predictions for similar rows are not affected."
    ),
    "collinear_features": "Read the coefficients of {features:names} together: the data hardly tells them apart.",
    # Fixed features
    "attenuation_possible": (
        "Residuals cannot show whether the features were measured with error. If one was, its coefficient is too "
        "close to zero: by at least 10% if a tenth of its variance is noise."
    ),
    "see_errors_in_variables": "See lw.errors_in_variables.",
    "see_instruments": (
        "Nor can they show a feature that is correlated with the error, as when it shares an omitted cause with the "
        "response. For such a feature x, lw.ols takes an instrument z: y ~ others | x ~ z."
    ),
    "example_reliability": "If you know a feature's reliability, put it in place of this example.",
    # Influence
    "influence_multinomial": (
        "Influence is not measured for three or more classes. Fit one class against the rest to see it."
    ),
    "influence_high_dimensional": (
        "With so many columns for its rows, every row is influential. See the stability in lw.explain."
    ),
    "surrogate_fit_failed": "Influence is measured on a plain fit of the same terms, which this data does not allow.",
    "influence_zero_residuals": "The features give the response exactly, so there are no residuals to examine.",
    "too_few_rows_to_delete": "There are too few rows beyond the number of coefficients to leave any out.",
    "no_influential_rows": "No row pulls on the fit.",
    "small_shift": (
        "Leaving out the most influential rows moves no coefficient by more than {shift:brief 2} standard errors."
    ),
    "refit_failed": "Much rests on {rows:rows}: the others alone cannot be fitted.",
    "coefficient_shift": lambda rows, term, estimate, without, shift: (
        f"Without {format_rows(rows)}, the coefficient of {term} goes from {format_short(estimate)} to "
        f"{format_short(without)}, which is {format_shift(shift)} standard errors."
    ),
    "leverage_only": "That comes of unusual features: the response there is not clearly wrong.",
    "power_law": "On logarithmic scales no row stands out.",
    "shift_explained": lambda violation: f"That could come of {VIOLATIONS[violation]}, so fix that first.",
    "outliers": "The other rows predict nothing like it. Look for a recording error, and leave out only what is wrong.",
    "other_violation": lambda violation: f"If they are sound, fix {VIOLATIONS[violation]} instead.",
    "singleton_levels": "Some levels have one row, which alone sets their coefficient.",
    "unit_leverage": "The coefficient of {terms:names} rests wholly on {rows:rows}, which no other row can confirm.",
}
