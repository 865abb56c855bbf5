"""The backend for families with additive errors. After one pass, every fold and alpha is solved without the rows."""

from collections.abc import Iterator
from math import isnan
from typing import ClassVar

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.one_hot import OneHotCoding
from leastwise.families.family import Family
from leastwise.models.core.fit_statistics import compute_fit_statistics
from leastwise.models.core.penalty import PenaltySpec
from leastwise.models.penalised.backend import ColumnSummary, FinalSolution, SolvedPath
from leastwise.models.penalised.grid import build_alpha_grid, build_column_penalty
from leastwise.models.penalised.refinement import RefinedSolution, compute_unpenalised_rss, refine_gram_solution
from leastwise.models.penalised.tuning import STAGE_SIZE
from leastwise.notices import Notice
from leastwise.resampling.cross_validation import CrossValidationResult, FoldScore, cross_validate, map_folds
from leastwise.resampling.folds import Folds
from leastwise.resampling.partitions import read_partitions
from leastwise.solvers.penalised.dispatch import solve_path
from leastwise.solvers.penalised.elastic_net import Penalty, SolutionPath
from leastwise.solvers.penalised.problems import CentredProblem, GramProblem, LeastSquaresProblem
from leastwise.solvers.penalised.ridge import compute_effective_df

_MIN_THREADED_COLUMNS = 200
_MAX_R2_LOSS = 0.05  # against the adjusted R² of OLS, before a notice
_MAX_UNSHIFTED_MEAN = 100  # standard deviations


class LeastSquaresBackend:
    """A `PathBackend` whose mean loss is RSS/2n, and whose summed loss is RSS."""

    max_grid_extensions: ClassVar[int] = 6

    def __init__(self, dataset: Dataset, family: Family, spec: PenaltySpec, coding: OneHotCoding, folds: Folds) -> None:
        self._dataset, self._spec, self._coding, self._folds = dataset, spec, coding, folds
        self._partitions = read_partitions(dataset, coding, folds)
        self._problem = self._partitions.build_problem(np.ones(folds.partition_count, bool))
        self._penalty = self._build_penalty(self._problem)
        self._use_threads = len(self._problem.sd) >= _MIN_THREADED_COLUMNS
        self._warm_starts: dict[int, np.ndarray] = {}  # each fold's latest solution

    @staticmethod
    def plan_half_samples(column_count: int) -> tuple[int, int]:
        return (100, 40) if column_count <= 100 else (50, 16) if column_count <= 500 else (20, 10)

    def summarise_columns(self) -> ColumnSummary:
        problem = self._problem
        ones = np.ones(int(problem.intercept))
        return ColumnSummary(
            np.append(ones, problem.mean), np.append(0 * ones, problem.sd), np.append(ones, problem.scale) == 0
        )

    def build_grid_stages(self) -> list[np.ndarray]:
        """On wide data the lasso's smallest alphas dominate the cost, so that grid has several stages."""
        problem = self._problem
        grid = build_alpha_grid(self._penalty, problem.xty, problem.scale, problem.row_count)
        is_expensive = self._spec.l1_ratio > 0 and isinstance(problem, CentredProblem)
        return np.split(grid, range(2 * STAGE_SIZE, len(grid), STAGE_SIZE)) if is_expensive else [grid]

    def cross_validate(self, alphas: np.ndarray) -> CrossValidationResult:
        folds = self._folds

        def score_fold(index: int) -> FoldScore:
            problem = self._partitions.build_problem(folds.train[index])
            coefs = solve_path(problem, self._build_penalty(problem), alphas, self._warm_starts.get(index)).coefs
            self._warm_starts[index] = coefs[-1].copy()
            return self._partitions.score_candidates(folds.test[index], problem.compute_intercepts(coefs), coefs)

        return cross_validate(score_fold, range(len(folds)), folds.scheme, use_threads=self._use_threads)

    def summarise_held_out_error(self, error: float) -> dict[str, float]:
        return {"cv_rmse": float(np.sqrt(error))}

    def solve_path(self, alphas: np.ndarray) -> SolvedPath:
        solutions = solve_path(self._problem, self._penalty, alphas)
        coefs = self._problem.prepend_intercepts(solutions.coefs)[:, None]
        return SolvedPath(
            coefs, solutions.kkt_violations, lambda index: self._build_final_solution(solutions, index, alphas[index])
        )

    def refit_folds(self, alpha: float) -> list[np.ndarray]:
        start = solve_path(self._problem, self._penalty, alpha).coefs[0] if self._spec.l1_ratio else None

        def refit_fold(train: np.ndarray) -> np.ndarray:
            problem = self._partitions.build_problem(train)
            return problem.prepend_intercepts(solve_path(problem, self._penalty, alpha, start).coefs)

        return map_folds(refit_fold, self._folds.train, use_threads=self._use_threads)

    def _build_penalty(self, problem: LeastSquaresProblem) -> Penalty:
        return build_column_penalty(self._spec, problem.sd, 2 * problem.total_weight)

    def _build_final_solution(self, solutions: SolutionPath, index: int, alpha: float) -> FinalSolution:
        problem, penalty, coef = self._problem, self._penalty, solutions.coefs[index]
        if isinstance(problem, GramProblem):
            solution = refine_gram_solution(self._dataset, self._coding, problem, penalty, alpha, coef)
        else:  # a solution computed from the rows needs no refinement
            active, dfs, l2 = np.flatnonzero(coef), solutions.degrees_of_freedom, alpha * penalty.l2
            df = compute_effective_df(problem.columns.take(active), l2[active]) if dfs is None else dfs[index]
            rss = problem.total_weight * float(np.sum(problem.compute_residuals(coef) ** 2))
            solution = RefinedSolution(coef, rss, float(df), True)
        shift = np.zeros(self._coding.full_design.width)
        if problem.intercept:
            needs_shift = (solution.coef != 0) & (np.abs(problem.mean) > _MAX_UNSHIFTED_MEAN * problem.sd)
            shift[1:] = np.where(needs_shift, problem.mean, 0.0)
        coef, statistics = problem.prepend_intercepts(solution.coef[None]), self._compute_statistics(solution)
        notices = tuple(self._generate_notices(solution, statistics, alpha))
        return FinalSolution(coef, shift, np.array([problem.y_centre]), statistics, notices)

    def _compute_statistics(self, solution: RefinedSolution) -> dict[str, float]:
        problem, weight = self._problem, self._problem.total_weight
        tss, (ols_rss, rank) = problem.y_mean_square * weight, compute_unpenalised_rss(problem)
        ols = compute_fit_statistics(self._dataset, min(ols_rss, solution.rss), tss, weight, rank + problem.intercept)
        statistics = compute_fit_statistics(self._dataset, solution.rss, tss, weight, solution.df + problem.intercept)
        return statistics | {"df_model": solution.df, "ols_r2": ols["r2"], "ols_adjusted_r2": ols["adjusted_r2"]}

    def _generate_notices(
        self, solution: RefinedSolution, statistics: dict[str, float], alpha: float
    ) -> Iterator[Notice]:
        problem, r2 = self._problem, float(statistics["r2"])
        if not problem.y_mean_square:
            yield Notice("penalised_constant_response")
        elif statistics["ols_adjusted_r2"] - r2 > _MAX_R2_LOSS:
            values = {"r2": r2, "ols_r2": float(statistics["ols_r2"]), "is_selected": self._spec.selects_alpha}
            yield Notice("penalised_underfit", values)
        if not solution.is_unique or (not alpha and len(solution.coef) >= problem.row_count):
            yield Notice("penalised_not_unique")
        if isnan(solution.df):
            yield Notice("penalised_df_unavailable")
        if not problem.intercept:
            yield Notice("penalised_uncentred_r2")
