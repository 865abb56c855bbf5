"""The training rows that a plot draws: all of them, or a random sample of about `MAX_ROWS`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from leastwise.data.columns import ColumnKind, Labels
from leastwise.design.dataset import Dataset
from leastwise.design.recipe import Rows
from leastwise.design.variables import Factor
from leastwise.diagnostics.core.quantile_residuals import FittedResponses
from leastwise.errors import LeastwiseError
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.linear_predictor import LinearPredictor
from leastwise.models.sample import hash_rows

MAX_ROWS = 2_000_000


def map_sampled_rows[Result](dataset: Dataset, function: Callable[[Rows], Result], max_rows: int) -> list[Result]:
    """Return `function` of each block, on a reproducible sample of its rows if there are more than `max_rows`."""
    fraction = max_rows / dataset.row_counts.used_count

    def sample_block(rows: Rows) -> list[Result]:
        if fraction >= 1:
            return [function(rows)]
        indices = np.flatnonzero(hash_rows(rows.block.row_numbers) < fraction)
        return [function(rows.take(indices))] if len(indices) else []

    return dataset.reduce(sample_block)


@dataclass(frozen=True, eq=False)
class AxisValues:
    """Numbers, or indices into `levels`, for each row. NaN where the value is missing."""

    values: np.ndarray
    label: str
    levels: tuple[str, ...] = ()
    is_date: bool = False


@dataclass(frozen=True, eq=False)
class TrainingSample:
    fit: FittedModel
    y: np.ndarray  # after any response transform; level codes for classes
    eta: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_fit(cls, fit: FittedModel, predictor: LinearPredictor | None = None) -> Self:
        compute_eta = (predictor or fit.linear_predictor).compute_fitted

        def evaluate_rows(rows: Rows) -> tuple[np.ndarray, ...]:
            return rows.y, compute_eta(rows), rows.apply_weights(np.ones(len(rows)))

        blocks = map_sampled_rows(fit.require_dataset("This plot"), evaluate_rows, MAX_ROWS)
        return cls(fit, *map(np.concatenate, zip(*blocks, strict=True)))

    @property
    def is_complete(self) -> bool:
        return len(self.y) >= self.fit.statistics["n"]

    @cached_property
    def mean(self) -> np.ndarray:
        """The fitted mean, shape (n,); with three or more classes, their probabilities, shape (n, classes)."""
        return self.fit.family.compute_mean(self.eta)

    def get_probabilities(self, class_index: int) -> np.ndarray:
        """Return the probability of a class. Of two classes, `class_index` must be the event's."""
        return self.mean if self.mean.ndim == 1 else self.mean[:, class_index]

    @cached_property
    def residuals(self) -> np.ndarray:
        return self.fit.family.compute_residuals(self.eta, self.y)

    @cached_property
    def row_diagnostics(self) -> dict[str, np.ndarray]:
        """The columns of `fit.rows()`, for all rows."""
        return self.fit.part.compute_row_diagnostics(self.fit)

    @cached_property
    def standardised_residuals(self) -> np.ndarray:
        """Studentized residuals if available, and otherwise deviance residuals divided by their root mean square."""
        if not self.fit.statistics.get("sigma", 1):
            raise LeastwiseError("The residuals of this fit are all zero, so they cannot be standardised.")
        if self.is_complete and np.isfinite(studentized := self.row_diagnostics["studentized"]).any():
            return studentized
        scaled = self.fit.family.compute_deviance_residuals(self.eta, self.y) * np.sqrt(self.weights)
        return scaled / (np.sqrt(np.mean(scaled**2)) or 1)

    @cached_property
    def quantile_residuals(self) -> np.ndarray | None:
        """None unless the fit is a GLM that gives its numeric response a distribution."""
        fit, column = self.fit, self.fit.precision_column
        if not fit.family.is_numeric_glm:
            return None
        precision = np.ones(len(self.y)) if column is None else self.read_column(column).values
        responses = FittedResponses(fit, self.y, self.mean, np.where(precision > 0, precision, 1))
        return responses.quantile_residuals if responses.has_distribution else None

    def read_column(self, name: str) -> AxisValues:
        """Return any column of the data, whether or not the model uses it."""
        dataset = self.fit.require_dataset("A column")
        dataset.source.require_column(name)
        recipe = dataset.recipe
        factors = (variable for variable in recipe.variables if isinstance(variable, Factor))
        if (factor := next((factor for factor in factors if factor.columns == (name,)), None)) is not None:
            blocks = map_sampled_rows(dataset, lambda rows: factor.lookup_codes(rows.block), MAX_ROWS)
            return AxisValues(np.concatenate(blocks, dtype=float), name, tuple(factor.levels))
        if name not in recipe.columns:
            dataset = replace(dataset, recipe=replace(recipe, passthrough_columns=(*recipe.passthrough_columns, name)))
        if (kind := dataset.source.get_kind(name)) in (ColumnKind.NUMBER, ColumnKind.DATE):
            blocks = map_sampled_rows(dataset, lambda rows: rows.block.get_numbers(name), MAX_ROWS)
            return AxisValues(np.concatenate(blocks), name, is_date=kind is ColumnKind.DATE)
        return _merge_labels(name, map_sampled_rows(dataset, lambda rows: rows.block.get_labels(name), MAX_ROWS))


def load_optional_sample(fit: FittedModel, predictor: LinearPredictor | None = None) -> TrainingSample | None:
    """Return None for a fit that has no data."""
    return None if fit.dataset is None else TrainingSample.from_fit(fit, predictor)


def _merge_labels(name: str, blocks: Sequence[Labels]) -> AxisValues:
    """Recode the blocks of a stream, which each have their own levels."""
    levels = tuple(dict.fromkeys(*block.levels for block in blocks))
    indices = {level: index for index, level in enumerate(levels)}
    codes = [np.array([*(indices[level] for level in block.levels), np.nan])[block.codes] for block in blocks]
    return AxisValues(np.concatenate(codes), name, levels)
