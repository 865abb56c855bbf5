"""Templates for the notices of absorbed effects and instruments."""

from collections.abc import Sequence

from leastwise.errors import format_list
from leastwise.formatting import format_short
from leastwise.presentation.sentence_templates import Templates


def _format_weak_instruments(columns: Sequence[str], f: float, has_test: bool) -> str:
    problem = f"The instruments for {format_list(columns)} are weak (first-stage F = {format_short(f)})."
    if not has_test:
        return f"{problem} The usual p-values and intervals would mislead, so those terms have none."
    return (
        f"{problem} Its p-value and interval are widened to include Anderson-Rubin's, which allow for that: the "
        "interval may be unbounded. Standard errors understate the uncertainty."
    )


TEMPLATES: Templates = {
    "absorbed_columns": "The fixed effects of {factors:list} absorb {columns:list}: no coefficient can be estimated.",
    "aliased_within_effects": (
        "Given the fixed effects of {factors:list}, {column} is an exact combination of {partners:list}, so it has no "
        "coefficient of its own (NaN)."
    ),
    "singleton_levels": (
        "The fixed effects have {count:#level} of a single row. Such rows are fitted exactly, and do not affect the "
        "coefficients."
    ),
    "disconnected_effects": (
        "The absorbed factors are nested or disconnected, which makes {count:#effect} redundant. Effects can be "
        "compared only among connected levels, and other combinations of levels have no prediction."
    ),
    "zero_count_levels": (
        "The response is always zero in {count:#level} of the fixed effects. Their effects are minus infinity, and "
        "their rows do not affect the coefficients."
    ),
    "approximate_effect_leverage": (
        "There are too many fixed effects for exact leverages, so the small-sample correction of the standard errors "
        "is approximate."
    ),
    "weak_instruments": _format_weak_instruments,
    "moderate_instruments": (
        "With a first-stage F of {f:brief}, the t interval of {columns:list} can be slightly too narrow, so its "
        "p-value and interval are widened to include Anderson-Rubin's."
    ),
    "instruments_disagree": (
        "The instruments imply different coefficients (overidentification test, p = {p_value:brief}), so at least one "
        "may be invalid."
    ),
}
