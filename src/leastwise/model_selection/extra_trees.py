"""Extremely randomised trees (Geurts, Ernst and Wehenkel), so that `analyze` needs no optional library.

All trees grow together, one depth at a time. The training rows of a depth are sorted by node.
"""

from dataclasses import dataclass, field
from math import ceil
from typing import Self

import numpy as np

_TREE_COUNT = 30
_MIN_LEAF_ROWS = 3
_FEATURE_FRACTION = 0.8
_MAX_CANDIDATES = 20  # features tried at each node


@dataclass(frozen=True, eq=False)
class _Depth:
    """The nodes of every tree at one depth. The children of the k-th node that splits are 2k and 2k + 1."""

    means: np.ndarray  # shape (nodes, outputs)
    features: np.ndarray
    thresholds: np.ndarray
    is_split: np.ndarray

    def descend_level(self, x: np.ndarray, rows: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows that are not at a leaf, and their nodes at the next depth."""
        rows, nodes = rows[is_inner := self.is_split[nodes]], nodes[is_inner]
        is_right = x[rows, self.features[nodes]] > self.thresholds[nodes]
        return rows, 2 * (np.cumsum(self.is_split) - 1)[nodes] + is_right


@dataclass(eq=False)
class ExtraTrees:
    """Splits minimise the squared error, which for class indicators is the Gini impurity."""

    seed: int
    is_classifier: bool
    _depths: list[_Depth] = field(init=False)

    def fit(self, x: np.ndarray, y: np.ndarray) -> Self:
        # Each row adds one value to one output: 1 to its class, or y to the only output.
        classes, outputs = np.unique(y if self.is_classifier else np.zeros(len(y)), return_inverse=True)
        values, rng, self._depths = np.ones(len(y)) if self.is_classifier else y, np.random.default_rng(self.seed), []
        x, (nodes, rows) = np.ascontiguousarray(x), np.divmod(np.arange(_TREE_COUNT * len(y)), len(y))
        while len(rows):
            self._depths.append(_split_nodes(x, rows, nodes, outputs[rows], values[rows], len(classes), rng))
            rows, nodes = self._depths[-1].descend_level(x, rows, nodes)
            order = np.argsort(nodes, kind="stable")
            rows, nodes = rows[order], nodes[order]
        return self

    def predict_proba(self, x: np.ndarray) -> np.ndarray:
        """Return the mean over the trees of each output, shape (n, outputs)."""
        totals = np.zeros((len(x), self._depths[0].means.shape[1]))
        nodes, rows = np.divmod(np.arange(_TREE_COUNT * len(x)), max(len(x), 1))
        for depth in self._depths:
            is_leaf = ~depth.is_split[nodes]
            np.add.at(totals, rows[is_leaf], depth.means[nodes[is_leaf]])
            rows, nodes = depth.descend_level(x, rows, nodes)
        return totals / _TREE_COUNT

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.predict_proba(x)[:, 0]


def _split_nodes(
    x: np.ndarray,
    rows: np.ndarray,
    nodes: np.ndarray,
    outputs: np.ndarray,
    values: np.ndarray,
    output_count: int,
    rng: np.random.Generator,
) -> _Depth:
    """Give each node the best of several features, each with a threshold drawn uniformly from its range there."""
    counts, width, cells = np.bincount(nodes), x.shape[1], nodes * output_count + outputs
    starts, node_count, row_offsets = np.cumsum(counts) - counts, len(counts), rows * width

    def sum_outputs(row_values: np.ndarray) -> np.ndarray:
        if output_count == 1:  # three times faster
            return np.add.reduceat(row_values, starts)[:, None]
        return np.bincount(cells, row_values, node_count * output_count).reshape(node_count, output_count)

    means = sum_outputs(values) / counts[:, None]
    best_gains, best_features, best_thresholds = np.zeros(node_count), np.zeros_like(counts), np.zeros(node_count)
    permutation, offsets = rng.permutation(width), rng.integers(width, size=node_count)
    for candidate in range(min(ceil(_FEATURE_FRACTION * width), _MAX_CANDIDATES)):
        features = permutation[(offsets + candidate) % width]
        column = x.take(row_offsets + features.repeat(counts))
        thresholds = rng.uniform(np.minimum.reduceat(column, starts), np.maximum.reduceat(column, starts))
        is_left = column <= thresholds.repeat(counts)
        left_counts = np.add.reduceat(is_left, starts, dtype=np.intp)
        excess = sum_outputs(values * is_left) - left_counts[:, None] * means
        gains = np.vecdot(excess, excess) / np.maximum(left_counts * (counts - left_counts), 1)
        is_better = (gains > best_gains) & (np.minimum(left_counts, counts - left_counts) >= _MIN_LEAF_ROWS)
        best_gains[is_better], best_features[is_better] = gains[is_better], features[is_better]
        best_thresholds[is_better] = thresholds[is_better]
    return _Depth(means, best_features, best_thresholds, best_gains > 0)
