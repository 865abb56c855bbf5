"""The wording of the fidelity and stability assessments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from leastwise.effects.reliability import ReliabilityResult
from leastwise.presentation.phrases import join_names
from leastwise.presentation.sentence_templates import Templates, render_notice

_CHECK_LABELS = {"fixed_features": "measurement error", "equal_variance": "equal variance"}


def _format_checks(checks: Sequence[str]) -> str:
    return join_names([_CHECK_LABELS.get(check, check) for check in checks])


def _build_violation_template(subject: str, consequence: str, robust_consequence: str = "") -> Callable[..., str]:
    def format_violation(features: Sequence[str], has_robust_errors: bool) -> str:
        ending = robust_consequence if has_robust_errors and robust_consequence else consequence
        return subject + f" along {join_names(features)}" * bool(features) + ending

    return format_violation


_TEMPLATES: Templates = {
    # Fidelity
    "no_data": "Checking how well the model fits needs the data, which this fit no longer holds.",
    "checks_not_run": "Checking how well the model fits would read the data again. Pass checks=lw.check(fit).",
    "no_testable_checks": "None of the assumptions can be checked for this fit.",
    "no_violations": "No assumption is clearly violated.",
    "unclear_checks": lambda checks: f"The data leaves {_format_checks(checks)} open.",
    "untestable_checks": lambda checks: f"Not tested: {_format_checks(checks)}.",
    "linearity_violated": _build_violation_template(
        "The model misses a curve or an interaction", ", so its sentences average over cases that differ."
    ),
    "fixed_features_violated": _build_violation_template("Measurement error", " biases the coefficients."),
    "independence_violated": "The rows are not independent, so the intervals have the wrong width.",
    "equal_variance_violated": _build_violation_template(
        "The scatter changes",
        ", so the intervals have the wrong width.",
        ". The intervals here allow for that, but those for single cases do not.",
    ),
    "normality_violated": "The errors are not normal, which matters mostly for predicting single cases.",
    # Stability
    "no_tests_or_refits": "This fit has neither tests nor refits by which to judge its stability.",
    "all_significant": "Every term is clear in both direction and size.",
    "jointly_significant": "Every term, taken as a whole, has a clear association.",
    "stable_in_refits": "In {refit_count} refits on half the rows, every term that is used keeps its direction.",
    "insignificant_terms": "In another sample the association could vanish or reverse for {names:names 6}.",
    "imprecise_terms": "The association is clear but its size is rough, to a factor of three or more, "
    "for {names:names 6}.",
    "untested_terms": "There is no test for {names:names 6}.",
    "unstable_in_refits": "In more than a tenth of refits on half the rows, "
    "the coefficient vanishes or reverses for {names:names 6}.",
    "selected_in_refits": "Most refits keep {names:names 6}, though this fit does not.",
    "collinear_features": "Other features overlap so much with {names:names 6} that the coefficients can shift "
    "between them; read them together.",
    "influenced_terms": "Leaving out a few influential rows moves the coefficient "
    "by over a standard error for {names:names 6}.",
}


@dataclass(frozen=True, kw_only=True)
class Reliability(ReliabilityResult):
    """A `verdict` ("ok", "doubtful" or "unknown"), its reasons as `text`, and the checks or terms `at_fault`."""

    text: str

    @classmethod
    def from_assessment(cls, assessment: ReliabilityResult) -> Self:
        sentences = [render_notice(_TEMPLATES, reason) for reason in assessment.reasons]
        if any(reason.code.endswith("_violated") for reason in assessment.reasons):
            sentences.append("See lw.check for the remedy.")
        return cls(**vars(assessment), text=" ".join(sentences))
