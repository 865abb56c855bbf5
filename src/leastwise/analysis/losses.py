"""Per-row losses on held-out rows, on the target's own scale, and paired comparisons between models.

A loss array has shape (n, 2): the family's unit deviance, and the absolute error, which for classes is the 0-1 loss.
A row that was not scored holds NaN.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from math import nan
from typing import Any

import numpy as np

from leastwise.analysis.task import Task
from leastwise.design.formula import Formula
from leastwise.design.preparation import prepare_dataset
from leastwise.design.syntax import Name
from leastwise.design.variables import Factor
from leastwise.errors import LeastwiseError
from leastwise.model_selection.ranking import compute_clustered_sum_se
from leastwise.model_selection.subsamples import collect_row_numbers
from leastwise.models.core.fit import FittedModel
from leastwise.models.prediction import predict_mean, predict_probabilities
from leastwise.resampling.cross_validation import map_folds
from leastwise.resampling.folds import build_folds
from leastwise.resampling.spec import CrossValidationSpec

_FOLD_COUNT = 5
_MIN_RELATIVE_GAIN = 0.015  # of the deviance; less does not justify a more complex model
_MAX_ERROR_RATIO = 0.8
_MIN_PROBABILITY = 1e-6
_MAX_ERROR = 1e150  # keeps its square finite


@dataclass(frozen=True)
class MeanEstimate:
    """A mean over held-out rows."""

    value: float = nan
    error: float = nan  # its standard error


@dataclass(frozen=True)
class LossComparison:
    """The mean deviances of two models on the rows that both predicted; NaN if there are too few."""

    before: float = nan
    after: float = nan
    is_improvement: bool = False  # whether the second model is better by a material and significant margin
    error_ratio: float | None = None  # the geometric mean ratio of absolute errors, if it broke a tie

    def improves_below(self, ratio: float) -> bool:
        """Return whether the second model is better, with less than `ratio` times the first one's deviance."""
        return self.is_improvement and self.after < ratio * self.before


def compute_fit_losses(fit: FittedModel, test: Task) -> np.ndarray:
    predict = predict_probabilities if fit.classes else predict_mean
    return compute_losses(predict(fit, test.source), fit.classes, test)


def compute_losses(predicted: Any, classes: Sequence[str], test: Task) -> np.ndarray:
    """Return the losses of predicted means, shape (n,), or of the probabilities of `classes`, shape (n, classes)."""
    if not classes:
        y = test.block.get_numbers(test.target)
        mean = np.clip(predicted, y - _MAX_ERROR, y + _MAX_ERROR)
        return np.column_stack([test.family.compute_deviance(y, mean), np.abs(y - mean)])
    codes = Factor((test.target,), tuple(classes)).lookup_codes(test.block)
    # The event is that the row has its observed class, which has probability 0 if the training rows lacked it.
    probability = np.where(codes < 0, 0, predicted[np.arange(len(codes)), codes])
    deviance = test.family.compute_deviance(np.ones(len(codes)), np.maximum(probability, _MIN_PROBABILITY))
    return np.column_stack([deviance, np.where(np.isnan(probability), nan, predicted.argmax(axis=1) != codes)])


def _build_splits(task: Task) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each fold's training and test row indices. Folds predict forward in time, or else keep groups whole."""
    formula, is_categorical = Formula(Name(task.target), ()), task.family.is_categorical
    roles = task.roles if task.order is None else {"order": task.order}
    dataset = prepare_dataset(formula, task.source, categorical_response=is_categorical, **roles)
    unit_count = min([dataset.row_counts.used_count, *(len(group.levels) for group in dataset.recipe.groups)])
    folds = build_folds(dataset, CrossValidationSpec(max(min(_FOLD_COUNT, unit_count), 2)))
    used = np.flatnonzero(np.isin(task.block.row_numbers, collect_row_numbers(dataset)))
    return [(used[train], used[test]) for train, test in folds.compute_splits(dataset)]


def score_splits(
    task: Task, score_split: Callable[[Task, Task], np.ndarray], shape: tuple[int, ...], min_row_count: int
) -> tuple[np.ndarray, int]:
    """Return `score_split(train, test)` for each held-out row, shape (n, *shape), and the number of splits scored.

    The latest split comes first, as the most like the future. A split that cannot be fitted is skipped, and so are
    those that remain once `min_row_count` rows have been held out.
    """
    scores, row_counts = np.full((task.row_count, *shape), nan), list[int]()

    def score_fold(split: tuple[np.ndarray, np.ndarray]) -> None:
        train, test = split
        with suppress(LeastwiseError):
            scores[test] = score_split(task.take_rows(train), task.take_rows(test))
            row_counts.append(len(test))

    map_folds(score_fold, takewhile(lambda _: sum(row_counts) < min_row_count, reversed(_build_splits(task))))
    return scores, len(row_counts)


def estimate_mean(values: np.ndarray, task: Task) -> MeanEstimate:
    """Return the mean of one value per row, skipping NaN, with a standard error clustered by group or by period."""
    indices = np.flatnonzero(~np.isnan(values))
    if len(indices) < 2:
        return MeanEstimate()
    mean, clusters = float(values[indices].mean()), np.arange(len(indices))
    if task.groups:
        clusters = np.unique(task.block.get_labels(task.groups[0]).codes[indices], return_inverse=True)[1]
    elif task.order is not None:
        indices = indices[np.argsort(task.block.get_numbers(task.order)[indices], kind="stable")]
        clusters //= round(len(indices) ** (1 / 3))
    error = compute_clustered_sum_se(values[indices] - mean, clusters) / len(indices)
    return MeanEstimate(mean, 0.0 if error < 1e-12 * abs(mean) else error)


def compare_losses(before: np.ndarray, after: np.ndarray, task: Task, min_t: float = 1.0) -> LossComparison:
    """Compare two loss arrays. A gain is significant if it exceeds `min_t` standard errors."""
    is_paired = ~np.isnan(before + after).any(axis=1)
    if is_paired.sum() < max(0.7 * (~np.isnan(before[:, 0])).sum(), 3):
        return LossComparison()
    old, new = float(before[is_paired, 0].mean()), float(after[is_paired, 0].mean())
    gain, absolute_gain = (estimate_mean(differences, task) for differences in (before - after).T)
    # A few large additive errors can dominate the squared error, so the absolute error may also supply the evidence.
    is_additive = task.family.has_additive_errors
    is_significant = gain.value > min_t * gain.error or (
        is_additive and absolute_gain.value > min_t * absolute_gain.error
    )
    if is_significant and new < (1 - _MIN_RELATIVE_GAIN) * old:
        return LossComparison(old, new, True)
    if not is_additive or gain.value < -gain.error or new > 1.5 * old:
        return LossComparison(old, new)
    # If the target spans orders of magnitude, its largest rows dominate both losses. The log ratio breaks that tie.
    offset = np.median(before[is_paired, 1]) / 100 + 1e-300
    log_ratio = estimate_mean(np.log((after[:, 1] + offset) / (before[:, 1] + offset)), task)
    is_improvement = bool(log_ratio.value + 2 * log_ratio.error < np.log(_MAX_ERROR_RATIO))
    return LossComparison(old, new, is_improvement, float(np.exp(log_ratio.value)))
