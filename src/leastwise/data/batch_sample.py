"""A bounded sample of a stream's rows, with the same share of every batch."""

from collections.abc import Iterator

import polars as pl

_MAX_ROWS = 100_000
_MAX_CELLS = 1 << 22


class BatchSample:
    def __init__(self, estimated_row_count: int) -> None:
        self.frames: list[pl.DataFrame] = []
        self._divisor = max(4, estimated_row_count // (_MAX_ROWS * 3 // 5))  # one row in this many is kept

    def sample_batches(self, batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Yield each batch, and add its first rows to `frames`."""
        for batch in batches:
            yield batch
            self.frames.append(_copy_first_rows(batch, self._divisor))
            if sum(map(len, self.frames)) > min(_MAX_ROWS, _MAX_CELLS // batch.width):
                self.frames, self._divisor = [_copy_first_rows(part, 2) for part in self.frames], 2 * self._divisor


def _copy_first_rows(frame: pl.DataFrame, divisor: int) -> pl.DataFrame:
    """A slice would keep the whole batch in memory. Joining copies numbers, and appending copies strings."""
    rows = frame.head(frame.height // divisor)
    rows = rows.head(1).vstack(rows.slice(1)).rechunk()
    return rows.with_columns(pl.col(pl.String) + "") if pl.String in rows.dtypes else rows
