"""The wording of each estimator: its title, how it was fitted, and the results that only it has."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import isnan, nan
from typing import assert_never

import numpy as np

from leastwise.data.placeholders import get_display_name
from leastwise.formatting import (
    format_count,
    format_fixed,
    format_number,
    format_p_clause,
    format_percent,
    format_short,
)
from leastwise.models.core import estimators
from leastwise.models.core.fit import FittedModel
from leastwise.presentation.labels import (
    describe_covariance,
    format_family_name,
    format_fold_scheme,
    format_quantile,
    get_response_label,
)
from leastwise.presentation.page import Element, Grid, Heading, Paragraph
from leastwise.presentation.statistics import format_test_result
lazy from leastwise.models.components.result import ComponentsPart
lazy from leastwise.models.linear.least_squares import GradientDescentPart
lazy from leastwise.models.linear.selected import CurvePart, SelectionPart
lazy from leastwise.models.measurement_error.attenuation import AttenuationPart
lazy from leastwise.models.mixed.tables import compute_variance_components, list_correlations
lazy from leastwise.presentation.growth import describe_growth_law
lazy from leastwise.presentation.penalised_summary import describe_penalised_fit

_MAX_COMPONENTS_SHOWN = 10
_MAX_TERMS_NAMED = 30
_COMPONENT_TITLES = {
    "pcr": "Principal component regression",
    "pls": "Partial least squares",
    "lda": "Linear discriminant analysis",
}
_SEARCH_METHODS = {
    "best": "the best of all subsets",
    "forward": "forward selection",
    "backward": "backward elimination",
}


@dataclass(frozen=True)
class Wording:
    title: str
    method: Sequence[str] = ()  # phrases for the line under the title
    details: Iterable[Element] = ()  # a generator where they are costly, since most callers need only the title


def format_title(fit: FittedModel) -> str:
    return describe_estimator(fit).title


def describe_estimator(fit: FittedModel) -> Wording:
    statistics, errors = fit.statistics, [describe_covariance(fit.covariance_spec)]
    match estimator := fit.spec.estimator:
        case estimators.MaximumLikelihood() if penalty := fit.spec.penalty:
            title = f"Penalised {format_family_name(fit.family)} regression"
            title = penalty.kind.replace("_", " ").capitalize() if fit.family.has_additive_errors else title
            method = [f"alpha = {format_short(statistics['alpha'], 4)}", "no p-values, which a penalty invalidates"]
            return Wording(title, method, describe_penalised_fit(fit, penalty))
        case estimators.MaximumLikelihood():
            return _describe_regression(fit)
        case estimators.Autoregressive():
            rho, error = format_fixed(statistics["rho"], 3), format_fixed(statistics["rho_std_error"], 3)
            text = f"Autocorrelation of the errors: ρ = {rho} (standard error {error})."
            return Wording("Generalised least squares", errors, [Paragraph(text)])
        case estimators.Mixed():
            title = _prefix_family(fit, "Mixed model", "mixed model")
            return Wording(title, _describe_mixed_method(fit, estimator), _describe_random_effects(fit))
        case estimators.Gee(corr, correction):
            groups = f"{format_count(statistics['n_groups'], 'group')} by {get_display_name(':'.join(fit.spec.groups))}"
            method = [groups, f"{'Mancl-DeRouen' if correction else 'plain sandwich'} standard errors"]
            value = "" if corr == "independence" else f", {format_fixed(statistics['working_correlation'], 3)}"
            text = f"Working correlation: {'AR(1)' if corr == 'ar1' else corr}{value}."
            return Wording(_prefix_family(fit, "GEE", "GEE"), method, [Paragraph(text)])
        case estimators.ErrorsInVariables():
            method = ["sandwich standard errors that allow for the correction"]
            return Wording("Errors in variables", method, [_build_attenuation_grid(fit)])
        case estimators.York(se=se):
            method = [f"standard errors from {'the stated errors alone' if se == 'stated' else 'the observed scatter'}"]
            mswd, p_clause = statistics["mswd"], format_p_clause(statistics["mswd_p_value"])
            text = f"The points scatter {format_short(mswd**0.5)} times as much as the stated errors imply "
            text += f"(MSWD = {format_short(mswd)}; for at least so much, {p_clause})."
            return Wording("Line with errors in both variables", method, [Paragraph(text)])
        case estimators.Quantile(quantile):
            name, loss = format_quantile(quantile), format_number(statistics["quantile_loss"])
            text = f"The fit is the {name} of the response, with a mean quantile loss of {loss}. "
            text += "The residual SD is from the median absolute deviation."
            title = "Median regression" if quantile == 0.5 else f"Quantile regression ({name})"
            return Wording(title, errors, [Paragraph(text)])
        case estimators.Robust():
            share = format_percent(statistics["outlier_share"])
            text = f"Outliers, with a robustness weight of 0, are {share} of the rows. "
            return Wording(
                "Robust regression (MM)", errors, [Paragraph(f"{text}The residual SD is the robust S scale.")]
            )
        case estimators.ComponentModel():
            return _describe_components(fit, estimator)
        case estimators.GrowthLaw(law):
            return Wording(f"{law.capitalize()} growth", details=describe_growth_law(fit, law))
        case estimators.TermSelection():
            return _describe_selection(fit)
        case estimators.CurveSelection():
            return _describe_curve(fit, estimator)
    assert_never(estimator)


def _prefix_family(fit: FittedModel, gaussian_title: str, noun: str) -> str:
    return gaussian_title if fit.family.has_additive_errors else f"{format_family_name(fit.family).capitalize()} {noun}"


def _describe_regression(fit: FittedModel) -> Wording:
    family_name, method = format_family_name(fit.family), []
    if fit.recipe.design.has_smooths:
        title = "Additive model" if fit.family.has_additive_errors else f"Additive {family_name} model"
    elif fit.recipe.endogenous:
        title = "Two-stage least squares"
    elif fit.spec.uses_firth:
        title = f"Firth {family_name} regression"
    else:
        title = _prefix_family(fit, "Least squares", "regression")
    if fit.family.has_additive_errors and isinstance(fit.part, GradientDescentPart):
        method.append(f"gradient descent, {format_count(len(fit.part.loss_history) - 1, 'step')}")
    return Wording(title, method, _describe_association(fit))


def _describe_association(fit: FittedModel) -> Iterator[Element]:
    statistics = fit.statistics
    if "correlation" in statistics:
        x, y = fit.coefficient_names[1], get_response_label(fit)
        centre = f"{x} = {format_number(statistics['x_mean'])}, {y} = {format_number(statistics['y_mean'])}"
        correlation = format_fixed(statistics["correlation"], 4)
        yield Paragraph(f"Correlation r = {correlation}. The line passes through the centre of mass, {centre}.")
    if "f_statistic" not in statistics and not isnan(chi_squared := statistics.get("chi_squared", nan)):
        kind = "likelihood-ratio" if fit.covariance_spec.is_classical else "Wald"
        result = format_test_result(chi_squared, statistics["chi_squared_p_value"], statistics["df_model"])
        yield Paragraph(f"All terms together: {kind} {result}.")


def _describe_mixed_method(fit: FittedModel, estimator: estimators.Mixed) -> list[str]:
    groups = dict.fromkeys(part.group for part in fit.recipe.random_effects)
    sizes = [f"{format_count(len(group.levels), 'level')} of {group.label}" for group in groups]
    if point_count := int(fit.statistics.get("quadrature_points", 0)):
        rule = "Laplace approximation" if point_count == 1 else f"{point_count} quadrature points"
        return [*sizes, rule, "between-within correction" if estimator.correction else "Wald standard errors"]
    errors = ["Kackar-Harville standard errors"] if estimator.correction else []
    return [*sizes, "REML" if estimator.reml else "maximum likelihood", *errors, "Satterthwaite's df"]


def _describe_random_effects(fit: FittedModel) -> Iterator[Element]:
    columns, pairs, statistics = compute_variance_components(fit), list_correlations(fit), fit.statistics
    header = ["Group", "Term", "SD"]
    rows = [
        [g, t, format_number(sd)] for g, t, sd in zip(columns["group"], columns["term"], columns["sd"], strict=True)
    ]
    if pairs:
        header.append("Correlation")
        for row in rows:
            row.append(", ".join(f"{format_fixed(r)} with {a}" for g, a, b, r in pairs if [g, b] == row[:2]))
    shares = (
        f"The fixed terms explain {format_percent(statistics['marginal_r2'])} of the variance (marginal R²), and with "
        f"the groups {format_percent(statistics['conditional_r2'])} (conditional R²). Of what the fixed terms leave, "
        f"{format_percent(statistics['icc'])} lies between groups (ICC)."
    )
    if not fit.family.has_additive_errors:
        shares += f" The SDs and shares are on the {fit.family.link.name} scale."
    yield Heading("Variation between groups")
    yield Grid(header, rows, label_column_count=2)
    yield Paragraph(shares)


def _build_attenuation_grid(fit: FittedModel) -> Grid:
    rows = []
    for feature in fit.require_part(AttenuationPart).features:
        noise = format_number(feature.error_sd), format_fixed(feature.reliability, 3)
        rows.append([feature.term, *noise, *map(format_number, (feature.uncorrected, fit.coef[feature.term]))])
    return Grid(["Measured with error", "Error SD", "Reliability", "Uncorrected", "Corrected"], rows)


def _describe_components(fit: FittedModel, estimator: estimators.ComponentModel) -> Wording:
    part, rows = fit.require_part(ComponentsPart), []
    axes, method = part.axes, format_count(len(part.axes.rotation), "component")
    if part.validation and not estimator.components:
        method += f", chosen by {format_fold_scheme(part.validation.scheme)}"
    for index, loadings in enumerate(axes.loadings[:_MAX_COMPONENTS_SHOWN]):
        largest = np.argsort(-np.abs(loadings), kind="stable")[:3]
        names = ", ".join(f"{axes.names[j]} ({loadings[j]:+.2f})" for j in largest)
        rows.append([str(index + 1), names, *(format_percent(share[index]) for share in axes.variance_ratios.values())])
    ratio_labels = (name.replace("_", " ").capitalize() for name in axes.variance_ratios)
    grid = Grid(["Component", "Most correlated with", *ratio_labels], rows, label_column_count=2)
    return Wording(_COMPONENT_TITLES[estimator.method], [method], [grid])


def _describe_selection(fit: FittedModel) -> Wording:
    def list_terms(terms: Sequence[str]) -> str:
        return f": {', '.join(terms[:_MAX_TERMS_NAMED])}{', …' * (len(terms) > _MAX_TERMS_NAMED)}" if terms else ""

    part = fit.require_part(SelectionPart)
    chosen, rejected = [term.label for term in fit.recipe.design.terms], part.list_rejected_terms(fit)
    sentences = [f"Kept {len(chosen)} of {format_count(len(part.rule.candidates.terms), 'term')}{list_terms(chosen)}."]
    if rejected:
        sentences.append(f"Left out {len(rejected):,}{list_terms(rejected)}.")
    if "cv_rmse" in fit.statistics:
        sentences.append(f"The RMSE on held-out rows is {format_number(fit.statistics['cv_rmse'])}.")
    criterion = format_fold_scheme(part.fold_scheme) if part.fold_scheme else part.rule.criterion.upper()
    method = f"{_SEARCH_METHODS[part.rule.method]} by {criterion}"
    return Wording("Selected terms", [method], [Paragraph(" ".join(sentences))])


def _describe_curve(fit: FittedModel, estimator: estimators.CurveSelection) -> Wording:
    part, fitted_degree, method = fit.require_part(CurvePart), fit.statistics["degree"], []
    if part.fold_scheme:
        choice = f"{'checked' if estimator.degree else 'chosen'} by {format_fold_scheme(part.fold_scheme)}"
        method.append(f"degree {fitted_degree} in {part.feature}, {choice}")
    rows = [
        [str(degree), format_number(training), format_number(held_out), "← fitted" * (degree == fitted_degree)]
        for degree, training, held_out in zip(part.degrees, part.training_rmse, part.held_out_rmse, strict=True)
    ]
    grid = Grid(["Degree", "Training RMSE", "Held-out RMSE", ""], rows)
    return Wording("Polynomial" if estimator.kind == "poly" else "Natural spline", method, [grid])
