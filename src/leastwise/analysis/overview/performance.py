"""How well a model predicts: average errors for numbers; gains, lift and thresholds for classes."""

from dataclasses import dataclass
from math import nan
from typing import Self

import numpy as np

from leastwise.analysis.overview.sample import MIN_OBSERVED_ROWS, ResponseSample
from leastwise.analysis.time.naive import NaiveScore
from leastwise.analysis.validation import Validation
from leastwise.effects.scale import ResponseScale
from leastwise.models.core.fit import FittedModel
from leastwise.solvers.roc import ScoreHistogram

_MAX_EVENT_SHARE = 0.7  # above it, the other class is the one to find
_THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
_MAX_THRESHOLD_COUNT = 6
_GAIN_FRACTIONS = np.linspace(0, 1, 51)


@dataclass(frozen=True, kw_only=True)
class NumericPerformance:
    row_count: int
    is_held_out: bool
    absolute_error: float  # the mean
    constant_error: float = nan  # the same for always predicting the mean
    r2: float = nan
    naive: NaiveScore | None = None  # for a forecast
    share_below: float = nan  # the fraction of the rows at or below their prediction, for a quantile other than 0.5
    is_on_model_scale: bool = False  # whether the figures are those of a transformed response such as log(y)


@dataclass(frozen=True)
class ThresholdScore:
    """The result of flagging the rows whose probability exceeds `threshold`."""

    threshold: float
    flagged_share: float
    precision: float
    recall: float


@dataclass(frozen=True, eq=False)
class Gains:
    """The result of taking rows in descending order of their probability of one class."""

    class_index: int
    base_rate: float
    fractions: np.ndarray  # of all rows
    recalls: np.ndarray  # the share of the class that lies in each fraction
    thresholds: tuple[ThresholdScore, ...]
    top_fraction: float  # the smallest round fraction that has enough rows to report

    def get_recall(self, fraction: float) -> float:
        return float(np.interp(fraction, self.fractions, self.recalls))

    def get_lift(self, fraction: float) -> float:
        return self.get_recall(fraction) / fraction


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassPerformance:
    row_count: int
    is_held_out: bool
    confusion: np.ndarray  # summed row weights, actual class by predicted class
    gains: Gains | None = None  # only for two classes and enough rows

    @classmethod
    def from_probabilities(cls, y: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None) -> Self:
        """`probabilities` has shape (n, classes). Rows without `weights` are held out."""
        count, is_held_out = probabilities.shape[1], weights is None
        weights = np.ones(len(y)) if weights is None else weights
        confusion = np.bincount(y * count + probabilities.argmax(axis=1), weights, count**2).reshape(count, count)
        has_gains = count == 2 and len(y) >= 4 * MIN_OBSERVED_ROWS and confusion.sum(axis=1).all()
        gains = _compute_gains(y, probabilities, weights) if has_gains else None
        return cls(row_count=len(y), is_held_out=is_held_out, confusion=confusion, gains=gains)

    @property
    def accuracy(self) -> float:
        return float(self.confusion.trace() / self.confusion.sum())

    @property
    def shares(self) -> np.ndarray:
        return np.asarray(self.confusion.sum(axis=1) / self.confusion.sum())

    def compute_class_scores(self) -> np.ndarray:
        """Return each class's recall and precision, shape (2, classes); NaN where there are too few rows."""
        totals = np.array([self.confusion.sum(axis=1), self.confusion.sum(axis=0)])
        is_reportable = totals / self.confusion.sum() * self.row_count > MIN_OBSERVED_ROWS - 0.5
        return np.asarray(self.confusion.diagonal() / np.where(is_reportable, totals, nan))


type Performance = NumericPerformance | ClassPerformance


def _compute_gains(y: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> Gains:
    class_index = int(np.average(y, weights=weights) <= _MAX_EVENT_SHARE)
    scores, is_event = probabilities[:, class_index], y == class_index
    base_rate = float(np.average(is_event, weights=weights))
    false_rates, recalls = ScoreHistogram.from_scores(scores, is_event, weights, np.inf).compute_roc_curve()
    fractions = base_rate * recalls + (1 - base_rate) * false_rates
    thresholds: dict[int, ThresholdScore] = {}  # by the number of rows flagged, which omits repeats
    for threshold in _THRESHOLDS:
        if MIN_OBSERVED_ROWS <= (count := int((mask := scores > threshold).sum())) <= len(y) - MIN_OBSERVED_ROWS:
            flagged, found = weights[mask].sum(), weights[mask & is_event].sum()
            shares = flagged / weights.sum(), found / flagged, found / weights[is_event].sum()
            thresholds[count] = ThresholdScore(threshold, *map(float, shares))
    return Gains(
        class_index,
        base_rate,
        _GAIN_FRACTIONS,
        np.interp(_GAIN_FRACTIONS, fractions, recalls),
        tuple(thresholds.values())[-_MAX_THRESHOLD_COUNT:],
        0.1 if len(y) >= 30 * MIN_OBSERVED_ROWS else 0.2 if len(y) >= 10 * MIN_OBSERVED_ROWS else 0.3,
    )


def compute_held_out_performance(validation: Validation) -> Performance:
    if validation.class_predictions is not None:
        codes, probabilities = validation.class_predictions
        return ClassPerformance.from_probabilities(codes, probabilities, None)
    rmse, constant_rmse = validation.recommended.error.value, validation.constant.error.value
    return NumericPerformance(
        row_count=validation.row_count,
        is_held_out=True,
        absolute_error=validation.mean_absolute_errors[0],
        constant_error=validation.mean_absolute_errors[1],
        naive=validation.naive,
        r2=1 - (rmse / constant_rmse) ** 2 if constant_rmse else nan,
    )


def compute_training_performance(fit: FittedModel, sample: ResponseSample | None) -> Performance:
    row_count = int(fit.statistics["n"])
    if sample is None:
        if fit.classes:
            return ClassPerformance(row_count=row_count, is_held_out=False, confusion=fit.training_scores.confusion)
        return NumericPerformance(
            row_count=row_count,
            is_held_out=False,
            absolute_error=fit.stats["mae"],
            r2=fit.statistics.get("r2", nan) if fit.recipe.design.intercept else nan,
            is_on_model_scale=not fit.response_transform.is_identity,
        )
    y, predicted, weights = sample.y, sample.predicted, sample.weights
    if fit.classes:
        probabilities = predicted if predicted.ndim == 2 else np.column_stack([1 - predicted, predicted])
        return ClassPerformance.from_probabilities(y.astype(np.intp), probabilities, weights)
    errors = np.abs([y - predicted, y - np.average(y, weights=weights)])
    absolute_error, constant_error = np.average(errors, axis=1, weights=weights).tolist()
    squares, constant_squares = np.dot((errors / (errors.max() or 1)) ** 2, weights).tolist()
    is_tail = ResponseScale.from_fit(fit).quantile not in (None, 0.5)
    return NumericPerformance(
        share_below=float(np.average(y <= predicted, weights=weights)) if is_tail else nan,
        row_count=len(y),
        is_held_out=False,
        absolute_error=absolute_error if absolute_error > 1e-10 * constant_error else 0.0,
        constant_error=constant_error,
        r2=1 - squares / constant_squares if constant_squares and not fit.spec.is_robust else nan,
    )
