"""A view of an in-memory dataset that builds its rows once, for the many passes of one iterative fit."""

from collections.abc import Callable
from dataclasses import dataclass, field

from leastwise.data.source import MemorySource
from leastwise.data.threads import map_reduce
from leastwise.design.dataset import Dataset
from leastwise.design.recipe import Rows
from leastwise.design.row_filter import RowCounts
from leastwise.design.terms import Design

_MAX_LOADED_CELLS = 1 << 25  # 268 MB, or nothing where the rows are views of the user's array


@dataclass(frozen=True, eq=False, kw_only=True)
class LoadedDataset(Dataset):
    """Only its first pass checks the data for changes, so it must not outlive the call that creates it."""

    base: Dataset
    _blocks: list[Rows] = field(default_factory=list, init=False)

    def reduce[Result](self, reducer: Callable[[Rows], Result], *, with_indices: bool = False) -> Result:
        if with_indices:
            return self.base.reduce(reducer, with_indices=True)
        if self._blocks:
            return map_reduce(reducer, self._blocks)
        result, self._blocks[:] = self.base.reduce(lambda rows: (reducer(rows), [rows]))
        return result

    @property
    def row_counts(self) -> RowCounts:
        return self.base.row_counts

    def sort_by_order(self) -> Dataset:
        return self.base.sort_by_order()


def load_rows(dataset: Dataset) -> Dataset:
    """Return a `LoadedDataset` if the rows are in memory and few enough, and otherwise `dataset`."""
    if type(dataset) is not Dataset or not isinstance(dataset.source, MemorySource):
        return dataset
    if len(dataset.source) * count_stored_columns(dataset.recipe.design) > _MAX_LOADED_CELLS:
        return dataset
    return LoadedDataset(dataset.source, dataset.recipe, dataset.formula_notices, base=dataset)


def count_stored_columns(design: Design) -> int:
    """Return the number of values in a typical row, with the intercept. A sparse factor has one."""
    return design.intercept + design.stored_width
