"""The baseline model: maximum likelihood, with a penalty or a correction only where it has no stable estimate."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.analysis.losses import compute_fit_losses, score_splits
from leastwise.analysis.steps import ModelStep
from leastwise.analysis.task import Task
from leastwise.design.formula import Formula
from leastwise.errors import LeastwiseError, SeparationError
from leastwise.models.core.classes import get_classes
from leastwise.models.core.estimators import MaximumLikelihood
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.penalty import PenaltySpec
from leastwise.models.core.spec import ModelSpec
from leastwise.models.fitting import fit_model
from leastwise.notices import Notice

_MIN_ROWS = 5
_MIN_ROWS_PER_COEFFICIENT = 2
_MAX_CLASSES = 30
# A penalised likelihood is too slow for a full path on every fold, so these few values are tried in turn.
_PRIOR_PRECISIONS = (100, 10, 1, 0.1, 0.01)  # of a standardised coefficient
_ELASTIC_NET_ALPHAS = (0.3, 0.1, 0.05, 0.02, 0.006, 0.002)
_MIN_TUNING_ROWS = 100


@dataclass(frozen=True, eq=False)
class Baseline:
    fit: FittedModel
    step: ModelStep | None = None  # the penalty or the correction, if it needs one

    @staticmethod
    def from_formula(formula: Formula, task: Task) -> Baseline:
        spec = ModelSpec(formula, task.family)
        dataset = spec.prepare_dataset(task.source)
        row_count, class_count = dataset.row_counts.used_count, len(get_classes(dataset.recipe))
        if row_count < _MIN_ROWS:
            raise LeastwiseError(f"An analysis needs at least {_MIN_ROWS} usable rows, and there are {row_count}.")
        if class_count > min(_MAX_CLASSES, max(row_count / 3, 2)):
            raise LeastwiseError(
                f"{task.target!r} has {class_count:,} different labels in {row_count:,} rows, too many for classes. "
                "Merge them, or choose another target."
            )
        coefficient_count = dataset.recipe.design.width * task.family.for_level_count(class_count).predictor_count
        reason = Notice("reason_separation")
        if row_count < _MIN_ROWS_PER_COEFFICIENT * coefficient_count and not formula.has_smooths:
            reason = Notice("reason_wide_data", {"coefficient_count": coefficient_count, "row_count": row_count})
            spec = _add_elastic_net(spec, task)
        fit = fit_finite_model(spec, task)
        if fit.spec.penalty is None and not fit.spec.uses_firth:
            return Baseline(fit)
        remedy = Notice("remedy_firth" if fit.spec.uses_firth else "remedy_penalty")
        return Baseline(fit, ModelStep("plain", remedy, True, reason, fit.spec))

    @property
    def imputing_spec(self) -> ModelSpec:
        """The same model, as one that predicts every new row."""
        return replace(self.fit.spec, impute=True)

    def refit(self, task: Task) -> FittedModel:
        """Fit other rows with the same strength of penalty, as a model that predicts every new row."""
        spec = self.imputing_spec
        if spec.penalty is not None:
            spec = _fix_penalty(spec, spec.penalty.l1_ratio, self.fit.statistics["alpha"])
        return fit_finite_model(spec, task)


def fit_finite_model(spec: ModelSpec, task: Task) -> FittedModel:
    """Fit `spec` or, if the classes are separated, add Firth's correction (two classes) or a ridge penalty."""
    try:
        return fit_model(spec, task.source)
    except SeparationError:
        if spec.formula.has_smooths:
            raise
    if spec.family.is_categorical and len(np.unique(task.block.get_labels(task.target).codes)) == 2:
        return fit_model(replace(spec, estimator=MaximumLikelihood(firth=True)), task.source)
    alphas = tuple(float(f"{precision / task.row_count:.1g}") for precision in _PRIOR_PRECISIONS)
    return fit_model(_search_alpha(spec, task, 0.0, alphas), task.source)


def _add_elastic_net(spec: ModelSpec, task: Task) -> ModelSpec:
    if not spec.family.has_additive_errors:
        return _search_alpha(spec, task, 0.5, _ELASTIC_NET_ALPHAS)
    penalty = PenaltySpec("elastic_net", 0.5, "mean", True, None)
    return replace(spec, penalty=penalty, groups=task.groups, order=None if task.groups else task.order)


def _fix_penalty(spec: ModelSpec, l1_ratio: float, alpha: float) -> ModelSpec:
    penalty = PenaltySpec("elastic_net", l1_ratio, "mean", True, (alpha,))
    return ModelSpec(spec.formula, spec.family, penalty=penalty, impute=spec.impute)


def _search_alpha(spec: ModelSpec, task: Task, l1_ratio: float, alphas: tuple[float, ...]) -> ModelSpec:
    """Decrease alpha along `alphas` until the held-out loss rises, scoring as few folds as possible."""
    best_alpha, best_loss = alphas[0], np.inf
    for alpha in alphas:
        score_split = partial(_score_spec, _fix_penalty(replace(spec, impute=True), l1_ratio, alpha))
        losses = score_splits(task.sample, score_split, (2,), _MIN_TUNING_ROWS)[0][:, 0]
        if np.isnan(losses).all() or (loss := np.nanmean(losses)) > best_loss * (1 + 1e-6):  # null models tie
            break
        best_alpha, best_loss = alpha, loss
    return _fix_penalty(spec, l1_ratio, best_alpha)


def _score_spec(spec: ModelSpec, train: Task, test: Task) -> np.ndarray:
    return compute_fit_losses(fit_model(spec, train.source), test)
