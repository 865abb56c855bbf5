"""Learning the knots of every smooth term, in shared passes."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.data.block import Block
from leastwise.data.source import Source
from leastwise.design.learners import run_block_scans, scan_column
from leastwise.design.recipe import Recipe
from leastwise.design.smooths.spline import SplineBasis
from leastwise.design.smooths.term import SmoothTerm
from leastwise.design.statistics import ColumnStatistics, Learner, learn_quantiles
from leastwise.design.terms import Term
from leastwise.design.variables import NumericVariable

_MAX_DISTINCT_VALUES = 2048
_TAIL_WEIGHT, _MIN_VALUES_PER_KNOT = 0.85, 4  # of cosine spacing; with fewer values, tails would have one row each
_DRIFT_KNOT_COUNT = 5
_MAX_TIE_ROUNDS = 4
_MAX_TAIL_RATIO = 6.0  # of an end interval's width to its neighbour's
_MIN_RELATIVE_SPACING = 1e-13  # closer knots differ only by rounding error

type _Request = tuple[NumericVariable, int, bool]  # a variable, its number of intervals, and whether tails need more


@dataclass(frozen=True, eq=False)
class _DistinctValues:
    """The sorted distinct values of a column; only the least and greatest once there are too many."""

    values: np.ndarray
    is_complete: bool

    @staticmethod
    def from_column(x: np.ndarray, is_complete: bool = True) -> _DistinctValues:
        is_complete = is_complete and len(np.unique(x[: 2 * _MAX_DISTINCT_VALUES])) <= _MAX_DISTINCT_VALUES
        if is_complete and len(values := np.unique(x)) <= _MAX_DISTINCT_VALUES:
            return _DistinctValues(values, True)
        return _DistinctValues(np.array([x.min(), x.max()]), False)

    def merge(self, other: _DistinctValues) -> _DistinctValues:
        return self.from_column(np.concatenate([self.values, other.values]), self.is_complete and other.is_complete)


def _learn_knots(interval_count: int, has_dense_tails: bool) -> Learner:
    """Learn knots at evenly spaced quantiles; or nearer the tails, if one cubic would have to span a long tail."""
    distinct = yield _DistinctValues.from_column
    knot_count = min(interval_count + 1, len(distinct.values)) if distinct.is_complete else interval_count + 1
    probabilities = np.linspace(0, 1, knot_count)
    if has_dense_tails and (not distinct.is_complete or len(distinct.values) > _MIN_VALUES_PER_KNOT * knot_count):
        mixed = _TAIL_WEIGHT * (1 - np.cos(np.pi * probabilities)) / 2 + (1 - _TAIL_WEIGHT) * probabilities
        return (yield from _learn_quantile_knots(distinct, mixed))
    knots = yield from _learn_quantile_knots(distinct, probabilities)
    if len(spacings := np.diff(knots)) > 3 and max(spacings[[0, -1]] / spacings[[1, -2]]) > _MAX_TAIL_RATIO:
        knots = yield from _learn_quantile_knots(distinct, (1 - np.cos(np.pi * probabilities)) / 2)
    return knots


def _learn_quantile_knots(distinct: _DistinctValues, probabilities: np.ndarray) -> Learner:
    """Learn quantiles of the distinct values or, if those are many, of the rows without heavily tied values."""
    values = distinct.values
    if distinct.is_complete:
        # Among many values a knot averages its neighbours, so that a model file holds no row's value but the extremes.
        offsets = np.array([[-0.5], [0.5]]) * (len(values) > 2 * len(probabilities))
        ranks = probabilities[1:-1] * (len(values) - 1) + offsets
        midpoints = np.interp(ranks, np.arange(len(values)), values).mean(axis=0)
        return tuple(np.unique([values[0], *midpoints, values[-1]]).tolist())
    extremes, excluded = ColumnStatistics(0, 0.0, 0.0, *values.tolist()), list[float]()
    for _ in range(_MAX_TIE_ROUNDS):
        interior = yield from learn_quantiles(extremes, probabilities[1:-1].tolist(), excluded)
        knots, counts = np.unique([*values, *interior], return_counts=True)
        if counts.max() == 1:
            break
        excluded = [*excluded, *knots[counts > 1]]
    return tuple(knots.tolist())


def _compute_observed_values(variable: NumericVariable, block: Block) -> np.ndarray:
    """Return the variable's values, without those that `fill` imputed."""
    columns = variable.compute_columns(block)
    return columns[:, 0] if columns.shape[1] == 1 else columns[columns[:, 1] == 0, 0]


def _list_requests(term: SmoothTerm) -> dict[int, _Request]:
    """Return the request of each numeric operand, by its index. A cyclic one needs only its range."""
    options = term.options
    is_linear_curve = term.is_shrunk and (len(term.operands) == 1 or term.call.function == "trend")
    size = min(options.k, _DRIFT_KNOT_COUNT) if term.call.function == "season" else options.k
    return {  # one segment of a linear curve cannot span a tail
        index: (variable, 1 if options.cyclic and not index else size - options.degree, is_linear_curve)
        for index, variable in enumerate(term.operands)
        if isinstance(variable, NumericVariable)
    }


def _build_spline(term: SmoothTerm, index: int, knots: tuple[float, ...]) -> SplineBasis:
    options, low, high = term.options, knots[0], knots[-1]
    is_constant = high - low <= _MIN_RELATIVE_SPACING * max(abs(low), abs(high))
    if is_constant:  # any interval will do: the slope is not estimable, and is dropped
        high = low + max(abs(low), 1)
    if options.cyclic and not index:
        grid = np.linspace(low, low + options.period if options.period else high, options.k + 1)
        return SplineBasis(tuple(grid.tolist()), options.degree, True)
    distinct = [low]
    for knot in knots[1:-1]:
        # The basis measures knots from `low`, so a spacing must also exceed the rounding error of that difference.
        if min(knot - distinct[-1], high - knot) > max(_MIN_RELATIVE_SPACING * abs(knot), 1e-14 * (knot - low)):
            distinct.append(knot)
    has_few_values = len(distinct) < min(3, options.k - options.degree)  # three values do not determine a cubic
    return SplineBasis((*distinct, high), 1 if is_constant or has_few_values else options.degree)


def learn_smooths(recipe: Recipe, source: Source) -> Recipe:
    """Return the recipe, whose variables are learned, with the knots of each smooth term that has none."""
    terms = recipe.design.terms
    pending = {term: _list_requests(term) for term in terms if isinstance(term, SmoothTerm) and not term.splines}
    requests = dict.fromkeys(request for by_index in pending.values() for request in by_index.values())
    scans = [scan_column(_learn_knots(*key[1:]), partial(_compute_observed_values, key[0])) for key in requests]
    knots = dict(zip(requests, run_block_scans(recipe, source, scans), strict=True))

    def finalise_term(term: Term) -> Term:
        if not isinstance(term, SmoothTerm) or term.splines:
            return term
        splines = {index: _build_spline(term, index, knots[request]) for index, request in pending[term].items()}
        return replace(term, splines=tuple(map(splines.get, range(len(term.variables)))))

    return replace(recipe, design=replace(recipe.design, terms=tuple(map(finalise_term, terms))))
