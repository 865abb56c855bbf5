"""The effects of one fit, each computed on first use."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.data.columns import ColumnKind
from leastwise.design.variables import Factor
from leastwise.effects.contrasts import ContrastKind, Effect, list_contexts, list_contrasts
from leastwise.effects.equations import Equation, build_equations, select_equation
from leastwise.effects.features import Feature, FeatureSet, Setting, Value
from leastwise.effects.importance import Importance, rank_terms
from leastwise.effects.scale import ResponseScale
from leastwise.errors import require_choice
from leastwise.inference.estimate import compute_critical_value
from leastwise.models.core.fit import FittedModel


@dataclass(frozen=True, eq=False)
class Curve:
    """The linear predictor with its confidence band, which is NaN for a model without standard errors.

    `x` holds numbers (dates as days since 1970), or 0, 1, ... for a factor. A factor or a binary feature has one
    entry of `labels` for each point. `scale.invert` maps the values to the scale of the response.
    """

    feature: str
    kind: ColumnKind
    x: np.ndarray
    labels: tuple[str, ...]
    estimate: np.ndarray
    low: np.ndarray
    high: np.ndarray
    scale: ResponseScale
    context: tuple[tuple[str, Value], ...]  # the value of each moderator


@dataclass(frozen=True, eq=False)
class FitEffects:
    fit: FittedModel
    level: float = 0.95  # of the confidence intervals
    adjust: str | None = "sidak"  # for the comparisons of one feature's levels
    ranked_fit: FittedModel | None = None  # the same model with the standard errors that define importance

    def __post_init__(self) -> None:
        compute_critical_value(self.level, 1)  # validates `level`
        if self.adjust is not None:
            require_choice("adjust", self.adjust, ("sidak",))

    @cached_property
    def features(self) -> FeatureSet:
        return FeatureSet.from_fit(self.fit)

    def lacks_main_effect(self, name: str) -> bool:
        """Return whether absorbed effects replace a feature's own term, as in `y ~ treated:post | firm + year`.

        Its average effect would then count as zero what the model cannot estimate.
        """
        if not self.fit.recipe.absorbed:
            return False
        terms = [term for term in self.fit.recipe.design.terms if name in term.columns]
        return not any(
            all(
                name in variable.columns or (isinstance(variable, Factor) and is_full)
                for variable, is_full in zip(term.variables, term.full_coding, strict=True)
            )
            for term in terms
        )

    @cached_property
    def equations(self) -> tuple[Equation, ...]:
        return build_equations(self.fit, self.level)

    @cached_property
    def term_tests(self) -> tuple[Importance, ...]:
        """Every term, ranked with the standard errors that the intervals use."""
        return rank_terms(self.fit)

    @cached_property
    def ranking(self) -> tuple[Importance, ...]:
        """Every term, the most important first."""
        if self.ranked_fit is None or self.ranked_fit is self.fit:
            return self.term_tests
        p_values = {term.term: term.p_value for term in self.term_tests}
        return tuple(replace(term, p_value=p_values[term.term]) for term in rank_terms(self.ranked_fit))

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        """The columns that the model reads, in the order of their most important terms."""
        return tuple(dict.fromkeys(name for term in self.ranking for name in term.features))

    def compute_effects(self, name: str) -> tuple[Effect, ...]:
        """Return the effects of one feature on every linear predictor."""
        return tuple(
            replace(effect, feature=name, event=equation.scale.event)
            for equation in self.equations
            for effect in self._generate_effects(self.features[name], equation)
        )

    def compute_reference_predictions(self) -> tuple[Effect, ...]:
        """Return the prediction at the column means and the intercept, for every linear predictor."""
        effects = []
        for equation in self.equations:
            at_means = Effect(ContrastKind.AT_MEANS, event=equation.scale.event)
            effects.append(at_means.with_interval(equation.estimate_prediction(self.fit.column_means)[0]))
            if self.features.by_name and not self.fit.recipe.absorbed:  # absorbed effects replace the intercept
                effects.append(replace(_estimate_intercept(self.features, equation), event=equation.scale.event))
        return tuple(effects)

    def compute_curve(self, name: str, setting: Setting, point_count: int, event: Any = None) -> Curve:
        """Return the prediction along one feature. The others are typical, or take their values in `setting`."""
        equation, feature = select_equation(self.equations, event), self.features[name]
        values: list[Value] = feature.list_frequent_values() or feature.build_grid(point_count).tolist()
        estimate, low, high = equation.estimate_curve(self.features, feature, values, setting)
        x = np.arange(len(values), dtype=float) if feature.levels else np.array(values)
        labels = tuple(map(feature.format_value, values)) if feature.discrete_values else ()
        moderators = self.features.list_moderators(feature)
        context = tuple((other.name, setting.get(other.name, other.typical_value)) for other in moderators)
        return Curve(name, feature.kind, x, labels, estimate, low, high, equation.scale, context)

    def adjust_level(self, feature: Feature) -> float:
        """Return Šidák's level, at which the intervals of all levels against the reference hold simultaneously."""
        return self.level ** (1 / max(len(feature.discrete_values) - 1, 1)) if self.adjust else self.level

    def _generate_effects(self, feature: Feature, equation: Equation) -> Iterator[Effect]:
        features, basis, coef = self.features, self.fit.basis, equation.design_coef.copy()
        coef[basis.aliased] = 1e-300  # an aliased column still determines the functional form
        if len(feature.discrete_values) == 1 and not feature.has_missing_values:
            yield Effect(ContrastKind.CONSTANT_FEATURE)
            return
        if self.fit.estimate.covariance is None and not coef[features.list_columns(feature.term_indices)].any():
            yield Effect(ContrastKind.ZERO_COEFFICIENT, estimate=0.0)
            return
        equation = replace(equation, level=self.adjust_level(feature))
        for context in list_contexts(features, feature):
            contrasts = list_contrasts(features, feature, context, coef)
            settings = [{**context, feature.name: value} for each in contrasts for value in (each.start, each.end)]
            columns, endpoints = features.evaluate_terms(feature.term_indices, settings)
            differences, is_aliased = endpoints[1::2] - endpoints[::2], np.isin(columns, basis.aliased)
            intervals, is_estimable = equation.estimate_combinations(columns, differences)
            for index, (contrast, difference) in enumerate(zip(contrasts, differences, strict=True)):
                effect = replace(contrast, context=tuple(context.items()))
                estimated = effect.with_interval(intervals[:, index] * contrast.fraction)
                if is_estimable[index]:
                    yield estimated
                elif context or difference[is_aliased].any() or np.isnan(difference).any():
                    yield effect  # such as an empty cell of an interaction
                else:  # a retained column also estimates the effect of the dropped columns that it is aliased with
                    aliases = basis.aliased[np.abs(difference @ basis.null_space[columns]) > 2 * basis.null_tolerance]
                    yield replace(estimated, aliased_columns=tuple(features.design.names[index] for index in aliases))


def _estimate_intercept(features: FeatureSet, equation: Equation) -> Effect:
    if not features.design.intercept:
        return Effect(ContrastKind.NO_INTERCEPT)
    interval, is_estimable = equation.estimate_prediction(unit_row := np.eye(1, features.design.width)[0])
    origin = {name: _find_origin(features, feature) for name, feature in features.by_name.items()}
    if not (is_estimable[0] and np.allclose(features.build_design_row(origin), unit_row, rtol=0, atol=1e-9)):
        return Effect(ContrastKind.UNATTAINABLE_INTERCEPT).with_interval(interval)
    ranges = {name: feature.statistics for name, feature in features.by_name.items() if not feature.levels}
    outside = tuple(name for name, s in ranges.items() if s and not s.minimum <= float(origin[name]) <= s.maximum)
    effect = Effect(ContrastKind.INTERCEPT, context=tuple(origin.items()), extrapolated_features=outside)
    return effect.with_interval(interval)


def _find_origin(features: FeatureSet, feature: Feature) -> Value:
    """Return the value at which the main effects of `feature` are zero: its reference level, 0, 1, mean or minimum."""
    if feature.levels:
        return feature.levels[0]
    terms = features.design.terms
    main_effects = [index for index in feature.term_indices if terms[index].columns == (feature.name,)]
    if all(terms[index].raw_column for index in main_effects):
        return 0.0
    statistics = feature.require_statistics()
    candidates = [0.0, 1.0, statistics.mean, statistics.minimum]
    _, columns = features.evaluate_terms(main_effects, [{feature.name: value} for value in candidates])
    return candidates[int(np.argmax(np.abs(columns).max(axis=1) <= 1e-9))]
