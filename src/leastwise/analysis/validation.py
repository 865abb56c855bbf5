"""Nested validation: every choice is repeated on each training split and scored on its test rows."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from math import isfinite, nan

import numpy as np
from scipy import special

from leastwise.analysis.losses import (
    LossComparison,
    MeanEstimate,
    compare_losses,
    compute_fit_losses,
    compute_losses,
    estimate_mean,
    score_splits,
)
from leastwise.analysis.task import Task
from leastwise.analysis.time.naive import NaiveScore, score_naive_forecast
from leastwise.design.variables import Factor
from leastwise.errors import LeastwiseError
from leastwise.model_selection.estimators import build_extra_trees_grid
from leastwise.model_selection.nonlinear_models import NonlinearModel, predict_nonlinear
from leastwise.model_selection.subsamples import collect_row_numbers
from leastwise.models.core.fit import FittedModel
from leastwise.models.prediction import predict_intervals, predict_probabilities

type Procedure = Callable[[Task], tuple[FittedModel, FittedModel]]  # returns the baseline and the recommended fit
type ClassPredictions = tuple[np.ndarray, ...]  # class codes, shape (n,), and probabilities, shape (n, classes)

_MIN_HELD_OUT_ROWS = 400
_MIN_HELD_OUT_MINORITY_ROWS = 30
_MIN_FOREST_ROWS = 50
_FOREST_LOSS_RATIO = 0.8  # of the deviance, which is about 0.9 of the RMSE
_BASELINE_LOSS_RATIO = 0.9
_SKILL_LEVEL = 0.95  # of the one-sided test against the constant
_FOREST = NonlinearModel(build_extra_trees_grid, max_rows=5_000, needs_sklearn=False, is_tuned=False)


@dataclass(frozen=True)
class Score:
    error: MeanEstimate  # the RMSE for additive errors; otherwise half the mean deviance, which is the log loss
    share: MeanEstimate  # the coverage of the 95% prediction intervals, or the accuracy for classes


@dataclass(frozen=True, eq=False, kw_only=True)
class Validation:
    row_count: int  # of the held-out rows that were scored
    split_count: int
    sample_row_count: int | None  # None unless the splits divide a sample of the rows
    recommended: Score
    baseline: Score
    constant: Score  # of always predicting the training mean, or the class frequencies
    forest: Score | None
    beats_constant: bool
    baseline_is_better: bool
    forest_is_much_better: bool
    median_absolute_error: float  # of the recommended model; NaN for classes
    mean_absolute_errors: tuple[float, float]  # of the recommended model and the constant; error rates for classes
    class_predictions: ClassPredictions | None  # of the recommended model; None for a numeric target
    naive: NaiveScore | None  # of repeating the latest value, in a series or a panel

    @property
    def held_out_scores(self) -> Mapping[str, float]:
        """The finite scores of the recommended model, as `FittedModel.held_out_scores` names them."""
        names = ("rmse", "interval_coverage") if self.class_predictions is None else ("log_loss", "accuracy")
        values = self.recommended.error.value, self.recommended.share.value
        return frozendict({name: value for name, value in zip(names, values, strict=True) if isfinite(value)})


def validate_procedure(procedure: Procedure, task: Task, baseline_fit: FittedModel) -> Validation | None:
    """Score the fits that `procedure` returns against a constant and a random forest; None if no split can be fitted.

    The forest uses the variables and the rows of `baseline_fit`.
    """
    predictions: list[ClassPredictions] = []
    splits: list[tuple[Task, Task]] = []

    def score_split(train: Task, test: Task) -> np.ndarray:
        baseline, recommended = procedure(train)
        scores = np.full((test.row_count, 4, 3), nan)  # rows, models, and the two losses and the interval coverage
        scores[:, 0] = _score_fit(baseline, test)
        scores[:, 1] = _score_fit(recommended, test)
        scores[:, 2, :2] = _compute_constant_losses(train, test)
        if train.row_count >= _MIN_FOREST_ROWS:
            with suppress(LeastwiseError):  # such as for too many columns; the other scores remain valid
                scores[:, 3, :2] = _compute_forest_losses(baseline_fit, train, test)
        if baseline_fit.classes:
            predictions.append(_predict_classes(recommended, test, baseline_fit.classes, ~np.isnan(scores[:, 0, 0])))
        splits.append((train, test))
        return scores

    sample = task.sample
    scores, split_count = score_splits(sample, score_split, (4, 3), _count_required_rows(sample))
    is_scored = ~np.isnan(scores[:, :2, 0]).any(axis=1)
    if is_scored.sum() < 3:
        return None
    scores[~is_scored] = nan
    baseline, recommended, constant, forest = scores.swapaxes(0, 1)

    def compare(before: np.ndarray, after: np.ndarray, min_t: float = 1.0) -> LossComparison:
        return compare_losses(before[:, :2], after[:, :2], sample, min_t)

    against_forest = compare(recommended, forest)
    forest_beats_constant = compare(constant, forest).is_improvement  # otherwise the forest only overfits less
    return Validation(
        row_count=int(is_scored.sum()),
        split_count=split_count,
        sample_row_count=None if sample is task else sample.row_count,
        recommended=_summarise_scores(recommended, sample),
        baseline=_summarise_scores(baseline, sample),
        constant=_summarise_scores(constant, sample),
        forest=None if np.isnan(against_forest.after) else _summarise_scores(forest, sample),
        beats_constant=compare(
            constant, recommended, special.stdtrit(is_scored.sum() - 1, _SKILL_LEVEL)
        ).is_improvement,
        baseline_is_better=compare(recommended, baseline).improves_below(_BASELINE_LOSS_RATIO),
        forest_is_much_better=against_forest.improves_below(_FOREST_LOSS_RATIO) and forest_beats_constant,
        median_absolute_error=nan if baseline_fit.classes else float(np.nanmedian(recommended[:, 1])),
        mean_absolute_errors=(float(np.nanmean(recommended[:, 1])), float(np.nanmean(constant[:, 1]))),
        class_predictions=tuple(map(np.concatenate, zip(*predictions, strict=True))) or None,
        naive=score_naive_forecast(splits) if sample is task else None,
    )


def _count_required_rows(task: Task) -> int:
    """Return the number of rows to hold out. A score for a rare class depends on the rows of that class alone."""
    if not task.family.is_categorical:
        return _MIN_HELD_OUT_ROWS
    minority_count = task.row_count - int(np.bincount(task.block.get_labels(task.target).codes).max())
    return max(_MIN_HELD_OUT_ROWS, _MIN_HELD_OUT_MINORITY_ROWS * task.row_count // max(minority_count, 1))


def _predict_classes(fit: FittedModel, test: Task, classes: tuple[str, ...], mask: np.ndarray) -> ClassPredictions:
    """Return the rows of `mask` in terms of all `classes`, some of which the training rows of `fit` may lack."""
    codes, predicted = Factor((test.target,), classes).lookup_codes(test.block), predict_probabilities(fit, test.source)
    probabilities = predicted @ (np.array(fit.classes)[:, None] == np.array(classes))
    mask = mask & (codes >= 0) & ~np.isnan(predicted).any(axis=1)
    return codes[mask], probabilities[mask]


def _score_fit(fit: FittedModel, test: Task) -> np.ndarray:
    """Return each row's two losses and whether its 95% prediction interval covers it, shape (n, 3)."""
    if fit.classes:
        return np.column_stack([compute_fit_losses(fit, test), np.full(test.row_count, nan)])
    intervals, y = predict_intervals(fit, test.source, "prediction", 0.95), test.block.get_numbers(test.target)
    low, high = intervals["low"], intervals["high"]
    tolerance = 1e-9 * np.abs(y).max(initial=0)  # the intervals of a perfect fit have no width
    is_covered = np.where(np.isnan(low), nan, (low - tolerance <= y) & (y <= high + tolerance))
    return np.column_stack([compute_losses(intervals["estimate"], (), test), is_covered])


def _compute_constant_losses(train: Task, test: Task) -> np.ndarray:
    if not train.family.is_categorical:
        return compute_losses(train.block.get_numbers(train.target).mean(), (), test)
    labels = train.block.get_labels(train.target)
    frequencies = np.bincount(labels.codes, minlength=len(labels.levels)) / train.row_count
    return compute_losses(np.tile(frequencies, (test.row_count, 1)), labels.levels, test)


def _compute_forest_losses(baseline: FittedModel, train: Task, test: Task) -> np.ndarray:
    dataset = baseline.require_dataset("lw.analyze")
    usable, train_rows, test_rows = collect_row_numbers(dataset), train.block.row_numbers, test.block.row_numbers
    indices = np.flatnonzero(np.isin(test_rows, usable))
    (result,) = predict_nonlinear(_FOREST, dataset, [(train_rows[np.isin(train_rows, usable)], test_rows[indices])])
    predicted = baseline.response_transform.invert(result.predicted)
    if baseline.classes:  # smoothing bounds the log loss of a vote that is unanimous and wrong
        predicted = 0.98 * predicted + 0.02 / len(baseline.classes)
    losses = np.full((test.row_count, 2), nan)
    losses[indices] = compute_losses(predicted, baseline.classes, test.take_rows(indices))
    return losses


def _summarise_scores(scores: np.ndarray, task: Task) -> Score:
    deviance = estimate_mean(scores[:, 0], task)
    share = estimate_mean(1 - scores[:, 1] if task.family.is_categorical else scores[:, 2], task)
    if not task.family.has_additive_errors:
        return Score(MeanEstimate(deviance.value / 2, deviance.error / 2), share)
    rmse = deviance.value**0.5
    return Score(MeanEstimate(rmse, deviance.error / (2 * rmse) if rmse else 0.0), share)  # by the delta method
