"""The linear coefficients that best approximate each one-variable smooth term on the training rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from leastwise.design.smooths.term import SmoothTerm
from leastwise.design.variables import Factor
from leastwise.effects.equations import build_equations
from leastwise.models.core.fit import FittedModel


def _generate_contrasts(term: SmoothTerm, column_means: np.ndarray) -> Iterator[tuple[str, np.ndarray, float]]:
    """Yield each level's difference from the first, or the least-squares slope of a curve through its knots.

    Each has a name, a contrast of the term's columns, and the variance of the column that a linear term would have.
    """
    (variable,), (spline,) = term.variables, term.splines
    if isinstance(variable, Factor):
        for index, share in enumerate(column_means[1 : len(variable.levels)], 1):
            contrast = np.bincount([0, index], [-1, 1], term.width)
            yield f"{variable.label}[{variable.levels[index]}]", contrast, share * (1 - share)
    elif spline is not None and spline.degree == 1 and not spline.is_cyclic and spline.size > 1:
        shares = column_means[: spline.size] / column_means[: spline.size].sum()
        deviations = spline.knots - shares @ spline.knots
        if (variance := shares @ deviations**2) > 0:
            yield variable.label, np.pad(shares * deviations / variance, (0, term.width - spline.size)), variance


def compute_linear_summaries(fit: FittedModel, level: float) -> dict[str, Any]:
    """Return `term, estimate, conf_low, conf_high, column_sd` for the main `shrink()` and `trend()` terms."""
    design, names, intervals, variances = fit.recipe.design, [], [np.empty((3, 0))], list[float]()
    for equation in build_equations(fit, level):
        prefix = f"{equation.scale.event}:" * (fit.family.predictor_count > 1)
        for term, span in zip(design.terms, design.spans, strict=True):
            if not (isinstance(term, SmoothTerm) and term.is_shrunk and len(term.variables) == 1):
                continue
            if rows := list(_generate_contrasts(term, fit.column_means[span])):
                labels, contrasts, column_variances = zip(*rows, strict=True)
                intervals.append(equation.estimate_combinations(np.array(span), np.array(contrasts))[0])
                names += [prefix + label for label in labels]
                variances += column_variances
    estimate, low, high = np.hstack(intervals)
    return {"term": names, "estimate": estimate, "conf_low": low, "conf_high": high, "column_sd": np.sqrt(variances)}
