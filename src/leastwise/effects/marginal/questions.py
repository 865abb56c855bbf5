"""Means, contrasts and slopes, as tables with a notice for each row that lacks a number."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from math import comb
from typing import Any

import numpy as np

from leastwise.effects.marginal.averaging import Question
from leastwise.effects.marginal.mean_function import VALUE
from leastwise.effects.marginal.scenarios import Derivative, FiniteChange
from leastwise.errors import LeastwiseError, Option, require_choice
from leastwise.families.links import IDENTITY, LOG, Link
from leastwise.inference.estimand import Adjustment, Estimand
from leastwise.models.core.fit import FittedModel
from leastwise.models.estimands import EstimandTable, evaluate_estimand
from leastwise.notices import Notice


def compute_means(question: Question, name: str | None, level: float) -> EstimandTable:
    """Return the mean prediction at each level of the feature `name`, or without one the overall mean."""
    question = question.include_absorbed_effects(varied := [] if name is None else [name])
    estimand = question.estimate_quantities({} if name is None else {"level": _label_levels(question, name)}, varied)
    return _build_estimand_table(question, replace(estimand, link=_choose_interval_link(question)), level)


def compute_contrasts(
    question: Question,
    name: str,
    level: float,
    comparison: str,
    measure: str,
    adjust: str | None,
    across: str | None = None,
) -> EstimandTable:
    """Return the comparisons of the means at the levels of the feature `name`, adjusted within each context.

    With `across`, each comparison at a later level of that feature is itself compared with the one at its first.
    """
    require_choice("comparison", comparison, ("pairwise", "reference"))
    require_choice("measure", measure, ("difference", "ratio"))
    if adjust is not None:
        require_choice("adjust", adjust, ("auto", "tukey", "holm"))
    if across == name:
        raise LeastwiseError(t"{Option('across', across)} must name a feature other than the one that is compared.")
    count = len(levels := _label_levels(question, name, min_count=2))
    question.require_size(pair_count := comb(count, 2) if comparison == "pairwise" else count - 1)
    references, compared = np.array(list(zip(*combinations(range(count), 2), strict=True)))[:, :pair_count]
    labels = {"level": [levels[index] for index in compared], "reference": [levels[index] for index in references]}
    first, *others = [None] if across is None else _label_levels(question, across, min_count=2)
    if across is not None:
        labels = {
            "across_level": [other for other in others for _ in range(pair_count)],
            "across_reference": [first] * (pair_count * len(others)),
            **{column: values * len(others) for column, values in labels.items()},
        }
    if question.is_absorbed(*(varied := [name] if across is None else [across, name])):
        question = question.require_absorbed_effects()
    elif measure == "ratio" and (question.function.is_linear or not _has_log_scale(question.fit)):
        question = question.include_absorbed_effects(varied)
    compare = _divide_means if measure == "ratio" else np.subtract

    def combine(averages: np.ndarray) -> np.ndarray:
        context_count, output_count, _, width = averages.shape
        question.require_size(context_count * (len(others) + 1) * pair_count)
        means = question.complete_values(averages) if measure == "ratio" else averages
        means = means.reshape(context_count, output_count, -1, count, width)
        values = compare(means[..., compared, :], means[..., references, :])
        values = compare(values[:, :, 1:], values[:, :, :1]) if others else values
        values = values.reshape(context_count, output_count, -1, width)
        # A difference can be estimable although neither mean is.
        return values if measure == "ratio" else question.complete_values(values)

    if adjust == "auto":
        adjust = "tukey" if comparison == "pairwise" and len(others) < 2 else "holm"
    if adjust == "tukey" and len(others) > 1:
        raise LeastwiseError(t"Tukey's adjustment needs two levels of {across!r}. Use {Option('adjust', 'holm')}.")
    estimand = question.estimate_quantities(labels, varied, combine=combine)
    estimand = replace(estimand, link=LOG, is_linear=False) if measure == "ratio" else estimand
    adjustment = Adjustment(adjust, len(labels["level"]), count) if adjust else None
    result = _build_estimand_table(question, estimand, level, adjustment)
    if measure == "difference" and _choose_interval_link(question).compute_log_probabilities is not None:
        bound = 1 if across is None else 2
        result.columns.update({limit: result.columns[limit].clip(-bound, bound) for limit in ("conf_low", "conf_high")})
    return result


def _has_log_scale(fit: FittedModel) -> bool:
    """Return whether the mean is proportional to exp(eta), so that an additive constant cancels from a ratio."""
    return fit.family.link == LOG or bool(fit.response_transform.rate and not fit.response_transform.offset)


def compute_slopes(question: Question, names: Sequence[str] | None, level: float) -> EstimandTable:
    """Return the average derivative in each of the features `names`, by default every numeric one."""
    design = question.fit.recipe.design
    use_counts = Counter(name for term in design.terms for name in term.columns)
    use_counts.update(name for offset in question.fit.recipe.offsets for name in offset.columns)
    is_closed_form = question.function.has_closed_form_slopes
    linear_columns = {
        name: span.start
        for term, span in zip(design.terms, design.spans, strict=True)
        if is_closed_form and (name := term.raw_column) is not None and use_counts[name] == 1
    }
    if names is None:
        names = [name for name in design.columns if name in linear_columns or not question.features[name].levels]
        names = [name for name in names if not question.is_absorbed(name)]
    for name in filter(question.is_absorbed, names):
        raise LeastwiseError(f"Column {name!r} has an absorbed effect for each value, so no slope. Estimate contrasts.")
    if not names:
        raise LeastwiseError("There is no numeric feature to take the slope of. For a factor, estimate contrasts.")
    slopes = [linear_columns[name] if name in linear_columns else _build_derivative(question, name) for name in names]
    scales = np.array([[slope.sd if isinstance(slope, Derivative) else 1] for slope in slopes])
    complete = partial(question.complete_values, scales=scales)
    estimand = question.estimate_quantities({"feature": names}, slopes=slopes, combine=complete)
    stepped = [slope.name for slope in slopes if isinstance(slope, Derivative) and slope.comparisons]
    has_step = np.isin(estimand.labels["feature"], stepped)
    is_only_step = has_step & ~estimand.jacobian.any(axis=1)
    estimand.values[is_only_step] = np.nan
    result = _build_estimand_table(question, estimand, level)
    for index in np.flatnonzero(has_step).tolist():
        notices = [] if is_only_step[index] else result.notices[index]
        result.notices[index] = [*notices, Notice("slope_omits_jump", {"feature": estimand.labels["feature"][index]})]
    return result


def compute_finite_change(question: Question, change: FiniteChange, level: float) -> EstimandTable:
    """Return the average change in the prediction when `change` is applied to every row."""
    estimand = question.estimate_quantities({"feature": [change.name]}, slopes=[change])
    return _build_estimand_table(question, estimand, level)


def _label_levels(question: Question, name: str, min_count: int = 1) -> list[Any]:
    if name in question.by:
        raise LeastwiseError(t"{name!r} is the feature whose levels are estimated. Remove it from {Option('by')}.")
    if len(values := question.list_values(name)) < min_count:
        raise LeastwiseError(t"A contrast needs two values of {name!r}, but there is one. See {Option('at')}.")
    return question.label_values(name, values)


def _build_derivative(question: Question, name: str) -> Derivative:
    if (feature := question.features[name]).levels:
        raise LeastwiseError(f"Feature {name!r} is a factor, so it has no slope. Estimate its contrasts instead.")
    if not feature.term_indices:
        raise LeastwiseError(
            t"Column {name!r} has no coefficient, so no slope to estimate. Set it with {Option('at')}."
        )
    return Derivative.from_feature(question.features, feature)


def _divide_means(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """Return the ratios of completed averages, with their derivatives by the quotient rule."""
    top, bottom = numerators[..., [VALUE]], denominators[..., [VALUE]]
    if (top <= 0).any() or (bottom <= 0).any():
        raise LeastwiseError(
            t"{Option('measure', 'ratio')} needs positive means. Use {Option('measure', 'difference')}."
        )
    ratios = (numerators - top / bottom * denominators) / bottom
    ratios[..., [VALUE]] = top / bottom
    return ratios


def _choose_interval_link(question: Question) -> Link:
    """Return the scale on which the interval of a mean stays within the range of the response."""
    function, family = question.function, question.fit.family
    if function.is_linear:
        return IDENTITY
    if not function.transform.is_identity:
        return LOG if function.transform.rate and not function.transform.offset else IDENTITY
    return family.link


def _build_estimand_table(
    question: Question, estimand: Estimand, level: float, adjustment: Adjustment | None = None
) -> EstimandTable:
    result = evaluate_estimand(question.fit, estimand, level, adjustment)
    grouping_columns = {name for part in question.fit.recipe.random_effects for name in part.group.columns}
    shared = [Notice("random_effects_averaged", {"column": name}) for name in question.by if name in grouping_columns]
    if question.data is not None and question.average == "rows":
        shared += [notice for notice in question.dataset.notices if notice.code == "incomplete_rows_dropped"]
    return replace(result, notices=[shared + notices for notices in result.notices])
