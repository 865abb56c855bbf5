"""The cross-validation loop: score every candidate model on every fold, average the losses, and select one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leastwise.data.threads import map_reduce
from leastwise.resampling.spec import FoldScheme


class FoldScore(NamedTuple):
    """The result of one fold on its test rows."""

    loss_sums: np.ndarray  # each candidate's weighted sum of losses
    weight: float  # the sum of the row weights
    row_count: int


@dataclass(frozen=True, eq=False)
class CrossValidationResult:
    """The held-out loss of each candidate. Candidates are ordered from the simplest to the most complex."""

    fold_errors: np.ndarray  # the mean loss, shape (scored folds, candidates)
    fold_weights: np.ndarray  # the total weight of each fold's test rows
    row_count: int  # the number of test rows in all scored folds
    scheme: FoldScheme

    @property
    def errors(self) -> np.ndarray:
        """Each candidate's mean loss over all test rows."""
        return np.average(self.fold_errors, axis=0, weights=self.fold_weights)

    @property
    def standard_errors(self) -> np.ndarray:
        """The standard error of `errors`, from the variance between folds."""
        variance = np.average((self.fold_errors - self.errors) ** 2, axis=0, weights=self.fold_weights)
        return np.sqrt(variance / max(len(self.fold_weights) - 1, 1))

    @property
    def loss_sums(self) -> np.ndarray:
        """Each candidate's weighted sum of losses over all test rows."""
        return self.fold_weights @ self.fold_errors

    def select_candidate(self, rule: str, tolerance: float = 0.0) -> int:
        """Return the index of the simplest candidate whose error is close enough to the minimum.

        That is within the absolute `tolerance` for the rule "min", and within one standard error for "1se".
        """
        errors = self.errors
        best = int(np.argmin(errors))
        margin = self.standard_errors[best] if rule == "1se" else tolerance
        return int(np.argmax(errors <= errors[best] * (1 + 1e-12) + margin))  # rounding error must not break a tie

    def compare_candidates(self, index: int, baseline: int) -> tuple[float, float]:
        """Return the mean over folds of one candidate's error minus the baseline's, and its paired standard error."""
        differences = self.fold_errors[:, index] - self.fold_errors[:, baseline]
        return float(differences.mean()), float(differences.std() / max(len(differences) - 1, 1) ** 0.5)


def map_folds[Fold, Result](
    function: Callable[[Fold], Result], folds: Iterable[Fold], *, use_threads: bool = False
) -> list[Result]:
    """Apply `function` to each fold in order. A fold is whatever identifies it: an index, row indices or sums."""
    if use_threads and (folds := list(folds)):
        return map_reduce(lambda fold: [function(fold)], folds)
    return [function(fold) for fold in folds]


def combine_scores(scores: Iterable[FoldScore], scheme: FoldScheme) -> CrossValidationResult:
    """Collect the scores of the folds, omitting any without test rows. At least one must have some."""
    loss_sums, weights, row_counts = map(np.array, zip(*(score for score in scores if score.row_count), strict=True))
    return CrossValidationResult(loss_sums / weights[:, None], weights, int(row_counts.sum()), scheme)


def cross_validate[Fold](
    score_fold: Callable[[Fold], FoldScore], folds: Iterable[Fold], scheme: FoldScheme, *, use_threads: bool = False
) -> CrossValidationResult:
    """Score each fold and combine the scores. Threads pay off when `score_fold` spends its time outside the GIL."""
    return combine_scores(map_folds(score_fold, folds, use_threads=use_threads), scheme)
