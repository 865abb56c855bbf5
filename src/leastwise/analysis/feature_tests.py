"""Joint tests of each feature's terms."""

from collections.abc import Mapping

import numpy as np

from leastwise.design.syntax import Call
from leastwise.design.terms import Term
from leastwise.design.variables import NumericVariable
from leastwise.inference.estimand import adjust_by_holm
from leastwise.models.core.fit import FittedModel
from leastwise.models.term_tests import compute_column_test

SIGNIFICANCE = 0.05


def compute_feature_p_values(fit: FittedModel) -> dict[str, float]:
    """Return the Wald p-value of all the terms that read each feature; empty for a fit without valid tests."""
    design = fit.recipe.design
    if fit.estimate.covariance is None or not fit.statistics.get("sigma", 1):
        return {}
    undefined = set(fit.estimate.undefined_columns)
    columns: dict[str, list[int]] = {}
    for term, span in zip(design.terms, design.spans, strict=True):
        tested = [index for index in (span[:1] if _has_missing_indicator(term) else span) if index not in undefined]
        for name in term.columns:
            columns.setdefault(name, []).extend(tested)
    return {name: compute_column_test(fit, indices).p_value for name, indices in columns.items()}


def adjust_p_values(p_values: Mapping[str, float]) -> dict[str, float]:
    """Apply Holm's adjustment."""
    return dict(zip(p_values, adjust_by_holm(np.array([list(p_values.values())]))[0].tolist(), strict=True))


def _has_missing_indicator(term: Term) -> bool:
    match term.variables:
        case (NumericVariable(Call("fill")),):
            return term.width == 2
    return False
