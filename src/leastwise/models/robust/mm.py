"""Robust regression by the MM estimator, with a sandwich covariance."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import scipy.linalg

from leastwise.data.threads import single_threaded_blas
from leastwise.design.dataset import Dataset
from leastwise.design.matrix import Gram, Matrix
from leastwise.errors import LeastwiseError
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.spec import ModelSpec
from leastwise.models.robust.errors import fit_error_distribution
from leastwise.models.robust.result import (
    MAX_CORRECTED_LEVERAGE,
    RobustPart,
    Sandwich,
    build_problem,
    create_robust_fit,
    is_asymptotic,
)
from leastwise.notices import Notice
from leastwise.solvers.robust.bisquare import M_TUNING, compute_complements
from leastwise.solvers.robust.mm import MMSolution, solve_mm
from leastwise.solvers.robust.problem import RobustProblem, WeightedRows

_MIN_RELATIVE_CURVATURE = 0.25  # of the Hessian to the working Gram matrix, in any direction; it is about 0.83
_MIN_ROWS_PER_COLUMN = 5


@single_threaded_blas()
def fit_mm_regression(spec: ModelSpec, dataset: Dataset) -> FittedModel:
    problem, system = build_problem(spec, dataset)
    count, rank = round(problem.dataset.effective_count), problem.basis.rank
    solution = solve_mm(problem)
    coef, scale = solution.coef, solution.scale
    radius = M_TUNING * (scale or problem.zero_tolerance)
    gram, deficit, rejected_weight = problem.reduce(partial(_sum_working_weights, coef, radius))
    outlier_share, sandwich, notices = rejected_weight / problem.total_weight, None, list[Notice]()
    if scale:
        sandwich = _build_sandwich(problem, solution, gram.toarray(), deficit.toarray())
    else:
        notices.extend(_list_exact_fit_notices(problem, coef, radius, outlier_share))
    if scale and count < _MIN_ROWS_PER_COLUMN * rank:
        notices.append(Notice("robust_few_rows", {"row_count": count, "column_count": rank}))
    part = RobustPart(fit_error_distribution(problem, coef, problem.zero_tolerance), problem.zero_tolerance)
    statistics = {"sigma": scale, "outlier_share": outlier_share}
    return create_robust_fit(spec, problem, system, coef, sandwich, part, statistics, notices)


def _list_exact_fit_notices(
    problem: RobustProblem, coef: np.ndarray, radius: float, outlier_share: float
) -> Iterator[Notice]:
    """Other hyperplanes also have a scale of zero if the rows on this one leave a direction free.

    A row of leverage 1 among them can be exchanged for an outlier, unless the majority needs its weight.
    """
    yield Notice("robust_exact_fit", {"share": 1 - outlier_share})
    rows, count = problem.selection.rows, problem.dataset.observation_count
    z, is_exact = rows.z.toarray(), np.abs(rows.compute_residuals(coef)) < radius
    leverages, exact_leverages = _compute_leverages(z)[is_exact], _compute_leverages(z[is_exact])
    is_free = (exact_leverages > 1 - 1e-9) & (leverages < 1 - 1e-9)
    spare_weight = ((count - len(coef)) / (2 * count) - outlier_share) * problem.total_weight
    if exact_leverages.sum() > len(coef) - 0.5 and (rows.weights[is_exact][is_free] >= spare_weight).all():
        return
    if len(leverages) <= len(coef):
        raise LeastwiseError(
            "The robust fit is not defined: over half of the total row weight is on fewer distinct rows than there are "
            "coefficients, so every hyperplane through them has a scale of 0. Reduce their weight or their copies."
        )
    yield Notice("robust_not_unique")


def _compute_leverages(z: np.ndarray) -> np.ndarray:
    """Return the unweighted leverages, whose sum is the rank of `z`."""
    vectors = scipy.linalg.orth(z / np.maximum(np.linalg.norm(z, axis=0), 1e-300), rcond=1e-12)
    return np.asarray(np.vecdot(vectors, vectors))


def _build_sandwich(problem: RobustProblem, solution: MMSolution, gram: np.ndarray, deficit: np.ndarray) -> Sandwich:
    try:
        deficits, vectors = scipy.linalg.eigh(deficit, gram)
    except np.linalg.LinAlgError:
        raise LeastwiseError(
            "The rows that the robust fit keeps do not determine every coefficient. Remove terms that few rows "
            "determine, or remove extreme values of the features."
        ) from None
    root = gram @ vectors * np.sqrt(np.maximum(1 - deficits, _MIN_RELATIVE_CURVATURE))
    bread, is_sampling = None if is_asymptotic(problem) else vectors @ vectors.T, problem.metric.has_sampling_weights

    def compute_scores(rows: WeightedRows) -> tuple[Matrix, np.ndarray, np.ndarray]:
        residuals = rows.compute_residuals(solution.coef)
        robustness_weights = compute_complements(residuals, M_TUNING * solution.scale) ** 2
        weights = rows.weights * robustness_weights
        if bread is not None:  # as in HC3, because reweighting shrinks residuals more than least squares does
            leverages = rows.z.compute_quadratic_forms(bread) * (weights if is_sampling else robustness_weights)
            residuals /= np.sqrt(1 - np.minimum(leverages, MAX_CORRECTED_LEVERAGE))
        return rows.z, weights * residuals, weights

    return Sandwich(problem.bind_reducer(compute_scores), gram, root @ root.T, solution.scale**2)


def _sum_working_weights(coef: np.ndarray, radius: float, rows: WeightedRows) -> tuple[Gram, Gram, float]:
    """Return Z'WZ for the robustness weights, its excess over the Hessian, and the row weight that is rejected."""
    complements = compute_complements(rows.compute_residuals(coef), radius)
    weights = rows.weights * complements
    grams = rows.z.compute_gram(weights * complements), rows.z.compute_gram(4 * weights * (1 - complements))
    return *grams, float(np.dot(rows.weights, complements == 0))
