"""Datasets of a subset of the rows, for procedures that fit a model many times."""

from dataclasses import replace

import numpy as np

from leastwise.data.block import ColumnStore
from leastwise.data.columns import Column
from leastwise.data.source import MemorySource
from leastwise.design.dataset import Dataset
from leastwise.design.preparation import with_roles
from leastwise.design.recipe import Rows
from leastwise.models.sample import GOLDEN_RATIO_CONJUGATE

type Split = tuple[np.ndarray, np.ndarray]  # the training rows and the test rows


def collect_row_numbers(dataset: Dataset) -> np.ndarray:
    """Return each usable row's index in the source, shape (n,)."""
    return dataset.collect(lambda rows: rows.block.row_numbers)


def collect_weights(dataset: Dataset) -> np.ndarray:
    """Return each usable row's weight, 1 if there are none, shape (n,)."""
    return dataset.collect(lambda rows: rows.apply_weights(np.ones(len(rows))))


def subset_dataset(dataset: Dataset, rows: np.ndarray) -> Dataset:
    """Return the rows of an in-memory dataset with these source indices. The design keeps all its columns."""
    assert isinstance(dataset.source, MemorySource)
    subset = replace(dataset, source=replace(dataset.source, selection=rows - dataset.source.first_row))
    groups = [group.label for group in dataset.recipe.groups]
    return with_roles(subset, groups=groups) if groups else subset  # relearn the levels, for folds


def subsample_rows(rows: np.ndarray, max_count: int, seed: int) -> np.ndarray:
    """Return at most `max_count` of `rows`, sampled without replacement, in their original order."""
    if len(rows) <= max_count:
        return rows
    return rows[np.sort(np.random.default_rng(seed).choice(len(rows), max_count, replace=False))]


def load_into_memory(dataset: Dataset, max_count: int) -> Dataset:
    """Return an in-memory dataset unchanged; of any other, load a systematic sample of about `max_count` rows."""
    if dataset.is_in_memory:
        return dataset
    fraction, kinds = max_count / dataset.row_counts.used_count, dataset.recipe.kinds

    # An ordered category that is the `order` column is loaded as its ranks.
    order = {dataset.recipe.order} - set(dataset.recipe.design.columns)
    numeric_names = {name for name, kind in kinds.items() if kind.is_numeric or name in order}

    def sample_block(rows: Rows) -> dict[str, list[np.ndarray]]:
        block = rows.block.filter_rows(rows.block.row_numbers * GOLDEN_RATIO_CONJUGATE % 1 < fraction)
        values_by_name = {name: [np.array(block.get_numbers(name))] for name in numeric_names}
        for name in kinds.keys() - values_by_name.keys():
            labels = block.get_labels(name)
            values_by_name[name] = [np.array([*labels.levels, None], object)[labels.codes]]
        return values_by_name

    columns = {name: np.concatenate(parts) for name, parts in dataset.reduce(sample_block).items()}
    numbers = {name: Column(kinds[name], columns[name], is_ordered=name in order) for name in numeric_names}
    row_count = len(next(iter(columns.values())))
    store = ColumnStore({name: name for name in kinds}, columns.get, row_count, converted=numbers)
    return replace(dataset, source=MemorySource(store))
