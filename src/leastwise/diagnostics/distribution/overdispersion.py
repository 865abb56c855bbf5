"""Overdispersion: whether counts or successes vary more than the Poisson or binomial distribution allows."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from leastwise.diagnostics.core.context import DiagnosticContext
from leastwise.diagnostics.core.remedies import with_family
from leastwise.diagnostics.core.thresholds import ONE_SIDED_Z, Threshold
from leastwise.diagnostics.equal_variance import build_robust_errors_spec
from leastwise.diagnostics.records import Diagnosis, Remedy
from leastwise.models.core.spec import ModelSpec
from leastwise.notices import Notice

DISPERSION = Threshold(material=1.25, serious=1.5)


def diagnose_overdispersion(context: DiagnosticContext) -> Diagnosis:
    fit = context.fit
    if not fit.family.has_robust_default:
        method = "theta" if "theta" in fit.family.get_estimates() else "dispersion"
        handled = Notice("handled", {"violation": "overdispersion", "method": method})
        return Diagnosis(verdict="ok", findings=(handled,), handled_by=handled)
    diagnosis = measure_overdispersion(context)
    is_violated = diagnosis.verdict == "violated"
    explained_share = context.term_searches[0].share if is_violated and context.is_nonlinear else 0
    if is_violated and diagnosis.effect * (1 - explained_share) < DISPERSION.material:
        findings = (*diagnosis.findings, Notice("explained_by_nonlinearity"))
        diagnosis, is_violated = replace(diagnosis, verdict="unclear", findings=findings), False
    findings, spec = diagnosis.findings, _build_negative_binomial_spec(context) if is_violated else None
    advice = (Notice("use_negative_binomial"),) if spec else ()
    if not fit.covariance_spec.is_classical and context.has_standard_errors:
        handled = Notice("handled", {"violation": "overdispersion", "method": "covariance"})
        findings = (*findings * is_violated, handled, *advice)
        return replace(
            diagnosis, verdict="ok", findings=findings, handled_by=handled, remedy=Remedy(spec) if spec else None
        )
    if not is_violated:
        return diagnosis
    consequence = (Notice("errors_ignore_dispersion", {"dispersion": diagnosis.effect}),) * context.has_standard_errors
    remedy = Remedy(spec or build_robust_errors_spec(context))
    return replace(diagnosis, findings=(*findings, *consequence, *advice), remedy=remedy)


def measure_overdispersion(context: DiagnosticContext) -> Diagnosis:
    """Return the verdict that holds for classical errors. The effect is Pearson's dispersion."""
    responses, family = context.fitted_responses, context.fit.family
    if not responses.is_count:
        return Diagnosis(verdict="untestable", findings=(Notice("not_counts"),))
    precision, leverage = responses.precision, context.observation_leverage
    variance = np.maximum(family.compute_variance(responses.mean) * precision, 1e-12)  # of the count
    residuals, df = (responses.y - responses.mean) * precision, float(np.sum(1 - leverage))
    is_binomial = family.accepts_trials
    # Subtracting the regression of the squared residual on the residual leaves this variance (Dean's score test).
    excess = residuals**2 - variance * (1 - leverage) - residuals * (1 - 2 * is_binomial * responses.mean)
    excess_variance = 2 * variance**2 * (1 - is_binomial / precision) * (1 - leverage)
    # The added 1 keeps a row whose mean is nearly 0 from dominating the sum.
    weights = (excess_variance > 0) / (variance + 1)
    null_variance, expected = np.dot(weights**2, excess_variance), np.dot(weights, variance * (1 - leverage))
    if df < 3 or not null_variance > 0:
        finding = Notice("too_few_residual_df" if df < 3 else "single_trials")
        return Diagnosis(verdict="untestable", findings=(finding,))
    score_df, ratio = 2 * expected**2 / null_variance, max(1 + np.dot(weights, excess) / expected, 0)
    p_value, dispersion = float(special.chdtrc(score_df, score_df * ratio)), float(np.sum(residuals**2 / variance) / df)
    verdict = DISPERSION.get_verdict(p_value, dispersion, dispersion * (1 + ONE_SIDED_Z * (2 / score_df) ** 0.5))
    parameters: dict[str, Any] = {"verdict": verdict, "dispersion": dispersion, "is_binomial": is_binomial}
    return Diagnosis(
        verdict=verdict,
        findings=(Notice("dispersion", parameters),),
        test="dean_score",
        p_value=p_value,
        effect=dispersion,
    )


def _build_negative_binomial_spec(context: DiagnosticContext) -> ModelSpec | None:
    if not (family := context.fit.family.build_overdispersed_family()) or context.fit.precision_column:
        return None
    spec = with_family(context.spec, family)
    return spec if context.fit_trial(spec) else None
