"""Polynomial and spline bases, with the columns that R's `poly`, `bs` and `ns` give."""

from dataclasses import dataclass

import numpy as np
lazy from numpy.polynomial.chebyshev import chebvander
lazy from scipy.interpolate import BSpline

from leastwise.design.statistics import Learner, State, compute_column_statistics, learn_quantiles
from leastwise.errors import LeastwiseError


@dataclass(frozen=True)
class _TriangularFactor:
    """The R factor of a QR decomposition, mergeable across blocks."""

    r: np.ndarray

    @staticmethod
    def from_rows(rows: np.ndarray) -> _TriangularFactor:
        return _TriangularFactor(np.asarray(np.linalg.qr(rows, mode="r")))

    def merge(self, other: _TriangularFactor) -> _TriangularFactor:
        return _TriangularFactor.from_rows(np.vstack([self.r, other.r]))


def _evaluate_chebyshev(x: np.ndarray, minimum: float, maximum: float, degree: int) -> np.ndarray:
    return chebvander((x - minimum) / (maximum - minimum) * 2 - 1, degree)


def learn_poly(degree: int, raw: bool) -> Learner:
    """Learn the range of x, then the combinations of Chebyshev polynomials that are orthonormal on the data."""
    if raw:
        return ()
    statistics = yield compute_column_statistics
    rank_error = LeastwiseError(f"degree {degree} needs at least {degree + 1} well-separated values; lower the degree")
    if statistics.count <= degree or statistics.minimum == statistics.maximum:
        raise rank_error
    low, high = statistics.minimum, statistics.maximum
    r = (yield lambda x: _TriangularFactor.from_rows(_evaluate_chebyshev(x, low, high, degree))).r
    if np.abs(np.diag(r)).min() < 1e-11 * abs(r[0, 0]):
        raise rank_error
    transform = np.linalg.inv(r) * np.sign(np.diag(r))
    return (low, high, *transform[:, 1:].ravel().tolist())


def evaluate_poly(x: np.ndarray, state: State, degree: int, raw: bool) -> np.ndarray:
    if raw:
        return np.stack([x**power for power in range(1, degree + 1)]).T
    return np.dot(_evaluate_chebyshev(x, state[0], state[1], degree), np.reshape(state[2:], (degree + 1, degree)))


def _learn_knots(interior_count: int, degree: int) -> Learner:
    """Learn the boundary knots, and `interior_count` knots between them at equally spaced quantiles.

    Where ties put a knot on the boundary, or repeat it until a B-spline vanishes, the quantiles ignore the tied value.
    """
    statistics = yield compute_column_statistics
    if statistics.minimum == statistics.maximum:
        raise LeastwiseError("it is constant")
    boundary, excluded = (statistics.minimum, statistics.maximum), list[float]()
    probabilities = [k / (interior_count + 1) for k in range(1, interior_count + 1)]
    while True:
        knots = yield from learn_quantiles(statistics, probabilities, excluded)
        tied = {knot for knot in knots if knot in boundary or knots.count(knot) > degree + 1}
        if len(knots) < interior_count or tied.intersection(excluded):
            raise LeastwiseError("it has too few distinct values for its knots; lower df, or use C()")
        if not tied:
            return (statistics.minimum, *knots, statistics.maximum)
        excluded = [*excluded, *tied]


def _learn_boundary(knots: State) -> Learner:
    """Learn the boundary knots around the sorted interior `knots` that the formula states."""
    minimum, maximum = yield from _learn_knots(0, 0)
    if not minimum < knots[0] <= knots[-1] < maximum:
        raise LeastwiseError(f"its knots must lie strictly inside the data's range, {minimum:g} to {maximum:g}")
    return (minimum, *knots, maximum)


def learn_bs(df: int, degree: int, knots: State) -> Learner:
    return _learn_boundary(knots) if knots else _learn_knots(max(df - degree, 0), degree)


def learn_ns(df: int, knots: State) -> Learner:
    return _learn_boundary(knots) if knots else _learn_knots(df - 1, 3)


def _evaluate_b_splines(x: np.ndarray, knots: State, degree: int, derivative: int = 0) -> np.ndarray:
    """Return all B-splines but the first, which the intercept replaces, shape (n, len(knots) + degree - 2)."""
    padded = np.pad(knots, degree, mode="edge")
    return BSpline(padded, np.eye(len(padded) - degree - 1)[:, 1:], degree)(x, nu=derivative)


def evaluate_bs(x: np.ndarray, state: State, df: int, degree: int, knots: State) -> np.ndarray:
    return _evaluate_b_splines(x, state, degree)


def evaluate_ns(x: np.ndarray, state: State, df: int, knots: State) -> np.ndarray:
    """Return the natural cubic spline basis, shape (n, df): linear beyond the boundary knots."""
    clipped = np.clip(x, state[0], state[-1])
    basis = _evaluate_b_splines(clipped, state, 3)
    if (is_extrapolated := x != clipped).any():
        basis[is_extrapolated] += (
            _evaluate_b_splines(clipped[is_extrapolated], state, 3, 1) * (x - clipped)[is_extrapolated, None]
        )
    curvature = _evaluate_b_splines(np.array([state[0], state[-1]]), state, 3, 2)
    return np.dot(basis, np.linalg.qr(curvature.T, mode="complete")[0][:, 2:])
