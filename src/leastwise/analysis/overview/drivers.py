"""The significant features in order of effect size, each with its profile."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from math import inf, isnan, nan

import numpy as np

from leastwise.analysis.feature_tests import (
    SIGNIFICANCE,
    adjust_p_values,
    compute_feature_p_values,
)
from leastwise.analysis.findings.records import Finding, FindingSet
from leastwise.analysis.overview.grids import MIN_LEVEL_ROWS
from leastwise.analysis.overview.profiles import PredictionProfile, compute_profile
from leastwise.analysis.overview.sample import ResponseSample
from leastwise.analysis.overview.time_profiles import compute_time_profiles
from leastwise.effects.features import Value
from leastwise.effects.fit_effects import FitEffects
from leastwise.effects.reliability import find_unstable_terms
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.training_summary import compute_term_sds

MAX_DRIVERS = 6
_MAX_CANDIDATES = 9  # the features of a fit whose profiles are computed
_MIN_IMPORTANCE_RATIO = 0.25  # of a profile to its finding, for the profile to represent it


@dataclass(frozen=True, eq=False)
class Driver:
    features: tuple[str, ...]  # several for near-duplicates or a joint effect
    importance: float  # the standard deviation of its effect over the rows, in the target's units
    profile: PredictionProfile | None  # with a significant contrast
    finding: Finding | None = None  # whose steps are stated if there is no `profile`
    moderators: tuple[str, ...] = ()  # the features on which the size of the effect depends
    component: str = ""  # of a seasonal time feature: "trend", "yearly", "weekly", "daily" or "cycle"
    is_joint_effect: bool = False  # if so, the `features` are correlated, but can vary separately

    @property
    def near_duplicates(self) -> tuple[str, ...]:
        """The first feature, and those that cannot vary independently of it."""
        return self.features[:1] if self.is_joint_effect else self.features


@dataclass(frozen=True, eq=False)
class Drivers:
    main: tuple[Driver, ...] = ()  # the most important first
    smaller: tuple[str, ...] = ()  # the other significant features
    without_contrast: tuple[str, ...] = ()  # significant features whose average contrast is not, or does not exist
    borderline: tuple[str, ...] = ()  # significant only before the adjustment for multiple tests
    not_significant: tuple[str, ...] = ()
    collinear: tuple[str, ...] = ()  # not significant, but multicollinear
    untested: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        return [driver.features[0] for driver in self.main]


def compute_finding_drivers(findings: FindingSet, effects: FitEffects, sample: ResponseSample | None) -> Drivers:
    """Take the order and the tests from `findings`, and the profiles from the fit where it agrees with them."""
    main, without_contrast, remaining = list[Driver](), list[str](), list(findings.significant)
    while remaining and len(main) < MAX_DRIVERS and len(without_contrast) < MAX_DRIVERS:
        drivers = _build_drivers(finding := remaining.pop(0), effects, sample)
        main += [replace(driver, is_joint_effect=finding in findings.joint_effects) for driver in drivers]
        without_contrast += [] if drivers else [finding.feature]
    main.sort(key=lambda driver: -driver.importance)
    smaller = [driver.features[0] for driver in main[MAX_DRIVERS:] if not driver.component]
    return Drivers(
        tuple(main[:MAX_DRIVERS]),
        smaller=(*smaller, *(finding.feature for finding in remaining)),
        without_contrast=tuple(without_contrast),
        not_significant=findings.not_significant,
        collinear=findings.collinear,
        untested=findings.untested,
    )


def _list_significant_profiles(
    effects: FitEffects, names: list[str], sample: ResponseSample | None, event: str = ""
) -> list[tuple[str, PredictionProfile]]:
    """Return each significant component of a seasonal time with its profile, or else "" with that of `names`."""

    def select(profiles: list[tuple[str, PredictionProfile | None]]) -> list[tuple[str, PredictionProfile]]:
        return [(component, p) for component, p in profiles if p and p.contrast and p.contrast.is_significant]

    components = select(compute_time_profiles(effects, names[0], sample)) if sample else []
    return components or select([("", compute_profile(effects, names, sample, event))])


def _build_drivers(finding: Finding, effects: FitEffects, sample: ResponseSample | None) -> list[Driver]:
    """Return the drivers that state `finding`: by its profile if that agrees with it, or else by its own steps."""
    names = [name for name in finding.members if name in effects.features.by_name]
    profiles = _list_significant_profiles(effects, names, sample, finding.event) if names else []
    if any(component for component, _ in profiles):
        return [Driver((names[0],), profile.importance, profile, component=key) for key, profile in profiles]
    if profiles and finding.feature in names and _agrees_with_finding(profile := profiles[0][1], finding):
        # A moderator that the fit lacks may only be a proxy for curvature.
        others = effects.features.list_moderators(profile.feature)
        moderators = tuple(other.name for other in others if other.name == finding.moderator)
        return [Driver(finding.members, finding.importance, _widen_contrast(profile, finding), moderators=moderators)]
    feature = effects.features.by_name.get(finding.feature)
    counts = dict[Value, int](zip(feature.levels, feature.level_counts, strict=True) if feature else ())
    steps = [s for s in finding.steps if min(counts.get(v, inf) for v in (s.start, s.end)) >= MIN_LEVEL_ROWS]
    if not any(step.margin > 0 for step in steps):
        return []
    return [Driver(finding.members, finding.importance, None, replace(finding, steps=tuple(steps)))]


def _widen_contrast(profile: PredictionProfile, finding: Finding) -> PredictionProfile:
    """Give the contrast at least the relative error of the finding's step, if both measure the same slope.

    The fit's own interval allows neither for its shrinkage nor for the sampling of groups.
    """
    is_slope = finding.shape in ("increasing", "decreasing") or len(profile.feature.discrete_values) == 2
    if not is_slope or len(finding.steps) != 1 or (contrast := profile.contrast) is None:
        return profile
    (step,) = finding.steps
    limits = [contrast.low, contrast.high, *(contrast.estimate * v / step.estimate for v in (step.low, step.high))]
    low, high = np.clip([min(limits), max(limits)], *((-1, 1) if finding.event else (-inf, inf))).tolist()
    return replace(profile, contrast=replace(contrast, low=low, high=high))


def _agrees_with_finding(profile: PredictionProfile, finding: Finding) -> bool:
    contrast, direction = profile.contrast, {"increasing": 1, "decreasing": -1}.get(finding.shape or "", 0)
    if contrast is None or finding.shape == "interaction":
        return False
    is_comparable = profile.importance >= _MIN_IMPORTANCE_RATIO * finding.importance
    return is_comparable and (bool(profile.feature.levels) or direction * contrast.estimate >= 0)


def compute_fit_drivers(effects: FitEffects, sample: ResponseSample | None, collinear: Collection[str]) -> Drivers:
    """Test the features in the fit itself. The `collinear` ones may fail their tests even if they matter."""
    p_values = compute_feature_p_values(effects.fit) | dict.fromkeys(_list_weakly_identified(effects.fit), nan)
    significant = _rank_by_term_sd(effects, _select_significant(effects, p_values), sample)
    others = {name: p_values.get(name, 1) for name in effects.feature_names if name not in significant}
    candidates = significant[:_MAX_CANDIDATES]
    drivers = [
        Driver((name,), profile.importance, profile, None, () if key else _list_moderators(effects, name), key)
        for name in candidates
        if not effects.lacks_main_effect(name)
        for key, profile in _list_significant_profiles(effects, [name], sample)
        if profile.feature.name == name  # a calendar part is a candidate of its own
    ]
    drivers.sort(key=lambda driver: -driver.importance)
    names = [driver.features[0] for driver in drivers]
    return Drivers(
        tuple(drivers[:MAX_DRIVERS]),
        smaller=(*names[MAX_DRIVERS:], *significant[_MAX_CANDIDATES:]),
        without_contrast=tuple(name for name in candidates if name not in names),
        borderline=tuple(name for name, p in others.items() if p < SIGNIFICANCE),
        not_significant=tuple(name for name, p in others.items() if p >= SIGNIFICANCE and name not in collinear),
        collinear=tuple(name for name, p in others.items() if p >= SIGNIFICANCE and name in collinear),
        untested=tuple(name for name, p in others.items() if isnan(p)),
    )


def _list_moderators(effects: FitEffects, name: str) -> tuple[str, ...]:
    terms = (term for term in effects.ranking if name in term.features and term.p_value < SIGNIFICANCE)
    return tuple(other for other in dict.fromkeys(*term.features for term in terms) if other != name)


def _list_weakly_identified(fit: FittedModel) -> list[str]:
    """Return the features with weak instruments, for which Wald tests and intervals are invalid."""
    design, weak = fit.recipe.design, set(fit.part.get_weak_columns())
    return [*term.columns for term, span in zip(design.terms, design.spans, strict=True) if weak & set(span)]


def _select_significant(effects: FitEffects, p_values: dict[str, float]) -> list[str]:
    """Return the features that pass Holm's procedure or, without tests, those that are nonzero and stable in refits."""
    if not p_values:
        unstable = find_unstable_terms(effects.fit, effects.ranking)
        terms = [term for term in effects.ranking if term.term not in unstable and term.importance != 0]
        return list(dict.fromkeys(*term.features for term in terms))
    adjusted = adjust_p_values(p_values)
    return [name for name in effects.feature_names if adjusted.get(name, 1) < SIGNIFICANCE]


def _rank_by_term_sd(effects: FitEffects, names: list[str], sample: ResponseSample | None) -> list[str]:
    """Order too many features by their largest term, which costs one pass for all of them."""
    if len(names) <= _MAX_CANDIDATES or sample is None:
        return names
    fit = effects.fit
    sds = compute_term_sds(sample.averaging_fit.require_dataset("Ranking"), fit.estimate.design_coef, fit.column_means)
    return sorted(names, key=lambda name: -sds[list(effects.features[name].term_indices)].max())
