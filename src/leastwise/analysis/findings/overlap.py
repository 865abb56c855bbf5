"""Features that overlap: sets whose members nearly determine one another, and looser clusters that matter jointly."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from math import isnan

import numpy as np
lazy from scipy.cluster.hierarchy import linkage
lazy from scipy.sparse.csgraph import connected_components

from leastwise.analysis.feature_tests import SIGNIFICANCE
from leastwise.analysis.findings.adjustment import AdjustmentModel
from leastwise.analysis.findings.components import FeatureTest
from leastwise.analysis.findings.description import describe_test
from leastwise.analysis.findings.projection import orthonormalise_columns, standardise_columns
from leastwise.analysis.findings.records import Finding
from leastwise.analysis.findings.variables import FeatureBasis

_MIN_DUPLICATE_R2 = 0.9
_MIN_DEPENDENT_VIF = 30
_MIN_PARTIAL_CORRELATION = 0.4  # of two features with such a variance inflation factor, for them to share a set
_MAX_REPRESENTATIVES = 6
_OVERLAP_PENALTY = 15  # in deviance, per unit of R² with an earlier representative; it breaks near ties
_JOINT_SIGNIFICANCE = 0.01  # it adds to the error rate of the single tests, so it is stricter
_MIN_CLUSTER_CORRELATION = 0.5  # the mean absolute one between two clusters, for them to merge
_MAX_CLUSTERED_FEATURES = 60


def generate_findings(model: AdjustmentModel, feature_count: int) -> Iterator[Finding]:
    """Yield a finding, with an unadjusted p-value, for each tested feature or inseparable set of them."""
    bases = [basis for basis in model.bases if basis.variable.is_tested]
    if not bases:
        return
    r2 = _compute_pairwise_r2(model, bases)
    labels = connected_components((r2 > _MIN_DUPLICATE_R2) | _find_linear_dependence(model, bases))[1]
    for indices in (np.flatnonzero(labels == label) for label in np.unique(labels)):
        members = [bases[index] for index in indices]
        if len(members) == 1:
            yield describe_test(FeatureTest(model, members[0]))
        else:
            yield from _resolve_set(model, members, r2[np.ix_(indices, indices)], SIGNIFICANCE / feature_count)


def _build_curve(model: AdjustmentModel, basis: FeatureBasis) -> np.ndarray:
    return model.transform(basis.columns[:, basis.list_indices(min(model.curve_width, 3))])


def _build_lines(model: AdjustmentModel, bases: Sequence[FeatureBasis]) -> np.ndarray:
    return standardise_columns(model.transform(np.column_stack([basis.columns[:, 0] for basis in bases])))


def _compute_pairwise_r2(model: AdjustmentModel, bases: Sequence[FeatureBasis]) -> np.ndarray:
    """Return the share of each column feature that a curve in each row feature explains, once trends are filtered."""
    curves = [_build_curve(model, basis) for basis in bases]
    mains = [curve[:, : basis.main_width] for basis, curve in zip(bases, curves, strict=True)]
    columns, starts = np.hstack(mains), np.cumsum([0, *(main.shape[1] for main in mains[:-1])])
    r2 = np.zeros((len(bases), len(bases)))
    for row, curve in zip(r2, curves, strict=True):
        if curve.shape[1] < model.layout.free_row_count / 3:
            row[:] = np.add.reduceat(np.sum((orthonormalise_columns(curve).T @ columns) ** 2, axis=0), starts)
    return r2 / (np.add.reduceat(np.sum(columns**2, axis=0), starts) + 1e-5)


def _find_linear_dependence(model: AdjustmentModel, bases: Sequence[FeatureBasis]) -> np.ndarray:
    """Return the mask, shape (p, p), of the pairs in one nearly exact linear relation, such as a total and its part."""
    is_number = np.array([basis.main_width == 1 for basis in bases])
    lines = _build_lines(model, bases) * is_number
    precision = np.linalg.inv(lines.T @ lines / len(lines) + 1e-6 * np.eye(len(bases)))
    # With nearly as many columns as rows, every feature is determined by chance.
    inflations = precision.diagonal() * (1 - is_number.sum() / model.layout.free_row_count)
    is_determined = (inflations > _MIN_DEPENDENT_VIF) & lines.any(axis=0)
    scales = np.sqrt(precision.diagonal())
    is_related = np.abs(precision) > _MIN_PARTIAL_CORRELATION * np.outer(scales, scales)
    return np.asarray(is_related & np.outer(is_determined, is_determined))


def _choose_best_test(
    model: AdjustmentModel, candidates: Sequence[FeatureBasis], penalties: np.ndarray | float = 0
) -> FeatureTest:
    """Return the test of the candidate that best predicts the target without the others. `penalties` are deviances."""
    test = FeatureTest(model, candidates[0], tuple(basis.name for basis in candidates[1:]))
    residuals = test.partial_model.residuals
    variance = np.sum(residuals**2, axis=0) / max(test.partial_model.residual_df, 1) + 1e-300

    def compute_score(basis: FeatureBasis) -> float:
        """Return the fall in deviance less Akaike's penalty."""
        directions = orthonormalise_columns(test.residualise(_build_curve(model, basis)))
        return float(np.max(np.sum((directions.T @ residuals) ** 2, axis=0) / variance) - 2 * directions.shape[1])

    best = candidates[int(np.argmax(np.array(list(map(compute_score, candidates))) - penalties))]
    return FeatureTest(model, best, tuple(basis.name for basis in candidates if basis is not best))


def _resolve_set(
    model: AdjustmentModel, members: list[FeatureBasis], r2: np.ndarray, alpha: float
) -> Iterator[Finding]:
    """Describe a dependent set by the few members that forward selection at level `alpha` needs.

    Holding the other members fixed would leave no variation, so the effects are estimated without them. Each moves with
    the closest representative. A near-duplicate also shares its test, unless the data can tell the two apart.
    """
    others = list(members)
    while others and len(members) - len(others) < _MAX_REPRESENTATIVES:
        is_other = np.array([basis in others for basis in members])
        test = _choose_best_test(model, others, _OVERLAP_PENALTY * r2[~is_other].max(axis=0, initial=0)[is_other])
        if len(others) < len(members) and not test.p_value * len(others) < alpha:
            break
        others.remove(test.basis)
    chosen = [index for index, basis in enumerate(members) if basis not in others]
    r2, omitted = np.maximum(r2, r2.T), tuple(basis.name for basis in others)
    closest = np.array(chosen)[r2[chosen].argmax(axis=0)]
    for index in chosen:
        partners = [k for k, basis in enumerate(members) if closest[k] == index and basis in others]
        finding, duplicates = describe_test(FeatureTest(model, members[index], omitted)), []
        p_value = FeatureTest(model, members[index]).p_value
        if others and not p_value < alpha and not isnan(finding.p_value):
            p_value = min(finding.p_value * len(members), 1)
            duplicates = [k for k in partners if r2[index, k] > _MIN_DUPLICATE_R2]
        overlapping = [members[k] for k in partners if k not in duplicates]
        yield replace(
            finding,
            features=tuple(members[k].name for k in (index, *duplicates)),
            p_value=p_value,
            overlapping=tuple(basis.name for basis in overlapping),
        )
        for basis in overlapping:
            test = FeatureTest(model, basis)
            test = test if test.components else replace(test, omitted=tuple(n for n in omitted if n != basis.name))
            yield Finding((basis.name,), basis.variable.kind, test.p_value, 0.0, is_collinear=True)


def generate_joint_effects(model: AdjustmentModel, names: Collection[str]) -> Iterator[Finding]:
    """Yield the smallest clusters of the features `names` that are jointly significant, each led by its best member.

    A cluster's level is in proportion to its size, as in Meinshausen's hierarchical testing.
    """
    bases = [basis for basis in model.bases if basis.variable.is_tested and basis.name in names]
    if not 2 <= len(bases) <= _MAX_CLUSTERED_FEATURES:
        return
    lines = _build_lines(model, bases)
    distances = 1 - np.abs(lines.T @ lines / len(lines))[np.triu_indices(len(bases), 1)]
    clusters, reported = [[basis] for basis in bases], set[FeatureBasis]()
    for first, second, distance, _ in linkage(distances.clip(0), "average"):
        clusters.append(members := clusters[int(first)] + clusters[int(second)])
        if distance > 1 - _MIN_CLUSTER_CORRELATION or not reported.isdisjoint(members):
            continue
        if (p_value := _compute_joint_p_value(model, members) * len(bases) / len(members)) < _JOINT_SIGNIFICANCE:
            reported.update(members)
            test = _choose_best_test(model, members)
            yield replace(describe_test(test), features=(test.basis.name, *test.omitted), p_value=p_value)


def _compute_joint_p_value(model: AdjustmentModel, members: list[FeatureBasis]) -> float:
    """Test the lines and levels of `members` given the other features: all, and their first principal component."""
    test = FeatureTest(model, members[0], tuple(basis.name for basis in members[1:]))
    columns = test.residualise(model.transform(np.hstack([b.columns[:, : b.main_width] for b in members])))
    component = orthonormalise_columns(columns @ np.linalg.eigh(columns.T @ columns)[1][:, -1:])
    return 2 * float(np.fmin.reduce([test.partial_model.compute_p_value(x) for x in (columns, component)]))
