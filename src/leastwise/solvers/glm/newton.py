"""The IRLS loop: damped Newton iteration for an objective that costs one pass over the rows per evaluation."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from leastwise.solvers.linear.cholesky import invert_upper, limit_blas_threads, multiply_by_transpose

_MAX_ITERATIONS, _MAX_STALLED_ITERATIONS = 300, 25
_MIN_PIVOT = 1e-13
_MIN_DAMPING, _MAX_SINGULAR_DAMPING = 1e-14, 1e3
_ARMIJO_FRACTION = 1e-4
_HESSIAN_REUSE_STEP = 0.05  # after a step this small the Hessian has hardly changed
_NEGLIGIBLE_STEP = 1e-6  # a step this small cannot overshoot, and may be only rounding error


@dataclass(frozen=True, eq=False)
class LossEvaluation:
    """An objective and its derivatives at `coef`. The loss is infinite outside the objective's domain."""

    coef: np.ndarray
    loss: float
    gradient: np.ndarray
    hessian: np.ndarray | None
    is_hessian_exact: bool = True  # False for an objective whose Hessian is always an approximation

    def add_quadratic(self, matrix: np.ndarray, slope: np.ndarray | float = 0.0) -> LossEvaluation:
        """Return the evaluation of the objective plus coef' matrix coef / 2 + slope' coef, such as a ridge penalty."""
        product, hessian = np.dot(matrix, self.coef), None if self.hessian is None else self.hessian + matrix
        loss = self.loss + float(np.dot(self.coef, product / 2 + slope))
        return LossEvaluation(self.coef, loss, self.gradient + product + slope, hessian, self.is_hessian_exact)


# (coef, with_hessian) -> evaluation. The Hessian may also be returned unrequested, where it costs little.
type Objective[P: LossEvaluation] = Callable[[np.ndarray, bool], P]


@dataclass(frozen=True, eq=False)
class NewtonIterate[P: LossEvaluation]:
    """The current point and the proposed step. Once `converged`, `point.coef + step` is the minimiser."""

    point: P
    hessian: np.ndarray  # the point's own, or else a secant update of an earlier one
    step: np.ndarray
    is_damped: bool
    converged: bool
    size: float  # of the step, in the measure of the tolerance
    needs_hessian: bool  # whether the evaluation at `point.coef + step` will ask for one

    @property
    def predicted_decrease(self) -> float:
        """The decrease in the loss over an undamped step, by the quadratic model: half the squared Newton decrement."""
        return -float(np.dot(self.point.gradient, self.step)) / 2


def iterate_newton[P: LossEvaluation](
    objective: Objective[P], point: P, damping_matrix: np.ndarray | None, scales: np.ndarray, tolerance: float = 0.0
) -> Iterator[NewtonIterate[P]]:
    """Yield an iterate before each evaluation, until convergence, a stall or the iteration limit.

    Convergence is the first-order optimality condition in the metric of the Hessian: an undamped step from a newly
    computed Hessian is within `tolerance`. That also shows the minimum to be finite, since under separation Newton
    steps do not shrink.

    Args:
        objective: The function to minimise.
        point: The starting point, with its Hessian.
        damping_matrix: A positive definite matrix on the scale of the Hessian, shape (p, p). A multiple is added to
            the Hessian until the loss decreases (Levenberg-Marquardt). Unlike a line search, this also recovers from
            IRLS weights that have underflowed. None accepts every step, for estimating equations that have no loss.
        scales: The typical change in the linear predictor per unit of each coefficient, shape (p,).
        tolerance: The largest relative change in any column's contribution to the linear predictor at convergence.
            A caller with its own stopping rule leaves it at 0.
    """
    if (hessian := point.hessian) is None:
        return
    damping, previous_size, stalled_count = 0.0, np.inf, 0
    for _ in range(_MAX_ITERATIONS):
        step, damping = _compute_damped_step(hessian, point.gradient, scales, damping_matrix, damping)
        if step is None:
            return
        size = float(np.max(np.abs(step) * scales / (1 + np.abs(point.coef) * scales)))
        is_at_rounding_limit = point.is_hessian_exact and previous_size <= size < _NEGLIGIBLE_STEP
        is_hessian_current = point.hessian is not None or not point.is_hessian_exact
        converged = (size <= tolerance or is_at_rounding_limit) and is_hessian_current and not damping
        needs_hessian = _needs_hessian(point, size, previous_size, tolerance)
        yield NewtonIterate(point, hessian, step, damping > 0, converged, size, needs_hessian)
        if converged or stalled_count > _MAX_STALLED_ITERATIONS:
            return
        trial = objective(point.coef + step, needs_hessian)
        if damping_matrix is not None:
            has_stalled = damping and not trial.loss < point.loss - 1e-13 * abs(point.loss)
            stalled_count = stalled_count + 1 if has_stalled else 0
            halving_damping = float(step @ hessian @ step / max(step @ damping_matrix @ step, 1e-300))
            if not _is_acceptable(point, trial, step, size):
                damping = max(4 * damping, halving_damping, _MIN_DAMPING)
                continue
            damping = damping / 10 if damping > halving_damping / 10 and size > _NEGLIGIBLE_STEP else 0.0
        if trial.hessian is None:
            hessian = apply_secant_update(hessian, step, trial.gradient - point.gradient)
        else:
            hessian = trial.hessian
        point, previous_size = trial, size


def compute_loss_change(old: LossEvaluation, new: LossEvaluation) -> float:
    """Return `new.loss - old.loss`. Over a short step the trapezoid rule on the gradients gives more digits."""
    difference = new.loss - old.loss
    trapezoid = float(np.vdot(old.gradient + new.gradient, new.coef - old.coef)) / 2
    return trapezoid if abs(trapezoid - difference) < 1e-10 * abs(old.loss) else difference


def apply_secant_update(hessian: np.ndarray, step: np.ndarray, gradient_change: np.ndarray) -> np.ndarray:
    """Return the damped BFGS update of `hessian`: the curvature along `step` decreases at most tenfold."""
    predicted_change = np.dot(hessian, step)
    observed, predicted = np.dot(gradient_change, step), np.dot(predicted_change, step)
    if not predicted > 0:
        return hessian
    if observed < predicted / 10:
        fraction = 0.9 * predicted / (predicted - observed)
        gradient_change, observed = predicted_change + (gradient_change - predicted_change) * fraction, predicted / 10
    added = np.outer(gradient_change, gradient_change / observed)
    return hessian + added - np.outer(predicted_change, predicted_change / predicted)


def invert_hessian(hessian: np.ndarray | None) -> tuple[np.ndarray, float] | None:
    """Return the inverse and the log determinant, or None if `hessian` is missing or numerically singular."""
    if hessian is None or (factorisation := _factorise_hessian(hessian)) is None:
        return None
    factor, norms = factorisation
    with limit_blas_threads(len(norms)):
        inverse = multiply_by_transpose(invert_upper(factor)) / norms / norms[:, None]
    return inverse, 2 * float(np.log(factor.diagonal() * norms).sum())


def _needs_hessian(point: LossEvaluation, size: float, previous_size: float, tolerance: float) -> bool:
    """Return whether the next evaluation needs a new Hessian: the step is large, slow to shrink or likely the last."""
    predicted_size = size * min(size / previous_size if previous_size < np.inf else size, 1)
    return size > _HESSIAN_REUSE_STEP or (
        point.is_hessian_exact and (size > previous_size / 4 or predicted_size < tolerance)
    )


def _is_acceptable(point: LossEvaluation, trial: LossEvaluation, step: np.ndarray, size: float) -> bool:
    """Return whether `trial` is in the objective's domain and satisfies the Armijo condition."""
    if not np.isfinite(trial.loss):
        return False
    required_change = _ARMIJO_FRACTION * np.dot(point.gradient, step)
    return size <= _NEGLIGIBLE_STEP or compute_loss_change(point, trial) <= required_change


def _compute_damped_step(
    hessian: np.ndarray, gradient: np.ndarray, scales: np.ndarray, damping_matrix: np.ndarray | None, damping: float
) -> tuple[np.ndarray | None, float]:
    """Return the step and its damping, which is increased until the system is solvable. The step is None on failure."""
    if damping_matrix is None:
        return compute_newton_step(hessian, gradient, scales), 0.0
    while (
        step := compute_newton_step(hessian + damping * damping_matrix if damping else hessian, gradient, scales)
    ) is None:
        if (damping := max(100 * damping, _MIN_DAMPING)) > _MAX_SINGULAR_DAMPING:
            break
    return step, damping


def compute_newton_step(hessian: np.ndarray, gradient: np.ndarray, scales: np.ndarray) -> np.ndarray | None:
    """Return the Newton step, or None if `hessian` is singular or so small that the step is meaningless."""
    if (factorisation := _factorise_hessian(hessian)) is None:
        return None
    factor, norms = factorisation
    with np.errstate(over="ignore"):
        step = lapack.dpotrs(factor, -gradient / norms)[0] / norms
        return step if np.abs(step * scales).max() < 1e30 else None


def _factorise_hessian(hessian: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the Cholesky factor of `hessian` scaled to a unit diagonal, and the scales; None if it is singular."""
    if not hessian.diagonal().min() > 1e-280:
        return None
    norms = np.sqrt(hessian.diagonal())
    with limit_blas_threads(len(norms)):
        factor, info = lapack.dpotrf((hessian / norms / norms[:, None]).T, overwrite_a=True)
    return (factor, norms) if not info and factor.diagonal().min() ** 2 > _MIN_PIVOT else None
