"""Compiled kernels of subset selection. Each matrix row holds one column of the problem, and the last holds y."""

import numpy as np

from leastwise.data.jit import compile_kernel


@compile_kernel
def triangularise_in_place(matrix: np.ndarray, count: int, height: int, tolerance: float, ranks: np.ndarray) -> int:
    """Triangularise `count` columns and y, of `height` entries, by Givens rotations. Return the operation count.

    A dependent column gets no pivot. `ranks[k]` becomes the rank of the first k columns. Zeros are skipped, so a nearly
    triangular matrix is cheap.
    """
    rank = operations = 0
    ranks[0] = 0
    for k in range(count + 1):
        column = matrix[k]
        for row in range(height - 1, rank, -1):
            if column[row] != 0:
                radius = np.sqrt(column[row - 1] ** 2 + column[row] ** 2)
                if radius > 0:
                    cos, sin = column[row - 1] / radius, column[row] / radius
                    for j in range(k + 1, count + 1):
                        above, below = matrix[j, row - 1], matrix[j, row]
                        matrix[j, row - 1] = cos * above + sin * below
                        matrix[j, row] = cos * below - sin * above
                column[row - 1], column[row] = radius, 0.0
                operations += count - k
        if k < count:
            if abs(column[rank]) > tolerance:
                rank += 1
            else:
                column[rank] = 0.0
            ranks[k + 1] = rank
    return operations + count * height


@compile_kernel
def branch_and_bound(
    triangle: np.ndarray,
    widths: np.ndarray,
    parents: np.ndarray,
    penalties: np.ndarray,
    best: np.ndarray,
    masks: np.ndarray,
    all_sizes: bool,
    tolerance: float,
    max_operations: float,
) -> bool:
    """Set `best[s]` to the minimum of log RSS + `penalties[rank]` over at most s terms, and `masks[s]` to its terms.

    A node has fixed terms and a list of free terms, and scores every prefix of the list. Its i-th child fixes the first
    i and drops the next with its dependants, so each subset is visited once. A node's RSS is a lower bound for all its
    subsets. `parents[t]` is the bit mask of the terms that t requires, all earlier than t. Without `all_sizes`, only
    the last entry is guaranteed optimal. Return whether the search finished within `max_operations` operations.
    """
    term_count, max_terms, size = len(widths), len(best) - 1, len(triangle)
    matrices = np.zeros((term_count + 1, size, size))
    free = np.zeros((term_count + 1, term_count), np.int64)
    edges = np.zeros((term_count + 1, term_count + 1), np.int64)  # where each free term's columns start
    ranks = np.zeros((term_count + 1, size), np.int64)
    count, child = np.zeros(term_count + 1, np.int64), np.zeros(term_count + 1, np.int64)
    fixed, fixed_count, fixed_rank = np.zeros_like(count), np.zeros_like(count), np.zeros_like(count)
    bound = np.zeros(term_count + 1)
    for k in range(size):
        for row in range(size):
            matrices[0, k, row] = triangle[k, row]
    for k in range(term_count):
        free[0, k], edges[0, k + 1] = k, edges[0, k] + widths[k]
    count[0], depth, height, operations = term_count, 0, size, 0
    while operations < max_operations:
        columns = edges[depth, count[depth]]
        operations += triangularise_in_place(matrices[depth], columns, height, tolerance, ranks[depth]) + 100
        y, row = matrices[depth, columns], ranks[depth, columns]
        rss = y[row] ** 2 + tolerance**2
        bound[depth] = np.log(rss)
        for prefix in range(count[depth], -1, -1):
            while row > ranks[depth, edges[depth, prefix]]:
                row -= 1
                rss += y[row] ** 2
            subset_size, penalty = fixed_count[depth] + prefix, penalties[fixed_rank[depth] + row]
            incumbent = best[min(subset_size, max_terms) if all_sizes else max_terms]
            if subset_size <= max_terms and bound[depth] + penalty < incumbent:
                score = np.log(rss) + penalty + 1e-10 * subset_size  # ties favour fewer terms
                if score < incumbent - 1e-11:
                    mask = fixed[depth]
                    for k in range(prefix):
                        mask |= 1 << free[depth, k]
                    for limit in range(subset_size, max_terms + 1):
                        if score < best[limit] - 1e-11:
                            best[limit], masks[limit] = score, mask
        child[depth] = min(count[depth] - 1, max_terms - fixed_count[depth])
        while True:  # advance to the next unpruned child, backtracking if needed
            child[depth] -= 1
            index = child[depth]
            if index < 0:
                if depth == 0:
                    return True
                depth -= 1
                continue
            top = ranks[depth, edges[depth, index]]
            incumbent = best[fixed_count[depth] + index + 1 if all_sizes else max_terms]
            if bound[depth] + penalties[fixed_rank[depth] + top + 1] < incumbent:
                break
        new, columns = depth + 1, edges[depth, count[depth]]
        height = ranks[depth, columns] + 1 - top
        fixed[new] = fixed[depth]
        fixed_count[new], fixed_rank[new] = fixed_count[depth] + index, fixed_rank[depth] + top
        for k in range(index):
            fixed[new] |= 1 << free[depth, k]
        count[new], filled = 0, 0
        dropped = 1 << free[depth, index]
        for k in range(index + 1, count[depth]):
            term = free[depth, k]
            if parents[term] & dropped:
                dropped |= 1 << term
                continue
            for column in range(edges[depth, k], edges[depth, k + 1]):
                for row in range(height):
                    matrices[new, filled, row] = matrices[depth, column, top + row]
                filled += 1
            free[new, count[new]] = term
            count[new] += 1
            edges[new, count[new]] = filled
        for row in range(height):
            matrices[new, filled, row] = matrices[depth, columns, top + row]
        depth = new
    return False
