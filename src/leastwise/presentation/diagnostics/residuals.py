"""The sentences on linearity, equal variance and normality."""

from collections.abc import Sequence
from typing import Any

from leastwise.formatting import format_percent, format_short
from leastwise.presentation.diagnostics.distribution import format_family
from leastwise.presentation.phrases import capitalise_sentence, format_rows, format_small_percent, join_names
from leastwise.presentation.sentence_templates import Templates

VIOLATIONS = {
    "nonlinearity": "the missing curve or interaction",
    "heteroscedasticity": "the unequal variance",
    "heavy_tails": "the errors' long tails",
    "outliers": "the influential rows",
}
_TERM_KINDS = {
    "curve": "a curve in {}",
    "season": "a seasonal pattern in {}",
    "interaction": "an interaction of {}",
    "response": "a bend along the fitted values",
    "intercept": "an intercept",
}
_QUINTILES = ("lowest", "second", "middle", "fourth", "highest")
_VALUE_RANKS = ("lowest", "second lowest", "third lowest", "second highest", "highest")


def _add_adjustments(adjustments: Sequence[str], clause: str) -> str:
    """Return `clause` as a sentence that starts with the violations that were adjusted for, if any."""
    if not adjustments:
        return capitalise_sentence(clause)
    return f"Apart from {' and '.join(VIOLATIONS[name] for name in adjustments)}, {clause}"


def _describe_term(kind: str, features: Sequence[str]) -> str:
    return _TERM_KINDS[kind].format(join_names(features))


def _format_possible_term(kind: str, features: Sequence[str], share: float, rows: Sequence[int]) -> str:
    doubt = f"it is not clear without {format_rows(rows)}" if rows else "it could be chance"
    term = _describe_term(kind, features)
    return f"There is a hint of {term} ({format_small_percent(share)} of the residual variance), but {doubt}."


def _format_omitted_terms(
    terms: Sequence[tuple[str, Sequence[str], float]],
    has_minor_terms: bool,
    class_name: str | None,
    share: float,
    error_reduction: float | None,
    is_categorical: bool,
) -> str:
    # A curve in the fitted values overlaps the other terms, so beside it their shares would not add up.
    has_shares = len(terms) > 1 and all(kind != "response" for kind, _, _ in terms)
    phrases = [
        _describe_term(kind, features) + f" ({format_percent(term_share, 2)})" * has_shares
        for kind, features, term_share in terms
    ]
    subject = f"For the class {class_name!r}, the" if class_name else "The"
    total = "With lesser patterns, that" if has_shares and has_minor_terms else "That"
    consequence = f"the {'probabilities' if is_categorical else 'fitted means'} are off in a pattern"
    if error_reduction is not None:
        consequence = f"fixing it would cut the typical error by {format_percent(error_reduction, 2)}"
    return (
        f"{subject} model lacks {join_names(phrases, 3)}. "
        f"{total} is {format_percent(share, 2)} of the residual variance, so {consequence}."
    )


def _format_heteroscedasticity(
    adjustments: Sequence[str],
    feature: str | None,
    ratio: float,
    binning: str,
    extreme_bins: Sequence[Any],
    is_significant: bool,
) -> str:
    name, factor = feature or "the fitted values", format_short(ratio, 2)
    if not extreme_bins:
        clause = f"the spread of the residuals differs by a factor of about {factor} among the levels of {name}"
    elif binning == "levels":
        clause = (
            f"the residuals spread {factor} times as widely where {name} is {extreme_bins[0]!r} as {extreme_bins[1]!r}"
        )
    else:
        largest, smallest = (
            f"in the {_QUINTILES[rank]} fifth" if binning == "quintiles" else f"at the {_VALUE_RANKS[rank]} value"
            for rank in extreme_bins
        )
        clause = f"the residuals spread {factor} times as widely {largest} of {name} as {smallest}"
    return _add_adjustments(adjustments, clause + ("." if is_significant else ", but that could be chance."))


def _format_distribution(predicate: str, is_adjusted: bool) -> str:
    return f"The residuals {predicate}{' once the other patterns in them are allowed for' * is_adjusted}."


TEMPLATES: Templates = {
    "zero_residuals": "The fit is perfect, so there are no residuals to examine.",
    "too_few_residual_df": (
        "There are too few rows beyond the number of coefficients for the residuals to show anything."
    ),
    "negligible_residuals": "The features give the response almost exactly, so there is no noise to examine.",
    "negligible_adjusted_residuals": lambda adjustments: _add_adjustments(
        adjustments, "nothing is left of the residuals. Fix that, and check again."
    ),
    # Linearity
    "too_few_rows_for_terms": "There are too few rows to try another term.",
    "no_candidate_terms": (
        "The model can already take every shape that was tried, so there is no curve or interaction to add."
    ),
    "linear": "No curve or interaction matters: the best would explain {share:small_percent} of the residual variance.",
    "linearity_low_power": "No curve or interaction shows, but there are too few rows to rule one out.",
    "possible_term": _format_possible_term,
    "omitted_terms": _format_omitted_terms,
    # Equal variance
    "variance_set_by_family": lambda family, is_categorical: (
        "The variance of a class outcome follows from its probability, so there is nothing to assume."
        if is_categorical
        else f"The variance of a {format_family(family)} response follows from its mean. See overdispersion."
    ),
    "variance_follows_family": lambda family: (
        f"These residuals allow for the variance that the {format_family(family)} family gives each mean."
    ),
    "no_scale_contrast": "Neither the features nor the sizes of the residuals vary enough to compare.",
    "homoscedastic": lambda adjustments, ratio: _add_adjustments(
        adjustments, f"the spread of the residuals is even: it changes by a factor of {format_short(ratio, 2)} at most."
    ),
    "heteroscedasticity_low_power": lambda adjustments: _add_adjustments(
        adjustments, "no change in the spread shows, but there are too few rows to rule one out."
    ),
    "heteroscedastic": _format_heteroscedasticity,
    "heteroscedastic_features": lambda features: (
        f"The spread changes along {join_names(features) or 'the fitted values'}."
    ),
    "intervals_ignore_variance": (
        "Prediction intervals are too narrow where the spread is wide, and too wide elsewhere."
    ),
    "only_intervals_follow_variance": "Prediction intervals follow spread=, but the standard errors do not.",
    # Normality
    "no_error_term": lambda family, is_categorical: (
        "A class outcome has no error term, so nothing is assumed to be normal."
        if is_categorical
        else f"A GLM of the {format_family(family)} family has no error term. See distribution."
    ),
    "too_few_rows_for_normality": "There are too few rows to judge the shape of the errors.",
    "normal": lambda is_adjusted: _format_distribution("are close to normal", is_adjusted),
    "normal_without_outliers": "The residuals look normal apart from {rows:rows}.",
    "normality_low_power": "No clear departure from normal shows, but there are too few rows to be sure.",
    "skewed": lambda skewness, is_adjusted: _format_distribution(
        f"are skewed to the {'right' if skewness > 0 else 'left'} (skewness {format_short(skewness, 2)})", is_adjusted
    ),
    "non_normal_tails": lambda excess_kurtosis, is_adjusted: _format_distribution(
        f"have heavy tails (excess kurtosis {format_short(excess_kurtosis, 2)})"
        if excess_kurtosis > 0
        else "have short tails or fall in clumps",
        is_adjusted,
    ),
    "tail_shares": (
        "A 95% prediction interval should miss 2.5% of rows on each side, but {above:percent 2} fall above it and "
        "{below:percent 2} below."
    ),
    "inference_approximate": "With so few rows, tests and intervals for the coefficients are rough too.",
    "inference_asymptotic": "With this many rows, tests and intervals for the coefficients still hold.",
    "binary_response": "The response has only two values, which suits logistic regression.",
    "use_robust_fit": "The MM estimator gives extreme rows little weight, without leaving any out.",
    "use_median_fit": "Quantile regression models the median instead of the mean, and assumes no shape.",
    "use_residual_quantiles": (
        "The residuals' own quantiles, added to a fitted value, give an interval that holds. If the formula "
        "transforms the response, add them on that scale and then transform back."
    ),
}
