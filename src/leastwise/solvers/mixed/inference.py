"""The sampling error of the variance parameters, and the predicted random effects (BLUPs) with their covariances."""

from dataclasses import dataclass

import numpy as np

from leastwise.solvers.mixed.cholesky import compute_inverse_blocks
from leastwise.solvers.mixed.coordinates import build_coordinates
from leastwise.solvers.mixed.likelihood import MixedEvaluation


@dataclass(frozen=True)
class VarianceParameterErrors:
    """The sampling error of the variance parameters, as independent directions of one standard error each."""

    perturbed_roots: tuple[np.ndarray, ...]  # after one finite-difference step along each direction
    covariance_jacobian: np.ndarray  # (directions + 1, p, p): derivatives of Cov(β); the last is along σ²
    coefficient_jacobian: np.ndarray  # (directions, p): derivatives of β


def compute_sensitivity(point: MixedEvaluation) -> VarianceParameterErrors:
    """Invert the deviance's Hessian. A variance on the boundary has no first-order effect, and is treated as known."""
    with point.problem.layout.limit_blas_threads():
        hessian, jacobian, coefficient_jacobian = (local := build_coordinates(point)).compute_derivatives()
    values, axes = np.linalg.eigh(hessian)
    directions = (axes * np.sqrt(2 / np.maximum(values, 1e-300)))[:, values > 1e-5].T
    # A forward difference depends on an eigenvector's arbitrary sign, so fix the sign deterministically.
    directions[directions @ np.sum(jacobian, (1, 2)) < 0] *= -1
    along_variance = np.sqrt(2 / point.problem.df) * point.covariance
    return VarianceParameterErrors(
        tuple(local.axes @ local.compute_triangle(step) for step in get_finite_difference_step(point) * directions),
        np.concatenate([np.tensordot(directions, jacobian, 1), along_variance[None]]),
        np.dot(directions, coefficient_jacobian),
    )


def get_finite_difference_step(point: MixedEvaluation) -> float:
    """Return the forward-difference step in standard errors: the smallest that rounding error allows."""
    return max(1e-5, point.rounding_error**0.5)


def compute_term_covariances(point: MixedEvaluation) -> tuple[np.ndarray, ...]:
    """Return the covariance matrix of each term's random effects, in the units of its variables."""
    return point.problem.split_terms(point.residual_variance * point.original_root @ point.original_root.T)


def compute_factor_roots(point: MixedEvaluation) -> list[np.ndarray]:
    """Return a root of each grouping factor's Σ on its original columns, shape (k, K)."""
    problem = point.problem
    return [basis @ loading @ point.root for basis, loading in zip(problem.factor_bases, problem.loadings, strict=True)]


def predict_factor_effects(point: MixedEvaluation) -> tuple[np.ndarray, ...]:
    """Return each grouping factor's predicted random effects on its original columns, shape (levels, k)."""
    parts = zip(compute_factor_roots(point), point.spherical_loadings, point.solution[1], strict=True)
    return tuple((root @ (loading @ point.root).T @ u).T for root, loading, u in parts)


def predict_term_effects(point: MixedEvaluation) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each term's predicted effects, shape (levels, k), and their covariance given y and β, (levels, k, k)."""
    blocks, effects = compute_inverse_blocks(point.cholesky, with_fixed=False), []
    for span in point.problem.spans:
        f = next(f for f, loading in enumerate(point.problem.loadings) if loading[:, span].any())
        root = point.original_root[span]
        slopes = root @ (point.spherical_loadings[f] @ point.root).T  # of the regression of the term's effects on u
        covariance = slopes @ blocks[f].transpose(2, 0, 1) @ slopes.T + (root @ root.T - slopes @ slopes.T)
        effects.append(((slopes @ point.solution[1][f]).T, point.residual_variance * covariance))
    return effects
