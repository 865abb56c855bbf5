"""The row filter: drops rows with missing values or zero weight, rejects invalid values, and counts the rows."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from leastwise.data.block import Block
from leastwise.data.threads import single_threaded_blas
from leastwise.design.matrix import fold_rows
from leastwise.errors import LeastwiseError


@dataclass(frozen=True, eq=False)
class RowCounts:
    """The row counts and column checksums of one pass. Later passes must match them."""

    used_count_by_block: Mapping[int, int]  # row count by block offset, in row order
    dropped_count: int
    zero_weight_count: int
    missing_counts: Mapping[str, int]  # by column
    checksums: np.ndarray
    weight_sums: np.ndarray  # of the row weights and of their squares; zero without weights

    @property
    def used_count(self) -> int:
        return sum(self.used_count_by_block.values())

    def matches(self, other: RowCounts) -> bool:
        return self.used_count_by_block == other.used_count_by_block and (
            self.checksums.tobytes() == other.checksums.tobytes()  # the usual case, at a hundredth of the cost
            or np.allclose(self.checksums, other.checksums, rtol=1e-11, atol=0)
        )

    def require_rows(self) -> None:
        if self.used_count:
            return
        if not self.dropped_count:
            raise LeastwiseError("The data has no rows. Check the file, or the filter that made it.")
        if self.zero_weight_count == self.dropped_count:
            raise LeastwiseError("Every weight is zero, so no row is left. Give some rows a positive weight.")
        raise LeastwiseError(
            "No row is left after dropping those with missing values "
            f"({format_missing_counts(self.missing_counts.items())}). "
            "Exclude the columns with the most missing values, or use fill(x)."
        )


def format_missing_counts(missing_counts: Iterable[tuple[str, int]]) -> str:
    """Format the five columns with the most missing values: `3 in x, 1 in g`."""
    ranked = sorted(missing_counts, key=lambda item: (-item[1], item[0]))
    return ", ".join(f"{count:,} in {name}" for name, count in ranked[:5]) + ", and more" * (len(ranked) > 5)


@lru_cache(maxsize=8)
def _get_checksum_multipliers(bits: int) -> np.ndarray:
    """Return 2**bits unequal multipliers, so that a checksum also detects reordered rows."""
    return 1 + np.arange(1 << bits) * 0.6180339887498949 % 1


def _sum_rows(values: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
    """Return a combination of the rows in which each has its own multiplier, shape (p,)."""
    if (folded := fold_rows(values)) is values:
        return np.dot(multipliers, values)
    sums = np.dot(multipliers[: len(folded)], folded).reshape(-1, values.shape[1])
    return np.dot(np.sqrt(multipliers[: len(sums)]), sums)  # the same multipliers would give equal products in pairs


@dataclass(frozen=True)
class RowFilter:
    """The columns that determine whether a row is usable."""

    stacked_columns: tuple[str, ...]  # numeric columns that are read as one array
    numeric_columns: tuple[str, ...]
    label_columns: tuple[str, ...]
    imputed_columns: tuple[str, ...]  # numeric columns that may have missing values
    weights: str | None

    def apply(self, block: Block) -> tuple[Block, RowCounts]:
        """Return the block without rows that have a missing value or zero weight, and its row counts."""
        checksums = self._compute_checksums(block)  # not finite if a value is missing or infinite
        is_finite = np.isfinite(checksums).all()
        missing_masks = {} if is_finite else self._find_missing_numbers(block, checksums)
        for name in self.label_columns:
            if (codes := block.get_labels(name).codes).min(initial=0) < 0:
                missing_masks[name] = codes < 0
        mask = ~np.logical_or.reduce(list(missing_masks.values())) if missing_masks else None
        zero_weight_count = 0
        if self.weights and (is_zero_weight := self._find_zero_weights(block, self.weights)).any():
            zero_weight_count = int((is_zero_weight if mask is None else is_zero_weight & mask).sum())
            mask = ~is_zero_weight if mask is None else mask & ~is_zero_weight
        filtered = block
        if mask is not None:
            filtered = block.filter_rows(mask, self.stacked_columns)
            checksums = self._compute_checksums(filtered)
        if self.imputed_columns or not is_finite:
            self._reject_infinity(filtered, checksums)
        missing_counts = {name: int(mask.sum()) for name, mask in missing_masks.items()}
        counts = {block.offset: len(filtered)}, len(block) - len(filtered), zero_weight_count, missing_counts
        return filtered, RowCounts(*counts, checksums, self._sum_weights(filtered))

    def _sum_weights(self, block: Block) -> np.ndarray:
        if not self.weights:
            return np.zeros(2)
        weights = block.get_numbers(self.weights)
        return np.array([np.einsum("i->", weights), np.einsum("i,i->", weights, weights)])

    def _compute_checksums(self, block: Block) -> np.ndarray:
        multipliers = _get_checksum_multipliers(len(block).bit_length())[: len(block)]
        stacked = block.stack_columns(self.stacked_columns)
        # More threads would round the sums differently. One row has none, and should be quick to predict.
        with np.errstate(all="ignore"), single_threaded_blas() if len(block) > 1 else nullcontext():
            sums = _sum_rows(stacked, multipliers) if isinstance(stacked, np.ndarray) else stacked.T @ multipliers
            others = [np.dot(multipliers, block.get_numbers(name)) for name in self.numeric_columns]
        return np.concatenate([sums, others])

    def _find_non_finite_columns(self, checksums: np.ndarray) -> list[str]:
        names = self.stacked_columns + self.numeric_columns
        return [names[index] for index in np.flatnonzero(~np.isfinite(checksums))]

    def _find_missing_numbers(self, block: Block, checksums: np.ndarray) -> dict[str, np.ndarray]:
        stacked = block.stack_columns(self.stacked_columns)
        converted = dict(zip(self.stacked_columns, stacked.T, strict=True)) if not block.store.backing_array else {}
        masks = {
            name: np.isnan(converted[name] if name in converted else block.get_numbers(name))
            for name in self._find_non_finite_columns(checksums)
        }
        return {name: mask for name, mask in masks.items() if mask.any()}

    @staticmethod
    def _find_zero_weights(block: Block, name: str) -> np.ndarray:
        weights = block.get_numbers(name)
        if (is_negative := weights < 0).any():
            index = int(np.argmax(is_negative))
            raise LeastwiseError(
                f"The weight in row {block.row_numbers[index]} (counting from 0) of {name!r} is {weights[index]:g}. "
                "Weights cannot be negative; use 0 to exclude a row."
            )
        return weights == 0

    def _reject_infinity(self, block: Block, checksums: np.ndarray) -> None:
        for name in (*self._find_non_finite_columns(checksums), *self.imputed_columns):
            if (is_infinite := np.isinf(block.get_numbers(name))).any():
                raise LeastwiseError(
                    f"Column {name!r} is infinite in row {block.row_numbers[np.argmax(is_infinite)]} (counting from "
                    "0). Correct the value, or make it missing to exclude the row."
                )
