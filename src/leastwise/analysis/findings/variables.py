"""The features as arrays, and a flexible basis for each."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leastwise.data.block import Block
from leastwise.data.columns import ColumnKind

_MAX_BASIS_WIDTH = 32
_MIN_BASIS_WIDTH = 5
_ROWS_PER_COLUMN = 15
_FENCE_IQRS = 3  # a number is winsorised this many interquartile ranges beyond its quartiles


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    kind: ColumnKind
    values: np.ndarray  # numbers, or indices into `levels`; NaN where missing; shape (n,)
    levels: tuple[str, ...] = ()
    is_tested: bool = True  # otherwise the tests only adjust for it

    @staticmethod
    def from_block(block: Block, name: str, is_factor: bool) -> Variable:
        kind = block.store.get_column(name).kind
        if not is_factor:
            values = block.get_numbers(name)
            return Variable(name, kind, np.where(np.isfinite(values), values, np.nan))
        labels = block.get_labels(name)
        return Variable(name, kind, np.where(labels.codes < 0, np.nan, labels.codes), tuple(labels.levels))

    @cached_property
    def is_missing(self) -> np.ndarray:
        return np.isnan(self.values)

    @cached_property
    def _support(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return np.unique(self.values, return_inverse=True, return_counts=True)

    @property
    def distinct(self) -> np.ndarray:
        """The observed values in ascending order, shape (k,)."""
        return self._support[0][: -1 if self.is_missing.any() else None]

    @property
    def codes(self) -> np.ndarray:
        """The index of each row's value in `distinct`; k where it is missing."""
        return self._support[1]

    @property
    def counts(self) -> np.ndarray:
        return self._support[2][: len(self.distinct)]

    def take_rows(self, indices: np.ndarray) -> Variable:
        return replace(self, values=self.values[indices])

    def get_level(self, index: int) -> str:
        """Return the level at `index` of `distinct`."""
        return self.levels[int(self.distinct[index])]

    def compute_quantiles(self, probabilities: list[float]) -> np.ndarray:
        """Return observed values, without interpolation."""
        return self.distinct[np.searchsorted(self.counts.cumsum(), np.multiply(probabilities, self.counts.sum()))]


@dataclass(frozen=True, eq=False)
class FeatureBasis:
    """Functions of one variable with mean 0 and variance 1: dummies, or orthogonal curves from smooth to rough."""

    variable: Variable
    table: np.ndarray  # the functions at `variable.distinct`, shape (k, d)
    columns: np.ndarray  # the functions at each row; 0 or imputed where it is missing; shape (n, d)
    has_tail: bool = False  # whether the last function restores the values that the first one winsorises

    @staticmethod
    def from_variable(variable: Variable) -> FeatureBasis:
        """Build the basis of a variable that has two or more distinct values."""
        shares, has_tail = variable.counts / variable.counts.sum(), False
        if variable.levels:
            order = np.argsort(-shares, kind="stable")[1:]
            table = ((np.arange(len(shares))[:, None] == order) - shares[order]) / np.sqrt(shares * (1 - shares))[order]
        else:
            table, has_tail = _build_curves(variable, shares)
        return FeatureBasis(variable, table, np.vstack([table, np.zeros(table.shape[1])])[variable.codes], has_tail)

    @property
    def name(self) -> str:
        return self.variable.name

    @property
    def width(self) -> int:
        return self.table.shape[1]

    @property
    def main_width(self) -> int:
        """The number of leading columns that are a line, or all the dummies."""
        return self.width if self.variable.levels else 1

    def list_indices(self, curve_width: int) -> list[int]:
        """Return the columns of all the dummies, or of a curve with `curve_width` columns and its tail."""
        count = min(max(curve_width, self.main_width), self.width - self.has_tail)
        return [*range(count), *[self.width - 1] * (self.has_tail and curve_width > 1)]

    def evaluate(self, values: np.ndarray) -> np.ndarray:
        """Interpolate the functions of a number at `values`; shape (len(values), d)."""
        return np.column_stack([np.interp(values, self.variable.distinct, column) for column in self.table.T])


def _build_curves(variable: Variable, shares: np.ndarray) -> tuple[np.ndarray, bool]:
    """Orthonormalise a winsorised line, its square, cosines of the rank, and the line itself."""
    first, lower, upper, last = variable.compute_quantiles([0.05, 0.25, 0.75, 0.95])
    if lower == upper:
        lower, upper = np.quantile(variable.distinct, [0.25, 0.75])
    spread = upper - lower
    limits = min(lower - _FENCE_IQRS * spread, first), max(upper + _FENCE_IQRS * spread, last)
    line, clipped = ((values - lower) / spread for values in (variable.distinct, variable.distinct.clip(*limits)))
    width = min(len(line) - 1, max(int(variable.counts.sum()) // _ROWS_PER_COLUMN, _MIN_BASIS_WIDTH), _MAX_BASIS_WIDTH)
    has_tail = bool(width > 2 and np.abs(line - clipped).max() > 1)
    cosines = np.polynomial.chebyshev.chebvander(np.cos(np.pi * (shares.cumsum() - shares / 2)), width)[:, 1:]
    curves = np.column_stack([np.ones(len(line)), clipped, clipped**2, cosines])[:, : width + 1]
    if has_tail:
        curves[:, -1] = line
    roots = np.sqrt(shares)[:, None]
    orthonormal, triangle = np.linalg.qr(curves * roots)
    return (orthonormal * np.copysign(1, triangle.diagonal()) / roots)[:, 1:], has_tail
