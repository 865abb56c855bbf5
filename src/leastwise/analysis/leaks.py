"""Detect target leakage: columns that determine the target almost exactly."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from leastwise.analysis.column_terms import ColumnDecision
from leastwise.analysis.preparation import Preparation
from leastwise.analysis.task import Task
from leastwise.data.block import Block
from leastwise.data.columns import ColumnKind
from leastwise.effects.contributions import Decomposer
from leastwise.models.core.fit import FittedModel
from leastwise.notices import Notice
from leastwise.solvers.arrays import compute_group_means
from leastwise.solvers.roc import ScoreHistogram

_MIN_ASSOCIATION = 0.99  # of one column with the target
_MIN_R_SQUARED = 0.9999  # of a sum of columns, or of their logarithms
_MIN_SIGN_AGREEMENT = 0.7  # the share of equal signs less that of opposite ones
_MAX_BIN_COUNT = 20
_MAX_BIN_GAP = 0.2  # between neighbouring bins of the target, in standard deviations of the outer bins
_MAX_BIN_DISTANCE = 2.0  # between the means of neighbouring bins, over the sum of their SDs; √3 for a uniform target
_MIN_ROWS = 20
_MIN_OBSERVED_SHARE = 0.5
_MAX_BLOCK_ROWS = 1_000


def find_leaks(preparation: Preparation, fit: FittedModel) -> list[ColumnDecision]:
    """Flag the features that determine the target. `fit` is the baseline, which may lack mostly missing ones."""
    task, design = preparation.task, fit.recipe.design
    factors = {factor.label for factor in design.factors}
    is_factor = {name: name in factors for name in design.columns}
    is_factor |= {feature.name: feature.is_factor for feature in preparation.features if not feature.is_unit}
    if len(is_factor) < 2:  # with one feature, a close association is only a good fit
        return []
    leaks = [[name] for name in is_factor if _is_single_leak(task, name, is_factor[name])]
    leaks = leaks or _find_additive_leak(fit) or _find_product_leak(task, fit)
    return [
        ColumnDecision(first, "flagged", Notice("column_leak", {"target": task.target, "other_columns": tuple(others)}))
        for first, *others in leaks
    ]


def _find_additive_leak(fit: FittedModel) -> list[list[str]]:
    """Find a proper subset of the features whose contributions sum to the target, as the parts of a total do."""
    if not fit.statistics.get("r2", 0) > _MIN_R_SQUARED or fit.statistics["n"] < fit.recipe.design.width + _MIN_ROWS:
        return []
    decomposer, dataset = Decomposer.from_fit(fit), fit.require_dataset("lw.analyze")
    contributions = np.concatenate(dataset.reduce(lambda rows: [decomposer.decompose(rows)[:_MAX_BLOCK_ROWS]]))
    return _select_leaked_parts(contributions, decomposer.names, len(decomposer.names))


def _find_product_leak(task: Task, fit: FittedModel) -> list[list[str]]:
    """Find a proper subset of the features whose product or ratio is the target, as revenue over price is units."""
    if fit.classes:
        return []
    design, block = fit.recipe.design, task.sample.block
    is_used = block.get_numbers(task.target) > 0
    numeric = [name for name in design.columns if task.source.get_kind(name) is ColumnKind.NUMBER]
    names = [name for name in numeric if not (block.get_numbers(name)[is_used] <= 0).any()]
    values = block.stack_columns((*names, task.target))[is_used]
    logs = np.log(values[~np.isnan(values).any(axis=1)][:_MAX_BLOCK_ROWS])
    if len(logs) < len(names) + _MIN_ROWS:
        return []
    logs -= logs.mean(axis=0)
    x, y = logs[:, :-1], logs[:, -1]
    contributions = x * np.linalg.lstsq(x, y)[0]
    is_exact = np.var(y - contributions.sum(axis=1)) < (1 - _MIN_R_SQUARED) * y.var()
    return _select_leaked_parts(contributions, names, len(design.columns)) if is_exact else []


def _select_leaked_parts(contributions: np.ndarray, names: Sequence[str], feature_count: int) -> list[list[str]]:
    """Return the names of the large columns of `contributions`, shape (n, k), if they are several but not all."""
    is_large = contributions.std(axis=0) > 0.02 * contributions.sum(axis=1).std()
    parts = list(compress(names, is_large))
    return [parts] if 1 < len(parts) < feature_count else []


def _is_single_leak(task: Task, name: str, is_factor: bool) -> bool:
    """Return whether a column's values or its missingness determine the target, as a cancellation date does churn."""
    block, has_classes = task.sample.block, task.family.is_categorical
    (y, _), (x, is_observed) = _read_column(block, task.target, has_classes), _read_column(block, name, is_factor)

    def is_associated(x: np.ndarray, y: np.ndarray, is_factor: bool) -> bool:
        if len(y) < _MIN_ROWS or not (np.ptp(x) and np.ptp(y)):
            return False
        return _ASSOCIATION_MEASURES[is_factor, has_classes](x, y) >= _MIN_ASSOCIATION

    if is_associated(is_observed.astype(np.intp), y, True):
        return True
    # Among the few rows that a sparse column has, a rare class is easily separated by chance.
    if is_observed.mean() < _MIN_OBSERVED_SHARE:
        return False
    if not has_classes and task.order is None and _is_binned_target(x[is_observed], y[is_observed]):
        return True
    if not is_associated(x[is_observed], y[is_observed], is_factor):
        return False
    if task.order is None or is_factor or has_classes:
        return True
    return name != task.order and _do_shocks_agree(task.sample, x, y)


def _is_binned_target(x: np.ndarray, y: np.ndarray) -> bool:
    """Return whether the values of `x` are adjacent intervals of `y`. Real groups overlap or lie far apart."""
    order = np.argsort(y)
    x, y = x[order], y[order]
    edges = np.flatnonzero(x[1:] != x[:-1]) + 1
    if not 0 < len(edges) < _MAX_BIN_COUNT or len(edges) + 1 != len(np.unique(x)):
        return False
    sizes, gaps = np.diff([0, *edges, len(y)]), y[edges] - y[edges - 1]
    if np.count_nonzero(sizes >= _MIN_ROWS / 2) < 2 or not gaps.all():
        return False
    bins, resolution = np.split(y, edges), np.diff(np.unique(y)).min()
    max_gap = max(_MAX_BIN_GAP * min(bins[0].std(), bins[-1].std()), 1.5 * resolution)
    means, sds = np.array([(values.mean(), np.sqrt(values.var() + resolution**2 / 12)) for values in bins]).T
    return bool(np.median(gaps) <= max_gap and np.median(np.diff(means) / (sds[1:] + sds[:-1])) <= _MAX_BIN_DISTANCE)


def _do_shocks_agree(task: Task, x: np.ndarray, y: np.ndarray) -> bool:
    """Return whether the second differences in time agree in sign. The levels of any two steady trends correlate."""
    assert task.order is not None
    units = task.block.get_labels(task.groups[0]).codes if task.groups else np.zeros(len(y))
    rows = np.lexsort((task.block.get_numbers(task.order), units))
    signs = np.sign(np.diff([x[rows], y[rows]], 2))[:, units[rows][2:] == units[rows][:-2]]
    products = np.prod(signs[:, (np.abs(signs) == 1).all(axis=0)], axis=0)
    has_short_units = signs.shape[1] < _MIN_ROWS / 2
    return has_short_units or bool(abs(products.sum()) > _MIN_SIGN_AGREEMENT * max(len(products), _MIN_ROWS / 2))


def _read_column(block: Block, name: str, is_factor: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return a column's level codes or numbers, and the mask of rows where it is not missing."""
    values = block.get_labels(name).codes if is_factor else block.get_numbers(name)
    return values, values >= 0 if is_factor else ~np.isnan(values)


def _compute_squared_correlation(x: np.ndarray, y: np.ndarray) -> float:
    """Return the larger of r² and the fourth power of the rank correlation, which detects a log or a rounding."""
    x_ranks, y_ranks = (np.searchsorted(np.sort(values), values) for values in (x, y))
    # One row that is extreme in both would give an r² near 1 by itself.
    trimmed = np.delete([x - x[0], y - y[0]], np.abs(y - y.mean()).argmax(), axis=1)
    r_squared = np.corrcoef(trimmed)[0, 1] ** 2 if np.ptp(trimmed, axis=1).all() else 0.0
    return max(r_squared, np.corrcoef(x_ranks, y_ranks)[0, 1] ** 4)


def _compute_class_separation(x: np.ndarray, classes: np.ndarray) -> float:
    """Return |2 AUC - 1| for two classes, and otherwise eta squared."""
    if len(np.unique(classes)) > 2:
        return _compute_eta_squared(classes, x)
    return abs(2 * ScoreHistogram.from_scores(x, classes == classes.max(), None, np.inf).compute_auc() - 1)


def _compute_eta_squared(codes: np.ndarray, y: np.ndarray) -> float:
    """Return the fraction of the variance of `y` that lies between the levels."""
    if _has_high_cardinality(codes):
        return 0.0
    return 1 - float(np.var(y - compute_group_means(codes, y)[codes]) / np.var(y))


def _compute_goodman_kruskal_lambda(codes: np.ndarray, classes: np.ndarray) -> float:
    """Return the fraction by which knowing the level reduces the errors of predicting the modal class."""
    if _has_high_cardinality(codes):
        return 0.0
    counts = np.zeros((codes.max() + 1, classes.max() + 1))
    np.add.at(counts, (codes, classes), 1)
    return 1 - (len(classes) - counts.max(axis=1).sum()) / (len(classes) - counts.sum(axis=0).max())


def _has_high_cardinality(codes: np.ndarray) -> bool:
    """Return whether the levels are so many that they would fit any target."""
    return len(np.unique(codes)) > len(codes) / 3


# Keyed by whether the feature, and the target, are factors. Each measure is 1 for a perfect association.
_ASSOCIATION_MEASURES = {
    (False, False): _compute_squared_correlation,
    (False, True): _compute_class_separation,
    (True, False): _compute_eta_squared,
    (True, True): _compute_goodman_kruskal_lambda,
}
