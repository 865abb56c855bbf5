"""CR2 for a cluster with many rows and many nonzero columns, from matrix-vector products alone.

Diagonalising such a cluster takes cubic time. If its leverages are all small, a binomial series gives the adjusted
score to rounding error, and the largest leverage bounds its effect on the degrees of freedom.
"""

from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
lazy import scipy.sparse
lazy import scipy.sparse.linalg

from leastwise.inference.cluster_batches import ClusteredRows, group_indices_by_key

MIN_WIDE_SIZE = 256  # of both the rows and the nonzero columns
_MAX_LEVERAGE = 0.25


@dataclass(frozen=True, eq=False)
class WideCluster:
    values: Any  # F on the cluster's own columns: an array or a CSR array, shape (r, k)
    residuals: np.ndarray
    columns: np.ndarray  # shape (k,)
    bread: np.ndarray  # on those columns, shape (k, k)
    max_leverage: float  # the largest eigenvalue of the cluster's block of the hat matrix

    @staticmethod
    def from_rows(values: Any, bread: np.ndarray) -> WideCluster | None:
        """`values` is [F e]. Return None if the cluster is narrow, or if its leverage is too high for the series."""
        columns, residuals = np.flatnonzero(abs(values).sum(axis=0)[:-1]), values[:, [-1]] @ np.ones(1)
        if len(columns) < MIN_WIDE_SIZE:
            return None
        values, bread, size = values[:, columns], bread[np.ix_(columns, columns)], len(residuals)
        if scipy.sparse.issparse(values) and values.nnz > size * len(columns) / 10:
            values = values.toarray()
        transposed = values.T
        hat = scipy.sparse.linalg.LinearOperator(
            (size, size), lambda v: values @ (bread @ (transposed @ v)), dtype=float
        )
        start = np.random.default_rng(0).standard_normal(size)
        (leverage,) = scipy.sparse.linalg.eigsh(hat, 1, which="LA", v0=start, tol=1e-6, return_eigenvectors=False)
        return WideCluster(values, residuals, columns, bread, leverage) if leverage <= _MAX_LEVERAGE else None

    def compute_adjusted_score(self) -> np.ndarray:
        """Return F' (I - H)^(-1/2) e, shape (k,)."""
        transposed = self.values.T
        term = score = transposed @ self.residuals
        for order in count(1):
            term = transposed @ (self.values @ (self.bread @ term)) * (1 - 0.5 / order)
            score = score + term
            if self.max_leverage**order < 1e-16:
                break
        return score


def separate_wide_clusters(rows: ClusteredRows, bread: np.ndarray) -> tuple[ClusteredRows, list[WideCluster]]:
    """Return the rows of the clusters that must be diagonalised, and the other clusters."""
    is_remaining, wide_clusters = np.ones(len(rows.codes), dtype=bool), []
    for indices in group_indices_by_key(rows.codes):
        if len(indices) >= MIN_WIDE_SIZE and (cluster := WideCluster.from_rows(rows.values[indices], bread)):
            wide_clusters.append(cluster)
            is_remaining[indices] = False
    return rows.select(np.flatnonzero(is_remaining)) if wide_clusters else rows, wide_clusters
