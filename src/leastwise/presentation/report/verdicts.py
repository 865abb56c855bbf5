"""The section on the checks: a plain question for each, its answer, and a plot of each failure."""

from math import isnan
from typing import Any

from leastwise.formatting import format_p_clause
from leastwise.plot_data.sample import TrainingSample
from leastwise.presentation.diagnostics.checks import Check, Checks
from leastwise.presentation.page import Paragraph
from leastwise.presentation.plots import residuals
from leastwise.presentation.report.blocks import Block, render_chart, widgets

_QUESTIONS = {
    "linearity": "Does the model follow the shape of the data?",
    "independence": "Is each row a separate piece of evidence?",
    "equal_variance": "Are the misses of a similar size everywhere?",
    "normality": "Do the misses follow a bell curve?",
    "collinearity": "Can the features be told apart?",
    "fixed_features": "Are the features measured without error?",
    "influence": "Would the result stand without its most unusual rows?",
    "overdispersion": "Does the model allow for how much the response varies?",
    "excess_zeros": "Does the model account for all the zeros?",
    "distribution": "Does the response follow the distribution that the model assumes?",
}
_CAPTIONS = {
    "linearity": "The average miss should stay at zero.",
    "equal_variance": "The size of the misses should be level.",
    "normality": "Misses that follow a bell curve stay near the line.",
    "distribution": "If the distribution fits, points stay near the line.",
    "influence": "Rows to the right have unusual features; rows far from zero are predicted badly.",
}
VERDICT_BADGES = {  # in the order shown
    "violated": ("Failed", "bad"),
    "unclear": ("Unclear", "open"),
    "ok": ("Passed", "good"),
    "untestable": ("Not tested", "none"),
}


def build_checks_section(checks: Checks | None, sample: TrainingSample | None) -> list[Block]:
    if checks is None:
        return [Paragraph("Checking the assumptions needs the data, which a saved fit does not hold.")]
    lead = "The findings rest on these assumptions. A check fails only if the evidence is clear and the flaw matters."
    ordered = sorted(checks.values(), key=lambda check: list(VERDICT_BADGES).index(check.verdict))
    cards = [_build_card(check, sample) for check in ordered]
    return [Paragraph(lead), *cards, *map(widgets.aside, checks.notes)]


def _build_card(check: Check, sample: TrainingSample | None) -> Block:
    p_value = "" if isnan(check.p_value) else format_p_clause(check.p_value).replace(" ", "\N{NO-BREAK SPACE}")
    details = [check.title, check.test, check.effect_text, p_value]
    chart = _render_evidence(check, sample) if sample and sample.eta.ndim == 1 and check.verdict == "violated" else None
    question, footnote = _QUESTIONS.get(check.name, check.title), " · ".join(filter(None, details))
    return widgets.card(question, *VERDICT_BADGES[check.verdict], check.message, check.remedy, footnote, chart or "")


def _render_evidence(check: Check, sample: TrainingSample) -> Block | None:
    is_numeric = not sample.fit.classes
    arguments: tuple[Any, ...]
    match check.name:
        # Residuals along one feature cannot show an interaction.
        case "linearity" if curves := [repair.features for repair in check.repairs if repair.kind != "interaction"]:
            arguments = residuals.draw_residuals, sample, next(iter(curves[0]), None)
        case "equal_variance" if is_numeric:
            feature = next((name for name in check.features if name in sample.fit.recipe.design.columns), None)
            arguments = residuals.draw_scale_location, sample, feature
        case "normality" | "distribution" if is_numeric:
            arguments = residuals.draw_qq, sample
        case "influence" if residuals.can_draw_influence(sample):
            arguments = residuals.draw_influence, sample.row_diagnostics, 3
        case _:
            return None
    return render_chart(*arguments, caption=_CAPTIONS[check.name])
