"""Forward, backward and exhaustive subset selection, minimising n log(RSS) + penalty × columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy.linalg import blas

from leastwise.solvers.linear.cholesky import invert_upper, limit_blas_threads
from leastwise.solvers.penalised.hessian import InverseHessian
lazy from leastwise.solvers.subset_selection.kernels import branch_and_bound, triangularise_in_place

_RANK_TOLERANCE = 1e-10  # a smaller residual, relative to the column's norm, is rounding error
_TIE_TOLERANCE = 1e-11
_MIN_WIDE_COLUMNS = 50

type Subset = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class SubsetSearch:
    """The candidate terms and the selection rule. A term is identified by its index in `term_columns`."""

    forced_columns: np.ndarray  # columns that are in every model
    term_columns: Sequence[range]  # each term's columns
    parents: Sequence[frozenset[int]]  # the terms that each term requires (marginality)
    method: str
    penalty: float
    max_terms: int
    max_columns: int  # counts linearly independent columns, excluding the forced ones
    all_sizes: bool = False  # whether to find the best subset for each smaller term limit too
    max_operations: float = 1e10  # the operation limit of an exhaustive search; about 10 s


@dataclass(frozen=True)
class SubsetResult:
    subsets: tuple[Subset, ...]  # the selected subset for each term limit 0, 1, ... `max_terms`
    is_complete: bool = True  # false if an exhaustive search exceeded its budget; `subsets` are the best so far


@dataclass(frozen=True, eq=False)
class _SubsetProblem:
    """Rows of [X y], normalised and with the forced columns projected out. The residual y has unit norm."""

    search: SubsetSearch
    rows: np.ndarray
    column_penalty: float  # the penalty per column, divided by n

    @cached_property
    def penalties(self) -> np.ndarray:
        """The penalty for each rank; infinite above the column limit."""
        ranks = np.arange(self.rows.shape[1] + 1)
        return np.where(ranks <= self.search.max_columns, ranks * self.column_penalty, np.inf)

    def compute_score(self, rss: np.ndarray | float, rank: np.ndarray | int) -> np.ndarray:
        return np.log(rss + _RANK_TOLERANCE**2) + self.penalties[rank]

    def get_columns(self, terms: Sequence[int]) -> list[int]:
        """Return the column indices of `terms`, followed by that of y."""
        return [*(k for term in terms for k in self.search.term_columns[term]), -1]


def find_subsets(search: SubsetSearch, rows: np.ndarray, row_count: int) -> SubsetResult:
    """Select terms from compressed `rows` of [X y] that represent `row_count` observations."""
    with limit_blas_threads(rows.shape[1]):
        norms = np.linalg.norm(rows, axis=0)
        rows = rows / np.where(norms > 0, norms, 1)
        rows = _project_out(_orthonormalise_columns(rows[:, search.forced_columns]), rows)
        if (y_norm := np.linalg.norm(rows[:, -1])) <= _RANK_TOLERANCE:
            return SubsetResult(((),) * (search.max_terms + 1))
        rows[:, -1] /= y_norm
        problem = _SubsetProblem(search, rows, search.penalty / row_count)
        if search.method == "best":
            return _select_best_subsets(problem)
        path = _select_forward(problem) if search.method == "forward" else _select_backward(problem)
    return SubsetResult(tuple(path[min(limit, len(path) - 1)] for limit in range(search.max_terms + 1)))


def compute_test_rss(train: np.ndarray, test: np.ndarray, columns: Sequence[int] | np.ndarray) -> float:
    """Regress y on `columns` of the `train` rows, and return the sum of squared errors on the `test` rows.

    A column that is aliased in training, such as an absent level, gets a zero coefficient.
    """
    norms = np.linalg.norm(np.vstack([train[:, columns], test[:, columns]]), axis=0)
    norms[norms == 0] = 1
    x, retained = train[:, columns] / norms, np.arange(len(columns))
    with limit_blas_threads(len(retained)):
        while True:
            factor = np.asarray(np.linalg.qr(np.column_stack([x[:, retained], train[:, -1]]), mode="r"))
            pivots = np.append(np.abs(factor.diagonal()), np.zeros(len(retained)))[: len(retained)]
            if (pivots > _RANK_TOLERANCE).all():
                break
            retained = np.delete(retained, np.argmax(pivots <= _RANK_TOLERANCE))
        coef = np.dot(invert_upper(factor[: len(retained), :-1]), factor[: len(retained), -1]) / norms[retained]
    residuals = test[:, -1] - np.dot(test[:, np.asarray(columns, int)[retained]], coef)
    return float(np.dot(residuals, residuals))


def _orthonormalise_columns(columns: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of `columns`. For many well-conditioned ones, Cholesky is far faster than an SVD."""
    is_wide = columns.shape[1] >= _MIN_WIDE_COLUMNS and (gram := np.dot(columns.T, columns)).diagonal().min() > 1e-4
    if is_wide and (inverse := InverseHessian.from_cholesky(gram, np.zeros(len(gram)))):
        return blas.dtrmm(1.0, inverse.root, columns, side=1)
    vectors, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, sizes > _RANK_TOLERANCE]


def _project_out(basis: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return columns - np.dot(basis, np.dot(basis.T, columns))


def _select_forward(problem: _SubsetProblem) -> list[Subset]:
    """Add the term that lowers the score most, until none does. `rows` holds the residuals on the selected terms."""
    search, original, rows = problem.search, problem.rows, problem.rows.copy()
    widths = np.array([len(span) for span in search.term_columns], int)
    is_single, starts = widths == 1, np.array([span.start for span in search.term_columns], int)[widths == 1]
    get_basis = cache(lambda term: _orthonormalise_columns(original[:, search.term_columns[term]]))
    path: list[Subset] = [()]
    rank = 0

    def add_term(term: int, columns: Any) -> tuple[np.ndarray, int]:
        """Return the residuals of `columns` and the rank with `term`. A wide term is orthonormalised only once."""
        if widths[term] < max(_MIN_WIDE_COLUMNS, rank):
            basis = _orthonormalise_columns(rows[:, search.term_columns[term]])
            return _project_out(basis, rows[:, columns]), rank + basis.shape[1]
        basis, selected = get_basis(term), original[:, problem.get_columns(path[-1])[:-1]]
        rest = _orthonormalise_columns(_project_out(basis, _project_out(basis, selected)))
        return _project_out(rest, _project_out(basis, original[:, columns])), basis.shape[1] + rest.shape[1]

    while len(path) <= search.max_terms:
        y, selected = rows[:, -1], set(path[-1])
        rss, squares = float(np.dot(y, y)), np.einsum("ij,ij->j", rows, rows)[starts]
        new_rss, new_ranks = np.full(len(widths), rss), np.full(len(widths), rank)
        new_rss[is_single] -= np.dot(y, rows)[starts] ** 2 / np.maximum(squares, _RANK_TOLERANCE**2)
        new_ranks[is_single] += squares > _RANK_TOLERANCE**2
        allowed = np.array([k not in selected and parents <= selected for k, parents in enumerate(search.parents)])
        for k in np.flatnonzero(allowed & ~is_single).tolist():
            residuals, new_ranks[k] = add_term(k, -1)
            new_rss[k] = np.dot(residuals, residuals)
        scores = np.where(
            allowed & (new_ranks > rank), problem.compute_score(np.maximum(new_rss, 0), new_ranks), np.inf
        )
        if not scores.min() < problem.compute_score(rss, rank) - _TIE_TOLERANCE:
            break
        term = int(np.argmax(scores <= scores.min() + _TIE_TOLERANCE))
        others = [k for k in range(len(widths)) if k != term and k not in selected]
        columns = slice(None) if widths[term] < _MIN_WIDE_COLUMNS else problem.get_columns(others)
        rows[:, columns], rank = add_term(term, columns)
        path.append((*path[-1], term))
    return path


def _select_backward(problem: _SubsetProblem) -> list[Subset]:
    """Return, for each term limit, the first subset within it whose score no further elimination improves."""
    steps = list(_eliminate_terms(problem))[::-1]
    path: list[Subset] = []
    for size, (terms, score) in enumerate(steps):
        path.append(path[-1] if size and steps[size - 1][1] <= score + _TIE_TOLERANCE else terms)
    return path


def _eliminate_terms(problem: _SubsetProblem) -> Iterator[tuple[Subset, float]]:
    """Yield the subsets of backward elimination, from all terms to none, with their scores."""
    search, terms = problem.search, tuple(range(len(problem.search.term_columns)))
    triangle, rank = _triangularise_columns(problem.rows.T[problem.get_columns(terms)])
    while True:
        yield terms, float(problem.compute_score(triangle[-1, rank] ** 2, rank))
        if not terms:
            return
        edges = np.cumsum([0, *(len(search.term_columns[term]) for term in terms)])
        rss, ranks = _compute_drop_rss(triangle, rank, edges)
        required = set().union(*(search.parents[term] for term in terms))
        # Drop a term that adds no rank first; of two duplicates, drop the later one.
        scores = np.where(ranks == rank, -np.inf, np.log(rss + _RANK_TOLERANCE**2) + problem.column_penalty * ranks)
        scores[[term in required for term in terms]] = np.inf
        index = int(np.flatnonzero(scores <= scores.min() + _TIE_TOLERANCE)[-1])
        triangle, rank = _triangularise_columns(np.delete(triangle, slice(edges[index], edges[index + 1]), axis=0))
        terms = terms[:index] + terms[index + 1 :]


def _triangularise_columns(columns: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the square lower triangular factor of `columns` (one per row, y last), and their rank without y."""
    size, height = columns.shape
    matrix, ranks = np.zeros((size, max(size, height))), np.zeros(size, np.int64)
    matrix[:, :height] = columns
    triangularise_in_place(matrix, size - 1, matrix.shape[1], _RANK_TOLERANCE, ranks)
    return np.ascontiguousarray(matrix[:, :size]), int(ranks[-1])


def _compute_drop_rss(triangle: np.ndarray, rank: int, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the RSS and the rank after dropping each term in turn."""
    spans, widths = list(map(slice, edges, edges[1:], strict=False)), np.diff(edges)
    if rank < edges[-1]:
        refits = [_triangularise_columns(np.delete(triangle, span, axis=0)) for span in spans]
        rss, ranks = zip(*((factor[-1, new_rank] ** 2, new_rank) for factor, new_rank in refits), strict=True)
        return np.array(rss), np.array(ranks)
    # A term's rows of the inverse span the orthogonal complement of the other terms.
    inverse, effects = invert_upper(triangle[:-1, :-1].T), triangle[-1, :-1]
    increases = np.append(np.dot(inverse, effects) ** 2 / np.einsum("ij,ij->i", inverse, inverse), 0)[edges[:-1]]
    for k in np.flatnonzero(widths != 1):
        increases[k] = np.sum(np.dot(effects, np.linalg.qr(inverse[spans[k]].T)[0]) ** 2)
    return triangle[-1, -1] ** 2 + increases, rank - widths


def _select_best_subsets(problem: _SubsetProblem) -> SubsetResult:
    search = problem.search
    # Order the terms by importance in backward elimination, so that the largest branches are pruned.
    nested = [terms for terms, _ in _eliminate_terms(problem)][::-1]
    order = list(dict.fromkeys(term for terms in nested for term in terms))
    parents = np.array([sum(1 << order.index(other) for other in search.parents[term]) for term in order], np.int64)
    widths = np.array([len(search.term_columns[term]) for term in order], np.int64)
    triangle, _ = _triangularise_columns(problem.rows.T[problem.get_columns(order)])
    best_scores, masks = np.full(search.max_terms + 1, np.inf), np.zeros(search.max_terms + 1, np.int64)
    limits = search.all_sizes, _RANK_TOLERANCE, search.max_operations
    is_complete = branch_and_bound(triangle, widths, parents, problem.penalties, best_scores, masks, *limits)
    subsets = tuple(tuple(term for k, term in enumerate(order) if mask >> k & 1) for mask in masks.tolist())
    return SubsetResult(subsets, is_complete)
