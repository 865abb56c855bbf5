"""Contrasts that have no robust standard error, because one cluster or row determines them."""

from dataclasses import dataclass

import numpy as np

from leastwise.solvers.arrays import compute_quadratic_forms

_MAX_VARIANCE_SHARE = 1e-6


@dataclass(frozen=True, eq=False)
class UndefinedDirections:
    """Changes to the coefficients that alter the fitted values of only one cluster or row, so leave no residual."""

    directions: np.ndarray  # on the basis, each with d' Z'WZ d = 1, shape (m, p)
    bread: np.ndarray  # the inverse of Z'WZ

    def find_undefined(self, contrasts: np.ndarray) -> np.ndarray:
        """Return a mask of the contrasts, shape (k, p) on the basis, that depend on any of the directions."""
        if not len(self.directions):
            return np.zeros(len(contrasts), dtype=bool)
        unobserved_variance = np.sum(np.dot(contrasts, self.directions.T) ** 2, axis=1)
        return unobserved_variance > _MAX_VARIANCE_SHARE * compute_quadratic_forms(contrasts, self.bread)
