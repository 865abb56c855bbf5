"""`Check` and `Checks`: the diagnoses with their sentences and the Python of their remedies."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from math import isfinite, isnan
from typing import Any

from leastwise.data.progress import show_progress
from leastwise.data.tables import Table, make_table
from leastwise.diagnostics.records import (
    CollinearityDiagnosis,
    Diagnoses,
    Diagnosis,
    InfluenceDiagnosis,
    Repair,
    Verdict,
    ZerosDiagnosis,
)
from leastwise.diagnostics.run import run_diagnostics
from leastwise.formatting import MISSING, format_fixed, format_p_value, format_short
from leastwise.models.core.fit import FittedModel, require_fit
from leastwise.notices import Notice
from leastwise.presentation.call import format_remedy
from leastwise.presentation.diagnostics.coefficients import format_shift
from leastwise.presentation.diagnostics.findings import describe_handling, format_finding, format_findings
from leastwise.presentation.diagnostics.independence import format_lag_correlation
from leastwise.presentation.json_values import to_json_value
from leastwise.presentation.page import Code, Element, Grid, Heading, Page, Paragraph, Renderable
from leastwise.presentation.phrases import format_small_percent

_TEST_NAMES = {
    "added_term_f": "added-term F tests",
    "icc": "ICC within groups",
    "autocorrelation": "lag-1 correlation",
    "levene": "Levene-type F tests",
    "shapiro_francia": "Shapiro-Francia",
    "quantile_residuals": "Shapiro-Francia",
    "dean_score": "Dean's score test",
    "zero_count": "count of zeros",
    "mundlak": "Mundlak's test",
    "gvif": "generalised VIF",
    "bonferroni_outlier": "Bonferroni outlier test",
}
_DISPLAY_ORDER = ("violated", "unclear", "untestable", "ok")
_RESIDUAL_QUANTILES = 'np.quantile(fit.rows()["residual"], [0.025, 0.975])'


@dataclass(frozen=True)
class RepairText:
    """A `Repair` with its terms as formula text."""

    kind: str
    features: tuple[str, ...]
    share: float
    p_value: float
    add: str
    remove: tuple[str, ...]

    @staticmethod
    def from_repair(repair: Repair) -> RepairText:
        add, remove = " + ".join(map(str, repair.add)), tuple(map(str, repair.remove))
        return RepairText(repair.kind, repair.features, repair.share, repair.p_value, add, remove)


@dataclass(frozen=True, repr=False, kw_only=True)
class Check(Renderable):
    """The verdict on one assumption. A figure that does not exist is NaN."""

    name: str
    verdict: Verdict  # "ok", "violated", "unclear" or "untestable"
    message: str  # what was found, and its consequence
    test: str  # the name of the test
    p_value: float  # adjusted for the number of comparisons within the check
    effect: float  # the size of the flaw, in the units of this check's threshold
    effect_text: str  # the same, with its units
    remedy: str  # Python that runs, given `lw`, `fit` and `data` (or `X` and `y`)
    features: tuple[str, ...]  # the columns at fault, worst first
    handled_by: str  # what in the fit already allows for the flaw
    diagnosis: Diagnosis = field(compare=False)

    @property
    def title(self) -> str:
        return self.name.replace("_", " ").capitalize()

    def __getattr__(self, name: str) -> Any:
        """Return a field that only this assumption's diagnosis has, such as `rows` or `icc`."""
        value = getattr(object.__getattribute__(self, "diagnosis"), name)
        return tuple(map(RepairText.from_repair, value)) if name == "repairs" else value

    def to_dict(self) -> dict[str, Any]:
        names = (member.name for member in (*fields(self), *fields(self.diagnosis)))
        return {name: to_json_value(getattr(self, name)) for name in names if name not in ("diagnosis", "findings")}

    def build_page(self) -> Page:
        elements: list[Element] = [Heading(f"{self.title}: {self.verdict}"), Paragraph(self.message)]
        return Page([*elements, Code(self.remedy)] if self.remedy else elements)


@dataclass(frozen=True, repr=False, eq=False)
class Checks(Renderable, Mapping[str, Check]):
    """A read-only mapping from each assumption's name to its check. Printing it shows them all."""

    by_name: Mapping[str, Check]
    diagnoses: Diagnoses
    notes: tuple[str, ...]
    frame_library: str

    def __getitem__(self, name: str) -> Check:
        return self.by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.by_name)

    def __len__(self) -> int:
        return len(self.by_name)

    @property
    def violated(self) -> tuple[str, ...]:
        """The names of the assumptions that fail."""
        return self.diagnoses.violated

    def table(self) -> Table:
        """A table of `check, verdict, test, p_value, effect, message, remedy`."""
        names = ("verdict", "test", "p_value", "effect", "message", "remedy")
        columns = {name: [getattr(check, name) for check in self.values()] for name in names}
        return make_table({"check": list(self), **columns}, self.frame_library)

    def to_dict(self) -> dict[str, Any]:
        """Every field of every check as plain data for JSON, with None for a figure that is not finite."""
        return {name: check.to_dict() for name, check in self.items()}

    def build_page(self) -> Page:
        rows = [
            [c.title, c.verdict, c.effect_text or MISSING, c.test or MISSING, format_p_value(c.p_value)]
            for c in self.values()
        ]
        elements: list[Element] = [Grid(["Assumption", "Verdict", "Size", "Test", "p"], rows, label_column_count=4)]
        for check in sorted(self.values(), key=lambda check: _DISPLAY_ORDER.index(check.verdict)):
            if check.verdict != "ok" or check.handled_by:
                elements += check.build_page().elements
        return Page([*elements, *map(Paragraph, self.notes)])


@show_progress("Checking assumptions")
def check(
    fit: FittedModel, groups: Any = None, order: Any = None, *, only: str | Iterable[str] | None = None
) -> Checks:
    """Check a fit's assumptions, and say for each what is wrong, how much it matters and what repairs it.

    A verdict is "violated" only if the evidence is clear and the effect matters, "ok" if the effect is clearly
    small or the fit allows for it, "untestable" if the check does not apply, and otherwise "unclear".

    Args:
        fit: Any fit that still has its data.
        groups: Group labels, for rows that may be correlated: a column's name, an array, or a list of either.
        order: The time of each row: a column's name or an array. With `groups`, time runs within each group.
        only: The name of one check, or of several, to run without the others.

    Returns:
        A mapping with the keys `linearity`, `independence`, `equal_variance`, `normality`, `collinearity`,
        `fixed_features` and `influence`. A GLM of a numeric response also has `overdispersion`, `excess_zeros` and
        `distribution`.
    """
    require_fit(fit, "lw.check")
    return build_checks(fit, run_diagnostics(fit, groups, order, only=only))


def build_checks(fit: FittedModel, diagnoses: Diagnoses) -> Checks:
    """Return the view of the diagnoses of `fit`, which must still have its data."""
    by_name = frozendict({name: _build_check(fit, name, diagnosis) for name, diagnosis in diagnoses.by_name.items()})
    notes = tuple(format_finding(fit, notice) for notice in diagnoses.notices)
    return Checks(by_name, diagnoses, notes, fit.frame_library)


def _build_check(fit: FittedModel, name: str, diagnosis: Diagnosis) -> Check:
    remedy = format_remedy(fit, diagnosis.remedy) if diagnosis.remedy else ""
    return Check(
        name=name,
        verdict=diagnosis.verdict,
        message=format_findings(fit, diagnosis.findings),
        test=_TEST_NAMES[diagnosis.test] if diagnosis.test else "",
        p_value=diagnosis.p_value,
        effect=diagnosis.effect,
        effect_text=_format_effect(diagnosis),
        remedy=_RESIDUAL_QUANTILES if Notice("use_residual_quantiles") in diagnosis.findings else remedy,
        features=diagnosis.features,
        handled_by=describe_handling(fit, diagnosis.handled_by) if diagnosis.handled_by else "",
        diagnosis=diagnosis,
    )


def _format_effect(diagnosis: Diagnosis) -> str:
    """Return the effect with its units, or an empty string if nothing was measured."""
    effect = diagnosis.effect
    match diagnosis:
        case Diagnosis(test="added_term_f") if not isnan(diagnosis.p_value):
            return f"{format_small_percent(effect)} of residual variance"
        case Diagnosis(test="icc"):
            return f"design effect {format_short(effect)}"
        case Diagnosis(test="autocorrelation"):
            return format_lag_correlation(effect)
        case Diagnosis(test="levene"):
            return f"spread ratio {format_short(effect)}"
        case Diagnosis(test="dean_score"):
            return f"dispersion {format_short(effect)}"
        case ZerosDiagnosis(test="zero_count"):
            observed, expected = map(format_small_percent, (diagnosis.zero_share, diagnosis.expected_zero_share))
            return f"{observed} zeros, {expected} expected"
        case Diagnosis(test="shapiro_francia" | "quantile_residuals"):
            return f"QQ r² {format_fixed(effect, 3)}"
        case CollinearityDiagnosis() if diagnosis.inflation:
            return f"largest VIF {format_short(effect)}" if isfinite(effect) else "infinite VIF"
        case InfluenceDiagnosis() if not isnan(effect):
            return (
                f"shift {format_shift(effect)} SE" if diagnosis.changes else f"shift up to {format_short(effect, 2)} SE"
            )
    return ""
