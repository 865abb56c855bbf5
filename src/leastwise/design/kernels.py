"""Compiled loops over the rows of large blocks. Importing this module imports numba."""

import numpy as np

from leastwise.data.jit import compile_kernel


@compile_kernel
def _locate_intervals(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return the index of the interval that holds each x. Counting vectorises, unlike a binary search."""
    intervals = np.zeros(len(x), np.uint32)
    for knot in knots[1:-1]:
        for row in range(len(x)):
            intervals[row] += x[row] >= knot
    return intervals


@compile_kernel
def _pad_to_cubics(polynomials: np.ndarray) -> np.ndarray:
    cubics = np.zeros((len(polynomials), 4, 4))
    for index in np.ndindex(polynomials.shape):  # a slice assignment takes seconds longer to compile
        cubics[index] = polynomials[index]
    return cubics


@compile_kernel
def evaluate_splines(
    x: np.ndarray, knots: np.ndarray, polynomials: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return `SplineBasis.evaluate` for x within the knots."""
    order, intervals, cubics = polynomials.shape[1], _locate_intervals(x, knots), _pad_to_cubics(polynomials)
    indices, values, scales = np.empty((len(x), order), np.int32), np.empty((len(x), order)), 1 / np.diff(knots)
    for row in range(len(x)):
        i = intervals[row]
        t = (x[row] - knots[i]) * scales[i]
        for j in range(order):
            indices[row, j] = i + j if i + j < size else i + j - size
            values[row, j] = ((cubics[i, 3, j] * t + cubics[i, 2, j]) * t + cubics[i, 1, j]) * t + cubics[i, 0, j]
    return indices, values


@compile_kernel
def write_splines(x: np.ndarray, knots: np.ndarray, polynomials: np.ndarray, columns: np.ndarray) -> None:
    """Write every basis function for x within the knots to `columns`, shape (size, n)."""
    order, intervals, cubics = polynomials.shape[1], _locate_intervals(x, knots), _pad_to_cubics(polynomials)
    size, scales = len(columns), 1 / np.diff(knots)
    columns[:] = 0
    for row in range(len(x)):
        i = intervals[row]
        t = (x[row] - knots[i]) * scales[i]
        for j in range(order):
            value = ((cubics[i, 3, j] * t + cubics[i, 2, j]) * t + cubics[i, 1, j]) * t + cubics[i, 0, j]
            columns[np.uint32(i + j if i + j < size else i + j - size), row] = value


@compile_kernel
def accumulate_half_gram(indices: np.ndarray, values: np.ndarray, width: int) -> np.ndarray:
    """Return H, shape (width, width), such that H + H' = S'S, for rows of S given as arrays of shape (n, entries)."""
    half = np.zeros((width, width))
    row_count, entry_count = indices.shape
    for start in range(0, row_count, 256):  # one entry of many rows touches few rows of H, which stay in the cache
        for first in range(entry_count):
            for row in range(start, min(start + 256, row_count)):
                target, value = half[indices[row, first]], values[row, first]
                later_indices, later_values = indices[row, first + 1 :], values[row, first + 1 :]
                target[indices[row, first]] += value * value / 2
                for second in range(len(later_indices)):
                    target[later_indices[second]] += value * later_values[second]
    return half


@compile_kernel
def accumulate_quadratic_forms(
    row_pointers: np.ndarray, columns: np.ndarray, values: np.ndarray, form: np.ndarray
) -> np.ndarray:
    """Return x' A x for each row x of a CSR matrix and a symmetric A, shape (n,)."""
    totals = np.zeros(len(row_pointers) - 1)
    for row in range(len(totals)):
        end = row_pointers[row + 1]
        for left in range(row_pointers[row], end):
            form_row = form[np.uint32(columns[left])]
            total = form_row[columns[left]] * values[left] / 2
            for right in range(np.uint64(left + 1), np.uint64(end)):
                total += form_row[np.uint32(columns[right])] * values[right]
            totals[row] += 2 * total * values[left]
    return totals
