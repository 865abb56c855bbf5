"""The wording of a linear predictor, or of a change in it, as units, percentages, ratios or odds."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, inf, isfinite, isnan, log10

import numpy as np

from leastwise.design.syntax import Call
from leastwise.effects.scale import ResponseScale
from leastwise.families.links import LOG
from leastwise.formatting import format_percent, format_short
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.response_transform import get_log_operand_name, get_predicted_name
from leastwise.presentation.labels import format_quantile, get_response_label

_MIN_RATIO = 3  # from here on a ratio is easier to read than a percentage such as 1,900%


@dataclass(frozen=True)
class ScaleLabels:
    linear: str  # of the linear predictor
    inverted: str  # of the result of `ResponseScale.invert`
    subject: str  # of the quantity that an effect changes


def build_scale_labels(scale: ResponseScale) -> ScaleLabels:
    name = scale.response.label
    if scale.quantile is not None:
        prefix = f"{format_quantile(scale.quantile)} of"
        subject = get_log_operand_name(scale.response) if scale.log_rate else name
        return ScaleLabels(
            f"{prefix} {name}", f"{prefix} {get_predicted_name(scale.response)}", f"the {prefix} {subject}"
        )
    if scale.is_identity:
        return ScaleLabels(name, name, name)
    if not scale.transform.is_identity:
        subject = name if scale.transform.is_sqrt else get_log_operand_name(scale.response)
        return ScaleLabels(name, f"typical {get_predicted_name(scale.response)}", subject)
    if scale.event:
        suffix = f"that {name} is {scale.event}" + f" rather than {scale.reference_class}" * bool(scale.reference_class)
        inverted = f"{'probability' if scale.is_probability else 'odds'} {suffix}"
    else:
        suffix, inverted = f"of {name}", f"{'rate' if scale.offsets and scale.link == LOG else 'mean'} of {name}"
    if scale.is_odds:
        return ScaleLabels(f"log-odds {suffix}", inverted, f"the odds {suffix}")
    linear = f"{scale.link.name} of the {inverted}"
    return ScaleLabels(linear, inverted, f"the {inverted if scale.log_rate else linear}")


def format_exposure(scale: ResponseScale) -> str:
    """Return what a prediction without its offset or trials refers to, such as " per unit of years"; or ""."""
    match [offset.expression for offset in scale.offsets]:
        case []:
            return " per trial" * bool(scale.trials)
        case [Call("log") as call] if scale.link.name == "log":
            return f" per unit of {call.children[0]}"
    return " at an offset of 0"


def describe_change(scale: ResponseScale, interval: np.ndarray, level: float) -> tuple[str, str]:
    """Return `an increase of 3.2 in mpg` and `(95% interval 1.7 to 4.8)` for a change in eta and its limits."""
    subject, (estimate, low, _) = build_scale_labels(scale).subject, interval
    with np.errstate(over="ignore", invalid="ignore"):
        ratios = np.exp(scale.log_rate * interval).tolist()
        changes = (np.expm1(scale.log_rate * interval) if scale.log_rate else interval).tolist()
    if scale.is_odds or ratios[0] >= _MIN_RATIO:
        digits = _choose_digits(ratios[0], ratios[0] - 1, ratios[2] - ratios[1]) if scale.is_odds else 3
        ratio, *limits = (_format_magnitude(value, digits) for value in ratios)
        times = "times" if scale.transform.is_identity or scale.quantile else "times as much"
        return f"{ratio} {times} {subject}", _format_interval(limits, low, level)
    change, limits_text = format_change(changes, format_percent if scale.log_rate else format_short, level)
    return f"{'an increase' if estimate > 0 else 'a decrease'} of {change} in {subject}", limits_text


def describe_average_change(fit: FittedModel, event: str, interval: list[float], level: float) -> tuple[str, str]:
    """Return `low = 1 is 21 percentage points more likely` and its interval, for a change in the response's units."""
    is_increase, is_probability = interval[0] > 0, fit.family.link.compute_log_probabilities is not None
    if not is_probability:
        change, limits = format_change(interval, format_short, level)
        return f"{format_mean_label(fit)} is {change} {'higher' if is_increase else 'lower'}", limits
    change, limits = format_change([100 * value for value in interval], format_short, level)
    if not fit.classes:
        return f"{format_mean_label(fit)} is {change} percentage points {'higher' if is_increase else 'lower'}", limits
    outcome = f"{get_response_label(fit)} = {event or fit.classes[1]}"
    return f"{outcome} is {change} percentage points {'more' if is_increase else 'less'} likely", limits


def format_mean_label(fit: FittedModel) -> str:
    """Return the name of what `predict` returns."""
    assert fit.recipe.response is not None
    name = fit.recipe.response.label if fit.response_transform.is_identity else get_predicted_name(fit.recipe.response)
    if fit.classes:
        return f"probability that {name} is {fit.classes[1]}"
    return f"{name} per trial" if fit.recipe.trials else name


def format_change(changes: list[float], format_size: Callable[[float, int], str], level: float) -> tuple[str, str]:
    """Return the size of a change, and its limits in the same direction."""
    estimate, low, high = changes
    digits = _choose_digits(changes[0], changes[2] - changes[1])
    change, *limits = (format_size(abs(value), digits).replace("inf", _format_magnitude(inf)) for value in changes)
    if low < 0 < high:
        limits = [f"{limits[0]} lower", f"{limits[1]} higher"]
    elif estimate <= 0:
        limits.reverse()
    return change, _format_interval(limits, low, level)


def describe_prediction(scale: ResponseScale, interval: np.ndarray, level: float) -> tuple[str, str]:
    """Return `the predicted mpg is 20.1` and `(95% interval 19.2 to 21)` for eta and its limits."""
    values = scale.invert(interval).tolist()
    digits = _choose_digits(values[0], values[2] - values[1])
    format_value = format_percent if scale.is_probability else _format_magnitude
    prediction, *limits = (format_value(value, digits) for value in values)
    label, verb = build_scale_labels(scale).inverted, "are" if scale.reference_class else "is"
    return f"the predicted {label}{format_exposure(scale)} {verb} {prediction}", _format_interval(
        limits, interval[1], level
    )


def _format_magnitude(value: float, digits: int = 3) -> str:
    """Extrapolated odds, such as those at year 0, can overflow."""
    return "over 1e+308" if value == inf else format_short(value, digits)


def _format_interval(limits: list[str], low: float, level: float) -> str:
    if isnan(low) or limits[0] == limits[1]:
        return ""
    return f"({format_percent(level, 6)} interval {limits[0]} to {limits[1]})"


def _choose_digits(value: float, *differences: float) -> int:
    """Return the significant digits of `value`, from 3 to 7, that resolve each of `differences`."""
    ratios = [abs(value / step) for step in differences if step and isfinite(step) and isfinite(value) and value]
    return min(max(3, ceil(log10(max(ratios, default=1))) + 2), 7)
