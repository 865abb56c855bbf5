"""The scores of the slopes beside absorbed effects, with the small-sample corrections that involve the effects."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.matrix import Matrix, concatenate_columns, get_ones
from leastwise.design.recipe import Rows
from leastwise.design.variables import Factor
from leastwise.inference.scores import Scores
from leastwise.models.absorbed.within import get_level_codes, get_slope_columns
from leastwise.solvers.absorbed.equations import EffectEquations
from leastwise.solvers.group_sums import GroupSums

_MAX_APPROXIMATE_LEVERAGE = 0.9

type _BlockScores = tuple[Matrix, np.ndarray, np.ndarray | None]


@dataclass(frozen=True, eq=False)
class SlopeScores:
    """It holds no data, so its methods of `rows` serve as `Scores`, without the intercept's column."""

    scores: Scores  # with the intercept
    bread: np.ndarray  # without it
    factors: tuple[Factor, ...]  # sorted
    equations: EffectEquations

    def compute_scaled(self, scale: float, rows: Rows) -> _BlockScores:
        z, residuals, weights = self.scores(rows)
        return Matrix.from_dense(get_slope_columns(z)), residuals * scale, weights

    def add_leverage(self, power: float, is_frequency: bool, rows: Rows) -> _BlockScores:
        """Return scores for which dividing by (1 - the slopes' leverage) ** `power` accounts for the effects' too."""
        z, residuals, weights = self.compute_scaled(1, rows)
        scale = 1.0 if weights is None else weights / rows.apply_weights(get_ones(len(z))) if is_frequency else weights
        complement = 1 - scale * z.compute_quadratic_forms(self.bread)
        effects = scale * self.equations.compute_variances(get_level_codes(self.factors, rows.block), is_exact=False)
        if not self.equations.is_direct:
            effects = np.minimum(effects, _MAX_APPROXIMATE_LEVERAGE * complement)
        ratios = complement.clip(0) / np.where(complement - effects > 1e-10, complement - effects, np.inf)
        return z, residuals * np.where(complement > 1e-10, ratios, 1) ** power, weights

    def append_indicators(self, with_first: bool, rows: Rows) -> _BlockScores:
        """Append orthonormal columns that span the other factors' effects, and `with_first` the first's too."""
        z, residuals, weights = self.scores(rows)
        codes, totals = get_level_codes(self.factors, rows.block), self.equations.totals[0]
        parts = [get_slope_columns(z), self.equations.build_reduced_rows(codes) @ self.equations.inverse_root]
        if with_first:
            parts.append((codes[0][:, None] == np.arange(len(totals))) / np.sqrt(totals))
        return Matrix.from_dense(concatenate_columns(parts)), residuals, weights

    def adjust_cells(self, dataset: Dataset, pairs: Sequence[tuple[int, Factor]]) -> Scores:
        """Return CR2 scores for each pair of a factor's index and a clustering, as if that factor were alone.

        A cell is the rows of one level in one cluster, and its mean residual is divided by sqrt(1 - leverage). A cell
        of the first factor also has the leverage of the levels that its rows in other clusters link it to.
        """
        adjustments = []
        for index, group in pairs:
            cells, sums = dataset.reduce(partial(self._sum_cells, index, group)).compute_totals()
            residual_sums, totals, linked = sums.dense.T
            variances = self.equations.get_level_variances()[index][cells // len(group.levels)]
            leverages = np.minimum(totals * variances + linked, _MAX_APPROXIMATE_LEVERAGE)
            adjustments.append((index, group, cells, residual_sums / totals * ((1 - leverages) ** -0.5 - 1)))

        def compute_scores(rows: Rows) -> _BlockScores:
            z, residuals, weights = self.compute_scaled(1, rows)
            increments = sum(
                values[np.searchsorted(cells, self._compute_cell_codes(index, group, rows))]
                for index, group, cells, values in adjustments
            )
            return z, residuals + (increments if weights is None else increments * weights), weights

        return compute_scores

    def _compute_cell_codes(self, index: int, group: Factor, rows: Rows) -> np.ndarray:
        return self.factors[index].get_codes(rows.block) * len(group.levels) + group.get_codes(rows.block)

    def _sum_cells(self, index: int, group: Factor, rows: Rows) -> GroupSums:
        _, residuals, weights = self.scores(rows)
        weights, linked = get_ones(len(rows)) if weights is None else weights, np.zeros(len(rows))
        if len(self.factors) > 1 and not index:
            linked = self.equations.compute_linked_variances(get_level_codes(self.factors, rows.block))
        columns = np.column_stack([residuals, weights, weights * linked])
        return GroupSums.from_rows(Matrix.from_dense(columns), self._compute_cell_codes(index, group, rows))
