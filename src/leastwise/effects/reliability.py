"""Whether the effects are reliable: fidelity of the model to the data, and stability under resampling."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import isnan
from typing import Literal, Protocol

import numpy as np

from leastwise.effects.importance import Importance, get_refits
from leastwise.inference.estimate import compute_critical_value
from leastwise.models.core.fit import FittedModel
from leastwise.notices import Notice

_MIN_SAME_SIGN_FRACTION = 0.9  # of the refits, for a coefficient to count as stable
# Multicollinearity and influence affect stability instead.
_FIDELITY_CHECKS = ("linearity", "fixed_features", "independence", "equal_variance", "normality")


class CheckVerdict(Protocol):
    """What this module reads of the result of a diagnostic check."""

    @property
    def verdict(self) -> str: ...

    @property
    def features(self) -> tuple[str, ...]: ...


@dataclass(frozen=True)
class ReliabilityResult:
    verdict: Literal["ok", "doubtful", "unknown"]
    reasons: tuple[Notice, ...]
    at_fault: tuple[str, ...] = ()  # the names of checks, terms or features


def assess_fidelity(fit: FittedModel, checks: Mapping[str, CheckVerdict] | None) -> ReliabilityResult:
    """Report the violated assumptions that bias the effects or their intervals."""
    if checks is None:
        return ReliabilityResult("unknown", (Notice("no_data" if fit.dataset is None else "checks_not_run"),))
    is_assumed = {"equal_variance": fit.family.has_dispersion, "normality": fit.family.has_additive_errors}
    verdicts = {
        name: checks[name].verdict for name in _FIDELITY_CHECKS if name in checks and is_assumed.get(name, True)
    }

    def list_checks(verdict: str) -> tuple[str, ...]:
        return tuple(name for name in verdicts if verdicts[name] == verdict)

    if violated := list_checks("violated"):
        has_robust_errors = fit.covariance_spec.kind == "design"
        reasons = tuple(
            Notice(f"{name}_violated", {"features": checks[name].features, "has_robust_errors": has_robust_errors})
            for name in violated
        )
        return ReliabilityResult("doubtful", reasons, violated)
    if len(list_checks("untestable")) == len(verdicts):
        return ReliabilityResult("unknown", (Notice("no_testable_checks"),))
    caveats = [
        Notice(f"{verdict}_checks", {"checks": names})
        for verdict in ("unclear", "untestable")
        if (names := list_checks(verdict))
    ]
    return ReliabilityResult("ok", (Notice("no_violations"), *caveats))


def assess_stability(
    fit: FittedModel,
    ranking: Sequence[Importance],
    level: float,
    collinear_features: Iterable[str] = (),
    influenced_terms: Iterable[str] = (),
) -> ReliabilityResult:
    """Report the terms whose sign or magnitude could differ in another sample."""
    if fit.estimate.covariance is not None and any(not isnan(term.p_value) for term in ranking):
        names_by_code = _classify_by_tests(fit, ranking, level)
        has_joint_tests = len(fit.coefficient_names) > len(ranking) + fit.recipe.design.intercept
        success = Notice("jointly_significant" if has_joint_tests else "all_significant")
    elif (refits := get_refits(fit)) is not None:
        names_by_code = {
            "unstable_in_refits": find_unstable_terms(fit, ranking),
            "selected_in_refits": [term.term for term in ranking if term.importance == 0 and term.selected >= 0.5],
        }
        success = Notice("stable_in_refits", {"refit_count": refits.refit_count})
    else:
        return ReliabilityResult("unknown", (Notice("no_tests_or_refits"),))
    names_by_code |= {"collinear_features": list(collinear_features), "influenced_terms": list(influenced_terms)}
    reasons = tuple(Notice(code, {"names": tuple(names)}) for code, names in names_by_code.items() if names)
    if not reasons:
        return ReliabilityResult("ok", (success,))
    return ReliabilityResult("doubtful", reasons, tuple(dict.fromkeys(*names for names in names_by_code.values())))


def _classify_by_tests(fit: FittedModel, ranking: Sequence[Importance], level: float) -> dict[str, list[str]]:
    # Below this |t|, the confidence limits differ by a factor of more than three.
    min_precise_t = 2 * compute_critical_value(level, fit.estimate.df)
    significant = [term for term in ranking if term.p_value <= 1 - level]
    return {
        "insignificant_terms": [term.term for term in ranking if term.p_value > 1 - level],
        "imprecise_terms": [term.term for term in significant if term.importance < min_precise_t],
        "untested_terms": [term.term for term in ranking if isnan(term.p_value)],
    }


def find_unstable_terms(fit: FittedModel, ranking: Sequence[Importance]) -> list[str]:
    """Return the nonzero terms in which no coefficient retains its sign across the refits."""
    if (refits := get_refits(fit)) is None:
        return []
    design = fit.recipe.design
    is_stable = (refits.same_sign >= _MIN_SAME_SIGN_FRACTION) & (fit.estimate.design_coef != 0)
    is_stable = is_stable.reshape(-1, design.width).any(axis=0)
    spans = {term.label: span for term, span in zip(design.terms, design.spans, strict=True)}
    return [term.term for term in ranking if term.importance > 0 and not np.any(is_stable[spans[term.term]])]
