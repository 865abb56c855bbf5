"""The part of absorbed fixed effects in an average of predictions."""

import numpy as np

from leastwise.data.block import Block
from leastwise.design.recipe import Rows
from leastwise.models.absorbed.result import MIN_EFFECT, AbsorbedPredictor
from leastwise.models.absorbed.within import get_level_codes

MAX_LEVELS = 100_000  # each average holds its derivative in every effect


def count_tracked_levels(predictor: AbsorbedPredictor) -> int:
    """Return the number of effects in which a sum holds derivatives: all of them, or none if over `MAX_LEVELS`."""
    count = sum(len(factor.levels) for factor in predictor.factors)
    return count if count <= MAX_LEVELS else 0


def find_determined_rows(predictor: AbsorbedPredictor, rows: Rows, is_linear: bool) -> np.ndarray:
    """Return the mask of the rows whose levels are connected and, if the mean `is_linear`, whose eta is finite."""
    is_determined = predictor.absorbed.equations.is_estimable(get_level_codes(predictor.factors, rows.block))
    if is_linear and not predictor.family.has_additive_errors:
        is_determined &= predictor.compute_group_effects(rows).min(axis=1) > MIN_EFFECT
    return is_determined


def sum_by_level(predictor: AbsorbedPredictor, block: Block, derivatives: np.ndarray) -> np.ndarray:
    """Return the derivative of a sum over rows in each effect, shape (levels,), from those in eta, shape (n,)."""
    pairs = zip(predictor.factors, get_level_codes(predictor.factors, block), strict=True)
    return np.concatenate([np.bincount(codes, derivatives, len(factor.levels)) for factor, codes in pairs])


def compute_effect_variance(predictor: AbsorbedPredictor, gradients: np.ndarray) -> np.ndarray:
    """Return the variance of k quantities with `gradients` in the effects, shape (k, levels), less the intercept's."""
    equations = predictor.absorbed.equations
    sums = np.split(np.nan_to_num(gradients).T, np.cumsum([len(totals) for totals in equations.totals])[:-1])
    squares = sum((part**2 / totals[:, None]).sum(axis=0) for part, totals in zip(sums, equations.totals, strict=True))
    effects, _ = equations.solve(sums, np.asarray(squares))
    variance = sum(np.vecdot(part.T, solved.T) for part, solved in zip(sums, effects, strict=True))
    return predictor.absorbed.dispersion * np.maximum(
        variance - sums[0].sum(axis=0) ** 2 / equations.totals[0].sum(), 0
    )
