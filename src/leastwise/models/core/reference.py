"""What a model file keeps of its training data, so that new data can be compared with it. No bin holds a single row."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class FeatureReference:
    """The training distribution of one column: a number has `edges`, and a factor `levels`."""

    counts: np.ndarray  # rows in each bin, shape (len(edges) + 1,) or (len(levels) + 1,); the last is every other level
    edges: np.ndarray
    levels: tuple[str, ...]
    missing_share: float  # of the rows given, before any was dropped
    unseen_share: float  # that new rows from the same population are expected to have


@dataclass(frozen=True, eq=False)
class TrainingReference:
    features: Mapping[str, FeatureReference]
    prediction_edges: np.ndarray  # the deciles of the predictions, which are the bins of a calibration table
    expected_loss: float  # the mean squared error or log loss expected on new rows; NaN if there is no estimate
    is_held_out: bool  # False: `expected_loss` is the training loss plus an estimate of its optimism
    # The weighted mean of 1 / precision at which `expected_loss` holds; None if no column divides a row's variance.
    mean_inverse_precision: float | None = None

    @property
    def typical_prediction(self) -> float:
        """A value about which sums of squares of the predictions do not cancel."""
        return float(np.median(self.prediction_edges)) if len(self.prediction_edges) else 0.0


NO_REFERENCE = TrainingReference({}, np.empty(0), np.nan, False)  # in place of that of a version 1 file
