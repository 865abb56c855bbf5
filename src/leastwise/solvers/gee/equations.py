"""Solving generalised estimating equations by IRLS, and their sandwich covariance."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np

from leastwise.data.merging import merge_results
from leastwise.data.placeholders import get_display_name
from leastwise.data.threads import map_reduce, split_range
from leastwise.design.dataset import Dataset
from leastwise.design.matrix import Matrix
from leastwise.design.recipe import Rows
from leastwise.errors import LeastwiseError, Option, PythonHint
from leastwise.families.family import Family
from leastwise.solvers.gee.moments import (
    GeeMoments,
    LinearisedSolution,
    compute_moments,
    compute_sandwich,
    solve_linearised,
)
from leastwise.solvers.gee.products import MAX_SCATTER_WIDTH
from leastwise.solvers.glm.newton import LossEvaluation, iterate_newton
from leastwise.solvers.group_sums import sort_by_group
from leastwise.solvers.linear.basis import Basis
from leastwise.solvers.linear.conditioning import NormalEquations

_MAX_DENSE_CELLS = 1 << 23
_CHUNK_CELLS = 1 << 17  # of the groups' matrices, few enough for the CPU cache
_CHUNKS_PER_TASK = 6  # a task reads the rows of these groups, and multiplies those of equal size together
_MAX_ITERATIONS = 100
_STEP_TOLERANCE = 1e-7  # in standard errors
_MAX_RMS_STEP = 1e3  # a larger change in the Pearson residuals means divergence

# Maps the information of some groups, shape (g, p, p), and that of all groups, shape (p, p), to a mergeable result.
type GroupReducer = Callable[[np.ndarray, np.ndarray], Any]
type _SandwichSums = tuple[np.ndarray, list[np.ndarray], Any]


@dataclass(frozen=True, eq=False)
class GeeSolution:
    """The root of the estimating equations. Vectors and matrices are on the basis of the design."""

    coef: np.ndarray
    covariance: np.ndarray  # the cluster-robust sandwich
    undefined_columns: tuple[int, ...]  # whose coefficient depends on one group, so has no standard error
    moments: GeeMoments  # of the last linearisation
    root: LinearisedSolution
    group_summary: Any  # the merged results of the `GroupReducer`


def solve_gee(
    dataset: Dataset,
    system: NormalEquations,
    family: Family,
    corr: str,
    start: np.ndarray,
    reducer: GroupReducer,
    *,
    corrected: bool = True,
) -> GeeSolution:
    """Solve the equations from the coefficients `start`. `corrected` selects Mancl and DeRouen's sandwich."""
    basis = system.basis
    ordered = dataset.sort_by_order() if corr == "ar1" else dataset
    equations = _EstimatingEquations(ordered, basis, system.y_shift, family, corr)
    point = equations.solve(start)
    solution = point.solution
    covariance, directions, group_summary = equations.sum_sandwich(point, reducer, corrected=corrected)
    single_group_directions = np.reshape(directions, (-1, basis.rank))
    # The sandwich is zero in directions that one group determines. Predictions use the model-based variance there.
    missing_covariance = single_group_directions.T @ single_group_directions
    model_variances = basis.compute_variances(np.linalg.inv(solution.information))
    is_undefined = basis.compute_variances(missing_covariance) > 1e-9 * model_variances
    covariance += missing_covariance * (solution.pearson_chi_squared / dataset.row_counts.used_count)
    undefined_columns = tuple(np.flatnonzero(is_undefined).tolist())
    return GeeSolution(
        point.coef + solution.step, covariance, undefined_columns, point.moments, solution, group_summary
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class _GeeEvaluation(LossEvaluation):
    """The negated estimating function as a gradient, and the information as its Hessian. There is no loss."""

    moments: GeeMoments
    solution: LinearisedSolution


@dataclass(frozen=True, eq=False)
class _EstimatingEquations:
    """The equations for a dataset with one grouping. For AR(1), the rows of each group must be in time order."""

    dataset: Dataset
    basis: Basis
    y_shift: float
    family: Family
    corr: str

    def solve(self, start: np.ndarray) -> _GeeEvaluation:
        """Return the last linearisation, whose step reaches the root."""
        with suppress(np.linalg.LinAlgError):  # a singular information matrix is reported as non-convergence
            if self.family.has_additive_errors:  # the equations are linear, so one pass can also serve the sandwich
                return self._linearise_equations(start, by_group=self._batch_size >= self._group_count)
            point = self._linearise_equations(start)
            row_count, gram = self.dataset.row_counts.used_count, point.moments.gram[:-1, :-1]
            pearson_scale = np.sqrt(point.moments.gram[-1, -1] / row_count)
            iterates = iterate_newton(self._linearise_equations, point, None, np.sqrt(gram.diagonal() / row_count))
            for iterate in islice(iterates, _MAX_ITERATIONS):
                step_norm = np.sqrt(iterate.step @ iterate.point.moments.gram[:-1, :-1] @ iterate.step)
                if step_norm < _STEP_TOLERANCE * pearson_scale:
                    return iterate.point
                if not step_norm < _MAX_RMS_STEP * pearson_scale * np.sqrt(row_count):
                    break
        raise LeastwiseError(
            t"The estimating equations did not converge with {Option('corr', self.corr)}: with few groups and a strong "
            t"correlation, they can have no solution. "
            t"Use {Option('corr', 'independence')}: its standard errors are also cluster-robust."
        )

    def sum_sandwich(self, point: _GeeEvaluation, reducer: GroupReducer, *, corrected: bool) -> _SandwichSums:
        """Return the sandwich, the directions that one group determines, and the result of `reducer`."""
        solution, chunk_size = point.solution, max(_CHUNK_CELLS // len(point.moments.gram) ** 2, 8)

        def sum_groups(moments: GeeMoments, step: np.ndarray) -> _SandwichSums:
            """Sum the groups' sandwich terms at the root, which is `step` from the coefficients of `moments`."""

            def sum_chunk(groups: slice) -> _SandwichSums:
                grams = moments.compute_whitened_gram(solution.rho, groups)
                information = np.ascontiguousarray(grams[:, :-1, :-1])
                scores = grams[:, :-1, -1] - np.dot(information.reshape(-1, len(step)), step).reshape(-1, len(step))
                sums = compute_sandwich(scores, information, solution.information, corrected=corrected)
                return *sums, reducer(information, solution.information)

            moments.compute_whitened_gram(solution.rho, slice(1))  # sums any pending rows before the threads need them
            return map_reduce(sum_chunk, split_range(len(moments.group_sizes), chunk_size))

        def sum_batch(batch: slice, row_numbers: np.ndarray | None = None) -> _SandwichSums:
            moments = self._compute_moments(point.coef + solution.step, batch, row_numbers)
            return sum_groups(moments, np.zeros(len(point.coef)))

        if point.moments.products.by_group:
            return sum_groups(point.moments, solution.step)
        if self.dataset.is_in_memory and self._batch_size < self._group_count:
            return map_reduce(lambda batch: sum_batch(*batch), self._index_batches(_CHUNKS_PER_TASK * chunk_size))
        return reduce(merge_results, map(sum_batch, split_range(self._group_count, self._batch_size)))

    @property
    def _batch_size(self) -> int:
        """The number of groups whose matrices one pass may sum."""
        return max(self._max_cells // (self.basis.rank + 1) ** 2, 1)

    @property
    def _group_count(self) -> int:
        return len(self.dataset.recipe.groups[0].levels)

    @property
    def _max_cells(self) -> int:
        """The size limit of one array. It grows with the group count, so that the number of passes does not."""
        return max(_MAX_DENSE_CELLS, self._group_count * (self.basis.rank + 1))

    def _linearise_equations(
        self, coef: np.ndarray, with_hessian: bool = True, *, by_group: bool = False
    ) -> _GeeEvaluation:
        """Evaluate the equations at `coef`, in one pass."""
        moments = self._compute_moments(coef, slice(0, self._group_count) if by_group else None)
        self._validate_time_order(moments)
        solution = solve_linearised(moments)
        gradient, hessian = -solution.score, solution.information
        return _GeeEvaluation(
            coef, np.nan, gradient, hessian, is_hessian_exact=False, moments=moments, solution=solution
        )

    def _index_batches(self, batch_size: int) -> list[tuple[slice, np.ndarray]]:
        """Return each batch of `batch_size` consecutive groups with its row numbers, in the order of the rows."""
        (group,), starts = self.dataset.recipe.groups, range(0, self._group_count, batch_size)
        blocks = self.dataset.reduce(
            lambda rows: ([group.get_codes(rows.block) // batch_size], [rows.block.row_numbers])
        )
        batches, row_numbers = map(np.concatenate, blocks)
        parts = np.split(row_numbers[sort_by_group(batches, len(starts))], np.bincount(batches).cumsum()[:-1])
        return [
            (slice(start, start + batch_size), part) for start, part in zip(starts, parts, strict=False) if len(part)
        ]

    def _compute_moments(
        self, coef: np.ndarray, batch: slice | None, row_numbers: np.ndarray | None = None
    ) -> GeeMoments:
        """Return the moments of each group in `batch`, or the total if it is None. Read only any `row_numbers`."""
        (group,), order = self.dataset.recipe.groups, self.dataset.recipe.order
        basis, y_shift, family, corr = self.basis, self.y_shift, self.family, self.corr
        groups, chunk_size = range(self._group_count)[batch or slice(None)], self._max_cells // (len(coef) + 1)
        is_row_major = bool(batch) and len(coef) >= MAX_SCATTER_WIDTH

        def reducer(rows: Rows) -> Any:
            z, codes = basis.transform_rows(rows.x), group.get_codes(rows.block) - groups.start
            scales, residuals = _compute_working_response(z, rows, y_shift, family, coef)
            times = rows.block.get_numbers(order) if order else rows.block.row_numbers

            def sum_chunk(chunk: slice | np.ndarray) -> GeeMoments:
                a = np.empty((len(codes[chunk]), len(coef) + 1), order="C" if is_row_major else "F")
                z[chunk].write_to(a[:, :-1])
                a[:, -1] = residuals[chunk]
                if scales is not None:
                    with np.errstate(all="ignore"):
                        a[:, :-1] *= scales[chunk, None]
                return compute_moments(a, codes[chunk], len(groups), corr, times[chunk], by_group=bool(batch))

            if len(groups) == len(group.levels) or (is_in_batch := (codes >= 0) & (codes < len(groups))).all():
                return reduce(merge_results, map(sum_chunk, split_range(len(rows), chunk_size)))
            indices = np.flatnonzero(is_in_batch)
            chunks = (indices[start : start + chunk_size] for start in range(0, len(indices), chunk_size))
            return reduce(merge_results, map(sum_chunk, chunks), None)

        if row_numbers is None:
            return self.dataset.reduce(reducer)
        blocks = split_range(len(row_numbers), self.dataset.recipe.block_rows)
        return reduce(merge_results, (reducer(self.dataset.read_rows(row_numbers[block])) for block in blocks))

    def _validate_time_order(self, moments: GeeMoments) -> None:
        if moments.autocorrelation is None or (min_steps := moments.autocorrelation.time_step_ranges[0]).min() > 0:
            return
        (group,), order = self.dataset.recipe.groups, self.dataset.recipe.order
        location = f"Where {get_display_name(group.label)} is {group.levels[np.argmin(min_steps)]!r}"
        if min_steps.min() == 0:
            raise LeastwiseError(
                t"{location}, two rows have the same {order}, so their order for AR(1) is undefined. "
                t"Remove the duplicates, or use {Option('corr', 'exchangeable')}."
            )
        raise LeastwiseError(
            t"{location}, the rows are not in order of {order}. Streamed data cannot be sorted: "
            t"sort the file{PythonHint(', or read it into memory with lw.read')}."
        )


def _compute_working_response(
    z: Matrix, rows: Rows, y_shift: float, family: Family, coef: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray]:
    """Return the square root of each row's IRLS weight, or None if it is 1, and each row's Pearson residual."""
    if family.has_additive_errors:  # shifting both y and the intercept avoids cancellation when y is far from zero
        return None, rows.y_minus_offset - y_shift - z.dot(np.append(coef[0] - y_shift, coef[1:]))
    with np.errstate(all="ignore"):  # overflow gives NaN, which ends the iteration
        _, scores, (curvature,) = family.compute_derivatives(rows.add_offset(z.dot(coef)), rows.y)
        scales = np.sqrt(np.maximum(rows.apply_weights(curvature), 1e-200))
        return scales, rows.apply_weights(scores) / scales
