"""Templates for the notices of quantile and robust fits."""

TEMPLATES = {
    "transformed_location": (
        "Coefficients and errors are on the scale of {response}; predictions are transformed back to {predicted}, "
        "and are not its mean."
    ),
    "quantile_not_unique": "Other coefficients fit equally well. These give the lowest predictions, on average.",
    "quantile_ties": (
        "Many responses equal their fitted quantile, as with counts or rounded values. The coefficients then move in "
        "steps, and the standard errors, which assume a continuous response, are only a rough guide."
    ),
    "quantile_few_tail_rows": (
        "The data has about {row_count:brief} rows beyond this quantile for {column_count:#coefficient}, so the "
        "standard errors may be too small. Add rows, or choose a quantile nearer the median."
    ),
    "robust_exact_fit": (
        "The fit passes exactly through {share:percent} of the rows and ignores the others, so the robust scale is "
        "zero and there are no standard errors. If the response is discrete or mostly zero, use another model."
    ),
    "robust_not_unique": (
        "The rows that are fitted exactly do not determine every coefficient, so other coefficients fit equally well."
    ),
    "robust_few_rows": (
        "With the weight of {row_count:#row} for {column_count:#coefficient}, outliers are hard to identify and the "
        "standard errors may be too small."
    ),
}
