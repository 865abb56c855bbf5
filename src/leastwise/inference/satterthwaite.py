"""Satterthwaite's degrees of freedom for the fixed coefficients of a mixed model."""

from dataclasses import dataclass

import numpy as np

from leastwise.inference.degrees_of_freedom import DfApproximation, JointTest
from leastwise.solvers.arrays import compute_quadratic_forms
from leastwise.solvers.mixed.equations import MixedModelEquations


@dataclass(frozen=True, eq=False)
class Satterthwaite(DfApproximation):
    equations: MixedModelEquations

    def compute_contrast_df(self, contrasts: np.ndarray) -> np.ndarray:
        return self._compute_df(contrasts @ self.equations.whitening)

    def compute_joint_test(self, contrasts: np.ndarray, chi_squared: float) -> JointTest:
        """Return the F test with Fai and Cornelius's denominator degrees of freedom.

        The contrasts are orthogonalised along the eigenvectors of their covariance's own sampling variance, so the
        result does not depend on the parametrisation of the hypothesis.
        """
        equations, whitened = self.equations, contrasts @ self.equations.whitening
        independent = np.linalg.solve(np.linalg.cholesky(whitened @ equations.point.covariance @ whitened.T), whitened)
        relative = independent @ equations.sensitivity.covariance_jacobian @ independent.T
        df = self._compute_df(np.linalg.eigh((relative @ relative).sum(0))[1].T @ independent)
        # With at most 2 degrees of freedom, the statistic has no mean to match.
        joint_df = df.min() if df.min() <= 2 else 2 + 1 / np.mean(1 / (df - 2))
        return JointTest.from_chi_squared(chi_squared, len(contrasts), float(joint_df))

    def _compute_df(self, whitened: np.ndarray) -> np.ndarray:
        """Return the degrees of freedom of each row of `whitened`, a contrast of the solver's coefficients."""
        variance = compute_quadratic_forms(whitened, self.equations.point.covariance)
        derivatives = ((whitened @ self.equations.sensitivity.covariance_jacobian) * whitened).sum(-1)
        return 2 / ((derivatives / variance) ** 2).sum(0)
