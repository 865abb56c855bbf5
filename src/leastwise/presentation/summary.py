"""A fit's summary, as a page and as plain data."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from leastwise.families.links import LOGIT
from leastwise.formatting import (
    format_count,
    format_fixed,
    format_number,
    format_p_value,
    format_percent,
)
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.robust_view import prefer_robust_errors
from leastwise.models.term_tests import compute_term_table
from leastwise.notices import Notice
from leastwise.presentation.estimators import format_title
from leastwise.presentation.json_values import to_json_records, to_json_value
from leastwise.presentation.labels import describe_covariance, format_formula
from leastwise.presentation.method import describe_details, describe_method
from leastwise.presentation.notices import format_notice, format_notices
from leastwise.presentation.page import Bullets, Element, Grid, Heading, KeyValues, Page, Paragraph
from leastwise.presentation.smooths import build_smooth_table, compute_smooth_columns, drop_basis_coefficients
from leastwise.presentation.statistics import format_statistics, format_test_result, get_displayed_statistics
lazy from leastwise.model_selection.growth import GrowthRanking
lazy from leastwise.models.nested import NestedTestResult

_MAX_TERMS_SHOWN = 60
_MAX_LOG_RATIO = 700
_OPTIONAL_COLUMNS = {
    "odds_ratio": ("Odds ratio", format_number),
    "classical_std_error": ("Classical SE", format_number),
    "classical_p_value": ("Classical p", format_p_value),
}


def build_summary_page(fit: FittedModel) -> Page:
    view = prefer_robust_errors(fit)
    stats, columns = get_displayed_statistics(view), _compute_summary_columns(view)
    leading_notices = () if view is fit else view.notices[:1]
    if view is not fit:
        classical = compute_term_table(fit)
        columns |= {"classical_std_error": classical["std_error"], "classical_p_value": classical["p_value"]}
    elements: list[Element] = [
        Heading(f"{format_title(fit)}: {format_formula(fit)}"),
        Paragraph(" · ".join([format_count(stats["n"], "row"), *describe_method(view)])),
        *map(Paragraph, format_notices(leading_notices)),
        *build_coefficient_table(drop_basis_coefficients(fit, columns)),
        *build_smooth_table(fit),
        KeyValues(format_statistics(fit, stats)),
        *_describe_f_test(stats, stats.get("f_df_resid", view.estimate.df)),
        *describe_details(fit),
    ]
    return Page([*elements, *build_notes_section(fit.notices)])


def build_notes_section(notices: Sequence[Notice]) -> list[Element]:
    return [Heading("Notes"), Bullets(format_notices(notices))] if notices else []


def build_coefficient_table(columns: Mapping[str, Any]) -> list[Element]:
    """Return the coefficient table, without the test columns if there are no errors. A long one omits zeros."""
    estimates = columns["estimate"]
    displayed = (
        np.arange(len(estimates))
        if len(estimates) <= _MAX_TERMS_SHOWN
        else np.flatnonzero(estimates)[:_MAX_TERMS_SHOWN]
    )
    layout: dict[str, tuple[str, Callable[[Any], str]]] = {
        "term": ("Term", str),
        "estimate": ("Estimate", format_number),
    }
    if not np.isnan(columns["std_error"]).all():
        df = columns["df"][~np.isnan(columns["df"])]
        layout |= {
            "std_error": ("Std. error", format_number),
            "statistic": ("z" if np.isinf(df).all() else "t", format_fixed),
        }
        layout |= {"df": ("df", lambda value: format_fixed(value, 1))} if len(set(df)) > 1 else {}
        layout |= {
            "p_value": ("p", format_p_value),
            "conf_low": ("95% low", format_number),
            "conf_high": ("95% high", format_number),
        }
    layout |= {name: entry for name, entry in _OPTIONAL_COLUMNS.items() if name in columns}
    rows = [[format_value(columns[name][k]) for name, (_, format_value) in layout.items()] for k in displayed]
    grid = Grid([label for label, _ in layout.values()], rows)
    if hidden := len(estimates) - len(displayed):
        return [grid, Paragraph(f"… and {format_count(hidden, 'more term')}; terms() or --json lists them all.")]
    return [grid]


def _describe_f_test(stats: Mapping[str, float], df: float) -> list[Element]:
    if math.isnan(stats.get("f_statistic", math.nan)):
        return []
    result = format_test_result(stats["f_statistic"], stats["f_p_value"], stats["df_model"], df)
    return [Paragraph(f"All terms together: {result}.")]


def build_summary_json(fit: FittedModel) -> dict[str, Any]:
    """Return the summary as values that JSON can hold, with None for a number that is not finite."""
    view = prefer_robust_errors(fit)
    stats = {name: to_json_value(value) for name, value in get_displayed_statistics(fit).items()}
    summary = {
        "terms": to_json_records(compute_term_table(fit)),
        "stats": stats,
        "notes": list(format_notices(view.notices)),
    }
    if fit.recipe.design.has_smooths:
        summary["smooths"] = to_json_records(compute_smooth_columns(fit))
    return summary if view is fit else summary | {"robust_terms": to_json_records(compute_term_table(view))}


def build_growth_page(ranking: GrowthRanking) -> Page:
    fit, rows = ranking.fits[ranking.best], zip(*ranking.compute_columns().values(), strict=True)
    cells = [
        [law, format_fixed(aic), format_fixed(gap), format_percent(round(weight, 3))] for law, aic, gap, weight in rows
    ]
    heading, grid = Heading(f"Growth laws: {format_formula(fit)}"), Grid(["Law", "AIC", "Behind by", "Weight"], cells)
    notes = build_notes_section([*fit.notices, *ranking.notices])
    return Page([heading, grid, Paragraph(format_notice(ranking.verdict)), *describe_details(fit), *notes])


def _compute_summary_columns(fit: FittedModel) -> dict[str, Any]:
    """Return the coefficient table, with odds ratios under the logit link."""
    columns = compute_term_table(fit)
    if fit.family.link != LOGIT:
        return columns
    # A feature in tiny units has a ratio per unit that would overflow to infinity or underflow to 0.
    ratios = np.exp(np.where(np.abs(columns["estimate"]) < _MAX_LOG_RATIO, columns["estimate"], np.nan))
    if fit.recipe.design.intercept:  # which gives odds, not a ratio of them
        ratios[:: fit.recipe.design.width] = np.nan
    return columns | {"odds_ratio": ratios}


def describe_nested_test(test: NestedTestResult) -> str:
    name = {
        "f": "F test",
        "wald": f"Wald test with {describe_covariance(test.covariance_spec)}",
        "lr": "Likelihood-ratio test",
        "penalised_lr": "Penalised likelihood-ratio test",
        "mixed_lr": "Likelihood-ratio test (by maximum likelihood)",
        "variance_lr": "Likelihood-ratio test (by maximum likelihood; conservative for a variance)",
    }[test.method]
    df_resid = None if math.isinf(test.df_resid) else test.df_resid
    return f"{name}: {format_test_result(test.statistic, test.p_value, test.df, df_resid)}."
