"""The sentence for each effect of a feature, and for the reference predictions."""

from dataclasses import dataclass
from math import inf, isnan

import numpy as np

from leastwise.data.columns import ColumnKind
from leastwise.effects.contrasts import DAY, HOUR, YEAR, ContrastKind, Effect
from leastwise.effects.equations import select_equation
from leastwise.effects.features import Feature, FeatureSet, Setting
from leastwise.effects.fit_effects import FitEffects
from leastwise.effects.scale import ResponseScale
from leastwise.errors import format_list
from leastwise.presentation.explanations.scales import (
    build_scale_labels,
    describe_average_change,
    describe_change,
    describe_prediction,
)
from leastwise.presentation.phrases import capitalise_sentence, join_names

_UNBOUNDED = "(the interval is unbounded)"
_DATE_UNITS = {YEAR: "year", DAY: "day", HOUR: "hour"}
_SEGMENT_SUFFIXES = {
    ContrastKind.SEGMENT: "",
    ContrastKind.SEGMENT_TO_MAXIMUM: " (near a peak)",
    ContrastKind.SEGMENT_TO_MINIMUM: " (near a trough)",
}


@dataclass(frozen=True)
class Statement:
    """A sentence in three parts, so that the report can set its interval in smaller type."""

    claim: str
    interval: str = ""
    remark: str = ""

    @property
    def text(self) -> str:
        return f"{self.claim}{' ' * bool(self.interval)}{self.interval}{self.remark}"


def describe_effect(effect: Effect, effects: FitEffects) -> Statement:
    """Return the sentence for an `effect` that `effects` computed."""
    features, name = effects.features, effect.feature
    scale = select_equation(effects.equations, effect.event or None).scale
    interval = np.array([effect.estimate, effect.low, effect.high])
    match effect.kind:
        case ContrastKind.CONSTANT_FEATURE:
            value = features[name].format_value(features[name].typical_value)
            return Statement(f"{name} is {value} in every row, so the data says nothing of its association.")
        case ContrastKind.ZERO_COEFFICIENT:
            return Statement(f"{name} has a coefficient of zero: the model does not use it.")
        case ContrastKind.NO_INTERCEPT:
            return Statement("The model has no intercept, so it has no coefficient for a row whose terms are all zero.")
        case ContrastKind.UNATTAINABLE_INTERCEPT:
            role = "only sets the height of the model: no row has every term at zero"
            return Statement(f"The intercept, {effect.estimate:.4g}, {role}.")
        case ContrastKind.AT_MEANS:
            prediction, limits = describe_prediction(scale, interval, effects.level)
            condition = "With every term at its mean" if features.by_name else "For every row"
            return Statement(f"{condition}, {prediction}", limits, ".")
        case ContrastKind.INTERCEPT:
            prediction, limits = describe_prediction(scale, interval, effects.level)
            condition = _format_origin(features, dict(effect.context))
            return Statement(f"Where {condition}, {prediction}", limits, _format_intercept_remark(effect, scale))
    return _describe_association(effect, features, scale, effects.level)


def _describe_association(effect: Effect, features: FeatureSet, scale: ResponseScale, level: float) -> Statement:
    subject = _format_contrast(effect, features[effect.feature])
    if effect.context:
        subject = f"Where {_format_setting(features, dict(effect.context))}, {subject}"
    subject = capitalise_sentence(subject)
    if isnan(effect.estimate):
        reason = "the data never shows that change with the other features held fixed"
        return Statement(f"{subject} has no estimate: {reason}.")
    remark = "." + " The data does not settle the direction." * (effect.low < 0 < effect.high)
    if effect.aliased_columns:
        names = format_list(effect.aliased_columns)
        remark += f" This includes whatever is due to {names}, which the data cannot tell apart from it."
    if effect.estimate == 0 and not effect.low < effect.high:
        target = build_scale_labels(scale).subject
        return Statement(f"{subject} makes no difference to {target} in this model", remark=remark)
    change, limits = describe_change(scale, np.array([effect.estimate, effect.low, effect.high]), level)
    return Statement(f"{subject} is associated with {change}", _UNBOUNDED if effect.low == -inf else limits, remark)


def format_average_effect(effect: Effect, effects: FitEffects) -> str:
    """Return the sentence for an effect in the response's units, averaged over the rows."""
    feature, interval = effects.features[effect.feature], [effect.estimate, effect.low, effect.high]
    change, limits = describe_average_change(effects.fit, effect.event, interval, effects.level)
    if effect.kind is ContrastKind.LEVEL:
        condition = f"with {_format_contrast(effect, feature).removeprefix('having ')}"
    elif effect.kind is not ContrastKind.LINEAR:
        condition = f"with {_format_contrast(effect, feature)}"
    elif feature.kind is ColumnKind.DATE:
        condition = f"per {_DATE_UNITS[effect.step]} of {feature.name}"
    else:
        condition = f"per increase of {feature.format_value(effect.step)} in {feature.name}"
    return Statement(f"On average, {change} {condition}", _UNBOUNDED if effect.low == -inf else limits, ".").text


def _format_contrast(effect: Effect, feature: Feature) -> str:
    name, start, end = feature.name, feature.format_value(effect.start), feature.format_value(effect.end)
    match effect.kind:
        case ContrastKind.LEVEL:
            return f"having {name} = {end} rather than {start}"
        case ContrastKind.MISSING:
            return f"having {name} missing rather than {start}"
        case ContrastKind.LINEAR if feature.kind is ColumnKind.DATE:
            return f"one {_DATE_UNITS[effect.step]} later in {name}"
        case ContrastKind.LINEAR:
            return f"an increase of {feature.format_value(effect.step)} in {name}"
        case ContrastKind.LOG | ContrastKind.LOG1P:
            change = "a doubling of" if effect.step == 2 else f"an increase of {effect.step - 1:.0%} in"
            return f"{change} {'1 + ' * (effect.kind is ContrastKind.LOG1P)}{name}"
        case ContrastKind.UNDEFINED:
            return f"a change in {name}"
    return f"a rise in {name} from {start} to {end}{_SEGMENT_SUFFIXES[effect.kind]}"


def _format_setting(features: FeatureSet, setting: Setting) -> str:
    clauses = [f"{name} is {features[name].format_value(value)}" for name, value in setting.items()]
    return join_names(clauses, len(clauses))


def _format_origin(features: FeatureSet, origin: Setting) -> str:
    nonzero = {
        name: value for name, value in origin.items() if value != 0 or features[name].kind is not ColumnKind.NUMBER
    }
    if len(origin) - len(nonzero) <= 3:
        return _format_setting(features, origin)
    return f"{_format_setting(features, nonzero)}, and every other feature is 0" if nonzero else "every feature is 0"


def _format_intercept_remark(effect: Effect, scale: ResponseScale) -> str:
    remark = ". That is the intercept"
    if not scale.is_identity:
        remark += f", {effect.estimate:.4g} on the model's own scale"
    if effect.extrapolated_features:
        names = format_list(effect.extrapolated_features, 3)
        remark += f"; it lies outside the data's range of {names}, so it describes no real case"
    return f"{remark}."
