"""Whether a feature's slope differs among groups for which a mixed model has no random slope of it."""

import numpy as np
from scipy import special

from leastwise.design.syntax import Node
from leastwise.diagnostics.core.context import DiagnosticContext
from leastwise.diagnostics.core.thresholds import SIGNIFICANCE_LEVEL

_MATERIAL_F_RATIO = 1.5  # the variance of the groups' slopes, over their sampling variance


def rank_missing_slopes(context: DiagnosticContext, group_label: str) -> tuple[Node, ...]:
    """Return the features that need a random slope for the grouping `group_label`, by descending F ratio."""
    effects = [effect for effect in context.fit.recipe.random_effects if effect.group.label == group_label]
    if not effects or len(effects[0].group.columns) > 1 or context.degeneracy:
        return ()
    residuals, modelled = context.residuals, {name for effect in effects for name in effect.design.columns}
    codes = np.unique(residuals.sample.codes[group_label], return_inverse=True)[1]
    tests = {
        feature.node: _test_equal_slopes(values, context.sample.residual, codes)
        for feature, values in zip(residuals.features.numeric, residuals.feature_values, strict=False)
        if feature.name not in modelled
    }
    significant = [
        node
        for node, (ratio, p_value) in tests.items()
        if ratio > _MATERIAL_F_RATIO and p_value * len(tests) < SIGNIFICANCE_LEVEL
    ]
    return tuple(sorted(significant, key=lambda node: -tests[node][0]))


def _test_equal_slopes(x: np.ndarray, residual: np.ndarray, codes: np.ndarray) -> tuple[float, float]:
    """Return the F ratio and p-value of one slope for each group, against a common slope."""
    sizes = np.bincount(codes)
    x, residual = (values - (np.bincount(codes, values) / sizes)[codes] for values in (x, residual))
    squares, products = np.bincount(codes, x * x), np.bincount(codes, x * residual)
    varies = squares > 1e-12 * sizes
    slope_count = int(varies.sum())
    df = len(x) - len(sizes) - slope_count
    if slope_count < 2 or df < 1:
        return 0.0, 1.0
    explained = np.sum(products[varies] ** 2 / squares[varies])
    gain, rss = explained - products.sum() ** 2 / squares.sum(), np.dot(residual, residual) - explained
    ratio = float(gain / (slope_count - 1) / (max(rss, 1e-12 * explained) / df or np.inf))
    return ratio, float(special.fdtrc(slope_count - 1, df, ratio))
