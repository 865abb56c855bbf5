"""The statistics of fit that need a pass of their own over the training rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.recipe import Rows
from leastwise.design.scans import Scan
from leastwise.families.categorical import evaluate_multinomial
from leastwise.families.family import Family
from leastwise.models.core.linear_predictor import LinearPredictor
from leastwise.solvers.roc import ScoreHistogram

MAX_STREAMED_SCORES = 1 << 18


@dataclass(frozen=True, eq=False)
class TrainingScores:
    values: Mapping[str, float]  # by the names of `list_score_names`
    confusion: np.ndarray  # summed row weights, actual class by predicted class; empty for a numeric response


def list_score_names(family: Family) -> tuple[str, ...]:
    if not family.is_categorical:
        return ("mae",)
    return (*["auc"] * (family.predictor_count == 1), "log_loss", "brier", "accuracy")


def score_training_rows(dataset: Dataset, predictor: LinearPredictor) -> Scan[TrainingScores]:
    if predictor.family.is_categorical:
        return (yield from score_classes(dataset, predictor, None))

    def sum_absolute_errors(rows: Rows) -> tuple[float, float]:
        errors = rows.apply_weights(np.abs(predictor.family.compute_residuals(predictor.compute_fitted(rows), rows.y)))
        return float(errors.sum()), float(len(rows) if rows.weights is None else rows.weights.sum())

    total, weight = yield sum_absolute_errors
    return TrainingScores({"mae": total / weight}, np.empty((0, 0)))


def choose_classes(class_probabilities: np.ndarray, threshold: float | None) -> np.ndarray:
    """Return each row's most probable class code; or 1 where the event's probability exceeds `threshold`."""
    if class_probabilities.shape[1] > 2:
        return np.argmax(class_probabilities, axis=1)
    return (class_probabilities[:, 1] > (class_probabilities[:, 0] if threshold is None else threshold)).astype(np.intp)


def compute_brier_scores(residuals: np.ndarray) -> np.ndarray:
    """Return each row's Brier score from residuals of shape (n, classes). By convention, one of two classes counts."""
    return np.asarray(residuals[:, 1] ** 2 if residuals.shape[1] == 2 else np.square(residuals).sum(axis=1))


def score_classes(dataset: Dataset, predictor: LinearPredictor, threshold: float | None) -> Scan[TrainingScores]:
    class_count = predictor.family.predictor_count + 1
    max_scores = np.inf if dataset.is_in_memory else MAX_STREAMED_SCORES

    def score_block(rows: Rows) -> tuple[np.ndarray, float, float, ScoreHistogram | None]:
        eta = predictor.compute_fitted(rows)
        losses, residuals, class_probabilities = evaluate_multinomial(
            predictor.family.compute_class_log_odds(eta), rows.y
        )
        cells = rows.y.astype(np.intp) * class_count + choose_classes(class_probabilities, threshold)
        squares = compute_brier_scores(residuals)
        ranking = ScoreHistogram.from_scores(eta, rows.y == 1, rows.weights, max_scores) if class_count == 2 else None
        counts = np.bincount(cells, rows.weights, class_count**2) * 1.0
        return counts, float(rows.apply_weights(squares).sum()), float(rows.apply_weights(losses).sum()), ranking

    counts, squares, loss, ranking = yield score_block
    confusion, total = counts.reshape(class_count, class_count), float(counts.sum())
    values = {"log_loss": loss / total, "brier": squares / total, "accuracy": float(confusion.trace() / total)}
    return TrainingScores(values if ranking is None else {"auc": ranking.compute_auc(), **values}, confusion)
