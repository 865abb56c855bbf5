"""The ROC curve and the area under it, from a mergeable histogram of the two classes' scores."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

type Chunk = tuple[np.ndarray, np.ndarray | None]  # bin indices, which may repeat, and their weights; None for ones

_MIN_BIN_WIDTH = 2.0**-34  # scores closer than this differ only by rounding, and are ties


@dataclass(frozen=True, eq=False)
class ScoreHistogram:
    """A histogram of scores by class, with bins of width `2 ** shift_bits * _MIN_BIN_WIDTH`.

    It is exact up to `max_bins` distinct scores in each class. Beyond that, adjacent bins are merged.
    """

    chunks: list[list[Chunk]]  # of the non-events, and of the events
    max_bins: float
    shift_bits: int = 0

    @staticmethod
    def from_scores(
        scores: np.ndarray, is_event: np.ndarray, weights: np.ndarray | None, max_bins: float
    ) -> ScoreHistogram:
        bins = np.rint(np.clip(scores / _MIN_BIN_WIDTH, -(2.0**61), 2.0**61)).astype(np.int64)
        by_class = map(np.flatnonzero, (~is_event, is_event))
        return ScoreHistogram([[(bins[k], None if weights is None else weights[k])] for k in by_class], max_bins)

    def merge(self, other: ScoreHistogram) -> ScoreHistogram:
        shift_bits = max(self.shift_bits, other.shift_bits)
        chunks = [a + b for a, b in zip(self._rebin(shift_bits), other._rebin(shift_bits), strict=True)]
        merged = ScoreHistogram(chunks, self.max_bins, shift_bits)
        size = max(sum(len(bins) for bins, _ in class_chunks) for class_chunks in chunks)
        return merged._sort() if size > 2 * self.max_bins else merged

    def compute_auc(self) -> float:
        """Return the AUC: the probability that an event scores above a non-event, with ties counted as half."""
        (non_events,), (events,) = self._sort().chunks
        below, not_above = (_sum_weights_below(non_events, events[0], side) for side in ("left", "right"))
        total = _sum_weights_below(non_events, np.array([2**62]), "left")[0]
        return float(np.average(below + not_above, weights=events[1]) / (2 * total)) if len(below) else np.nan

    def compute_roc_curve(self) -> np.ndarray:
        """Return the false and true positive rates at each threshold, from (0, 0) to (1, 1), shape (2, bins + 1)."""
        (non_events,), (events,) = self._sort().chunks
        bins = np.sort(np.concatenate([non_events[0], events[0], [2**62]]), kind="stable")
        thresholds = bins[_find_run_starts(bins)]
        below = np.array([_sum_weights_below(chunk, thresholds, "left")[::-1] for chunk in (non_events, events)])
        return (below[:, :1] - below) / below[:, :1]

    def _rebin(self, shift_bits: int) -> list[list[Chunk]]:
        if not (extra_bits := shift_bits - self.shift_bits):
            return self.chunks
        return [[(bins >> extra_bits, weights) for bins, weights in chunks] for chunks in self.chunks]

    def _sort(self) -> ScoreHistogram:
        """Return the histogram with one sorted chunk of at most `max_bins` entries for each class."""
        chunks, extra_bits = list(map(_sort_chunks, self.chunks)), 0
        if max(len(bins) for bins, _ in chunks) > self.max_bins:
            extra_bits = max(_count_excess_bits(bins, int(self.max_bins)) for bins, _ in chunks)
            chunks = [_sum_runs(bins >> extra_bits, weights) for bins, weights in chunks]
        return ScoreHistogram([[chunk] for chunk in chunks], self.max_bins, self.shift_bits + extra_bits)


def _sort_chunks(chunks: list[Chunk]) -> Chunk:
    weighted = [(bins, weights) for bins, weights in chunks if weights is not None]
    unweighted = np.concatenate([np.empty(0, np.int64), *(bins for bins, weights in chunks if weights is None)])
    unweighted.sort()  # several times faster than `argsort`
    if not weighted:
        return unweighted, None
    bins, weights = map(np.concatenate, zip(*weighted, (unweighted, np.ones(len(unweighted))), strict=True))
    order = np.argsort(bins, kind="stable" if len(unweighted) else None)  # a stable sort merges sorted runs quickly
    return bins[order], weights[order]


def _count_excess_bits(bins: np.ndarray, max_count: int) -> int:
    """Return the least right shift that leaves at most `max_count` distinct values of the sorted `bins`."""
    changed_bits = (bins[1:] ^ bins[:-1]).view(np.uint64)
    return int(np.partition(changed_bits, -max_count)[-max_count]).bit_length() if len(bins) > max_count else 0


def _find_run_starts(bins: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(bins, prepend=bins[:1] - 1))


def _sum_runs(bins: np.ndarray, weights: np.ndarray | None) -> Chunk:
    starts = _find_run_starts(bins)
    return bins[starts], np.add.reduceat(np.ones(len(bins)) if weights is None else weights, starts)


def _sum_weights_below(chunk: Chunk, thresholds: np.ndarray, side: Literal["left", "right"]) -> np.ndarray:
    """Return the weight of a sorted chunk below each threshold; with "right", also at it."""
    counts = np.searchsorted(chunk[0], thresholds, side)
    return counts if chunk[1] is None else np.cumulative_sum(chunk[1], include_initial=True)[counts]
