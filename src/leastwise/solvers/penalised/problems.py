"""Least-squares problems in two forms: a Gram matrix if the data is tall, and the centred rows if it is wide."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, override

import numpy as np

from leastwise.solvers.arrays import Floats
from leastwise.solvers.linear.moments import Moments, require_float_range
from leastwise.solvers.penalised.centring import STD_TOLERANCE, CentredMatrix, centre_columns
from leastwise.solvers.penalised.elastic_net import compute_gradient_scale


@dataclass(frozen=True, eq=False, kw_only=True)
class LeastSquaresProblem(ABC):
    """Statistics of some rows. Arrays run over the columns after the intercept, and variances have divisor n."""

    row_count: int
    total_weight: float
    mean: Floats
    sd: Floats
    intercept: bool
    y_centre: float  # zero without an intercept
    y_mean_square: float  # about that centre
    scale: Floats  # `sd`; or without an intercept, the root mean square
    xty: Floats

    @abstractmethod
    def multiply_gram(self, vector: Floats) -> Floats: ...

    @cached_property
    def gradient_scale(self) -> float:
        return compute_gradient_scale(self.xty, self.scale)

    def compute_intercepts(self, coefs: Floats) -> Floats:
        return self.y_centre - np.dot(coefs, self.mean * self.intercept)

    def prepend_intercepts(self, coefs: Floats) -> Floats:
        """Return each row of `coefs` as coefficients of all columns."""
        return np.column_stack([self.compute_intercepts(coefs), coefs]) if self.intercept else coefs


@dataclass(frozen=True, eq=False, kw_only=True)
class GramProblem(LeastSquaresProblem):
    gram: Floats

    @staticmethod
    def from_moments(moments: Moments, intercept: bool) -> GramProblem:
        mean = moments.mean
        products = moments.covariance if intercept else moments.covariance + np.outer(mean, mean)
        return GramProblem(
            row_count=moments.row_count,
            total_weight=moments.weight_sum,
            mean=mean[:-1],
            sd=np.sqrt(moments.covariance.diagonal()[:-1]),
            intercept=intercept,
            y_centre=float(mean[-1]) * intercept,
            y_mean_square=float(products[-1, -1]),
            scale=np.sqrt(products.diagonal()[:-1]),
            xty=products[-1, :-1],
            gram=np.ascontiguousarray(products[:-1, :-1]),
        )

    @override
    def multiply_gram(self, vector: Floats) -> Floats:
        return self.gram @ vector


@dataclass(frozen=True, eq=False, kw_only=True)
class CentredProblem(LeastSquaresProblem):
    """The loss RSS/2n is |target - Z b|² / 2, where Z is `columns`."""

    columns: CentredMatrix
    target: Floats

    @override
    def multiply_gram(self, vector: Floats) -> Floats:
        return self.columns.multiply_gram(vector)

    def compute_residuals(self, coefs: Floats) -> Floats:
        """Return target - Z b, for one coefficient vector or for each row of `coefs`."""
        return self.target - self.columns.dot(coefs)


@np.errstate(over="ignore", invalid="ignore")  # overflow is detected in the results
def centre_problems(matrix: Any, responses: Floats, weights: Floats | None, intercept: bool) -> list[CentredProblem]:
    """Return a problem for each row of `responses`. They share the dense or sparse `matrix` and its cached products.

    A zero weight excludes its row.
    """
    row_count = matrix.shape[0]
    total_weight = float(row_count if weights is None else weights.sum())
    unit_weights = np.full(row_count, 1 / row_count) if weights is None else weights / total_weight
    columns, mean, sd = centre_columns(matrix, unit_weights, intercept)

    def attach_response(y: Floats) -> CentredProblem:
        origin = float(y[unit_weights.argmax()]) * intercept  # which makes a constant response exactly zero
        target = np.subtract(y, origin, dtype=float)
        target -= (offset := float(np.dot(unit_weights, target)) * intercept)
        target *= columns.sqrt_weights
        if (norm := float(np.dot(target, target)) ** 0.5) <= STD_TOLERANCE * abs(origin):
            norm = target[:] = 0.0
        require_float_range(np.append(np.where(columns.std, columns.std, np.abs(mean)), norm))
        return CentredProblem(
            row_count=row_count if weights is None else int(np.count_nonzero(weights)),
            total_weight=total_weight,
            mean=mean,
            sd=sd,
            intercept=intercept,
            y_centre=origin + offset,
            y_mean_square=norm**2,
            scale=columns.std,
            xty=columns.tdot(target),
            columns=columns,
            target=target,
        )

    return [attach_response(y) for y in responses]


def centre_problem(matrix: Any, y: Floats, weights: Floats | None = None, intercept: bool = True) -> CentredProblem:
    """Return the problem of `centre_problems` for one response."""
    return centre_problems(matrix, y[None], weights, intercept)[0]
