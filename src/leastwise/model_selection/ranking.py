"""The ranking of models by held-out loss: scores with their standard errors, ties, and an outcome."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from math import inf, nan
from typing import Any

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.variables import Factor
from leastwise.errors import LeastwiseError
from leastwise.inference.estimate import compute_critical_value
from leastwise.model_selection.nonlinear_models import NONLINEAR_MODELS
from leastwise.model_selection.subsamples import Split, collect_row_numbers, collect_weights
from leastwise.models.core.response_transform import ResponseTransform, get_predicted_name
from leastwise.notices import Notice
from leastwise.resampling.spec import FoldScheme

_ALWAYS_TIED_RATIO = 1.02  # of mean losses, however significant their difference
_NEVER_TIED_RATIO = 4  # one extreme prediction gives a standard error as large as the mean loss


def compute_clustered_sum_se(deviations: np.ndarray, clusters: np.ndarray) -> float:
    """Return the cluster-robust standard error of a sum over rows. `clusters` holds codes from 0, shape (n,)."""
    sums = np.bincount(clusters, deviations)
    return float(np.hypot.reduce(sums)) * (len(sums) / (len(sums) - 1)) ** 0.5 if len(sums) > 1 else nan


@dataclass(frozen=True, eq=False)
class HeldOutRows:
    """The concatenated test rows of all folds."""

    y: np.ndarray  # on the original scale, shape (n,); for classes, indicators of shape (n, classes)
    weights: np.ndarray
    clusters: np.ndarray  # rows with the same code are not independent
    baseline: np.ndarray  # the mean of y in each row's training fold

    @staticmethod
    def from_splits(dataset: Dataset, splits: Sequence[Split], transform: ResponseTransform) -> HeldOutRows:
        recipe, numbers, weights = dataset.recipe, collect_row_numbers(dataset), collect_weights(dataset)
        y = transform.invert(dataset.collect(lambda rows: rows.y))
        if isinstance(recipe.response, Factor):
            y = y[:, None] == np.arange(len(recipe.response.levels))
        index_by_number = np.empty(numbers.max() + 1, np.intp)
        index_by_number[numbers] = np.arange(len(numbers))
        test_indices = index_by_number[np.concatenate([test for _, test in splits])]
        fold_indices = np.repeat(np.arange(len(splits)), [len(test) for _, test in splits])
        train_indices = (index_by_number[train] for train, _ in splits)
        means = np.array([np.average(y[indices], 0, weights[indices]) for indices in train_indices])
        if isinstance(recipe.response, Factor) and not means.all():
            level = recipe.response.levels[np.argmin(means.min(axis=0))]
            raise LeastwiseError(
                f"A training fold has no row where {recipe.response.label} is {level!r}. "
                "Merge that class with another, or leave it out."
            )
        if recipe.groups:
            labels = dataset.collect(lambda rows: recipe.groups[0].get_codes(rows.block))[test_indices]
        else:
            labels = test_indices if recipe.order is None else fold_indices
        clusters = np.unique(labels, return_inverse=True)[1]
        return HeldOutRows(y[test_indices], weights[test_indices], clusters, means[fold_indices])

    def compute_mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.weights))

    def compute_standard_error(self, values: np.ndarray) -> float:
        """Return the cluster-robust standard error of `compute_mean`."""
        deviations = self.weights * (values - self.compute_mean(values))
        return compute_clustered_sum_se(deviations, self.clusters) / float(self.weights.sum())

    def compute_losses(self, predicted: np.ndarray) -> np.ndarray:
        """Return the squared errors, shape (n,). For two classes they are those of the event's probability."""
        squares = (self.y - predicted) ** 2
        return squares if squares.ndim == 1 else squares.sum(axis=1) / (2 if squares.shape[1] == 2 else 1)

    def is_tied(self, losses: np.ndarray, best_losses: np.ndarray) -> bool:
        """Return whether the excess of `losses` over `best_losses` is negligible, or not significant at 5%."""
        loss, best_loss = self.compute_mean(losses), self.compute_mean(best_losses)
        if loss <= _ALWAYS_TIED_RATIO * best_loss + 1e-20 * self.compute_mean(self.compute_losses(self.baseline)):
            return True
        differences = losses - best_losses
        margin = compute_critical_value(0.95, max(self.clusters.max(), 1)) * self.compute_standard_error(differences)
        return bool(loss < _NEVER_TIED_RATIO * best_loss and not self.compute_mean(differences) > margin)

    def compute_scores(self, predicted: np.ndarray) -> dict[str, float]:
        """Return the ranking metric, its standard error, and two secondary metrics."""
        losses = self.compute_losses(predicted)
        loss, standard_error = self.compute_mean(losses), self.compute_standard_error(losses)
        if self.y.ndim == 2:
            log_loss = self.compute_mean(-np.log(np.maximum(predicted[self.y], 1e-15)))
            accuracy = self.compute_mean(predicted.argmax(axis=1) == self.y.argmax(axis=1))
            return {"brier": loss, "brier_se": standard_error, "log_loss": log_loss, "accuracy": accuracy}
        variance = self.compute_mean((self.y - self.compute_mean(self.y)) ** 2) if np.ptp(self.y) else nan
        return {
            "rmse": loss**0.5,
            "rmse_se": standard_error / (2 * loss**0.5) if loss else 0.0,
            "mae": self.compute_mean(np.abs(self.y - predicted)),
            "r2": 1 - loss / variance,
        }


class ComparisonOutcome(Enum):
    BASELINE_TIED = auto()  # no model beats the training mean
    ONE_KIND_SCORED = auto()  # only linear or only nonlinear models
    LINEAR_BEST = auto()
    LINEAR_TIED = auto()
    NONLINEAR_BEST = auto()


@dataclass(frozen=True, eq=False, repr=False)
class ModelRanking:
    response: str
    row_count: int
    fold_scheme: FoldScheme
    scores: Mapping[str, Mapping[str, float]]  # by model, best first
    ties: tuple[str, ...]  # the models not significantly worse than the best, itself included
    baseline: float  # the error of always predicting the training mean
    beats_baseline: bool
    notices: tuple[Notice, ...]
    frame_library: str

    @property
    def best(self) -> str:
        """The model with the least held-out error. Those in `ties` are not significantly worse."""
        return next(iter(self.scores))

    @property
    def metric(self) -> str:
        """The score that ranks the models: "rmse" or "brier"."""
        return next(iter(self.scores[self.best]))

    @property
    def line_is_enough(self) -> bool | None:
        """Whether a linear model ties with the best; None unless both kinds were tried."""
        if len({name in NONLINEAR_MODELS for name in self.scores}) < 2:
            return None
        return any(name not in NONLINEAR_MODELS for name in self.ties)

    @property
    def best_linear(self) -> str | None:
        """The best linear model that ties with the best or, if none does, the best linear model."""
        return next((name for name in (*self.ties, *self.scores) if name not in NONLINEAR_MODELS), None)

    @property
    def outcome(self) -> ComparisonOutcome:
        if not self.beats_baseline:
            return ComparisonOutcome.BASELINE_TIED
        if self.line_is_enough is None:
            return ComparisonOutcome.ONE_KIND_SCORED
        if self.best_linear == self.best:
            return ComparisonOutcome.LINEAR_BEST
        return ComparisonOutcome.LINEAR_TIED if self.line_is_enough else ComparisonOutcome.NONLINEAR_BEST

    def compute_columns(self) -> dict[str, list[Any]]:
        metrics = {name: [scores[name] for scores in self.scores.values()] for name in self.scores[self.best]}
        standing = ["best" if name == self.best else "tie" if name in self.ties else "worse" for name in self.scores]
        return {"model": list(self.scores), **metrics, "standing": standing}


def rank_models(
    dataset: Dataset,
    fold_scheme: FoldScheme,
    held_out: HeldOutRows,
    predictions: Mapping[str, np.ndarray],
    notices: Sequence[Notice],
) -> ModelRanking:
    assert dataset.recipe.response is not None
    with np.errstate(over="ignore", invalid="ignore"):  # a model whose predictions overflow ranks last
        losses = {name: held_out.compute_losses(predicted) for name, predicted in predictions.items()}
        ranked = sorted(losses, key=lambda name: np.nan_to_num(held_out.compute_mean(losses[name]), nan=inf))
        best_losses = losses[ranked[0]]
        return ModelRanking(
            response=get_predicted_name(dataset.recipe.response),
            row_count=dataset.row_counts.used_count,
            fold_scheme=fold_scheme,
            scores={name: held_out.compute_scores(predictions[name]) for name in ranked},
            ties=tuple(name for name in ranked if held_out.is_tied(losses[name], best_losses)),
            baseline=next(iter(held_out.compute_scores(held_out.baseline).values())),
            beats_baseline=not held_out.is_tied(held_out.compute_losses(held_out.baseline), best_losses),
            notices=tuple(notices),
            frame_library=dataset.source.frame_library,
        )
