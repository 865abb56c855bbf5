"""Smoothing parameters that maximise the restricted likelihood (REML) of a penalised least-squares problem.

The coordinates are such that every penalty is diagonal. One evaluation is then one matrix inversion, and gives the
exact gradient and Hessian for all smoothing parameters at once.

Newton's method runs on u = log(1 + 1 / λ), with each λ in units of its term's information. That is logarithmic for a
term that matters and linear near λ = ∞, so a term that does not reaches its bound in a few steps.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack
lazy import scipy.sparse

from leastwise.errors import LeastwiseError
from leastwise.solvers.additive.shrinkage import evaluate_hyperprior
from leastwise.solvers.line_search import halve_step
from leastwise.solvers.linear.cholesky import invert_upper, multiply_by_transpose

_LOWER_BOUND, _UPPER_BOUND = 1e-5, 30.0  # of u; at the lower one a penalty leaves about 1e-5 degrees of freedom
_MAX_ITERATIONS, _MAX_HALVINGS, _MAX_STEP = 100, 12, 4.0
_MAX_LOCAL_STEP = 1.5
_LOGARITHMIC_UNITS = 1e3
_MIN_CURVATURE = 1e-6
_QUADRATIC_DECREMENT = 1e-5  # a smaller decrease of the criterion needs no line search, and may be lost to rounding
CONVERGED_DECREMENT = 0.01  # a tenth of a standard error, squared
POOLED_DECREMENT = CONVERGED_DECREMENT / 2  # pooled penalties are many and each matters little, so this suffices
_MIN_RELATIVE_RSS = 1e-13  # below it, the residual sum of squares from a Gram matrix is rounding error
_PRIOR_PRECISION = 0.25  # of u, which bounds its variance where the criterion is flat
_MIN_ELIMINATED_SIZE = 200
_MIN_SPARSE_SIZE = 10_000  # penalties times coefficients


@dataclass(frozen=True, eq=False)
class PenalisedSystem:
    """The problem of minimising |y - X b|² + Σ_j λ_j Σ_i penalties[j, i] b_i²."""

    gram: np.ndarray  # X'X, shape (p, p)
    xty: np.ndarray
    yty: float  # used only if `dispersion` is None
    row_count: float
    penalties: np.ndarray  # the non-negative diagonal of each penalty, shape (m, p); they may overlap
    dispersion: float | None = None  # the error variance; None to estimate it
    pools: np.ndarray | None = None  # see `evaluate_hyperprior`

    @cached_property
    def residual_df(self) -> float:
        """The number of rows less the number of unpenalised coefficients."""
        return self.row_count - np.count_nonzero(~self.penalties.any(axis=0))

    @cached_property
    def diagonal_block(self) -> np.ndarray:
        """The mask of the largest penalty's coefficients if their block of `gram` is diagonal, as for a factor."""
        masks = self.penalties > 0
        if len(masks) and (mask := masks[masks.sum(axis=1).argmax()]).sum() >= _MIN_ELIMINATED_SIZE:
            block = self.gram[np.ix_(mask, mask)]
            if np.count_nonzero(block) == np.count_nonzero(block.diagonal()) and not mask.all():
                return mask
        return np.zeros(len(self.xty), bool)


@dataclass(frozen=True, eq=False)
class PenalisedFit:
    """The fit at `u`, with the criterion and its derivatives with respect to `u`."""

    u: np.ndarray
    smoothing: np.ndarray  # each penalty's λ, shape (m,)
    precisions: np.ndarray  # the diagonal of the total penalty S, shape (p,)
    coef: np.ndarray
    inverse: np.ndarray  # of X'X + S
    dispersion: float
    criterion: float  # minus twice the restricted log-likelihood, less a constant
    gradient: np.ndarray
    hessian: np.ndarray
    jacobian: np.ndarray  # of `coef`, shape (m, p)
    decrement: float = np.inf  # the decrease of `criterion` that the gradient predicted for the last Newton step

    @property
    def is_free(self) -> np.ndarray:
        return np.where(self.gradient > 0, self.u > _LOWER_BOUND, self.u < _UPPER_BOUND)

    def compute_smoothing_covariance(self) -> np.ndarray:
        """Return what the uncertainty of the free λ adds to the covariance of `coef` (Kass and Steffey 1989)."""
        curvatures, directions = np.linalg.eigh(self.hessian[np.ix_(self.is_free, self.is_free)] / 2)
        sensitivities = self.jacobian[self.is_free].T @ directions / np.sqrt(curvatures.clip(0) + _PRIOR_PRECISION)
        return sensitivities @ sensitivities.T

    @property
    def converged(self) -> bool:
        return self.decrement < CONVERGED_DECREMENT

    @property
    def edf(self) -> np.ndarray:
        """The effective degrees of freedom of each coefficient, shape (p,)."""
        return (1 - self.inverse.diagonal() * self.precisions).clip(0, 1)


def _invert_positive_definite(matrix: np.ndarray) -> tuple[np.ndarray, float] | None:
    """Return the inverse and the log determinant, overwriting `matrix`. Scaling would not change Cholesky's error."""
    factor, info = lapack.dpotrf(matrix.T, overwrite_a=True)
    if info or not np.isfinite(log_determinant := 2 * float(np.log(factor.diagonal()).sum())):
        return None
    return multiply_by_transpose(invert_upper(factor)), log_determinant


def invert_penalised(system: PenalisedSystem, precisions: np.ndarray) -> tuple[np.ndarray, float] | None:
    """Return the inverse and log determinant of X'X + diag(precisions), or None if it is not positive definite."""
    matrix, eliminated = system.gram.copy(), system.diagonal_block
    np.fill_diagonal(matrix, matrix.diagonal() + precisions)
    if not eliminated.any():
        return _invert_positive_definite(matrix)
    rest, pivots = ~eliminated, matrix.diagonal()[eliminated]
    loadings = np.zeros((len(matrix), rest.sum()))
    loadings[rest], loadings[eliminated] = np.eye(rest.sum()), -matrix[np.ix_(eliminated, rest)] / pivots[:, None]
    if (inversion := _invert_positive_definite(matrix[rest] @ loadings)) is None:  # the Schur complement
        return None
    inverse = loadings @ inversion[0] @ loadings.T
    inverse[eliminated, eliminated] += 1 / pivots
    return inverse, inversion[1] + float(np.log(pivots).sum())


def _multiply_sparse_rows(rows: np.ndarray, symmetric: np.ndarray) -> np.ndarray:
    """Return `rows @ symmetric`, where each row is zero outside the coefficients of one penalty."""
    if rows.size < _MIN_SPARSE_SIZE:
        return rows @ symmetric
    return scipy.sparse.csr_array(rows) @ (symmetric.T if symmetric.flags.f_contiguous else symmetric)


def _evaluate_criterion(system: PenalisedSystem, units: np.ndarray, u: np.ndarray) -> PenalisedFit | None:
    smoothing = units / np.expm1(u)
    scaled = smoothing[:, None] * system.penalties
    precisions = scaled.sum(axis=0)
    if (inversion := invert_penalised(system, precisions)) is None:
        return None
    inverse, log_determinant = inversion
    coef, safe_precisions = inverse @ system.xty, np.where(precisions > 0, precisions, 1)
    coef += inverse @ (system.xty - system.gram @ coef - precisions * coef)
    explained, shares, penalty_gradients = float(coef @ system.xty), scaled / safe_precisions, scaled * coef
    dispersion = system.dispersion or (
        (max(system.yty - explained, 0) + _MIN_RELATIVE_RSS * system.yty) / system.residual_df or 1e-300
    )
    data_term = -explained / dispersion if system.dispersion else system.residual_df * np.log(dispersion)
    # Derivatives with respect to log λ.
    roughness, jacobian = penalty_gradients @ coef / dispersion, -_multiply_sparse_rows(penalty_gradients, inverse)
    gradient = roughness + scaled @ inverse.diagonal() - shares.sum(axis=1)
    hessian = np.diag(gradient) + 2 * jacobian @ penalty_gradients.T / dispersion + shares @ shares.T
    hessian -= _multiply_sparse_rows(scaled, np.square(inverse)) @ scaled.T
    if not system.dispersion:
        hessian -= np.outer(roughness, roughness / system.residual_df)
    if system.pools is not None and (system.pools >= 0).any():
        unit = system.dispersion or system.gram[0, 0] / system.row_count  # the first coefficient is the intercept
        prior, prior_gradient, prior_hessian = evaluate_hyperprior(
            smoothing / unit, system.pools, system.dispersion == 1
        )
        data_term, gradient, hessian = data_term + prior, gradient + prior_gradient, hessian + prior_hessian
    slopes = 1 / np.expm1(-u)  # of log λ with respect to u
    hessian = hessian * np.outer(slopes, slopes) + np.diag(gradient * slopes * (1 + slopes))
    criterion = float(data_term + log_determinant - np.log(safe_precisions).sum())
    derivatives = gradient * slopes, hessian, jacobian * slopes[:, None]
    return PenalisedFit(u, smoothing, precisions, coef, inverse, dispersion, criterion, *derivatives)


def _compute_step(point: PenalisedFit) -> np.ndarray:
    """Return the Newton step for the absolute Hessian. A parameter that the step takes to a bound is held there."""
    step, is_free = np.zeros(len(point.u)), point.is_free
    while is_free.any():
        curvatures, directions = np.linalg.eigh(point.hessian[np.ix_(is_free, is_free)])
        slopes = point.gradient[is_free] @ directions
        floors = np.maximum(np.abs(slopes) / (2 * _MAX_STEP), _MIN_CURVATURE)
        step[is_free] = -directions @ (slopes / np.maximum(np.abs(curvatures), floors))
        is_bound = is_free & (point.u + step < _LOWER_BOUND) & ((point.gradient > 0) | (point.u <= _LOWER_BOUND))
        if not is_bound.any():
            break
        step[is_bound], is_free = _LOWER_BOUND - point.u[is_bound], is_free & ~is_bound
    return step / max(1, np.abs(step).max(initial=0) / _MAX_STEP)


def _search_line(
    system: PenalisedSystem, units: np.ndarray, point: PenalisedFit, step: np.ndarray
) -> PenalisedFit | None:
    slack = _QUADRATIC_DECREMENT if -point.gradient @ step < _QUADRATIC_DECREMENT else 0.0

    def evaluate_fraction(fraction: float) -> PenalisedFit | None:
        u = np.minimum(point.u + fraction * step, _UPPER_BOUND)
        return _evaluate_criterion(system, units, np.where(u < _LOWER_BOUND * (1 + 1e-6), _LOWER_BOUND, u))

    accepted = halve_step(
        evaluate_fraction,
        lambda _, trial: trial is not None and trial.criterion < point.criterion + slack,
        _MAX_HALVINGS,
    )
    return None if accepted is None else accepted[1]


def _compute_information_ratios(system: PenalisedSystem) -> np.ndarray:
    """Return the λ at which each penalty equals each coefficient's information, or 0 if it has no part in it."""
    is_penalised = system.penalties > 0
    return np.where(is_penalised, system.gram.diagonal() / np.where(is_penalised, system.penalties, 1), 0)


def compute_smoothing_units(system: PenalisedSystem, predictor_count: int = 1) -> np.ndarray:
    """Return each λ that halves the least penalised of its coefficients on average over predictors, shape (m,)."""
    ratios = np.mean(np.hsplit(_compute_information_ratios(system), predictor_count), axis=0)
    return ratios.max(axis=1, initial=1e-300)


def _choose_start(system: PenalisedSystem, start: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the unit of each λ, and the first u."""
    ratios, units = _compute_information_ratios(system), compute_smoothing_units(system)
    if start is None:  # which leaves each term about half of its degrees of freedom
        is_informed = ratios > 1e-12 * units[:, None]
        log_sums = np.log(np.where(is_informed, ratios / units[:, None], 1)).sum(axis=1)
        start = units * np.exp(log_sums / is_informed.sum(axis=1).clip(1))
    if system.pools is not None:  # the hyperprior keeps these λ finite, and is convex in log λ
        units = np.where(system.pools >= 0, _LOGARITHMIC_UNITS * units, units)
    u = np.log1p(units / start)
    return units, np.where(u < 2 * _LOWER_BOUND, _LOWER_BOUND, np.minimum(u, _UPPER_BOUND))


def select_smoothing(
    system: PenalisedSystem, start: np.ndarray | None = None, tolerance: float = 1e-13, is_local: bool = False
) -> PenalisedFit:
    """Minimise the REML criterion from the smoothing parameters `start`, to a Newton decrement of `tolerance`.

    If `is_local`, take one short step. That is for a working problem, which approximates its likelihood only nearby:
    a badly predicted row has a huge working residual and almost no weight, and would drive the penalties to zero.
    """
    units, u = _choose_start(system, start)
    while (point := _evaluate_criterion(system, units, u)) is None:
        if u.max(initial=0) < 0.1:
            raise LeastwiseError("The unpenalised terms are too collinear. Remove some, or add shrink=True to s().")
        u = np.maximum(u / 2, _LOWER_BOUND)
    previous_decrement = np.inf
    for _ in range(1 if is_local else _MAX_ITERATIONS):
        step = _compute_step(point)
        decrement = -float(point.gradient @ step)
        if is_local:
            step /= max(1, np.abs(step).max(initial=0) / _MAX_LOCAL_STEP)
        is_at_rounding_limit = previous_decrement <= decrement < _QUADRATIC_DECREMENT
        if decrement <= tolerance or is_at_rounding_limit or not (trial := _search_line(system, units, point, step)):
            break
        point, previous_decrement = trial, decrement
    return replace(point, decrement=decrement)
