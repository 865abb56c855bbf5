"""Maximum likelihood for any family, with or without Firth's penalty; or evidence that no maximum exists."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.recipe import Rows
from leastwise.errors import LeastwiseError, Option
from leastwise.families.categorical import compute_null_loss
from leastwise.families.family import Family
from leastwise.families.links import IDENTITY
from leastwise.solvers.glm.approximation import approach_optimum, fit_sample
from leastwise.solvers.glm.likelihood import FirthLikelihood, Likelihood
from leastwise.solvers.glm.newton import LossEvaluation, invert_hessian, iterate_newton
from leastwise.solvers.glm.null_model import compute_response_mean, fit_offset_intercept, sum_over_responses
from leastwise.solvers.glm.separation import Separation, find_separation
from leastwise.solvers.linear.cholesky import limit_blas_threads
from leastwise.solvers.linear.conditioning import NormalEquations

_SEPARATION_CHECK_ITERATIONS = (8, 12, 18, 27, 40, 60)  # most fits converge before the first
# The information is evaluated within this distance of the maximum. The last step leaves an error of about its square.
_TOLERANCE, _LARGE_PROBLEM_TOLERANCE = 1e-9, 1e-6
_LARGE_PROBLEM_CELLS = 5_000_000  # rows times coefficients


@dataclass(frozen=True, eq=False)
class LikelihoodOptimum:
    coef: np.ndarray  # on the basis
    loss: float  # half the deviance; for a categorical response, the negative log-likelihood
    objective: float  # the loss plus Firth's penalty, if any
    bread: np.ndarray  # the inverse of the expected information, at a dispersion of 1


@dataclass(frozen=True, eq=False)
class Divergence:
    """The iteration did not converge, and separation could not be proved. `direction` is the last iterate."""

    direction: np.ndarray


class NullModel(NamedTuple):
    """The intercept-only model, or eta = 0 for a design with no intercept."""

    coef: np.ndarray
    loss: float


@dataclass(frozen=True, eq=False)
class LikelihoodProblem:
    """The likelihood of `dataset` under `family`, as a function of the coefficients on `system.basis`."""

    dataset: Dataset
    system: NormalEquations
    family: Family
    firth: bool = False

    def __post_init__(self) -> None:
        if self.firth and not self.family.is_binary_logistic:
            raise LeastwiseError(t"{Option('firth', True)} needs a response with two classes and the logit link.")

    @cached_property
    def class_totals(self) -> np.ndarray:
        """The summed row weight of each class of a categorical response, shape (class_count,)."""
        class_count, mean = self.family.predictor_count + 1, self._response_mean
        if class_count == 2 and 1e-6 < mean < 1 - 1e-6:  # otherwise the subtraction loses the rarer class
            return np.array([self._total_weight - self._response_sum, self._response_sum])
        return self.dataset.reduce(lambda rows: np.bincount(rows.y.astype(np.intp), rows.weights, class_count))

    @cached_property
    def null_model(self) -> NullModel:
        """The null model. Raises if the response is outside the family's support or the intercept is infinite."""
        has_closed_form = self.family.is_logistic and not self._has_offset
        eta, loss = self._fit_null_from_totals() if has_closed_form else self._fit_null_from_mean()
        coef = np.zeros((self.family.predictor_count, self.system.basis.rank))
        coef[:, 0] = eta
        return NullModel(coef.ravel(), loss)

    @cached_property
    def column_scales(self) -> np.ndarray:
        """The scale of each coefficient's column: its root mean square, in the natural unit of eta."""
        zz = self.system.gram
        scales = np.sqrt(zz.diagonal() / self._total_weight)
        if self._has_intercept:  # an indicator has scale 1, so that a rare level converges as far as a common one
            scales[np.abs(zz.diagonal() - zz[0]) <= 1e-12 * zz[0]] = 1
        if self.family.link == IDENTITY:  # eta is in the units of y; for other links it is dimensionless
            scales /= np.hypot(np.sqrt(self.system.cross_products.yty / self._total_weight), self.system.y_shift) or 1
        return np.tile(scales, self.family.predictor_count)

    def maximise(self, start: np.ndarray | None = None) -> LikelihoodOptimum | Separation | Divergence:
        """Maximise from any coefficients `start`. The bread inverts the solver's own Hessian: see `update_bread`."""
        tolerance = _LARGE_PROBLEM_TOLERANCE if self._is_large and not self.firth else _TOLERANCE
        with limit_blas_threads(len(self.column_scales)):
            point = self._compute_start() if start is None else self.objective(start, True)
            iterates = iterate_newton(self.objective, point, self.damping_matrix, self.column_scales, tolerance)
            for iteration, iterate in enumerate(iterates):
                point, hessian = iterate.point, iterate.hessian
                if iterate.converged and (inversion := invert_hessian(hessian)):
                    objective = point.loss - iterate.predicted_decrease
                    return LikelihoodOptimum(point.coef + iterate.step, objective, objective, inversion[0])
                if iteration in _SEPARATION_CHECK_ITERATIONS and (separation := self._find_separation(iterate.step)):
                    return separation
            return self._find_separation(point.coef / 1000) or Divergence(point.coef)

    def update_bread(self, optimum: LikelihoodOptimum) -> LikelihoodOptimum | Divergence:
        """Return `optimum` with the inverse of the expected information, and with the loss free of Firth's penalty."""
        if self.family.is_canonical and not self.firth:
            return optimum
        point = self._likelihood(optimum.coef, True, expected=True)
        if (inversion := invert_hessian(point.hessian)) is None:
            return Divergence(optimum.coef)
        return replace(optimum, loss=point.loss if self.firth else optimum.loss, bread=inversion[0])

    @property
    def objective(self) -> Likelihood | FirthLikelihood:
        return FirthLikelihood(self._likelihood) if self.firth else self._likelihood

    @property
    def allows_approximation(self) -> bool:
        """Whether the exact Hessian is a large part of the cost of a large problem, and has a cheap approximation."""
        is_supported = self._has_intercept and self.family.predictor_count == 1 and not self.firth
        return self._is_large and is_supported and self._is_dense and self.dataset.is_in_memory

    @cached_property
    def damping_matrix(self) -> np.ndarray:
        """An upper bound on the Hessian if the family has one, and otherwise the information at the response's mean."""
        if (bound := self.family.curvature_bound) is not None:
            return np.kron(bound, self.system.gram)
        return self.system.gram * self._compute_curvature(self._mean_eta if np.isfinite(self._mean_eta) else 0.0)

    @property
    def _is_dense(self) -> bool:
        return self.system.cross_products.gram.sparse is None

    @property
    def _has_intercept(self) -> bool:
        return self.dataset.recipe.design.intercept

    @property
    def _has_offset(self) -> bool:
        return bool(self.dataset.recipe.offsets)

    @property
    def _is_large(self) -> bool:
        return self.dataset.row_counts.used_count * len(self.column_scales) > _LARGE_PROBLEM_CELLS

    @property
    def _total_weight(self) -> float:
        return self.system.cross_products.gram.total_weight

    @cached_property
    def _response_sum(self) -> float:
        if self._has_offset:  # the cross-products are those of y minus the offset
            return compute_response_mean(self.dataset) * self._total_weight
        return self.system.cross_products.y_sum + self.system.y_shift * self._total_weight

    @property
    def _response_mean(self) -> float:
        return self._response_sum / self._total_weight

    @cached_property
    def _mean_eta(self) -> float:
        """The link of the response's weighted mean. It is not finite if that mean is on or beyond the boundary."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return float(self.family.link.apply(np.array(self._response_mean)))

    @property
    def _likelihood(self) -> Likelihood:
        return Likelihood(self.dataset, self.system.basis, self.family)

    def _compute_curvature(self, eta: float) -> float:
        """Return the IRLS weight at `eta`, which does not depend on y."""
        with np.errstate(all="ignore"):  # the loss at the placeholder y is not used
            (curvature,) = self.family.compute_derivatives(np.array([eta]), np.ones(1)).curvatures
        return float(curvature[0])

    def _fit_null_from_totals(self) -> tuple[np.ndarray, float]:
        """Return the null model's log-odds and loss."""
        totals = self.class_totals
        if not totals.all():  # as when a diagnostic refits without a class's only row
            raise LeastwiseError("A class has no rows, so its odds cannot be estimated. Add rows, or merge it.")
        return np.log(totals[1:] / totals[0]) * self._has_intercept, compute_null_loss(totals, self._has_intercept)

    def _fit_null_from_mean(self) -> tuple[float, float]:
        """Return the null model's eta and loss, in one pass that also validates the response."""
        family, eta = self.family, self._mean_eta if self._has_intercept else 0.0
        label = response.label if (response := self.dataset.recipe.response) else "y"

        def compute_losses(offset: np.ndarray | None, y: np.ndarray) -> np.ndarray:
            if len(invalid := y[~family.is_in_support(y)]):
                raise LeastwiseError(f"{label} has the value {invalid[0]:g}, outside the {family.name} support.")
            with np.errstate(all="ignore"):
                return family.compute_derivatives(np.full(len(y), eta) if offset is None else eta + offset, y).losses

        def reducer(rows: Rows) -> float:
            if rows.offset is None:
                return float(sum_over_responses(partial(compute_losses, None), rows))
            return float(rows.apply_weights(compute_losses(rows.offset, rows.y)).sum())

        loss = self.dataset.reduce(reducer)
        if not np.isfinite(eta):
            raise LeastwiseError(
                f"The mean of {label} is {self._response_mean:g}, where the {family.link.name} link is not finite, "
                "so the intercept cannot be estimated."
            )
        return (
            fit_offset_intercept(self.dataset, family, eta) if self._has_offset and self._has_intercept else (eta, loss)
        )

    def _compute_start(self) -> LossEvaluation:
        """Return the starting point, with its Hessian. That of a large problem is often the optimum already."""
        if self.firth or not (self._is_large and self._is_dense):
            return self._compute_null_start()
        null, metric, likelihood = self.null_model, (self.damping_matrix, self.column_scales), self._likelihood
        objective = partial(likelihood, gram=self.system.gram if self.allows_approximation else None)
        coef = fit_sample(likelihood, null.coef, self._evaluate_null_from_summary(), *metric)
        point = None if coef is None else objective(coef, True)
        if point is None or point.hessian is None or not point.loss < null.loss:
            point = self._compute_null_start()
        if not self.allows_approximation:
            return point
        coef = approach_optimum(objective, point, *metric, _LARGE_PROBLEM_TOLERANCE, self.dataset.row_counts.used_count)
        exact = likelihood(coef, True)
        return exact if exact.loss <= null.loss else self._compute_null_start()

    def _compute_null_start(self) -> LossEvaluation:
        null, system = self.null_model, self.system
        if point := self._evaluate_null_from_summary():
            return point
        if not (self._has_intercept or self.family.is_logistic) and np.isfinite(self._mean_eta):
            # eta = 0 may be far from the data or outside the domain, so try the projection of a constant eta.
            sums, factor = system.basis.transform_sums(system.means * self._total_weight), system.inverse_factor
            point = self.objective(np.dot(factor, np.dot(sums, factor)) * self._mean_eta, True)
            if not null.loss < point.loss:
                return point
        return self.objective(null.coef, True)

    def _evaluate_null_from_summary(self) -> LossEvaluation | None:
        """Return the null model with its derivatives, or None if those need a pass."""
        if not self._has_intercept or self.family.predictor_count > 1 or self.firth or self._has_offset:
            return None
        (coef, loss), system, family = self.null_model, self.system, self.family
        zz, curvature = system.gram, self._compute_curvature(coef[0])
        score_per_residual = curvature / family.link.differentiate(coef[:1])[0]
        gradient = (zz[0] * (system.zty[0] / zz[0, 0]) - system.zty) * score_per_residual
        r_squared = float(np.square(np.dot(gradient, system.inverse_factor)).sum()) / (curvature * zz[0, 0])
        curvature *= family.estimate_curvature_ratio(r_squared)  # saves a step or two
        return LossEvaluation(coef, loss, gradient, zz * curvature)

    def _find_separation(self, step: np.ndarray) -> Separation | None:
        """Return a proof of separation near the direction `step`. Firth's estimate is always finite, so needs none."""
        return None if self.firth else find_separation(self.dataset, self.system.basis, self.family, step)
