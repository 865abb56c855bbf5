"""The rows of a generalised linear mixed model, its parameter vector and its working linear mixed model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import NamedTuple

import numpy as np

from leastwise.data.threads import map_reduce
from leastwise.design.matrix import Matrix, concatenate_columns
from leastwise.families.family import Family
from leastwise.solvers.mixed.cross_products import GroupCrossProducts, Grouping, compute_group_cross_products
from leastwise.solvers.mixed.layout import build_layout
from leastwise.solvers.mixed.likelihood import MixedEvaluation, MixedProblem, evaluate_model

MAX_MODE_ITERATIONS = 100
_CHUNK_ROWS = 1 << 15  # few enough for the CPU cache, and enough that threads seldom wait for the GIL
_MIN_CURVATURE = 1e-30
_CENTRAL_STEP = 2e-4


class ConditionalDerivatives(NamedTuple):
    """Each row's weighted half deviance, score and observed information with respect to eta."""

    losses: np.ndarray
    scores: np.ndarray
    curvatures: np.ndarray


class MarginalLoss(NamedTuple):
    """Half the marginal deviance at one parameter vector."""

    loss: float
    gradient: np.ndarray
    random_part: np.ndarray  # Zb at the conditional modes, shape (n,)
    # From quadrature, by chunk of rows: each row's IRLS weight, and each level's weighted sum of the working response.
    working_sums: Sequence[tuple[np.ndarray, np.ndarray]] = ()
    hessian: np.ndarray | None = None  # for one random effect
    gradient_error: float = 0.0  # from rounding, per standard error; negligible for one random effect


@dataclass(frozen=True, eq=False)
class ResponseModel:
    """The response and the row weights, with their conditional distribution given eta."""

    family: Family
    y: np.ndarray
    weights: np.ndarray | None

    def select_rows(self, rows: np.ndarray | slice) -> ResponseModel:
        return ResponseModel(self.family, self.y[rows], None if self.weights is None else self.weights[rows])

    def compute_scores(self, eta: np.ndarray) -> ConditionalDerivatives:
        """Return the derivatives with the expected information as the curvature."""
        losses, scores, (curvatures,) = self.family.compute_derivatives(eta, self.y)
        if self.weights is None:
            return ConditionalDerivatives(losses, scores, curvatures)
        return ConditionalDerivatives(losses * self.weights, scores * self.weights, curvatures * self.weights)

    def compute_derivatives(self, eta: np.ndarray) -> ConditionalDerivatives:
        """Return the derivatives with the observed information, which a non-canonical link needs differences for."""
        if len(eta) > 2 * _CHUNK_ROWS:
            parts = map_reduce(
                lambda rows: [self.select_rows(rows).compute_derivatives(eta[rows])], split_rows(len(eta))
            )
            return ConditionalDerivatives(*map(np.concatenate, zip(*parts, strict=True)))
        losses, scores, curvatures = self.compute_scores(eta)
        if not self.family.is_canonical:
            lower, upper = (self.compute_scores(eta + step).scores for step in (-_CENTRAL_STEP, _CENTRAL_STEP))
            curvatures = (lower - upper) / (2 * _CENTRAL_STEP)
        return ConditionalDerivatives(losses, scores, np.maximum(curvatures, _MIN_CURVATURE))

    def extrapolate_derivatives(
        self, eta: np.ndarray, scores: np.ndarray, curvatures: np.ndarray, change: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the scores, the curvatures and their slopes at eta + `change`, with an error of order change²."""
        scores = scores - curvatures * change
        if self.family.is_canonical:
            log_slopes = self._compute_log_slopes(scores)
            curvatures = curvatures * (1 + log_slopes * change)
            return scores, curvatures, curvatures * log_slopes
        step = 5 * _CENTRAL_STEP
        lower, centre, upper = (self.compute_scores(eta + change + offset).scores for offset in (-step, 0, step))
        slopes = (2 * centre - lower - upper) / step**2
        return scores, curvatures + slopes * change, slopes

    def differentiate_slopes(self, curvatures: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """Return the second derivative of the curvatures in eta. It is exact only for a canonical link."""
        variances = curvatures if self.weights is None else curvatures / self.weights
        return slopes * (slopes / curvatures) + self._variance_derivatives[1] * variances * curvatures

    def _compute_log_slopes(self, scores: np.ndarray) -> np.ndarray:
        """Return V′(mean), which for a canonical link is the derivative of the log curvature in eta."""
        first, second = self._variance_derivatives
        return first + second * (self.y - (scores if self.weights is None else scores / self.weights))

    @cached_property
    def _variance_derivatives(self) -> tuple[float, float]:
        """V′(0) and V″, for a variance function that is at most quadratic."""
        lower, centre, upper = self.family.compute_variance(np.array([0, 0.5, 1]))
        return 4 * centre - 3 * lower - upper, 4 * (lower - 2 * centre + upper)


def split_rows(row_count: int) -> list[slice]:
    """Return equal chunks of the rows: one, or an even number so that two threads finish together."""
    chunk_count = 2 * ceil(row_count / (2 * _CHUNK_ROWS)) if row_count > _CHUNK_ROWS else 1
    return [slice(row_count * k // chunk_count, row_count * (k + 1) // chunk_count) for k in range(chunk_count)]


def compute_damping(max_change: np.ndarray | float) -> np.ndarray:
    """Return the Newton step length that guarantees descent where the curvature grows at most exponentially in eta."""
    return np.where(max_change < 1, 1, np.log1p(max_change) / np.maximum(max_change, 1))


@dataclass(frozen=True, eq=False)
class GeneralisedProblem:
    """The parameter vector holds β and then the lower triangle of each term's covariance root."""

    response: ResponseModel
    x: np.ndarray  # shape (n, p), with orthonormal columns
    offset: np.ndarray
    groupings: tuple[Grouping, ...]  # on the `factor_bases` of `structure`
    structure: MixedProblem  # of the unweighted rows; its terms and bases apply at any weights

    @cached_property
    def level_bounds(self) -> np.ndarray:
        """The index of each level's first row, and then n, for one grouping whose rows are sorted by level."""
        codes = self.groupings[0].codes
        return np.flatnonzero(np.concatenate([[True], codes[1:] != codes[:-1], [True]]))

    def unpack_parameters(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return β, shape (p,), and the covariance root, shape (K, K)."""
        (rows, columns), rank = self.structure.entries, self.x.shape[1]
        root = np.zeros_like(self.structure.term_basis)
        root[rows, columns] = parameters[rank : rank + len(rows)]
        return parameters[:rank], root

    def factorise_working_model(
        self, root: np.ndarray, curvatures: np.ndarray, rhs: np.ndarray, *, with_fixed: bool = False
    ) -> MixedEvaluation:
        """Return the linear mixed model with row weights W = `curvatures` and Wy = `rhs`. X is omitted by default."""
        sums = sum_working_rows(self.x if with_fixed else self.x[:, :0], self.groupings, curvatures, rhs)
        sums.gram[-1, -1] = 2 * sums.gram[-1, -1] + 1  # no solution depends on it, and it keeps the last pivot positive
        return evaluate_model(replace(self.structure, layout=build_layout(sums)), root)

    def solve_random_part(self, point: MixedEvaluation) -> np.ndarray:
        """Return Zb for the solution of the working model `point`, shape (n,)."""
        parts = zip(self.groupings, point.cholesky.roots, point.solution[1], strict=True)
        return np.sum([np.einsum("ij,ij->i", g.columns, (root @ u).T[g.codes]) for g, root, u in parts], 0)


def sum_working_rows(
    x: np.ndarray, groupings: tuple[Grouping, ...], curvatures: np.ndarray, rhs: np.ndarray
) -> GroupCrossProducts:
    """Return the cross-products of [Z X y] with row weights W = `curvatures`, where Wy = `rhs`."""

    def sum_chunk(rows: slice) -> GroupCrossProducts:
        scales = np.sqrt(curvatures[rows])[:, None]
        xy = concatenate_columns([x[rows] * scales, rhs[rows, None] / scales])
        scaled = [Grouping(g.codes[rows], g.columns[rows] * scales, g.level_count) for g in groupings]
        return compute_group_cross_products(Matrix.from_dense(xy), scaled)

    return map_reduce(sum_chunk, split_rows(len(x)))
