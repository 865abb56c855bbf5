"""The sections that depend on the task: gains and thresholds, group effects, a forecast, and the what-if panel."""

from math import isnan

from leastwise.analysis.overview.forecast import SeriesForecast
from leastwise.analysis.overview.groups import GroupEffects
from leastwise.analysis.overview.overview import Overview
from leastwise.analysis.overview.performance import ClassPerformance, Gains
from leastwise.data.columns import format_date
from leastwise.formatting import MISSING
from leastwise.models.core.fit import FittedModel
from leastwise.presentation.overview.charts import build_forecast_chart, build_gains_chart, build_profile_chart
from leastwise.presentation.overview.units import TargetUnits, format_share
from leastwise.presentation.page import Grid, Heading, Paragraph
from leastwise.presentation.report.blocks import Block, widgets
from leastwise.presentation.report.what_if import format_what_if

type Section = tuple[str, list[Block]]  # its heading and its content

_MAX_CLASSES = 10
_LIFT_FRACTIONS = (0.1, 0.2, 0.3, 0.5)


def build_task_sections(overview: Overview) -> list[Section]:
    """A model that has an alert should not be used, so it gets only the group effects."""
    fit, performance, sections = overview.fit, overview.performance, []
    if overview.groups is not None:
        sections.append(_build_groups_section(overview.groups, fit))
    if overview.alerts:
        return sections
    if overview.forecast is not None:
        sections.append(_build_forecast_section(overview.forecast, fit))
    if isinstance(performance, ClassPerformance):
        if performance.gains is not None:
            sections.append(_build_gains_section(performance, performance.gains, fit))
        elif len(fit.classes) > 2:
            sections.append(_build_classes_section(performance, fit))
    if panel := format_what_if(fit, [driver.near_duplicates for driver in overview.drivers.main]):
        sections.append(("What if?", [panel]))
    return sections


def _build_forecast_section(forecast: SeriesForecast, fit: FittedModel) -> Section:
    units, (estimate, low, high) = TargetUnits.from_fit(fit), forecast.intervals[:, 0].tolist()
    decimals = units.choose_decimals(estimate, (high - low) / 2)
    value, start, end = (units.format_value(number, decimals) for number in (estimate, low, high))
    step = f"for {format_date(forecast.times[0])}" if forecast.is_date else "for the next period"
    text = f"The forecast of {units.target} {step} is {value} (likely {start} to {end})."
    guide = (
        f"Grey is the recent history; blue is the next {len(forecast.times)} periods, with their likely (95%) range."
    )
    guide += " The other features keep their latest values." * forecast.has_other_features
    return "What comes next", [Paragraph(text), build_forecast_chart(forecast, units), widgets.aside(guide)]


def _describe_rows(performance: ClassPerformance) -> str:
    rows = f"{performance.row_count:,} rows"
    if performance.is_held_out:
        return f"From {rows} that the model had not seen."
    return f"From the {rows} that the model was fitted to, which flatters it."


def _build_gains_section(performance: ClassPerformance, gains: Gains, fit: FittedModel) -> Section:
    event = fit.classes[gains.class_index]
    lifts = [
        [f"top {format_share(fraction)}", format_share(gains.get_recall(fraction)), f"{gains.get_lift(fraction):.1f}×"]
        for fraction in _LIFT_FRACTIONS
        if fraction >= gains.top_fraction
    ]
    ranking: list[Block] = [
        Heading(f"Share of “{event}” cases found"),
        build_gains_chart(gains, event),
        widgets.aside("The grey line is a random pick."),
    ]
    tables: list[Block] = [Heading("If you can act on a fixed share"), Grid(["Take the", "Found", "Lift"], lifts)]
    if gains.thresholds:
        rows = [
            list(map(format_share, (score.threshold, score.flagged_share, score.precision, score.recall)))
            for score in gains.thresholds
        ]
        tables += [
            Heading("If you flag cases above a threshold"),
            Grid(["Chance above", "Cases flagged", "Flags correct", "Found"], rows),
        ]
    guide = "Lift is how many times more are found than at random."
    guide += " Choose a lower threshold if a miss costs more than a false alarm."
    return (
        f"Finding the cases where {TargetUnits.from_fit(fit).target} is “{event}”",
        [
            widgets.group([widgets.group(ranking), widgets.group(tables)], "columns"),
            widgets.aside(f"{guide} {_describe_rows(performance)}"),
        ],
    )


def _build_classes_section(performance: ClassPerformance, fit: FittedModel) -> Section:
    shares, (recalls, precisions) = performance.shares, performance.compute_class_scores()
    indices = sorted(range(len(shares)), key=lambda index: -shares[index])[:_MAX_CLASSES]
    rows = [
        [fit.classes[k], *(MISSING if isnan(x) else format_share(x) for x in (shares[k], recalls[k], precisions[k]))]
        for k in indices
    ]
    notes = [_describe_rows(performance)]
    notes += ["A dash means too few rows to say."] * any(MISSING in row[1:] for row in rows)
    notes += [f"The {_MAX_CLASSES} commonest of {len(shares)} classes."] * (len(shares) > _MAX_CLASSES)
    table = Grid(["Class", "Share of cases", "Found by the model", "Correct when predicted"], rows)
    return "Which classes it gets right", [table, widgets.aside(" ".join(notes))]


def _build_groups_section(groups: GroupEffects, fit: FittedModel) -> Section:
    profile, units = groups.profile, TargetUnits.from_fit(fit, groups.profile.class_index)
    name, means = profile.feature.name, profile.means[0]
    decimals = units.choose_decimals(means.max() - means.min())
    low, high = (
        f"{units.format_value(means[k], decimals)} (“{profile.values[k]}”)" for k in (means.argmin(), means.argmax())
    )
    text = f"If they were alike in every other feature, {units.quantity} would run from {low} to {high}."
    guide = f"The highest and lowest of {groups.level_count:,}. " * (len(means) < groups.level_count)
    guide += "Bars are the model" + ", with its likely range" * (not isnan(profile.means[1, 0]))
    guide += "; circles are observed averages." if profile.observed else "."
    chart = widgets.group([build_profile_chart(profile, units)], "narrow")
    return f"Differences by {name}", [Paragraph(text), chart, widgets.aside(guide)]
