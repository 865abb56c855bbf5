"""Templates for the notices of the models."""

from leastwise.presentation.sentence_templates import Templates


def _describe_singular_fit(terms: tuple[tuple[str, int], ...]) -> str:
    findings = {0: "{} has a variance of zero", 2: "the effects in {} are perfectly correlated"}
    clauses = (findings.get(size, "one effect in {} follows from the others").format(term) for term, size in terms)
    return (
        f"At the best fit, {', and '.join(clauses)}. This is common when groups are few or differ little. "
        "The fit is valid, and a simpler random term would give much the same."
    )


TEMPLATES: Templates = {
    "transformed_response": "Coefficients and errors are on the scale of {response}; predictions are the mean of "
    "{predicted}.",
    "response_not_back_transformed": "Predictions are the mean of {response}, on that scale. A link models the mean "
    "of the response itself, without a transform.",
    "aliased_column": "{column} is an exact combination of {partners:list}, so it has no coefficient of its own (NaN).",
    "constant_column": "{column} is constant in the rows used, so it has no coefficient of its own (NaN).",
    "more_aliased_columns": "Also without a coefficient, for the same kind of reason: {columns:list}.",
    "constant_response": "The response is constant, so there is nothing to explain: R² and the tests do not exist.",
    "perfect_fit": "The fit is perfect to within rounding, so the standard errors are zero and there are no tests.",
    "no_intercept": "Without an intercept R² and F are measured from zero, not from the mean, which flatters them.",
    "few_clusters": "With only {count} clusters the standard errors are rough, and tend to be too small. "
    "se='CR2' allows for that.",
    "undefined_clustered_errors": "There is no clustered standard error for {columns:list}: each depends on a single "
    "cluster, or its variance came out negative.",
    "undefined_robust_errors": "There is no {kind} standard error for {columns:list}: each depends on a row that it "
    "fits exactly.",
    "understated_clustered_errors": "The {kind} standard error is too small for {columns:list}: each depends on a "
    "single cluster, whose own variation it omits. Do not rely on the test or interval; se='CR2' reports none.",
    "understated_robust_errors": "The {kind} standard error is too small for {columns:list}: each depends on a row "
    "that it fits exactly. Do not rely on the test or interval; se='HC2' reports none.",
    "dominant_weights": "A few rows have almost all the weight (an effective sample of {effective_count:brief 2}), so "
    "the standard errors can be far too small. Cap the weights or, if they are precisions, say so with weight_type.",
    "rare_class": "The class {level!r} has only {rows:#row} for {coefficients:#coefficient}, so the effects tend to "
    "be too large and the tests are rough. {remedy} reduces that bias.",
    "robust_errors_differ": "Robust (HC2) and classical standard errors disagree for {columns:list}, as they do when "
    "the error variance is not constant, so the tests and intervals shown are the robust ones. For robust errors "
    "in terms() too, pass se='HC2'.",
    "classical_errors_doubtful": "The errors shown are classical, and robust ones disagree for {columns:list}. "
    "To use those, refit with se='HC2'.",
    "ratio_out_of_range": "A ratio or limit of 0 or inf is beyond the range of floating-point numbers. Centre or "
    "rescale the features, as with scale(x), or read the coefficients in terms().",
    "firth_applied": "The class {level!r} has only {rows:#row} for {coefficients:#coefficient}, so Firth's correction "
    "is applied to remove the bias of maximum likelihood. firth=False turns it off.",
    "weights_read_as_frequencies": "The weights are integers, so they are read as frequencies: {rows:#row} count as "
    "{total:,}. For survey weights, pass weight_type='sampling'.",
    "unit_root": "The errors cannot be told from a random walk. The slopes are valid, but the intercept and the level "
    "of a prediction are not identified.",
    "singleton_groups": "Every group has one row, so there is no correlation to estimate. Check groups=.",
    "correlation_clipped": "The estimated correlation, {estimated:fixed 3}, is at or beyond what these groups allow, "
    "so {used:fixed 3} is used. The standard errors still hold; another corr= may suit better.",
    "ar1_row_order": "AR(1) takes each group's rows in the order given. If that is not their time order, pass order=.",
    "uneven_time_steps": "The steps in {order} are uneven, and AR(1) counts each as one. The standard errors still "
    "hold.",
    "order_unused": "The {corr} correlation does not depend on order=. For one that fades with time, use corr='ar1'.",
    "undefined_gee_errors": "There is no standard error for {columns:list}: each depends on a single group.",
    "uncorrected_gee_sandwich": "With only {groups} groups the plain sandwich is too small. Remove correction=None to "
    "correct it.",
    "few_levels": "With fewer than {limit} levels, the variance of {groups:list} is only roughly known.",
    "few_levels_for_slopes": "With {levels} levels the correlation in {term} is only roughly known, so the standard "
    "errors of terms that vary between groups can be too small. Remove correction=None to allow for that.",
    "coefficients_of_true_values": "The coefficients describe the features' true values. To predict from values as "
    "noisy as these, lw.ols is better.",
    "weak_signal": "Only {share:percent 2} of the noisy features' own variation is real, which so few rows can barely "
    "tell from none. The coefficients and their intervals are unreliable.",
    "overstated_measurement_error": "The stated noise alone would scatter the response more than it does scatter. It "
    "is probably overstated, and then the coefficients are corrected too far.",
    "excess_scatter": "The points scatter more than the errors allow, so these standard errors are too small. Use "
    "se='scatter'.",
    "large_x_errors": "The errors are large beside x's spread, so these standard errors are too small. Use "
    "se='scatter'.",
    "zero_coefficient_columns": "Constant in the rows used, and so given a coefficient of zero: {columns:list}.",
    "fewer_components": "Nothing is left to fit after {used:#component}, so that many are used, not {requested}.",
    "no_tests_after_reduction": "Dropping components biases the coefficients, so they have no standard errors or "
    "p-values.",
    "no_tests_after_dropping_discriminants": "Dropping discriminants biases the coefficients, so they have no "
    "standard errors or p-values.",
    "lda_assumptions": "Probabilities and standard errors assume normal features with the same covariance in every "
    "class.",
    "singular_fit": _describe_singular_fit,
}
