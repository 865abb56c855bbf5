"""Test every feature of a prepared table, and adjust the p-values for their number."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import isnan

import numpy as np

from leastwise.analysis.columns import MIN_GROUP_COUNT
from leastwise.analysis.feature_tests import SIGNIFICANCE
from leastwise.analysis.findings.adjustment import (
    MIN_RESIDUAL_DF,
    AdjustmentModel,
    fit_simple_model,
)
from leastwise.analysis.findings.dependence import detect_dependence
from leastwise.analysis.findings.groups import Grouping
from leastwise.analysis.findings.layout import DataLayout, StandardisedResponse, merge_recodings
from leastwise.analysis.findings.missing import generate_row_sets, is_imputed
from leastwise.analysis.findings.overlap import generate_findings, generate_joint_effects
from leastwise.analysis.findings.records import Finding, FindingSet
from leastwise.analysis.findings.stratification import (
    fit_strata,
)
from leastwise.analysis.findings.variables import Variable
from leastwise.analysis.preparation import Preparation
from leastwise.analysis.roles import find_subperiod_count
from leastwise.analysis.task import MAX_SAMPLE_ROWS, Task
from leastwise.design.syntax import Call, Name
from leastwise.inference.estimand import adjust_by_holm
from leastwise.notices import Notice

_MAX_CELLS = 450_000  # rows times features, beyond which the tests use a sample
_MAX_ROWS = 100_000
_MIN_TESTED_SHARE = 0.85  # of the rows; testing on fewer gets a notice
_MIN_LOG_GAIN = 5.0  # in log-likelihood, for a skewed target to be tested on the log scale


def compute_findings(preparation: Preparation, classes: tuple[str, ...] = ()) -> FindingSet:
    """Return a finding for each feature or set of near-duplicates. `classes` are those of a categorical target."""
    is_factor = _list_features(preparation)
    row_limit = int(np.clip(_MAX_CELLS // max(len(is_factor), 1), MAX_SAMPLE_ROWS, _MAX_ROWS))
    task = preparation.task.draw_sample(row_limit)
    layout, recodings = merge_recodings(_build_layout(task, is_factor, classes))
    notices = [Notice("findings_sample", {"row_count": task.row_count})] * (task is not preparation.task)
    findings, models = list[Finding](), list[AdjustmentModel]()
    for is_used, names in generate_row_sets(layout.variables, layout.response.values) if layout.variables else ():
        is_used = is_used if layout.time is None else is_used & ~layout.time.is_missing
        if is_used.sum() <= MIN_RESIDUAL_DF or not np.ptp(layout.response.values[is_used], axis=0).any():
            notices.append(Notice("findings_too_few_rows"))
            continue
        if is_used.mean() < _MIN_TESTED_SHARE:
            restricted = tuple(sorted(names)) if len(names) < len(layout.variables) else ()
            notices.append(Notice("findings_complete_cases", {"row_count": int(is_used.sum()), "features": restricted}))
        subset = layout.take_rows(np.flatnonzero(is_used)).restrict_tests(names)
        subset = subset if classes else _choose_scale(subset, task.block.get_numbers(task.target)[is_used])
        strata = fit_strata(subset := detect_dependence(subset))
        models += (model for model in strata if model.has_enough_rows)
        findings += _generate_group_findings(subset)
        notices += [notice for notice in _generate_method_notices(subset, strata) if notice not in notices]
    findings += (*generate_findings(model, len(is_factor)) for model in models)
    findings = [_add_recodings(finding, recodings) for finding in findings]
    tested = {*finding.features for finding in findings}
    untested = [finding for finding in list_untested_features(preparation).all if finding.feature not in tested]
    result = FindingSet((*_adjust_findings(findings), *untested), tuple(notices))
    joint_effects = (*generate_joint_effects(m, {*result.not_significant, *result.collinear}) for m in models)
    return replace(result, joint_effects=tuple(_add_recodings(finding, recodings) for finding in joint_effects))


def _add_recodings(finding: Finding, recodings: dict[str, tuple[str, ...]]) -> Finding:
    return replace(finding, features=tuple(*(name, *recodings.get(name, ())) for name in finding.features))


def list_untested_features(preparation: Preparation) -> FindingSet:
    source = preparation.task.source
    return FindingSet(tuple(Finding((name,), source.get_kind(name)) for name in _list_features(preparation)))


def _list_features(preparation: Preparation) -> dict[str, bool]:
    """Return whether each feature is a factor. Every column that a caller's formula reads is a feature."""
    task = preparation.task
    nodes = [*term.walk() for term in preparation.fixed_terms]
    coded = {*call.children[:1] for call in nodes if isinstance(call, Call) and call.function in ("C", "pool")}
    names = [node for node in nodes if isinstance(node, Name) and node.name in task.source.names]
    is_factor = {node.name: node in coded or not task.source.get_kind(node.name).is_numeric for node in names}
    is_factor |= {feature.name: feature.is_factor for feature in preparation.features}
    return {name: value for name, value in is_factor.items() if name not in task.groups}


def _build_layout(task: Task, is_factor: dict[str, bool], classes: tuple[str, ...]) -> DataLayout:
    variables = {name: Variable.from_block(task.block, name, value) for name, value in is_factor.items()}
    if task.order is not None and (task.order not in variables or variables[task.order].levels):
        time = Variable.from_block(task.block, task.order, not task.source.get_kind(task.order).is_numeric)
        for name in (name for name, variable in variables.items() if not (variable.levels or time.levels)):
            if count := find_subperiod_count(task.order, name, task.block):
                time = replace(time, values=time.values + (variables[name].values - 1) / count)
                break
        variables[task.order] = replace(time, levels=(), is_tested=task.order in variables and not time.levels)
    variables = {name: variable for name, variable in variables.items() if len(variable.distinct) > 1}
    groupings = tuple(Grouping(name, Variable.from_block(task.block, name, True).codes) for name in task.groups)
    response, unit_name = StandardisedResponse.from_task(task, classes), next(iter(task.groups), None)
    order = None if task.order is None else variables.get(task.order)
    return DataLayout(tuple(variables.values()), response, groupings, order, unit_name)


def _choose_scale(layout: DataLayout, target: np.ndarray) -> DataLayout:
    """Take the shifted log of a skewed target that most raises the likelihood of a simple model, if by enough."""
    if not (alternatives := list(layout.response.generate_log_alternatives(target))):
        return layout
    small = tuple(v for v in layout.variables if not v.levels or len(v.distinct) < 100)
    model = fit_simple_model(replace(layout, variables=small))
    logs = np.hstack([logged.values / derivative for logged, derivative in alternatives])
    squares = np.sum(model.projection.residualise(model.transform(logs)) ** 2, axis=0) + 1e-9
    gains = len(target) / 2 * np.log((np.sum(model.residuals**2) + 1e-9) / squares)
    return replace(layout, response=alternatives[gains.argmax()][0]) if gains.max() > _MIN_LOG_GAIN else layout


def _generate_group_findings(layout: DataLayout) -> Iterator[Finding]:
    """Test the factors that are absorbed, on the residuals of a model without them."""
    response = layout.response
    for variable in layout.variables:
        if variable.levels and variable.is_tested and (grouping := layout.get_grouping(variable.name)):
            model = fit_simple_model(layout, excluded=variable.name)
            tests = np.array([grouping.compute_difference_test(residuals) for residuals in model.residuals.T])
            if not model.has_enough_rows or np.isnan(tests).all():
                continue
            index = int(np.nanargmax(deviations := tests[:, 1] * response.scales))
            yield Finding(
                (variable.name,),
                variable.kind,
                p_value=min(float(np.nanmin(tests[:, 0])) * len(tests), 1.0),
                importance=float(deviations[index]) * (response.log_mean or 1),
                event=response.events[index] if response.events else "",
                shape="levels",
            )


def _generate_method_notices(layout: DataLayout, models: Sequence[AdjustmentModel]) -> Iterator[Notice]:
    if not models[0].has_enough_rows:
        yield Notice("findings_too_few_rows")
        return
    if any(variable.is_missing.mean() > 0.05 and is_imputed(variable) for variable in layout.variables):
        yield Notice("findings_imputation")
    for model in models[1:]:
        names = tuple(v.name for v in model.layout.variables if v.is_tested)
        if names and model.layout.time is None and model.layout.row_count < 4 * MIN_GROUP_COUNT:
            yield Notice("findings_few_groups", {"features": names, "group_count": model.layout.row_count})
    yield from layout.notices


def _adjust_findings(findings: Sequence[Finding]) -> list[Finding]:
    """Apply Holm's adjustment, and sort by importance."""
    tested = sorted((finding for finding in findings if not isnan(finding.p_value)), key=lambda f: f.p_value)
    p_values = adjust_by_holm(np.array([[finding.p_value for finding in tested]]))[0].tolist()
    adjusted = sorted(map(_replace_p_value, tested, p_values, strict=True), key=lambda finding: -finding.importance)
    return [*adjusted, *(finding for finding in findings if isnan(finding.p_value))]


def _replace_p_value(finding: Finding, p_value: float) -> Finding:
    """Unless it is significant, drop the description and shrink the importance, which may be the largest by chance."""
    if p_value < SIGNIFICANCE:
        return replace(finding, p_value=p_value)
    importance = finding.importance * (1 - p_value)
    return Finding(finding.features, finding.kind, p_value, importance, is_collinear=finding.is_collinear)
