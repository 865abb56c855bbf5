"""The same reduction on Dask's workers. Rows stay where they are read, and summaries are merged in a tree."""

import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial, reduce
from itertools import accumulate
from operator import call
from typing import Any

lazy import dask
lazy import distributed
lazy import pandas as pd

from leastwise.data.block import Block, ColumnStore
from leastwise.data.columns import ColumnKind
from leastwise.data.merging import merge_results
from leastwise.data.progress import show_progress
from leastwise.data.source import MemorySource, Source
from leastwise.data.stream import build_batch_store, reduce_blocks
from leastwise.data.threads import single_threaded_blas
from leastwise.errors import LeastwiseError

_FAN_IN = 8
_HEAD_ROWS = 256
_CONNECT_TIMEOUT_SECONDS = 10


def connect_to_scheduler(scheduler: Any) -> Any:
    """Return a Dask client for an address, or the given client."""
    try:
        client_type = distributed.Client
    except ImportError:
        raise LeastwiseError("A scheduler needs Dask. Install it with: pip install 'leastwise[dask]'.") from None
    if isinstance(scheduler, client_type):
        return scheduler
    if not scheduler:  # Dask would start a cluster of its own
        raise LeastwiseError("The scheduler's address is empty. Give one such as 'tcp://host:8786'.")
    try:
        return client_type(scheduler, set_as_default=False, timeout=_CONNECT_TIMEOUT_SECONDS)
    except (OSError, ValueError, TypeError) as error:
        raise LeastwiseError(f"Cannot reach a Dask scheduler at {scheduler!r}: {error}.") from None


def create_task(function: Callable[..., Any], *arguments: Any) -> Any:
    return dask.delayed(function, pure=False)(*arguments)


def share_value(value: Any) -> Any:
    """Wrap a value so that Dask sends it once, not with every task, and does not traverse it."""
    return create_task(partial(lambda argument: argument, value))


class ClusterSource(Source):
    """Partitions that Dask computes. Without a client it uses the current one, or else threads."""

    def __init__(self, client: Any = None) -> None:
        self.client = client
        self._partitions: dict[tuple[str, ...], list[tuple[Any, int]]] = {}

    @abstractmethod
    def create_partitions(self, columns: Sequence[str]) -> list[Any]:
        """Return delayed frames of one or more columns, in row order."""

    def compute(self, tasks: Sequence[Any]) -> tuple[Any, ...]:
        with show_progress("On the cluster", None):
            return dask.compute(*tasks, scheduler=self.client)

    def reduce[Result](self, reducer: Callable[[Block], Result], columns: Sequence[str], block_rows: int) -> Result:
        selected = tuple(columns) or (next(iter(self.names)),)
        if selected not in self._partitions:  # a block must know its first row, so the partitions are counted once
            partitions = self.create_partitions(selected)
            row_counts = self.compute([create_task(len, partition) for partition in partitions])
            located = zip(partitions, accumulate(row_counts, initial=0), row_counts, strict=False)
            self._partitions[selected] = [(partition, start) for partition, start, row_count in located if row_count]
        task_function = share_value(
            partial(_reduce_partition, reducer, {name: self.get_kind(name) for name in columns}, block_rows)
        )
        results = [
            create_task(call, task_function, partition, start) for partition, start in self._partitions[selected]
        ]
        while len(results) > 1:
            results = [
                create_task(_merge_results, *results[start : start + _FAN_IN])
                for start in range(0, len(results), _FAN_IN)
            ]
        return self.compute(results)[0] if results else reducer(self.head(1).get_block())


def _merge_results(*results: Any) -> Any:
    return reduce(merge_results, results)


def _reduce_partition[Result](
    reducer: Callable[[Block], Result], kinds: Mapping[str, ColumnKind], block_rows: int, frame: Any, first_row: int
) -> Result | None:
    with single_threaded_blas():
        source = MemorySource(build_batch_store(frame, kinds, first_row), first_row=first_row)
        return reduce_blocks(reducer, source, range(len(source)), block_rows)


def _has_unstable_rows(frame: Any) -> bool:
    """Return whether a Dask DataFrame's rows may differ between computations, because of a shuffle or user code."""
    operations = " ".join(type(node).__name__ for node in frame.expr.lower_completely().walk())
    if re.search("Shuffle|P2P", operations):
        return True
    if not re.search("Map(?!Projectable)|Delayed|Apply|FromGraph", operations):  # Dask's file readers are projectable
        return False
    first, second = (create_task(_hash_rows, frame.to_delayed()[0]).compute() for _ in range(2))
    return first != second


def _hash_rows(partition: Any) -> str:
    return dask.tokenize.tokenize(partition.select_dtypes("number").to_numpy("float64", na_value=0).tobytes())


class DaskFrame(ClusterSource):
    """A Dask DataFrame. Only its first few rows come to this process, to show each column's kind and scale."""

    def __init__(self, frame: Any) -> None:
        super().__init__()
        self._frame = frame.copy()
        with dask.config.set({"dataframe.shuffle.method": "tasks"}):  # the method whose row order is reproducible
            if _has_unstable_rows(frame):
                self._frame = frame.persist()
        self._keys = {str(key): key for key in frame.columns}
        self._head: tuple[int, ColumnStore] | None = None

    @property
    def names(self) -> Collection[str]:
        return self._keys.keys()

    @property
    def frame_library(self) -> str:
        return "pandas"

    def create_partitions(self, columns: Sequence[str]) -> list[Any]:
        return list(self._frame[[self._keys[name] for name in columns]].to_delayed())

    def head(self, row_count: int) -> MemorySource:
        if self._head is None or self._head[0] < row_count:
            self._head = (count := max(row_count, _HEAD_ROWS)), self._fetch_first_rows(count)
        return MemorySource(self._head[1]).head(row_count)

    def get_kind(self, name: str) -> ColumnKind:
        store = self.head(1).store
        is_text = self._frame.dtypes[self._keys[name]].name in ("object", "string", "str")
        is_empty_text = is_text and store.fetch_column(self._keys[name]).isna().all()
        return ColumnKind.TEXT if is_empty_text else store.get_column(name).kind

    def _fetch_first_rows(self, row_count: int) -> ColumnStore:
        partitions, fetched = self._frame.to_delayed(), 0
        frames: list[Any] = []
        while fetched < len(partitions) and sum(map(len, frames)) < row_count:
            frames += self.compute(
                [create_task(pd.DataFrame.head, part, row_count) for part in partitions[fetched : 2 * fetched + 1]]
            )
            fetched = len(frames)
        return build_batch_store(
            pd.concat([frame for frame in frames if len(frame)] or frames[:1]).head(row_count), {}, 0
        )
