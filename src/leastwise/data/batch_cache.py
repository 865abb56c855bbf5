"""A cache of parsed batches in an anonymous temporary file, so that later passes do not parse text again."""

import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence

import polars as pl

_MAX_FREE_SPACE_FRACTION = 0.25


class BatchCache:
    """Caches `columns` of every batch. If disk space runs out, `is_complete` stays false."""

    def __init__(self, columns: Sequence[str]) -> None:
        self.columns = frozenset(columns)
        self.is_complete = False
        self._byte_ranges: list[tuple[int, int]] = []
        self._lock = threading.Lock()

    def write_through(self, batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Yield each batch after writing it to the cache."""
        try:
            max_bytes = shutil.disk_usage(tempfile.gettempdir()).free * _MAX_FREE_SPACE_FRACTION
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115  it lives as long as this object
        except OSError:
            yield from batches
            return
        close = weakref.finalize(self, self._file.close)
        for batch in batches:
            if close.alive and not self._write_batch(batch, max_bytes):
                close()
            yield batch
        self.is_complete = close.alive

    def _write_batch(self, batch: pl.DataFrame, max_bytes: float) -> bool:
        start = self._file.seek(0, os.SEEK_END)
        if start + batch.estimated_size() > max_bytes:
            return False
        try:
            batch.write_ipc_stream(self._file, compression="uncompressed")
        except OSError, pl.exceptions.PolarsError:
            return False
        self._byte_ranges.append((start, self._file.seek(0, os.SEEK_END) - start))
        return True

    def iter_batches(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        for start, length in self._byte_ranges:
            with self._lock:
                self._file.seek(start)
                content = self._file.read(length)
            yield pl.read_ipc_stream(content).select(pl.selectors.by_name(columns))
