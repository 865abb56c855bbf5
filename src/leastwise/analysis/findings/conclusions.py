"""The conclusions that differ between the plain model's tests and the findings."""

from collections.abc import Iterator
from math import isnan

from leastwise.analysis.feature_tests import (
    SIGNIFICANCE,
    adjust_p_values,
    compute_feature_p_values,
)
from leastwise.analysis.findings.records import FindingSet
from leastwise.models.core.fit import FittedModel
from leastwise.notices import Notice

_SIGNS = frozendict({"increasing": 1, "decreasing": -1})


def compare_conclusions(baseline: FittedModel, findings: FindingSet) -> Iterator[Notice]:
    """Yield the changes in significance, with Holm's adjustment on both sides, and in sign."""
    old = adjust_p_values({name: p for name, p in compute_feature_p_values(baseline).items() if not isnan(p)})
    comparable = [finding for finding in findings.all if len(finding.features) == 1 and finding.feature in old]
    pairs = [(finding.feature, old[finding.feature], finding.p_value) for finding in comparable]
    if lost := tuple((name, before, after) for name, before, after in pairs if before < SIGNIFICANCE <= after):
        yield Notice("conclusion_significance_lost", {"p_values": lost})
    if gained := tuple((name, before, after) for name, before, after in pairs if after < SIGNIFICANCE <= before):
        yield Notice("conclusion_significance_gained", {"p_values": gained})
    design = baseline.recipe.design
    linear = set(design.raw_columns) - {*term.columns for term in design.derived_terms}
    signs = {f.feature: _SIGNS.get(f.shape or "", 0) for f in comparable if old[f.feature] < SIGNIFICANCE}
    if names := tuple(n for n, sign in signs.items() if n in linear and sign * baseline.coef.get(n, 0) < 0):
        yield Notice("conclusion_sign_changed", {"features": names})
