"""The penalty in the solvers' scale, and the default grid of alphas."""

import math

import numpy as np

from leastwise.models.core.penalty import PenaltySpec
from leastwise.solvers.penalised.elastic_net import Penalty, compute_max_alpha

_GRID_SIZE = 100


def build_column_penalty(spec: PenaltySpec, sd: np.ndarray, sum_over_mean: float) -> Penalty:
    """Return each penalised column's penalty per unit of alpha, for a solver that minimises the mean loss.

    `sum_over_mean` is the ratio of the loss for `loss="sum"` to that for `loss="mean"`.
    """
    penalty = Penalty.from_l1_ratio(spec.l1_ratio, sd if spec.standardize else np.ones(len(sd)))
    factor = (2 if spec.kind == "ridge" else 1) / (sum_over_mean if spec.loss == "sum" else 1)
    return Penalty(penalty.l1 * factor, penalty.l2 * factor)


def build_alpha_grid(penalty: Penalty, gradient: np.ndarray, scale: np.ndarray, row_count: int) -> np.ndarray:
    """Return decreasing alphas, from one that zeroes every coefficient to one that hardly matters, in any units.

    `gradient` is the mean loss's derivative along each penalised column in the null model, and `scale` is the square
    root of its second derivative.
    """
    is_tall, is_used = row_count > len(scale), (scale > 0) & (penalty.l1 + penalty.l2 > 0)
    if not is_used.any():
        return np.ones(1)
    scale, l1, l2 = scale[is_used], penalty.l1[is_used], penalty.l2[is_used]
    largest, smallest = compute_max_alpha(gradient[is_used], l1), math.inf
    if largest:  # unstandardised columns in small units enter the path late
        smallest = largest * (1e-4 * (scale / l1).min() / (scale / l1).max() if is_tall else 1e-2)
    if l2.all():
        halving = scale**2 / l2  # the alpha that halves the coefficient of an uncorrelated column
        smallest = min(smallest, halving.min() * min(1e-4, 0.1 / row_count) if is_tall else halving.mean() * 1e-2)
        largest = largest or 1e3 * halving.max() * max(1, len(scale) / row_count)
    return np.geomspace(largest, smallest, _GRID_SIZE) if largest else np.ones(1)
