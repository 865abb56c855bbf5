"""The average effect of a feature in the response's units, where no single coefficient gives it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

import numpy as np

from leastwise.effects.contrasts import ContrastKind, Effect, choose_increment
from leastwise.effects.features import Feature
from leastwise.effects.fit_effects import FitEffects
from leastwise.effects.marginal.averaging import Question
from leastwise.effects.marginal.questions import compute_contrasts, compute_finite_change, compute_slopes
from leastwise.effects.marginal.scenarios import FiniteChange
from leastwise.errors import LeastwiseError
from leastwise.families.links import IDENTITY
from leastwise.models.estimands import EstimandTable

_MAX_LEVELS = 7  # each costs a prediction for every row
_MAX_LINEARISATION_ERROR = 0.2  # of slope × step, relative to the change over that step
_CURVE_KINDS = ContrastKind.SEGMENT, ContrastKind.SEGMENT_TO_MAXIMUM, ContrastKind.SEGMENT_TO_MINIMUM


def estimate_average_effects(effects: FitEffects, name: str, conditional: Sequence[Effect]) -> list[Effect]:
    """Return the average effects of a feature in an interaction, a curve or a nonlinear link.

    It costs a pass or two over the rows, so a loaded fit has none. `conditional` holds its effects on eta.
    """
    fit, feature = effects.fit, effects.features[name]
    varies = fit.family.link != IDENTITY or any(each.context or each.kind in _CURVE_KINDS for each in conditional)
    is_unused = any(each.kind is ContrastKind.ZERO_COEFFICIENT for each in conditional)
    if not varies or is_unused or fit.dataset is None or effects.lacks_main_effect(name):
        return []
    question, values = Question(fit), feature.discrete_values
    try:
        if not values:
            template, result, step = _estimate_numeric_average(question, feature, conditional, effects.level)
            templates = [template]
        elif 2 <= len(values) <= _MAX_LEVELS:
            step, templates = 1.0, [Effect(ContrastKind.LEVEL, values[0], value) for value in values[1:]]
            result = compute_contrasts(question, name, effects.adjust_level(feature), "reference", "difference", None)
        else:
            return []
    except LeastwiseError:  # no average exists, as for the slope of sqrt(x) at 0; the conditional effects remain
        return []
    intervals = step * np.column_stack([result.columns[key] for key in ("estimate", "conf_low", "conf_high")])
    events = result.labels.get("class", [""] * len(intervals))
    return [
        replace(template, feature=name, event=event).with_interval(interval)
        for template, event, interval, notices in zip(cycle(templates), events, intervals, result.notices, strict=False)
        if not any(notice.code in ("quantity_not_estimable", "slope_omits_jump") for notice in notices)
    ]


def _estimate_numeric_average(
    question: Question, feature: Feature, conditional: Sequence[Effect], level: float
) -> tuple[Effect, EstimandTable, float]:
    """Return the contrast, its estimates, and the multiplier that converts those to one step of the contrast.

    The estimate is the average slope, unless the mean is so curved that it misstates the change over a whole step.
    """
    name, kinds = feature.name, {each.kind for each in conditional} - {ContrastKind.MISSING}
    if kinds in ({ContrastKind.LOG}, {ContrastKind.LOG1P}):
        template = Effect(kind := kinds.pop(), step=(factor := conditional[0].step))
        change = FiniteChange(name, factor, (factor - 1) * (kind is ContrastKind.LOG1P))
        return template, compute_finite_change(question, change, level), 1.0
    template = Effect(ContrastKind.LINEAR, step=(step := choose_increment(feature)))
    slopes = compute_slopes(question, [name], level)
    has_jump = any(notice.code == "slope_omits_jump" for notice in slopes.notices[0])
    is_small_step = all(abs(each.estimate) <= _MAX_LINEARISATION_ERROR for each in conditional)
    if has_jump or (kinds == {ContrastKind.LINEAR} and (is_small_step or question.function.is_linear)):
        return template, slopes, step
    changes = compute_finite_change(question, FiniteChange(name, 1.0, step), level)
    exact, linearised = changes.columns["estimate"], step * slopes.columns["estimate"]
    is_accurate = np.allclose(linearised, exact, rtol=_MAX_LINEARISATION_ERROR, atol=0)
    return (template, slopes, step) if is_accurate else (template, changes, 1.0)
