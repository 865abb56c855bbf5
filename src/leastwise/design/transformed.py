"""A view of a dataset whose rows are transformed in each pass, so that any solver runs on derived columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.recipe import Rows
from leastwise.design.row_filter import RowCounts
from leastwise.design.terms import Design


@dataclass(frozen=True, eq=False, kw_only=True)
class TransformedDataset(Dataset):
    """`recipe.design` only names the transformed columns. They are never shifted, so `transform` must centre them."""

    base: Dataset
    transform: Callable[[Rows], Rows]

    @staticmethod
    def from_dataset(
        base: Dataset, intercept: bool, names: Sequence[str], transform: Callable[[Rows], Rows]
    ) -> TransformedDataset:
        recipe = replace(base.recipe, design=Design.from_columns(intercept, tuple(names)))
        return TransformedDataset(base.source, recipe, base=base, transform=transform)

    def reduce[Result](self, reducer: Callable[[Rows], Result], *, with_indices: bool = False) -> Result:
        return self.base.reduce(partial(_reduce_transformed, reducer, self.transform), with_indices=with_indices)

    def read_rows(self, row_numbers: np.ndarray) -> Rows:
        return self.transform(self.base.read_rows(row_numbers))

    def sort_by_order(self) -> Dataset:
        return replace(self, base=self.base.sort_by_order())

    def get_pilot_rows(self) -> Rows:
        rows = self.base.get_pilot_rows()
        return replace(rows, x=rows.x[:0], y=np.empty(0), offset=None)

    @property
    def row_counts(self) -> RowCounts:
        return self.base.row_counts

    @property
    def observation_count(self) -> int:
        return self.base.observation_count


def _reduce_transformed[Result](
    reducer: Callable[[Rows], Result], transform: Callable[[Rows], Rows], rows: Rows
) -> Result:
    return reducer(transform(rows))
