"""The wording and the table of the findings."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.analysis.findings.records import Finding, FindingSet, StepEffect
from leastwise.analysis.result import AnalysisResult
from leastwise.data.columns import ColumnKind
from leastwise.effects.features import format_feature_value
from leastwise.formatting import format_short
from leastwise.presentation.explanations.scales import format_change
from leastwise.presentation.explanations.sentences import Statement
from leastwise.presentation.phrases import capitalise_sentence, join_names

_LEVEL = 0.95
_STEPLESS_CLAIMS = frozendict(
    levels="{target} differs between the levels of {name}",
    seasonal="{target} follows a cycle in {name}",
)


@dataclass(frozen=True)
class Findings:
    """The main associations."""

    features: tuple[str, ...]  # the largest effect first; of near-duplicates, the one that the sentences describe
    sentences: list[str]  # one paragraph for each feature

    @staticmethod
    def from_result(result: AnalysisResult) -> Findings:
        reported = result.findings.reported
        sentences = [" ".join(_describe_finding(finding, result.target)) for finding in reported]
        return Findings(tuple(finding.feature for finding in reported), sentences)


def _format_finding_label(finding: Finding) -> str:
    return " / ".join(finding.members)


def _describe_finding(finding: Finding, target: str) -> Iterator[str]:
    """Yield the sentences on a significant finding."""
    yield from (_describe_step(step, finding, target) for step in finding.steps)
    if not finding.steps:
        claim = _STEPLESS_CLAIMS.get(finding.shape or "", "{target} varies with {name}, in no single direction")
        yield claim.format(target=target, name=finding.feature) + "."
    if finding.moderator and finding.shape != "interaction":
        yield f"The size depends on {finding.moderator}."
    if duplicates := finding.features[1:]:
        yield f"The data cannot tell {finding.feature} from {join_names(duplicates)}: this is their joint effect."
    if finding.overlapping:
        yield f"This includes the effect of the closely related {join_names(finding.overlapping)}."


def _describe_step(step: StepEffect, finding: Finding, target: str) -> str:
    name = finding.feature
    start, end = (format_feature_value(value, finding.kind) for value in (step.start, step.end))
    is_level = isinstance(step.start, str) or finding.kind is ColumnKind.BOOLEAN
    subject = f"having {name} = {end} rather than {start}" if is_level else f"a rise in {name} from {start} to {end}"
    if condition := step.condition:
        value = format_feature_value(condition.value, condition.kind)
        subject = f"where {condition.feature} is {'not ' * condition.is_negated}{value}, {subject}"
    subject = capitalise_sentence(subject)
    if step.low <= 0 <= step.high:
        return f"{subject} makes no clear difference."
    factor = 100 if finding.event else 1
    change, limits = format_change([factor * v for v in (step.estimate, step.low, step.high)], format_short, _LEVEL)
    outcome = (
        f"percentage points in the probability that {target} is {finding.event}" if finding.event else f"in {target}"
    )
    direction = "an increase" if step.estimate > 0 else "a decrease"
    return Statement(f"{subject} is associated with {direction} of {change} {outcome}", limits, ".").text


def format_other_features(result: AnalysisResult) -> list[str]:
    """Summarise the features that get no sentences."""
    if any(decision.action == "flagged" for decision in result.decisions):
        return ["None is stated: with the flagged column held fixed, there is nothing left to explain."]
    findings, lines = result.findings, []
    if others := findings.significant[len(findings.reported) :]:
        lines.append(f"Also associated: {join_names([_format_finding_label(finding) for finding in others], 8)}.")
    if findings.significant and findings.not_significant:
        lines.append(f"Given the other features, nothing clear shows for {join_names(findings.not_significant, 6)}.")
    elif not findings.significant and (findings.not_significant or findings.collinear):
        lines.append(f"No feature shows a clear association{' on its own' * bool(findings.collinear)}.")
    if findings.collinear:
        lines.append(f"The data cannot separate {join_names(findings.collinear, 6)} from overlapping features.")
    if findings.untested:
        lines.append(f"There is too little data to test {join_names(findings.untested, 6)}.")
    return lines


def build_feature_effect_columns(findings: FindingSet) -> dict[str, Any]:
    """Return one row per feature. The members of a group repeat its importance, its label and its p-value."""
    own = {name: finding for finding in findings.all for name in finding.features}
    groups = own | {name: finding for finding in findings.significant for name in finding.members}
    names = [*(*finding.members for finding in findings.significant), *own]
    names = sorted(dict.fromkeys(names), key=lambda name: -np.nan_to_num(groups[name].importance, nan=-1))
    return {
        "feature": names,
        "importance": np.array([groups[name].importance for name in names], float),
        "p_value": np.array([own[name].p_value for name in names], float),
        "significant": np.array([own[name].is_significant for name in names], bool),
        "group": [_format_finding_label(groups[name]) for name in names],
        "group_p_value": np.array([groups[name].p_value for name in names], float),
    }
