"""The interface between the path driver and the solvers.

Backends work on `OneHotCoding.full_design`, the design with a column for every level of every factor. Here
"columns" are its columns, including the intercept.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.one_hot import OneHotCoding
from leastwise.families.family import Family
from leastwise.models.core.penalty import PenaltySpec
from leastwise.notices import Notice
from leastwise.resampling.cross_validation import CrossValidationResult
from leastwise.resampling.folds import Folds


@dataclass(frozen=True, eq=False)
class ColumnSummary:
    """Statistics of each column over all rows."""

    mean: np.ndarray
    sd: np.ndarray  # with divisor n
    is_degenerate: np.ndarray  # constant or, without an intercept, all zero


@dataclass(frozen=True, eq=False)
class FinalSolution:
    """The solution at the selected alpha, at full precision."""

    coef: np.ndarray  # shape (predictor_count, columns)
    shift: np.ndarray  # an approximate mean for each column that is far from zero, and 0 for the others
    mean_predictor: np.ndarray  # each linear predictor at the column means
    statistics: dict[str, float]
    notices: tuple[Notice, ...] = ()


@dataclass(frozen=True, eq=False)
class SolvedPath:
    coefs: np.ndarray  # shape (alphas, predictor_count, columns)
    violations: np.ndarray  # the largest KKT violation at each alpha
    finalise: Callable[[int], FinalSolution]  # takes the index of an alpha


class PathBackend(Protocol):
    """Solves a penalised problem on all rows and on each fold. Every sequence of alphas is decreasing."""

    max_grid_extensions: ClassVar[int]  # how often the default grid may be continued downwards

    def __init__(self, dataset: Dataset, family: Family, spec: PenaltySpec, coding: OneHotCoding, folds: Folds) -> None:
        """Make the first pass over the rows."""

    @staticmethod
    def plan_half_samples(column_count: int) -> tuple[int, int]:
        """Return an affordable number of half samples, and the number of partitions to draw them from."""

    def summarise_columns(self) -> ColumnSummary: ...

    def build_grid_stages(self) -> list[np.ndarray]:
        """Return the default grid in consecutive stages. The search may stop after any of them."""

    def cross_validate(self, alphas: np.ndarray) -> CrossValidationResult:
        """Score `alphas`, standardising each fold on its own training rows. A later call continues the path."""

    def summarise_held_out_error(self, error: float) -> dict[str, float]:
        """Return the fit's statistic for a mean held-out loss."""

    def solve_path(self, alphas: np.ndarray) -> SolvedPath:
        """Solve on all rows."""

    def refit_folds(self, alpha: float) -> list[np.ndarray]:
        """Return the coefficients on each fold's training rows, shape (predictor_count, columns).

        The penalty per row is that of all rows, so that half the rows are not penalised twice as much.
        """
