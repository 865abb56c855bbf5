"""Binned means and local regression, for display only. No verdict depends on them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from leastwise.design.statistics import compute_bin_edges

_MIN_ROWS_TO_SMOOTH = 20


@dataclass(frozen=True, eq=False)
class QuantileBins:
    """Bins of about equal row count. Tied values share a bin, and empty bins are omitted from the results."""

    indices: np.ndarray  # each row's bin
    weights: np.ndarray
    totals: np.ndarray  # the summed row weight of every bin

    @classmethod
    def from_values(cls, x: np.ndarray, bin_count: int, weights: np.ndarray) -> Self:
        sample = x if len(x) <= 50_000 else np.random.default_rng(0).choice(x, 50_000)
        indices = np.searchsorted(compute_bin_edges(sample, bin_count), x)
        return cls(indices, weights, np.bincount(indices, weights))

    def compute_means(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.indices, values * self.weights)[self.totals > 0] / self.sizes

    @property
    def sizes(self) -> np.ndarray:
        return self.totals[self.totals > 0]


def choose_bin_count(row_count: int, max_count: int) -> int:
    return int(np.clip(row_count**0.5 / 2, 3, max_count))


def compute_loess(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the points of a local linear regression of binned means, with a tricube kernel; none for few rows."""
    is_finite = np.isfinite(x) & np.isfinite(y)
    if is_finite.sum() < _MIN_ROWS_TO_SMOOTH:
        return np.empty(0), np.empty(0)
    bins = QuantileBins.from_values(x[is_finite], 200, weights[is_finite])
    x, y = bins.compute_means(x[is_finite]), bins.compute_means(y[is_finite])
    if len(x) < 12:
        return x, y
    offsets, span = x[None] - x[:, None], np.interp(np.log10(is_finite.sum()), [2, 5], [0.75, 0.15])
    bandwidths = np.sort(np.abs(offsets), axis=1)[:, [max(int(span * len(x)), 5)]]
    offsets /= np.where(bandwidths > 0, bandwidths, 1)
    kernel = np.maximum(1 - np.abs(offsets) ** 3, 0) ** 3 * bins.sizes
    kernel /= kernel.sum(axis=1, keepdims=True)
    centres = (kernel * offsets).sum(axis=1)
    offsets -= centres[:, None]
    slopes = (kernel * offsets) @ y / np.maximum((kernel * offsets**2).sum(axis=1), 1e-9)
    return x, kernel @ y - slopes * centres


def compute_wilson_interval(proportions: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the 95% limits, shape (2, n)."""
    shrinkage = 1.96**2 / counts
    margin = np.sqrt(shrinkage * np.maximum(proportions * (1 - proportions), 0) + shrinkage**2 / 4)
    return (proportions + shrinkage / 2 + np.array([-margin, margin])) / (1 + shrinkage)
