"""Gradient descent on the mean squared error, with no hyperparameters.

The gradient of a quadratic loss follows from the cross-products, so a step needs no pass over the rows. Columns are
standardised, so the iterates are scale-invariant. The step size and momentum are optimal for a quadratic (the conjugate
gradient method).
"""

from dataclasses import replace

import numpy as np

from leastwise.errors import LeastwiseError, Option
from leastwise.solvers.linear.conditioning import NormalEquations
from leastwise.solvers.linear.least_squares import LeastSquaresSolution

MAX_STEPS_PER_COEFFICIENT = 200
_GRADIENT_TOLERANCE = 1e-14  # a smaller gradient, relative to the terms that it sums, is rounding error


def solve_by_gradient_descent(
    system: NormalEquations, exact: LeastSquaresSolution, intercept: bool
) -> tuple[LeastSquaresSolution, np.ndarray]:
    """Return `exact` with the coefficients found by descent, and the mean squared error of each iterate."""
    gram, zty, weight_sum = system.gram, system.zty, system.cross_products.gram.total_weight
    if intercept:  # centre the columns: for any slopes, the optimal fit passes through the means
        means = gram[0, 1:] / weight_sum
        slopes, decreases = _minimise_quadratic(gram[1:, 1:] - np.outer(means, gram[0, 1:]), zty[1:] - means * zty[0])
        coef = np.append(system.y_shift + zty[0] / weight_sum - np.dot(means, slopes), slopes)
    else:
        coef, decreases = _minimise_quadratic(gram, zty)
    # Summing the decreases in reverse keeps the small final losses accurate.
    history = np.cumsum(np.append(exact.rss, decreases[::-1]))[::-1] / weight_sum
    return replace(exact, coef=coef, design_coef=system.basis.to_design_coef(coef)), history


def _minimise_quadratic(gram: np.ndarray, xty: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Minimise b'Gb - 2 c'b from b = 0, for positive definite G. Return b and each step's decrease of the loss."""
    norms = np.sqrt(gram.diagonal())
    scale = float(np.abs(xty / norms).max(initial=0)) or 1.0
    gram, xty = gram / norms / norms[:, None], xty / norms / scale
    coef, residual, direction, decreases = np.zeros(len(xty)), xty, xty, list[float]()
    for _ in range(max_steps := MAX_STEPS_PER_COEFFICIENT * len(xty) + 1):
        if np.abs(residual).max(initial=0) <= (tolerance := _GRADIENT_TOLERANCE * (1 + np.abs(coef).sum())):
            # The updated residual accumulates rounding error, so recompute it before stopping.
            direction = residual = xty - np.dot(gram, coef)
            if np.abs(residual).max(initial=0) <= tolerance:
                return coef * scale / norms, np.array(decreases) * scale**2
        squared_norm, product = np.dot(residual, residual), np.dot(gram, direction)
        step_size = squared_norm / np.dot(direction, product)
        coef, residual = coef + step_size * direction, residual - step_size * product
        direction = residual + np.dot(residual, residual) / squared_norm * direction
        decreases.append(step_size * squared_norm)
    raise LeastwiseError(
        t"Gradient descent did not converge in {max_steps:,} steps: the gradient is still {np.abs(residual).max():.1e} "
        t"of its initial norm. The columns are too strongly correlated for it; use {Option('solver', 'exact')}."
    )
