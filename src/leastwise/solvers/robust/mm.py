"""The MM estimator (Yohai 1987): an S estimate gives the scale and the start of an efficient bisquare M estimate."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from leastwise.design.matrix import Gram
from leastwise.errors import LeastwiseError
from leastwise.solvers.robust.bisquare import M_TUNING, S_TUNING, compute_complements
from leastwise.solvers.robust.fast_s import find_candidates, rank_scales
from leastwise.solvers.robust.problem import RobustProblem, WeightedRows, compute_median, update_inverse_hessian

_MAX_ITERATIONS = 1000
# Tolerances are the root mean square change of the fitted values, over the scale.
_CANDIDATE_TOLERANCE = 1e-3
_S_TOLERANCE = 1e-5  # the scale is stationary at the optimum, so its error is the square of this
_M_TOLERANCE = 1e-9
_SCALE_TOLERANCE = 1e-2  # of the last Newton step in log(scale), before convergence
_MAX_STEP = 0.5  # in radii of the loss; a longer step could reject a whole level and still lower the total

type _Evaluation = tuple[float, float, np.ndarray]


@dataclass(frozen=True, eq=False)
class MMSolution:
    coef: np.ndarray  # on the basis, for the centred response
    scale: float  # zero if more than half of the rows lie on the hyperplane


@dataclass(frozen=True, eq=False)
class _Objective:
    """The mean bisquare loss of the sample or of all rows."""

    rows: RobustProblem | WeightedRows
    problem: RobustProblem
    target: float  # the mean loss that defines the scale

    def evaluate_loss(self, coef: np.ndarray, radius: float) -> _Evaluation:
        """Return the loss, minus its derivative in log(radius), and the mean of z r t²."""
        total = self.problem.total_weight

        def sum_loss(rows: WeightedRows) -> _Evaluation:
            residuals = rows.compute_residuals(coef)
            complements = compute_complements(residuals, radius)
            weights = rows.weights * complements * complements
            cubes = float(np.dot(weights, complements))
            loss, slope = float(rows.weights.sum()) - cubes, 6 * (float(weights.sum()) - cubes)
            return loss / total, slope / total, rows.z.tdot(weights * residuals) / total

        return self.rows.reduce(sum_loss)

    def invert_gram(self, source: RobustProblem | WeightedRows, coef: np.ndarray, radius: float) -> np.ndarray:
        """Return the inverse of the mean of z z' t². It gives the step of IRLS, which always descends."""

        def sum_gram(rows: WeightedRows) -> Gram:
            return rows.z.compute_gram(rows.weights * compute_complements(rows.compute_residuals(coef), radius) ** 2)

        gram = source.reduce(sum_gram).toarray() / self.problem.total_weight
        ridge = np.diag(1e-13 * gram.diagonal() + 1e-200)  # a column may be zero in every row that has a weight
        root = lapack.dtrtri(lapack.dpotrf(gram + ridge)[0])[0]
        return np.asarray(np.dot(root, root.T))

    def limit_step(self, coef: np.ndarray, step: np.ndarray, radius: float) -> np.ndarray:
        """Shorten `step` so that no row of the sample that has a weight moves by more than `_MAX_STEP`."""
        rows = self.problem.sample
        changes = np.abs(rows.z.dot(step)) / (_MAX_STEP * radius)
        if changes.max() <= 1:
            return step
        return np.asarray(step / changes[np.abs(rows.compute_residuals(coef)) < radius].max(initial=1))

    def solve_scale(
        self, coef: np.ndarray, scale: float, tolerance: float, evaluation: _Evaluation | None = None
    ) -> tuple[float, np.ndarray]:
        """Return the S scale, or zero, by safeguarded Newton steps; and the scores before the last of them.

        That step in log(scale) is at most `tolerance`, and leaves an error of its square. `evaluation` is at `scale`.
        """
        low, high, min_scale = 0.0, np.inf, self.problem.zero_tolerance
        for _ in range(_MAX_ITERATIONS):
            loss, slope, scores = evaluation or self.evaluate_loss(coef, S_TUNING * scale)
            if loss <= self.target and scale <= min_scale:
                return 0.0, scores
            evaluation, step = None, min(max((loss - self.target) / max(slope, 1e-100), -3), 3)
            low, high = (scale, high) if step > 0 else (low, scale)
            scale = max(scale * math.exp(step), min_scale)
            if abs(step) <= tolerance:
                break
            scale = scale if low < scale < high else low**0.5 * high**0.5
            if high <= low * (1 + 1e-10):
                break
        return scale, scores

    def minimise_loss(self, coef: np.ndarray, scale: float, tolerance: float, *, is_scale_fixed: bool) -> MMSolution:
        """Descend by BFGS to a stationary point: of the M loss if `is_scale_fixed`, and otherwise of the S scale.

        BFGS starts with a step of IRLS, and restarts if a step fails. The sample's IRLS matrix verifies convergence.
        """
        problem, inverse = self.problem, None
        tolerance = max(tolerance, problem.zero_tolerance / scale / 100)
        if is_scale_fixed:
            max_loss, _, scores = self.evaluate_loss(coef, M_TUNING * scale)
        else:
            max_loss, (scale, scores) = self.target, self.solve_scale(coef, scale, _SCALE_TOLERANCE)
        for _ in range(_MAX_ITERATIONS):
            if not scale:
                return MMSolution(coef, 0.0)
            radius, is_irls = scale * (M_TUNING if is_scale_fixed else S_TUNING), inverse is None
            inverse = self.invert_gram(self.rows, coef, radius) if inverse is None else inverse
            step, threshold = np.dot(inverse, scores), (tolerance * scale) ** 2
            if np.dot(step, scores) <= threshold:
                if is_irls or scores @ self.invert_gram(problem.sample, coef, radius) @ scores <= 2 * threshold:
                    coef = coef + step
                    return MMSolution(coef, scale if is_scale_fixed else self.solve_scale(coef, scale, tolerance)[0])
                inverse = None
                continue
            step = step if is_irls else self.limit_step(coef, step, radius)
            evaluation = loss, _, new_scores = self.evaluate_loss(coef + step, radius)
            if not (is_irls or loss <= max_loss + 1e-13 + problem.zero_tolerance / scale / 100):
                inverse = None
                continue
            if is_irls and (curvature := np.dot(step, scores - new_scores)) > 0:  # IRLS overstates the curvature
                inverse *= np.clip(np.dot(step, scores) / curvature, 1, 4)
            inverse, coef = update_inverse_hessian(inverse, step, scores - new_scores), coef + step
            if is_scale_fixed:
                max_loss, scores = loss, new_scores
            else:  # the loss at the new scale is the target, to within the square of the last correction
                max_loss = self.target + min(10 * (loss - self.target) ** 2, _SCALE_TOLERANCE**2)
                scale, scores = self.solve_scale(coef, scale, _SCALE_TOLERANCE, evaluation)
        raise LeastwiseError("The robust fit did not converge. Remove terms that few rows determine.")


def solve_mm(problem: RobustProblem) -> MMSolution:
    count = problem.dataset.observation_count
    target, sample, min_scale = (count - problem.basis.rank) / (2 * count), problem.sample, problem.zero_tolerance
    on_sample, on_all_rows = _Objective(sample, problem, target), _Objective(problem, problem, target)
    starts = [
        MMSolution(coef, max(float(compute_median(np.abs(sample.compute_residuals(coef)))) / 0.6745, min_scale))
        for coef in find_candidates(problem, target)
    ]
    if len(starts) > 1:
        starts = [on_sample.minimise_loss(s.coef, s.scale, _CANDIDATE_TOLERANCE, is_scale_fixed=False) for s in starts]
    best = starts[rank_scales(np.array([start.scale for start in starts]))[0]]
    best = on_all_rows.minimise_loss(best.coef, best.scale or min_scale, _S_TOLERANCE, is_scale_fixed=False)
    return on_all_rows.minimise_loss(best.coef, best.scale, _M_TOLERANCE, is_scale_fixed=True) if best.scale else best
