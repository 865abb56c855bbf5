"""The sentences of an overview, in everyday words."""

from dataclasses import dataclass

from leastwise.analysis.overview.overview import Overview
from leastwise.analysis.overview.performance import ClassPerformance, NumericPerformance
from leastwise.data.calendar_columns import parse_calendar_names
from leastwise.formatting import format_count
from leastwise.models.core.fit import FittedModel
from leastwise.presentation.notices import format_notices
from leastwise.presentation.overview.drivers import describe_driver
from leastwise.presentation.overview.units import TargetUnits, format_share
from leastwise.presentation.page import Bullets, Element, Heading, Paragraph
from leastwise.presentation.phrases import join_names

_MAX_CAUTIONS = 5
_EXTRAPOLATION = "The forecast assumes that past patterns continue. Refit as new data arrives, and after any shock."
_CAUSATION = "These are patterns in past data, not proof of cause. Test a change before counting on its effect."


@dataclass(frozen=True)
class Headline:
    """How well the model predicts. `figure` and `label` read as one sentence."""

    figure: str
    label: str
    details: str

    @property
    def text(self) -> str:
        return f"{self.figure} {self.label} {self.details}".strip()


def format_default_title(fit: FittedModel) -> str:
    return f"What predicts {TargetUnits.from_fit(fit).target}?"


def format_subtitle(fit: FittedModel) -> str:
    names = fit.recipe.design.columns
    features = format_count(len(names) - len(parse_calendar_names(names)), "feature")
    return f"Based on {format_count(fit.statistics['n'], 'row')} and {features}."


def describe_performance(overview: Overview) -> Headline:
    performance, fit = overview.performance, overview.fit
    if isinstance(performance, ClassPerformance):
        figure, label, details = _describe_class_performance(performance, fit)
    else:
        figure, label, details = _describe_numeric_performance(performance, fit)
    rows = format_count(performance.row_count, "row")
    if isinstance(performance, NumericPerformance) and performance.naive:
        details.append(f"Tested on {rows} up to {format_count(performance.naive.horizon, 'time step')} ahead.")
    elif performance.is_held_out:
        details.append(f"Tested on {rows} that the model had not seen.")
    else:
        details.append(f"Measured on the {rows} it was fitted to; expect worse on new ones.")
    return Headline(figure, label, " ".join(details))


def _describe_numeric_performance(performance: NumericPerformance, fit: FittedModel) -> tuple[str, str, list[str]]:
    units, error, constant = TargetUnits.from_fit(fit), performance.absolute_error, performance.constant_error
    if performance.share_below >= 0:
        return (
            format_share(performance.share_below),
            f"of the rows lie at or below the model's line for {units.quantity}.",
            [],
        )
    assert fit.recipe.response is not None
    target = fit.recipe.response.label if performance.is_on_model_scale else units.target
    label = f"is the average miss in {units.quantity if units.is_share else target}"
    if constant > 0:
        constant_text = units.format_difference(constant, units.choose_decimals(constant))
        label += f", against {constant_text} by always guessing the average"
    details = []
    if naive := performance.naive:  # a share of the variation about a past average would flatter any trend
        naive_text = units.format_difference(naive.absolute_error, units.choose_decimals(naive.absolute_error))
        label += f" and {naive_text} by repeating the latest value"
    elif performance.r2 >= 0.005:
        groups = " with the groups" if fit.recipe.random_effects or fit.recipe.absorbed else ""
        details.append(f"The model accounts for {format_share(performance.r2)} of the variation{groups}.")
    return units.format_difference(error, units.choose_decimals(error)), f"{label}.", details


def _describe_class_performance(performance: ClassPerformance, fit: FittedModel) -> tuple[str, str, list[str]]:
    """Lead with accuracy only if the classes are balanced: for a rare event, a constant is nearly as accurate."""
    accuracy, index = format_share(performance.accuracy), int(performance.shares.argmax())
    guess = f"against {format_share(performance.shares[index])} by always guessing “{fit.classes[index]}”."
    if (gains := performance.gains) is None or gains.base_rate > 0.3:
        return accuracy, f"of cases are classed correctly, {guess}", []
    fraction, event = gains.top_fraction, fit.classes[gains.class_index]
    label = (
        f"of the cases where {TargetUnits.from_fit(fit).target} is “{event}” are among the {format_share(fraction)} "
        "that the model rates most likely: "
        f"{gains.get_lift(fraction):.1f} times as many as a random pick finds."
    )
    counts = fit.training_scores.confusion.sum(axis=1)  # of all rows, where `gains` has only the held-out ones
    overall_share = format_share(counts[gains.class_index] / counts.sum())
    return format_share(gains.get_recall(fraction)), label, [f"Overall, {overall_share} are “{event}”."]


def format_driver_guide(overview: Overview) -> str:
    """Say what the drivers' sentences compare."""
    fit, quantity = overview.fit, TargetUnits.from_fit(overview.fit).quantity
    others = "with the other features at typical values" if fit.dataset is None else "between otherwise similar cases"
    has_others = len(fit.recipe.design.columns) > 1 or fit.recipe.random_effects or fit.recipe.absorbed
    context = f" {others}" if has_others else f" by {join_names(fit.recipe.design.columns)}"
    if len(fit.classes) > 2:
        return f"The class whose chance differs most{context}."
    return f"How {quantity} differs{context}."


def format_other_features(overview: Overview, stated_count: int | None = None) -> str:
    """Account for the features after the first `stated_count` drivers; by default, after all of them."""
    drivers, has_tests = overview.drivers, overview.fit.estimate.covariance is not None
    unstated = [] if stated_count is None else drivers.names[stated_count:]
    groups = {
        "Smaller effects": [*unstated, *drivers.smaller],
        "Related, but with no single clear difference": drivers.without_contrast if drivers.main else (),
        "Possible, but could be chance among several": drivers.borderline,
        "No clear effect, given the others" if has_tests else "No stable effect": drivers.not_significant,
        "Too close to other features to judge": drivers.collinear,
        "The data cannot give a separate test for": drivers.untested,
    }
    return " ".join(f"{label}: {join_names(names, 5)}." for label, names in groups.items() if names)


def format_no_drivers(overview: Overview) -> str:
    if any(alert.code == "alert_leak" for alert in overview.alerts):
        return "Nothing can be said until the warning above is settled."
    if not overview.fit.recipe.design.columns:
        return "The model has no features."
    if names := overview.drivers.without_contrast:
        return f"The model relies on {join_names(names)}. For the size of each effect, see its coefficients."
    if overview.drivers.untested and not (overview.drivers.not_significant or overview.drivers.borderline):
        return "The data cannot test which features matter."
    if overview.fit.estimate.covariance is None:
        return "No single feature has an effect that holds up when the model is refitted."
    return "No single feature stands out from chance."


def list_alerts(overview: Overview) -> list[str]:
    suffix = " The differences between averages below still hold." * bool(overview.drivers.main)
    return [alert + suffix for alert in format_notices(overview.alerts)]


def list_cautions(overview: Overview) -> list[str]:
    cautions = list(dict.fromkeys(format_notices(overview.cautions)))[:_MAX_CAUTIONS]
    cautions += [_EXTRAPOLATION] * (overview.forecast is not None and not overview.alerts)
    return [*cautions, _CAUSATION] if any(not driver.component for driver in overview.drivers.main) else cautions


def build_text_overview(overview: Overview, driver_count: int, is_brief: bool) -> list[Element]:
    """Return the three answers for a terminal. A brief page omits the observed means."""
    texts = [describe_driver(driver, overview.fit) for driver in overview.drivers.main[:driver_count]]
    lines = [f"{text.name}: {text.sentence} {'' if is_brief else text.observed}" for text in texts]
    others = format_other_features(overview, driver_count) if lines else format_no_drivers(overview)
    guide = f" {format_driver_guide(overview)}" if lines else ""
    elements: list[Element] = [
        *(Paragraph(f"Warning: {alert}") for alert in list_alerts(overview)),
        Heading("How well can it be predicted?"),
        Bullets([describe_performance(overview).text]),
        Heading(f"What matters most?{guide}"),
        Bullets([*lines, *filter(None, [others])]),
    ]
    cautions = list_cautions(overview)
    return [*elements, Heading("What should I be careful of?"), Bullets(cautions)] if cautions else elements
