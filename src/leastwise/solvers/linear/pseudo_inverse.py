"""Generalised inverses of positive semi-definite matrices, which may be singular."""

import numpy as np


def compute_inverse_root(matrix: np.ndarray, min_eigenvalue: float) -> np.ndarray:
    """Return R, shape (p, rank), with R' `matrix` R = I. Eigenvalues up to `min_eigenvalue` count as zero."""
    eigenvalues, vectors = np.linalg.eigh(matrix)
    is_positive = eigenvalues > min_eigenvalue
    return vectors[:, is_positive] / np.sqrt(eigenvalues[is_positive])


def invert_gram(gram: np.ndarray, rtol: float) -> np.ndarray:
    """Return a generalised inverse, shape (p, p). `rtol` applies at a unit diagonal, so the rank ignores units."""
    inverse_norms = np.where(gram.diagonal() > 1e-300, gram.diagonal(), np.inf) ** -0.5
    scales = np.outer(inverse_norms, inverse_norms)
    return np.linalg.pinv(gram * scales, rtol=rtol, hermitian=True) * scales
