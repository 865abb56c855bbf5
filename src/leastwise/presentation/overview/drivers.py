"""The sentences on one driver: its effect over a step inside the data, and the observed means."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isnan

from leastwise.analysis.findings.records import Finding, StepEffect
from leastwise.analysis.overview.drivers import Driver
from leastwise.analysis.overview.profiles import PredictionProfile
from leastwise.analysis.overview.sample import ObservedMean
from leastwise.data.columns import ColumnKind
from leastwise.effects.features import Value, format_feature_value
from leastwise.models.core.fit import FittedModel
from leastwise.presentation.overview.units import TargetUnits
from leastwise.presentation.phrases import join_names

_COMPONENT_NAMES = frozendict(
    trend="long-run trend", yearly="time of year", daily="time of day", cycle="season", weekly="day of the week"
)


@dataclass(frozen=True)
class DriverText:
    """`opening`, `effect` and `closing` read as one sentence."""

    name: str
    opening: str
    effect: str = ""
    closing: str = ""
    observed: str = ""
    chart_note: str = ""

    @property
    def sentence(self) -> str:
        return f"{self.opening} {self.effect}{self.closing}".strip()


def describe_driver(driver: Driver, fit: FittedModel) -> DriverText:
    if driver.profile is not None:
        text = _describe_profile(driver.profile, fit)
    else:
        assert driver.finding is not None
        text = _describe_finding(driver.finding, fit)
    if driver.component:
        return replace(text, name=_COMPONENT_NAMES[driver.component])
    if driver.moderators:
        text = replace(text, closing=f"{text.closing} The size depends on {join_names(driver.moderators, 2)}.")
    if duplicates := driver.features[1:]:
        remark = f"This includes {join_names(duplicates, 2)}, which {'move' if duplicates[1:] else 'moves'} with it."
        return replace(text, closing=f"{text.closing} {remark}")
    return text


def _format_value(value: Value, kind: ColumnKind) -> str:
    if isinstance(value, str):
        return f"“{value}”"
    is_fraction = kind is ColumnKind.NUMBER and abs(value) < 1000
    text = format_feature_value(float(f"{value:.6g}") if is_fraction else value, kind)
    return f"\N{MINUS SIGN}{text[1:]}" if text.startswith("-") else text


def _describe_step(step: StepEffect, name: str, kind: ColumnKind, units: TargetUnits) -> DriverText:
    """The closing lacks its full stop."""
    decimals = units.choose_decimals(step.estimate, (step.high - step.low) / 2)
    preposition = "For" if isinstance(step.end, str) else "Around" if kind is ColumnKind.DATE else "At"
    opening = f"{preposition} {_format_value(step.end, kind)}"
    opening += f" rather than {_format_value(step.start, kind)}"
    if condition := step.condition:
        value = _format_value(condition.value, condition.kind)
        opening += f", where {condition.feature} is {'not ' * condition.is_negated}{value}"
    opening += f", {units.short_quantity} is"
    if step.low <= 0 <= step.high:
        return DriverText(name, opening, "not clearly different")
    limits = [units.format_number(limit, decimals) for limit in sorted(map(abs, (step.low, step.high)))]
    interval = "" if isnan(step.low) or limits[0] == limits[1] else f" (likely {' to '.join(limits)})"
    effect = f"{units.format_difference(step.estimate, decimals)} {'higher' if step.estimate > 0 else 'lower'}"
    return DriverText(name, opening, effect, interval)


def _describe_finding(finding: Finding, fit: FittedModel) -> DriverText:
    units = TargetUnits.from_fit(fit, fit.classes.index(finding.event) if finding.event in fit.classes else 1)
    steps = sorted(finding.steps, key=lambda step: step.low <= 0 <= step.high)  # the significant ones first
    first, *others = (_describe_step(step, finding.feature, finding.kind, units) for step in steps)
    return replace(first, closing=" ".join([f"{first.closing}.", *(f"{other.sentence}." for other in others)]))


def _describe_profile(profile: PredictionProfile, fit: FittedModel) -> DriverText:
    contrast, feature, units = profile.contrast, profile.feature, TargetUnits.from_fit(fit, profile.class_index)
    assert contrast is not None
    # Unordered levels read best as the highest against the lowest.
    sign = -1 if len(feature.levels) > 2 and contrast.estimate < 0 else 1
    indices, observed = [contrast.end, contrast.start][::sign], [contrast.observed_end, contrast.observed_start][::sign]
    estimate, low, high = sign * contrast.estimate, *[sign * contrast.low, sign * contrast.high][::sign]
    decimals = units.choose_decimals(estimate, (high - low) / 2)
    end, start = (profile.values[index] for index in indices)
    text = _describe_step(StepEffect(start, end, estimate, low, high), feature.name, feature.kind, units)
    end_mean, start_mean = (units.format_value(profile.means[0, index], decimals) for index in indices)
    closing = f"{text.closing}: about {end_mean} against {start_mean}."
    if (index := profile.turning_index) is not None and index not in indices:
        extreme = "highest" if profile.means[0, index] > profile.means[0, 0] else "lowest"
        closing += f" It is {extreme} near {_format_value(profile.values[index], feature.kind)}."
    note = _format_observed(profile, units, decimals, observed, [end, start])
    chart_note = f"The chart shows {len(profile.values)} of {len(feature.levels):,} values."
    return replace(
        text, closing=closing, observed=note, chart_note=chart_note * (len(profile.values) < len(feature.levels))
    )


def _format_observed(
    profile: PredictionProfile,
    units: TargetUnits,
    decimals: int,
    means: Sequence[ObservedMean | None],
    values: Sequence[Value],
) -> str:
    first, second = means
    if first is None or second is None:
        return ""
    feature, preposition = profile.feature, "of" if units.is_share else "for"
    end, start = (f"{'with' if feature.levels else 'at'} {_format_value(value, feature.kind)}" for value in values)
    if not feature.discrete_values:
        statistics, is_date = feature.require_statistics(), feature.kind is ColumnKind.DATE
        end += (" or later" if is_date else " or more") * (values[0] != statistics.maximum)
        start += (" or earlier" if is_date else " or less") * (values[1] != statistics.minimum)
    rest = f"other {second.row_count:,}" if len(feature.discrete_values) == 2 else f"{second.row_count:,} {start}"
    text = (
        f"Observed: {units.format_value(first.value, decimals)} {preposition} the {first.row_count:,} rows {end}, "
        f"against {units.format_value(second.value, decimals)} {preposition} the {rest}."
    )
    is_reversed = profile.contrast is not None and profile.contrast.contradicts_observed
    return text + " That is the reverse, because those rows differ in other ways too." * is_reversed
