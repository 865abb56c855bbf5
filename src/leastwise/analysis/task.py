"""The prediction problem: its rows, target and family, and how the rows may be split."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.data.block import Block
from leastwise.data.columns import ColumnKind
from leastwise.data.source import MemorySource
from leastwise.design.levels import LevelCounts, find_non_numeric_values
from leastwise.design.resolution import require_numeric_column
from leastwise.errors import LeastwiseError, Option
from leastwise.families.categorical import Binomial
from leastwise.families.family import Family
from leastwise.families.gaussian import Gaussian

MAX_SAMPLE_ROWS = 15_000


@dataclass(frozen=True, eq=False)
class Task:
    source: MemorySource  # the rows whose target is not missing
    target: str
    family: Family
    groups: tuple[str, ...] = ()
    order: str | None = None

    @property
    def row_count(self) -> int:
        return len(self.source)

    @property
    def block(self) -> Block:
        return self.source.get_block()

    @cached_property
    def sample(self) -> Task:
        """The task on which models are scored: this one, or a sample of it."""
        return self.draw_sample(MAX_SAMPLE_ROWS)

    def draw_sample(self, row_count: int) -> Task:
        """Return a fixed random sample of whole groups or rows with about `row_count` rows, or this task."""
        if self.row_count <= row_count:
            return self
        rng = np.random.default_rng(0)
        keys = rng.random(self.row_count)
        if self.groups and len((labels := self.block.get_labels(self.groups[0])).levels) > self.row_count / 100:
            keys = rng.random(len(labels.levels) + 1)[labels.codes]
        return self.take_rows(np.flatnonzero(keys < row_count / self.row_count))

    @property
    def roles(self) -> dict[str, Any]:
        return {"groups": list(self.groups) or None, "order": self.order}

    def take_rows(self, indices: np.ndarray) -> Task:
        return replace(self, source=self.source.take(indices))


def create_task(source: MemorySource, target: str, groups: tuple[str, ...], order: str | None) -> Task:
    """Drop the rows without a target and choose its family: binomial for text or two values, otherwise Gaussian."""
    if target in (*groups, order):
        raise LeastwiseError(f"{target!r} is the target, so it cannot also be the groups or the order.")
    if len(groups) > 2:
        raise LeastwiseError(t"{Option('groups')} takes one or two columns, not {len(groups)}.")
    is_observed, value_count = _count_target_values(source, target)
    if value_count < 2:
        cause = f"{'one value' if value_count else 'no values'} of {target!r}" if len(source) else "no rows"
        raise LeastwiseError(f"The data has {cause}, so there is nothing to explain.")
    family = Gaussian() if source.get_kind(target).is_numeric and value_count > 2 else Binomial()
    task = Task(source, target, family, groups, order)
    return task if is_observed.all() else task.take_rows(np.flatnonzero(is_observed))


def _count_target_values(source: MemorySource, target: str) -> tuple[np.ndarray, int]:
    """Return the mask of rows that have a target, and its distinct value count, which is a lower bound if over 2."""
    kind, block = source.get_kind(target), source.get_block()
    if kind.is_numeric:
        y = block.get_numbers(target)
        observed = y[is_observed := ~np.isnan(y)]
        value_count = len(np.unique(observed[:1000]))
        return is_observed, value_count if value_count > 2 else len(np.unique(observed))
    labels = block.get_labels(target)
    counts = LevelCounts.from_labels(labels).get_observed_counts(kind)
    if len(counts) > 2 and kind is ColumnKind.TEXT and find_non_numeric_values(counts) is not None:
        require_numeric_column(target, source, "The target must be all numbers or all classes")
    return labels.codes >= 0, len(counts)


def encode_classes(codes: np.ndarray, max_count: int) -> list[np.ndarray]:
    """Return the indicator of the second of two classes, or of each of the `max_count` most frequent classes."""
    classes, counts = np.unique(codes, return_counts=True)
    selected = classes[1:] if len(classes) == 2 else classes[np.argsort(-counts, kind="stable")[:max_count]]
    return [1.0 * (codes == code) for code in selected]
