"""The average prediction along one feature (its partial dependence), beside the observed means."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import nan

import numpy as np

from leastwise.analysis.overview.grids import ProfileGrid, build_grid
from leastwise.analysis.overview.sample import MIN_OBSERVED_ROWS, ObservedMean, ResponseSample
from leastwise.design.statistics import compute_bin_edges
from leastwise.effects.features import Feature, Value
from leastwise.effects.fit_effects import FitEffects
from leastwise.effects.marginal.averaging import Question
from leastwise.effects.marginal.mean_function import VALUE
from leastwise.effects.marginal.populations import sum_dataset
from leastwise.effects.marginal.scenarios import Overrides, Scenarios
from leastwise.errors import LeastwiseError
from leastwise.families.links import IDENTITY, Link
from leastwise.inference.estimand import compute_estimand_table, compute_standard_errors

_MAX_BIN_COUNT = 8
_NEIGHBOUR_FRACTION = 0.02  # of the rows, from which a near-duplicate takes its value
_MIN_REVERSAL = 0.3  # of the profile's range, for a peak or a trough to be stated


@dataclass(frozen=True)
class ProfileContrast:
    """The average prediction at the profile's value of index `end`, minus that at `start`."""

    start: int
    end: int
    estimate: float
    low: float  # NaN without a covariance
    high: float
    observed_start: ObservedMean | None = None  # for a numeric feature, of the rows at or below the value
    observed_end: ObservedMean | None = None  # and at or above it

    @property
    def is_significant(self) -> bool:
        return abs(self.estimate) > 0 and not self.low <= 0 <= self.high

    @property
    def contradicts_observed(self) -> bool:
        start, end = self.observed_start, self.observed_end
        return start is not None and end is not None and (end.value - start.value) * self.estimate < 0


@dataclass(frozen=True, eq=False)
class PredictionProfile:
    """All figures are in the target's units: its mean, or the probability of the class of index `class_index`."""

    feature: Feature
    class_index: int
    values: tuple[Value, ...]
    means: np.ndarray  # estimates, lower and upper 95% limits, shape (3, len(values)); NaN limits without a covariance
    observed: tuple[tuple[Value, ObservedMean], ...]  # by level, or by the mean of each bin
    importance: float = nan  # the standard deviation of the profile over the rows
    contrast: ProfileContrast | None = None

    @property
    def turning_index(self) -> int | None:
        """The index of a marked interior peak or trough of a numeric feature's profile."""
        estimate, low, high = self.means
        margin = np.fmax(_MIN_REVERSAL * np.ptp(estimate), (high - low)[[0, -1]] / 2)
        for index in (int(estimate.argmax()), int(estimate.argmin())):
            if not self.feature.discrete_values and (np.abs(estimate[[0, -1]] - estimate[index]) > margin).all():
                return index
        return None


def compute_profile(
    effects: FitEffects, names: Sequence[str], sample: ResponseSample | None, event: str = ""
) -> PredictionProfile | None:
    """Return the profile of the first of `names`, with which the others, its near-duplicates, move.

    It is None if fewer than two values are estimable. Without a sample, the other features are typical. Of three or
    more classes, the default `event` is the one whose probability changes most.
    """
    feature, grid = effects.features[names[0]], build_grid(effects, names[0], sample)
    profile = estimate_profile(effects, sample, feature, grid, _build_settings(effects, sample, names, grid), event)
    if profile is None or profile.contrast is None or sample is None:
        return profile
    x, codes = sample.read_column(feature.name), _get_codes(feature, profile.values)
    if feature.discrete_values:
        return attach_observed_means(profile, sample, [(v, x == k) for v, k in zip(profile.values, codes, strict=True)])
    bins = [(float(x[mask].mean()), mask) for mask in _split_into_bins(x, codes[0], codes[-1])]
    if profile.turning_index is None:  # otherwise the rows beyond an end of the contrast do not resemble it
        masks = x <= codes[profile.contrast.start], x >= codes[profile.contrast.end]
        start, end = (sample.compute_observed_mean(mask, profile.class_index) for mask in masks)
        profile = replace(profile, contrast=replace(profile.contrast, observed_start=start, observed_end=end))
    return attach_observed_means(profile, sample, bins)


def estimate_profile(
    effects: FitEffects,
    sample: ResponseSample | None,
    feature: Feature,
    grid: ProfileGrid,
    settings: tuple[Overrides, ...],
    event: str = "",
) -> PredictionProfile | None:
    """Return the profile without observed means. Each grid value averages an equally long run of `settings`."""
    fit, count = effects.fit, len(grid.values)
    if count < 2 or (sample is None and fit.recipe.offsets):
        return None
    data = effects.features.build_source([{}]) if sample is None else None
    question = Question(fit if sample is None else sample.averaging_fit, data=data)
    try:
        sums, totals = sum_dataset(question.dataset, (), Scenarios(question.function, settings).sum_block)[()]
    except LeastwiseError:  # such as a term that is undefined at a grid value
        return None
    averages = (sums[:, 0] / totals[..., None]).reshape(count, -1, *sums.shape[2:]).mean(axis=1).swapaxes(0, 1)
    starts, ends = np.triu_indices(count, 1)
    differences, averages = map(question.complete_values, (averages[:, ends] - averages[:, starts], averages))
    output = int(np.nan_to_num(np.abs(differences[..., VALUE])).max(axis=1).argmax())
    output = fit.classes.index(event) if len(averages) > 1 and event in fit.classes else output
    if len(estimable := np.flatnonzero(np.isfinite(averages[output, :, VALUE]))) < 2:
        return None
    link = fit.family.link if fit.response_transform.is_identity else IDENTITY
    means = _compute_intervals(question, averages[output, estimable], link)
    pairs = np.flatnonzero(np.isin(starts, estimable) & np.isin(ends, estimable))
    preferences = (grid.preferences[starts] * grid.preferences[ends])[pairs]
    pair, interval = _choose_contrast(question, differences[output, pairs], preferences)
    contrast = ProfileContrast(
        *np.searchsorted(estimable, [starts[pairs[pair]], ends[pairs[pair]]]).tolist(), *interval
    )
    values, shares = tuple(grid.values[index] for index in estimable), grid.shares[estimable]
    importance = float(np.dot(shares, (means[0] - np.average(means[0], weights=shares)) ** 2) ** 0.5)
    means = means if fit.spec.bounds is None else np.clip(means, *fit.spec.bounds)
    return PredictionProfile(feature, output if len(averages) > 1 else 1, values, means, (), importance, contrast)


def _get_codes(feature: Feature, values: Sequence[Value]) -> list[float]:
    """Return `values` as `ResponseSample.read_column` codes them."""
    return [feature.levels.index(value) if isinstance(value, str) else value for value in values]


def _build_settings(
    effects: FitEffects, sample: ResponseSample | None, names: Sequence[str], grid: ProfileGrid
) -> tuple[Overrides, ...]:
    """Set the first feature to each grid value, and each other to its mean or mode in the nearest rows."""
    feature, *duplicates = (effects.features[name] for name in names)
    settings = tuple({feature.name: feature.build_column([value])} for value in grid.values)
    if sample is None:
        return settings
    for duplicate in duplicates:
        x, other = sample.read_column(feature.name), sample.read_column(duplicate.name)
        x, other = (column[~np.isnan(x + other)] for column in (x, other))
        for setting, code in zip(settings, _get_codes(feature, grid.values), strict=True):
            distances = np.abs(x - code)
            limit = distances.min() if feature.discrete_values else np.quantile(distances, _NEIGHBOUR_FRACTION)
            nearest = other[distances <= limit]
            value = duplicate.levels[np.bincount(nearest).argmax()] if duplicate.levels else float(nearest.mean())
            setting[duplicate.name] = duplicate.build_column([value])
    return settings


def _compute_intervals(question: Question, averages: np.ndarray, link: Link = IDENTITY) -> np.ndarray:
    table = compute_estimand_table(replace(question.build_estimand(averages), link=link), question.fit.estimate)
    return np.array([table["estimate"], table["conf_low"], table["conf_high"]])


def _choose_contrast(question: Question, differences: np.ndarray, preferences: np.ndarray) -> tuple[int, list[float]]:
    """Return the index and interval of the largest difference or, if it is not significant, the most significant."""
    sizes = np.abs(differences[:, VALUE])
    interval = _compute_intervals(question, differences[index := int((sizes * preferences).argmax())])[:, 0]
    if interval[1] <= 0 <= interval[2]:
        errors = compute_standard_errors(question.build_estimand(differences), question.fit.estimate)[0]
        index = int(np.nan_to_num(sizes / np.where(errors > 0, errors, nan)).argmax())
        interval = _compute_intervals(question, differences[index])[:, 0]
    return index, interval.tolist()


def attach_observed_means(
    profile: PredictionProfile, sample: ResponseSample, cells: Sequence[tuple[Value, np.ndarray]]
) -> PredictionProfile:
    """`cells` pairs a value with the mask of its rows. The contrast of a discrete feature gets those of its ends."""
    means = {value: sample.compute_observed_mean(mask, profile.class_index) for value, mask in cells}
    observed, contrast = tuple((value, mean) for value, mean in means.items() if mean is not None), profile.contrast
    if contrast is not None and profile.feature.discrete_values:
        start, end = (means[profile.values[index]] for index in (contrast.start, contrast.end))
        contrast = replace(contrast, observed_start=start, observed_end=end)
    return replace(profile, observed=observed if len(observed) > 1 else (), contrast=contrast)


def _split_into_bins(x: np.ndarray, low: float, high: float) -> list[np.ndarray]:
    """Return the masks of quantile bins of the rows from `low` to `high`. Tied values share a bin."""
    inside = x[is_inside := (low <= x) & (x <= high)]
    bin_count = min(_MAX_BIN_COUNT, max(len(inside) // (2 * MIN_OBSERVED_ROWS), 2))
    bins = np.searchsorted(compute_bin_edges(inside, bin_count), x)
    return [is_inside & (bins == index) for index in np.unique(bins[is_inside])]
