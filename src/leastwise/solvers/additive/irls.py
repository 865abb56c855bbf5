"""Penalised IRLS that selects the smoothing parameters of each step's working least-squares problem."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from leastwise.errors import LeastwiseError
from leastwise.solvers.additive.coordinates import Coordinates
from leastwise.solvers.additive.reml import POOLED_DECREMENT, PenalisedFit, PenalisedSystem, select_smoothing
from leastwise.solvers.glm.likelihood import Likelihood
from leastwise.solvers.glm.newton import LossEvaluation, iterate_newton

_MAX_ITERATIONS = 80
_MAX_SELECTING_ITERATIONS = 40  # selection may cycle, so later iterations keep the smoothing parameters
_LARGE_STEP = 0.05  # after which the working problem will change, so its smoothing parameters need not be exact
_ROUGH_DECREMENT, _EXACT_DECREMENT = 0.05, 1e-13

# From the likelihood, the coefficients on its basis and their effective degrees of freedom: the likelihood with its
# family's shape parameter re-estimated, and the dispersion.
type NuisanceUpdate = Callable[[Likelihood, np.ndarray, float], tuple[Likelihood, float]]


@dataclass(frozen=True, eq=False)
class SmoothedOptimum:
    system: PenalisedSystem  # the last working problem
    optimum: PenalisedFit
    likelihood: Likelihood
    loss: float  # half the deviance, without the penalty


@dataclass(frozen=True, eq=False)
class _PenalisedEvaluation(LossEvaluation):
    unpenalised: LossEvaluation | None = None


@dataclass(frozen=True, eq=False)
class _PenalisedLikelihood:
    """The objective as a function of the coordinates."""

    likelihood: Likelihood
    coordinates: Coordinates
    precisions: np.ndarray

    def evaluate_unpenalised(self, coef: np.ndarray, with_hessian: bool = True) -> LossEvaluation:
        return self.to_coordinates(self.likelihood(self.coordinates.expand(coef), with_hessian), coef)

    def to_coordinates(self, point: LossEvaluation, coef: np.ndarray) -> LossEvaluation:
        hessian = None if point.hessian is None else self.coordinates.project_gram(point.hessian)
        return LossEvaluation(coef, point.loss, self.coordinates.project(point.gradient), hessian)

    def add_penalty(self, point: LossEvaluation) -> _PenalisedEvaluation:
        return _PenalisedEvaluation(**vars(point.add_quadratic(np.diag(self.precisions))), unpenalised=point)

    def __call__(self, coef: np.ndarray, with_hessian: bool) -> _PenalisedEvaluation:
        """With several classes a Hessian is costly and steps often overshoot, so a trial point does not get one."""
        return self.add_penalty(self.evaluate_unpenalised(coef, self.coordinates.predictor_count == 1))


def _take_step(
    objective: _PenalisedLikelihood, point: LossEvaluation, damping: np.ndarray, scales: np.ndarray, tolerance: float
) -> LossEvaluation | None:
    """Return `point` itself if it has converged, or else the next accepted point; None if there is none."""
    start = objective.add_penalty(point)
    iterates = iterate_newton(objective, start, damping + np.diag(objective.precisions), scales, tolerance)
    return next((each.point.unpenalised for each in iterates if each.converged or each.point is not start), None)


def _build_working_system(point: LossEvaluation, coordinates: Coordinates, dispersion: float) -> PenalisedSystem:
    """Return the least-squares problem whose loss is the quadratic approximation at `point`."""
    assert point.hessian is not None
    xty = point.hessian @ point.coef - point.gradient
    return PenalisedSystem(point.hessian, xty, np.nan, np.nan, coordinates.penalties, dispersion, coordinates.pools)


def _update_smoothing(
    system: PenalisedSystem, previous: PenalisedFit | None, iteration: int, is_rough: bool, is_pooled: bool
) -> PenalisedFit | None:
    """Select the smoothing parameters of a working problem. Return None if a later iteration's is degenerate."""
    decrement = _ROUGH_DECREMENT if is_rough else POOLED_DECREMENT if is_pooled else _EXACT_DECREMENT
    try:
        return select_smoothing(
            system,
            previous.smoothing if previous is not None and (iteration > 1 or is_pooled) else None,
            np.inf if iteration >= _MAX_SELECTING_ITERATIONS else decrement,
            is_local=is_pooled and iteration > 0,
        )
    except LeastwiseError:
        if not iteration:
            raise
        return None


def fit_penalised_likelihood(
    likelihood: Likelihood,
    coordinates: Coordinates,
    start: LossEvaluation,
    scales: np.ndarray,
    update_nuisance: NuisanceUpdate,
    tolerance: float,
) -> SmoothedOptimum | np.ndarray:
    """Return the optimum, or the last large step if the coefficients diverge. `start` is on the basis; `scales` is not.

    At the optimum, the smoothing parameters maximise the restricted likelihood of the working problem, and the Newton
    step of the penalised likelihood is within `tolerance`.
    """
    objective = _PenalisedLikelihood(likelihood, coordinates, np.zeros(len(scales)))
    point, optimum, edf = objective.to_coordinates(start, coordinates.recover(start.coef)), None, 1.0
    step = large_step = np.full(len(scales), np.inf)
    if (damping := point.hessian) is None:
        raise LeastwiseError(f"The {likelihood.family.name} likelihood is not finite at the start. Use another link.")
    for iteration in range(_MAX_ITERATIONS):
        likelihood, dispersion = update_nuisance(likelihood, coordinates.expand(point.coef), edf)
        if likelihood is not objective.likelihood or point.hessian is None:
            objective = replace(objective, likelihood=likelihood)
            point = objective.evaluate_unpenalised(point.coef)
        system = _build_working_system(point, coordinates, dispersion)
        is_rough = np.abs(step * scales).max() > _LARGE_STEP
        large_step = step if is_rough else large_step  # a diverging coefficient stops where the link saturates
        if (optimum := _update_smoothing(system, optimum, iteration, is_rough, coordinates.is_pooled)) is None:
            break
        objective, edf = replace(objective, precisions=optimum.precisions), optimum.edf.sum()
        if (next_point := _take_step(objective, point, damping, scales, tolerance)) is None:
            break
        if next_point is point and not is_rough:
            step = optimum.coef - point.coef
            loss = point.loss + float(step @ (point.gradient + point.hessian @ step / 2))
            return SmoothedOptimum(system, optimum, likelihood, loss)
        point, step = next_point, next_point.coef - point.coef
    return large_step
