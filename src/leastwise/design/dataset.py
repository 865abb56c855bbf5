"""A source with its recipe. Every pass that a model makes over its rows goes through `Dataset.reduce`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate

import numpy as np

from leastwise.data.block import Block
from leastwise.data.source import MemorySource, Source
from leastwise.design.recipe import Recipe, Rows, WeightType
from leastwise.design.row_filter import RowCounts
from leastwise.errors import LeastwiseError
from leastwise.notices import Notice, NoticeValue

_PILOT_ROWS = 256


@dataclass(frozen=True, eq=False)
class Dataset:
    source: Source
    recipe: Recipe
    formula_notices: tuple[Notice, ...] = ()
    _first_pass: list[RowCounts] = field(default_factory=list, init=False)  # empty until a pass has run
    _pilot: list[tuple[RowCounts, Rows]] = field(default_factory=list, init=False)  # if it has all rows, for that pass

    def reduce[Result](self, reducer: Callable[[Rows], Result], *, with_indices: bool = False) -> Result:
        """Run `reducer` on each block that has usable rows, and merge the results in row order.

        `reducer` may run on any thread or machine, so it must not refer to this dataset or to a fit that holds it.
        With `with_indices`, `Rows.start` is set; the dataset's first pass is then repeated if it drops rows.
        """
        if with_indices and not self._first_pass:
            result = self._run_pass(reducer, None)
            if not self.row_counts.dropped_count or len(self.row_counts.used_count_by_block) == 1:
                return result
        if not with_indices:
            return self._run_pass(reducer, None)
        counts = self.row_counts.used_count_by_block
        return self._run_pass(reducer, dict(zip(counts, accumulate(counts.values(), initial=0), strict=False)))

    def _run_pass[Result](self, reducer: Callable[[Rows], Result], starts: Mapping[int, int] | None) -> Result:
        recipe, row_filter = self.recipe, self.recipe.row_filter

        def reduce_block(raw_block: Block) -> tuple[RowCounts, Result | None]:
            block, row_counts = row_filter.apply(raw_block)
            start = raw_block.offset if starts is None else starts.get(raw_block.offset, 0)
            return row_counts, reducer(recipe.build_rows(block, start)) if len(block) else None

        result: Result | None
        if self._pilot:
            row_counts, rows = self._pilot.pop()
            result = reducer(rows)
        else:
            row_counts, result = self.source.reduce(reduce_block, recipe.columns, recipe.block_rows)
        if not self._first_pass:
            row_counts.require_rows()
            self._first_pass.append(row_counts)
        elif not row_counts.matches(self.row_counts):
            raise LeastwiseError("The data has changed since the model was fitted. Fit it again, or fit to a copy.")
        return result  # type: ignore[return-value]

    def collect(self, reducer: Callable[[Rows], np.ndarray]) -> np.ndarray:
        """Return the concatenated results of `reducer`, shape (n,) or (n, k) for n usable rows."""
        return np.concatenate(self.reduce(lambda rows: [reducer(rows)]))

    def read_rows(self, row_numbers: np.ndarray) -> Rows:
        """Return the usable rows of an in-memory source that have these `Block.row_numbers`, in that order."""
        source = self.source
        assert isinstance(source, MemorySource)
        return self.recipe.build_rows(Block(source.store, row_numbers - source.first_row, 0, source.first_row))

    def get_pilot_rows(self) -> Rows:
        """Return the usable rows among the first `_PILOT_ROWS`, for approximate means and scales. May be empty."""
        head = self.source.head(_PILOT_ROWS)
        block, row_counts = self.recipe.row_filter.apply(head.get_block())
        rows = self.recipe.build_rows(block)
        if head is self.source and not self._first_pass and len(rows) and len(head) <= self.recipe.block_rows:
            self._pilot[:] = [(row_counts, rows)]
        return rows

    @property
    def row_counts(self) -> RowCounts:
        if not self._first_pass:
            self.reduce(len)
        return self._first_pass[0]

    @cached_property
    def observation_count(self) -> int:
        """The number of rows used, or with frequency weights their sum."""
        if self.recipe.weights is None or self.recipe.weight_type != "frequency":
            return self.row_counts.used_count
        return self.reduce(_sum_frequencies)

    @property
    def effective_count(self) -> float:
        """Kish's effective sample size under sampling weights, and otherwise `observation_count`."""
        total, sum_of_squares = self.row_counts.weight_sums.tolist()
        if self.recipe.weight_type != "sampling" or not 0 < sum_of_squares < np.inf:
            return self.observation_count
        return float(total / sum_of_squares * total)

    def with_weight_type(self, weight_type: WeightType) -> Dataset:
        if weight_type == self.recipe.weight_type:
            return self
        return replace(self, recipe=replace(self.recipe, weight_type=weight_type))

    @property
    def is_in_memory(self) -> bool:
        """Whether the source is in memory, so that another pass is cheap."""
        return isinstance(self.source, MemorySource)

    def sort_by_order(self) -> Dataset:
        """Sort in-memory rows by the `order` column. Other sources are unchanged: the caller verifies their order."""
        if self.recipe.order is None or not isinstance(self.source, MemorySource):
            return self
        order = self.source.get_block().get_numbers(self.recipe.order)
        if (order[1:] >= order[:-1]).all():
            return self
        return replace(self, source=self.source.take(np.argsort(order, kind="stable")))

    @property
    def notices(self) -> tuple[Notice, ...]:
        """What the user must know about the rows and columns that were used."""
        counts = self.row_counts
        notices = [*self.source.notices, *self.formula_notices]
        if incomplete_count := counts.dropped_count - counts.zero_weight_count:
            parameters: dict[str, NoticeValue] = {
                "row_count": incomplete_count,
                "total_row_count": counts.used_count + counts.dropped_count,
                "missing_counts": tuple(sorted(counts.missing_counts.items())),
            }
            notices.append(Notice("incomplete_rows_dropped", parameters))
        if counts.zero_weight_count:
            notices.append(Notice("zero_weight_rows_dropped", {"row_count": counts.zero_weight_count}))
        return tuple(notices)


def _sum_frequencies(rows: Rows) -> int:
    assert rows.weights is not None
    if (is_fractional := rows.weights % 1 != 0).any():
        index = int(np.argmax(is_fractional))
        raise LeastwiseError(
            f"The frequency weight in row {rows.block.row_numbers[index]} (counting from 0) is "
            f"{rows.weights[index]:g}, but must be an integer."
        )
    return int(rows.weights.sum())
