"""The sections of the report on the data, the goodness of fit, the coefficients, the effects and the code."""

from collections.abc import Iterator
from math import isfinite, isnan, nan
from textwrap import shorten

from leastwise.analysis.feature_tests import SIGNIFICANCE
from leastwise.data.columns import ColumnKind
from leastwise.effects.features import Feature
from leastwise.effects.fit_effects import FitEffects
from leastwise.effects.scale import ResponseScale
from leastwise.families.links import IDENTITY
from leastwise.formatting import format_count, format_number, format_percent
from leastwise.models.core.fit import FittedModel
from leastwise.models.term_tests import compute_term_table
from leastwise.plot_data.sample import TrainingSample
from leastwise.presentation.call import format_fit_script, format_literal
from leastwise.presentation.diagnostics.checks import Checks
from leastwise.presentation.estimators import format_title
from leastwise.presentation.explanations.explanation import MAX_FEATURES, MAX_SENTENCES, Explanation, format_preamble
from leastwise.presentation.explanations.scales import build_scale_labels
from leastwise.presentation.explanations.sentences import Statement, describe_effect
from leastwise.presentation.labels import format_formula, get_response_label
from leastwise.presentation.method import describe_details, describe_method
from leastwise.presentation.notices import format_notices
from leastwise.presentation.page import Bullets, Code, Grid, Heading, KeyValues, Paragraph
from leastwise.presentation.plots import classification, coefficients, contributions, penalties, residuals
from leastwise.presentation.plots.style import format_sampling_note
from leastwise.presentation.report.blocks import Block, render_chart, widgets
from leastwise.presentation.smooths import build_smooth_table, drop_basis_coefficients
from leastwise.presentation.statistics import STATISTIC_LABELS, format_statistics
from leastwise.presentation.summary import build_coefficient_table

_MAX_DESCRIBED_FEATURES = 15
_MAX_BARS = 15
_MAX_LEVELS = 6
_MAX_FORMULA_LENGTH = 600


def build_data_section(effects: FitEffects) -> list[Block]:
    fit, features = effects.fit, effects.features.by_name
    used_count, dropped_count = fit.statistics["n"], fit.statistics.get("n_dropped", 0)
    rows = f"{f'{used_count:,.0f} of' if dropped_count else 'all'} {format_count(used_count + dropped_count, 'row')}"
    summary = f"The model relates {get_response_label(fit)} to {format_count(len(features), 'feature')}, using {rows}."
    parts: list[Block] = [Paragraph(summary), Bullets(format_notices(fit.dataset.notices if fit.dataset else ()))]
    if features:
        shown = set(effects.feature_names[:MAX_FEATURES])
        lines = [[name, *_summarise_feature(feature)] for name, feature in features.items() if name in shown]
        parts += [
            Grid(["Feature", "Values", "Typical"], lines, label_column_count=2),
            *_describe_omitted_features(len(features) - len(lines)),
            widgets.aside("Typical is the mean, or the commonest value. The model knows nothing beyond these values."),
        ]
    return parts


def _summarise_feature(feature: Feature) -> tuple[str, str]:
    """Return the levels or the range, and the typical value."""
    typical = feature.format_value(feature.typical_value)
    if values := feature.discrete_values:
        suffix = f" and {len(values) - _MAX_LEVELS:,} more" * (len(values) > _MAX_LEVELS)
        return ", ".join(map(feature.format_value, values[:_MAX_LEVELS])) + suffix, typical
    statistics = feature.require_statistics()
    low, high = statistics.minimum, statistics.maximum
    if feature.kind is not ColumnKind.DATE:
        digits = 3 + len(f"{max(abs(low), abs(high)) / (high - low):.0f}")  # resolves a range that is far from zero
        low, high, mean = (float(f"{value:.{digits}g}") for value in (low, high, statistics.mean))
        typical = feature.format_value(mean)
    return f"{feature.format_value(low)} to {feature.format_value(high)}", typical


def _describe_omitted_features(count: int) -> list[Block]:
    return [widgets.aside(f"… and {format_count(count, 'less important feature')}.")] if count > 0 else []


def build_fit_section(fit: FittedModel, sample: TrainingSample | None) -> list[Block]:
    stats = {name: fit.stats[name] for name in STATISTIC_LABELS if isfinite(fit.stats.get(name, nan))}
    data_notices = fit.dataset.notices if fit.dataset else ()  # these are in the data section
    parts: list[Block] = [
        Paragraph(f"{format_title(fit)}:"),
        Code(shorten(format_formula(fit), _MAX_FORMULA_LENGTH, placeholder=" …")),
        Bullets(format_notices(notice for notice in fit.notices if notice not in data_notices)),
        widgets.group(list(_generate_fit_charts(fit, sample)), "charts"),
        KeyValues(format_statistics(fit, stats)),
        *describe_details(fit),
    ]
    caveat = "These figures come from the rows that the model was fitted to, so new rows will tend to fit less well."
    return [*parts, widgets.aside(caveat)]


def _generate_fit_charts(fit: FittedModel, sample: TrainingSample | None) -> Iterator[Block]:
    note = format_sampling_note(fit, sample.y) if sample else ""
    if sample and not fit.classes:
        caption = "Each point is a row. The closer to the line, the better it is predicted."
        yield render_chart(residuals.draw_predicted, sample, caption=caption + note)
        caption = "What the model misses. It should be an even, level band; a bend or a funnel is a pattern left over."
        yield render_chart(residuals.draw_residuals, sample, None, caption=caption + note)
    elif sample and len(fit.classes) <= classification.MAX_CLASSES:
        caption = "How often it happened against how likely the model said it was. Near the diagonal is good."
        yield render_chart(classification.draw_calibration, sample, caption=caption + note)
        caption = "The further a curve bows towards the top left, the better the classes are told apart."
        yield render_chart(classification.draw_roc, sample, caption=caption + note)
    if penalties.get_tuning_curve(fit):
        yield render_chart(penalties.cv, fit, caption="The error on rows held out of the fit, for each setting tried.")
    if fit.recipe.random_effects:
        caption = "How far each group lies from the whole population, with 95% intervals."
        yield render_chart(coefficients.group_effects, fit, caption=caption)


def build_coefficients_section(explanation: Explanation) -> list[Block]:
    effects, names = explanation.effects, explanation.effects.feature_names
    statements = [(name, list(_generate_statements(effects, name))) for name in names[:_MAX_DESCRIBED_FEATURES]]
    baseline = [describe_effect(effect, effects) for effect in effects.compute_reference_predictions()]
    return [
        widgets.aside(format_preamble(effects)),
        widgets.statements([*statements, ("Baseline", baseline)]),
        *_describe_omitted_features(len(names) - len(statements)),
        Paragraph(explanation.stability.text),
        Heading("The coefficients as numbers"),
        *build_coefficient_tables(effects.fit),
    ]


def build_coefficient_tables(fit: FittedModel) -> list[Block]:
    """Return the summary's tables, with the last two columns, the confidence limits, moved beside the estimate."""
    grid, *rest = build_coefficient_table(drop_basis_coefficients(fit, compute_term_table(fit)))
    assert isinstance(grid, Grid)
    header, *rows = ([*row[:2], *row[2:][-2:], *row[2:-2]] for row in (grid.header, *grid.rows))
    scale = ResponseScale.from_fit(fit)
    unit = "the log-odds" if scale.is_odds else "the " * (scale.link != IDENTITY) + build_scale_labels(scale).linear
    guide = f"The estimate is the change in {unit} for one unit of the term."
    if fit.estimate.covariance is not None:
        guide += " If its 95% interval includes zero, the data does not settle its direction."
    if method := "; ".join(describe_method(fit)):
        guide += f" Method: {method}."
    return [Grid(header, rows), *rest, *build_smooth_table(fit), widgets.aside(guide)]


def _generate_statements(effects: FitEffects, name: str) -> Iterator[Statement]:
    feature_effects = effects.compute_effects(name)
    yield from (describe_effect(effect, effects) for effect in feature_effects[:MAX_SENTENCES])
    if len(feature_effects) > MAX_SENTENCES:
        yield Statement(f"… and {format_count(len(feature_effects) - MAX_SENTENCES, 'more comparison')} for {name}.")


def build_effects_section(effects: FitEffects, sample: TrainingSample | None) -> list[Block]:
    parts = _build_importance_bars(effects)
    count = len({*term.features for term in effects.ranking if term.importance != 0})
    if sample and len(effects.equations) == 1 and count >= 3:
        caption = "How far each feature moves the prediction. A box holds the middle half of the rows."
        label, top = contributions.format_effect_label(effects.equations[0].scale), min(count, 10)
        chart = render_chart(contributions.effects, effects.fit, top=top, caption=caption, short_x_label=label)
        parts.append(widgets.group([chart], "charts"))
    return parts


def _build_importance_bars(effects: FitEffects) -> list[Block]:
    if len(terms := [term for term in effects.ranking if not isnan(term.importance)]) < 2:
        return []
    maximum = max((term.importance for term in terms if isfinite(term.importance)), default=0) or 1
    bars = []
    for term in terms[:_MAX_BARS]:
        selected = "" if isnan(term.selected) else f" · {format_percent(term.selected)}"
        value, is_muted = format_number(term.importance, 3) + selected, term.p_value > SIGNIFICANCE
        bars.append((term.term, min(term.importance / maximum, 1), value, is_muted))
    if effects.fit.estimate.covariance is None:
        guide = (
            "A bar's length is how much the term moves the prediction from row to row (its standardised coefficient)."
        )
        guide += " The percentage is how often it is kept in refits on half the rows." * (not isnan(terms[0].selected))
    else:
        guide = "A bar's length is how clearly the data shows the association (|t|). Grey ones could be chance."
    return [Heading("Each term's importance"), widgets.aside(guide), widgets.bars(bars)]


def build_code_section(fit: FittedModel, checks: Checks | None = None) -> list[Block]:
    steps = ["print(fit)", "print(lw.explain(fit))", f"print(lw.check(fit{_format_check_options(fit, checks)}))"]
    lines = [*format_fit_script(fit, hide_directories=True), *steps]
    return [Code("\n".join(lines))]


def _format_check_options(fit: FittedModel, checks: Checks | None) -> str:
    """Return the `groups` and `order` arguments that the checks were given and the fit does not have."""
    independence = checks.get("independence") if checks else None
    if independence is None:
        return ""
    recipe = fit.recipe
    known = {
        "",
        recipe.order,
        *(group.label for group in (*recipe.groups, *recipe.absorbed, *(part.group for part in recipe.random_effects))),
    }
    roles = {"groups": independence.groups, "order": independence.order}
    return "".join(f", {role}={format_literal(name)}" for role, name in roles.items() if name not in known)
