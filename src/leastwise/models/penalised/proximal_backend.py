"""The backend for any family, by proximal Newton steps. All rows and every fold are solved in shared passes."""

from itertools import batched, chain
from typing import ClassVar

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.one_hot import OneHotCoding
from leastwise.errors import LeastwiseError, Option
from leastwise.families.family import Family
from leastwise.models.core.classes import get_response_factor
from leastwise.models.core.penalty import PenaltySpec
from leastwise.models.penalised.backend import ColumnSummary, FinalSolution, SolvedPath
from leastwise.models.penalised.grid import build_alpha_grid, build_column_penalty
from leastwise.resampling.cross_validation import CrossValidationResult, FoldScore, combine_scores
from leastwise.resampling.folds import Folds
from leastwise.solvers.glm.null_model import compute_offset_shift
from leastwise.solvers.penalised.elastic_net import Penalty
from leastwise.solvers.proximal.cost_model import CostModel
from leastwise.solvers.proximal.partitioned_reader import PartitionedReader, SolverCoroutine
from leastwise.solvers.proximal.path_solver import PathSolver, PenalisedOptimum
from leastwise.solvers.proximal.standardisation import Standardisation

_TOLERANCE, _FOLD_TOLERANCE = 1e-11, 1e-8
_MAX_SEGMENTS = 10
_MAX_CONCURRENT_SOLVERS = 128  # each holds a Hessian
_MAX_HESSIAN_CELLS = 4_000_000  # in one pass over a stream


class ProximalBackend:
    """A `PathBackend` whose loss is half the family's deviance."""

    max_grid_extensions: ClassVar[int] = 0  # under separation the held-out loss would decrease without end

    def __init__(self, dataset: Dataset, family: Family, spec: PenaltySpec, coding: OneHotCoding, folds: Folds) -> None:
        folds.require_affordable_refits(dataset)
        self._dataset, self._family, self._spec, self._folds = dataset, family, spec, folds
        self._intercept, self._all_partitions = coding.full_design.intercept, np.ones(folds.partition_count, bool)
        reader = PartitionedReader(
            dataset,
            coding.build_matrix,
            folds.assign_partitions,
            np.zeros(coding.full_design.width),
            compute_offset_shift(dataset, family),
        )
        self._reader, self._sums = reader.sum_partitions(folds.partition_count, family.predictor_count)
        self._standardisation = self._build_standardisation(self._all_partitions)
        self._cost_model = CostModel(
            dataset.row_counts.used_count,
            coding.full_design.width,
            self._sums.stored_count,
            family.predictor_count,
            dataset.is_in_memory,
        )
        self._solved: dict[bytes, list[PenalisedOptimum]] = {}  # paths on all rows, by their alphas
        if not np.isfinite(self._standardisation.null_intercepts).all():
            raise LeastwiseError(
                f"The mean of the response is {self._standardisation.response_mean[0]:g}, where the "
                f"{family.link.name} link is not finite. Check the response, and the rows that were left out."
            )

    @staticmethod
    def plan_half_samples(column_count: int) -> tuple[int, int]:
        return 40, 20

    def summarise_columns(self) -> ColumnSummary:
        columns = self._standardisation
        return ColumnSummary(columns.mean + self._reader.shift, columns.sd, columns.scale == 0)

    def build_grid_stages(self) -> list[np.ndarray]:
        """Half as many alphas as for least squares, since here each takes passes of its own."""
        columns, first = self._standardisation, int(self._intercept)
        (null,) = self._run([self._build_full_solver().evaluate_null_model()])
        gradient = np.abs(null.gradient).max(axis=0) * columns.scale
        scale = columns.scale * (1 if self._family.is_categorical else columns.typical_curvature**0.5)
        grid = build_alpha_grid(
            self._build_penalty(columns), gradient[first:], scale[first:], self._dataset.row_counts.used_count
        )
        return [np.geomspace(grid[0] * (1 + 1e-9), grid[-1], (len(grid) + 1) // 2)]

    def cross_validate(self, alphas: np.ndarray) -> CrossValidationResult:
        """The same passes also solve the path on all rows, which `solve_path` then returns."""
        splits = self._find_usable_splits()
        if len(splits) < min(len(self._folds), 2):
            raise self._build_unusable_folds_error()
        # Where a pass is expensive, segments of the path run concurrently: more arithmetic, but far fewer passes.
        affordable = _MAX_HESSIAN_CELLS // ((len(splits) + 1) * self._cost_model.coefficient_count**2)
        segment_count = (
            1 if self._dataset.is_in_memory else int(np.clip(affordable, 1, min(_MAX_SEGMENTS, len(alphas))))
        )
        segments = np.array_split(alphas, segment_count)
        solvers = [self._build_full_solver().solve_path(segment) for segment in segments]
        for split in splits:
            solvers += [self._build_solver(*split).solve_path(segment, keep_coefficients=False) for segment in segments]
        optima = list(chain.from_iterable(self._run(solvers)))
        self._solved[alphas.tobytes()] = optima[: len(alphas)]
        losses = np.reshape([optimum.held_out_loss for optimum in optima[len(alphas) :]], (len(splits), -1))
        scores = (
            FoldScore(loss_sums, self._sums.weights[test].sum(), self._sums.row_counts[test].sum())
            for loss_sums, (_, test) in zip(losses, splits, strict=True)
        )
        return combine_scores(scores, self._folds.scheme)

    def summarise_held_out_error(self, error: float) -> dict[str, float]:
        return {"cv_log_loss": error} if self._family.is_categorical else {"cv_mean_deviance": 2 * error}

    def solve_path(self, alphas: np.ndarray) -> SolvedPath:
        optima = self._solved.get(alphas.tobytes()) or self._run([self._build_full_solver().solve_path(alphas)])[0]
        coefs = np.array([self._unshift_coef(optimum) for optimum in optima])
        violations = np.array([optimum.violation for optimum in optima])
        return SolvedPath(coefs, violations, lambda index: self._build_final_solution(optima[index]))

    def refit_folds(self, alpha: float) -> list[np.ndarray]:
        penalty = self._build_penalty(self._standardisation)
        solvers = [self._build_solver(*split, penalty=penalty) for split in self._find_usable_splits()]
        paths = self._run([solver.solve_path(np.array([alpha])) for solver in solvers])
        return [self._unshift_coef(optimum) for (optimum,) in paths]

    def _run[Result](self, solvers: list[SolverCoroutine[Result]]) -> list[Result]:
        batches = batched(solvers, _MAX_CONCURRENT_SOLVERS, strict=False)
        return [*self._reader.run_solvers(self._family, batch) for batch in batches]

    def _build_standardisation(self, partitions: np.ndarray) -> Standardisation:
        return Standardisation.from_sums(self._family, self._sums, partitions, self._reader.shift, self._intercept)

    def _build_penalty(self, columns: Standardisation) -> Penalty:
        return build_column_penalty(self._spec, columns.sd[int(self._intercept) :], columns.total_weight)

    def _build_solver(
        self,
        train: np.ndarray,
        test: np.ndarray | None,
        tolerance: float = _FOLD_TOLERANCE,
        penalty: Penalty | None = None,
    ) -> PathSolver:
        columns, costs = self._build_standardisation(train), self._cost_model
        penalty, unpenalised = penalty or self._build_penalty(columns), np.zeros(int(self._intercept))
        l1 = np.append(unpenalised, penalty.l1) * columns.inverse_scale
        l2 = np.append(unpenalised, penalty.l2) * columns.inverse_scale**2
        return PathSolver(columns, Penalty(l1, l2), train, test, tolerance, costs, costs.choose_sample_stride())

    def _build_full_solver(self) -> PathSolver:
        return self._build_solver(self._all_partitions, None, _TOLERANCE)

    def _find_usable_splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the (train, test) masks of the folds whose null model is finite."""
        return [
            (train, test)
            for train, test in zip(self._folds.train, self._folds.test, strict=True)
            if self._sums.weights[train].any() and np.isfinite(self._build_standardisation(train).null_intercepts).all()
        ]

    def _build_unusable_folds_error(self) -> LeastwiseError:
        if not self._family.is_categorical:
            return LeastwiseError(
                t"Cross-validation needs a mean response in each fold's training rows at which the "
                t"{self._family.link.name} link is finite. Set {Option('alpha')} to a number."
            )
        mean = self._standardisation.response_mean
        rarest = get_response_factor(self._dataset.recipe).levels[
            np.argmin(mean if len(mean) > 1 else [1 - mean[0], mean[0]])
        ]
        return LeastwiseError(
            t"Cross-validation needs every class among each fold's training rows, but {rarest!r} is too rare or "
            t"lies in too few groups or times. Set {Option('alpha')} to a number, or merge the class with another."
        )

    def _unshift_coef(self, optimum: PenalisedOptimum) -> np.ndarray:
        coef = optimum.coef.copy()
        coef[:, 0] -= np.dot(coef, self._reader.shift) + self._reader.offset_shift
        return coef

    def _build_final_solution(self, optimum: PenalisedOptimum) -> FinalSolution:
        counts, columns = self._dataset.row_counts, self._standardisation
        loss, null_loss = float(optimum.mean_loss), float(optimum.null_loss)
        statistics = {
            "n": counts.used_count,
            "n_dropped": counts.dropped_count,
            "deviance": 2 * loss * columns.total_weight,
            "null_deviance": 2 * null_loss * columns.total_weight,
            "pseudo_r2": 1 - loss / null_loss if null_loss else np.nan,
        } | ({"log_loss": loss} if self._family.is_categorical else {})
        return FinalSolution(
            self._unshift_coef(optimum),
            self._reader.shift,
            optimum.coef @ columns.mean - self._reader.offset_shift,
            statistics,
        )
