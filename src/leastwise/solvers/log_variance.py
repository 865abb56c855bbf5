"""A log-linear model of heteroscedasticity: a ridge-penalised gamma regression of the squared residuals."""

from collections.abc import Callable

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.matrix import Matrix
from leastwise.design.recipe import Rows
from leastwise.errors import LeastwiseError, Option
from leastwise.families.gamma import Gamma
from leastwise.solvers.glm.loss_sums import LossBlock, LossRequest, LossSums, reduce_exact_hessian, sum_losses
from leastwise.solvers.glm.newton import LossEvaluation, iterate_newton

_PRIOR_ROW_COUNT = 2.0  # the penalty shrinks each slope as this many rows would, which keeps small groups finite
_SQUARED_RESIDUAL_OFFSET = 1e-12  # moves an exact zero into the gamma support
_LOSS_TOLERANCE = 5e-7


def fit_log_variance(
    dataset: Dataset, build_block: Callable[[Rows], tuple[Matrix, np.ndarray]], width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients of the log variance, shape (width,), and the inverse of the penalised Gram matrix.

    `build_block` returns a block's features, with an intercept, and its squared residuals scaled to a mean of about 1.
    """
    gram = dataset.reduce(lambda rows: build_block(rows)[0].compute_gram())
    second_moments, means = gram.toarray() / gram.total_weight, gram.column_sums / gram.total_weight
    mean_squares = second_moments.diagonal()
    penalty = _PRIOR_ROW_COUNT * (second_moments - np.outer(means, means))
    penalty[np.diag_indices(width)] += 1e-9 * mean_squares + (mean_squares == 0)
    information = gram.toarray() + penalty

    def evaluate(coef: np.ndarray, with_hessian: bool) -> LossEvaluation:
        def reducer(rows: Rows) -> LossSums:
            features, squared_residuals = build_block(rows)
            block = LossBlock(features, squared_residuals + _SQUARED_RESIDUAL_OFFSET)
            return sum_losses(Gamma().compute_newton_derivatives, [LossRequest(coef, reduce_exact_hessian)], block)[0]

        return dataset.reduce(reducer).to_evaluation(coef).add_quadratic(penalty)

    for iterate in iterate_newton(evaluate, evaluate(np.zeros(width), True), information, np.sqrt(mean_squares)):
        if iterate.converged or (not iterate.is_damped and iterate.predicted_decrease < _LOSS_TOLERANCE):
            return iterate.point.coef + iterate.step, np.linalg.inv(information)
    raise LeastwiseError(
        t"The residual variance model did not converge. Give {Option('spread')} fewer terms, or '1' for a constant."
    )
