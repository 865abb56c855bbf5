"""Local coordinates for the variance parameters, and the derivatives in them.

Around a point, each term's covariance root is U(D + L), where U and D are its singular vectors and values, and the
lower-triangular L holds the coordinates. Every L gives a valid covariance, so the problem is unconstrained, and unlike
a fixed Cholesky parametrisation it has no spurious minima on the boundary. A unit step is about the standard error of
one level's estimate.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from leastwise.solvers.mixed.likelihood import MixedEvaluation, TraceSums, evaluate_model, sum_trace_products

_MAX_FORWARD_ROUNDING_ERROR = 1e-12  # a forward difference is accurate to its root; above it, differences are central


class VarianceDerivatives(NamedTuple):
    hessian: np.ndarray  # of the deviance, shape (C, C) for C coordinates
    covariance_jacobian: np.ndarray  # of Cov(β), shape (C, p, p)
    coefficient_jacobian: np.ndarray  # of β, shape (C, p)


@dataclass(frozen=True)
class LocalCoordinates:
    """A `point` whose root is `axes` @ `triangle`. At the origin, which second derivatives require, L is zero."""

    point: MixedEvaluation
    axes: np.ndarray  # U, shape (K, K), with columns scaled to the unit step
    triangle: np.ndarray  # D + L in those units

    def compute_triangle(self, step: np.ndarray) -> np.ndarray:
        """Return D + L after `step`, shape (C,)."""
        triangle = self.triangle.copy()
        triangle[self.point.problem.entries] += step
        return triangle

    def apply_step(self, step: np.ndarray) -> LocalCoordinates:
        """Return the point after `step`, on the same axes."""
        triangle = self.compute_triangle(step)
        return LocalCoordinates(evaluate_model(self.point.problem, self.axes @ triangle), self.axes, triangle)

    @cached_property
    def _changes(self) -> list[np.ndarray]:
        return self.point.build_changes(self.axes, self.axes)

    @cached_property
    def traces(self) -> TraceSums:
        """The sums for the symmetric unit changes in the covariance on `axes`. Coordinate (i, j) scales one by Dⱼ."""
        return self.point.project_traces(self._changes)

    def build_symmetric(self, values: np.ndarray) -> np.ndarray:
        """Return the symmetric K × K matrix whose lower triangles hold `values`, shape (C,)."""
        matrix, (rows, columns) = np.zeros_like(self.axes), self.point.problem.entries
        matrix[rows, columns] = matrix[columns, rows] = values
        return matrix

    @cached_property
    def _covariance_gradient(self) -> np.ndarray:
        return self.build_symmetric(self.traces.q - self.traces.s)

    @property
    def gradient(self) -> np.ndarray:
        """The exact gradient of the deviance, shape (C,)."""
        return (self._covariance_gradient @ self.triangle)[self.point.problem.entries]

    def compute_hessian(self, coupling: np.ndarray | float = 0.0) -> np.ndarray:
        """Return the Hessian. Without the `coupling` between levels, in the units of `traces`, it is approximate."""
        (_, s, qq, qs), (rows, columns) = self.traces, self.point.problem.entries
        sds = self.triangle.diagonal()[columns]
        hessian = (qs + qs.T - qq - s[:, None] * s / self.point.problem.df + coupling) * sds[:, None] * sds
        return hessian + self._covariance_gradient[rows[:, None], rows] * (columns[:, None] == columns)

    def compute_derivatives(self) -> VarianceDerivatives:
        """Return the exact derivatives: in closed form for one grouping factor, and otherwise by differences."""
        if len(self.point.problem.loadings) == 1:
            return self._differentiate_single_factor()
        error, differences = self.point.rounding_error / 100, []
        is_central = error > _MAX_FORWARD_ROUNDING_ERROR
        step_size = error ** (1 / 3) if is_central else max(3e-7, 2 * error**0.5)
        for step in step_size * np.eye(len(self.gradient)):
            ends = self.apply_step(step), self.apply_step(-step) if is_central else self
            upper, lower = ((end.gradient, end.point.covariance, end.point.solution[0]) for end in ends)
            differences.append([(a - b) / (step_size * (1 + is_central)) for a, b in zip(upper, lower, strict=True)])
        hessian, *jacobians = map(np.array, zip(*differences, strict=True))
        return VarianceDerivatives((hessian + hessian.T) / 2, *jacobians)

    def _differentiate_single_factor(self) -> VarianceDerivatives:
        """The coupling between levels is UUᵀ, for U = ΛᵀZᵀV⁻¹X with X scaled so that XᵀV⁻¹X = I.

        A is a coordinate's change in Cov(u), and s is u/σ.
        """
        point, (changes,), (block,) = self.point, self._changes, self.point.cholesky.eliminated
        (k, width, _), count, df = block.rows.shape, changes.shape[1], point.problem.df
        inverse = lapack.dtrtri(point.cholesky.core, lower=True)[0]
        inverse[-1] *= df**0.5
        vectors = np.einsum("jig,jpg->ipg", block.inverse, inverse @ block.rows)  # [U s] of each level
        flat = vectors.reshape(k * width, -1)
        products = np.dot(flat, flat.T).reshape(k, width, k, width).swapaxes(1, 2)
        forms = np.dot(changes.T, products.reshape(k * k, -1)).reshape(count, width, width)
        uau, uas, sas = forms[:, :-1, :-1], forms[:, :-1, -1], forms[:, -1:, -1:]
        coupling = -2 * uas @ uas.T
        if point.problem.reml:  # the trace sums then have each level's own block of UUᵀ
            u, s, flat_uau = vectors[:, :-1], vectors[:, -1], uau.reshape(count, -1)
            own = np.einsum("ipg,jpg->ijg", u, u)
            own_terms = changes.T @ sum_trace_products(own, own + 2 * s[:, None] * s) @ changes
            coupling += (own_terms + own_terms.T) / 2 - flat_uau @ flat_uau.T
        scaling = inverse[:-1, :-1] * point.residual_variance**0.5
        sds = self.triangle.diagonal()[point.problem.entries[1], None]
        covariance_jacobian = sds[..., None] * (scaling.T @ (uau - sas / df * np.eye(width - 1)) @ scaling)
        return VarianceDerivatives(self.compute_hessian(coupling), covariance_jacobian, -sds * uas @ scaling)


def build_coordinates(point: MixedEvaluation) -> LocalCoordinates:
    """Return the local coordinates with their origin at `point`."""
    axes, sds = point.problem.decompose_root(point.root)
    units = np.sqrt(point.problem.level_counts / np.maximum(point.compute_information(axes).diagonal(), 1e-30))
    return LocalCoordinates(point, axes * units, np.diag(sds / units))
