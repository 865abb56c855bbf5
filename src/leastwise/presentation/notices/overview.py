"""Templates for the alerts and cautions of a report. They address a client, and each says what to do."""

from collections.abc import Callable, Sequence

from leastwise.presentation.phrases import join_names


def _format_leak(columns: Sequence[str], target: str) -> str:
    verb, subject, pronoun = ("gives", "it is", "it") if len(columns) == 1 else ("give", "they are", "them")
    return (
        f"Do not use this model yet: {join_names(columns)} all but {verb} away {target}. If {subject} calculated "
        f"from {target}, or known only afterwards, leave {pronoun} out and run the analysis again."
    )


def _format_linearity(features: Sequence[str]) -> str:
    subject = f" in {join_names(features, 3)}" if features else ""
    return (
        f"The model misses a curve or a combination{subject}, so it is off for some cases. Refit with the remedy "
        "under Checks before predicting."
    )


def _format_collinearity(feature: str, partners: Sequence[str]) -> str:
    others = join_names(partners, 3) or "other features"
    return f"{feature} moves closely with {others}. Read them together, and do not credit one of them alone."


TEMPLATES: dict[str, str | Callable[..., str]] = {
    "alert_leak": _format_leak,
    "alert_no_skill": (
        "These columns do not predict {target} usefully. Do not use this model for single cases; look for other "
        "information first."
    ),
    "caution_linearity": _format_linearity,
    "caution_missed_pattern": lambda features: (
        f"The pattern in {join_names(features, 3)} is more complex than its chart. Read the chart as an average, and "
        "check it for any subgroup that you act on."
    ),
    "caution_independence": (
        "The rows are not independent, so the ranges here are too narrow. Refit with the remedy under Checks before "
        "relying on a small effect."
    ),
    "caution_equal_variance": (
        "Some cases are predicted much less precisely than others. Refit with the remedy under Checks before quoting "
        "a range for one case."
    ),
    "caution_fixed_features": (
        "Errors of measurement distort the effects. Refit with the remedy under Checks before quoting their size."
    ),
    "caution_distribution": (
        "The values are not spread as the model assumes, so its ranges can mislead. Refit with the remedy under Checks "
        "before quoting one."
    ),
    "caution_collinearity": _format_collinearity,
    "caution_influence": lambda features: (
        f"A few unusual rows sway the result for {join_names(features, 3)}. Verify those rows, listed under Checks, "
        "before quoting it."
    ),
    "caution_unparsed_numbers": lambda columns: (
        f"The model leaves out {join_names(columns, 3)}, where text stands in place of numbers or dates, so it may "
        "miss a main driver. Convert that text or blank it, and run the analysis again."
    ),
    "caution_dropped_rows": (
        "{fraction:percent 2} of the rows could not be used, mostly for missing values. Check that they resemble the "
        "rest before applying the results to them."
    ),
    "caution_few_rows": (
        "With only {row_count:#row}, every figure is rough. Confirm it on more data before a costly decision."
    ),
    "caution_weak_model": (
        "Most of the variation is unexplained. Use the model to compare groups of cases, not to judge a single one."
    ),
    "caution_untested": "There are too few rows to tell which of so many features matter. Add rows, or drop features.",
    "caution_rare_class": "“{label}” has only {row_count:#row}. Collect more before relying on predictions of it.",
    "caution_undercoverage": (
        "The 95% prediction ranges held only {coverage:percent 2} of new cases. Allow a wider margin when you plan."
    ),
    "caution_large_errors": (
        "A few cases are missed by far more than the rest; half of all misses are under {median_error:brief 2}. "
        "Review extreme cases by hand."
    ),
    "caution_forest_better": (
        "A more complex model (a random forest) predicts clearly better. Use one if accuracy matters more than "
        "explanation."
    ),
}
