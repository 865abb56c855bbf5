"""The held-out loss along a grid of alphas, and the search that decides how far the grid goes."""

from dataclasses import dataclass, replace

import numpy as np

from leastwise.models.penalised.backend import PathBackend
from leastwise.resampling.cross_validation import CrossValidationResult

STAGE_SIZE = 15  # alphas, which on wide data span a factor of two
_EXTENSION_FACTORS = np.geomspace(1, 0.1, 21)[1:]


@dataclass(frozen=True, eq=False)
class ValidationCurve(CrossValidationResult):
    """The cross-validated loss at each alpha: the squared error, or half the deviance."""

    alphas: np.ndarray  # decreasing

    @property
    def alpha_min(self) -> float:
        return float(self.alphas[self.select_candidate("min")])

    @property
    def alpha_1se(self) -> float:
        return float(self.alphas[self.select_candidate("1se")])


def compute_validation_curve(backend: PathBackend, alphas: np.ndarray) -> ValidationCurve:
    result = backend.cross_validate(alphas)
    return ValidationCurve(result.fold_errors, result.fold_weights, result.row_count, result.scheme, alphas)


def search_grid(backend: PathBackend) -> ValidationCurve:
    """Cross-validate the default grid. Stop once it is past the minimum, and extend it while the loss decreases."""
    first_stage, *later_stages = backend.build_grid_stages()
    curve = compute_validation_curve(backend, first_stage)
    for alphas in later_stages:
        if _is_past_minimum(curve):
            return curve
        curve = _extend_curve(backend, curve, alphas)
    for _ in range(backend.max_grid_extensions):
        errors = curve.errors
        if np.argmin(errors) < len(errors) - 1 or not 1e-12 * errors[0] < errors[-1] < 0.99 * errors[-10:][0]:
            break
        curve = _extend_curve(backend, curve, curve.alphas[-1] * _EXTENSION_FACTORS)
    return curve


def _extend_curve(backend: PathBackend, curve: ValidationCurve, alphas: np.ndarray) -> ValidationCurve:
    fold_errors = np.hstack([curve.fold_errors, backend.cross_validate(alphas).fold_errors])
    return replace(curve, alphas=np.append(curve.alphas, alphas), fold_errors=fold_errors)


def _is_past_minimum(curve: ValidationCurve) -> bool:
    """Return whether the best alpha precedes the last stage, and beats the last alpha by two standard errors."""
    best = curve.select_candidate("min")
    increase, standard_error = curve.compare_candidates(-1, best)
    return best < len(curve.alphas) - STAGE_SIZE and increase > 2 * standard_error
