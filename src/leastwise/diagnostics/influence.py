"""Influence: whether a few outlying rows determine a coefficient."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from leastwise.data.source import MemorySource
from leastwise.design.terms import Term
from leastwise.diagnostics.core.context import DiagnosticContext
from leastwise.diagnostics.core.deletion import compute_changes, delete_rows, fit_surrogate
from leastwise.diagnostics.core.influential_rows import (
    MATERIAL_SHIFT,
    InfluenceCandidates,
    compute_sensitivities,
    count_parameters,
)
from leastwise.diagnostics.core.quantile_residuals import compute_tail_probabilities
from leastwise.diagnostics.core.thresholds import SIGNIFICANCE_LEVEL
from leastwise.diagnostics.core.transforms import find_power_law, is_outlier
from leastwise.diagnostics.normality import compute_qq_r_squared, get_normality_verdict
from leastwise.diagnostics.records import InfluenceDiagnosis, Remedy, RowExclusion
from leastwise.errors import LeastwiseError
from leastwise.inference.heteroscedastic import UNIT_LEVERAGE_THRESHOLD
from leastwise.models.core.estimators import Robust
from leastwise.notices import Notice


def diagnose_influence(context: DiagnosticContext) -> InfluenceDiagnosis:
    if isinstance(candidates := context.influence_candidates, Notice):
        return InfluenceDiagnosis(verdict="untestable", findings=(candidates,))
    diagnosis = _test_deletions(context, candidates)
    if diagnosis.verdict == "ok":
        diagnosis = _report_unit_leverage(candidates, diagnosis)
    if candidates.fit is not context.fit:
        diagnosis = replace(diagnosis, findings=(Notice("surrogate_fit"), *diagnosis.findings))
    return diagnosis


def _test_deletions(context: DiagnosticContext, candidates: InfluenceCandidates) -> InfluenceDiagnosis:
    """Delete the outliers together, and then the most influential row alone."""
    default = InfluenceDiagnosis(verdict="ok", findings=(Notice("no_influential_rows"),), test="bonferroni_outlier")
    if not len(candidates.indices):
        return default
    # Without additive errors the bound is a one-step approximation, and only a refit gives a row's p-value.
    is_exact, diagnoses = context.fit.family.has_additive_errors, []
    joint = candidates.outliers if is_exact else np.flatnonzero(candidates.influence[candidates.indices] >= 1)
    for subset in [joint] * bool(len(joint)) + [np.arange(1)] * (joint.tolist() != [0]):
        p_values, shift_bound = candidates.evaluate_deletion(subset)
        diagnosis = replace(default, p_value=float(p_values.max())) if is_exact else default
        if shift_bound < (MATERIAL_SHIFT if is_exact else MATERIAL_SHIFT / 2):
            diagnosis = _report_small_shift(diagnosis, shift_bound)
        else:
            diagnosis = _refit_without_rows(context, candidates, candidates.indices[subset], diagnosis)
        if diagnosis.verdict == "violated":
            return diagnosis
        diagnoses.append(diagnosis)
    return max(diagnoses, key=lambda diagnosis: (diagnosis.verdict != "ok", diagnosis.effect))


def _report_small_shift(diagnosis: InfluenceDiagnosis, shift: float) -> InfluenceDiagnosis:
    return replace(diagnosis, effect=shift, findings=(Notice("small_shift", {"shift": shift}),))


def _refit_without_rows(
    context: DiagnosticContext, candidates: InfluenceCandidates, indices: np.ndarray, default: InfluenceDiagnosis
) -> InfluenceDiagnosis:
    """Return the diagnosis from a refit without the rows at `indices` of the candidates' sample."""
    fit, sample = candidates.fit, candidates.sample
    rows = tuple(sample.row_numbers[indices].tolist())
    distances = tuple((candidates.influence[indices] / count_parameters(fit)).tolist())
    diagnosis = replace(default, verdict="unclear", rows=rows, cooks_distance=distances)
    try:
        refit = fit_surrogate(fit, delete_rows(context.dataset, rows))
    except LeastwiseError:
        return replace(diagnosis, findings=(Notice("refit_failed", {"rows": rows}),))
    if not fit.family.has_additive_errors:
        tail_bounds = compute_tail_probabilities(refit, context.dataset, rows)
        p_values = np.minimum(candidates.row_count * len(indices) * tail_bounds, 1)
        if 0 < (is_significant := p_values < SIGNIFICANCE_LEVEL).sum() < len(indices):
            return _refit_without_rows(context, candidates, indices[is_significant], default)
        diagnosis = replace(diagnosis, p_value=float(p_values.max()))
    design = fit.recipe.design
    # The intercept's shift depends on the features' origin, so it counts only alone.
    changes = compute_changes(fit, refit, np.arange(int(design.intercept and design.width > 1), design.width))
    if not changes or changes[0].shift < MATERIAL_SHIFT:
        return _report_small_shift(replace(default, p_value=diagnosis.p_value), changes[0].shift if changes else 0.0)
    shifted = [fit.coefficient_names.index(change.term) for change in changes if change.shift >= MATERIAL_SHIFT]
    terms = (term for k in shifted for term, span in zip(design.terms, design.spans, strict=True) if k in span)
    diagnosis = replace(
        diagnosis,
        findings=(Notice("coefficient_shift", {"rows": rows, **vars(changes[0])}),),
        effect=changes[0].shift,
        changes=changes,
        features=_list_features(terms),
    )
    return _attribute_shift(context, candidates, indices, diagnosis)


def _list_features(terms: Iterable[Term]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for term in terms for name in term.columns))


def _attribute_shift(
    context: DiagnosticContext, candidates: InfluenceCandidates, indices: np.ndarray, diagnosis: InfluenceDiagnosis
) -> InfluenceDiagnosis:
    """A material shift is a violation only if the rows are outliers that no other violation explains."""
    if not diagnosis.p_value < SIGNIFICANCE_LEVEL:
        return replace(diagnosis, findings=(*diagnosis.findings, Notice("leverage_only")))
    findings = [*diagnosis.findings, Notice("outliers")]
    if context.fit.family.has_additive_errors and not context.degeneracy:
        if spec := find_power_law(context):
            return replace(diagnosis, findings=(*diagnosis.findings, Notice("power_law")), remedy=Remedy(spec))
        violation = "nonlinearity" if context.is_nonlinear else "heteroscedasticity" if context.scale_model else None
        if cause := _find_other_cause(context, candidates, indices, diagnosis.effect, violation):
            return replace(diagnosis, findings=(*diagnosis.findings, Notice("shift_explained", {"violation": cause})))
        if violation:
            findings.append(Notice("other_violation", {"violation": violation}))
    if context.fit.family.has_additive_errors and (spec := context.build_robust_spec(Robust())):
        findings.append(Notice("use_robust_fit"))
        return replace(diagnosis, verdict="violated", findings=tuple(findings), remedy=Remedy(spec))
    counts, columns = context.tested_dataset.row_counts, tuple(context.tested_dataset.recipe.columns)
    source = context.tested_dataset.source  # it may be a selection of the rows that the row numbers count
    row_count = source.store.row_count if isinstance(source, MemorySource) else counts.used_count + counts.dropped_count
    exclusion = RowExclusion(tuple(sorted(diagnosis.rows)), row_count, columns)
    return replace(diagnosis, verdict="violated", findings=tuple(findings), remedy=Remedy(context.spec, exclusion))


def _find_other_cause(
    context: DiagnosticContext,
    candidates: InfluenceCandidates,
    indices: np.ndarray,
    shift: float,
    violation: str | None,
) -> str | None:
    """Return `violation` or "heavy_tails" if the rows at `indices` are not outliers after adjusting for it."""
    adjusted, scale_model = context.adjusted, context.scale_model
    if adjusted.is_degenerate:
        return violation
    largest = _compute_prediction_z_scores(context, candidates)[indices].max()
    others = adjusted.standardised / (scale_model(adjusted.sample)[adjusted.informative] if scale_model else 1)
    has_heavy_tails = get_normality_verdict(compute_qq_r_squared(others), len(others)) == "violated"
    # Non-normal errors have no known tail, so a moderate shift is compared with the largest other residual.
    is_typical = shift < 2 * MATERIAL_SHIFT and largest < np.abs(others).max() * (3 if has_heavy_tails else 1.5)
    if not is_typical and is_outlier(largest, candidates.row_count):
        return None
    return violation or ("heavy_tails" if has_heavy_tails else None)


def _compute_prediction_z_scores(context: DiagnosticContext, candidates: InfluenceCandidates) -> np.ndarray:
    """Return each candidate's absolute prediction error under the adjusted model, in standard errors."""
    adjusted, sample = context.adjusted, context.responses[0].select_sample(candidates.sample)
    if candidates.fit is not context.fit:
        fitted = context.fit.estimate.basis.transform_rows(sample.x).dot(context.fit.estimate.coef)
        if context.fit.recipe.offsets:  # which the surrogate's fitted values include
            fitted += sample.fitted - candidates.fit.basis.transform_rows(sample.x).dot(candidates.fit.estimate.coef)
        sample = replace(sample, fitted=fitted, residual=sample.y - fitted)
    sqrt_weights, projection = adjusted.response.compute_pearson(sample)[0], adjusted.projection
    leverage = sqrt_weights**2 * np.sum(adjusted.design.build_matrix(sample).dot(projection.orthonormal) ** 2, axis=1)
    scale = context.scale_model(sample) if context.scale_model else 1.0
    variance = adjusted.rss / projection.df * (scale**2 + leverage)
    return np.abs(sample.residual - adjusted.fit_trend()(sample)) * sqrt_weights / np.sqrt(variance)


def _report_unit_leverage(candidates: InfluenceCandidates, diagnosis: InfluenceDiagnosis) -> InfluenceDiagnosis:
    """A row of leverage 1 has no residual to test. That is expected of a singleton level, but not of a numeric term."""
    fit, sample, design = candidates.fit, candidates.sample, candidates.fit.recipe.design
    indices = np.flatnonzero(sample.leverage > UNIT_LEVERAGE_THRESHOLD)
    if not len(indices) or fit.bread is None:
        return diagnosis
    sensitivities = np.abs(compute_sensitivities(fit, fit.estimate.basis.transform_rows(sample.x[indices]).toarray()))
    depends = sensitivities > 1e-3 * sensitivities.max(axis=0)
    masks = {
        term: depends[span].any(axis=0)
        for term, span in zip(design.terms, design.spans, strict=True)
        if depends[span].any() and not term.factors
    }
    if not masks:
        return replace(diagnosis, findings=(*diagnosis.findings, Notice("singleton_levels")))
    rows = tuple(sample.row_numbers[indices[np.any(list(masks.values()), axis=0)]].tolist())
    finding = Notice("unit_leverage", {"terms": tuple(term.label for term in masks), "rows": rows})
    return InfluenceDiagnosis(verdict="unclear", findings=(finding,), rows=rows, features=_list_features(masks))
