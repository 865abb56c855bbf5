"""The middle matrix of a sandwich, and the covariance that follows from it."""

from dataclasses import dataclass, replace

import numpy as np

from leastwise.inference.degrees_of_freedom import DegreesOfFreedom
from leastwise.inference.scores import SandwichProblem
from leastwise.inference.undefined_directions import UndefinedDirections
from leastwise.solvers.arrays import compute_quadratic_forms
from leastwise.solvers.linear.cholesky import factor_independent_columns

_NULL_VARIANCE = 1e-9  # of a sandwich, relative to the model-based variance
_MIN_NULL_SHARE = 0.01


@dataclass(frozen=True, eq=False)
class RobustCovariance:
    covariance: np.ndarray  # on the basis, shape (p, p)
    df: DegreesOfFreedom
    undefined: UndefinedDirections
    undefined_columns: tuple[int, ...]  # design columns that have no standard error
    understated_columns: tuple[int, ...]  # design columns whose standard error omits a row or cluster of leverage 1


@dataclass(frozen=True, eq=False)
class Meat:
    matrix: np.ndarray  # shape (p, p)
    df: DegreesOfFreedom
    undefined: UndefinedDirections
    # For an estimator that ignores leverage: its sums of outer products of scores, each with the number of terms.
    unadjusted_sums: tuple[tuple[np.ndarray, int], ...] = ()

    @staticmethod
    def from_matrix(problem: SandwichProblem, matrix: np.ndarray, df: float | None = None) -> Meat:
        """Return a meat that ignores leverage, with the model's degrees of freedom unless `df` is given."""
        return Meat(
            matrix,
            DegreesOfFreedom.from_constant(problem.basis, problem.model_df if df is None else df),
            UndefinedDirections(np.empty((0, problem.rank)), problem.bread),
            ((matrix, problem.data.observation_count * problem.predictor_count),),
        )

    def build_covariance(self, problem: SandwichProblem) -> RobustCovariance:
        basis, bread = problem.basis, problem.bread
        covariance = bread @ self.matrix @ bread
        is_undefined = basis.compute_variances(covariance) < 1e-12 * problem.dispersion * basis.compute_variances(bread)
        if len(self.undefined.directions):
            is_undefined[basis.retained] |= self.undefined.find_undefined(basis.build_contrasts(basis.retained))
        is_understated = np.zeros_like(is_undefined)
        for matrix, term_count in self.unadjusted_sums:
            part = covariance if matrix is self.matrix else bread @ matrix @ bread
            is_understated[basis.retained] |= _find_understated_columns(problem, part, term_count)
        return RobustCovariance(
            (covariance + covariance.T) / 2,
            replace(self.df, coefficient_df=np.where(is_undefined, np.nan, self.df.coefficient_df)),
            self.undefined,
            tuple(np.flatnonzero(is_undefined).tolist()),
            tuple(np.flatnonzero(is_understated & ~is_undefined).tolist()),
        )


def count_null_directions(problem: SandwichProblem, covariance: np.ndarray) -> int:
    """Return the number of directions in which a sandwich `covariance` is zero to rounding error.

    The scores vanish along a direction of leverage 1, so every such direction is among them.
    """
    scales = np.sqrt(problem.bread.diagonal() * problem.dispersion)
    return problem.rank - len(factor_independent_columns(covariance / scales / scales[:, None], _NULL_VARIANCE)[0])


def _find_understated_columns(problem: SandwichProblem, covariance: np.ndarray, term_count: int) -> np.ndarray:
    """Return a mask of the retained columns with part of their model-based variance where `covariance` has none."""
    null_count = count_null_directions(problem, covariance)
    if not null_count or problem.rank - null_count >= term_count - 1:  # so few terms explain the null directions
        return np.zeros(problem.rank, dtype=bool)
    contrasts, bread = problem.basis.build_contrasts(problem.basis.retained), problem.bread
    loadings = bread @ contrasts.T
    ridged = covariance / (problem.dispersion * _NULL_VARIANCE) + bread
    null_variances = np.einsum("ij,ij->j", loadings, np.linalg.solve(ridged, loadings))
    return null_variances > _MIN_NULL_SHARE * compute_quadratic_forms(contrasts, bread)
