"""Templates for the notices on how the findings of an analysis were tested."""

from collections.abc import Callable

from leastwise.presentation.phrases import join_names

TEMPLATES: dict[str, str | Callable[..., str]] = {
    "findings_too_few_rows": "There are too few rows for so many features, so their effects cannot be tested.",
    "findings_sample": "The findings are tested on a random sample of {row_count:#row}.",
    "findings_complete_cases": lambda features, row_count: (
        f"{f'The effects of {join_names(features, 3)}' if features else 'The effects'} rest on the {row_count:,} rows "
        "without gaps in the related features."
    ),
    "findings_sorted_rows": (
        "The rows seem sorted by something that tracks the target, so the findings ignore their order. If it is an "
        "order in time, add the time as a column."
    ),
    "caution_naive_better": "Repeating the latest value forecast better than the model did. Prefer that for now.",
    "alert_no_forecast_skill": (
        "Over {horizon:#time step}, the forecasts of {target} were no better than its past average. Do not rely on "
        "them that far ahead."
    ),
    "findings_imputation": "For the findings, some gaps were predicted from the other features.",
    "findings_row_order": (
        "Neighbouring rows are alike, so the findings treat the rows as a time series. If the table is only sorted, "
        "shuffle it and run again."
    ),
    "findings_joint_effect": lambda features: (
        f"{join_names(features, 10)} matter together, but overlap too much to tell which of them does. "
        "Do not drop them all."
    ),
    "findings_few_groups": lambda features, group_count: (
        f"Only {group_count} groups inform the tests of {join_names(features)}, so a real effect may be missed."
    ),
}
