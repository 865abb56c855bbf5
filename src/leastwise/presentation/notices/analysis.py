"""Templates for the notices of `analysis`. Those of columns, remedies and reasons are clauses, not sentences."""

from collections.abc import Callable, Sequence

from leastwise.data.placeholders import get_display_name
from leastwise.errors import format_list
from leastwise.formatting import format_count, format_number, format_p_clause, format_percent
from leastwise.presentation.phrases import join_names


def _format_pooling(levels: Sequence[str], min_count: int, into: str | None) -> str:
    subject = format_list(levels) if len(levels) <= 3 else format_count(len(levels), "level")
    return f"{subject} with under {min_count:,} rows pooled {"as 'other'" if into is None else f'with {into!r}'}"


def _format_leak(target: str, other_columns: Sequence[str]) -> str:
    opening = f"with {', '.join(other_columns)}" if other_columns else "alone"
    advice = "If it is computed from the target, or known only afterwards, run again and ignore it"
    return f"{opening} it all but gives {target}. {advice}"


def _format_scale(scale: str, target: str) -> str:
    names = {"sqrt": f"the square root of {target}", "log": f"the log of {target}", "gaussian": "least squares"}
    return names.get(scale, "a log link" if scale in ("poisson", "tweedie") else "a logit link")


def _format_screened_terms(terms: Sequence[Sequence[str]]) -> str:
    pairs, nuggets = ([" × ".join(term) for term in terms if len(term) == size] for size in (2, 1))
    parts = [f"the interaction{'s' * (len(pairs) > 1)} {join_names(pairs, 3)}"] if pairs else []
    return ", and ".join([*parts, f"an effect for each value of {join_names(nuggets)}"] if nuggets else parts)


def _format_error_change(before: float, after: float, is_categorical: bool) -> str:
    change = f"from {format_number(before, 3)} to {format_number(after, 3)}"
    return f"leave-one-out {'log loss' if is_categorical else 'RMSE'} falls {change}"


def _format_no_gain(before: float, after: float, is_categorical: bool) -> str:
    verdict = "not clearly better"
    if after > 1.02 * before:
        verdict = f"{'far' if after > 2 * before else format_percent(after / before - 1, 2)} worse"
    return f"leave-one-out {'log loss' if is_categorical else 'RMSE'} is {verdict}"


def _format_groups(groups: Sequence[str]) -> str:
    return " and ".join(map(get_display_name, groups))


def _format_p_value_changes(p_values: Sequence[tuple[str, float, float]]) -> str:
    return join_names(
        [f"{name} ({format_p_clause(old)}, now {format_p_clause(new)})" for name, old, new in p_values], 3
    )


TEMPLATES: dict[str, str | Callable[..., str]] = {
    # Why a column is excluded
    "column_type_unsupported": "neither numbers, dates nor text",
    "column_constant": "constant",
    "column_empty": "empty",
    "column_row_number": "a row number",
    "column_identifier": "an identifier",
    "column_mixed_types": "numbers mixed with words, such as {examples:list}",
    "column_formatted_text": "amounts or dates stored as text, in the form {pattern!r}; lw.read parses those of a file",
    "column_numeric_text": "numbers stored as text",
    "column_free_text": "free text",
    "column_high_cardinality": "{level_count:,} levels, most of them rare",
    "column_mostly_missing": "{fraction:percent 2} missing",
    "column_single_row": "constant except in one row",
    "column_redundant_except_one_row": "it adds only one row to the other features",
    # How a column is used
    "column_groups": "labels rows that belong together, so it is used as the groups",
    "column_order": lambda groups: (
        f"never repeats in the rows{f' of each {groups}' if groups else ''}, so it is used as their order"
    ),
    "column_trend": "a date, used as a trend in days",
    "column_factor": "its numbers are labels, so it is used as a factor",
    "column_pooled": _format_pooling,
    "column_imputed": "{missing_count:#gap} filled with the mean, and marked by a term",
    "column_imputed_once": "1 gap filled with the mean",
    "column_missing_level": "{missing_count:#gap} given a level",
    "column_leak": _format_leak,
    # Remedies
    "remedy_firth": "Firth's correction",
    "remedy_penalty": "a penalty",
    "remedy_shrinkage": lambda curves: (
        "shrunken effects" + (f", with curves in {join_names(curves, 4)}" if curves else "")
    ),
    "remedy_scale": _format_scale,
    "remedy_screened_terms": _format_screened_terms,
    "remedy_unit_levels": lambda groups: f"a shrunken level for each {_format_groups(groups)}",
    "remedy_clustered_errors": lambda clusters: f"errors clustered by {_format_groups(clusters)}",
    "remedy_hac_errors": "HAC errors, which allow for autocorrelation",
    "remedy_robust_errors": "prediction intervals that follow the spread",
    # Why a remedy is accepted or rejected
    "reason_wide_data": "{coefficient_count:,} coefficients are too many for {row_count:,} rows",
    "reason_separation": "some classes are separated perfectly",
    "reason_lower_error": _format_error_change,
    "reason_no_lower_error": _format_no_gain,
    "reason_plain_model_better": "on held-out rows, the plain model's RMSE is {reduction:percent 2} lower",
    "reason_unstable_plain_model": "the features are too many, or overlap too much, for unpenalised coefficients",
    "reason_noisy_plain_model": "unpenalised coefficients would follow the noise, or a few extreme values",
    "reason_all_rows": "the plain model cannot use every row, column and level without a penalty",
    "reason_grouped_rows": lambda groups: f"rows that share {_format_groups(groups)} may be alike",
    "reason_ordered_rows": "neighbouring rows may be alike",
    "reason_heteroscedasticity": "the spread of the errors varies",
    # On the recommended fit
    "predicts_per_group": "The model predicts for each {column}, so a saved model would hold the labels of {column}.",
    # Conclusions that differ between the baseline and the findings
    "conclusion_significance_lost": lambda p_values: f"No longer clear: {_format_p_value_changes(p_values)}.",
    "conclusion_significance_gained": lambda p_values: f"Clear only now: {_format_p_value_changes(p_values)}.",
    "conclusion_sign_changed": lambda features: f"The association of {join_names(features)} changes sign.",
    # Limitations
    "duplicate_rows_dropped": lambda row_count, columns: (
        f"Left out {format_count(row_count, 'row')} that repeat an earlier row in {join_names(columns, 3)}, to count "
        "each case once. Check how the table was joined or sampled."
    ),
    "sentinel_value": (
        "{value} in {column} lies far from its other values, and was used as a number. If it stands for “unknown”, "
        "replace it with blanks and run the analysis again."
    ),
    "limitation_rare_class": "The class {label!r} has only {row_count:#row}, too few to learn much of it.",
    "limitation_undercoverage": "Only {coverage:percent 2} of held-out rows fell inside their 95% prediction interval.",
    "limitation_unstable_rmse": "A few rows decide the RMSE. Half of all misses are under {median_error:brief 2}.",
    "limitation_overfitted_search": ("On held-out rows, the plain model predicted better than the recommended one."),
    "limitation_forest_better": (
        "A random forest predicts much better, so this model misses structure that is in the data."
    ),
}
