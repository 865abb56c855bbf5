"""A bounded, deterministic sample of a fit's training rows, for diagnostics and plots that need single rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.matrix import Matrix, concatenate_rows
from leastwise.design.recipe import Recipe, Rows
from leastwise.design.terms import Design
from leastwise.design.variables import NumericVariable
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.linear_predictor import LinearPredictor

_DEFAULT_SIZE = 20_000
_MAX_CELLS = 20_000_000
GOLDEN_RATIO_CONJUGATE = 0.6180339887498949


@dataclass(frozen=True, eq=False)
class RowSample:
    """Some training rows, in the order of the data. The arrays may view the user's data: never write to them."""

    design: Design
    row_numbers: np.ndarray  # counting from 0 in the data given
    x: Matrix  # the design columns
    y: np.ndarray  # on the model's scale; level codes for a class response
    weights: np.ndarray | None
    fitted: np.ndarray  # eta, shape (n,) or (n, predictor_count)
    residual: np.ndarray  # y minus its mean; for three or more classes, 1 minus the observed class's probability
    leverage: np.ndarray  # NaN if the model has none
    numeric_columns: Mapping[str, np.ndarray]  # the numeric columns that `x` holds only in transformed form
    codes: Mapping[str, np.ndarray]  # each factor's level codes, by its label; -1 for a missing group
    offset: np.ndarray | None  # which `fitted` includes
    trials: np.ndarray | None  # which `weights` includes

    def __len__(self) -> int:
        return len(self.row_numbers)

    def get_design_columns(self, columns: Sequence[int]) -> np.ndarray:
        """Return design columns other than the intercept, shape (len(columns), n)."""
        layout, slots = self.x.layout, np.empty(self.design.width, np.intp)
        slots[layout.dense], slots[layout.sparse] = np.arange(len(layout.dense)), ~np.arange(len(layout.sparse))
        slots = slots[list(columns)]
        if (is_dense := slots >= 0).all():
            return self.x.dense.T[slots]
        values = np.empty((len(slots), len(self)))
        values[is_dense] = self.x.dense.T[slots[is_dense]]
        values[~is_dense] = self.x.sparse[:, ~slots[~is_dense]].toarray().T
        return values


def sample_rows(fit: FittedModel, size: int = _DEFAULT_SIZE, dataset: Dataset | None = None) -> RowSample:
    """Return every row if there are at most `size`, and otherwise a uniform sample of about that many.

    Rows are selected by a hash of the standardised residual, which is invariant to row order and units. If residuals
    have too many ties, the row index is hashed instead. `dataset` is the fit's, with other `groups` or another
    `order`, whose columns the sample then includes.
    """
    dataset, predictor = dataset or fit.require_dataset("A sample of the rows"), fit.linear_predictor
    row_count = fit.require_dataset("A sample of the rows").row_counts.used_count
    if row_count > 2_000:
        size = min(size, max(2_000, _MAX_CELLS // (dataset.get_pilot_rows().x.dense.shape[1] + 1)))
    if row_count <= size:
        return collect_sample(dataset, predictor, lambda rows: slice(None))
    fraction, sigma = size / row_count, fit.statistics.get("sigma") or 1.0

    def select_by_residual(rows: Rows) -> np.ndarray:
        residuals = predictor.family.compute_residuals(predictor.compute_fitted(rows), rows.y)
        keys = np.log(np.abs(residuals) / sigma + 1e-300) * (4096 * GOLDEN_RATIO_CONJUGATE)
        keys -= np.floor(keys)
        return np.flatnonzero(keys < fraction)[: int(2 * fraction * len(rows)) + 4096]

    samples = _sample_blocks(dataset, predictor, select_by_residual)
    if samples and abs(sum(map(len, samples)) - size) < 6 * size**0.5:
        sample = concatenate_samples(samples)
        if len(np.unique(sample.residual.astype(np.float32))) > 0.9 * len(sample):
            return sample
    return collect_sample(dataset, predictor, lambda rows: np.flatnonzero(hash_rows(rows.block.row_numbers) < fraction))


def collect_sample(
    dataset: Dataset, predictor: LinearPredictor, select_rows: Callable[[Rows], slice | np.ndarray]
) -> RowSample:
    """Return the rows whose indices `select_rows` gives for each block. It must select at least one in total."""
    return concatenate_samples(_sample_blocks(dataset, predictor, select_rows))


def _sample_blocks(
    dataset: Dataset, predictor: LinearPredictor, select_rows: Callable[[Rows], slice | np.ndarray]
) -> list[RowSample]:
    recipe = dataset.recipe

    def sample_block(rows: Rows) -> list[RowSample]:
        selected = rows.take(select_rows(rows))
        return [build_sample(selected, recipe, predictor)] if len(selected) else []

    return dataset.reduce(sample_block)


def build_sample(rows: Rows, recipe: Recipe, predictor: LinearPredictor, *, with_leverage: bool = True) -> RowSample:
    """Return all the rows of one block as a sample."""
    design, block, fitted = recipe.design, rows.block, predictor.compute_fitted(rows)
    computed = [v for term in design.terms if term.raw_column is None for v in term.variables]
    names = {
        name for variable in computed if isinstance(variable, NumericVariable) for name in variable.numeric_columns
    }
    numbers = {name: block.get_numbers(name) for name in sorted({*names, *filter(None, [recipe.order])})}
    groups = [*recipe.groups, *recipe.absorbed, *(part.group for part in recipe.random_effects)]
    factors = [*design.factors, *groups]
    codes = {factor.label: factor.lookup_codes(block) for factor in reversed(dict.fromkeys(factors))}
    leverage = predictor.compute_leverage(rows) if with_leverage else np.full(len(rows), np.nan)
    residuals = predictor.family.compute_residuals(fitted, rows.y)
    trials = None if recipe.trials is None else block.get_numbers(recipe.trials)
    return RowSample(
        design,
        block.row_numbers,
        rows.x,
        rows.y,
        rows.weights,
        fitted,
        residuals,
        leverage,
        numbers,
        codes,
        rows.offset,
        trials,
    )


def concatenate_samples(samples: Sequence[RowSample]) -> RowSample:
    if len(samples) == 1:
        return samples[0]

    def concatenate(parts: list[Any]) -> Any:
        if isinstance(parts[0], dict):
            return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return None if parts[0] is None else np.concatenate(parts)

    names = (field.name for field in fields(RowSample) if field.name not in ("design", "x"))
    arrays = {name: concatenate([getattr(sample, name) for sample in samples]) for name in names}
    return replace(samples[0], x=concatenate_rows([sample.x for sample in samples]), **arrays)


def hash_rows(row_numbers: np.ndarray) -> np.ndarray:
    """Hash each row index to a uniform value in [0, 1)."""
    bits = row_numbers.astype(np.uint64) + np.uint64(1)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        bits *= np.uint64(multiplier)
        bits ^= bits >> np.uint64(31)
    return bits / 2.0**64
