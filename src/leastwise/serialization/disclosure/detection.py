"""Everything that a fit's model file would disclose. A loaded fit is judged by what it stores."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.design.dataset import Dataset
from leastwise.design.matrix import MatrixLayout
from leastwise.design.recipe import Rows
from leastwise.design.scans import Reducer, Scan, run_scan
from leastwise.design.statistics import ColumnStatistics, compute_column_statistics
from leastwise.design.terms import Design, Term
from leastwise.design.variables import NumericVariable
from leastwise.models.core.fit import FittedModel
from leastwise.serialization.disclosure.cells import (
    CellTotals,
    Crossing,
    count_cell_coefficients,
    find_cell_disclosures,
    get_stored_cell_totals,
)
from leastwise.serialization.disclosure.groups import (
    GroupLeverageTest,
    build_group_leverage_tests,
    find_group_labels,
    find_small_groups,
)
from leastwise.serialization.disclosure.leverage import MAX_LEVERAGE, UNIT_LEVERAGE, LeverageRow, LeverageTest
from leastwise.serialization.disclosure.record import Disclosure
lazy from leastwise.models.penalised.fit import PenaltyPart
lazy from leastwise.serialization.disclosure.absorbed import find_effect_disclosures

_MAX_R2 = 1 - 1e-8  # above it, a wide fit reproduces each response to four digits of its SD
_SAFE_LEVERAGE = 0.99
_MIN_RELATIVE_SIZE = 0.05  # of a column's part in a direction, for the column to count as involved


@dataclass(frozen=True, eq=False)
class _DesignStatistics:
    """The mergeable statistics of the design columns."""

    layout: MatrixLayout
    dense_columns: ColumnStatistics
    sparse_columns: ColumnStatistics | None
    leverage: tuple[float, list[LeverageRow]]

    @staticmethod
    def from_rows(test: LeverageTest | None, rows: Rows) -> _DesignStatistics:
        sparse_columns = None if rows.x.sparse is None else compute_column_statistics(rows.x.sparse)
        leverage = (0.0, []) if test is None else test.scan_rows(rows)
        return _DesignStatistics(rows.x.layout, compute_column_statistics(rows.x.dense), sparse_columns, leverage)


def find_disclosures(fit: FittedModel) -> list[Disclosure]:
    return run_scan(fit.dataset, scan_disclosures(fit))


def scan_disclosures(fit: FittedModel) -> Scan[list[Disclosure]]:
    """Return every disclosure. It takes one pass over the rows, and another if the fit holds no inverse of X'WX."""
    in_design = _inspect_stored(fit) if fit.dataset is None else (yield from _inspect_rows(fit, fit.dataset))
    in_design += find_effect_disclosures(fit) if fit.recipe.absorbed else ()
    return list(dict.fromkeys([*find_group_labels(fit), *_inspect_size(fit), *find_small_groups(fit), *in_design]))


def _inspect_size(fit: FittedModel) -> Iterator[Disclosure]:
    row_count = fit.statistics["n"]
    if row_count <= 2:
        yield Disclosure("row_count")
    elif np.count_nonzero(fit.estimate.coef) >= row_count and fit.statistics.get("r2", 0) > _MAX_R2:
        yield Disclosure("interpolation")
    curve = fit.require_part(PenaltyPart).curve if fit.spec.penalty else None
    if curve is not None and len(curve.fold_weights) == curve.row_count:
        yield Disclosure("folds")


def _inspect_stored(fit: FittedModel) -> list[Disclosure]:
    design, summary, is_used = fit.recipe.design, fit.training_summary, _find_used_columns(fit)
    cells = get_stored_cell_totals(fit).items()
    disclosures = [cell for crossing, totals in cells for cell in find_cell_disclosures(fit, crossing, totals, 1)]
    for term, span in zip(design.terms, design.spans, strict=True):
        if term.raw_column and is_used[span.start] and _is_constant_except_one(summary.features[term.raw_column]):
            disclosures.append(Disclosure("column", term.label))
    if not disclosures and _has_plain_leverage(fit) and abs(summary.max_leverage - 1) < 1 - MAX_LEVERAGE:
        disclosures.append(Disclosure("leverage"))
    return disclosures


def _has_plain_leverage(fit: FittedModel) -> bool:
    """Whether `max_leverage` is the fit's own. It omits the row weights, the curvature and any working correlation."""
    return fit.spec.is_unpenalised_regression and fit.family.has_additive_errors and not fit.recipe.weights


def _scan_block(
    crossings: tuple[Crossing, ...], group_tests: list[GroupLeverageTest], scan_design: Reducer | None, rows: Rows
) -> tuple[tuple[CellTotals, ...], list[Disclosure], ColumnStatistics, _DesignStatistics | None]:
    cells = tuple(CellTotals.from_rows(rows, crossing) for crossing in crossings)
    groups = [group for group_test in group_tests for group in group_test.scan_rows(rows)]
    return cells, groups, compute_column_statistics(rows.y), scan_design and scan_design(rows)


def _inspect_rows(fit: FittedModel, dataset: Dataset) -> Scan[list[Disclosure]]:
    coefficient_counts, design = count_cell_coefficients(fit), fit.recipe.design
    is_exact = fit.bread is None or design.has_smooths
    test = LeverageTest.from_dataset(fit, dataset) if is_exact else LeverageTest.from_fit(fit)
    scan_design = partial(_DesignStatistics.from_rows, test)
    # Here a column that depends on one row gives it a leverage near one, which the fit's summary would show.
    is_screened = not is_exact and _has_plain_leverage(fit) and design.intercept and not len(fit.basis.aliased)
    cells, disclosures, response, statistics = yield partial(
        _scan_block, tuple(coefficient_counts), build_group_leverage_tests(fit), None if is_screened else scan_design
    )
    if is_screened and not fit.training_summary.max_leverage < _SAFE_LEVERAGE:
        statistics = yield scan_design
    for (crossing, count), totals in zip(coefficient_counts.items(), cells, strict=True):
        # Leverage finds the slopes within a cell exactly; the count ignores tied values.
        disclosures += find_cell_disclosures(fit, crossing, totals, count if test is None else 1)
    if statistics is not None:
        leverage_sum, leverage_rows = statistics.leverage
        if not is_exact and test and not test.is_projection(leverage_sum):
            exact_test = LeverageTest.from_dataset(fit, dataset)
            leverage_rows = (yield exact_test.scan_rows)[1] if exact_test else []
        disclosures += _inspect_columns(fit, statistics, leverage_rows, disclosures)
    if isinstance(fit.recipe.response, NumericVariable) and _is_constant_except_one(response):
        disclosures.append(Disclosure("response", fit.recipe.response.label))
    return disclosures


def _inspect_columns(
    fit: FittedModel, scan: _DesignStatistics, leverage_rows: list[LeverageRow], cells: list[Disclosure]
) -> list[Disclosure]:
    """Return the design columns, and the combinations of them, that depend on one row and that `cells` omits."""
    design, is_used = fit.recipe.design, _find_used_columns(fit)
    norms, is_single = np.zeros(design.width), np.zeros(design.width, bool)
    for indices, statistics in ((scan.layout.dense, scan.dense_columns), (scan.layout.sparse, scan.sparse_columns)):
        if statistics is not None:
            norms[indices], is_single[indices] = np.sqrt(statistics.sum_of_squares), _is_constant_except_one(statistics)
    disclosures, reported_cells = [], {cell.levels for cell in cells}
    for index in np.flatnonzero(is_single & is_used):
        # The file has sums only for the coordinates of a `shrink()` term, which the leverage test covers.
        if not (term := _get_term(design, index)).factors and not term.is_shrunk:
            disclosures.append(Disclosure("column", term.label))
    reported_terms = {disclosure.term for disclosure in disclosures}
    for row in leverage_rows:
        sizes = np.abs(row.direction) * norms
        involved = np.flatnonzero(sizes > _MIN_RELATIVE_SIZE * sizes.max())
        if not len(involved) or not is_used[involved].all():
            continue
        terms = (_get_term(design, k) for k in involved[np.argsort(-sizes[involved])])
        term = max(terms, key=lambda candidate: len(candidate.variables))
        levels = _get_levels(term, row.levels)
        if term.label not in reported_terms and levels not in reported_cells:
            disclosures.append(Disclosure("leverage", term.label, levels, row.row_number, row.leverage > UNIT_LEVERAGE))
    return disclosures


def _is_constant_except_one(statistics: ColumnStatistics) -> np.ndarray:
    """Return whether a row has leverage near one in a regression on the column alone."""
    count = statistics.count
    deviation = np.maximum(statistics.maximum - statistics.mean, statistics.mean - statistics.minimum)
    is_dominant = deviation**2 * count > MAX_LEVERAGE * (count - 1) * statistics.sum_of_squares
    return np.asarray(is_dominant & (statistics.maximum > statistics.minimum))


def _find_used_columns(fit: FittedModel) -> np.ndarray:
    """Return a mask of the design columns, without numeric ones that a penalty sets to zero along its whole path."""
    design = fit.recipe.design
    if fit.spec.penalty is None:
        return np.ones(design.width, bool)
    is_used = (fit.estimate.design_coef != 0).reshape(-1, design.width).any(axis=0)
    if (path := fit.require_part(PenaltyPart).path) is not None:
        is_nonzero = path.coefs.any(axis=0).reshape(-1, design.width - design.intercept)
        is_used[int(design.intercept) :] |= is_nonzero.any(axis=0)
    if design.derived_terms:
        for term, span in zip(design.terms, design.spans, strict=True):
            is_used[span] |= bool(term.factors)  # a contrast of zero does not mean that both levels are zero
    return is_used


def _get_term(design: Design, column_index: int | np.integer) -> Term:
    return design.terms[bisect_right(design.spans, column_index, key=lambda span: span.stop)]


def _get_levels(term: Term, row_levels: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    return tuple(sorted((factor.label, row_levels[factor.label]) for factor in term.factors))
