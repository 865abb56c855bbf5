"""The sentences for each finding of the diagnostics. A template is a sentence, or a function of the parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from leastwise.diagnostics.core.remedies import to_unpenalised
from leastwise.models.core.fit import FittedModel
from leastwise.notices import Notice
from leastwise.presentation.diagnostics import coefficients, distribution, independence, residuals
from leastwise.presentation.estimators import format_title
from leastwise.presentation.labels import describe_covariance
from leastwise.presentation.phrases import join_names
from leastwise.presentation.sentence_templates import Templates, render_notice

_TEMPLATES: Templates = {
    **residuals.TEMPLATES,
    **independence.TEMPLATES,
    **coefficients.TEMPLATES,
    **distribution.TEMPLATES,
    "missing_groups_or_times": "Independence is checked without {row_count:#row} with no group or time.",
    "quantile_leverage": "A quantile fit does not resist extreme values of the features; lw.fit_robust does.",
    "within_influence": "Rows are not deleted in turn from a fit with fixed effects or instruments. See rows().",
    "endogenous_linearity": "An endogenous term is correlated with the residuals, so they cannot show a missing curve.",
    "rows_sampled": (
        "The shape and spread of the residuals are checked on a fixed sample of {sample_size:,} of the "
        "{row_count:,} rows."
    ),
    "features_skipped": (
        "Patterns are sought along the {searched_count} strongest numeric features, not {skipped_count:,} others."
    ),
}
_HANDLED_TEMPLATES = {
    "intraclass_correlation": "Likeness within {group} is handled by {method}.",
    "autocorrelation": "Correlation in time is handled by {method}.",
    "heteroscedasticity": "Unequal variance is handled by {method}.",
    "overdispersion": "Overdispersion is handled by {method}.",
    "non_normality": "Errors that are not normal are handled by {method}.",
    "outliers": "Extreme responses are handled by {method}.",
    "collinearity": "Collinearity is handled by {method}.",
    "measurement_error": "Error in the features is handled by {method}, provided that its stated size is right.",
}
_METHOD_PHRASES = {
    "folds": "the folds of the cross-validation",
    "theta": "the estimated theta",
    "dispersion": "the estimated dispersion",
    "penalty": "the penalty",
    "robust_loss": "the bounded influence of each residual",
    "components": "the components",
    "measurement_error_model": "the measurement-error model",
}


def format_finding(fit: FittedModel, finding: Notice) -> str:
    parameters: Mapping[str, Any] = finding.parameters
    if finding.code == "handled":
        group, method = independence.format_group(parameters.get("group") or ""), describe_handling(fit, finding)
        return _HANDLED_TEMPLATES[parameters["violation"]].format(group=group, method=method)
    if finding.code == "surrogate_fit":
        return f"This is judged by plain {format_title(replace(fit, spec=to_unpenalised(fit.spec))).lower()}."
    return render_notice(_TEMPLATES, finding)


def format_findings(fit: FittedModel, findings: Sequence[Notice]) -> str:
    return " ".join(dict.fromkeys(format_finding(fit, finding) for finding in findings))


def describe_handling(fit: FittedModel, handled: Notice) -> str:
    """Return the noun phrase for the part of `fit` that allows for a violation."""
    parameters: Mapping[str, Any] = handled.parameters
    match parameters["method"]:
        case "covariance":
            return describe_covariance(fit.covariance_spec)
        case "random_effects":
            return f"the random effects of {join_names(parameters['modelled_groups'])}"
        case "factor":
            return f"the factor {independence.format_group(parameters['group'])} in the formula"
    return _METHOD_PHRASES[parameters["method"]]
