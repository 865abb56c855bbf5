"""The groups of a panel whose level is highest and lowest, given the features."""

from dataclasses import dataclass

import numpy as np

from leastwise.analysis.overview.grids import MIN_LEVEL_ROWS, select_extremes
from leastwise.analysis.overview.profiles import PredictionProfile, compute_profile
from leastwise.analysis.overview.sample import ResponseSample
from leastwise.data.columns import ColumnKind
from leastwise.design.variables import Factor
from leastwise.effects.features import Feature
from leastwise.effects.fit_effects import FitEffects
from leastwise.models.absorbed.result import compute_fixed_effects
from leastwise.solvers.arrays import compute_group_means
lazy from leastwise.models.mixed.tables import compute_random_effects


@dataclass(frozen=True, eq=False)
class GroupEffects:
    profile: PredictionProfile
    level_count: int


def compute_group_effects(sample: ResponseSample, unit: str | None) -> GroupEffects | None:
    """Return the effects of the feature `unit`, or else of the fit's first random or absorbed factor.

    It is None if all their intervals overlap.
    """
    groups = _estimate_group_effects(sample, unit)
    return None if groups is None or groups.profile.means[1].max() <= groups.profile.means[2].min() else groups


def _estimate_group_effects(sample: ResponseSample, unit: str | None) -> GroupEffects | None:
    fit = sample.fit
    if unit in fit.recipe.design.columns:
        profile = compute_profile(FitEffects(fit), [unit], sample)
        return GroupEffects(profile, len(profile.feature.levels)) if profile and profile.feature.levels else None
    if fit.recipe.random_effects:
        factor, table = fit.recipe.random_effects[0].group, compute_random_effects(fit)
        mask = (np.array(table["group"]) == factor.label) & (np.array(table["term"]) == "Intercept")
        effects = np.array([table[name][mask] for name in ("estimate", "conf_low", "conf_high")])
        if len(set(np.array(table["term"])[np.array(table["group"]) == factor.label])) > 1:
            predictor = fit.linear_predictor  # with slopes, the intercept is only a part of a level's mean effect
            by_row = sample.dataset.collect(lambda rows: predictor.compute_group_effects(rows)[:, 0])
            effects = _omit_limits(
                compute_group_means(factor.lookup_codes(sample.block), by_row, None, len(factor.levels))
            )
    elif fit.recipe.absorbed:
        factor = fit.recipe.absorbed[0]
        effects = _omit_limits(compute_fixed_effects(fit)["estimate"][: len(factor.levels)])
    else:
        return None
    return _average_over_rows(sample, factor, effects) if effects.shape[1] == len(factor.levels) else None


def _omit_limits(estimates: np.ndarray) -> np.ndarray:
    return np.outer([1, np.nan, np.nan], estimates)


def _average_over_rows(sample: ResponseSample, factor: Factor, effects: np.ndarray) -> GroupEffects | None:
    """Give every row each level's intercept in turn. `effects` holds estimates and limits, shape (3, levels)."""
    codes = factor.lookup_codes(sample.block)
    counts = np.bincount(codes, minlength=len(factor.levels))
    if len(indices := np.flatnonzero((counts >= MIN_LEVEL_ROWS) & np.isfinite(effects[0]))) < 2:
        return None
    indices, is_finite = indices[select_extremes(effects[0, indices])], np.isfinite(effects[0, codes] + sample.eta)

    def compute_mean(effect: float) -> float:
        shifted = sample.compute_shifted_means(effect - effects[0, codes])
        return float(np.average(shifted[is_finite], weights=sample.weights[is_finite]))

    means = [list(map(compute_mean, row)) for row in effects[:, indices]]
    observed = {factor.levels[index]: sample.compute_observed_mean(codes == index, 1) for index in indices}
    feature = Feature(factor.label, ColumnKind.TEXT, (), levels=tuple(factor.levels))
    pairs = tuple((level, mean) for level, mean in observed.items() if mean is not None)
    return GroupEffects(PredictionProfile(feature, 1, tuple(observed), np.array(means), pairs), len(factor.levels))
