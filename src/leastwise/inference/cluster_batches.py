"""Each cluster's rows, reduced to no more rows than it has nonzero columns, in batches of equal shape.

The reduced rows F and residuals e have the same F'F and F'e as the original ones, which is all that CR2 depends on.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import scipy.sparse

from leastwise.solvers.group_sums import build_membership, sort_by_group

_MAX_BATCH_CELLS = 1 << 17  # small enough for the temporary arrays to stay in the cache
_MIN_RIDGE = 1e-14


@dataclass(frozen=True, eq=False)
class ClusterBatch:
    """g clusters of r rows and k columns each."""

    values: np.ndarray  # shape (g, r, k)
    residuals: np.ndarray  # shape (g, r)
    columns: np.ndarray | None = None  # the index of each column, shape (g, k); None for all columns in order

    @staticmethod
    def from_augmented(augmented: np.ndarray, columns: np.ndarray | None = None) -> ClusterBatch:
        """Return views of [F e], shape (g, r, k + 1)."""
        return ClusterBatch(augmented[..., :-1], augmented[..., -1], columns)

    def select(self, clusters: slice | np.ndarray) -> ClusterBatch:
        columns = None if self.columns is None else self.columns[clusters]
        return ClusterBatch(self.values[clusters], self.residuals[clusters], columns)

    def multiply(self, matrix: np.ndarray) -> np.ndarray:
        """Return each cluster's rows times `matrix`, shape (g, r, matrix columns)."""
        if self.columns is not None:
            return self.values @ matrix[self.columns]
        return (self.values.reshape(-1, len(matrix)) @ matrix).reshape(*self.values.shape[:2], matrix.shape[1])

    def transform(self, form: np.ndarray) -> np.ndarray:
        """Return each cluster's rows times the square matrix `form`, on its own columns only, shape (g, r, k)."""
        if self.columns is None:
            return self.multiply(form)
        return self.values @ form[self.columns[:, :, None], self.columns[:, None, :]]

    def combine_rows(self, factors: np.ndarray, width: int) -> np.ndarray:
        """Return F' factors for each cluster, shape (g, width, j), given factors of shape (g, r, j)."""
        local = self.values.mT @ factors
        if self.columns is None:
            return local
        full = np.zeros((len(local), width, local.shape[2]))
        full[np.arange(len(local))[:, None], self.columns] = local
        return full

    def add_gram(self, total: np.ndarray, rows: np.ndarray) -> None:
        """Add the outer products of `rows`, shape (g, any, k) on the clusters' columns, to `total` in place."""
        if self.columns is None:
            flat = np.ascontiguousarray(rows).reshape(-1, len(total))
            total += np.dot(flat.T, flat)
        else:
            cells = self.columns[:, :, None] * len(total) + self.columns[:, None, :]
            np.add.at(total.reshape(-1), cells.ravel(), (rows.mT @ rows).ravel())


def slice_batches(count: int, cells_per_cluster: int, min_cell_count: int = 0) -> Iterator[slice]:
    """`min_cell_count` enlarges the batches, to amortise a cost that each has whatever its size."""
    step = max(1, max(_MAX_BATCH_CELLS, min_cell_count) // max(cells_per_cluster, 1))
    return (slice(start, start + step) for start in range(0, count, step))


def factor_grams(grams: np.ndarray, columns: np.ndarray | None = None) -> ClusterBatch:
    """Return a square F and e with the F'F and F'e in `grams`, which is [F e]'[F e], shape (g, k + 1, k + 1).

    Both are in its Cholesky factor. A cluster's columns are often linearly dependent, so the diagonal of `grams` is
    increased in place, by a relative amount that just exceeds its rounding error.
    """
    grams[:, -1, -1], diagonal = np.finfo(float).max, np.einsum("gii->gi", grams)[:, :-1]
    is_zero, ridge = diagonal < np.finfo(float).tiny, _MIN_RIDGE
    diagonal += is_zero
    while True:
        diagonal *= 1 + ridge
        try:
            factor = np.linalg.cholesky(grams, upper=True)[:, :-1]
            break
        except np.linalg.LinAlgError:
            if (ridge := 10 * ridge) > 1:
                raise
    factor[is_zero] = 0
    return ClusterBatch(factor[..., :-1].copy(), factor[..., -1].copy(), columns)


def _locate_groups(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the indices that sort integer `keys`, and each distinct key with its start in that order and its count."""
    offsets = keys - keys.min()
    order = sort_by_group(offsets, int(offsets.max()) + 1)
    keys = keys[order]
    limits = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [True]]))
    return order, keys[limits[:-1]], limits[:-1], limits[1:] - limits[:-1]


def group_indices_by_key(keys: np.ndarray) -> list[np.ndarray]:
    """Return the indices of each distinct key."""
    order, _, starts, counts = _locate_groups(keys)
    return [order[start : start + count] for start, count in zip(starts, counts, strict=True)]


def _round_up_sizes(sizes: np.ndarray) -> np.ndarray:
    """Round up to three significant bits. Padding with rows of zeros to these sizes leaves few distinct shapes."""
    units = 1 << (np.frexp(sizes)[1] - 3).clip(0)
    return -(-sizes // units) * units


@dataclass(frozen=True, eq=False)
class ClusteredRows:
    """Rows with their cluster codes."""

    codes: np.ndarray
    values: Any  # [F e], shape (n, q + 1): an array, or a CSR array that stores every e, even a zero

    @staticmethod
    def from_parts(parts: Sequence[ClusteredRows]) -> ClusteredRows:
        codes, values = np.concatenate([part.codes for part in parts]), [part.values for part in parts]
        return ClusteredRows(codes, np.concatenate(values) if parts[0].is_dense else scipy.sparse.vstack(values, "csr"))

    @property
    def is_dense(self) -> bool:
        return isinstance(self.values, np.ndarray)

    def select(self, indices: np.ndarray) -> ClusteredRows:
        if self.is_dense:  # `take` is much faster than indexing on short rows
            return ClusteredRows(self.codes[indices], self.values.take(indices, axis=0))
        return ClusteredRows(self.codes[indices], self.values[indices])

    def sum_grams(self, cluster_count: int) -> np.ndarray:
        """Return each cluster's [F e]'[F e], shape (G, q + 1, q + 1), for dense rows with codes below G."""
        grams = np.zeros((cluster_count, self.values.shape[1], self.values.shape[1]))
        if self.values.flags.f_contiguous:  # for a few columns, a sum for each pair is faster than a sort
            membership, columns = build_membership(self.codes, cluster_count), self.values.T
            for first in range(len(columns) - 1):
                membership.data = columns[first]
                for second in range(first, len(columns)):
                    grams[:, first, second] = grams[:, second, first] = membership @ columns[second]
        else:
            for codes, padded in self._generate_padded_rows():
                grams[codes] = padded.mT @ padded
        return grams

    def compact(self) -> ClusteredRows:
        """Return equivalent rows, with each cluster reduced if that stores fewer values."""
        _, clusters, sizes = np.unique(self.codes, return_inverse=True, return_counts=True)
        is_large, width = sizes >= self.values.shape[1], self.values.shape[1]
        if not self.is_dense:
            entries = self.values.tocoo()
            cells = clusters[entries.row], entries.col
            pattern = scipy.sparse.csr_array((np.ones(entries.nnz), cells), shape=(len(sizes), width))
            is_large = pattern.sum(axis=1) > np.diff(pattern.indptr).astype(np.int64) ** 2
        small, large = (self.select(np.flatnonzero(mask[clusters])) for mask in (~is_large, is_large))
        return ClusteredRows.from_parts([small, *(_flatten_batch(*pair, width) for pair in large.generate_batches())])

    def generate_batches(self) -> Iterator[tuple[np.ndarray, ClusterBatch]]:
        """Yield the codes and the reduced rows of every cluster."""
        if len(self.codes):
            yield from self._generate_dense_batches() if self.is_dense else self._generate_sparse_batches()

    def _generate_padded_rows(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield codes, and the rows of those clusters followed by zeros, shape (g, r, q + 1)."""
        order, codes, starts, sizes = _locate_groups(self.codes)
        padded_sizes = _round_up_sizes(sizes)
        for group in group_indices_by_key(padded_sizes):
            positions, min_size = np.arange(padded_sizes[group[0]]), sizes[group].min()
            for part in slice_batches(len(group), len(positions) * self.values.shape[1]):
                clusters = group[part]
                padded = self.values.take(order.take(starts[clusters, None] + positions, mode="clip"), axis=0)
                padded[:, min_size:][positions[min_size:] >= sizes[clusters, None]] = 0
                yield codes[clusters], padded

    def _generate_dense_batches(self) -> Iterator[tuple[np.ndarray, ClusterBatch]]:
        width, large = self.values.shape[1], []
        for codes, padded in self._generate_padded_rows():
            if padded.shape[1] >= width:
                large.append((codes, padded.mT @ padded))
            else:
                yield codes, ClusterBatch.from_augmented(padded)
        if large:
            codes, grams = map(np.concatenate, zip(*large, strict=True))
            for part in slice_batches(len(codes), width**2):
                yield codes[part], factor_grams(grams[part])

    def _generate_sparse_batches(self) -> Iterator[tuple[np.ndarray, ClusterBatch]]:
        order, codes, starts, sizes = _locate_groups(self.codes)
        values, width = self.values[order], self.values.shape[1]
        entry_clusters = np.repeat(np.repeat(np.arange(len(sizes)), sizes), np.diff(values.indptr))
        pairs, pair_indices = np.unique(entry_clusters * width + values.indices, return_inverse=True)
        widths = np.bincount(pairs // width, minlength=len(sizes))  # each cluster's nonzero columns, and e
        offsets = np.cumsum(widths) - widths
        local_indices = pair_indices - offsets[entry_clusters]
        local = scipy.sparse.csr_array((values.data, local_indices, values.indptr), shape=values.shape)
        for group in group_indices_by_key(np.minimum(sizes, widths) * (width + 1) + widths):
            if (local_width := widths[group[0]]) == 1:
                continue
            for part in slice_batches(len(group), local_width**2, 1 << 20):
                clusters = group[part]
                counts = sizes[clusters]
                indices = np.arange(counts.sum()) + np.repeat(starts[clusters] - np.cumsum(counts) + counts, counts)
                columns = pairs[offsets[clusters, None] + np.arange(local_width - 1)] % width
                yield codes[clusters], _build_dense_batch(local[indices][:, :local_width], counts, columns)


def _flatten_batch(codes: np.ndarray, batch: ClusterBatch, width: int) -> ClusteredRows:
    count, size, local_width = (augmented := np.concatenate([batch.values, batch.residuals[..., None]], axis=2)).shape
    values: Any = augmented.reshape(-1, local_width)
    if batch.columns is not None:
        indices = np.repeat(np.column_stack([batch.columns, np.full(count, width - 1)]), size, axis=0).ravel()
        pointers = np.arange(count * size + 1) * local_width
        values = scipy.sparse.csr_array((values.ravel(), indices, pointers), shape=(count * size, width))
    return ClusteredRows(np.repeat(codes, size), values)


def _build_dense_batch(local: Any, sizes: np.ndarray, columns: np.ndarray) -> ClusterBatch:
    """Return the batch of consecutive clusters with `sizes` rows, whose CSR rows `local` hold `columns` and e."""
    count, (row_count, width) = len(columns), local.shape
    if sizes[0] < width:
        return ClusterBatch.from_augmented(local.toarray().reshape(count, -1, width), columns)
    offsets = np.repeat(np.repeat(np.arange(count) * width, sizes), np.diff(local.indptr))
    separated = scipy.sparse.csr_array((local.data, local.indices + offsets, local.indptr), (row_count, count * width))
    return factor_grams((separated.T @ local).toarray(order="C").reshape(count, width, width), columns)
