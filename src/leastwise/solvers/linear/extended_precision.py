"""Products with about 70 correct bits, at the speed of a few BLAS calls.

Each operand is split into a short leading part and a remainder. The leading parts multiply and add without any
rounding, so only the much smaller remainder terms carry error (Ozaki's scheme).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.design.matrix import Matrix
from leastwise.solvers.arrays import compute_next_power_of_two


@dataclass(frozen=True, eq=False)
class DoubleDouble:
    """The unrounded sum `high + low`."""

    high: np.ndarray
    low: np.ndarray

    @staticmethod
    def from_sum(a: np.ndarray, b: np.ndarray) -> DoubleDouble:
        high = a + b
        part = high - a
        return DoubleDouble(high, (a - (high - part)) + (b - part))

    def merge(self, other: DoubleDouble) -> DoubleDouble:
        total = DoubleDouble.from_sum(self.high, other.high)
        return DoubleDouble.from_sum(total.high, total.low + (self.low + other.low))

    def to_float64(self) -> np.ndarray:
        return self.high + self.low


@dataclass(frozen=True, eq=False)
class SplitMatrix:
    leading: Matrix
    remainder: Matrix
    scales: np.ndarray  # a power of two above each column's largest magnitude
    bits: int

    @staticmethod
    def from_matrix(x: Matrix) -> SplitMatrix:
        layout = x.layout
        bits = (52 - max(len(x), layout.width).bit_length()) // 2
        scales = np.ones(layout.width)
        scales[layout.dense] = compute_next_power_of_two(np.abs(x.dense).max(axis=0, initial=0))
        dense = _round_to_bits(x.dense, scales[layout.dense], bits)
        sparse: list[Any] = [None, None]
        if x.sparse is not None:
            largest = np.zeros(len(layout.sparse))
            np.maximum.at(largest, x.sparse.indices, np.abs(x.sparse.data))
            scales[layout.sparse] = compute_next_power_of_two(largest)
            data = _round_to_bits(x.sparse.data, scales[layout.sparse][x.sparse.indices], bits)
            pattern = x.sparse.indices, x.sparse.indptr
            sparse = [type(x.sparse)((part, *pattern), shape=x.sparse.shape) for part in (data, x.sparse.data - data)]
        return SplitMatrix(Matrix(layout, dense, sparse[0]), Matrix(layout, x.dense - dense, sparse[1]), scales, bits)

    def dot(self, b: np.ndarray) -> DoubleDouble:
        scales = self.scales if b.ndim == 1 else self.scales[:, None]
        leading = _round_to_bits(b, compute_next_power_of_two(np.abs(b * scales).max(axis=0)) / scales, self.bits)
        slopes = b.copy()
        slopes[: self.remainder.layout.intercept] = 0  # the implied ones have no remainder
        return DoubleDouble(self.leading.dot(leading), self.leading.dot(b - leading) + self.remainder.dot(slopes))

    def tdot(self, v: DoubleDouble) -> DoubleDouble:
        leading = _round_to_bits(v.high, compute_next_power_of_two(np.abs(v.high).max()), self.bits)
        remainder = self.remainder.tdot(v.high)
        remainder[: self.remainder.layout.intercept] = 0
        return DoubleDouble(self.leading.tdot(leading), self.leading.tdot(v.high - leading + v.low) + remainder)


def _round_to_bits(values: np.ndarray, scale: np.ndarray, bits: int) -> np.ndarray:
    """Round to a multiple of `scale / 2**bits`, by adding and subtracting an offset that truncates the low bits."""
    offset = scale * (1.5 * 2.0 ** (52 - bits))
    rounded = values + offset
    rounded -= offset
    return rounded
