"""The public result of `analyze`, with its one-screen page and its JSON."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from leastwise.analysis.overview.overview import Overview, compute_analysis_overview
from leastwise.analysis.result import AnalysisResult
from leastwise.data.tables import Table
from leastwise.formatting import format_count
from leastwise.models.core.fit import FittedModel
from leastwise.presentation.analysis.findings import Findings, build_feature_effect_columns, format_other_features
from leastwise.presentation.analysis.views import (
    Decision,
    HeldOut,
    Step,
    build_score_table,
    format_headline,
    format_leak_warnings,
)
from leastwise.presentation.call import format_fit_script
from leastwise.presentation.diagnostics.checks import Checks, build_checks
from leastwise.presentation.estimators import format_title
from leastwise.presentation.json_values import to_json_records, to_json_value
from leastwise.presentation.notices import format_notice, format_notices
from leastwise.presentation.overview.sentences import build_text_overview, format_default_title
from leastwise.presentation.page import Bullets, Code, Element, Heading, Page, Paragraph, Renderable
from leastwise.presentation.phrases import join_names
from leastwise.presentation.summary import build_summary_json
lazy from leastwise.presentation.overview.templates import render_template
lazy from leastwise.presentation.overview.view import render_overview

_MAX_SCREEN_LINES = 45
_MAX_CODE_LENGTH = 600  # characters
_ACTION_PHRASES = {
    "left out": "Left out",
    "groups": "Grouped rows by",
    "order": "Ordered rows by",
    "trend": "Made a trend of",
    "factor": "Made a factor of",
    "pooled": "Pooled the rare levels of",
    "missing level": "Added a level for gaps in",
    "filled": "Filled gaps in",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Analysis(Renderable):
    """A recommended model, and how it was reached. Printing it gives a short account; `lw.report` gives a full one."""

    result: AnalysisResult  # the same information as records and notices, without wording
    target: str
    baseline: FittedModel  # the plain model
    fit: FittedModel  # the recommended one
    steps: tuple[Step, ...]  # each remedy tried, whether it was kept, and why
    decisions: tuple[Decision, ...]  # what was done to the columns
    findings: Findings  # the main associations
    moved: tuple[str, ...]  # conclusions that differ between the plain model's tests and the findings
    checks: Checks  # the checks of the recommended model
    held_out: HeldOut | None  # the error on rows that the choice of model did not see; None if too few to split
    code: str  # Python that fits the recommended model

    @staticmethod
    def from_result(result: AnalysisResult) -> Analysis:
        return Analysis(
            result=result,
            target=result.target,
            baseline=result.baseline,
            fit=result.recommended,
            steps=tuple(map(Step.from_record, result.steps)),
            decisions=tuple(map(Decision.from_record, result.decisions)),
            findings=Findings.from_result(result),
            moved=format_notices(result.findings.changed_conclusions),
            checks=build_checks(result.recommended, result.diagnoses),
            held_out=None if result.validation is None else HeldOut.from_record(result.validation, result),
            code="\n".join(format_fit_script(result.recommended)),
        )

    @property
    def baseline_checks(self) -> Checks:
        """The checks of the plain model, which run on first use."""
        return build_checks(self.baseline, self.result.baseline_diagnoses)

    @property
    def headline(self) -> str:
        """How well the model predicts."""
        return format_headline(self.result)

    @property
    def warnings(self) -> list[str]:
        """The columns that may leak the target."""
        return format_leak_warnings(self.result)

    @property
    def cautions(self) -> list[str]:
        """What the reader should do differently, given the violated assumptions and the other limitations."""
        return list(format_notices(self.overview.cautions))

    @cached_property
    def overview(self) -> Overview:
        """The figures of the first screen, which the terminal, the notebook and the report share."""
        return compute_analysis_overview(self.result)

    def get_feature_effects(self) -> Table:
        """A table of each feature's `importance`, Holm-adjusted `p_value` and `significant`, the largest first.

        The importance is the standard deviation of the feature's effect given the others, in the target's units or as
        a probability. Features that overlap too much to separate form a `group`, and share its importance and
        `group_p_value`.
        """
        return self.fit.build_table(build_feature_effect_columns(self.result.findings))

    def to_dict(self) -> dict[str, Any]:
        """Everything as plain data for JSON, with None for a number that is not finite."""

        def build_model_json(fit: FittedModel, checks: Checks) -> dict[str, Any]:
            call = {"model": fit.spec.function_name, "formula": str(fit.spec.formula)}
            return {**call, **build_summary_json(fit), "checks": checks.to_dict()}

        return {
            "target": self.target,
            "headline": self.headline,
            "warnings": self.warnings,
            "findings": [*self.findings.sentences, *format_other_features(self.result)],
            "feature_effects": to_json_records(build_feature_effect_columns(self.result.findings)),
            "moved": list(self.moved),
            "violated": list(self.checks.violated),
            "cautions": self.cautions,
            "decisions": to_json_value(self.decisions),
            "steps": to_json_value(self.steps),
            "held_out": to_json_value(self.held_out),
            "baseline": build_model_json(self.baseline, self.baseline_checks),
            "recommended": build_model_json(self.fit, self.checks),
            "code": self.code,
        }

    def _repr_html_(self) -> str:
        title, overview = format_default_title(self.fit), render_overview(self.overview)
        return str(render_template("overview/notebook.html", title=title, overview=overview))

    def build_page(self) -> Page:
        """Return the most detailed page that fits one screen, or else the briefest."""
        pages = (self._build_page(count, is_brief) for count in (5, 4, 3) for is_brief in (False, True))
        fitting = (page for page in pages if page.render_text().count("\n") < _MAX_SCREEN_LINES)
        return next(fitting, None) or self._build_page(2, True)

    def _build_page(self, driver_count: int, is_brief: bool) -> Page:
        overview = self.overview
        kept = "; ".join(step.remedy for step in self.steps if step.kept)
        model = f"{format_title(self.fit)}{f', with {kept}' if kept else ''}."
        code = self.code.split("\n", 2)[-1]  # without the import
        elements: list[Element] = [
            Paragraph(f"Analysis of {self.target} · {format_count(self.fit.statistics['n'], 'row')}"),
            *build_text_overview(overview, driver_count, is_brief),
            Heading("For the analyst"),
            Bullets([model, *filter(None, [" ".join(self._format_preparation(3 if is_brief else 8))])]),
        ]
        if self.held_out is not None and not is_brief:
            table, caption = build_score_table(self.held_out, self.result)
            elements += [table, Paragraph(caption)]
        too_long = Paragraph("The code that fits this model is in the report, in --json and in .code.")
        return Page([*elements, Code(code) if len(code) <= _MAX_CODE_LENGTH else too_long])

    def _format_preparation(self, max_column_count: int) -> Iterator[str]:
        for action, phrase in _ACTION_PHRASES.items():
            columns = [
                f"{decision.column} ({format_notice(decision.reason)})" if action == "left out" else decision.column
                for decision in self.result.decisions
                if decision.action == action
            ]
            if columns:
                yield f"{phrase} {join_names(columns, max_column_count)}."
        # The fit's own notices, on its response transform and aliased columns, appear only in the report.
        yield from format_notices(self.fit.dataset.notices[:2] if self.fit.dataset else ())
