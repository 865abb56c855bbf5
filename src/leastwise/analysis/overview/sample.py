"""The training rows in memory, with the observed and the fitted response on the target's own scale."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from leastwise.data.block import Block
from leastwise.data.source import MemorySource
from leastwise.design.dataset import Dataset
from leastwise.design.recipe import Rows
from leastwise.design.variables import Factor
from leastwise.model_selection.subsamples import collect_row_numbers, load_into_memory, subsample_rows, subset_dataset
from leastwise.models.core.fit import FittedModel
from leastwise.models.prediction import find_weight_column, get_mean_predictor

MIN_OBSERVED_ROWS = 10  # a mean of fewer rows says too much about each of them
_MAX_ROWS = 100_000
_MAX_AVERAGED_CELLS = 200_000  # rows × design columns, for each averaged prediction
_MIN_AVERAGED_ROWS = 400


@dataclass(frozen=True)
class ObservedMean:
    value: float
    row_count: int


@dataclass(frozen=True, eq=False)
class ResponseSample:
    fit: FittedModel
    dataset: Dataset  # in memory, and without incomplete rows
    y: np.ndarray  # class codes, or numbers before any transform, shape (n,)
    eta: np.ndarray  # shape (n,) or (n, classes - 1)
    weights: np.ndarray

    @classmethod
    def from_fit(cls, fit: FittedModel) -> Self | None:
        """Return a random sample of at most `_MAX_ROWS` rows, or None for a fit without data."""
        if fit.dataset is None:
            return None
        dataset, predictor = load_into_memory(fit.dataset, _MAX_ROWS), fit.linear_predictor
        dataset = subset_dataset(dataset, subsample_rows(collect_row_numbers(dataset), _MAX_ROWS, seed=0))

        def evaluate_rows(rows: Rows) -> list[tuple[np.ndarray, ...]]:
            return [(rows.y, predictor.compute_fitted(rows), rows.apply_weights(np.ones(len(rows))))]

        y, eta, weights = map(np.concatenate, zip(*dataset.reduce(evaluate_rows), strict=True))
        return cls(fit, dataset, fit.response_transform.invert(y), eta, weights)

    @property
    def is_complete(self) -> bool:
        return len(self.y) == self.fit.require_dataset("A sample").row_counts.used_count

    @cached_property
    def block(self) -> Block:
        assert isinstance(self.dataset.source, MemorySource)
        return self.dataset.source.get_block()

    @cached_property
    def averaging_fit(self) -> FittedModel:
        """The fit on few enough rows to average many predictions. Stratifying by eta preserves their mean."""
        count = max(_MAX_AVERAGED_CELLS // max(self.fit.recipe.design.width, 1), _MIN_AVERAGED_ROWS)
        dataset = self.dataset
        if count < len(self.y):
            order = np.argsort(self.eta.reshape(len(self.y), -1).sum(axis=1), kind="stable")
            indices = order[((np.arange(count) + 0.5) * len(order) / count).astype(np.intp)]
            dataset = subset_dataset(dataset, self.block.row_numbers[np.sort(indices)])
        # The view shares these persisted properties, which must describe all rows.
        _ = self.fit.training_summary, self.fit.response_transform.is_identity or self.fit.residual_variance
        return self.fit.build_view(dataset=dataset)

    @cached_property
    def predicted(self) -> np.ndarray:
        """The mean of each row, as `predict` gives it; for three or more classes, shape (n, classes)."""
        fit = self.fit
        if fit.response_transform.is_identity:
            return fit.family.compute_mean(self.eta)
        predictor = get_mean_predictor(fit, find_weight_column(fit, self.dataset.source.names))
        return self.dataset.collect(predictor.predict_mean)

    def compute_shifted_means(self, shifts: np.ndarray) -> np.ndarray:
        """Return the mean of each row after adding `shifts`, shape (n,), to its eta."""
        transform, eta = self.fit.response_transform, self.eta + shifts
        if transform.rate:
            return np.asarray((self.predicted + transform.offset) * np.exp(transform.rate * shifts) - transform.offset)
        if transform.is_sqrt:
            return np.asarray(self.predicted + transform.invert(eta) - transform.invert(self.eta))
        return self.fit.family.compute_mean(eta)

    def read_column(self, name: str) -> np.ndarray:
        """Return a column's numbers or, for a factor of the design, its level codes."""
        factor: Factor | None = next((f for f in self.fit.recipe.design.factors if f.label == name), None)
        return self.block.get_numbers(name) if factor is None else factor.lookup_codes(self.block)

    def compute_observed_mean(self, mask: np.ndarray, class_index: int) -> ObservedMean | None:
        """Return the weighted mean response, or the share of a class, in the rows of `mask`.

        It is None if they are too few, or if the model does not describe that mean.
        """
        if (count := int(mask.sum())) < MIN_OBSERVED_ROWS or self.fit.recipe.offsets or self.fit.spec.is_robust:
            return None
        values = self.y[mask] == class_index if self.fit.classes else self.y[mask]
        return ObservedMean(float(np.average(values, weights=self.weights[mask])), count)
