"""A seasonal time feature as separate profiles: its trend over whole cycles, and the shape of each cycle.

One profile along the time itself would alias the seasons.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import floor, log10

import numpy as np

from leastwise.analysis.overview.grids import ProfileGrid
from leastwise.analysis.overview.profiles import (
    PredictionProfile,
    attach_observed_means,
    compute_profile,
    estimate_profile,
)
from leastwise.analysis.overview.sample import ResponseSample
from leastwise.data.calendar_columns import CALENDAR_LEVELS, compute_calendar_codes, parse_calendar_names
from leastwise.data.columns import ColumnKind
from leastwise.design.smooths.term import SmoothTerm
from leastwise.effects.features import Feature, Value
from leastwise.effects.fit_effects import FitEffects
from leastwise.models.sample import GOLDEN_RATIO_CONJUGATE

_MAX_CYCLES, _MAX_PHASES = 8, 12
_MIN_YEAR = 1500
_CALENDAR_COMPONENTS = frozendict(month="yearly", weekday="weekly", hour="daily")
_TIMES_PER_CYCLE, _TIMES_PER_PHASE = 12, 8  # at which the predictions are averaged


def compute_time_profiles(
    effects: FitEffects, name: str, sample: ResponseSample
) -> list[tuple[str, PredictionProfile | None]]:
    """Return each component, such as "trend", "yearly" or "weekly", with its profile; none without seasons."""
    feature, terms = effects.features[name], effects.fit.recipe.design.terms
    smooths = [term for index in feature.term_indices if isinstance(term := terms[index], SmoothTerm)]
    seasons = [term for term in smooths if term.call.function == "season" and term.operands[0].columns == (name,)]
    calendar = parse_calendar_names(list(effects.features.by_name))
    profiles = [
        (_CALENDAR_COMPONENTS[part], compute_profile(effects, [key], sample))
        for key, (part, date) in calendar.items()
        if date == name
    ]
    if periods := {term.options.period or 0 for term in seasons}:
        # The season of a calendar part's period only lets that part drift.
        covered = {component for component, _ in profiles}
        cycles = _generate_cycle_profiles(effects, feature, sample, sorted(periods))
        profiles += [(component, profile) for component, profile in cycles if component not in covered]
    elif profiles:
        profiles.append(("trend", compute_profile(effects, [name], sample)))
    return profiles


def _generate_cycle_profiles(
    effects: FitEffects, feature: Feature, sample: ResponseSample, periods: Sequence[float]
) -> Iterator[tuple[str, PredictionProfile | None]]:
    times = sample.read_column(feature.name)
    step = float(np.median(np.diff(np.unique(times))))
    cycles = (times.max() + step / 2 - times) // periods[-1]  # counted back from the last time
    cycle_count = max(int((np.ptp(times) + 1.5 * step) // periods[-1]), 1)  # of whole cycles

    def estimate_cells(
        displayed: Feature, cells: Sequence[tuple[Value, np.ndarray]], time_count: int
    ) -> PredictionProfile | None:
        cells = [(value, mask) for value, mask in cells if mask.any()]
        values, counts = tuple(value for value, _ in cells), np.array([mask.sum() for _, mask in cells])
        sampled_times = [*_sample_times(np.unique(times[mask]), time_count) for _, mask in cells]
        settings = tuple({feature.name: feature.build_column([time])} for time in sampled_times)
        grid = ProfileGrid(values, counts / counts.sum(), counts > 0)
        profile = estimate_profile(effects, sample, displayed, grid, settings)
        return profile and attach_observed_means(profile, sample, cells)

    indices = np.unique(np.linspace(0, cycle_count - 1, _MAX_CYCLES).round())[::-1]
    digits = 0 if feature.kind is ColumnKind.DATE else 1 - floor(log10(periods[-1]))
    centres = [(round(float(times[cycles == k].mean()), digits), cycles == k) for k in indices if k in cycles]
    yield "trend", estimate_cells(feature, centres, _TIMES_PER_CYCLE)
    for period in periods:
        component, labels, phases = _assign_phases(times, period, step, feature.kind is ColumnKind.DATE)
        cells = [(label, (phases == index) & (cycles < cycle_count)) for index, label in enumerate(labels)]
        # A numeric kind keeps the levels in their order.
        displayed = replace(feature, kind=ColumnKind.NUMBER, statistics=None, levels=labels)
        yield component, estimate_cells(displayed, cells, _TIMES_PER_PHASE)


def _sample_times(times: np.ndarray, count: int) -> list[float]:
    """Return one of the sorted `times` from each of `count` strata, at offsets that do not alias a shorter cycle."""
    positions = (np.arange(count) + (0.5 + np.arange(count) * GOLDEN_RATIO_CONJUGATE) % 1) / count
    return list(times[(positions * len(times)).astype(np.intp)].tolist())


def _assign_phases(
    times: np.ndarray, period: float, step: float, is_date: bool
) -> tuple[str, tuple[str, ...], np.ndarray]:
    """Return the kind of cycle, the labels of its phases, and each row's phase index."""
    if is_date and round(period) == 365:
        return "yearly", CALENDAR_LEVELS["month"], compute_calendar_codes("month", times)
    if is_date and period == 7:
        return "weekly", CALENDAR_LEVELS["weekday"], compute_calendar_codes("weekday", times)
    count = min(max(round(period / step), 2), _MAX_PHASES)
    phases = (((times + step / 4) / period % 1) * count).astype(np.intp)
    if is_date and period == 1:
        return "daily", tuple(f"{24 * index // count:02d}:00" for index in range(count)), phases
    if period == 1 and count == 12 and times.min() > _MIN_YEAR:  # decimal years
        return "yearly", CALENDAR_LEVELS["month"], phases
    return "cycle", tuple(f"{index + 1} of {count}" for index in range(count)), phases
