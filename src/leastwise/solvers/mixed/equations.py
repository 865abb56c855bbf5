"""A fitted mixed model as plain data, from which tests and intervals are computed on demand."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from leastwise.errors import LeastwiseError
from leastwise.solvers.mixed.cross_products import GroupCrossProducts
from leastwise.solvers.mixed.inference import VarianceParameterErrors, compute_sensitivity
from leastwise.solvers.mixed.likelihood import (
    MixedEvaluation,
    MixedProblem,
    RandomTerm,
    build_mixed_problem,
    evaluate_model,
    evaluate_original_root,
    join_blocks,
)
from leastwise.solvers.mixed.optimise import maximise_likelihood


@contextmanager
def _report_damaged_file() -> Iterator[None]:
    """Report singular equations as a damaged model file. Factoring them on loading, to validate it, could be slow."""
    try:
        yield
    except np.linalg.LinAlgError:
        raise LeastwiseError("The mixed-model equations are singular, so the file is damaged. Fit again.") from None


@dataclass(frozen=True, eq=False)
class SparseEntries:
    """The entries of a sparse matrix, in coordinate format."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray


def list_sparse_entries(sums: GroupCrossProducts) -> tuple[SparseEntries, ...]:
    """Return the entries of each block of `sums.between`."""
    return tuple(SparseEntries(coo.row, coo.col, coo.data) for coo in (block.tocoo() for block in sums.between))


@dataclass(frozen=True, eq=False)
class MixedModelEquations:
    """The fields of `GroupCrossProducts`, the model's random terms, and the estimated variance parameters."""

    row_count: int
    gram: np.ndarray
    within: tuple[np.ndarray, ...]
    between: tuple[SparseEntries, ...]
    terms: tuple[RandomTerm, ...]
    whitening: np.ndarray  # makes the columns of X orthonormal; the solver's β is on those
    reml: bool
    covariance_roots: tuple[np.ndarray, ...]  # in the units of each term's own variables

    @cached_property
    @_report_damaged_file()
    def point(self) -> MixedEvaluation:
        return evaluate_original_root(self._build_problem(self.reml), join_blocks(self.covariance_roots))

    @cached_property
    @_report_damaged_file()
    def sensitivity(self) -> VarianceParameterErrors:
        return compute_sensitivity(self.point)

    @cached_property
    @_report_damaged_file()
    def perturbed_points(self) -> tuple[MixedEvaluation, ...]:
        return tuple(evaluate_model(self.point.problem, root) for root in self.sensitivity.perturbed_roots)

    def compute_covariance_correction(self) -> np.ndarray:
        """Return twice the Kackar-Harville correction to Cov(β): once for estimating Σ, once for plug-in bias."""
        jacobian = self.sensitivity.coefficient_jacobian
        return 2 * jacobian.T @ jacobian

    def compute_ml_deviance(self) -> float:
        """Return −2 log-likelihood at its maximum. A REML fit is refitted by maximum likelihood."""
        return (maximise_likelihood(self._build_problem(reml=False)) if self.reml else self.point).deviance

    def _build_problem(self, reml: bool) -> MixedProblem:
        shapes = combinations([block.shape[0] * block.shape[1] for block in self.within], 2)
        between = (
            sparse.csr_array((b.values, (b.rows, b.columns)), s) for b, s in zip(self.between, shapes, strict=True)
        )
        sums = GroupCrossProducts(self.row_count, self.gram, self.within, tuple(between))
        return build_mixed_problem(sums, self.terms, self.whitening, reml=reml)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def solve_mixed_model(
    sums: GroupCrossProducts, terms: tuple[RandomTerm, ...], whitening: np.ndarray, *, reml: bool
) -> MixedModelEquations:
    """Estimate the variance parameters."""
    between = list_sparse_entries(sums)
    equations = MixedModelEquations(sums.row_count, sums.gram, sums.within, between, terms, whitening, reml, ())
    point = maximise_likelihood(equations._build_problem(reml))
    equations = replace(equations, covariance_roots=point.problem.split_terms(point.original_root))
    vars(equations)["point"] = point  # what the cached property would compute
    return equations
