"""Compiled kernels: an active-set method for the elastic net on a Gram matrix, and loops over the stored columns.

With the signs of the non-zero coefficients fixed, the objective is a quadratic that one Cholesky solve minimises. Each
iteration steps towards that minimum, drops the coefficients that reach zero, and adds the columns that violate the KKT
conditions. The objective decreases strictly, so the method terminates at the exact solution.

`factor[:size, :size]` is the upper Cholesky factor of `gram + diag(l2)` on the columns `active[:size]`, and is updated
as columns enter and leave. `descent` is the negative gradient of the objective. Explicit loops compile several times
faster than array expressions.
"""

from typing import Any

import numpy as np

from leastwise.data.jit import compile_kernel
from leastwise.solvers.arrays import Floats, Indices

_GRADIENT_TOLERANCE = 1e-13  # a smaller gradient, relative to the terms that it sums, is zero
_MIN_PIVOT = 1e-14  # a smaller relative squared pivot means linear dependence on the active columns
_MIN_SWAP_VIOLATION = 1e-10  # a smaller KKT violation does not justify swapping in a dependent column
_MIN_BATCH_PIVOT = 1e-7  # a column with a smaller relative squared pivot enters the active set alone


@compile_kernel
def _add_scaled(target: Floats, scale: float, source: Floats) -> None:
    for i in range(len(target)):
        target[i] += scale * source[i]


@compile_kernel
def _compute_dot_product(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@compile_kernel
def _solve_forward(factor: Floats, size: int, vector: Floats) -> None:
    for i in range(size):
        vector[i] /= factor[i, i]
        _add_scaled(vector[i + 1 : size], -vector[i], factor[i, i + 1 : size])


@compile_kernel
def _solve_backward(factor: Floats, size: int, vector: Floats) -> None:
    for i in range(size - 1, -1, -1):
        vector[i] = (vector[i] - _compute_dot_product(factor[i, i + 1 : size], vector[i + 1 : size])) / factor[i, i]


@compile_kernel
def _append_column(gram: Floats, l2: Floats, factor: Floats, active: Indices, size: int, column: int) -> float:
    """Write `column` into the factor at index `size`, and return its squared pivot relative to its variance."""
    projection = np.empty(size)
    for i in range(size):
        projection[i] = gram[column, active[i]]
    _solve_forward(factor, size, projection)
    for i in range(size):
        factor[i, size] = projection[i]
    variance = gram[column, column] + l2[column]
    pivot = variance - _compute_dot_product(projection, projection)
    # Flooring a dependent column's pivot makes the next step swap it with a column that it depends on.
    factor[size, size] = np.sqrt(max(pivot, _MIN_PIVOT * variance))
    active[size] = column
    return pivot / variance


@compile_kernel
def _remove_column(factor: Floats, active: Indices, size: int, index: int) -> None:
    """Delete column `index` of the factor, and restore triangular form with Givens rotations."""
    for i in range(size):
        first = max(index, i - 1)
        row = factor[i, first:size]
        for j in range(len(row) - 1):
            row[j] = row[j + 1]
    for i in range(index, size - 1):
        active[i] = active[i + 1]
        upper, lower = factor[i, i : size - 1], factor[i + 1, i : size - 1]
        radius = np.hypot(upper[0], lower[0])
        cosine, sine = upper[0] / radius, lower[0] / radius
        for j in range(len(upper)):
            upper[j], lower[j] = cosine * upper[j] + sine * lower[j], cosine * lower[j] - sine * upper[j]


@compile_kernel
def _minimise_on_active(
    l1: Floats, coef: Floats, sign: Floats, descent: Floats, factor: Floats, active: Indices, size: int
) -> int:
    """Minimise over the active coefficients, dropping those that reach zero. Return the new active set size."""
    step, breakpoints = np.empty(size), np.empty(size)
    remaining = 1.0
    while remaining > 0:
        for i in range(size):
            step[i] = remaining * descent[active[i]]
        _solve_forward(factor, size, step)
        _solve_backward(factor, size, step)
        step_size = 1.0
        for i in range(size):
            j = active[i]
            breakpoints[i] = abs(coef[j] / step[i]) if l1[j] > 0 and step[i] * sign[j] < 0 else np.inf
            step_size = min(step_size, breakpoints[i])
        for i in range(size - 1, -1, -1):
            j = active[i]
            coef[j] += step_size * step[i]
            if breakpoints[i] <= step_size:
                coef[j] = sign[j] = 0.0
                _remove_column(factor, active, size, i)
                size -= 1
        remaining *= 1 - step_size
    return size


@compile_kernel
def _check_kkt(
    gram: Floats, xty: Floats, l1: Floats, l2: Floats, coef: Floats, sign: Floats, descent: Floats, violation: Floats
) -> bool:
    """Fill `descent` and the relative KKT `violation`. Return whether the active coefficients are optimal."""
    max_gradient = coef_norm = 0.0
    for j in range(len(coef)):
        descent[j] = xty[j] - l2[j] * coef[j] - l1[j] * sign[j]
        violation[j] = np.sqrt(gram[j, j])
        if violation[j] > 0:
            max_gradient = max(max_gradient, abs(xty[j]) / violation[j])
        coef_norm += violation[j] * abs(coef[j])
    for j in range(len(coef)):
        if coef[j] != 0:
            _add_scaled(descent, -coef[j], gram[j])
    tolerance, is_optimal = _GRADIENT_TOLERANCE * (max_gradient + coef_norm), True
    for j in range(len(coef)):
        std, violation[j] = violation[j], 0.0
        if sign[j] != 0:
            is_optimal = is_optimal and abs(descent[j]) <= tolerance * std
        elif std > 0 and abs(descent[j]) - l1[j] > tolerance * std:
            violation[j] = (abs(descent[j]) - l1[j]) / std / (max_gradient + coef_norm)
    return is_optimal


@compile_kernel
def _find_max_violation(violation: Floats, ranks: Indices) -> int:
    """Return the index of the largest violation, or -1. The lowest rank wins a near tie, as between duplicates."""
    index, low, high = -1, 0.0, 0.0
    for j in range(len(violation)):
        if violation[j] > low and (violation[j] > high or ranks[j] < ranks[index]):
            index, low, high = j, violation[j] * (1 - 1e-7), violation[j] * (1 + 1e-7)
    return index


@compile_kernel
def minimise_active_set(
    gram: Floats,
    xty: Floats,
    l1_rows: Floats,
    l2: Floats,
    coefs: Floats,
    ranks: Indices,
    factor: Floats,
    active: Indices,
    size: int,
) -> int:
    """Minimise from `coefs[0]` for each of `l1_rows`, into the later rows of `coefs`. Return the active set size."""
    coef, count = coefs[0].copy(), len(xty)
    sign, descent, violation = np.zeros(count), np.empty(count), np.empty(count)
    for i in range(size):
        sign[active[i]] = -1.0 if coef[active[i]] < 0 else 1.0
    for j in range(count):
        if coef[j] != 0 and sign[j] == 0:
            if gram[j, j] > 0 and _append_column(gram, l2, factor, active, size, j) > 100 * _MIN_PIVOT:
                sign[j] = -1.0 if coef[j] < 0 else 1.0
                size += 1
            else:
                coef[j] = 0.0
    for row in range(len(l1_rows)):
        l1 = l1_rows[row]
        if row:  # only the penalty's gradient has changed
            for j in range(count):
                descent[j] += (l1_rows[row - 1, j] - l1[j]) * sign[j]
            size = _minimise_on_active(l1, coef, sign, descent, factor, active, size)
        for _ in range(100 + 20 * count):
            if _check_kkt(gram, xty, l1, l2, coef, sign, descent, violation):
                old_size = size
                for _ in range(4 + size // 8):
                    j = _find_max_violation(violation, ranks)
                    if j < 0:
                        break
                    pivot = _append_column(gram, l2, factor, active, size, j)
                    is_negligible = violation[j] < _MIN_SWAP_VIOLATION
                    violation[j], is_independent = 0.0, pivot > _MIN_BATCH_PIVOT
                    if is_negligible and pivot < 100 * _MIN_PIVOT:
                        continue
                    if is_independent or size == old_size:
                        sign[j] = -1.0 if descent[j] < 0 else 1.0
                        descent[j] -= l1[j] * sign[j]
                        size += 1
                    if not is_independent:
                        break
                if size == old_size:
                    break
            size = _minimise_on_active(l1, coef, sign, descent, factor, active, size)
        for j in range(count):
            coefs[row + 1, j] = coef[j]
    return size


@compile_kernel
def run_sweeps(
    values: Floats,
    indices: Any,
    indptr: Any,
    offset: Floats,
    std: Floats,
    weights: Floats,
    l1: Floats,
    l2: Floats,
    coef: Floats,
    residual: Floats,
    sweep_count: int,
) -> None:
    """Run cyclic coordinate descent in place on CSC columns. Dense columns have empty `indices`.

    `residual` holds the residuals times the row `weights`. An `offset` would update every row, so its effect is
    accumulated in one scalar.
    """
    residual_offset = 0.0
    for _ in range(sweep_count):
        for j in range(len(coef)):
            variance = std[j] ** 2
            if variance == 0:
                continue
            column, rows = values[indptr[j] : indptr[j + 1]], indices[indptr[j] : indptr[j + 1]]
            correlation = residual_offset * offset[j] + variance * coef[j]
            if len(indices) == 0:
                correlation += _compute_dot_product(column, residual)
            for i in range(len(rows)):
                correlation += column[i] * residual[rows[i]]
            new_coef = 0.0
            if abs(correlation) > l1[j] * (1 + _GRADIENT_TOLERANCE):
                new_coef = (correlation - np.sign(correlation) * l1[j]) / (variance + l2[j])
            change, coef[j] = new_coef - coef[j], new_coef
            if change != 0:
                residual_offset += change * offset[j]
                if len(indices) == 0:
                    for i in range(len(column)):
                        residual[i] -= change * column[i] * weights[i]
                for i in range(len(rows)):
                    residual[rows[i]] -= change * column[i] * weights[rows[i]]


@compile_kernel
def multiply_sparse_gram(
    values: Floats, indices: Any, indptr: Any, weights: Floats, vector: Floats, shift: float
) -> tuple[Floats, float]:
    """Return X'u and the sum of u, for u = weights * (X vector - shift), in one pass over CSR rows."""
    product, total = np.zeros(len(vector)), 0.0
    for i in range(len(weights)):
        row, columns = values[indptr[i] : indptr[i + 1]], indices[indptr[i] : indptr[i + 1]]
        fitted = -shift
        for j in range(len(row)):
            fitted += row[j] * vector[columns[j]]
        fitted *= weights[i]
        total += fitted
        for j in range(len(row)):
            product[columns[j]] += fitted * row[j]
    return product, total


@compile_kernel
def accumulate_sparse_gram(values: Floats, indices: Any, indptr: Any, weights: Floats, width: int) -> Floats:
    """Return H, shape (width, width), such that H + H' = X' diag(weights) X for the CSR rows X."""
    half, one = np.zeros((width, width)), np.uint64(1)
    for i in range(len(weights)):
        for first in range(indptr[i], indptr[i + 1]):
            weighted = weights[i] * values[first]
            half[indices[first], indices[first]] += weighted * values[first] / 2
            for second in range(first + one, indptr[i + 1]):
                half[indices[first], indices[second]] += weighted * values[second]
    return half
