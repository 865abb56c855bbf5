"""The choices that define the recommended model, and the spec that they give."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from leastwise.analysis.model.target import TargetScale, choose_offset_scale, find_bounds
from leastwise.analysis.preparation import Preparation, PreparedFeature
from leastwise.analysis.task import Task
from leastwise.analysis.time.structure import TimeStructure
from leastwise.design.formula import Formula
from leastwise.design.smooth_options import INTERACTION_KNOT_COUNT, SHRINKAGE_KNOT_COUNT
from leastwise.design.syntax import Call, Constant, Name, Node, build_call
from leastwise.inference.covariance import CovarianceSpec
from leastwise.models.core.prediction_rules import Bounds
from leastwise.models.core.spec import ModelSpec

MAX_SCREENED_LEVELS = 300  # a larger factor is always shrunk, and takes no part in the other choices

_MAX_CURVE_COEFFICIENTS = 1200  # of all curves and linear predictors together
_MULTICLASS_CURVE_COEFFICIENTS = 400  # a multinomial fit factorises its dense Hessian about a hundred times
_MIN_KNOT_COUNT = 4
_PREFERRED_KNOT_COUNT = 6  # fewer hardly separate a long tail from the other rows
_MAX_PREFERRED_CURVES = 50  # with more, a fit with that many knots is too slow
_MAX_RELATIVE_PREDICTION = 1.5  # over the largest training value


@dataclass(frozen=True)
class ModelChoice:
    scale: TargetScale
    is_plain: bool = False  # whether the features have unpenalised linear terms
    curves: tuple[str, ...] = ()
    nuggets: tuple[str, ...] = ()
    pairs: tuple[tuple[str, ...], ...] = ()
    variance_features: tuple[str, ...] | None = None  # None for a constant variance; empty for the default model


@dataclass(frozen=True, eq=False)
class ModelSpace:
    """The models that may be chosen for one set of training rows."""

    preparation: Preparation
    task: Task
    time: TimeStructure
    predictor_count: int

    @cached_property
    def features(self) -> dict[str, PreparedFeature]:
        return {f.name: f for f in self.preparation.features if f.name not in self.time.replaced_columns}

    @cached_property
    def bounds(self) -> Bounds | None:
        return find_bounds(self.task)

    @cached_property
    def curve_candidates(self) -> tuple[str, ...]:
        names = tuple(name for name, f in self.features.items() if not f.is_factor and f.value_count > 2)
        return names if len(names) * _MIN_KNOT_COUNT * self.predictor_count <= _MAX_CURVE_COEFFICIENTS else ()

    @cached_property
    def knot_count(self) -> int:
        curve_count = max(len(self.curve_candidates) * self.predictor_count, 1)
        min_count = _PREFERRED_KNOT_COUNT if curve_count <= _MAX_PREFERRED_CURVES else _MIN_KNOT_COUNT
        row_limit = max(self.task.row_count * self.predictor_count // curve_count, min_count)
        budget = _MAX_CURVE_COEFFICIENTS if self.predictor_count == 1 else _MULTICLASS_CURVE_COEFFICIENTS
        return min(SHRINKAGE_KNOT_COUNT, max(budget // curve_count, _MIN_KNOT_COUNT), row_limit)

    def is_always_shrunk(self, feature: PreparedFeature) -> bool:
        return feature.is_unit or (feature.is_factor and feature.value_count > MAX_SCREENED_LEVELS)

    def count_columns(self, names: tuple[str, ...]) -> int:
        """Return the number of design columns of a nugget in one feature, or of the interaction of two."""
        count = 1
        for feature in map(self.features.__getitem__, names):
            is_spline_margin = len(names) == 2 and not feature.is_factor
            count *= min(feature.value_count, INTERACTION_KNOT_COUNT) if is_spline_margin else feature.value_count + 1
        return count

    def build_formula(self, choice: ModelChoice, max_level_count: float = float("inf")) -> Formula:
        features = [f for f in self.features.values() if not f.is_factor or f.value_count <= max_level_count]
        terms = [*self.preparation.fixed_terms, *self._generate_terms(choice, features), *self.time.terms]
        baseline = self.preparation.formula
        formula = Formula.from_terms(baseline.response, terms, self.preparation.has_intercept)
        return formula.transform_response(choice.scale.transform) if choice.scale.transform else formula

    def build_spec(self, choice: ModelChoice) -> ModelSpec:
        spec = ModelSpec(self.build_formula(choice), choice.scale.family, impute=True)
        if spec.family.has_additive_errors:
            spread = self._format_spread(choice)
            spec = replace(spec, covariance=CovarianceSpec("HC3"), spread=spread, bounds=self._choose_bounds(choice))
        elif not spec.family.is_categorical:  # with robust errors, the penalties allow for overdispersion
            spec = replace(spec, covariance=CovarianceSpec("HC2"), bounds=self._choose_bounds(choice))
        return self.time.finalize_spec(spec)

    def _format_spread(self, choice: ModelChoice) -> str | None:
        """The default variance model reads every column of a plain fit, but only the fitted value of a shrunken one."""
        if choice.variance_features is None:
            return "1"
        operands = [] if choice.is_plain else [self.features[name].operand for name in choice.variance_features]
        return " + ".join(map(str, operands)) or None

    def _choose_bounds(self, choice: ModelChoice) -> Bounds | None:
        """Multiplied effects become extreme in an unusual combination of features, so they also get an upper bound."""
        is_multiplicative = choice.scale.is_multiplicative and not choice.is_plain
        if not is_multiplicative or self.bounds != (0, None) or self.task.order is not None:
            return self.bounds
        if choose_offset_scale(self.task, self.preparation.fixed_terms):  # a larger exposure has a larger count
            return self.bounds
        return 0.0, float(f"{_MAX_RELATIVE_PREDICTION * self.task.block.get_numbers(self.task.target).max():.2g}")

    def _generate_terms(self, choice: ModelChoice, features: list[PreparedFeature]) -> Iterator[Node]:
        for feature in features:
            if choice.is_plain and not self.is_always_shrunk(feature):
                yield from filter(None, [feature.plain_term])
            elif feature.name in choice.nuggets:
                yield build_call("shrink", feature.operand, k=Constant(float(feature.value_count)), nugget=Name("True"))
            else:
                knot_count = self.knot_count if feature.name in choice.curves else 2
                has_default = feature.is_factor or feature.value_count <= 2 or knot_count == SHRINKAGE_KNOT_COUNT
                yield build_call("shrink", feature.operand, **{} if has_default else {"k": Constant(float(knot_count))})
        for pair in choice.pairs:
            yield Call("shrink", tuple((None, self.features[name].operand) for name in pair))
