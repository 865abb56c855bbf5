"""Maximise the marginal likelihood by BFGS, and verify the optimum with its Hessian."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from leastwise.errors import LeastwiseError
from leastwise.families.family import Family
from leastwise.solvers.glm.newton import apply_secant_update
from leastwise.solvers.line_search import halve_step
from leastwise.solvers.linear.cholesky import invert_upper, limit_blas_threads
from leastwise.solvers.mixed.coordinates import build_coordinates
from leastwise.solvers.mixed.generalised.laplace import evaluate_laplace
from leastwise.solvers.mixed.generalised.problem import GeneralisedProblem, MarginalLoss
from leastwise.solvers.mixed.generalised.quadrature import evaluate_quadrature
from leastwise.solvers.mixed.optimise import require_identified

_POINT_COUNTS = (7, 15, 31, 63, 127, 255)
_QUADRATURE_TOLERANCE = 1e-5  # on the squared shift of the optimum under the next rule, in standard errors
_TOLERANCE = 1e-10  # on the squared Newton step, in standard errors
_STALL_TOLERANCE = 1e-6  # accepted when rounding error prevents a further decrease
_FLAT_CURVATURE = 1e-4  # relative to the working linear model's
_MIN_NEWTON_CURVATURE = 0.02  # likewise; a flatter Hessian would give overlong steps
_MAX_STEPS = 300
_WARM_UP_STEPS, _WARM_UP_TOLERANCE = 3, 1.0
_MAX_SD = 50.0  # on the link scale; beyond it the variance is diverging
_HESSIAN_STEP = 1e-4  # in standard errors
_MAX_GRADIENT_ERROR = 1e-4  # the Hessian is accurate to its root
_DISPERSION_STEP = 1e-4


@dataclass(frozen=True, eq=False)
class MarginalLikelihood:
    """The objective. With `build_family`, the last parameter is a dispersion that the family is built from."""

    problem: GeneralisedProblem
    point_count: int
    build_family: Callable[[float], Family] | None = None
    # The log-likelihood of a perfect fit, from which the loss is measured. It changes with the dispersion.
    compute_saturated: Callable[[Family], float] = lambda _: 0.0

    @property
    def is_hessian_exact(self) -> bool:
        """Whether the Hessian that an evaluation may have is exact."""
        return self.problem.response.family.is_canonical or self.point_count > 1

    def get_problem(self, parameters: np.ndarray) -> GeneralisedProblem:
        if self.build_family is None:
            return self.problem
        return replace(self.problem, response=replace(self.problem.response, family=self.build_family(parameters[-1])))

    def evaluate(self, parameters: np.ndarray, start: MarginalLoss, *, with_hessian: bool = False) -> MarginalLoss:
        """Return the negative log-likelihood, which is infinite where the conditional modes cannot be found."""
        try:
            with np.errstate(all="ignore"):
                value = self._integrate(parameters, start, with_hessian or self.point_count == 1)
                if self.build_family is None:
                    return value
                step = np.append(np.zeros(len(parameters) - 1), _DISPERSION_STEP)
                upper, lower = (self._integrate(parameters + sign * step, value, False).loss for sign in (1, -1))
        except np.linalg.LinAlgError:
            return MarginalLoss(np.inf, np.full(len(parameters), np.nan), start.random_part)
        return value._replace(gradient=np.append(value.gradient, (upper - lower) / (2 * _DISPERSION_STEP)))

    def _integrate(self, parameters: np.ndarray, start: MarginalLoss, with_hessian: bool) -> MarginalLoss:
        problem, parameters = self.get_problem(parameters), parameters[: -1 if self.build_family else None]
        if len(parameters) == problem.x.shape[1] + 1:
            with_hessian &= self.build_family is None
            value = evaluate_quadrature(problem, parameters, start, self.point_count, with_hessian=with_hessian)
        else:
            value = evaluate_laplace(problem, parameters, start.random_part)
        return value._replace(loss=value.loss - self.compute_saturated(problem.response.family))

    def compute_unit_steps(self, parameters: np.ndarray, random_part: np.ndarray) -> np.ndarray:
        """Return as columns uncorrelated steps of one standard error each, by the working linear model's information.

        Hessians are held in these units: with large counts, the information within and between levels differs too much
        for a scale for each parameter. Raise if a variance is not identified.
        """
        problem = self.get_problem(parameters)
        (coef, root), structure = problem.unpack_parameters(parameters), problem.structure
        curvatures = problem.response.compute_derivatives(problem.x @ coef + problem.offset + random_part).curvatures
        point = problem.factorise_working_model(root, curvatures, np.zeros(len(curvatures)), with_fixed=True)
        require_identified(build_coordinates(replace(point, problem=replace(point.problem, reml=True))))
        identity, ridge = np.eye(len(root)), np.empty(len(root))
        # The expected information of a root vanishes at zero, where the observed one has about this size.
        sizes = point.compute_information(identity).diagonal() / structure.level_counts**0.5
        for span in structure.spans:
            ridge[span] = sizes[span].sum() / 4
        traces = point.project_traces(point.build_changes(identity, root))
        factors = [point.cholesky.fixed_block, np.linalg.cholesky(traces.qq / 2 + np.diag(ridge[structure.entries[0]]))]
        factors += [curvatures.clip(max=1).sum() ** 0.5] if self.build_family else []
        return invert_upper(block_diag(*factors).T)

    def compute_hessian(self, parameters: np.ndarray, value: MarginalLoss, units: np.ndarray) -> np.ndarray:
        """Return the Hessian along the columns of `units`, by forward differences if necessary."""
        if value.hessian is not None and self.is_hessian_exact and np.isfinite(value.hessian).all():
            return units.T @ value.hessian @ units
        size = max(_HESSIAN_STEP, value.gradient_error**0.5)
        gradients = np.array([self.evaluate(parameters + step, value).gradient for step in size * units.T])
        hessian = (gradients - value.gradient) @ units / size
        if self.build_family:  # its derivative is itself a difference, so use the analytic ones and a longer step
            hessian[:, -1], size = hessian[-1], 100 * _HESSIAN_STEP
            upper, lower = (self.evaluate(parameters + step * units[:, -1], value).gradient for step in (size, -size))
            hessian[-1, -1] = (upper - lower) @ units[:, -1] / (2 * size)
        return (hessian + hessian.T) / 2


@dataclass(frozen=True, eq=False)
class MarginalOptimum:
    parameters: np.ndarray
    value: MarginalLoss
    covariance: np.ndarray  # of the parameters; zero along directions in which the likelihood is flat
    point_count: int
    is_quadrature_converged: bool = True


def maximise_marginal_likelihood(
    likelihood: MarginalLikelihood, start: np.ndarray, *, refine_quadrature: bool
) -> MarginalOptimum:
    """With `refine_quadrature`, add points until more of them no longer move the optimum."""
    problem, is_converged = likelihood.problem, True
    if refine_quadrature:
        likelihood = replace(likelihood, point_count=_POINT_COUNTS[0])
    with limit_blas_threads(problem.structure.layout.crossed_count + problem.x.shape[1]):
        laplace = replace(likelihood, point_count=1)
        value = laplace.evaluate(start, MarginalLoss(np.nan, start, np.zeros(len(problem.x))))
        if not np.isfinite(value.loss):
            raise _build_convergence_error()
        if value.gradient_error > _MAX_GRADIENT_ERROR:
            raise LeastwiseError(
                "The counts are too large for accurate standard errors. Model their logarithm instead."
            )
        parameters, hessian, units = start, np.eye(len(start)), likelihood.compute_unit_steps(start, value.random_part)
        if likelihood.point_count > 1:  # the cheap approximation takes the long steps
            parameters, value, hessian = _run_bfgs(laplace, parameters, value, hessian, units, is_warm_up=True)
            value = likelihood.evaluate(parameters, value)
        parameters, value, hessian = _run_bfgs(likelihood, parameters, value, hessian, units)
        for point_count in _POINT_COUNTS[1:] if refine_quadrature else ():
            finer = replace(likelihood, point_count=point_count)
            refined = finer.evaluate(parameters, value, with_hessian=True)
            shift = refined.gradient @ units @ np.linalg.solve(hessian, refined.gradient @ units)
            if is_converged := bool(shift < _QUADRATURE_TOLERANCE and abs(refined.loss - value.loss) < 0.01):
                value = value._replace(hessian=refined.hessian)
                break
            likelihood = finer
            parameters, value, hessian = _run_bfgs(likelihood, parameters, refined, hessian, units)
        parameters, value, covariance = _verify_optimum(likelihood, parameters, value, units)
    return MarginalOptimum(parameters, value, covariance, likelihood.point_count, is_converged)


def _run_bfgs(
    likelihood: MarginalLikelihood,
    parameters: np.ndarray,
    value: MarginalLoss,
    hessian: np.ndarray,
    units: np.ndarray,
    *,
    is_warm_up: bool = False,
) -> tuple[np.ndarray, MarginalLoss, np.ndarray]:
    """Return the last iterate with its Hessian approximation. The caller verifies it.

    An evaluation's own Hessian replaces the running one if it is exact or the steps are still long.
    """
    decrement = np.inf
    for _ in range(_WARM_UP_STEPS if is_warm_up else _MAX_STEPS):
        if value.hessian is not None and (likelihood.is_hessian_exact or decrement > 1):
            scaled = units.T @ value.hessian @ units
            if np.isfinite(scaled).all() and np.linalg.eigvalsh(scaled)[0] > _MIN_NEWTON_CURVATURE:
                hessian = scaled
        step = -np.linalg.solve(hessian, value.gradient @ units)
        decrement = -value.gradient @ units @ step
        if decrement < (_WARM_UP_TOLERANCE if is_warm_up else _TOLERANCE):
            break
        if not (found := _search_line(likelihood, parameters, value, units @ step)):
            break
        fraction, trial = found
        hessian = apply_secant_update(hessian, fraction * step, (trial.gradient - value.gradient) @ units)
        parameters, value = parameters + fraction * (units @ step), trial
        if np.abs(likelihood.problem.unpack_parameters(parameters)[1]).max() > _MAX_SD:
            raise _build_convergence_error()
    return parameters, value, hessian


def _search_line(
    likelihood: MarginalLikelihood, parameters: np.ndarray, value: MarginalLoss, step: np.ndarray
) -> tuple[float, MarginalLoss] | None:
    """Return the fraction of `step` that decreases the loss, and the value there; None if there is none."""
    rank = likelihood.problem.x.shape[1]
    limits = np.maximum(np.abs(parameters[rank:]), 0.5)  # a standard deviation at most doubles
    step = step / (divisor := max(1, (np.abs(step[rank:]) / limits).max()))
    slope, rounding_error = value.gradient @ step, 1e-12 * (abs(value.loss) + len(value.random_part))

    def is_acceptable(fraction: float, trial: MarginalLoss) -> bool:
        max_loss = value.loss + 1e-4 * fraction * slope + rounding_error
        return bool(trial.loss < max_loss and np.isfinite(trial.gradient).all())

    # Halve until both the predicted decrease and the step are negligible.
    max_trials = 2 + int(np.log2(np.nanmax([1, -slope / _TOLERANCE, np.abs(step).max() / 1e-3]).clip(max=1e15)))
    found = halve_step(
        lambda fraction: likelihood.evaluate(parameters + fraction * step, value), is_acceptable, max_trials
    )
    return found and (found[0] / divisor, found[1])


def _verify_optimum(
    likelihood: MarginalLikelihood, parameters: np.ndarray, value: MarginalLoss, units: np.ndarray
) -> tuple[np.ndarray, MarginalLoss, np.ndarray]:
    """Return a point with a zero gradient and no negative curvature, and the inverse of its Hessian."""
    for _ in range(10):
        hessian = likelihood.compute_hessian(parameters, value, units)
        if not np.isfinite(hessian).all():
            break
        curvatures, axes = np.linalg.eigh(hessian)
        directions = units @ axes
        slopes, magnitudes = value.gradient @ directions, np.maximum(np.abs(curvatures), _FLAT_CURVATURE / 100)
        is_saddle = curvatures[0] < -10 * _FLAT_CURVATURE
        if not is_saddle and slopes @ (slopes / magnitudes) < _STALL_TOLERANCE:
            is_curved = curvatures > _FLAT_CURVATURE / 100
            return parameters, value, directions[:, is_curved] / curvatures[is_curved] @ directions[:, is_curved].T
        step = -np.copysign(0.5, slopes[0]) * directions[:, 0] if is_saddle else -directions @ (slopes / magnitudes)
        if found := _search_line(likelihood, parameters, value, step):
            parameters, value = parameters + found[0] * step, found[1]
        parameters, value, _ = _run_bfgs(likelihood, parameters, value, (axes * magnitudes) @ axes.T, units)
    raise _build_convergence_error()


def _build_convergence_error() -> LeastwiseError:
    return LeastwiseError(
        "The mixed model did not converge. Its variance is infinite if the response hardly varies within groups; "
        "otherwise simplify its random terms: drop a slope, or use || to drop correlations."
    )
