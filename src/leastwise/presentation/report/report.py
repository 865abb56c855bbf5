"""`lw.report`."""

from base64 import b64encode
from hashlib import sha256

from leastwise.analysis.overview.overview import compute_fit_overview
from leastwise.data.progress import show_progress
from leastwise.effects.fit_effects import FitEffects
from leastwise.io.atomic_write import PathLike, require_writable, write_atomically
from leastwise.models.core.fit import FittedModel, require_fit
from leastwise.plot_data.sample import load_optional_sample
from leastwise.presentation.analysis.result import Analysis
from leastwise.presentation.analysis.views import build_score_table
from leastwise.presentation.diagnostics.checks import Checks, check
from leastwise.presentation.explanations.explanation import explain
from leastwise.presentation.labels import format_formula
from leastwise.presentation.notices import format_notices
from leastwise.presentation.overview.sentences import format_default_title, format_subtitle
from leastwise.presentation.overview.templates import render_template
from leastwise.presentation.overview.view import render_overview
from leastwise.presentation.page import Bullets, Code, Grid, Heading, Paragraph
from leastwise.presentation.phrases import capitalise_sentence
from leastwise.presentation.report import sections
from leastwise.presentation.report.blocks import Block, widgets
from leastwise.presentation.report.tasks import build_task_sections
from leastwise.presentation.report.verdicts import VERDICT_BADGES, build_checks_section
from leastwise.presentation.report.what_if import SCRIPT
from leastwise.version import __version__


@show_progress("Writing the report")
def report(
    fit: FittedModel | Analysis, path: PathLike, *, title: str | None = None, checks: Checks | None = None
) -> None:
    """Write one self-contained HTML file that explains a fit to someone who is not a statistician.

    Args:
        fit: Any fit, or the result of `analyze`. Without its data, there are no checks and no observed figures.
        path: The file to write. It is replaced whole or not at all, and may not be one of the fit's inputs.
        title: The heading; by default it names the response.
        checks: The result of `lw.check`, if it has been run already or needs `groups` or `order`.
    """
    model = fit.fit if isinstance(fit, Analysis) else fit
    require_fit(model, "lw.report")
    require_writable(path, model.input_paths)
    if isinstance(fit, Analysis):
        overview, details = fit.overview, _build_analysis_details(fit, checks or fit.checks)
    else:
        checks = check(fit) if checks is None and fit.dataset is not None else checks
        explanation, sample = explain(fit, checks=checks), load_optional_sample(fit)
        overview = compute_fit_overview(explanation.effects, None if checks is None else checks.diagnoses)
        details = {
            "Data": sections.build_data_section(explanation.effects),
            "How well it fits": sections.build_fit_section(fit, sample),
            "What each coefficient means": sections.build_coefficients_section(explanation),
            "Effects": sections.build_effects_section(explanation.effects, sample),
            "Checks": build_checks_section(checks, sample),
            "Reproduce it": sections.build_code_section(fit, checks),
        }
    page = render_template(
        "report/page.html",
        title=format_default_title(model) if title is None else str(title),
        subtitle=format_subtitle(model),
        overview=render_overview(overview),
        sections=dict(build_task_sections(overview)),
        details=details,
        script_digest=b64encode(sha256(SCRIPT.encode()).digest()).decode(),  # the only script allowed to run
        version=__version__,
    )
    write_atomically(path, page, model.input_paths)


def _build_analysis_details(analysis: Analysis, checks: Checks) -> dict[str, list[Block]]:
    fit, sample = analysis.fit, load_optional_sample(analysis.fit)
    summary, *features = sections.build_data_section(FitEffects(fit))
    caveat = "Filled gaps bias these coefficients. " * analysis.result.has_imputation
    caveat += "They serve prediction; take effects from the main drivers."
    return {
        "Data": [summary, Bullets([f"{decision}." for decision in analysis.decisions]), *features],
        "How the model was chosen": _build_search_section(analysis),
        "How well it fits": sections.build_fit_section(fit, sample),
        "Coefficients": [widgets.aside(caveat), *sections.build_coefficient_tables(fit)],
        "Checks": build_checks_section(checks, sample),
        "Reproduce it": sections.build_code_section(fit, checks),
    }


def _build_search_section(analysis: Analysis) -> list[Block]:
    parts: list[Block] = [Paragraph(analysis.headline)]
    if analysis.held_out is not None:
        table, caption = build_score_table(analysis.held_out, analysis.result)
        parts += [table, widgets.aside(caption)]
    parts += [Heading("The plain model"), Code(format_formula(analysis.baseline))]
    steps = [(step.kept, f"{capitalise_sentence(step.remedy)}: {step.why}.") for step in analysis.steps]
    lists = {
        "Changes kept": [text for is_kept, text in steps if is_kept],
        "Tried and not kept": [text for is_kept, text in steps if not is_kept],
        "Conclusions that moved": analysis.moved,
        "Limitations": format_notices(analysis.result.generate_limitations()),
    }
    for heading, lines in lists.items():
        parts += [Heading(heading), Bullets(lines)] if lines else []
    if analysis.result.has_selected_mean:
        parts += [Heading("Checks before and after"), _build_verdict_table(analysis.baseline_checks, analysis.checks)]
    return parts


def _build_verdict_table(before: Checks, after: Checks) -> Grid:
    verdicts = {name: check.verdict for name, check in before.items()}  # a Gaussian baseline lacks the checks of a GLM
    pairs = {check.title: (verdicts.get(name, "untestable"), check.verdict) for name, check in after.items()}
    rows = [
        [title, *(VERDICT_BADGES[v][0] for v in pair)] for title, pair in pairs.items() if set(pair) != {"untestable"}
    ]
    return Grid(["Assumption", "Plain", "Recommended"], rows, label_column_count=3)
