"""Missing values: complete cases in the confounders, and regression imputation for the others."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import filterfalse

import numpy as np
from scipy import special

from leastwise.analysis.findings.projection import Projection
from leastwise.analysis.findings.variables import FeatureBasis, Variable

_SUFFICIENT_SHARE = 0.85  # of the rows; with this many complete ones, nothing is imputed
_MIN_SHARE = 0.5
_MAX_IMPUTED_FRACTION = 0.25  # imputing more of a feature would understate the errors
_MAX_BIAS = 0.4  # of a t statistic
_RIDGE = 0.05
_MIN_ROWS = 20
_MAX_IMPUTED_DUMMIES = 10
_MAX_IMPUTED_COLUMNS = 200
_EM_STEPS = 8
_PRIOR_ROWS = 2  # of uncorrelated values, which keep the covariance invertible


def generate_row_sets(variables: Sequence[Variable], y: np.ndarray) -> Iterator[tuple[np.ndarray, set[str]]]:
    """Yield one or two masks of rows, each with the features to test on it. `y` has shape (n, r).

    The rows are complete in the confounders. A mostly missing one restricts only the features it could bias.
    """
    names, is_complete = {v.name for v in variables}, ~np.any([v.is_missing for v in variables], axis=0)
    min_rows = max(_MIN_ROWS, 2 * len(variables))
    if is_complete.all() or is_complete.sum() >= max(_SUFFICIENT_SHARE * len(y), min_rows):
        yield is_complete, names
        return
    confounded, is_used = _find_confounded_features(variables, y), np.ones(len(y), bool)
    for variable in filter(is_imputed, confounded):
        if (remaining := is_used & ~variable.is_missing).sum() >= max(min_rows, _MIN_SHARE * len(y)):
            is_used = remaining
    is_restricted, restricted = is_used, set[str]()
    for variable in filterfalse(is_imputed, confounded):
        if (remaining := is_restricted & ~variable.is_missing).sum() >= min_rows:
            is_restricted, restricted = remaining, restricted | confounded[variable]
    row_sets = (is_used, names - restricted), (is_restricted, restricted)
    yield from ((mask, tested) for mask, tested in row_sets if tested)


def is_imputed(variable: Variable) -> bool:
    return bool(variable.is_missing.mean() <= _MAX_IMPUTED_FRACTION)


def _find_confounded_features(variables: Sequence[Variable], y: np.ndarray) -> dict[Variable, set[str]]:
    """Map each incomplete confounder to itself and the features whose tests it could bias, the largest bias first.

    The bias of a t statistic is about the confounder's own, times its odds of being missing and its dependence on the
    feature. A ridge lets near-duplicates share that dependence.
    """
    bases = [FeatureBasis.from_variable(v) for v in variables if not v.levels or len(v.distinct) < 100]
    blocks = [basis.columns[:, basis.list_indices(2)] for basis in bases]
    x = np.hstack([np.ones((len(y), 1)), *blocks])
    projection, precision = Projection(x), np.linalg.inv(x.T @ x / len(x) + _RIDGE * np.eye(x.shape[1]))
    residual_df = max(len(y) - projection.leverages.sum(), 1)
    variances = np.sum(projection.residualise(y) ** 2, axis=0) / residual_df + 1e-12
    edges, large = np.cumsum([1, *(b.shape[1] for b in blocks)]), set(variables) - {b.variable for b in bases}
    confounders = [(np.inf, v, {other.name for other in variables}) for v in large if v.is_missing.any()]
    for basis, start, end in zip(bases, edges, edges[1:], strict=False):
        if not (fraction := basis.variable.is_missing.mean()):
            continue
        squares = np.sum((projection.remove_columns(list(range(start, end))).directions.T @ y) ** 2, axis=0) / variances
        rows = precision[start:end]
        dependence = np.sum(rows * np.linalg.solve(rows[:, start:end], rows), axis=0)
        # Both factors are net of what chance gives.
        dependence -= precision.diagonal() * special.chdtri(end - start, 0.01) / residual_df
        dependence[start:end] = 0
        products = max(squares.max() - (end - start), 0) * np.maximum.reduceat(dependence.clip(0), edges[:-1])
        biases = np.sqrt(products) * fraction / (1 - fraction)
        if names := {other.name for other, bias in zip(bases, biases, strict=True) if bias > _MAX_BIAS}:
            confounders.append((biases.max(), basis.variable, {basis.name, *names, *(v.name for v in large)}))
    return {variable: names for _, variable, names in sorted(confounders, key=lambda item: (-item[0], item[1].name))}


def impute_bases(bases: list[FeatureBasis]) -> list[FeatureBasis]:
    """Replace the leading columns of missing values by their linear prediction from the other features.

    Unlike the mean, this leaves no part of a confounder for a correlated feature to explain.
    """
    if not any(basis.variable.is_missing.any() for basis in bases):
        return bases
    curve_width = 2 if 10 * len(bases) < len(bases[0].columns) else 1
    widths = [min(basis.width, _MAX_IMPUTED_DUMMIES if basis.variable.levels else curve_width) for basis in bases]
    # Too few observed values would be fitted exactly, and their column would duplicate the others.
    widths = [
        width * bool(is_imputed(b.variable) and b.variable.counts.sum() > max(_MIN_ROWS, sum(widths)))
        for b, width in zip(bases, widths, strict=True)
    ]
    if not 0 < sum(widths) <= _MAX_IMPUTED_COLUMNS:
        return bases
    values = np.hstack([basis.columns[:, :width] for basis, width in zip(bases, widths, strict=True)])
    is_missing = np.repeat(np.column_stack([basis.variable.is_missing for basis in bases]), widths, axis=1)
    blocks = np.split(_compute_conditional_means(values, is_missing), np.cumsum(widths)[:-1], axis=1)
    return [
        replace(basis, columns=np.hstack([block, basis.columns[:, block.shape[1] :]]))
        for basis, block in zip(bases, blocks, strict=True)
    ]


def _compute_conditional_means(values: np.ndarray, is_missing: np.ndarray) -> np.ndarray:
    """Fill standardised `values`, shape (n, m), by the EM algorithm for a multivariate normal distribution."""
    (row_count, width), missing_counts = values.shape, is_missing.sum(axis=1)
    batches = [np.flatnonzero(missing_counts == count) for count in np.unique(missing_counts) if count]
    extra = np.diag(is_missing.sum(axis=0) * 1.0)  # the summed conditional covariance of the filled values
    for _ in range(_EM_STEPS):
        centred = values - values.mean(axis=0)
        precision = np.linalg.inv((centred.T @ centred + extra + _PRIOR_ROWS * np.eye(width)) / row_count)
        gradients, extra = centred @ precision, np.zeros((width, width))
        for rows in batches:
            columns = np.nonzero(is_missing[rows])[1].reshape(len(rows), -1)
            cells = columns[:, :, None] * width + columns[:, None, :]
            covariances = np.linalg.inv(precision.ravel()[cells])
            values[rows[:, None], columns] -= np.matvec(covariances, gradients[rows[:, None], columns])
            extra += np.bincount(cells.ravel(), covariances.ravel(), width**2).reshape(width, width)
    return values
