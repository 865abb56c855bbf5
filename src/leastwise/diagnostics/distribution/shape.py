"""Excess zeros, and the shape of the response's distribution. Both allow for the estimated dispersion."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from leastwise.design.syntax import Chain, Constant, build_call
from leastwise.diagnostics.core.context import DiagnosticContext
from leastwise.diagnostics.core.remedies import transform_response, with_clusters, with_family
from leastwise.diagnostics.core.thresholds import ONE_SIDED_Z, Threshold
from leastwise.diagnostics.equal_variance import build_robust_errors_spec
from leastwise.diagnostics.normality import MIN_ROWS, measure_normality
from leastwise.diagnostics.records import Diagnosis, NormalityDiagnosis, Remedy, ZerosDiagnosis
from leastwise.families.family import Family
from leastwise.families.gamma import Gamma
from leastwise.families.gaussian import Gaussian
from leastwise.families.links import CLOGLOG, LOG, LOGIT
from leastwise.families.proportion import Proportion
from leastwise.families.tweedie import Tweedie
from leastwise.models.core.estimators import Quantile
from leastwise.models.core.spec import ModelSpec
from leastwise.notices import Notice

EXCESS_ZERO_SHARE = Threshold(material=0.02, serious=0.05)

TWEEDIE_POWERS = (1.5, 1.25, 1.75, 1.1)

_UPPER_QUANTILE = 0.975


def diagnose_excess_zeros(context: DiagnosticContext) -> Diagnosis:
    diagnosis = measure_excess_zeros(context)
    if diagnosis.verdict != "violated":
        return diagnosis
    findings = (*diagnosis.findings, *_list_consequences(context))
    if spec := _find_other_family(context, measure_excess_zeros):
        return replace(diagnosis, findings=(*findings, Notice("other_family_fits")), remedy=Remedy(spec))
    return _add_two_part_remedy(context, replace(diagnosis, findings=findings))


def measure_excess_zeros(context: DiagnosticContext) -> Diagnosis:
    """The effect is the observed share of zeros less the expected share."""
    if context.degeneracy:
        return ZerosDiagnosis(verdict="untestable", findings=(context.degeneracy,))
    responses, family = context.fitted_responses, context.fit.family
    if not (responses.is_count or (family.is_semicontinuous and responses.has_distribution)):
        return ZerosDiagnosis(verdict="untestable", findings=(Notice("no_zero_probability"),))
    probabilities, count = responses.distribution.cdf(np.zeros(len(responses.y))), len(responses.y)
    observed, expected = int(np.sum(responses.y == 0)), max(float(probabilities.sum()), 1e-9)
    # The number of zeros is close to the binomial variable that has its mean and variance.
    success_probability = float(np.clip(np.dot(probabilities, probabilities) / expected, 1e-9, 1 - 1e-9))
    failure_count = max(expected / success_probability - observed + 1, 1e-9)
    p_value = float(special.betainc(observed, failure_count, success_probability)) if observed else 1.0
    effect, error = (observed - expected) / count, (max(expected, observed) * (1 - success_probability)) ** 0.5 / count
    verdict = EXCESS_ZERO_SHARE.get_verdict(p_value, effect, effect + ONE_SIDED_Z * error)
    shares: dict[str, Any] = {"zero_share": observed / count, "expected_zero_share": expected / count}
    finding = Notice("zero_shares", {"verdict": verdict, **shares})
    return ZerosDiagnosis(
        verdict=verdict, findings=(finding,), test="zero_count", p_value=p_value, effect=effect, **shares
    )


def diagnose_distribution(context: DiagnosticContext) -> Diagnosis:
    diagnosis = measure_distribution(context)
    if diagnosis.verdict != "violated":
        return diagnosis
    findings = (*diagnosis.findings, *_list_consequences(context))
    if spec := _find_other_family(context, measure_distribution):
        return replace(diagnosis, findings=(*findings, Notice("other_family_fits")), remedy=Remedy(spec))
    if measure_excess_zeros(context).verdict == "violated":
        return _add_two_part_remedy(context, replace(diagnosis, findings=findings))
    has_tail_rows = (1 - _UPPER_QUANTILE) * len(context.sample) >= 2 * context.fit.basis.rank
    is_unscaled = not (context.fit.recipe.offsets or context.spec.trials)
    if has_tail_rows and is_unscaled and (spec := context.build_robust_spec(Quantile(_UPPER_QUANTILE))):
        return replace(diagnosis, findings=(*findings, Notice("use_upper_quantile")), remedy=Remedy(spec))
    if context.fit.covariance_spec.is_classical:
        return replace(
            diagnosis,
            findings=(*findings, Notice("use_robust_errors")),
            remedy=Remedy(build_robust_errors_spec(context)),
        )
    return replace(diagnosis, findings=(*findings, Notice("no_family_fits")))


def measure_distribution(context: DiagnosticContext) -> NormalityDiagnosis:
    """The effect is the r² of the normal QQ plot of the quantile residuals, or of a linear model's residuals."""
    if context.degeneracy or len(context.sample) < MIN_ROWS:
        finding = context.degeneracy or Notice("too_few_rows_for_normality")
        return NormalityDiagnosis(verdict="untestable", findings=(finding,))
    if context.fit.family.has_additive_errors:
        return measure_normality(context.residuals.standardised)
    if not (responses := context.fitted_responses).has_distribution:
        return NormalityDiagnosis(verdict="untestable", findings=(Notice("quasi_likelihood"),))
    values = responses.quantile_residuals
    diagnosis = measure_normality(values)
    findings = [Notice("quantile_residuals", {"verdict": diagnosis.verdict, "family": context.fit.family.name})]
    if diagnosis.verdict == "violated":
        lower, upper = responses.compute_probability_bounds()
        shares = {"above": float(np.mean(lower >= 0.975)), "below": float(np.mean(upper < 0.025))}
        findings.append(Notice("tail_shares", shares))
    return replace(diagnosis, findings=tuple(findings), test="quantile_residuals")


def _list_consequences(context: DiagnosticContext) -> list[Notice]:
    findings = [Notice("check_nonlinearity_first")] * context.is_nonlinear
    if not context.has_standard_errors:
        return findings
    is_robust = not context.fit.covariance_spec.is_classical
    return [Notice("inference_is_robust" if is_robust else "inference_needs_variance"), *findings]


def _find_other_family(
    context: DiagnosticContext, measure: Callable[[DiagnosticContext], Diagnosis]
) -> ModelSpec | None:
    """Return the first other model of the same mean whose refit passes `measure`."""
    for spec in _generate_other_specs(context):
        if (trial := context.fit_trial(spec)) and measure(trial).verdict in ("ok", "unclear"):
            return spec
    return None


def _generate_other_specs(context: DiagnosticContext) -> Iterator[ModelSpec]:
    family, spec = context.fit.family, context.spec
    if np.isfinite(family.maximum):
        return
    link, is_positive, families = family.link, context.response_summary.minimum > 0, list[Family]()
    if overdispersed := family.build_overdispersed_family():
        families.append(overdispersed)
    if is_positive:
        families.append(Gamma(link))
    elif family.has_dispersion and context.response_summary.minimum == 0:
        families += [Tweedie(link, power) for power in TWEEDIE_POWERS]
    yield from (with_family(spec, other) for other in families if other != spec.family)
    if is_positive and link == LOG:  # an offset keeps its meaning on the log scale
        yield transform_response(with_family(spec, Gaussian()), "log")


def _add_two_part_remedy(context: DiagnosticContext, diagnosis: Diagnosis) -> Diagnosis:
    """Offer the model of whether the response is positive. With the cloglog link, an exposure keeps its meaning."""
    spec, recipe = context.spec, context.fit.recipe
    if recipe.random_effects:
        spec = with_clusters(spec, context.coarsest_group.columns[:1])
    is_positive = build_call("I", Chain((spec.formula.response, Constant(0.0)), (">",)))
    formula = replace(spec.formula, response=is_positive, is_positional=False)
    spec = replace(spec, formula=formula, family=Proportion(CLOGLOG if recipe.offsets else LOGIT), trials=None)
    remedy = Remedy(spec) if context.fit_trial(spec) else None
    return replace(diagnosis, findings=(*diagnosis.findings, Notice("use_two_part_model")), remedy=remedy)
