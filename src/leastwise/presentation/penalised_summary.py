"""The wording of a penalised fit's summary, and the page of a coefficient path."""

from collections.abc import Iterator, Mapping
from math import isnan, nan

import numpy as np

from leastwise.errors import format_list
from leastwise.families.family import Family
from leastwise.formatting import format_count, format_fixed, format_number, format_short
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.penalty import PenaltySpec
from leastwise.models.penalised.driver import find_dropped_terms
from leastwise.models.penalised.fit import PenaltyPart
from leastwise.models.penalised.path import CoefficientPath
from leastwise.presentation.labels import format_fold_scheme
from leastwise.presentation.page import Grid, Heading, Page, Paragraph

_MAX_PATH_ROWS = 11


def _format_objective(family: Family, penalty: PenaltySpec, alpha: float) -> str:
    """Return an expression such as "RSS/2n + 0.5 Σ|b|"."""
    if family.has_additive_errors:
        summed, mean = "RSS", "RSS/2n"
    else:
        summed, mean = ("summed log loss", "mean log loss") if family.is_categorical else ("deviance/2", "deviance/2n")
    ratio = penalty.l1_ratio
    l1, l2 = alpha * ratio, alpha * (1 - ratio) / (1 if penalty.kind == "ridge" else 2)
    terms = [f"{format_short(l1, 4)} Σ|b|"] * (ratio > 0) + [f"{format_short(l2, 4)} Σb²"] * (ratio < 1)
    return " + ".join([summed if penalty.loss == "sum" else mean, *terms])


def describe_penalised_fit(fit: FittedModel, penalty: PenaltySpec) -> Iterator[Paragraph]:
    """State the objective, how alpha was chosen, the dropped terms and R²."""
    family, statistics, design = fit.family, fit.statistics, fit.recipe.design
    objective = _format_objective(family, penalty, statistics["alpha"])
    owner = "the" if family.predictor_count == 1 else "every class's"
    columns = "standardised columns; the table is in the data's units" if penalty.standardize else "raw columns"
    sentences = [f"Minimises {objective}, where b are {owner} coefficients of the {columns}."]
    if curve := fit.require_part(PenaltyPart).curve:
        method = format_fold_scheme(curve.scheme)
        sentences.append(_describe_selection(family, statistics, fit.spec.cross_validation.rule, method))
    if penalty.l1_ratio and (dropped := find_dropped_terms(design, fit.estimate.design_coef)):
        total = format_count(len(design.terms), "term")
        sentences.append(f"Dropped {len(dropped):,} of {total}: {format_list(dropped, 12)}.")
    elif penalty.l1_ratio:
        sentences.append("No term was dropped.")
    if not isnan(statistics.get("r2", nan)):
        sentences.append(_describe_r2(statistics["r2"], statistics["df_model"], statistics["ols_r2"]))
    yield Paragraph(" ".join(sentences))


def build_path_page(path: CoefficientPath) -> Page:
    indices = np.unique(np.linspace(0, len(path.alphas) - 1, _MAX_PATH_ROWS).round().astype(int))
    rows = [[format_number(path.alphas[index]), f"{path.nonzero[index]:,}"] for index in indices]
    size = f"{format_count(len(path.alphas), 'alpha')} · {format_count(len(path.terms), 'term')}"
    return Page(
        [Heading("Penalty path"), Paragraph(size), Grid(["Alpha", "Coefficients not zero"], rows, label_column_count=0)]
    )


def _describe_selection(family: Family, statistics: Mapping[str, float], rule: str, method: str) -> str:
    if family.has_additive_errors:
        measure, value = "error", f"RMSE {format_number(statistics['cv_rmse'])}"
    elif family.is_categorical:
        measure, value = "loss", f"log loss {format_fixed(statistics['cv_log_loss'], 4)}"
    else:
        measure, value = "deviance", f"mean deviance {format_number(statistics['cv_mean_deviance'])}"
    criterion = f"the least {measure}" if rule == "min" else "the largest within one standard error of the best"
    return f"Alpha was chosen by {method} ({criterion}); held-out {value}."


def _describe_r2(r2: float, df: float, ols_r2: float) -> str:
    df_clause = "" if isnan(df) else f", with {format_short(df)} effective degrees of freedom"
    ols_clause = "" if isnan(ols_r2) else f", against {format_fixed(ols_r2, 4)} for plain OLS"
    return f"R² is {format_fixed(r2, 4)}{df_clause}{ols_clause}."
