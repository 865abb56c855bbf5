"""A polars LazyFrame as a stream."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import polars as pl

from leastwise.data.batch_cache import BatchCache
from leastwise.data.block import ColumnStore
from leastwise.data.stream import Stream, build_batch_store
from leastwise.errors import LeastwiseError

_BATCH_CELLS = 1 << 21
# In the text of a polars query plan: the nodes and expressions whose rows may differ between executions.
_UNSTABLE_PLAN_PATTERN = re.compile(
    r"maintain_order: false|JOIN|SORT|(?i:python|udf)"
    r"|\.(?:unique|shuffle|sample|value_counts|mode|sort_by|arg_sort|rank|top_k|bottom_k)\w*\("
)
# The first match is the node that determines the final row order. It has a group if that order is random.
_ORDERING_NODE_PATTERN = re.compile(
    r"^ *(?:(AGGREGATE|UNIQUE)\[maintain_order: false|SORT|UNION|\w+ JOIN)", re.MULTILINE
)


class LazyStream(Stream):
    """A polars query, executed again on each pass. One without a stable row order is executed once, and cached."""

    def __init__(self, query: pl.LazyFrame) -> None:
        with _translate_polars_errors():
            schema, plan = query.collect_schema(), query.explain(optimized=False)
        super().__init__(schema.names())
        ordering_node = _ORDERING_NODE_PATTERN.search(plan)
        self._is_unordered = bool(ordering_node and ordering_node[1])
        if self._is_unordered:  # sorted, so that folds are reproducible and predictions align with `rows()`
            query = query.sort(~(pl.selectors.nested() | pl.selectors.object()))
        self._query = query.clone()
        if _UNSTABLE_PLAN_PATTERN.search(plan) and pl.Object not in schema.dtypes():
            self._cache = BatchCache(schema.names())
            deque(self._cache.write_through(self._execute_query(schema.names())), maxlen=0)

    def with_column(self, name: str, values: Any) -> Stream:
        if self._is_unordered:
            raise LeastwiseError(
                f"The LazyFrame has no defined row order, so {name} cannot be paired with its rows. "
                "Pass the name of a column, or sort the query."
            )
        return super().with_column(name, values)

    def read_first_rows(self, row_count: int) -> ColumnStore:
        frames: list[pl.DataFrame] = []
        if self._cache and self._cache.is_complete:
            for frame in self._cache.iter_batches(list(self._query.collect_schema())):
                frames.append(frame)
                if sum(map(len, frames)) >= row_count:
                    break
        with _translate_polars_errors():
            frame = pl.concat(frames) if frames else self._query.head(row_count).collect(engine="streaming")
        return build_batch_store(frame.head(row_count), {}, 0)

    def iter_batches(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        if self._cache and self._cache.is_complete:
            return self._cache.iter_batches(columns)
        return self._execute_query(columns)

    def _execute_query(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        batch_rows, buffer = max(_BATCH_CELLS // max(len(columns), 8), 1), pl.DataFrame()
        with _translate_polars_errors():
            query = self._query.select(pl.selectors.by_name(columns))
            for batch in query.collect_batches(chunk_size=batch_rows, engine="streaming"):
                buffer = pl.concat([buffer, batch]) if buffer.height else batch
                while buffer.height >= batch_rows:  # the engine's batch boundaries may differ between passes
                    yield buffer[:batch_rows]
                    buffer = buffer[batch_rows:]
        if buffer.height:
            yield buffer


@contextmanager
def _translate_polars_errors() -> Iterator[None]:
    try:
        yield
    except pl.exceptions.PolarsError as error:
        raise LeastwiseError(f"The LazyFrame cannot be evaluated: {error}") from None
