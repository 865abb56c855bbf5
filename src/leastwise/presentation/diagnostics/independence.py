"""The sentences on independence."""

from leastwise.data.placeholders import is_placeholder
from leastwise.design.syntax import quote_name
from leastwise.formatting import format_short
from leastwise.presentation.sentence_templates import Templates


def format_group(label: str) -> str:
    return "a group" if is_placeholder(label) else label


def format_lag_correlation(correlation: float) -> str:
    return f"lag-1 correlation {format_short(round(correlation, 4), 2)}"


def _format_order(order: str | None) -> str:
    return f"order of {order}" if order and not is_placeholder(order) else "order given"


def _format_intraclass_correlation(verdict: str, group: str, icc: float, design_effect: float, row_count: int) -> str:
    name = format_group(group)
    statistics = f"ICC {format_short(round(icc, 4), 2)}, design effect {format_short(design_effect)}"
    if verdict == "ok":
        return f"Rows that share {name} are hardly more alike than others ({statistics})."
    if verdict == "unclear":
        return f"There is too little to say whether rows that share {name} are alike ({statistics})."
    return (
        f"Rows that share {name} are alike ({statistics}): for estimating a mean, "
        f"the {row_count:,} rows are worth about {float(f'{row_count / design_effect:.2g}'):,.0f}."
    )


def _format_autocorrelation(verdict: str, order: str | None, correlation: float, row_limit: int | None) -> str:
    name = _format_order(order)
    statistic = format_lag_correlation(correlation) + (f", in the first {row_limit:,} rows" if row_limit else "")
    if verdict == "ok":
        return f"In the {name}, a residual says little about the next ({statistic})."
    if verdict == "unclear":
        return f"There is too little to say whether residuals follow one another in the {name} ({statistic})."
    return f"In the {name}, each residual {'echoes' if correlation > 0 else 'opposes'} the last ({statistic})."


TEMPLATES: Templates = {
    "no_groups_or_order": (
        "Nothing says which rows are related. If they come in groups (people, sites) or in time, "
        "pass that column as groups= or order= (--groups or --order)."
    ),
    "dependence_from_nonlinearity": "Related rows look alike, but the missing curve or interaction accounts for that.",
    "single_group": lambda group: f"All rows share one value of {format_group(group)}, so there is nothing to compare.",
    "singleton_groups": lambda group: (
        f"No two rows share a value of {format_group(group)}, so there is nothing to compare."
    ),
    "too_few_periods": lambda order: f"Too few rows follow one another in the {_format_order(order)}.",
    "intraclass_correlation": _format_intraclass_correlation,
    "autocorrelation": _format_autocorrelation,
    "autocorrelation_exceeds_hac": lambda order, correlation: (
        f"In the {_format_order(order)}, the residuals are too persistent for these HAC errors "
        f"({format_lag_correlation(correlation)})."
    ),
    "missing_random_slope": lambda slope, group: (
        f"But the slope of {slope} seems to differ among them, which makes its standard error too small: "
        f"try ({slope} | {quote_name(group)})."
    ),
    "use_gee_or_mixed": lambda group, has_mixed_model: (
        "GEE keeps the meaning of the coefficients, as averages over groups."
        + f" For effects within a group, add (1 | {quote_name(group)}) in lw.mixed with the same family."
        * (has_mixed_model and not is_placeholder(group))
    ),
    "confounded_by_group": lambda group, term, estimate, within: (
        f"The effects of {group} are correlated with {term}: its coefficient is {format_short(estimate)}, but "
        f"{format_short(within)} within each {group}. Absorbing {group} removes whatever is constant in a group."
    ),
    "cross_validation_optimistic": "The cross-validated error is too optimistic for new groups or later times.",
}
