"""The sentences on a `trend()` and on each `season()`, which a few rises along the time would confound."""

from collections.abc import Iterator

import numpy as np

from leastwise.data.calendar_columns import DAYS_PER_YEAR
from leastwise.data.columns import ColumnKind, format_date
from leastwise.design.smooths.term import SmoothTerm
from leastwise.design.smooths.trend import TrendTerm
from leastwise.effects.fit_effects import FitEffects
from leastwise.presentation.explanations.scales import describe_change

_DATE_CYCLES = {1.0: "day", 7.0: "week", DAYS_PER_YEAR: "year"}


def list_time_terms(effects: FitEffects) -> list[tuple[SmoothTerm, range]]:
    """Return the trend and the main term of each season, with their columns; none for several linear predictors."""
    design = effects.fit.recipe.design
    return [
        (term, span)
        for term, span in zip(design.terms, design.spans, strict=True)
        if isinstance(term, SmoothTerm) and len(effects.equations) == 1
        if isinstance(term, TrendTerm) or (term.call.function == "season" and len(term.variables) == 1)
    ]


def generate_time_sentences(effects: FitEffects) -> Iterator[str]:
    (equation, *_), kinds = effects.equations, effects.fit.recipe.kinds
    for term, span in list_time_terms(effects):
        time, spline = term.variables[0], term.splines[0]
        assert spline is not None
        is_date = kinds.get(time.columns[0]) is ColumnKind.DATE or time.label.startswith("date(")
        columns = np.array(span[: spline.size])  # each linear spline's coefficient is the value at its knot
        values = equation.design_coef[columns]
        indices = [0, spline.size - 1] if isinstance(term, TrendTerm) else [values.argmin(), values.argmax()]
        interval = equation.estimate_combinations(columns[indices], np.array([[-1.0, 1.0]]))[0][:, 0]
        start, end = (format_date(t) if is_date else f"{t:.6g}" for t in np.take(spline.knots, indices).tolist())
        if isinstance(term, TrendTerm):
            change = " ".join(filter(None, describe_change(equation.scale, interval, effects.level)))
            origin = f"each {term.unit.label}'s" if term.unit else "the"
            yield (
                f"The trend from {start} to {end} is {change}. After that it starts from {origin} latest level, "
                "its slope fades, and the intervals widen."
            )
        elif indices[0] != indices[1]:  # the extremes are chosen from the estimates, so an interval would not cover
            period = term.options.period or 0.0
            cycle = _DATE_CYCLES.get(period, f"{period:g} days") if is_date else f"{period:g} in {time.label}"
            cycle = "year" if period == 1 and not is_date and 1000 < spline.knots[0] < 3000 else cycle
            change, _ = describe_change(equation.scale, interval, effects.level)
            yield f"The season repeats every {cycle}. From its low (as at {start}) to its high ({end}) is {change}."
