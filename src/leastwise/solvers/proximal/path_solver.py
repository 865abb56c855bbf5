"""The elastic net for any family by proximal Newton steps, run until the KKT conditions hold on every column.

Each step solves the elastic net exactly on a quadratic model of the loss, within a working set of columns. Under ridge,
or where many coefficients are non-zero, limited-memory BFGS steps come first, until they cost as much as a Hessian.
"""

from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from leastwise.errors import LeastwiseError, Option
from leastwise.solvers.glm.hessian import reduce_sampled_hessian
from leastwise.solvers.glm.loss_sums import LossRequest
from leastwise.solvers.glm.newton import LossEvaluation, apply_secant_update, compute_loss_change, compute_newton_step
from leastwise.solvers.penalised.elastic_net import Penalty, minimise_elastic_net
from leastwise.solvers.penalised.hessian import InverseHessian, project_onto_row_space
from leastwise.solvers.proximal.cost_model import CostModel
from leastwise.solvers.proximal.kernels import apply_inverse_hessian, compute_min_subgradient, measure_step
from leastwise.solvers.proximal.partitioned_reader import SolverCoroutine
from leastwise.solvers.proximal.standardisation import Standardisation

_LARGE_HESSIAN_SIZE, _MAX_HESSIAN_SIZE = 1000, 2500
_MIN_CANDIDATES = 100
_MAX_NEWTON_STEPS, _MAX_BFGS_STEPS = 300, 20_000
_MAX_SAMPLED_STEPS = 6
_MIN_DAMPING = 1e-14  # relative to the loss
_MIN_RESOLVED_L2 = 1e-7  # relative to the loss; below it the KKT tolerance does not determine collinear coefficients
_HISTORY_SIZE = 10
_MIN_SAMPLED_VIOLATION = 0.03  # nearer to the optimum, the sampling error of a Hessian would slow convergence
_MIN_SAMPLED_CURVATURE = 0.05  # relative to the mean; a smaller diagonal entry shows that the sample missed a column


@dataclass(frozen=True, eq=False, kw_only=True)
class Iterate(LossEvaluation):
    """Standardised coefficients with the gradient of the mean loss. `loss` is the scale of every tolerance."""

    mean_loss: float
    held_out_loss: float


@dataclass(frozen=True, eq=False)
class PenalisedOptimum:
    coef: np.ndarray  # of the shifted columns, shape (predictor_count, columns)
    mean_loss: float
    null_loss: float  # the mean loss with every penalised coefficient at zero
    held_out_loss: float  # summed over the test rows
    violation: float  # the largest KKT violation, per standard deviation, relative to the loss


@dataclass(eq=False)
class BfgsHistory:
    """A ring buffer of steps and of the changes in the loss's gradient, each of shape (`_HISTORY_SIZE`, size)."""

    steps: np.ndarray
    gradient_changes: np.ndarray
    step_count: int = 0

    @property
    def order(self) -> np.ndarray:
        """The rows in use, newest first."""
        return np.arange(self.step_count - 1, max(self.step_count - _HISTORY_SIZE, 0) - 1, -1) % _HISTORY_SIZE

    def add_step(self, old: Iterate, new: Iterate) -> None:
        index = self.step_count % _HISTORY_SIZE
        np.subtract(new.coef.ravel(), old.coef.ravel(), out=self.steps[index])
        np.subtract(new.gradient.ravel(), old.gradient.ravel(), out=self.gradient_changes[index])
        self.step_count += 1


@dataclass(eq=False)
class _Progress:
    """The stopping rule for one alpha."""

    tolerance: float
    newton_step_count: int = 0
    bfgs_step_count: int = 0
    violation: float = np.inf
    previous_violation: float = np.inf  # before the last step, if that was a Newton step
    min_violation: float = np.inf
    stalled_count: float = 0  # of the steps since `min_violation`

    def has_converged(self, violation: float, is_singular: bool) -> bool:
        """Return whether to stop at this KKT violation. Raises if the steps are exhausted or make no progress."""
        self.violation = violation
        if violation < self.min_violation:
            self.min_violation, self.stalled_count = violation, 0
        is_at_rounding_limit = violation <= 1000 * self.tolerance and self.stalled_count > 3
        if violation <= self.tolerance or (is_at_rounding_limit and not is_singular):
            return True
        budget_used = self.newton_step_count / _MAX_NEWTON_STEPS + self.bfgs_step_count / _MAX_BFGS_STEPS
        if budget_used > 1 or self.stalled_count > _MAX_NEWTON_STEPS:
            raise LeastwiseError(
                t"The penalised fit did not converge (the KKT violation is {violation:.1e}). The penalty is too small "
                t"for this response, these columns and any row weights: increase {Option('alpha')}."
            )
        return False

    def add_newton_step(self) -> None:
        self.newton_step_count += 1
        self.stalled_count += 1
        self.previous_violation = self.violation

    def add_bfgs_step(self, is_stuck: bool) -> None:
        """The violation is not monotone under BFGS, so a step counts little toward a stall."""
        self.bfgs_step_count += 1
        self.stalled_count += np.inf if is_stuck else 0.1
        self.previous_violation = np.inf


@dataclass(eq=False)
class PathSolver:
    """Solves for a sequence of alphas with warm starts, reusing its estimate of the Hessian."""

    standardisation: Standardisation
    penalty: Penalty  # on the standardised coefficients of one linear predictor, per unit of alpha
    train: np.ndarray
    test: np.ndarray | None
    tolerance: float
    cost_model: CostModel
    sample_stride: int  # far from the optimum, the Hessian is estimated from one row in this many
    is_bfgs_slow: bool = False  # whether it has failed, or cost more for one alpha than Newton steps would
    is_singular: bool = False  # whether ridge steps need damping; they then stall far from the optimum
    working_set: np.ndarray = field(default_factory=lambda: np.arange(0))
    hessian: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    history: BfgsHistory | None = None

    @cached_property
    def is_ridge(self) -> bool:
        return not self.penalty.l1.any()

    def evaluate_null_model(self) -> SolverCoroutine[Iterate]:
        coef = self.standardisation.build_null_coefficients()
        is_narrow = coef.size <= _MIN_CANDIDATES
        self.working_set = np.arange(coef.shape[1] * is_narrow)
        return (yield from self._evaluate_loss(coef, is_narrow, self.sample_stride))

    def solve_path(self, alphas: np.ndarray, keep_coefficients: bool = True) -> SolverCoroutine[list[PenalisedOptimum]]:
        """Return the optimum for each of the decreasing `alphas`."""
        state = yield from self.evaluate_null_model()
        null_loss, optima, recent, excess_step_count = state.mean_loss, [], list[Iterate](), 0
        for alpha in alphas:
            penalty = Penalty(alpha * self.penalty.l1, alpha * self.penalty.l2)
            if len(recent) == 3 and (guess := self._extrapolate_path(recent, penalty)) is not None:
                # An outdated Hessian is replaced once the extra steps that it causes have cost as much as a new one.
                is_due = self.cost_model.estimate_hessian_cost(len(self.working_set)) <= excess_step_count
                with_hessian = len(self.working_set) > 0 and (is_due or self.cost_model.is_hessian_cheap)
                excess_step_count *= not with_hessian
                trial = yield from self._evaluate_loss(guess, with_hessian)
                state = trial if _is_improvement(state, trial, penalty) else state
            state = yield from self._minimise_objective(state, penalty, progress := _Progress(self.tolerance))
            excess_step_count += max(progress.newton_step_count - 1, 0)
            if keep_coefficients and self.is_ridge:
                state = yield from self._resolve_collinearity(state, penalty)
            recent = [*recent[-2:], state]
            coef = self.standardisation.unstandardise_coef(state.coef) if keep_coefficients else np.empty(0)
            optima.append(PenalisedOptimum(coef, state.mean_loss, null_loss, state.held_out_loss, progress.violation))
        return optima

    def _extrapolate_path(self, recent: list[Iterate], penalty: Penalty) -> np.ndarray | None:
        """Return a warm start from the parabola through the last three optima, corrected by any Newton step."""
        first, second, third = recent
        coef = first.coef + 3 * (third.coef - second.coef)
        if not len(self.working_set):
            return np.where((coef * third.coef > 0) | (penalty.l1 == 0), coef, 0)
        return self._minimise_quadratic(coef, first.gradient + 3 * (third.gradient - second.gradient), penalty)

    def _minimise_objective(self, state: Iterate, penalty: Penalty, progress: _Progress) -> SolverCoroutine[Iterate]:
        damping, is_always_active = 0.0, (penalty.l1 == 0) & (self.standardisation.scale > 0)
        while True:
            subgradient = compute_min_subgradient(state.coef, state.gradient, penalty.l1, penalty.l2)
            largest = float(np.abs(subgradient).max())
            if progress.has_converged(violation := largest / max(state.loss, 1e-300), self.is_singular):
                return state
            is_active = state.coef.any(axis=0) | is_always_active
            if self._prefers_bfgs(int(np.count_nonzero(is_active)), progress.bfgs_step_count):
                trial = yield from self._take_bfgs_step(state, penalty, subgradient)
                progress.add_bfgs_step(is_stuck=trial is None and self.is_bfgs_slow)
                self.is_bfgs_slow |= trial is None
                state, self.working_set = trial or state, self.working_set[:0]
                continue
            if np.abs(subgradient[:, self.working_set]).max(initial=0) < largest:
                self.working_set = self._select_working_set(state, penalty, is_active)
                state = yield from self._evaluate_loss(state.coef, True)
            previous = progress.previous_violation
            is_slow = previous / 10 < violation or (violation > 0.1 and previous == np.inf)
            is_sampled = violation > _MIN_SAMPLED_VIOLATION and progress.newton_step_count < _MAX_SAMPLED_STEPS
            with_hessian, stride = is_slow or self.cost_model.is_hessian_cheap, self.sample_stride if is_sampled else 1
            trial = yield from self._take_newton_step(state, penalty, damping, with_hessian, stride)
            progress.add_newton_step()
            if trial is None:
                self.sample_stride = 1
                damping = 30 * damping or 0.01 * float(np.mean(self.hessian.diagonal()))
            else:
                state, damping = trial, damping / 10 if damping > _MIN_DAMPING * state.loss else 0.0

    def _resolve_collinearity(self, state: Iterate, penalty: Penalty) -> SolverCoroutine[Iterate]:
        """Return the ridge optimum with the least penalty among those that the KKT tolerance cannot distinguish."""
        is_resolved = penalty.l2[penalty.l2 > 0].min(initial=np.inf) > _MIN_RESOLVED_L2 * state.loss
        if is_resolved or state.coef.size > _MAX_HESSIAN_SIZE:
            return state
        width = len(penalty.l2)
        if len(self.working_set) == width and InverseHessian.from_cholesky(self.hessian[:width, :width], penalty.l2):
            return state
        self.working_set = np.arange(width)
        yield from self._evaluate_loss(state.coef, True)  # secant updates have perturbed the Hessian's null space
        if (coef := project_onto_row_space(self.hessian[:width, :width], penalty.l2, state.coef)) is state.coef:
            return state
        trial = yield from self._evaluate_loss(coef, False)
        # Columns that are only nearly collinear change the gradient.
        return trial if np.abs(trial.gradient - state.gradient).max() <= self.tolerance * state.loss else state

    def _prefers_bfgs(self, active_count: int, step_count: int) -> bool:
        """Return whether to take another BFGS step, after `step_count` for this alpha."""
        size = active_count * len(self.standardisation.response_mean)
        is_large = size > _LARGE_HESSIAN_SIZE
        if not (is_large or (self.is_ridge and not len(self.working_set) and not self.cost_model.is_hessian_cheap)):
            return False
        # A large Hessian also takes much memory, and is needed only by a problem that takes many Newton steps.
        self.is_bfgs_slow |= step_count >= self.cost_model.estimate_newton_cost(active_count) * (4 if is_large else 1)
        return size > _MAX_HESSIAN_SIZE or not self.is_bfgs_slow

    def _evaluate_loss(self, coef: np.ndarray, with_hessian: bool, stride: int = 1) -> SolverCoroutine[Iterate]:
        standardisation = self.standardisation
        reduce_hessian = partial(reduce_sampled_hessian, self.working_set, stride) if with_hessian else None
        sums = yield LossRequest(standardisation.unstandardise_coef(coef), reduce_hessian, self.train, self.test)
        if (hessian := sums.hessian) is not None:
            self.hessian = standardisation.transform_hessian(hessian, self.working_set)
            if stride > 1 and self._is_sample_deficient():
                self.sample_stride = 1
                return (yield from self._evaluate_loss(coef, True))
        mean_loss = sums.loss / standardisation.total_weight
        gradient = standardisation.transform_gradient(sums.gradient) / standardisation.total_weight
        # A deviance is a difference of terms as large as the curvature, so its rounding error does not shrink with it.
        offset = 0.0 if standardisation.family.is_categorical else standardisation.typical_curvature
        return Iterate(coef, mean_loss + offset, gradient, None, mean_loss=mean_loss, held_out_loss=sums.held_out_loss)

    def _is_sample_deficient(self) -> bool:
        is_varying = self.standardisation.scale[self.working_set] > 0
        curvatures = self.hessian.diagonal().reshape(-1, len(is_varying))[:, is_varying]
        return bool(curvatures.size and curvatures.min() < _MIN_SAMPLED_CURVATURE * curvatures.mean())

    def _select_working_set(self, state: Iterate, penalty: Penalty, is_active: np.ndarray) -> np.ndarray:
        """Return the active columns, and those closest to entering. Of duplicate columns the first is preferred."""
        excess = (np.abs(state.gradient).max(axis=0) - penalty.l1).astype(np.float32)
        candidates = np.flatnonzero(~is_active & (self.standardisation.scale > 0))
        count = max(_MIN_CANDIDATES // len(state.coef), np.count_nonzero(is_active) // 2, 1)
        return np.union1d(np.flatnonzero(is_active), candidates[np.argsort(-excess[candidates], kind="stable")[:count]])

    def _take_newton_step(
        self, state: Iterate, penalty: Penalty, damping: float, with_hessian: bool, stride: int
    ) -> SolverCoroutine[Iterate | None]:
        """Return the next iterate, or None if the step does not reduce the objective."""
        columns, hessian = self.working_set, self.hessian
        if (coef := self._minimise_quadratic(state.coef, state.gradient, penalty, damping)) is None:
            return None
        trial = yield from self._evaluate_loss(coef, with_hessian, stride)
        if not _is_improvement(state, trial, penalty):
            self.hessian = hessian
            return None
        if not with_hessian:
            step, gradient_change = (coef - state.coef)[:, columns], (trial.gradient - state.gradient)[:, columns]
            self.hessian = apply_secant_update(hessian, step.ravel(), gradient_change.ravel())
        return trial

    def _minimise_quadratic(
        self, coef: np.ndarray, gradient: np.ndarray, penalty: Penalty, damping: float = 0.0
    ) -> np.ndarray | None:
        """Return the minimiser of the penalised quadratic model at `coef`; None if ridge leaves that singular."""
        columns, hessian = self.working_set, self.hessian
        start, gradient = coef[:, columns].ravel(), gradient[:, columns].ravel()
        penalty, result = penalty.take(np.concatenate([columns] * len(coef))), np.zeros(coef.shape)
        if self.is_ridge:  # solving for the step, not its end, loses no digits to a large coefficient
            is_constant = (hessian.diagonal() == 0) & (penalty.l2 == 0)
            damped = hessian + np.diag(penalty.l2 + damping + is_constant)
            step = compute_newton_step(damped, gradient + penalty.l2 * start, np.ones(1))
            self.is_singular = step is None or (self.is_singular and damping > 0)
            if step is None:
                return None
            solution = start + step
        else:
            damped = hessian + damping * np.eye(len(start)) if damping else hessian
            (solution,) = minimise_elastic_net(damped, np.dot(damped, start) - gradient, penalty, np.ones(1), start)
        result[:, columns] = solution.reshape(len(coef), -1)
        return result

    def _take_bfgs_step(
        self, state: Iterate, penalty: Penalty, subgradient: np.ndarray
    ) -> SolverCoroutine[Iterate | None]:
        """Take an orthant-wise step: a coefficient with an l1 penalty stops at zero instead of changing sign."""
        history = self.history = self.history or BfgsHistory(*np.zeros((2, _HISTORY_SIZE, subgradient.size)))
        has_l1 = not self.is_ridge
        free = np.flatnonzero((state.coef != 0) | (subgradient != 0)) if has_l1 else slice(None)
        curvature, diagonal = self.standardisation.typical_curvature, np.full(subgradient.shape[1], np.nan)
        if self.standardisation.intercept:  # its curvature is the mean IRLS weight, which follows a log loss closely
            diagonal[0] = min(state.loss / 2, curvature) if self.standardisation.family.is_categorical else curvature
        l1, l2, diagonal = (
            np.concatenate([row] * len(subgradient))[free] for row in (penalty.l1, penalty.l2, diagonal)
        )
        start, gradient = state.coef.ravel()[free], subgradient.ravel()[free]
        steps, changes = (np.ascontiguousarray(rows[:, free]) for rows in (history.steps, history.gradient_changes))
        step = -apply_inverse_hessian(steps, changes, history.order, gradient, l2, diagonal, curvature)
        for attempt in range(60):
            coef, end = np.zeros(subgradient.shape), start + step
            if has_l1:
                end[(end * np.where(start == 0, -np.sign(gradient), np.sign(start)) <= 0) & (l1 > 0)] = 0
            coef.ravel()[free] = end
            trial = yield from self._evaluate_loss(coef, False)
            if _is_improvement(state, trial, penalty):
                history.add_step(state, trial)
                return trial
            step = -gradient / (curvature + l2) if attempt == 10 else step / 3
        return None


def _is_improvement(old: Iterate, new: Iterate, penalty: Penalty) -> bool:
    """Return whether the objective decreased, to within the rounding error of its gradient."""
    penalty_change, step_norm = measure_step(old.coef, new.coef, penalty.l1, penalty.l2)
    return compute_loss_change(old, new) + penalty_change < 1e-14 * old.loss * step_norm
