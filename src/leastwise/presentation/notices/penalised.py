"""Templates for the notices of penalised fits."""

from leastwise.formatting import format_count, format_fixed
from leastwise.presentation.sentence_templates import Templates


def _format_underfit(r2: float, ols_r2: float, is_selected: bool) -> str:
    remedy = "Held-out rows do not bear out the closer fit." if is_selected else "Leave alpha out to have it chosen."
    comparison = f"R² is {format_fixed(r2, 3)}, and plain OLS reaches {format_fixed(ols_r2, 3)}"
    return f"The penalty has cost much fit: {comparison}. {remedy}"


def _format_skipped_folds(count: int, is_categorical: bool) -> str:
    reason = "lack a class" if is_categorical else "have a mean response at which the link is not finite"
    return f"Cross-validation left out {format_count(count, 'fold')} whose training rows {reason}."


TEMPLATES: Templates = {
    "penalised_constant_columns": "Constant in the rows used, and so with a coefficient of zero: {columns:list}.",
    "penalised_constant_response": "The response is constant, so there is nothing to explain and R² does not exist.",
    "penalised_underfit": _format_underfit,
    "penalised_not_unique": (
        "Some columns are dependent to within rounding and alpha is too small to settle their shares, so other "
        "coefficients would fit as well. Use a larger alpha."
    ),
    "penalised_df_unavailable": (
        "The fit is too large for its effective degrees of freedom, and so adjusted R², to be computed."
    ),
    "penalised_uncentred_r2": "Without an intercept R² is measured from zero, not from the mean, which flatters it.",
    "penalised_folds_skipped": _format_skipped_folds,
    "penalised_all_zero": "No feature predicted held-out rows well enough to be kept, so every coefficient is zero.",
    "penalised_possible_separation": (
        "The held-out loss was still falling at the smallest alpha tried, as it does when the classes are "
        "separated. The size of the coefficients then reflects alpha, not the data."
    ),
}
