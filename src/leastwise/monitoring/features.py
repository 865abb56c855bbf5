"""The columns that are monitored, and their counts by bin in a block of rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from leastwise.data.block import Block
from leastwise.data.calendar_columns import parse_calendar_names
from leastwise.data.columns import ColumnKind
from leastwise.design.statistics import ColumnStatistics
from leastwise.design.variables import Factor
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.reference import FeatureReference


@dataclass(frozen=True, eq=False)
class MonitoredFeature:
    name: str
    factor: Factor | None  # every training level; None for a number
    limits: tuple[float, float] | None  # the training range, where it is known
    is_time: bool  # new rows are expected to be later, which is not drift

    def find_missing(self, block: Block) -> np.ndarray:
        return block.get_labels(self.name).codes < 0 if self.factor else np.isnan(block.get_numbers(self.name))


@dataclass(frozen=True, eq=False)
class FeatureCounts:
    """Mergeable counts of one column."""

    missing_count: int
    outside_count: int  # values beyond the training range, or at a level that the fit does not have
    bin_counts: np.ndarray  # of the complete rows


def list_features(
    fit: FittedModel, statistics: Mapping[str, ColumnStatistics] = frozendict()
) -> list[MonitoredFeature]:
    """Return each column that a prediction reads, with any range that `statistics` gives it."""
    recipe = fit.recipe.prediction_recipe
    numeric_names, calendar_names = set(recipe.numeric_columns), parse_calendar_names(recipe.columns)
    ranges = {name: (column.minimum, column.maximum) for name, column in statistics.items()}
    return [
        MonitoredFeature(
            name,
            None if name in numeric_names else Factor((name,), recipe.levels_by_column.get(name, ())),
            ranges.get(name),
            recipe.kinds.get(name) is ColumnKind.DATE or name == fit.recipe.order or name in calendar_names,
        )
        for name in recipe.columns
    ]


def count_feature(
    feature: MonitoredFeature, reference: FeatureReference | None, block: Block, complete: Block
) -> FeatureCounts:
    """Count a block's values. Bins count only its `complete` rows, as they did in training."""
    is_missing = feature.find_missing(block)
    if feature.factor:
        is_outside = (feature.factor.lookup_codes(block) < 0) & ~is_missing
    else:
        values, (minimum, maximum) = block.get_numbers(feature.name), feature.limits or (-np.inf, np.inf)
        is_outside = (values < minimum) | (values > maximum)
    bin_counts = np.zeros(0, np.intp) if reference is None else _count_bins(feature, reference, complete)
    return FeatureCounts(int(np.count_nonzero(is_missing)), int(np.count_nonzero(is_outside)), bin_counts)


def _count_bins(feature: MonitoredFeature, reference: FeatureReference, block: Block) -> np.ndarray:
    is_present = ~feature.find_missing(block)
    if feature.factor:
        codes = Factor((feature.name,), reference.levels).lookup_codes(block)[is_present]
        return np.bincount(np.where(codes < 0, len(reference.levels), codes), minlength=len(reference.counts))
    # With so few edges, comparing with each and counting bits is far faster than a binary search.
    is_above = np.packbits(block.get_numbers(feature.name) > reference.edges[:, None], axis=1)
    counts_above = np.bitwise_count(is_above).sum(axis=1, dtype=np.intp)
    return -np.diff(counts_above, prepend=np.count_nonzero(is_present), append=0)
