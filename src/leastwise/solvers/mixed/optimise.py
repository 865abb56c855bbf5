"""Estimate the variance parameters: Fisher scoring first, then a trust-region Newton method."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product

import numpy as np

from leastwise.errors import LeastwiseError, ModelFunction
from leastwise.solvers.mixed.coordinates import LocalCoordinates, build_coordinates
from leastwise.solvers.mixed.likelihood import MixedEvaluation, MixedProblem, evaluate_original_root

_TOLERANCE = 1e-10  # on the predicted deviance decrease; parameters are then within 1e-5 standard errors
_STALL_TOLERANCE = 1e-6  # the predicted decrease that is accepted once Newton's method stalls
_MAX_STEPS = 200
_BOUNDARY_TOLERANCE = 1e-7  # a smaller variance, relative to that of a typical level's mean, is zero


class UnidentifiedVarianceError(LeastwiseError):
    """A term's variances are confounded with each other, with the residual variance or with the fixed effects."""

    def __init__(self, term: int) -> None:
        super().__init__(f"The variances of random term {term + 1} cannot be estimated from these rows.")
        self.term = term


def maximise_likelihood(problem: MixedProblem) -> MixedEvaluation:
    """Return the maximum-likelihood point, verified by its gradient and Hessian."""
    with problem.layout.limit_blas_threads():
        point = _try_evaluate_model(problem, _choose_start(problem))
        if point is None:
            raise _build_exact_fit_error()
        require_identified(local := build_coordinates(point))
        point = _run_newton(_run_scoring(local))
        for root in _generate_restarts(problem):
            if start := _try_evaluate_model(problem, root):
                with suppress(LeastwiseError, np.linalg.LinAlgError):
                    other = _run_newton(_run_scoring(build_coordinates(start)))
                    point = other if other.deviance < point.deviance - 1e-6 else point
        axes, sds = problem.decompose_root(point.root)
        is_zero = sds**2 < _BOUNDARY_TOLERANCE * problem.level_counts / problem.layout.row_count
        return evaluate_original_root(problem, problem.term_basis @ (axes * sds * ~is_zero)) if is_zero.any() else point


def _choose_start(problem: MixedProblem) -> np.ndarray:
    """Return the identity or, for crossed intercepts whose every evaluation is slow, one-way moment estimates."""
    layout = problem.layout
    if layout.is_coupling_dense or any(k > 1 for _, k in layout.shapes):
        return np.eye(len(problem.term_basis))
    (block,), sizes = layout.chain, layout.crossed_gram.diagonal().clip(1e-300)  # type: ignore[union-attr]
    explained = {f: np.sum(layout.crossed_xy[i, -1] ** 2 / sizes[i]) for f, i in layout.get_crossed_indices().items()}
    explained[block.factor] = np.sum(block.rows[0, -1] ** 2 / block.rows[0, 0].clip(1e-300))
    df = max(layout.row_count - problem.level_counts.sum(), 1)
    variance = max(layout.gram[-1, -1] - sum(explained.values()), layout.gram[-1, -1] / 10) / df
    by_term = sum(explained[f] * loading[0] ** 2 for f, loading in enumerate(problem.loadings))
    return np.diag(np.maximum((by_term / variance - problem.level_counts) / layout.row_count, 0.01) ** 0.5)


def _generate_restarts(problem: MixedProblem) -> Iterator[np.ndarray]:
    """Yield other starting values for uncorrelated terms with nearly collinear variables, as in (year || g).

    Such terms cause local optima: either can replace the other, or one can have a very large variance.
    """
    for span, loading in product(problem.spans, problem.loadings):
        if loading[:, span].any() and (min_singular := np.linalg.svd(loading, compute_uv=False)[-1]) < 0.5:
            root = np.eye(len(problem.term_basis))
            root[span] /= min_singular
            yield root


def _try_evaluate_model(problem: MixedProblem, root: np.ndarray) -> MixedEvaluation | None:
    try:
        return evaluate_original_root(problem, problem.term_basis @ root)
    except np.linalg.LinAlgError:
        return None


def _build_exact_fit_error() -> LeastwiseError:
    return LeastwiseError(
        t"The terms and groups fit the response exactly, or so nearly that no residual variance can be estimated. "
        t"If the response is constant within groups, keep one row per group and use {ModelFunction('ols')}."
    )


def _estimate_deviance_error(point: MixedEvaluation) -> float:
    """Return the rounding error of the deviance. Raise if the groups explain the response almost exactly."""
    if point.cancellation[-1] > 1e10:
        raise _build_exact_fit_error()
    return 1e-14 * (point.problem.df * point.cancellation[-1] + abs(point.deviance)) + point.rounding_error


def require_identified(local: LocalCoordinates) -> None:
    """Raise for the first term whose effects have no information, or whose variances depend on earlier ones."""
    problem = local.point.problem
    per_level = local.point.compute_information(np.eye(len(local.axes))) / problem.level_counts
    for term, span in enumerate(problem.spans):
        if np.linalg.eigvalsh(per_level[span, span])[0] < 1e-10:
            raise UnidentifiedVarianceError(term)
    scale = np.sqrt(local.traces.qq.diagonal())
    information = local.traces.qq / np.outer(scale, scale)
    for term, span in enumerate(problem.spans):
        count = np.count_nonzero(problem.entries[0] < span.stop)
        if np.linalg.eigvalsh(information[:count, :count])[0] < 1e-13:
            raise UnidentifiedVarianceError(term)


def _run_scoring(local: LocalCoordinates) -> LocalCoordinates:
    """Run Fisher scoring. It is linear in the variances, so one step can change them by orders of magnitude."""
    problem = local.point.problem
    for _ in range(20):
        q, s, qq, _ = local.traces
        values, axes = np.linalg.eigh(qq - q[:, None] * q / problem.df)
        step = axes @ ((s - q) @ axes / np.maximum(np.abs(values), 1e-8))
        if not (decrease := (s - q) @ step / 2) > 0.1:
            break
        step /= max(1 - q @ step / problem.df, 0.01)  # Σ is relative to σ², which changes too
        change = local.build_symmetric(step) * (1 + np.eye(len(local.axes)))
        covariance, root = local.axes @ (local.triangle**2 + change) @ local.axes.T, np.zeros_like(change)
        for span in problem.spans:
            values, axes = np.linalg.eigh(covariance[span, span])
            root[span, span] = axes * np.sqrt(np.maximum(values, 0))
        trial = _try_evaluate_model(problem, root)
        if trial is None or trial.deviance > local.point.deviance - decrease / 100:
            break
        _estimate_deviance_error(trial)
        local = build_coordinates(trial)
    return local


def _run_newton(local: LocalCoordinates) -> MixedEvaluation:
    """Where the exact Hessian takes differences, use the approximate one for as long as it converges quickly."""
    radius, previous, exact = 0.5, np.inf, len(local.point.problem.loadings) == 1
    for _ in range(_MAX_STEPS):
        point, error = local.point, _estimate_deviance_error(local.point)
        gradient, hessian = local.gradient, local.compute_hessian()
        decrement = _solve_trust_region(gradient, hessian, 0.5)[1]
        exact = exact or decrement > previous / 10
        if exact and decrement >= _TOLERANCE:
            hessian = local.compute_derivatives().hessian
            decrement = _solve_trust_region(gradient, hessian, 0.5)[1]
        if decrement < _TOLERANCE or (exact and previous / 2 < decrement < error + _STALL_TOLERANCE):
            return point
        previous = decrement
        while True:
            step, decrease = _solve_trust_region(gradient, hessian, radius)
            trial = _try_evaluate_model(point.problem, local.axes @ local.compute_triangle(step))
            if trial is not None and trial.deviance < point.deviance - decrease / 10 + error:
                local, radius = build_coordinates(trial), min(2 * radius, 0.5)
                break
            radius = float(np.linalg.norm(step)) / 4 / np.sqrt(len(step))
            if decrease < _TOLERANCE:
                if exact and np.abs(gradient).max() < 1e-4:  # flat: the curvature was rounding error
                    return point
                radius, exact = 0.5, True
                break
    raise LeastwiseError(
        "The mixed model did not converge. Simplify its random terms: drop a slope, or use || to drop correlations."
    )


def _solve_trust_region(gradient: np.ndarray, hessian: np.ndarray, radius: float) -> tuple[np.ndarray, float]:
    """Return the quadratic model's minimiser in a box along the Hessian's eigenvectors, and its decrease."""
    curvature, axes = np.linalg.eigh(hessian)
    slope = axes.T @ gradient
    is_interior = np.abs(slope) < radius * curvature
    step = np.where(is_interior, -slope / np.where(is_interior, curvature, 1), -np.copysign(radius, slope))
    return axes @ step, float(-(slope + curvature * step / 2) @ step)
