"""The weighted rows that an average runs over: those of a dataset, a reference grid, or synthetic after `load`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from math import nan, prod
from typing import Any

import numpy as np

from leastwise.data.block import Block
from leastwise.data.columns import factorize_values
from leastwise.design.dataset import Dataset
from leastwise.design.recipe import Recipe, Rows
from leastwise.design.syntax import Name
from leastwise.design.variables import Factor, NumericVariable
from leastwise.effects.features import Feature, FeatureSet, Setting, Value
from leastwise.errors import LeastwiseError, Option
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.new_data import map_rows

type Group = tuple[str, ...]  # a level of each `by` column
type BlockFunction = Callable[[Block, np.ndarray], Any]  # of rows and their weights

MAX_GROUPS = 1000
MAX_GRID_ROWS = 100_000
_MAX_CALIBRATED_COLUMNS = 1000

NEEDS_DATA = t"This average needs the data, which a saved or pickled fit does not hold. Pass {Option('data')}."


def open_rows(fit: FittedModel, recipe: Recipe, data: Any, by: Sequence[str]) -> Dataset:
    """Return the training rows, or the complete rows of `data`, with their weights and the `by` columns."""
    if data is None:
        if (dataset := fit.dataset) is None:
            raise LeastwiseError(NEEDS_DATA)
        if set(by) <= set(dataset.recipe.columns):
            return dataset
        source, recipe = dataset.source, dataset.recipe
    else:
        source = fit.open_new_data(data)
        map_rows(recipe, source.head(1), lambda rows: np.zeros(len(rows)), 1)  # validates the columns and units
        weights, trials = (name if name in source.names else None for name in (fit.recipe.weights, fit.recipe.trials))
        response = None if trials is None else NumericVariable(Name(trials))  # unused, but trials need one to divide
        recipe = replace(recipe, response=response, weights=weights, trials=trials)
    for name in by:
        source.require_column(name)
    return Dataset(source, replace(recipe, passthrough_columns=(*recipe.passthrough_columns, *by)))


def sum_dataset(dataset: Dataset, by: Sequence[str], function: BlockFunction) -> dict[Group, Any]:
    """Return `function` of each group's rows, in one pass."""
    factors = {factor.label: factor for factor in dataset.recipe.design.factors}
    return dataset.reduce(partial(_sum_rows, function, [factors.get(name, name) for name in by]))


def _sum_rows(function: BlockFunction, by: Sequence[Factor | str], rows: Rows) -> dict[Group, Any]:
    weights = rows.apply_weights(np.ones(len(rows)))
    if not by:
        return {(): function(rows.block, weights)}
    groups = _split_groups(rows.block, by)
    return {group: function(rows.block.filter_rows(mask), weights[mask]) for group, mask in groups}


def _split_groups(block: Block, by: Sequence[Factor | str]) -> Iterator[tuple[Group, np.ndarray]]:
    """Yield each combination of levels that occurs, with the mask of its rows."""
    columns, group_codes = [], np.zeros(len(block), np.intp)
    for column in by:
        if isinstance(column, Factor):
            codes, levels = column.get_codes(block), column.levels
        else:
            codes, levels = (labels := block.get_labels(column)).codes, labels.levels
        columns.append((codes, levels))
        distinct, group_codes = factorize_values(group_codes * (len(levels) + 1) + codes + 1)
    require_group_count(len(distinct))
    for code in range(len(distinct)):
        index = np.argmax(mask := group_codes == code)
        yield tuple("missing" if codes[index] < 0 else levels[codes[index]] for codes, levels in columns), mask


def require_group_count(count: int) -> None:
    if count > MAX_GROUPS:
        raise LeastwiseError(t"{Option('by')} makes over {MAX_GROUPS:,} groups. State values with {Option('at')}.")


def build_grid(
    features: FeatureSet, names: Sequence[str], means: Setting, fixed: Sequence[str]
) -> tuple[Block, np.ndarray]:
    """Return rows, and weights that sum to 1, whose average design row is that of all combinations of levels.

    Only features that share a term are crossed. Each such set varies about one base row, whose weight offsets them.
    """
    discrete = [name for name in features.by_name if features[name].discrete_values and name not in fixed]
    crossed_sets = {name: frozenset([name]) for name in discrete}
    for term in features.design.terms:
        union = frozenset().union(*(crossed_sets[name] for name in term.columns if name in crossed_sets))
        crossed_sets |= dict.fromkeys(union, union)
    distinct_sets = [sorted(crossed) for crossed in dict.fromkeys(crossed_sets.values())]
    settings, weights = [dict(means)], [1.0 - len(distinct_sets)]
    for crossed in distinct_sets:
        levels = [features[name].discrete_values for name in crossed]
        if len(settings) + (count := prod(map(len, levels))) > MAX_GRID_ROWS:
            raise LeastwiseError(t"The grid has over {MAX_GRID_ROWS:,} rows. Use {Option('average', 'rows')}.")
        settings += [{**means, **dict(zip(crossed, values, strict=True))} for values in product(*levels)]
        weights += [1 / count] * count
    return features.build_source(settings, names).get_block(), np.array(weights)


def compute_feature_means(dataset: Dataset, names: Sequence[str], is_weighted: bool) -> dict[str, float]:
    """Return the mean of the values that each numeric column has."""
    sums, totals = sum_dataset(dataset, (), partial(_sum_columns, tuple(names), is_weighted))[()]
    return dict(zip(names, (sums / totals).tolist(), strict=True))


def _sum_columns(
    names: tuple[str, ...], is_weighted: bool, block: Block, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    weights = weights if is_weighted else np.ones(len(block))
    values = np.array([block.get_numbers(name) for name in names]).reshape(len(names), len(block))
    return np.dot(np.nan_to_num(values), weights), np.dot(~np.isnan(values), weights)


def sum_calibrated_rows(
    fit: FittedModel, features: FeatureSet, by: Sequence[str], function: BlockFunction, seed: int
) -> dict[Group, Any]:
    """Return `function` of random rows, weighted so that their design columns have the training means.

    An average that is linear in the design columns then equals the one over the training rows. Any other depends on
    `seed`, which is how the caller detects it. Least squares also stores each group's means, in its cross-products.
    """
    design, generator = features.design, np.random.default_rng(seed)
    if design.width > _MAX_CALIBRATED_COLUMNS or not all(features[name].discrete_values for name in by):
        raise LeastwiseError(NEEDS_DATA)
    count = 10 * design.width + 200
    columns = {name: _draw_values(feature, count, generator) for name, feature in features.by_name.items()}
    settings = [{name: values[index] for name, values in columns.items()} for index in range(count)]
    block = features.build_source(settings).get_block()
    try:
        x = design.build_matrix(block)
    except LeastwiseError as error:
        raise LeastwiseError(NEEDS_DATA) from error
    shifted = np.column_stack([np.ones(count), fit.basis.shift_rows(x).toarray()])
    means = np.append(1, fit.column_means - fit.basis.shift)
    if (weights := _solve_consistent_system(shifted.T, means)) is None:
        raise LeastwiseError(NEEDS_DATA)
    if not by:
        return {(): function(block, weights)}
    z, results = fit.basis.transform_rows(x).toarray(), {}
    for group, mask in _split_groups(block, by):
        group_weights = _calibrate_group(fit, z, weights, mask)
        group_weights = weights[mask] if group_weights is None else group_weights
        if abs(group_weights.sum()) > 1e-10:  # else no training row is in the group
            results[group] = function(block.filter_rows(mask), group_weights)
    return results


def _draw_values(feature: Feature, count: int, generator: np.random.Generator) -> list[Value]:
    values: list[Value] = [*feature.discrete_values] or [*feature.build_grid(count).tolist()]
    if feature.has_missing_values:
        values += [nan] * (len(values) // 4 + 1)
    return [values[index % len(values)] for index in generator.permutation(max(count, len(values)))[:count]]


def _calibrate_group(fit: FittedModel, z: np.ndarray, weights: np.ndarray, mask: np.ndarray) -> np.ndarray | None:
    """Return weights for the rows in `mask` that give the group's training sums; None if the fit lacks those."""
    if fit.bread is None or not (fit.spec.is_unpenalised_regression and fit.family.has_additive_errors):
        return None
    constant, indicator = _solve_consistent_system(z, np.ones(len(z))), _solve_consistent_system(z, mask.astype(float))
    if constant is None or indicator is None:
        return None
    total_sums, group_sums = np.linalg.solve(fit.bread, np.column_stack([constant, indicator])).T
    total, scales = constant @ total_sums, np.abs(z).max(axis=0)
    if (np.abs(total_sums / total - weights @ z) > 1e-8 * scales).any():  # the bread is not the inverse of Z'WZ
        return None
    group_means = group_sums / total
    return _solve_consistent_system(z[mask].T, np.where(np.abs(group_means) > 1e-13 * scales, group_means, 0))


def _solve_consistent_system(matrix: np.ndarray, target: np.ndarray) -> np.ndarray | None:
    """Return a solution of `matrix @ solution = target`, or None if there is none."""
    is_wide = len(matrix) < matrix.shape[1]  # the design columns, whose units differ, are on the shorter axis
    scales = np.abs(matrix).max(axis=int(is_wide), keepdims=True)
    scales[scales == 0] = 1
    matrix, target = matrix / scales, target / scales[:, 0] if is_wide else target
    solution = np.linalg.lstsq(matrix, target, rcond=1e-12)[0]
    if np.abs(matrix @ solution - target).max() > 1e-8:
        return None
    return solution if is_wide else solution / scales[0]
