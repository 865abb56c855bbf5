"""The schemas of random effects and of the mixed-model equations."""

from collections.abc import Iterable
from itertools import combinations

import numpy as np

from leastwise.models.core.estimators import Mixed
from leastwise.models.core.fit import FittedModel
from leastwise.models.mixed.generalised.result import GeneralisedEffectsPart
from leastwise.models.mixed.result import RandomEffectsPart
from leastwise.models.mixed.structure import MAX_EFFECTS_PER_LEVEL, list_correlated_effects
from leastwise.serialization.codec import define_schema
from leastwise.serialization.schema.parts.registry import define_part
from leastwise.serialization.schema.predicates import is_finite, is_in_range
from leastwise.solvers.mixed.equations import MixedModelEquations, SparseEntries
from leastwise.solvers.mixed.likelihood import RandomTerm

define_schema("sparse_entries", SparseEntries, "rows columns values")
define_schema("random_term", RandomTerm, "factor columns")


@define_schema(
    "mixed_model_equations", MixedModelEquations, "row_count gram within between terms whitening reml covariance_roots"
)
def _validate_mixed_model_equations(equations: MixedModelEquations) -> Iterable[bool]:
    rank, within = len(equations.whitening), equations.within
    yield is_finite(equations.whitening, rank, rank) and is_finite(equations.gram, rank + 1, rank + 1)
    yield bool(np.linalg.slogdet(equations.whitening).sign)
    yield equations.row_count > rank and {term.factor for term in equations.terms} == set(range(len(within)))
    yield all(is_finite(sums, len(sums), sums.shape[1], sums.shape[1] + rank + 1) for sums in within)
    shapes = combinations([sums.shape[0] * sums.shape[1] for sums in within], 2)
    for entries, (row_count, column_count) in zip(equations.between, shapes, strict=True):
        count = len(entries.values)
        yield is_finite(entries.values, count)
        yield is_in_range(entries.rows, row_count, count) and is_in_range(entries.columns, column_count, count)
    for term, root in zip(equations.terms, equations.covariance_roots, strict=True):
        size = len(root)
        yield is_finite(root, size, size) and is_finite(term.columns, within[term.factor].shape[1], size)


@define_part("random_effects", RandomEffectsPart, "shifts effects covariances equations")
def _validate_random_effects_part(fit: FittedModel, part: RandomEffectsPart) -> Iterable[bool]:
    equations, estimator = part.equations, fit.spec.estimator
    yield isinstance(estimator, Mixed) and equations.reml == (estimator.reml and fit.family.has_additive_errors)
    yield all(0 < effect.design.width <= MAX_EFFECTS_PER_LEVEL for effect in fit.recipe.random_effects)
    yield len(equations.whitening) == fit.estimate.basis.rank and fit.estimate.covariance is not None
    factors = part.build_linear_predictor(fit).factors
    for factor, shift, effects, sums in zip(factors, part.shifts, part.effects, equations.within, strict=True):
        shape = len(factor.group.levels), len(factor.names)
        yield is_finite(shift, shape[1]) and is_finite(effects, *shape) and sums.shape[:2] == shape
    for block, covariance, term in zip(
        list_correlated_effects(fit.recipe), part.covariances, equations.terms, strict=True
    ):
        size = len(block.names)
        yield is_finite(covariance, size, size) and term.columns.shape[1] == size
        yield factors[term.factor].group == block.group


@define_part(
    "generalised_effects",
    GeneralisedEffectsPart,
    "shifts effects covariances equations perturbed_roots coef_gradients group_grams crossings",
)
def _validate_generalised_effects_part(fit: FittedModel, part: GeneralisedEffectsPart) -> Iterable[bool]:
    yield from _validate_random_effects_part(fit, part)
    yield is_finite(part.coef_gradients, len(part.perturbed_roots), fit.basis.rank)
    yield len(part.crossings) == len(part.equations.between) and "log_likelihood" in fit.statistics
    for roots in part.perturbed_roots:
        yield all(is_finite(root, *matrix.shape) for root, matrix in zip(roots, part.covariances, strict=True))
    for gram, effects in zip(part.group_grams, part.effects, strict=True):
        yield is_finite(gram, *effects.shape, effects.shape[1])
