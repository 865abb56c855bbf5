"""The checks of a quantile or MM fit, which assumes neither normal errors nor the absence of outliers."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from leastwise.design.recipe import Rows
from leastwise.diagnostics.core.context import DiagnosticContext
from leastwise.diagnostics.core.deletion import compute_changes, delete_rows
from leastwise.diagnostics.core.influential_rows import MATERIAL_SHIFT
from leastwise.diagnostics.records import Diagnosis, InfluenceDiagnosis, NormalityDiagnosis, Remedy
from leastwise.errors import LeastwiseError
from leastwise.inference.covariance import CovarianceSpec
from leastwise.models.core.estimators import Autoregressive, MaximumLikelihood, Robust
from leastwise.models.core.linear_predictor import LinearPredictor
from leastwise.models.fitting import fit_dataset
from leastwise.models.sample import RowSample
from leastwise.notices import Notice
lazy from leastwise.models.robust.result import RobustPart

_MIN_HIGH_LEVERAGE = 0.1


class RobustContext(DiagnosticContext):
    """Its residuals are the fit's bounded scores, so that the checks test the fitted quantile or centre."""

    @cached_property
    def raw_context(self) -> DiagnosticContext:
        return DiagnosticContext(self.fit, self.dataset, self.tested_dataset)

    @cached_property
    def sample(self) -> RowSample:
        sample, part = self.raw_context.sample, self.fit.require_part(RobustPart)
        return replace(sample, residual=part.compute_working_residuals(self.fit, sample.residual))

    @cached_property
    def outliers(self) -> tuple[int, ...]:
        return ()

    def run_check(self, name: str, diagnose: Callable[[DiagnosticContext], Diagnosis]) -> Diagnosis:
        if name == "normality":
            handled = Notice("handled", {"violation": "non_normality", "method": "robust_loss"})
            return NormalityDiagnosis(verdict="ok", findings=(handled,), handled_by=handled)
        if name == "influence":
            return _diagnose_leverage(self)
        if name == "fixed_features":
            return Diagnosis(verdict="untestable", findings=(Notice("attenuation_possible"),))
        diagnosis = diagnose(self.raw_context if name == "equal_variance" else self)
        return replace(diagnosis, remedy=diagnosis.remedy and self._keep_estimator(diagnosis.remedy))

    def _keep_estimator(self, remedy: Remedy) -> Remedy | None:
        spec = remedy.spec
        if isinstance(spec.estimator, Autoregressive) and self.spec.covariance.kind != "HAC":
            spec = replace(self.spec, covariance=CovarianceSpec("HAC"), order=spec.order)
        elif isinstance(spec.estimator, MaximumLikelihood) and spec.family == self.spec.family and not spec.penalty:
            spec = replace(spec, estimator=self.spec.estimator)
        return replace(remedy, spec=spec) if spec.estimator == self.spec.estimator else None


def _diagnose_leverage(context: DiagnosticContext) -> InfluenceDiagnosis:
    """A quantile fit resists extreme responses but not extreme features, so it is repeated without those rows."""
    fit, design = context.fit, context.fit.recipe.design
    handled = Notice("handled", {"violation": "outliers", "method": "robust_loss"})
    diagnosis = InfluenceDiagnosis(verdict="ok", findings=(handled,), handled_by=handled)
    columns = [k for term, span in zip(design.terms, design.spans, strict=True) if not term.factors for k in span]
    if isinstance(fit.spec.estimator, Robust) or not columns:
        return diagnosis
    threshold = max(_MIN_HIGH_LEVERAGE, 3 * fit.basis.rank / context.dataset.row_counts.used_count)
    if not (rows := tuple(context.dataset.reduce(partial(_list_high_leverage, fit.linear_predictor, threshold)))):
        return diagnosis
    try:
        refit = fit_dataset(fit.spec, delete_rows(context.dataset, rows))
    except LeastwiseError:
        return InfluenceDiagnosis(verdict="unclear", findings=(Notice("refit_failed", {"rows": rows}),), rows=rows)
    change = next(iter(compute_changes(fit, refit, np.array(columns))), None)
    if change is None or change.shift < MATERIAL_SHIFT:
        return diagnosis
    findings = (Notice("coefficient_shift", {"rows": rows, **vars(change)}), Notice("quantile_leverage"))
    return InfluenceDiagnosis(verdict="unclear", findings=findings, effect=change.shift, rows=rows, changes=(change,))


def _list_high_leverage(predictor: LinearPredictor, threshold: float, rows: Rows) -> list[int]:
    return list(rows.block.row_numbers[predictor.compute_leverage(rows) > threshold].tolist())
