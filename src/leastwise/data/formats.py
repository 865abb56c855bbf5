"""The unit and notation of a column. A recipe stores them, so that new data is read as the training data was."""

from dataclasses import dataclass

from leastwise.errors import LeastwiseError

DURATION_UNIT = "durations"
NAIVE_TIME = "times without a time zone"
ZONED_TIME = "times with a time zone"


@dataclass(frozen=True)
class ColumnFormat:
    """What a column's numbers do not show. An empty field is unknown, or does not apply."""

    unit: str = ""  # as written in a file, such as "kg", or one of this module's constants
    notation: str | None = None  # of text: a decimal mark, a date order, "serial" or "compact"
    last_year: int | None = None  # the end of the century in which two-digit years lie

    @property
    def written_unit(self) -> str:
        """The unit, if it was written beside the numbers and is not implied by a dtype."""
        return "" if self.unit in (DURATION_UNIT, NAIVE_TIME, ZONED_TIME) else self.unit


NO_FORMAT = ColumnFormat()


def require_same_unit(name: str, unit: str, training_unit: str) -> None:
    """Raise if new data states another unit than the training data. Plain numbers are in the training unit."""
    if not unit or unit == training_unit or {unit, training_unit} == {DURATION_UNIT, "days"}:
        return
    if training_unit or unit == DURATION_UNIT:  # the unit of plain training numbers need not be days
        raise LeastwiseError(
            f"Column {name!r} holds {_describe_unit(unit)}, but the fit used {_describe_unit(training_unit)}. "
            "Convert it."
        )


def _describe_unit(unit: str) -> str:
    if unit in (DURATION_UNIT, NAIVE_TIME, ZONED_TIME):
        return unit
    return f"numbers in {unit!r}" if unit else "numbers without a unit"
