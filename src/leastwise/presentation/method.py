"""How a fit was made and what it found, beyond its coefficients: its response, errors, fixed effects and classes."""

from collections.abc import Iterator
from math import isnan, nan

from leastwise.data.placeholders import get_display_name, is_placeholder
from leastwise.families.links import LOGIT
from leastwise.families.registry import get_family_options
from leastwise.formatting import format_count, format_fixed, format_number, format_p_clause, format_short
from leastwise.models.core.classes import get_response_factor
from leastwise.models.core.estimators import ComponentModel
from leastwise.models.core.fit import FittedModel
from leastwise.presentation.estimators import describe_estimator
from leastwise.presentation.labels import describe_covariance
from leastwise.presentation.page import Element, Grid, Paragraph

_MAX_CLASSES_SHOWN = 8
_INSTRUMENT_TESTS = {
    "wu_hausman": "Wu-Hausman test that least squares would be consistent",
    "overidentification": "Overidentification test that the instruments agree",
}


def describe_method(fit: FittedModel) -> list[str]:
    """Return the phrases for the line under the summary's title."""
    phrases, weights = _describe_response(fit), fit.recipe.weights
    if weights is not None:
        weighted = "frequency-weighted" if fit.recipe.weight_type == "frequency" else "weighted"
        phrases.append(weighted if is_placeholder(weights) else f"{weighted} by {weights}")
    if fit.recipe.design.has_smooths:
        errors = (
            "Bayesian standard errors" if fit.covariance_spec.is_classical else describe_covariance(fit.covariance_spec)
        )
        phrases += ["smoothness by REML", errors]
    if fit.spec.is_unpenalised_regression and fit.estimate.covariance is not None:
        phrases.append(describe_covariance(fit.covariance_spec))
    own = describe_estimator(fit).method
    return [*own, *phrases] if isinstance(fit.spec.estimator, ComponentModel) else [*phrases, *own]


def _describe_response(fit: FittedModel) -> list[str]:
    """Return the phrases that say what the linear predictor models."""
    family, classes = fit.family, fit.classes
    if classes:
        name = get_response_factor(fit.recipe).label
        if family.link != LOGIT:
            return [f"{family.link.name} link for {name} = {classes[1]}"]
        return [f"log-odds of {f'{name} = {classes[1]}' if len(classes) == 2 else f'each {name}'} against {classes[0]}"]
    phrases = [] if family.has_additive_errors else [f"{family.link.name.replace('_', ' ')} link"]
    if power := get_family_options(family)["power"]:
        phrases.append(f"variance power {power:g}")
    if fit.recipe.trials:
        phrases.append(f"successes out of {get_display_name(fit.recipe.trials)}")
    return phrases


def describe_details(fit: FittedModel) -> list[Element]:
    """Return what a summary shows between its statistics and its notes."""
    return [*_describe_formula_parts(fit), *describe_estimator(fit).details, *_build_confusion_grid(fit)]


def _describe_formula_parts(fit: FittedModel) -> Iterator[Element]:
    recipe, statistics = fit.recipe, fit.statistics
    if recipe.absorbed:
        sizes = ", ".join(f"{f.label} ({format_count(len(f.levels), 'level')})" for f in recipe.absorbed)
        within_r2 = statistics.get("within_r2", nan)
        fit_text = "" if isnan(within_r2) else f" Within R² = {format_fixed(within_r2, 4)}."
        yield Paragraph(f"Fixed effects: {sizes}.{fit_text}")
    if recipe.endogenous:
        name = "Smallest conditional" if len(recipe.endogenous) > 1 else "First-stage"
        yield Paragraph(
            f"Instruments for {', '.join(recipe.endogenous)}: {fit.spec.formula.instruments}. "
            f"{name} F = {format_number(statistics.get('first_stage_f', nan))}."
        )
        for key, label in _INSTRUMENT_TESTS.items():
            if not isnan(p_value := statistics.get(f"{key}_p_value", nan)):
                yield Paragraph(f"{label}: {format_p_clause(p_value)}.")


def _build_confusion_grid(fit: FittedModel) -> Iterator[Element]:
    if 0 < len(fit.classes) <= _MAX_CLASSES_SHOWN and (fit.dataset is None or fit.dataset.is_in_memory):
        pairs = zip(fit.classes, fit.training_scores.confusion, strict=True)
        rows = [[name, *(format_short(count, 4) for count in counts)] for name, counts in pairs]
        yield Grid(["Actual", *(f"Predicted {name}" for name in fit.classes)], rows)
