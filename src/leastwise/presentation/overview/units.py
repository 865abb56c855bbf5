"""The name of the predicted quantity, and its values rounded to the precision that their intervals support."""

from dataclasses import dataclass
from math import floor, isfinite, log10
from typing import Self

from leastwise.effects.scale import ResponseScale
from leastwise.formatting import format_number
from leastwise.models.core.fit import FittedModel
from leastwise.models.core.response_transform import get_predicted_name
from leastwise.presentation.labels import format_quantile


def choose_decimals(value: float, margin: float = 0.0) -> int:
    """Return the decimals that keep the first digit of `margin`, within two to three significant digits of `value`."""
    if not (value and isfinite(value)):
        return 0
    fewest = 1 - floor(log10(abs(value)))
    return min(max(-floor(log10(margin)), fewest), fewest + 1) if 0 < margin < float("inf") else fewest


def format_rounded(value: float, decimals: int) -> str:
    """Negative `decimals` round to tens, hundreds and so on."""
    if not -10 < decimals < 8 or abs(value) >= 1e15:
        digits = decimals + 1 + floor(log10(abs(value))) if value and isfinite(value) else 1
        return format_number(value, min(max(digits, 1), 12))
    return f"{round(value, decimals) + 0.0:,.{max(decimals, 0)}f}".replace("-", "\N{MINUS SIGN}")


def format_share(fraction: float) -> str:
    """Return a whole percentage, with a decimal near 0 and 100, and never rounded to either."""
    if 0 < fraction < 0.0005 or 0.9995 <= fraction < 1:
        return "under 0.1%" if fraction < 0.5 else "over 99.9%"
    return f"{fraction:.1%}" if 0 < min(fraction, 1 - fraction) < 0.0095 else f"{fraction:.0%}"


@dataclass(frozen=True)
class TargetUnits:
    target: str
    quantity: str  # such as "price" or "the chance that churn is “yes”"
    is_share: bool  # whether values are shown as percentages, and differences as percentage points
    is_binary: bool = False

    @classmethod
    def from_fit(cls, fit: FittedModel, class_index: int = 1) -> Self:
        scale = ResponseScale.from_fit(fit)
        target = get_predicted_name(scale.response)
        if fit.classes:
            return cls(target, f"the chance that {target} is “{fit.classes[class_index]}”", True, len(fit.classes) == 2)
        if scale.trials:
            return cls(target, f"{target} as a share of {scale.trials}", True)
        if scale.quantile is not None:
            return cls(target, f"the {format_quantile(scale.quantile)} of {target}", False)
        return cls(target, target, False)

    @property
    def short_quantity(self) -> str:
        """The quantity, once it has been named in full."""
        return "the chance" if self.is_binary else self.quantity

    @property
    def multiplier(self) -> int:
        return 100 if self.is_share else 1

    def choose_decimals(self, value: float, margin: float = 0.0) -> int:
        if self.is_share and abs(value) >= 0.05:
            return 0
        return choose_decimals(self.multiplier * value, self.multiplier * margin)

    def format_number(self, value: float, decimals: int) -> str:
        return format_rounded(self.multiplier * value, decimals)

    def format_value(self, value: float, decimals: int) -> str:
        """Return a level of the target. Beside a far larger effect it keeps two digits, so that 4,000 is not 0."""
        if not self.is_share:
            return format_rounded(value, max(decimals, min(choose_decimals(value), 0)))
        return format_share(value) if decimals <= 0 or value == 0 else f"{self.format_number(value, decimals)}%"

    def format_difference(self, value: float, decimals: int) -> str:
        return self.format_number(abs(value), decimals) + " points" * self.is_share
