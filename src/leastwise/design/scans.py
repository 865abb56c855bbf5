"""Computations over a dataset's rows that can share their passes."""

from collections.abc import Callable, Generator, Mapping, Sequence
from functools import partial
from typing import Any, cast

from leastwise.design.dataset import Dataset
from leastwise.design.recipe import Rows

type Reducer = Callable[[Rows], Any]
# A scan yields a reducer for each pass that it needs, is sent the merged result, and returns its own result.
type Scan[Result] = Generator[Reducer, Any, Result]


def share_passes(reduce: Callable[[Any], Any], scans: Sequence[Generator[Any, Any, Any]]) -> list[Any]:
    """Return each scan's result. They advance in order, and one call of `reduce` runs the next reducer of each."""
    results, reduced = [None] * len(scans), dict.fromkeys(range(len(scans)))
    while True:
        reducers = {}
        for index, value in reduced.items():
            try:
                reducers[index] = scans[index].send(value)
            except StopIteration as stop:
                results[index] = stop.value
        if not reducers:
            return results
        reduced = reduce(partial(_apply_reducers, reducers))


def run_scans(dataset: Dataset | None, *scans: Scan[Any]) -> list[Any]:
    """Return each scan's result. `dataset` may be None if none needs a pass."""
    return share_passes(lambda reducer: cast(Dataset, dataset).reduce(reducer), scans)


def run_scan[Result](dataset: Dataset | None, scan: Scan[Result]) -> Result:
    return run_scans(dataset, scan)[0]


def _apply_reducers(reducers: Mapping[int, Reducer], rows: Rows) -> dict[int, Any]:
    return {index: reducer(rows) for index, reducer in reducers.items()}
