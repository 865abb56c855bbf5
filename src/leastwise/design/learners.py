"""Passes over a source's usable rows before its recipe is complete, shared by everything that learns state."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.data.block import Block
from leastwise.data.source import MemorySource, Source
from leastwise.data.threads import map_reduce
from leastwise.design.recipe import Recipe
from leastwise.design.row_filter import RowFilter
from leastwise.design.scans import share_passes
from leastwise.design.statistics import Learner, State

type BlockScan[Result] = Generator[Callable[[Block], Any], Any, Result]  # a `Scan` whose reducers take a block


def run_block_scans(draft: Recipe, source: Source, scans: Sequence[BlockScan[Any]]) -> list[Any]:
    """Return each scan's result on the rows that pass the draft's row filter."""
    row_filter = draft.row_filter
    block_rows = max(draft.block_rows, min(1 << 16, (1 << 19) // len(draft.columns)))  # no design matrix is built
    if not (isinstance(source, MemorySource) and source.store.backing_array):  # stacking would only copy the columns
        numeric_columns = row_filter.stacked_columns + row_filter.numeric_columns
        row_filter = replace(row_filter, stacked_columns=(), numeric_columns=numeric_columns)
    if isinstance(source, MemorySource) and len(source) > block_rows and len(row_filter.label_columns) > 1:
        # The first block would encode the columns one after another, while the other threads wait.
        map_reduce(lambda name: [source.store.get_labels(name)], row_filter.label_columns)

    def run_pass(reducer: Callable[[Block], Any]) -> Any:
        row_counts, result = source.reduce(partial(_reduce_usable_rows, row_filter, reducer), draft.columns, block_rows)
        row_counts.require_rows()
        return result

    return share_passes(run_pass, scans)


def _reduce_usable_rows(row_filter: RowFilter, reducer: Callable[[Block], Any], raw_block: Block) -> Any:
    block, row_counts = row_filter.apply(raw_block)
    return row_counts, reducer(block)


def scan_column(learner: Learner, compute_column: Callable[[Block], np.ndarray]) -> BlockScan[State]:
    """Run `learner` on the result of `compute_column`."""
    result = None
    try:
        while True:
            result = yield partial(_reduce_column, learner.send(result), compute_column)
    except StopIteration as stop:
        return tuple(map(float, stop.value))


def _reduce_column(reducer: Callable[[np.ndarray], Any], compute_column: Callable[[Block], Any], block: Block) -> Any:
    return reducer(compute_column(block))
