"""Recommend the baseline where validation shows that it predicts far better than the additive model."""

from dataclasses import replace

from leastwise.analysis.baseline import Baseline, fit_finite_model
from leastwise.analysis.steps import ModelStep
from leastwise.analysis.task import Task
from leastwise.analysis.validation import Validation, validate_procedure
from leastwise.inference.covariance import CovarianceSpec
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.spec import ModelSpec
from leastwise.notices import Notice

_FALLBACK_RMSE_RATIO = 0.6  # a smaller lead of the baseline often fails to hold on further rows


def is_baseline_far_better(validation: Validation, task: Task) -> bool:
    """The usual cause is an almost exact line through a long tail or beyond the range, which `shrink()` bends."""
    is_eligible = task.family.has_additive_errors and not task.groups
    is_far = validation.baseline.error.value < _FALLBACK_RMSE_RATIO * validation.recommended.error.value
    return is_eligible and is_far and validation.baseline_is_better


def fall_back_to_baseline(
    baseline: Baseline, task: Task, rejected: ModelSpec, validation: Validation
) -> tuple[ModelSpec, tuple[ModelStep, ...], Validation | None]:
    """Return the baseline as a model that predicts every row, the step that rejected the other, and its validation."""
    spec = baseline.imputing_spec
    if not spec.penalty:
        spec = replace(spec, covariance=CovarianceSpec("HC3" if task.order is None else "HAC"), order=task.order)
    reduction = 1 - validation.baseline.error.value / validation.recommended.error.value
    reason = Notice("reason_plain_model_better", {"reduction": reduction})
    step = ModelStep("mean", Notice("remedy_shrinkage", {"curves": ()}), False, reason, rejected)

    def refit_both(train: Task) -> tuple[FittedModel, FittedModel]:
        return baseline.refit(train), fit_finite_model(spec, train)

    return spec, (step,), validate_procedure(refit_both, task, baseline.fit)
