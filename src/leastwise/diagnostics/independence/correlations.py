"""The pass over all rows that computes the intraclass correlations and the autocorrelation of the residuals."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from leastwise.design.matrix import Matrix
from leastwise.design.recipe import Rows
from leastwise.design.variables import Factor
from leastwise.diagnostics.core.context import DiagnosticContext
from leastwise.diagnostics.core.dependence import (
    Autocorrelation,
    IntraclassCorrelation,
    TimeIndex,
    compute_group_moments,
)
from leastwise.models.sample import build_sample
from leastwise.solvers.group_sums import GroupSums

MAX_ORDERED_ROWS = 2_000_000  # these must be sorted, and so held in memory


@dataclass(frozen=True)
class Correlations:
    """The statistics of one scalar response."""

    intraclass: Mapping[Factor, IntraclassCorrelation]
    modelled: frozenset[Factor]  # the groupings that the fit already allows for
    autocorrelation: Autocorrelation | None
    panel: Factor | None  # the grouping within which time runs
    has_ties: bool
    nested: frozenset[tuple[Factor, Factor]]  # the pairs of groupings in which the first lies within the second

    def are_crossed(self, one: Factor, other: Factor) -> bool:
        return not self.nested & {(one, other), (other, one)}


def compute_correlations(context: DiagnosticContext, *, is_adjusted: bool) -> list[Correlations]:
    """Return the statistics of each response. With `is_adjusted`, omitted terms are first projected out."""
    recipe, responses, modelled_groups = context.tested_dataset.recipe, context.responses, context.modelled_groups
    tested = tuple(group for group in recipe.groups if group not in modelled_groups) or modelled_groups
    groups = tuple(dict.fromkeys([*tested, *modelled_groups]))
    sums, ordered = _sum_residuals(context, groups, is_adjusted)
    tables = {
        group: _GroupTotals(group_sums.compute_totals()[1].toarray().T, groups, len(responses))
        for group, group_sums in zip(groups, sums, strict=True)
    }
    nested = frozenset((one, other) for one in groups for other in groups if tables[one].is_nested_in(other))
    # A random intercept allows for its own groups only; clustered errors also allow for any within them.
    modelled = frozenset(
        inner
        for inner, outer in nested
        if outer in modelled_groups and (not recipe.random_effects or (outer, inner) in nested)
    )
    series = None if ordered is None else TimeIndex.from_order(ordered[0], ordered[1].astype(np.intp))
    return [
        Correlations(
            {group: _compute_intraclass_correlation(group, tables, modelled_groups, k) for group in tested},
            modelled,
            None if series is None or ordered is None else series.compute_autocorrelation(ordered[2 + k]),
            groups[0] if groups else None,
            series is not None and series.has_ties,
            nested,
        )
        for k in range(len(responses))
    ]


def _sum_residuals(
    context: DiagnosticContext, groups: tuple[Factor, ...], is_adjusted: bool
) -> tuple[tuple[GroupSums, ...], np.ndarray | None]:
    """Return each grouping's sums and, with an order, the times, panel codes and residuals: (2 + responses, n)."""
    dataset, predictor, responses = context.tested_dataset, context.fit.linear_predictor, context.responses
    recipe = dataset.recipe
    has_order = recipe.order is not None or context.fit.covariance_spec.is_serial
    trends = [adjusted.fit_trend() for adjusted in context.adjusted_sets] if is_adjusted else None
    sigma = context.fit.statistics.get("sigma") or 1.0

    def sum_block(rows: Rows) -> tuple[tuple[GroupSums, ...], list[np.ndarray]]:
        sample, residuals = build_sample(rows, recipe, predictor, with_leverage=False), []
        for k, response in enumerate(responses):
            sqrt_weights, values = response.compute_pearson(selected := response.select_sample(sample))
            residuals.append((values - sqrt_weights * trends[k](selected) if trends else values) / sigma)
        codes = [group.get_codes(rows.block) for group in groups]
        # The sums of other groupings' codes and of their squares show which groupings lie within which.
        bases = [*residuals, *(codes if len(groups) > 1 else [])]
        squares = np.square(bases)
        powers = Matrix.from_dense(np.vstack([bases, squares, squares[: len(responses)] ** 2]).T, intercept=True)
        series = []
        if has_order and rows.start < MAX_ORDERED_ROWS:
            order = sample.row_numbers if recipe.order is None else sample.numeric_columns[recipe.order]
            panel = codes[0] if codes else 0 * order
            series = [np.vstack([order, panel, residuals])[:, : MAX_ORDERED_ROWS - rows.start]]
        return tuple(GroupSums.from_rows(powers, group_codes) for group_codes in codes), series

    sums, ordered_blocks = dataset.reduce(sum_block, with_indices=has_order)
    return sums, np.hstack(ordered_blocks) if ordered_blocks else None


@dataclass(frozen=True, eq=False)
class _GroupTotals:
    """One grouping's sums, by group: its rows; the residuals and codes; their squares; the residuals' fourth powers."""

    sums: np.ndarray
    groups: tuple[Factor, ...]
    response_count: int

    @property
    def _width(self) -> int:
        return (len(self.sums) - 1 - self.response_count) // 2

    def get_moments(self, response_index: int) -> np.ndarray:
        return self.sums[[0, *(1 + response_index + k * self._width for k in range(3))]]

    def compute_mean_codes(self, other: Factor) -> np.ndarray:
        """Return each group's mean code in another grouping."""
        return self.sums[1 + self.response_count + self.groups.index(other)] / self.sums[0]

    def is_nested_in(self, other: Factor) -> bool:
        if len(self.groups) == 1:
            return True
        squares = self.sums[1 + self._width + self.response_count + self.groups.index(other)] / self.sums[0]
        return bool((squares - self.compute_mean_codes(other) ** 2 <= 0.1 / self.sums[0] + 1e-15 * squares).all())


def _compute_intraclass_correlation(
    group: Factor, tables: Mapping[Factor, _GroupTotals], modelled_groups: tuple[Factor, ...], response_index: int
) -> IntraclassCorrelation:
    """Return the ICC of the rows or, if the fit models groups nested in `group`, of those groups' totals."""
    inner = [
        other
        for other in modelled_groups
        if tables[other].is_nested_in(group) and not tables[group].is_nested_in(other)
    ]
    if not inner:
        return IntraclassCorrelation.from_moments(tables[group].get_moments(response_index))
    table = min((tables[other] for other in inner), key=lambda table: table.sums.shape[1])
    rows, total = table.get_moments(response_index)[:2]
    return IntraclassCorrelation.from_moments(
        compute_group_moments(np.rint(table.compute_mean_codes(group)).astype(np.intp), total / np.sqrt(rows))
    )
