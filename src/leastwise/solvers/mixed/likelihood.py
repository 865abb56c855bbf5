"""The profiled deviance of a mixed model, with its derivatives in the covariance matrices Σ."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from leastwise.data.merging import merge_results
from leastwise.solvers.linear.pseudo_inverse import compute_inverse_root
from leastwise.solvers.mixed.cholesky import BlockCholesky, back_substitute, compute_inverse_blocks, factorise_blocks
from leastwise.solvers.mixed.cross_products import GroupCrossProducts
from leastwise.solvers.mixed.layout import BlockLayout, build_layout

# Added to every Σ, in units of the variance of a typical level's mean. It keeps Λ invertible, so that one gradient
# formula also holds on the boundary. Results change by about this relative amount at most.
_JITTER = 1e-9

type CovarianceRoots = tuple[np.ndarray, ...]  # one square matrix T for each term, whose covariance is σ²TTᵀ


@dataclass(frozen=True)
class RandomTerm:
    """A set of random effects with an unstructured covariance matrix."""

    factor: int
    columns: np.ndarray  # the term's variables, as combinations of its factor's columns


@dataclass(frozen=True)
class MixedProblem:
    """A mixed model in coordinates where each factor's and each term's variables are orthonormal.

    The terms have K variables in all. A root is a block-diagonal K × K matrix T: their covariance is σ²TTᵀ.
    """

    layout: BlockLayout
    reml: bool
    factor_bases: tuple[np.ndarray, ...]  # effects in these coordinates → effects of the columns that were summed
    term_basis: np.ndarray  # block diagonal: the terms' effects in these coordinates → those of their own variables
    loadings: tuple[np.ndarray, ...]  # by factor, shape (k, K): the terms' effects → the factor's effects
    spans: tuple[slice, ...]  # of each term's variables
    level_counts: np.ndarray  # of each variable's factor, shape (K,)
    entries: tuple[np.ndarray, ...]  # the row and column indices of the terms' lower triangles

    @property
    def df(self) -> int:
        """The divisor of the residual variance."""
        return self.layout.row_count - self.layout.fixed_count * self.reml

    def split_terms(self, matrix: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return each term's diagonal block of `matrix`, shape (K, K)."""
        return tuple(matrix[span, span].copy() for span in self.spans)

    def decompose_root(self, root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each term's principal axes, shape (K, K), and the standard deviations along them, shape (K,)."""
        axes, sds = np.zeros_like(root), np.empty(len(root))
        for span in self.spans:
            axes[span, span], sds[span], _ = np.linalg.svd(root[span, span])
        return axes, sds


def join_blocks(blocks: Sequence[np.ndarray]) -> np.ndarray:
    """Return the block-diagonal matrix of the square `blocks`. SciPy's `block_diag` takes as long as an evaluation."""
    joined, start = np.zeros((sum(map(len, blocks)),) * 2), 0
    for block in blocks:
        span = slice(start, start := start + len(block))
        joined[span, span] = block
    return joined


def build_mixed_problem(
    sums: GroupCrossProducts, terms: Sequence[RandomTerm], whitening: np.ndarray, *, reml: bool
) -> MixedProblem:
    """Return the model with fixed-effect columns X·whitening. Each term's variables must be linearly independent."""
    moments = [sums.compute_moments(f) for f in range(len(sums.within))]
    factor_bases, sizes = tuple(map(_compute_whitening, moments)), [term.columns.shape[1] for term in terms]
    spans = tuple(slice(*bounds) for bounds in pairwise(accumulate(sizes, initial=0)))
    loadings, triangles = tuple(np.zeros((basis.shape[1], sum(sizes))) for basis in factor_bases), []
    for term, span in zip(terms, spans, strict=True):
        columns = factor_bases[term.factor].T @ moments[term.factor] @ term.columns
        loadings[term.factor][:, span], triangle = np.linalg.qr(columns)
        triangles.append(triangle)
    return MixedProblem(
        build_layout(sums.change_basis(factor_bases, join_blocks([whitening, np.eye(1)]))),
        reml,
        factor_bases,
        np.linalg.inv(join_blocks(triangles)),
        loadings,
        spans,
        np.repeat([len(sums.within[term.factor]) for term in terms], sizes),
        np.nonzero(join_blocks([np.tri(size) for size in sizes])),
    )


def _compute_whitening(moments: np.ndarray) -> np.ndarray:
    scale = np.sqrt(moments.diagonal())
    return compute_inverse_root(moments / np.outer(scale, scale), 1e-13) / scale[:, None]


class TraceSums(NamedTuple):
    """Sums over levels of tr(QA), tr(SA), tr(QAQB) and tr(QASB), for all A and B in a list of C changes in Σ.

    Q = ZᵀPZ and S = ZᵀPy·yᵀPZ/σ², where σ²P is the residual projection. The deviance's derivative is `q` − `s`.
    """

    q: np.ndarray  # shape (C,)
    s: np.ndarray
    qq: np.ndarray  # shape (C, C)
    qs: np.ndarray


def sum_trace_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return Σ tr(left·A·right·B) over levels, for the unit matrices A and B. The blocks have shape (k, k, levels)."""
    k = len(left)
    products = np.dot(left.reshape(k * k, -1), right.reshape(k * k, -1).T)
    return products.reshape(k, k, k, k).swapaxes(1, 2).reshape(k * k, k * k)


@dataclass(frozen=True)
class MixedEvaluation:
    """The model evaluated at one value of the variance parameters."""

    problem: MixedProblem
    root: np.ndarray
    cholesky: BlockCholesky
    original_root: np.ndarray  # in the units of the terms' own variables

    @property
    def residual_variance(self) -> float:
        """The residual variance σ²."""
        return self.cholesky.rss / self.problem.df

    @cached_property
    def cancellation(self) -> np.ndarray:
        """Each column of [X y]'s sum of squares over its squared pivot: the amplification of rounding error."""
        layout = self.problem.layout
        return layout.gram.diagonal() / self.cholesky.core.diagonal()[layout.crossed_count :] ** 2

    @property
    def rounding_error(self) -> float:
        """A bound on the relative rounding error of the deviance's terms, about 100 times the typical error."""
        return 1e-14 * float(self.cancellation.max())

    @cached_property
    def deviance(self) -> float:
        """−2 log-likelihood; the REML criterion if `problem.reml`."""
        log_det = self.cholesky.log_det + 2 * np.log(self.cholesky.fixed_block.diagonal()).sum() * self.problem.reml
        return float(log_det + self.problem.df * (1 + np.log(2 * np.pi * self.residual_variance)))

    @cached_property
    def solution(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """β and each factor's u."""
        return back_substitute(self.cholesky)

    @property
    def covariance(self) -> np.ndarray:
        """The covariance matrix of β."""
        inverse = np.linalg.inv(self.cholesky.fixed_block)
        return self.residual_variance * inverse.T @ inverse

    @cached_property
    def spherical_loadings(self) -> list[np.ndarray]:
        """By factor, shape (k, K): the map from the terms' effects to u. The columns of each Λ are orthogonal."""
        pairs = zip(self.cholesky.roots, self.problem.loadings, strict=True)
        return [(root / np.square(root).sum(0)).T @ loading for root, loading in pairs]

    @cached_property
    def _traces(self) -> list[TraceSums]:
        """By factor, the sums for the unit changes in Cov(u), from ΛᵀQΛ = I − Cov(u | y)/σ² and ΛᵀZᵀPy = u.

        In these coordinates Q lies between 0 and I, so no sum loses digits to a large ratio of variances.
        """
        traces, blocks = [], compute_inverse_blocks(self.cholesky, with_fixed=self.problem.reml)
        for block, u in zip(blocks, self.solution[1], strict=True):
            q, s = np.eye(len(u))[..., None] - block, u[:, None] * (u / self.residual_variance)
            traces.append(TraceSums(q.sum(2), s.sum(2), sum_trace_products(q, q), sum_trace_products(q, s)))
        return traces

    def compute_information(self, axes: np.ndarray) -> np.ndarray:
        """Return Q summed over levels, shape (K, K), for the combinations `axes` of the terms' variables."""
        loadings = (loading @ axes for loading in self.spherical_loadings)
        return reduce(np.add, (a.T @ traces.q @ a for a, traces in zip(loadings, self._traces, strict=True)))

    def build_changes(self, left: np.ndarray, right: np.ndarray) -> list[np.ndarray]:
        """Return each factor's change in Cov(u), shape (k², C), as Σ changes by abᵀ + baᵀ for each entry (i, j).

        Here a is column i of `left` and b is column j of `right`, both of shape (K, K).
        """
        rows, columns = self.problem.entries
        halves = (
            (loading @ left)[:, None, rows] * (loading @ right)[:, columns] for loading in self.spherical_loadings
        )
        return [(half + half.swapaxes(0, 1)).reshape(-1, len(rows)) for half in halves]

    def project_traces(self, changes: list[np.ndarray]) -> TraceSums:
        """Return the sums for the result of `build_changes`."""
        by_factor = (
            (traces.q.ravel() @ a, traces.s.ravel() @ a, a.T @ traces.qq @ a, a.T @ traces.qs @ a)
            for a, traces in zip(changes, self._traces, strict=True)
        )
        return TraceSums(*reduce(merge_results, by_factor))


def evaluate_model(problem: MixedProblem, root: np.ndarray, original_root: np.ndarray | None = None) -> MixedEvaluation:
    """Factor the model at the variance parameters `root`. Raise `LinAlgError` if rounding makes it indefinite."""
    factor_roots = []
    for loading, (level_count, _) in zip(problem.loadings, problem.layout.shapes, strict=True):
        vectors, values, _ = np.linalg.svd(loading @ root, full_matrices=False)
        factor_roots.append(vectors * np.sqrt(values**2 + _JITTER * level_count / problem.layout.row_count))
    original_root = problem.term_basis @ root if original_root is None else original_root
    return MixedEvaluation(problem, root, factorise_blocks(problem.layout, factor_roots), original_root)


def evaluate_original_root(problem: MixedProblem, original_root: np.ndarray) -> MixedEvaluation:
    """Factor the model at a root in the units that a model file holds, so that loading it reproduces every bit."""
    return evaluate_model(problem, np.linalg.solve(problem.term_basis, original_root), original_root)
