"""Compiled kernels of the path solver. Coefficients have shape (predictors, columns), and penalties (columns,)."""

import numpy as np

from leastwise.data.jit import compile_kernel
from leastwise.solvers.arrays import Floats, Indices


@compile_kernel
def compute_min_subgradient(coef: Floats, gradient: Floats, l1: Floats, l2: Floats) -> Floats:
    """Return the objective's minimum-norm subgradient, which is zero at the optimum and nowhere else."""
    subgradient = np.empty(coef.shape)
    for k in range(len(coef)):
        for j in range(len(l1)):
            smooth = gradient[k, j] + l2[j] * coef[k, j]
            low, high = l1[j] if coef[k, j] > 0 else -l1[j], -l1[j] if coef[k, j] < 0 else l1[j]
            subgradient[k, j] = smooth + min(max(-smooth, low), high)
    return subgradient


@compile_kernel
def measure_step(old: Floats, new: Floats, l1: Floats, l2: Floats) -> tuple[float, float]:
    """Return the change in the penalty from `old` to `new`, and the l1 norm of the step."""
    change = norm = 0.0
    for k in range(len(old)):
        for j in range(len(l1)):
            step = new[k, j] - old[k, j]
            change += l1[j] * (abs(new[k, j]) - abs(old[k, j])) + l2[j] * step * (new[k, j] + old[k, j]) / 2
            norm += abs(step)
    return change, norm


@compile_kernel
def apply_inverse_hessian(
    steps: Floats, changes: Floats, order: Indices, gradient: Floats, l2: Floats, diagonal: Floats, default: float
) -> Floats:
    """Return the limited-memory BFGS inverse Hessian times `gradient`, by the two-loop recursion. Vectors are flat.

    Rows `order` (newest first) of `steps` and `changes` hold recent steps and the changes in the loss's gradient; the
    l2 penalty's part is added here. `diagonal` estimates the loss's curvature along each coefficient. A NaN there is
    replaced by the curvature along the latest step, or by `default` before the first.
    """
    direction, multipliers, curvatures = gradient.copy(), np.zeros(len(steps)), np.zeros(len(steps))
    has_step = False
    for i in order:
        step, change = steps[i], changes[i]
        product = step_square = change_square = penalty_product = projection = 0.0
        for j in range(len(step)):
            product += step[j] * change[j]
            step_square += step[j] * step[j]
            change_square += change[j] * change[j]
            penalty_product += l2[j] * step[j] * step[j]
            projection += step[j] * direction[j]
        if not product > 1e-8 * np.sqrt(step_square * change_square):
            continue
        if not has_step:
            default, has_step = change_square / product, True
        curvatures[i] = product + penalty_product
        multipliers[i] = multiplier = projection / curvatures[i]
        for j in range(len(step)):
            direction[j] -= multiplier * (change[j] + l2[j] * step[j])
    for j in range(len(direction)):
        direction[j] /= (default if np.isnan(diagonal[j]) else diagonal[j]) + l2[j]
    for i in order[::-1]:
        if curvatures[i] > 0:
            step, change, projection = steps[i], changes[i], 0.0
            for j in range(len(step)):
                projection += (change[j] + l2[j] * step[j]) * direction[j]
            multiplier = multipliers[i] - projection / curvatures[i]
            for j in range(len(step)):
                direction[j] += multiplier * step[j]
    return direction
