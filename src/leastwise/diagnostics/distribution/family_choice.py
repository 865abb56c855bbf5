"""The GLM that suits a response which was fitted by least squares: counts, fractions or positive amounts."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from leastwise.design.syntax import Name
from leastwise.diagnostics.core.context import DiagnosticContext
from leastwise.diagnostics.core.remedies import with_family
from leastwise.diagnostics.distribution.overdispersion import measure_overdispersion
from leastwise.diagnostics.distribution.shape import TWEEDIE_POWERS, measure_distribution, measure_excess_zeros
from leastwise.diagnostics.normality import diagnose_normality
from leastwise.diagnostics.records import Diagnosis, NormalityDiagnosis, Remedy
from leastwise.families.counts import NegativeBinomial, Poisson
from leastwise.families.family import Family
from leastwise.families.gamma import Gamma
from leastwise.families.proportion import Proportion
from leastwise.families.tweedie import Tweedie
from leastwise.models.core.estimators import Gee, MaximumLikelihood, Mixed
from leastwise.models.core.spec import ModelSpec
from leastwise.notices import Notice

_CHECK_NAMES = ("linearity", "equal_variance", "normality")
_MIN_POISSON_DISPERSION = 0.7  # integers that vary less, such as ratings, are not counts of events
_MAX_SMALLEST_COUNT = 10  # integers that are all larger are treated as amounts
_SUPERSEDED_ADVICE = ("use_residual_quantiles", "use_robust_fit", "use_median_fit")


def offer_family(context: DiagnosticContext, by_name: Mapping[str, Diagnosis]) -> dict[str, Diagnosis]:
    """Return new diagnoses for the failed checks that a GLM repairs, as its refit shows."""
    failed = [name for name in _CHECK_NAMES if name in by_name and by_name[name].verdict == "violated"]
    if not (failed and _can_change_family(context)) or not (families := list(_generate_families(context))):
        return {}
    normality = by_name.get("normality") or diagnose_normality(context)
    # A positive response has a logarithm, so only its distribution calls for a GLM.
    if context.response_summary.minimum > 0 and normality.verdict != "violated":
        return {}
    for family in families:
        spec = _build_spec(context, family)
        if (trial := context.fit_trial(spec)) and _is_suitable(context, trial, normality):
            repaired = [name for name in failed if name != "linearity" or not trial.is_nonlinear]
            return {name: _replace_remedy(by_name[name], spec) for name in repaired}
    return {}


def _can_change_family(context: DiagnosticContext) -> bool:
    spec = context.spec
    is_unpenalised = isinstance(spec.estimator, MaximumLikelihood | Mixed | Gee) and spec.penalty is None
    is_untransformed = isinstance(spec.formula.response, Name) and not context.fit.recipe.offsets
    return is_unpenalised and is_untransformed and spec.family.has_additive_errors and not context.has_binary_response


def _generate_families(context: DiagnosticContext) -> Iterator[Family]:
    summary = context.response_summary
    if summary.minimum < 0:
        return
    if summary.maximum <= 1:
        yield Proportion()
    if summary.is_integer and summary.minimum <= _MAX_SMALLEST_COUNT:
        yield from (Poisson(), NegativeBinomial())
    if summary.minimum > 0:
        yield Gamma()
    else:
        yield from (Tweedie(power=power) for power in TWEEDIE_POWERS[:2])


def _build_spec(context: DiagnosticContext, family: Family) -> ModelSpec:
    spec = with_family(context.spec, family)
    if spec.weights and spec.weight_type is None and family.is_count:
        return replace(spec, weight_type="sampling")  # integer weights would otherwise become frequencies
    return spec


def _is_suitable(context: DiagnosticContext, trial: DiagnosticContext, normality: Diagnosis) -> bool:
    """The GLM must fit the distribution, add no nonlinearity, and be no worse than a transform that was found."""
    if trial.fit.family.accepts_exposure:
        dispersion = measure_overdispersion(trial)
        if dispersion.verdict == "violated" or dispersion.effect < _MIN_POISSON_DISPERSION:
            return False
    if trial.fit.statistics.get("theta") == float("inf") or (trial.is_nonlinear and not context.is_nonlinear):
        return False
    if (shape := measure_distribution(trial)).verdict == "violated":
        return False
    if trial.fit.family.is_semicontinuous and measure_excess_zeros(trial).verdict == "violated":
        return False
    is_logged = isinstance(normality, NormalityDiagnosis) and normality.remedy and normality.transform != "sqrt"
    if is_logged and normality.remedy and normality.remedy.spec.formula.response != context.spec.formula.response:
        logged = context.fit_trial(normality.remedy.spec)
        return not logged or (
            shape.effect >= measure_distribution(logged).effect and trial.is_nonlinear <= logged.is_nonlinear
        )
    return True


def _replace_remedy(diagnosis: Diagnosis, spec: ModelSpec) -> Diagnosis:
    findings = [finding for finding in diagnosis.findings if finding.code not in _SUPERSEDED_ADVICE]
    advice = Notice("use_family", {"family": spec.family.name})
    if isinstance(diagnosis, NormalityDiagnosis):
        diagnosis = replace(diagnosis, transform="")
    return replace(diagnosis, findings=(*findings, advice), remedy=Remedy(spec))
