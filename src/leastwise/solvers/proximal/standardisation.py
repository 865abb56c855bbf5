"""Standardised coefficients for a subset of the rows, so that no step of a penalised solver depends on units.

With several linear predictors the parameterisation is symmetric: the reference level has coefficients too, and all
are penalised, so the choice of reference changes nothing.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leastwise.families.family import Family
from leastwise.solvers.arrays import EPSILON, invert_positive
from leastwise.solvers.linear.moments import CONSTANT_TOLERANCE
from leastwise.solvers.proximal.partitioned_reader import PartitionColumnSums

_MAX_BERNOULLI_VARIANCE = 0.25


@dataclass(frozen=True, eq=False)
class Standardisation:
    """Converts between standardised coefficients, shape (levels or 1, columns), and those of the shifted columns."""

    family: Family
    total_weight: float
    response_mean: np.ndarray  # shape (1,); or with several linear predictors, each level's proportion
    mean: np.ndarray
    sd: np.ndarray
    intercept: bool

    @staticmethod
    def from_sums(
        family: Family, sums: PartitionColumnSums, partitions: np.ndarray, shift: np.ndarray, intercept: bool
    ) -> Standardisation:
        """`partitions` is a mask of the partitions to use."""
        total_weight = float(sums.weights[partitions].sum())
        response_mean, mean, square = (
            total[partitions].sum(axis=0) / total_weight
            for total in (sums.response_sums, sums.column_sums, sums.column_squares)
        )
        variance = square - mean**2
        variance[variance <= CONSTANT_TOLERANCE * square + (2 * EPSILON * shift) ** 2] = 0
        return Standardisation(family, total_weight, response_mean, mean, np.sqrt(variance), intercept)

    @property
    def is_symmetric(self) -> bool:
        return len(self.response_mean) > 1

    @cached_property
    def centre(self) -> np.ndarray:
        """The value subtracted from each column: zero for the intercept, and everywhere if there is none."""
        return np.append(0.0, self.mean[1:] * self.intercept)

    @cached_property
    def scale(self) -> np.ndarray:
        """Each column's root mean square about `centre`. Where it is zero, so is the coefficient."""
        return np.append(1.0, self.sd[1:]) if self.intercept else np.hypot(self.sd, self.mean)

    @cached_property
    def inverse_scale(self) -> np.ndarray:
        return invert_positive(self.scale)

    @cached_property
    def null_intercepts(self) -> np.ndarray:
        """The intercept-only fit. It is not finite for a mean on the boundary, as when a class is absent."""
        with np.errstate(divide="ignore", invalid="ignore"):
            if not self.is_symmetric:
                return self.family.link.apply(self.response_mean)
            logs = np.log(self.response_mean)
            return logs - logs.mean()

    @cached_property
    def typical_curvature(self) -> float:
        """The magnitude of the mean loss's second derivative along a standardised coefficient."""
        if self.family.is_categorical:
            return _MAX_BERNOULLI_VARIANCE
        (curvature,) = self.family.compute_derivatives(self.null_intercepts, self.response_mean).curvatures
        return float(curvature[0])

    def build_null_coefficients(self) -> np.ndarray:
        """Return the optimum when every penalised coefficient is zero."""
        coef = np.zeros((len(self.response_mean), len(self.mean)))
        coef[:, 0] = self.null_intercepts * self.intercept
        return coef

    def unstandardise_coef(self, coef: np.ndarray) -> np.ndarray:
        """Return the coefficients of the shifted columns, shape (predictor_count, columns)."""
        coef = coef * self.inverse_scale
        coef[:, 0] -= np.dot(coef, self.centre)
        return coef[1:] - coef[:1] if self.is_symmetric else coef

    def transform_gradient(self, gradient: np.ndarray, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Apply the chain rule of `unstandardise_coef` to an array of shape (..., predictor_count, len(columns))."""
        gradient = (gradient - gradient[..., :1] * self.centre[columns]) * self.inverse_scale[columns]
        if not self.is_symmetric:
            return gradient
        return np.concatenate([-gradient.sum(axis=-2, keepdims=True), gradient], axis=-2)

    def transform_hessian(self, hessian: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Convert the summed loss's Hessian on the shifted `columns` to the mean loss's on the standardised ones."""
        for _ in range(2):
            size = len(hessian)
            hessian = self.transform_gradient(hessian.reshape(size, -1, len(columns)), columns).reshape(size, -1).T
        hessian = np.ascontiguousarray(hessian) / self.total_weight
        if self.intercept and self.is_symmetric:  # the loss is invariant to a common shift of the intercepts: pin it
            intercepts = hessian[:: len(columns), :: len(columns)]
            intercepts += intercepts.diagonal().mean()
        return hessian
