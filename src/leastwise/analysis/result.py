"""The result of an analysis, and the limitations that follow from it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from leastwise.analysis.column_terms import ColumnDecision
from leastwise.analysis.findings.records import FindingSet
from leastwise.analysis.steps import ModelStep
from leastwise.analysis.validation import Validation
from leastwise.data.threads import single_threaded_blas
from leastwise.diagnostics.records import Diagnoses
from leastwise.diagnostics.run import run_diagnostics
from leastwise.models.core.fit import FittedModel
from leastwise.notices import Notice

_MIN_CLASS_ROWS = 10
_MIN_COVERAGE = 0.93  # of the 95% prediction intervals
_MAX_RELATIVE_ERROR = 0.25  # the standard error of the RMSE, over the RMSE


@dataclass(frozen=True, eq=False, kw_only=True)
class AnalysisResult:
    target: str
    groups: tuple[str, ...]  # as given or detected
    order: str | None
    baseline: FittedModel
    recommended: FittedModel
    diagnoses: Diagnoses  # of `recommended`
    decisions: tuple[ColumnDecision, ...]  # those that flag a leak come first
    steps: tuple[ModelStep, ...]
    validation: Validation | None  # None if there are too few rows to split
    findings: FindingSet

    @cached_property
    def baseline_diagnoses(self) -> Diagnoses:
        """Only the report and the JSON show these, and their remedies cost many fits."""
        with single_threaded_blas():
            return run_diagnostics(self.baseline, groups=list(self.groups) or None, order=self.order)

    def __getstate__(self) -> dict[str, Any]:
        """A pickled fit has no data, so the diagnoses are computed first."""
        return {**vars(self), "baseline_diagnoses": self.baseline_diagnoses}

    @property
    def has_selected_mean(self) -> bool:
        """Whether the recommended model differs from the baseline in its mean, and not only in its errors."""
        old, new = self.baseline.spec, self.recommended.spec
        return (old.formula, old.family, old.penalty) != (new.formula, new.family, new.penalty)

    @property
    def has_imputation(self) -> bool:
        return any(decision.action == "filled" for decision in self.decisions)

    @property
    def is_exact_fit(self) -> bool:
        return self.recommended.statistics.get("sigma") == 0

    def generate_limitations(self) -> Iterator[Notice]:
        """Yield what limits the conclusions, apart from violated assumptions."""
        fit = self.recommended
        yield from (Notice("findings_joint_effect", {"features": f.features}) for f in self.findings.joint_effects)
        yield from self.findings.notices
        if fit.classes and (counts := fit.training_scores.confusion.sum(axis=1)).min() < _MIN_CLASS_ROWS:
            yield Notice(
                "limitation_rare_class", {"label": fit.classes[counts.argmin()], "row_count": int(counts.min())}
            )
        if (validation := self.validation) is None or self.is_exact_fit:
            return
        error, coverage = validation.recommended.error, validation.recommended.share
        if not fit.classes and coverage.value + 2 * coverage.error < _MIN_COVERAGE:
            yield Notice("limitation_undercoverage", {"coverage": coverage.value})
        if not fit.classes and error.error > _MAX_RELATIVE_ERROR * error.value:
            yield Notice("limitation_unstable_rmse", {"median_error": validation.median_absolute_error})
        if validation.baseline_is_better and self.has_selected_mean:
            yield Notice("limitation_overfitted_search")
        if validation.forest_is_much_better:
            yield Notice("limitation_forest_better")
